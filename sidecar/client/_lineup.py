"""What the adapters share: a framework's model objects under the `provider/name` that the engine knows them by."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sidecar.client._attempt import Attempt, AttemptError
from sidecar.client._sidecar import Sidecar
from sidecar.client._steps import checked
from sidecar.client._turn import Turn
from sidecar.model.decisions import TurnRequest
from sidecar.model.routes import Route

Names = Sequence[str | tuple[str, str]]
"""For each model in order: `provider/name`, or that and a profile."""


class Identity(NamedTuple):
    provider: str
    name: str
    access: object  # its endpoint and key, which are only compared


class Lineup:
    def __init__(
        self, models: Sequence[Identity], names: Names | None, sidecar: Sidecar | None, agent: str | None
    ) -> None:
        given = _tell_apart(models) if names is None else names
        self._routes = [Route(name) if isinstance(name, str) else Route(*name) for name in given]
        if len(self._routes) != len(models) or len(set(self._routes)) != len(models):
            raise ValueError(f"`names` must hold {len(models)} different names, one for each model, but is {names!r}")
        self._chain = tuple(dict.fromkeys(route.model for route in self._routes))
        checked(TurnRequest, session="any", agent=agent, chain=self._chain)
        self._sidecar, self._agent = sidecar or _shared_client(), agent

    def turn(self, session: object) -> Turn:
        return self._sidecar.turn(str(session) if session else None, agent=self._agent, chain=self._chain)

    def index(self, attempt: Attempt) -> int:
        """A user may choose a model that this lineup lacks. That attempt fails, and cools nothing."""
        for route in (Route(attempt.model, attempt.profile), Route(attempt.model)):
            if route in self._routes:
                return self._routes.index(route)
        raise AttemptError("unknown")


@cache
def _shared_client() -> Sidecar:
    return Sidecar()


def _tell_apart(models: Iterable[Identity]) -> list[str]:
    """A second endpoint or key, or one model twice, is another account, `openai-2`, which cools by itself."""
    names: list[str] = []
    accounts: dict[str, object] = {}
    for provider, name, access in models:
        account, count = provider, 1
        while accounts.setdefault(account, access) != access or f"{account}/{name}" in names:
            count += 1
            account = f"{provider}-{count}"
        names.append(f"{account}/{name}")
    return names
