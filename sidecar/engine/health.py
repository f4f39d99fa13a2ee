"""Route health: which routes are cooling, why, and who is probing them.

A cooldown has a binding part, which the provider stated, and a guessed part, which is advice.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

from sidecar.engine.settings import EngineRules
from sidecar.model.base import Record
from sidecar.model.durations import seconds
from sidecar.model.errors import ErrorClass, Verdict
from sidecar.model.events import Attempt
from sidecar.model.routes import Route, provider_of
from sidecar.model.table import Table

BINDING_LIMIT = 3600.0  # rolling quotas recover early, so the rest of a stated wait is a guess
PROBE_SILENCE = 120.0
RETRY_WINDOW = 120.0  # an observed failure this soon after another is taken for its failed retry
MAX_COOLDOWNS = 10_000

ScopeKind = Literal["route", "profile", "model"]


class Scope(NamedTuple):
    """What a failure is held against. The subject is a model, or the provider that a profile belongs to."""

    kind: ScopeKind
    subject: str
    profile: str | None = None

    @staticmethod
    def of(kind: ScopeKind, route: Route) -> "Scope":
        if kind == "profile":
            return Scope(kind, provider_of(route.model), route.profile)
        return Scope(kind, route.model, route.profile if kind == "route" else None)


@lru_cache(maxsize=1024)
def scopes_of(route: Route) -> tuple[Scope, Scope, Scope]:
    return Scope.of("route", route), Scope.of("profile", route), Scope.of("model", route)


class Cooldown(Record, kw_only=True, omit_defaults=True):
    error_class: ErrorClass
    since: float
    until: float
    level: int  # failures in a row, less the decay
    bound_until: float = 0
    stated_at: float = 0
    prober: str | None = None
    probe_seen: float = 0
    probe_failed: float | None = None

    def is_probed(self, now: float) -> bool:
        return self.prober is not None and now - self.probe_seen < PROBE_SILENCE


class Hold(NamedTuple):
    """All that keeps one route back."""

    error_class: ErrorClass
    until: float
    bound_until: float
    stated_at: float = 0


class Health:
    def __init__(self) -> None:
        self.cooldowns: Table[Scope, Cooldown] = Table(Scope, Cooldown)
        self.probe_permit: Callable[[Scope, float], bool] = lambda scope, now: True  # a fleet narrows this
        self.on_change: Callable[[Scope], None] = lambda scope: None  # after a failure
        self.on_end: Callable[[Scope, float | None], None] = lambda scope, time: None  # before the row goes
        self._first_failures: Table[Route, float] = Table(Route, float)

    def hold(self, route: Route, now: float) -> Hold | None:
        running = self.cooldowns.rows and [cooldown for _, cooldown in self._running(route, now)]
        if not running:
            return None
        longest = max(running, key=lambda cooldown: cooldown.until)
        binding = max(running, key=lambda cooldown: cooldown.bound_until)
        return Hold(longest.error_class, longest.until, binding.bound_until, binding.stated_at)

    def model_hold(self, model: str, rules: EngineRules, now: float) -> Hold | None:
        """What keeps a model back on every profile. Observed events often name no profile, which stands for all."""
        holds = [self.hold(route, now) for route in rules.routes(model)]
        soonest = min(filter(None, holds), key=lambda hold: hold.until) if all(holds) else None
        return soonest or self.hold(Route(model), now)

    def may_probe(self, route: Route, rules: EngineRules, now: float) -> bool:
        pause = seconds(rules.failover.probe_every)
        return all(
            cooldown.bound_until <= now
            and not cooldown.is_probed(now)
            and (cooldown.probe_failed is None or now - cooldown.probe_failed >= pause)
            and self.probe_permit(scope, now)
            for scope, cooldown in self._running(route, now)
        )

    def claim_probe(self, route: Route, prober: str, now: float) -> None:
        for scope, cooldown in self._running(route, now):
            if cooldown.prober == prober or not cooldown.is_probed(now):
                cooldown.prober, cooldown.probe_seen = prober, now
                self.cooldowns.put(scope, cooldown)

    def release_probe(self, route: Route, prober: str, failed_at: float | None = None) -> None:
        for scope, cooldown in self._known(route):
            if cooldown.prober == prober:
                cooldown.prober = None
            if failed_at is not None:
                cooldown.probe_failed = failed_at
                self.on_change(scope)
            self.cooldowns.put(scope, cooldown)

    def succeeded(self, route: Route, started: float, now: float) -> None:
        for scope, cooldown in self._known(route):
            was_in_flight = cooldown.bound_until > now and started <= cooldown.stated_at
            if now >= cooldown.since and not was_in_flight:
                self.on_end(scope, now)
                self.cooldowns.drop(scope)

    def failed(
        self, route: Route, verdict: Verdict, rules: EngineRules, started: float, now: float, probe: bool = False
    ) -> None:
        policy = rules.classes[verdict.error_class]
        if policy.cools != "nothing":
            self._cool(Scope.of(policy.cools, route), verdict, rules, started, now, probe)
        elif verdict.wait and policy.then != "stop":
            self._cool(Scope.of("route", route), verdict, rules, started, now, probe)

    def observe(self, attempt: Attempt, rules: EngineRules) -> None:
        """Takes in a call that a runtime made by its own decision."""
        route, time = attempt.route, attempt.time
        if attempt.outcome == "ok":
            self._first_failures.drop(route)
            self.succeeded(route, attempt.started, time)
        elif attempt.outcome == "failed":
            verdict = Verdict(attempt.error_class or "unknown", attempt.wait)
            awaits_retry = rules.classes[verdict.error_class].then == "retry" and not verdict.wait
            if awaits_retry and abs(time - self._first_failures.rows.get(route, -RETRY_WINDOW)) >= RETRY_WINDOW:
                self._first_failures.put(route, time)
                self._first_failures.trim(MAX_COOLDOWNS)
            else:
                self.failed(route, verdict, rules, attempt.started, time)

    def suspect(self, model: str, error_class: ErrorClass, rules: EngineRules, now: float) -> float:
        """Makes sure that a model which a session was pinned away from is cooling, and says until when."""
        if hold := self.model_hold(model, rules, now):
            return hold.until
        scope = Scope("route", model)
        self._cool(scope, Verdict(error_class), rules, now, now, probe=False)
        return self.cooldowns.rows[scope].until

    def clear(self, subject: str | None = None) -> int:
        """Ends the cooldowns of a model, of a provider, or all of them."""
        cleared = [scope for scope in self.cooldowns.rows if subject is None or _concerns(scope, subject)]
        for scope in cleared:
            self.on_end(scope, None)
            self.cooldowns.drop(scope)
        return len(cleared)

    def _cool(
        self, scope: Scope, verdict: Verdict, rules: EngineRules, started: float, now: float, probe: bool
    ) -> None:
        cooldown = self.cooldowns.rows.get(scope)
        # A call that was under way, or a runtime's own retry inside the cooldown, says nothing new.
        if cooldown is None or started >= (cooldown.since if probe else cooldown.until):
            ladder = rules.ladder(verdict.error_class)
            level = min(_level_left(cooldown, ladder, rules, now) + 1, len(ladder))
            until = now + (verdict.wait or seconds(ladder[level - 1]))
            earlier, cooldown = cooldown, Cooldown(error_class=verdict.error_class, since=now, until=until, level=level)
            if earlier:
                cooldown.bound_until, cooldown.stated_at = earlier.bound_until, earlier.stated_at
                cooldown.prober, cooldown.probe_seen = earlier.prober, earlier.probe_seen
        elif verdict.wait and cooldown.stated_at < cooldown.since <= now:
            cooldown.until = now  # the provider's word replaces the guess
        if verdict.wait:
            cooldown.bound_until = max(cooldown.bound_until, now + min(verdict.wait, BINDING_LIMIT))
            cooldown.stated_at = max(cooldown.stated_at, now)
        cooldown.until = max(cooldown.until, cooldown.bound_until, now + verdict.wait if verdict.wait else 0)
        self.cooldowns.put(scope, cooldown)
        self.on_change(scope)
        self.cooldowns.trim(MAX_COOLDOWNS)

    def _known(self, route: Route) -> list[tuple[Scope, Cooldown]]:
        rows = self.cooldowns.rows
        return [(scope, rows[scope]) for scope in scopes_of(route) if scope in rows] if rows else []

    def _running(self, route: Route, now: float) -> list[tuple[Scope, Cooldown]]:
        return [(scope, cooldown) for scope, cooldown in self._known(route) if cooldown.until > now]


def _level_left(earlier: Cooldown | None, ladder: tuple[str, ...], rules: EngineRules, now: float) -> int:
    if earlier is None or rules.ladder(earlier.error_class) != ladder:
        return 0
    return max(0, earlier.level - int(max(0, now - earlier.until) // seconds(rules.failover.cooldown_decay)))


def _concerns(scope: Scope, subject: str) -> bool:
    if scope.kind == "profile":
        return scope.subject == provider_of(subject)
    return subject in (scope.subject, provider_of(scope.subject))
