"""What all the turns of one client share: the stand-in engine, and keeping it in step with the daemon. No I/O."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from cachetools import LRUCache
from msgspec import Raw, ValidationError, json

from sidecar.client._standin import StandIn
from sidecar.client._steps import Later, Request, Steps, path
from sidecar.engine.settings import EngineRules
from sidecar.model.base import DEFAULT_RUNTIME, Record, SessionKey
from sidecar.model.routes import Override

RULES_EVERY = 30.0
MAX_UNSENT = 10_000


class _StoredOverride(Record):
    provider_override: str | None = None
    model_override: str | None = None
    model_override_source: Literal["user", "auto"] | None = None


class Core:
    def __init__(self, rules: EngineRules, runtime: str | None, clock: Callable[[], float]) -> None:
        self.engine, self.runtime, self.clock = StandIn(rules), runtime, clock
        self._rules_read: float | None = None
        self._unsent: LRUCache[str, Request] = LRUCache(MAX_UNSENT)  # users' choices that the daemon has not had

    def key(self, session: str) -> SessionKey:
        return SessionKey(self.runtime or DEFAULT_RUNTIME, session)

    def path(self, *segments: str) -> str:
        return path(*segments, runtime=self.runtime)

    def prepare(self, session: str, later: Later) -> Steps[None]:
        """Before a turn. Only the first one waits for the rules: it could not go on alone without them."""
        if self._rules_read is None:
            yield from self._read_rules()
        elif abs(self.clock() - self._rules_read) >= RULES_EVERY:
            self._rules_read = self.clock()
            later(self._read_rules())
        yield from self._send_choice(session)

    def switch(self, session: str, choice: Override | None) -> Steps[None]:
        where = self.path("sessions", session, "override")
        with self.engine.lock:
            if choice:
                self.engine.switch(self.key(session), choice.model, choice.profile)
                body: dict[str, Any] = {"model": choice.model, "profile": choice.profile}
                self._unsent[session] = Request("PUT", where, body)
            else:
                self.engine.clear(self.key(session))
                self._unsent[session] = Request("DELETE", where)
        yield from self._send_choice(session)

    def read_override(self, session: str, agent: str | None) -> Steps[None]:
        stored = yield Request("GET", self.path("sessions", session, "override"), answer=_StoredOverride)
        if stored is not None:
            source = stored.model_override_source
            model = f"{stored.provider_override}/{stored.model_override}"
            self.follow_override(session, agent, Override(model, source) if source else None)

    def follow_override(self, session: str, agent: str | None, override: Override | None) -> None:
        with self.engine.lock:
            if session not in self._unsent:
                self.engine.follow_override(self.key(session), agent, override)

    def _read_rules(self) -> Steps[None]:
        raw: Raw | None = yield Request("GET", "/v1/rules/engine")
        if raw is not None:
            self._rules_read = self.clock()
            # Rules of another release may not fit this engine. That daemon can still decide.
            with suppress(ValidationError):
                rules = json.decode(raw, type=EngineRules)
                with self.engine.lock:
                    self.engine.follow_rules(rules)

    def _send_choice(self, session: str) -> Steps[None]:
        with self.engine.lock:
            request = self._unsent.get(session)
        if request and (yield request) is not None:
            with self.engine.lock:
                if self._unsent.get(session) is request:
                    del self._unsent[session]
