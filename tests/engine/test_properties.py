"""Seeded runs with four models, three profiles, three sessions and every error class."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from sidecar.core import Core
from sidecar.model.events import Switch
from sidecar.store.database import Database
from sidecar.store.history import Filter
from tests.engine.checker.wander import wander
from tests.support.engine import EPOCH, rules_of

LOOPS = {"ping_pong", "retry_storm", "sticky_fallback", "wait_ignored"}


@pytest.mark.parametrize("seed", range(40))
def test_a_long_run_breaks_no_promise(seed):
    assert len(list(wander(seed, moves=300))) == 300


def incidents_of(steps, origin):
    """Feeds a run's events to the detectors as they happen."""
    with closing(Database()) as database:
        core = None
        for run, move in steps:
            bench, rules = run.bench, rules_of(run.observer.setup)
            core = core or Core(rules, database, EPOCH)
            if move[0] == "reload":
                core.use_rules(rules)
            events = [replace(event, origin=origin) for event in bench.events]
            bench.events.clear()
            if move[0] == "switch" and move[2] and origin != "engine":  # a runtime reports it when the user types it
                old = run.observer.setup.chain[0]
                events.append(Switch(session=move[1], time=bench.now, old=old, new=move[2], source="user"))
            core.take(events, bench.now)
            core.tick(bench.now)
        core.commit(bench.now)
        return core.history.incidents(Filter())


@pytest.mark.parametrize("seed", range(30))
def test_the_engines_events_raise_no_loop(seed):
    assert [found for found in incidents_of(wander(seed), "engine") if found.kind in LOOPS] == []
