"""Heartbeats in an outage. A busy gateway puts them off, so each case has one to itself."""

import itertools

import pytest

from tests.e2e.plugged import plug_in_patiently
from tests.e2e.rig import V3_28, V4_29, V9_6, SharedGateway, until
from tests.e2e.rig.providers import Fail
from tests.e2e.rig.shared import Case

pytestmark = pytest.mark.gateway


def beating(**settings):
    return [Case(config=lambda agent: {"heartbeat": {"every": "15s", "target": "none"}}, **settings)]


def answers(agent, letter):
    return [call.time for call in agent.called(letter) if call.mode == "ok"]


async def comes_back(agent):
    before = len(answers(agent, "a"))
    agent.set(a="ok")
    await until(lambda: answers(agent, "a")[before:], "a heartbeat on the primary", 240)
    await agent.lab.chat.comes_to(None, agent.session)


@pytest.mark.parametrize("version", [V3_28, V4_29, V9_6])
async def test_with_the_plugin_heartbeats_pass_a_dead_primary_over_and_come_back(version, tmp_path):
    def passed_over():
        pairs = itertools.pairwise(answers(agent, "b"))
        return any(all(not one < call.time < other for call in agent.called("a")) for one, other in pairs)

    async with SharedGateway(version, prepare=plug_in_patiently, profiles=True).running(beating(), tmp_path) as [agent]:
        agent.set(a=429)
        await until(lambda: answers(agent, "b"), "a heartbeat on the fallback", 240)
        assert len(agent.called("a")) - len(answers(agent, "a")) <= (4 if version == V9_6 else 12)
        await until(passed_over, "a heartbeat that leaves the primary alone", 240)
        await comes_back(agent)
        assert agent.pull_backs() == 0


@pytest.mark.parametrize(("version", "failure"), [(V4_29, 529), (V9_6, Fail(429, 300))], ids=[V4_29, V9_6])
async def test_with_turn_a_heartbeat_leaves_no_session_on_the_fallback(version, failure, tmp_path):
    cases = beating(rules={"model": {"fallbackPersistence": "turn"}})
    async with SharedGateway(version).running(cases, tmp_path) as [agent]:
        agent.set(a=failure)
        await until(lambda: answers(agent, "b"), "a heartbeat on the fallback", 240)
        await comes_back(agent)
        assert (len(answers(agent, "b")), await agent.incidents()) == (1, [])
