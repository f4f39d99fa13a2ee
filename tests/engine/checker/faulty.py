"""The real engine with one mistake each, of the kinds that runtimes have shipped. The check must catch them all."""

from sidecar.engine.engine import Engine
from sidecar.engine.machine import Transition
from sidecar.engine.overrides import StoredFallback
from sidecar.model.routes import Route


class DefaultTakenAsSwitch(Engine):
    class Faulty(Transition):
        def check(self, call, committed):
            if not (self.turn.override or self.turn.user_acted):
                self.turn.switch_to = Route(self.turn.chain[0])
            return super().check(call, committed)

    transition = Faulty


class EarlierOverridePullsBack(Engine):
    class Faulty(Transition):
        def check(self, call, committed):
            if self.turn.override and not self.turn.user_acted:
                self.turn.switch_to = Route(self.turn.override.model)
            return super().check(call, committed)

    transition = Faulty


class FallbackStoredBeforeItAnswers(Engine):
    class Faulty(Transition):
        def fail(self, call, verdict, status, committed):
            decision = super().fail(call, verdict, status, committed)
            if self.turn.running and decision.reason == "fallback" and self.turn.persistence == "session":
                self.overrides.keep_fallback(self.turn.session, StoredFallback(decision.model))
            return decision

    transition = Faulty
