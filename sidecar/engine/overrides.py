"""Each session's stored model. A user's choice and an automatic one are kept apart, so that neither passes for
the other."""

from sys import intern

from sidecar.engine.refusals import FullError
from sidecar.engine.settings import EngineRules
from sidecar.model.base import Record, SessionKey
from sidecar.model.routes import Override
from sidecar.model.table import WeighedTable, weight_of

MAX_OVERRIDES = 200_000  # of each source
MAX_OVERRIDE_BYTES = 64 << 20  # of their names


class UserChoice(Record, frozen=True, omit_defaults=True, gc=False):
    model: str
    profile: str | None = None
    unused: bool = False  # no turn has run on it yet, so it may probe a cooling route


class StoredFallback(Record, frozen=True, omit_defaults=True, gc=False):
    model: str
    agent: str | None = None
    from_rules: bool = True  # false where the runtime passed its own chain


class Overrides:
    def __init__(self) -> None:
        self.chosen = WeighedTable(SessionKey, UserChoice, _weigh_choice, MAX_OVERRIDE_BYTES)
        self.fallbacks = WeighedTable(SessionKey, StoredFallback, _weigh_fallback, MAX_OVERRIDE_BYTES)

    def get(self, session: SessionKey) -> Override | None:
        if choice := self.chosen.rows.get(session):
            return Override(choice.model, "user", choice.profile)
        fallback = self.fallbacks.rows.get(session)
        return Override(fallback.model, "auto") if fallback else None

    def choose(self, session: SessionKey, model: str, profile: str | None) -> None:
        old, new = self.chosen.rows.get(session), UserChoice(intern(model), profile, unused=True)
        if old is None and len(self.chosen.rows) >= MAX_OVERRIDES:
            raise FullError(f"{MAX_OVERRIDES} sessions already have a user override; clear some first")
        if self.chosen.heavy and (old is None or _weigh_choice(session, new) > _weigh_choice(session, old)):
            raise FullError(f"the names in users' overrides fill {MAX_OVERRIDE_BYTES >> 20} MiB; clear some first")
        self.fallbacks.drop(session)
        self.chosen.put(session, new)

    def use_choice(self, session: SessionKey) -> bool:
        """Whether the user has only just chosen. True once."""
        choice = self.chosen.rows.get(session)
        if choice is None or not choice.unused:
            return False
        self.chosen.put(session, UserChoice(choice.model, choice.profile))
        return True

    def clear(self, session: SessionKey) -> None:
        self.chosen.drop(session)
        self.fallbacks.drop(session)

    def keep_fallback(self, session: SessionKey, fallback: StoredFallback) -> None:
        if session not in self.chosen.rows:
            self.fallbacks.put(session, fallback)
            self.fallbacks.trim(MAX_OVERRIDES)

    def drop_fallbacks_outside(self, rules: EngineRules, only: SessionKey | None = None) -> None:
        for session in [only] if only else list(self.fallbacks.rows):
            fallback = self.fallbacks.rows.get(session)
            if fallback and fallback.from_rules and fallback.model not in rules.plan(fallback.agent).chain:
                self.fallbacks.drop(session)


def _weigh_choice(session: SessionKey, choice: UserChoice) -> int:
    return weight_of(*session, choice.model, choice.profile)


def _weigh_fallback(session: SessionKey, fallback: StoredFallback) -> int:
    return weight_of(*session, fallback.model, fallback.agent)
