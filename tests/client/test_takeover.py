"""Wherever the daemon dies, a turn goes on as it would have. The daemon here is the real engine, without HTTP."""

from random import Random

import pytest

from sidecar.client import TurnStoppedError
from sidecar.client._core import Core
from sidecar.client._course import Course
from sidecar.client._failures import Failure
from sidecar.client._steps import Pause
from sidecar.engine.engine import Engine
from sidecar.engine.health import Health
from sidecar.model.base import SessionKey
from sidecar.model.decisions import TurnRequest
from sidecar.model.errors import ProviderError
from sidecar.rules.load import load_rules

RULES = load_rules(
    over={
        "agents": {"defaults": {"model": {"primary": "a/1", "fallbacks": ["b/1", "a/2", "c/1"]}}},
        "auth": {"order": {"a": ["work", "home"]}},
        "failover": {"maxAttempts": 6},
    }
).for_engine()
CLASSES = ["rate_limit", "auth", "overloaded", "overloaded", "timeout", "unknown", "model_not_found"]
FAILURES = [Failure(error_class=name) for name in CLASSES] + [Failure(ProviderError(429, {"retry-after": "3"}))]


class World:
    def __init__(self, answers, chosen):
        self.now, self.answers = 1e9, answers
        self.daemon = Engine(RULES, Health(), Random(0), lambda event: None)
        if chosen:
            self.daemon.switch(SessionKey("default", "s"), chosen, None)
        self.course = Course(Core(RULES, None, lambda: self.now), TurnRequest("s"), lambda steps: None)

    def run(self, steps):
        answer = None
        try:
            while True:
                answer = self.do(steps.send(answer))
        except StopIteration as end:
            return end.value

    def do(self, step):
        if isinstance(step, Pause):
            self.now += 3  # the same for every jitter
            return None
        if "/turns" not in step.path or not self.answers:
            return None
        self.answers -= 1
        match step.path.split("/")[3:]:
            case [turn, "outcome"]:
                return self.daemon.report(None, turn, step.body, self.now)
            case [turn, "check"]:
                return self.daemon.check(None, turn, False, self.now)
        return self.daemon.start(step.body, self.now)

    def play(self, script):
        seen = []
        try:
            for outcome in script:
                attempt = self.run(self.course.next())
                seen.append((attempt.model, attempt.profile))
                attempt.more = outcome == "more"
                self.now += 0.1
                self.run(self.course.settle(attempt, outcome if isinstance(outcome, Failure) else None))
        except TurnStoppedError as stop:
            return seen, stop.reason, stop.error_class
        return seen, self.course.done and self.course.done.model


@pytest.mark.parametrize("chosen", [None, "c/1", "outside/chain"])
def test_the_same_attempts_follow_wherever_the_daemon_dies(chosen):
    endings = set()
    for seed in range(40):
        random = Random(seed)
        script = [*random.choices([*FAILURES, "more", "more"], k=random.randint(1, 12)), "ok"]
        undisturbed = World(1000, chosen).play(script)
        endings.add(undisturbed[1])
        for answers in range(1, len(script) + script.count("more") + 1):
            assert World(answers, chosen).play(script) == undisturbed, (seed, answers, script)
    assert {"budget", "exhausted", "b/1"} <= endings
