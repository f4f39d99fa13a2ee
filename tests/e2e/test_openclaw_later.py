"""The real OpenClaw 2026.4.29 and 2026.9.6, without the plugin."""

import asyncio

import pytest

from sidecar.openclaw.device import Device
from sidecar.openclaw.gateway import connect
from sidecar.openclaw.sessions import Sessions, chosen_model
from tests.e2e.rig import V3_28, V4_29, V9_6, Lab, until
from tests.e2e.rig.chat import MAIN

pytestmark = pytest.mark.gateway

TURN = {"agents": {"defaults": {"model": {"fallbackPersistence": "turn"}}}}
OPS = "agent:ops:main"


async def blip(lab, session=MAIN):
    """One turn that the primary fails."""
    lab.providers.modes["a"] = 401
    assert await lab.chat.ask(session=session) == "answer from b"
    lab.providers.modes["a"] = "ok"


@pytest.mark.quick
async def test_with_turn_no_turn_stays_on_the_fallback(tmp_path):
    async with Lab(tmp_path, {"a": "ok", "b": "ok"}, V4_29) as lab:
        await lab.start_gateway()
        await lab.sidecar(rules=TURN).start()
        await blip(lab)
        assert await lab.chat.ask() == "answer from a"
        assert await lab.chat.override() is None

        await lab.chat.ask("/model b/b-model")
        assert [await lab.chat.ask(), await lab.chat.ask()] == ["answer from b"] * 2
        assert await lab.chat.override() == "b/b-model"


async def test_turn_for_one_agent_also_frees_a_session_that_stuck_earlier(tmp_path):
    def add_agent(config):
        config["agents"]["list"] = [{"id": "main"}, {"id": "ops"}]

    rules = {"agents": {"list": [{"id": "ops", "model": {"fallbackPersistence": "turn"}}]}}
    async with Lab(tmp_path, {"a": "ok", "b": "ok"}, V4_29, edit=add_agent) as lab:
        await lab.start_gateway()
        for session in MAIN, OPS:
            await blip(lab, session)
        await lab.sidecar(rules=rules, remote=True).start()
        await lab.chat.comes_to(None, OPS)
        assert [await lab.chat.ask(session=session) for session in (MAIN, OPS)] == ["answer from b", "answer from a"]


async def test_a_choice_made_as_the_fallback_answers_is_kept(tmp_path):
    async with Lab(tmp_path, {"a": 401, "b": "ok"}, V4_29) as lab:
        await lab.start_gateway()
        await lab.chat.call("models.list")
        await lab.sidecar(rules=TURN).start()
        for delay_ms in range(0, 400, 40):
            session = f"agent:main:after-{delay_ms}"
            turn = await lab.chat.send(session=session)
            await until(lambda turn=turn: lab.chat.finals(turn), "the answer", every=0.002)
            await asyncio.sleep(delay_ms / 1000)
            await lab.chat.call("sessions.patch", key=session, model="b/b-model")
            await asyncio.sleep(2)
            entry = (await lab.chat.call("sessions.patch", key=session))["entry"]
            assert (entry.get("modelOverride"), entry.get("modelOverrideSource")) == ("b-model", "user"), delay_ms


async def test_left_unset_a_stuck_session_is_reported_and_a_users_choice_is_not(tmp_path):
    chosen = "agent:main:chosen"
    async with Lab(tmp_path, {"a": "ok", "b": "ok"}, V4_29) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules={"detectors": {"stickyFallback": {"lasting": "1s"}}}).start()
        for session in chosen, MAIN:
            await blip(lab, session)
        await lab.chat.ask("/model b/b-model", chosen)
        for session in [chosen, MAIN] * 3:
            assert await lab.chat.ask(session=session) == "answer from b"
        [incident] = await until(sidecar.incidents, "the report")
        assert (incident["kind"], incident["session"], incident["actions"]) == ("sticky_fallback", MAIN, [])
        assert "fallbackPersistence: turn" in incident["advice"]
        assert await lab.chat.override() == "b/b-model"


async def test_a_pin_that_turns_fallbacks_off_lasts_for_one_turn(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, V9_6) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules={"detectors": {"retryStorm": {"threshold": 3}}}).start()
        assert await lab.chat.ask() == "answer from b"
        assert len(lab.providers.called("a")) < 10
        assert (await sidecar.settled("unpin", seconds=30))["result"] == "done"
        assert await lab.chat.override() is None

        lab.providers.modes.update(a="ok", b=401)
        assert await lab.chat.ask() == "answer from a"


async def test_a_failover_that_works_is_left_alone(tmp_path):
    async with Lab(tmp_path, {"a": "ok", "b": "ok"}, V9_6) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=TURN, remote=True).start()
        assert f"OpenClaw {V9_6} (protocol 4)" in sidecar.log
        assert await lab.chat.ask() == "answer from a"
        await blip(lab)
        await lab.chat.ask("/model b/b-model")
        assert await lab.chat.ask() == "answer from b"
        assert await lab.at_rest(5)
        assert (await sidecar.incidents(), await lab.chat.override()) == ([], "b/b-model")


@pytest.mark.parametrize("version", [V3_28, V4_29, V9_6])
async def test_a_choice_that_races_with_a_patch_survives(tmp_path, version):
    async with Lab(tmp_path, {"a": "ok", "b": "ok", "c": "ok"}, version) as lab:
        await lab.start_gateway()
        await lab.chat.ask()
        async with connect(lab.chat.address, Device()) as gateway:
            sessions = Sessions(gateway, None, read_only=False)

            async def choose(delay):
                await asyncio.sleep(delay)
                await lab.chat.call("sessions.patch", key=MAIN, model="c/c-model")

            for step in range(60):
                await lab.chat.call("sessions.patch", key=MAIN, model="b/b-model")
                row = await sessions.row(MAIN)
                clear = sessions.set_model(row, None, lambda now: chosen_model(now) == "b/b-model")
                await asyncio.gather(choose(step / 2000), clear)
                assert await lab.chat.override() == "c/c-model", step
