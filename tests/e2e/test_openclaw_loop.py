"""The failover loop of the real OpenClaw 2026.3.28. A cooling primary makes the fast spin, a 429 the slow loop."""

import json
import subprocess
import sys

import pytest

from tests.e2e.rig import Lab, until
from tests.e2e.rig.chat import MAIN
from tests.e2e.rig.providers import Slow

pytestmark = pytest.mark.gateway
quick = pytest.mark.quick

OTHER = "agent:main:other"


def results(incident):
    return [(action["action"], action.get("model"), action["result"]) for action in incident["actions"]]


@quick
async def test_it_loops_until_the_sidecar_comes_and_the_report_says_so(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        turn = await lab.chat.send()
        await until(lambda: lab.pull_backs() > 100, "the spin")
        assert lab.providers.calls == []

        sidecar = await lab.sidecar().start()
        assert await lab.chat.answer(turn) == "answer from b"
        incident = await sidecar.closed()
        assert (incident["kind"], incident["session"], incident["state"]) == ("ping_pong", MAIN, "broken")
        assert results(incident) == [("pin", "b/b-model", "done")]
        assert await lab.at_rest(4)
        assert lab.chat.finals(turn) == ["answer from b"]
        report = [sys.executable, "-m", "sidecar", "report", "--data", sidecar.data]
        text = subprocess.run(report, capture_output=True, text=True, check=True).stdout
        assert all(word in text for word in (MAIN, "a/a-model", "b/b-model", "pin"))


async def test_without_the_sidecar_the_slow_loop_never_calls_the_fallback(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}) as lab:
        await lab.start_gateway()
        turn = await lab.chat.send()
        await until(lambda: lab.pull_backs() >= 3, "three rounds", 240)
        assert (lab.providers.called("b"), lab.chat.finals(turn)) == ([], [])


@quick
async def test_two_slow_loops_end_with_one_answer_each_in_chat_and_in_telegram(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, with_telegram=True) as lab:
        sidecar = await lab.sidecar().start(attached=False)
        await lab.start_gateway()
        await sidecar.attached()
        lab.telegram.say("hello")
        turn = await lab.chat.send(session=OTHER)
        await lab.chat.answer(turn, 180)
        await until(lambda: lab.telegram.screen, "a message in Telegram")
        for session in MAIN, OTHER:
            incident = await sidecar.closed(session)
            assert (incident["state"], results(incident)) == ("broken", [("pin", "b/b-model", "done")])
        assert await lab.at_rest(5)
        assert lab.telegram.screen == lab.chat.finals(turn) == ["answer from b"]
        assert len(lab.providers.called("b")) == len(await sidecar.incidents()) == 2


@pytest.mark.parametrize("status", [pytest.param(401, marks=quick), 429])
async def test_a_failing_first_fallback_gives_way_to_the_second(tmp_path, status):
    async with Lab(tmp_path, {"a": 429, "b": status, "c": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar().start()
        turn = await lab.chat.send()
        assert await lab.chat.answer(turn, 180) == "answer from c"
        incident = await sidecar.closed()
        assert results(incident) == [("pin", "b/b-model", "done"), ("pin", "c/c-model", "done")]
        assert await lab.at_rest(4)
        assert (incident["state"], lab.chat.finals(turn)) == ("broken", ["answer from c"])


async def test_a_healthy_first_fallback_is_the_only_one_pinned(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": Slow(2), "c": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar().start()
        assert await lab.chat.ask() == "answer from b"
        incident = await sidecar.closed()
        assert (incident["state"], results(incident)) == ("broken", [("pin", "b/b-model", "done")])


@pytest.mark.parametrize(
    ("status", "channel"), [pytest.param(401, "chat", marks=quick), (401, "telegram"), (429, "chat"), (429, "telegram")]
)
async def test_when_every_model_fails_the_turn_is_stopped(tmp_path, status, channel):
    async with Lab(tmp_path, {"a": 429, "b": status, "c": status}, cooling=["a"], with_telegram=True) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar().start()
        if channel == "chat":
            turn = await lab.chat.send()
        else:
            lab.telegram.say("hello")
        stop = await sidecar.settled("stop", seconds=300)
        assert stop["result"] == "done", stop
        assert await lab.at_rest()
        assert len(lab.chat.finals(turn) if channel == "chat" else lab.telegram.screen) == 1
        assert (await sidecar.closed())["state"] == "broken"

        lab.providers.modes.update(a="ok", b="ok", c="ok")
        assert (await lab.chat.ask()).startswith("answer from")


@quick
async def test_a_healthy_run_and_a_users_model_command_are_left_alone(tmp_path):
    async with Lab(tmp_path, {"a": ["ok", Slow(60)], "b": "ok"}) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar().start()
        assert await lab.chat.ask() == "answer from a"
        assert await lab.chat.override() is None

        await lab.chat.send()
        await until(lambda: len(lab.providers.called("a")) == 2, "a slow call")
        await lab.chat.send("/model b/b-model")
        await until(lambda: lab.providers.called("b"), "the user's model to be called")
        assert await lab.at_rest(5)
        assert (await sidecar.incidents(), await lab.chat.override()) == ([], "b/b-model")


@quick
async def test_observe_reports_the_loop_and_changes_nothing(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar("--observe").start()
        await lab.chat.send()
        assert (await sidecar.settled("pin"))["result"] == "would_have"
        seen = lab.pull_backs()
        await until(lambda: lab.pull_backs() > seen + 100, "the spin to go on")
        assert (lab.providers.calls, await lab.chat.override()) == ([], None)
        assert "only watching" in sidecar.log


@quick
async def test_a_remote_gateway_is_rescued_again_after_its_restart(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(remote=True).start()
        assert await lab.chat.ask() == "answer from b"
        await lab.stop_gateway()
        await lab.start_gateway()
        await sidecar.attached()
        assert await lab.chat.ask(session=OTHER) == "answer from b"
        assert {incident["session"] for incident in await sidecar.incidents()} == {MAIN, OTHER}
        assert "log from the gateway" in sidecar.log


async def test_another_agents_chain_is_followed_as_the_config_changes(tmp_path):
    def add_agent(config):
        config["agents"]["list"] = [{"id": "main"}, {"id": "ops", "model": {"fallbacks": ["b/b-model"]}}]

    async with Lab(tmp_path, {"a": 429, "b": "ok", "c": "ok"}, cooling=["a"], edit=add_agent) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar().start()
        config = json.loads(lab.config_path.read_text())
        config["agents"]["list"][1]["model"]["fallbacks"] = ["c/c-model"]
        lab.config_path.write_text(json.dumps(config))
        await until(lambda: "ops the default primary -> c/c-model" in sidecar.log, "the sidecar to reload")
        await until(lambda: "[reload]" in lab.gateway.log, "the gateway to reload")
        assert await lab.chat.ask(session="agent:ops:main") == "answer from c"
        assert results(await sidecar.closed()) == [("pin", "c/c-model", "done")]


async def test_a_wrong_token_is_named_with_its_cure(tmp_path):
    async with Lab(tmp_path, {"a": "ok"}) as lab:
        await lab.start_gateway()
        (tmp_path / "token").write_text("wrong")
        sidecar = await lab.sidecar("--gateway-token-file", tmp_path / "token").start(attached=False)
        await until(lambda: "refuses the sidecar" in sidecar.log, "the refusal")
        assert "--gateway-token-file" in sidecar.log
        assert "attached to" not in sidecar.log
