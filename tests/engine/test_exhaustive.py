from typing import get_args

import pytest

from sidecar.model.decisions import AttemptReason, StopReason
from tests.engine.checker import diagram, faulty
from tests.engine.checker.explore import SMALL, explore, explored
from tests.engine.checker.terms import BrokenPromiseError


@pytest.mark.parametrize("world", SMALL, ids=lambda world: world.name)
def test_no_interleaving_breaks_a_promise(world, capsys):
    seen = explored(world)
    with capsys.disabled():
        print(f"\n{world.name}: {seen.states:,} states, {seen.transitions:,} transitions")
    assert {"done", "stop"} <= {state for _, state, _ in seen.edges}


def test_the_worlds_reach_every_reason():
    assert {reason for *_, reason in diagram.edges()} >= {*get_args(AttemptReason), *get_args(StopReason)}


@pytest.mark.parametrize(
    ("engine_type", "promise", "last_move"),
    [
        (faulty.DefaultTakenAsSwitch, 1, "check"),
        (faulty.EarlierOverridePullsBack, 1, "check"),
        (faulty.FallbackStoredBeforeItAnswers, 5, "fail"),
    ],
)
def test_a_faulty_engine_is_caught(engine_type, promise, last_move):
    with pytest.raises(BrokenPromiseError) as caught:
        explore(SMALL[0], engine_type)
    assert caught.value.promise == promise
    assert caught.value.__notes__[0].splitlines()[-1].startswith(f"('{last_move}'")


def test_the_documented_diagram_is_current():
    drawn = diagram.BLOCK.search(diagram.PAGE.read_text())[0]
    assert drawn == diagram.diagram(), "run python -m tests.engine.checker.diagram"
