"""A pin is a lease, on the real OpenClaw 2026.3.28."""

from datetime import datetime

import pytest

from tests.e2e.rig import Lab
from tests.e2e.rig.providers import Slow

pytestmark = pytest.mark.gateway

SHORT = {"failover": {"cooldown": ["8s"]}}


@pytest.mark.quick
async def test_the_pin_is_given_back_after_a_crash(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=SHORT).start()
        assert await lab.chat.ask() == "answer from b"
        await sidecar.kill()
        assert await lab.chat.override() == "b/b-model"
        await sidecar.start()
        assert (await sidecar.settled("unpin"))["result"] == "done"
        assert await lab.chat.override() is None


async def test_the_next_turn_is_the_primarys_again_but_a_running_one_is_not_disturbed(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": ["ok", Slow(25)]}) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=SHORT).start()
        assert await lab.chat.ask(seconds=180) == "answer from b"
        lab.providers.modes["a"] = "ok"
        assert await lab.chat.ask() == "answer from b"
        unpin = await sidecar.settled("unpin")
        assert datetime.fromisoformat(unpin["settled"]).timestamp() > lab.providers.called("b")[-1].time + 25
        assert await lab.chat.ask() == "answer from a"


@pytest.mark.quick
async def test_the_users_earlier_choice_comes_back(tmp_path):
    async with Lab(tmp_path, {"a": "ok", "b": 429, "c": "ok"}, cooling=["b"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=SHORT).start()
        await lab.chat.ask("/model b/b-model")
        assert await lab.chat.ask() in ("answer from a", "answer from c")
        await sidecar.settled("unpin")
        assert await lab.chat.override() == "b/b-model"


async def test_the_users_later_choice_is_left_alone(tmp_path):
    async with Lab(tmp_path, {"a": 429, "b": "ok", "c": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=SHORT).start()
        assert await lab.chat.ask() == "answer from b"
        await lab.chat.ask("/model c/c-model")
        assert "user has chosen" in (await sidecar.settled("unpin"))["detail"]
        assert await lab.chat.override() == "c/c-model"


async def test_a_deleted_session_is_not_made_again(tmp_path):
    session = "agent:main:other"
    async with Lab(tmp_path, {"a": 429, "b": "ok"}, cooling=["a"]) as lab:
        await lab.start_gateway()
        sidecar = await lab.sidecar(rules=SHORT).start()
        await lab.chat.ask(session=session)
        await lab.chat.call("sessions.delete", key=session)
        await sidecar.settled("unpin")
        assert await lab.chat.row(session) is None
