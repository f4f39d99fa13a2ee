"""A pin is a lease, on the real OpenClaw 2026.3.28. The sidecar has only the gateway's URL and token."""

from datetime import datetime

import pytest

from tests.e2e.rig import V3_28, SharedGateway
from tests.e2e.rig.providers import Slow
from tests.e2e.rig.races import choose_while_a_pin_is_cleared

pytestmark = pytest.mark.gateway
gateway = SharedGateway(V3_28, rules={"failover": {"cooldown": ["1m", "1h"]}}, remote=True)


@gateway.case()
async def test_the_next_turn_is_the_primarys_again_but_a_running_one_is_not_disturbed(agent):
    agent.set(a=429, b=["ok", Slow(35)])
    assert await agent.ask() == "b"
    agent.set(a="ok")
    assert await agent.ask() == "b"
    unpin = await agent.settled("unpin")
    assert datetime.fromisoformat(unpin["settled"]).timestamp() > agent.called("b")[-1].time + 35
    assert await agent.ask() == "a"


@gateway.case(chain="abc", cooling="b", main=True)
async def test_the_users_earlier_choice_comes_back(agent):
    await agent.choose("b")
    assert await agent.ask() in ("a", "c")
    await agent.settled("unpin")
    assert await agent.override() == "b"


@gateway.case(chain="abc", cooling="a")
async def test_the_users_later_choice_is_left_alone(agent):
    assert await agent.ask() == "b"
    await agent.choose("c")
    assert "user has chosen" in (await agent.settled("unpin"))["detail"]
    assert await agent.override() == "c"


@gateway.case(cooling="a")
async def test_a_relapse_is_pinned_again_for_longer(agent):
    assert await agent.ask() == "b"
    await agent.settled("unpin")
    assert (await agent.override(), await agent.ask()) == (None, "b")
    await agent.closed()
    assert await agent.at_rest(70)
    assert (len(await agent.incidents()), await agent.override()) == (2, "b")


@gateway.case(chain="abc", cooling="a")
async def test_a_pinned_model_that_fails_later_gives_way_to_the_next(agent):
    assert await agent.ask() == "b"
    agent.set(b=401)
    assert await agent.ask() == "c"
    assert agent.results(await agent.closed())[0] == ("pin", "c", "done")


@gateway.case(cooling="a")
async def test_a_deleted_session_is_not_made_again(agent):
    agent.session = f"agent:{agent.name}:other"
    assert await agent.ask() == "b"
    await agent.lab.chat.call("sessions.delete", key=agent.session)
    await agent.settled("unpin")
    assert await agent.lab.chat.row(agent.session) is None


@gateway.case(chain="abc")
async def test_a_choice_that_races_with_the_return_survives(agent):
    assert set(await choose_while_a_pin_is_cleared(agent)) == {"c"}
