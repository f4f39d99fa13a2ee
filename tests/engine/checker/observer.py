"""Holds the engine to its promises, from outside.

The observer sees the inputs, the decisions, the session's override and which routes are held back. It shares no
logic with the engine.
"""

import copy

from sidecar.model.decisions import Done, Stop, Try
from sidecar.model.routes import Route
from tests.engine.checker.terms import (
    BILLING_LADDER,
    BINDING,
    LADDER,
    MAX_WAIT,
    PROBE_EVERY,
    PROBE_SILENCE,
    TABLE,
    Call,
    Probe,
    Watched,
    covers,
    promise,
    scope_of,
)


class Observer:
    """Each method takes an input and the decision that it got. `look` comes first, with the holds around it."""

    def __init__(self, setup):
        self.setup = setup
        self.turns = {}
        self.overrides = {}  # session: (model, source)
        self.just_chose = {}  # session: True
        self.stated = {}  # route: (when, until)
        self.probes = {}  # route: Probe
        self.failed_probes = {}  # route: Probe

    def fork(self):
        twin = copy.copy(self)
        vars(twin).update((name, dict(value)) for name, value in vars(self).items() if isinstance(value, dict))
        return twin

    def state(self):
        turns = {name: turn for name, turn in self.turns.items() if turn.call or turn.replaced}
        tables = turns, self.overrides, self.just_chose, self.stated, self.probes, self.failed_probes
        return self.setup, *(tuple(sorted(table.items(), key=lambda item: str(item[0]))) for table in tables)

    def look(self, now, before, after):
        self.now, self.before, self.holds = now, before, after
        self.stated = {route: stated for route, stated in self.stated.items() if stated[1] > now}
        for table in (self.probes, self.failed_probes):
            for route, probe in list(table.items()):
                if probe.until <= now or route not in before or route not in after:
                    del table[route]

    def nothing_cooled(self, number):
        promise(number, self.holds == self.before, "a cooldown changed though no new outcome came")

    def stored(self, session, override):
        expected = self.overrides.get(session)
        users = expected and expected[1] == "user"
        promise(6 if users else 5, override == expected, f"the override is {override}, and should be {expected}")

    def reloaded(self, setup):
        self.setup = setup
        self.overrides = {
            session: (model, source)
            for session, (model, source) in self.overrides.items()
            if source == "user" or model in setup.chain
        }

    def switched(self, session, model):
        """`model` is None for a clear."""
        self.overrides.pop(session, None)
        self.just_chose.pop(session, None)
        if model:
            self.overrides[session], self.just_chose[session] = (model, "user"), True
        for name, turn in self.turns.items():
            if turn.session == session and turn.call:
                self._set(name, switch=model, user_acted=True)

    def started(self, name, session, decision):
        self.nothing_cooled(9)
        model, source = self.overrides.get(session, (None, None))
        first = (model,) if source == "user" or (source and self.setup.persistence == "session") else ()
        order = tuple(dict.fromkeys((*first, *self.setup.chain)))
        self.turns[name] = Watched(session, self.setup, order, user_override=source == "user")
        chosen = self.just_chose.pop(session, False)
        if isinstance(decision, Try) and decision.model == order[0] and decision.reason == "probe":
            others = [route for route in self._open(name) if route.model == order[0]]
            promise(4, not others, f"probed though {others} is open")
            if chosen or self.setup.persistence == "turn":
                return self._hand_out(name, decision, by_user=chosen)
        return self._moved_on(name, decision)

    def checked(self, name, committed, decision):
        self.nothing_cooled(2)
        turn = self.turns[name]
        if not committed and turn.spent < turn.setup.max_attempts and self._switch_is_due(name):
            self._release(name, turn.call)
            self._set(name, replaced=(*turn.replaced, turn.call))
            return self._honour(name, decision)
        promise(10 if committed else 1, decision == turn.call.decision, "a check moved the turn with no switch due")
        if (probe := self.probes.get(turn.call.route, Probe())).turn == name:
            self.probes[turn.call.route] = probe._replace(time=self.now)
        return None

    def abandoned(self, name):
        self.nothing_cooled(9)
        self._release(name, self.turns[name].call)
        self._set(name, call=None)

    def succeeded(self, name, more, decision):
        turn, route = self.turns[name], self.turns[name].call.route
        self._recovered(turn.call)
        self._release(name, turn.call)
        if not more:
            promise(3, isinstance(decision, Done) and decision.model == route.model, "an answer did not end the turn")
            self._set(name, call=None)
            return self._answered(turn, route.model)
        self._set(name, spent=0, retried=frozenset(), waited=frozenset())
        if self._is_bound(route):
            return self._moved_on(name, decision)
        promise(3, _goes(decision, "continue", route), "a step with more did not continue on its route")
        return self._hand_out(name, decision)

    def failed(self, name, error_class, wait, committed, decision):
        turn, call = self.turns[name], self.turns[name].call
        route, (then, cools) = call.route, TABLE[error_class]
        blip = then == "retry" and not (wait or call.probe or route.model in turn.retried)
        retry = blip and route not in self.before
        self._release(name, call)
        self._blamed(call, error_class, wait, blip)
        if then != "stop":
            ruled_out = frozenset() if retry else {scope_of(cools if then == "next_profile" else "model", route)}
            first_failed = turn.first_failed or route.model == turn.order[0]
            self._set(name, failed=turn.failed | ruled_out, first_failed=first_failed)
        if committed:
            return self._stops(name, 10, decision, "committed")
        if self._switch_is_due(name):
            return self._honour(name, decision)
        if then == "stop":
            return self._stops(name, "table", decision, "not_retryable")
        if not retry:
            return self._moved_on(name, decision)
        if turn.spent >= turn.setup.max_attempts:
            return self._stops(name, 3, decision, "budget")
        promise("table", _goes(decision, "retry", route) and 0 < decision.wait_ms < 2000, "no short retry")
        self._set(name, retried=turn.retried | {route.model})
        return self._hand_out(name, decision)

    def came_late(self, name, error_class, wait, decision):
        """The outcome of the oldest attempt that a switch replaced. No class means a success."""
        turn = self.turns[name]
        call = turn.replaced[0]
        self._set(name, replaced=turn.replaced[1:])
        promise(2, turn.call is None or decision == turn.call.decision, "a replaced attempt moved the turn")
        if error_class is None:
            self._recovered(call)
        else:
            self._release(name, call)
            self._blamed(call, error_class, wait, blip=TABLE[error_class][0] == "retry" and not (wait or call.probe))

    def _answered(self, turn, model):
        if self.overrides.get(turn.session, (None, None))[1] == "user":
            return
        fell_back = turn.first_failed and model != turn.order[0]
        if model == turn.setup.chain[0]:
            self.overrides.pop(turn.session, None)
        elif turn.setup.persistence == "session" and fell_back and not (turn.user_acted or turn.user_override):
            self.overrides[turn.session] = model, "auto"
            self.reloaded(self.setup)

    def _switch_is_due(self, name):
        turn = self.turns[name]
        if turn.switch is None:
            return False
        self._set(name, order=tuple(dict.fromkeys((turn.switch, *turn.setup.chain, *turn.order))))
        if turn.switch == turn.call.route.model:
            self._set(name, switch=None)
            return False
        return not all(map(self._is_bound, turn.setup.routes(turn.switch)))

    def _honour(self, name, decision):
        turn = self.turns[name]
        if turn.spent >= turn.setup.max_attempts:
            return self._stops(name, 3, decision, "budget")
        honoured = isinstance(decision, Try) and (decision.reason, decision.model) == ("user_switch", turn.switch)
        promise(2, honoured, f"the user's switch to {turn.switch} was not honoured")
        self._set(name, switch=None)
        self.just_chose.pop(turn.session, None)
        return self._hand_out(name, decision, by_user=True)

    def _moved_on(self, name, decision):
        """The engine was free to choose."""
        turn, still_open = self.turns[name], self._open(name)
        if isinstance(decision, Stop):
            if decision.reason == "budget":
                promise(3, turn.spent >= turn.setup.max_attempts, "gave up with attempts left")
            else:
                promise(4, decision.reason == "exhausted" and not still_open, f"stopped with {still_open} open")
                bound = [route for route in self._routes(turn) if self._is_bound(route)]
                promise(7, decision.retry_at or not bound, "stopped for a stated wait without saying until when")
            return self._set(name, call=None)
        promise(5, isinstance(decision, Try), "done without an answer")
        promise(1, decision.reason != "user_switch", "a switch that no user made")
        route = Route(decision.model, decision.profile)
        promise(12, route in self._routes(turn), f"{route} is not in the rules that the turn began with")
        promise(4, not still_open or route == still_open[0], f"{route} came before {still_open[:1]}")
        if decision.wait_ms:
            promise(7, self._is_bound(route) and route not in turn.waited, "a wait that is not stated, or a second")
            self._set(name, waited=turn.waited | {route})
        elif route in self.holds:
            promise(8, not any(covers(scope, route) for scope in turn.failed), "probed a route that it had tried")
        return self._hand_out(name, decision)

    def _hand_out(self, name, decision, by_user=False):
        turn, route = self.turns[name], Route(decision.model, decision.profile)
        starts = self.now + decision.wait_ms / 1000
        promise(3, turn.spent < turn.setup.max_attempts, "more attempts than the budget")
        promise(7, starts >= self.stated.get(route, (0, 0))[1], f"{route} is tried inside its stated wait")
        promise(7, decision.wait_ms <= MAX_WAIT * 1000, "a wait longer than maxWait")
        probe = route in self.holds and self.holds[route].until > starts
        if probe and not by_user:
            promise(8, decision.reason == "probe", f"{route} is cooling, and was not skipped")
            promise(8, self.now - self.probes.get(route, Probe()).time >= PROBE_SILENCE, "two probes at once")
            last_failed = self.failed_probes.get(route, Probe()).time
            promise(8, self.now - last_failed >= PROBE_EVERY, "a probe soon after a failed one")
            self.probes[route] = Probe(name, self.now, self.holds[route].until)
        self._set(name, call=Call(decision, starts, probe), spent=turn.spent + 1)

    def _stops(self, name, number, decision, reason):
        promise(number, isinstance(decision, Stop) and decision.reason == reason, f"no stop for {reason}")
        self._set(name, call=None)

    def _recovered(self, call):
        hold = self.holds.get(call.route)
        promise(8, hold is None or self._is_bound(call.route), "a success did not end a guessed cooldown")
        # A call that began after a wait was stated, and was answered, has proved the wait wrong.
        self.stated = {
            route: stated for route, stated in self.stated.items() if self._is_bound(route) or call.starts <= stated[0]
        }
        for route in self._changed():
            self.probes.pop(route, None)
            self.failed_probes.pop(route, None)
        self._overtake(lambda begun: {(scope, 0 if covers(scope, call.route) else until) for scope, until in begun})

    def _blamed(self, call, error_class, wait, blip):
        then, cools = TABLE[error_class]
        if then != "stop" and call.probe and call.route in self.holds:
            self.failed_probes[call.route] = Probe(None, self.now, self.holds[call.route].until)
        if then == "stop" or blip or not (cools or wait):
            return self.nothing_cooled("table")
        scope, changed = scope_of(cools or "route", call.route), self._changed()
        promise("table", all(covers(scope, route) for route in changed), f"{error_class} cooled {changed}")
        hold = self.holds.get(call.route)
        earlier = [until for cooled, until in call.overtaken if cooled == scope]
        if wait:
            if (until := self.now + min(wait, BINDING)) > self.stated.get(call.route, (0, 0))[1]:
                self.stated[call.route] = self.now, until
        elif earlier and max(earlier) > self.now:
            promise(9, not changed, "an attempt from before the cooldown lengthened it")
        elif not (earlier or call.probe or call.route in self.before):
            ladder = BILLING_LADDER if error_class == "billing" else LADDER
            promise("table", hold and round(hold.until - self.now) in ladder, f"{error_class} did not cool its route")
        if hold:  # under an older hold, the end of this one cannot be seen
            self._overtake(lambda begun: begun | {(scope, 0 if call.route in self.before else hold.until)})
        return None

    def _overtake(self, change):
        def overtaken(call):
            return call and call._replace(overtaken=frozenset(change(call.overtaken)))

        for name, turn in self.turns.items():
            self._set(name, call=overtaken(turn.call), replaced=tuple(map(overtaken, turn.replaced)))

    def _release(self, name, call):
        if call.probe and self.probes.get(call.route, Probe()).turn == name:
            del self.probes[call.route]

    def _changed(self):
        return [route for route in self.holds | self.before if self.holds.get(route) != self.before.get(route)]

    def _is_bound(self, route):
        return route in self.holds and self.holds[route].bound_until > self.now

    def _routes(self, turn):
        return [route for model in turn.order for route in turn.setup.routes(model)]

    def _open(self, name):
        """The routes that are not cooling and have not failed in this turn, in order."""
        turn = self.turns[name]
        routes = (route for route in self._routes(turn) if route not in self.holds)
        return [route for route in routes if not any(covers(scope, route) for scope in turn.failed)]

    def _set(self, name, **changes):
        self.turns[name] = self.turns[name]._replace(**changes)


def _goes(decision, reason, route):
    return isinstance(decision, Try) and (decision.reason, decision.model, decision.profile) == (reason, *route)
