"""From install to uninstall on the real gateways, with the daemon killed on the way."""

import contextlib
import json

import pytest

from sidecar.openclaw.gateway import GatewayError
from tests.e2e.plugged import ask, command, heard, reply, tell
from tests.e2e.rig import V3_28, V4_29, V9_6, Lab, until
from tests.e2e.rig.agent import Agent
from tests.e2e.rig.providers import Slow

pytestmark = pytest.mark.gateway


async def doctor(lab, sidecar, *arguments):
    result = await command(lab, sidecar, "doctor", "--format", "json", *arguments)
    return result.returncode, {one["topic"]: one["state"] for one in json.loads(result.stdout)["findings"]}


async def unpinned(agent):
    """The gateway may be restarting."""
    with contextlib.suppress(GatewayError):
        return await agent.lab.chat.connect() and await agent.override() is None
    return False


@pytest.mark.parametrize("version", [V3_28, V4_29, pytest.param(V9_6, marks=pytest.mark.quick)])
async def test_from_install_to_uninstall(tmp_path, version):
    async with Lab(tmp_path, {"a0": "ok", "b0": "ok"}, version) as lab:
        sidecar = lab.sidecar()
        agent = Agent(0, "main", lab, sidecar)
        lab.config_path.write_text(f"// mine\n{lab.config_path.read_text()}")
        installed = await command(lab, sidecar, "openclaw", "install", "--yes", with_program=True)
        assert "validator accepts" in installed.stdout, installed.stderr
        assert lab.config_path.read_text().startswith("// mine\n")

        await sidecar.start(attached=False)
        await lab.start_gateway()
        await sidecar.attached()
        await heard(sidecar)
        assert "Nothing was changed" in (await command(lab, sidecar, "openclaw", "install")).stdout
        topics = ("config", "gateway", "version", "token", "scopes", "log", "chains", "sidecar", "plugin", "fault")
        assert await doctor(lab, sidecar) == (0, dict.fromkeys(topics, "ok"))
        (tmp_path / "wrong").write_text("another-token")
        code, found = await doctor(lab, sidecar, "--gateway-token-file", tmp_path / "wrong")
        assert (code, found["token"]) == (1, "failed")

        agent.set(a=[Slow(2), "ok"])
        turn = await agent.send()
        await until(agent.called, "a call", 240)
        await sidecar.kill()
        assert await reply(lab.chat, turn) == agent.answer_from("a")
        assert await ask(agent) == "a"

        await sidecar.start()
        await heard(sidecar)
        if version == V3_28:
            agent.set(a=401)
            assert (await ask(agent), await agent.override()) == ("b", "b")
            await sidecar.kill()  # so its lease is returned from the data folder
        else:
            await tell(sidecar, "PUT", f"/v1/sessions/{agent.session}/pin", {"model": agent.model("b")})
            await lab.chat.comes_to(agent.model("b"))
        removed = await command(lab, sidecar, "openclaw", "uninstall", "--yes")
        assert (removed.returncode, f"Unpinned {agent.session}" in removed.stdout) == (0, True), removed
        assert "failover-sidecar" not in lab.config_path.read_text()
        await until(lambda: unpinned(agent), "the session to have its own model", 240, every=1)


async def test_a_result_that_the_validator_refuses_changes_nothing(tmp_path):
    def spoil(config):
        config["agents"]["defaults"]["model"]["fallbackPersistence"] = "turn"

    async with Lab(tmp_path, {"a": "ok", "b": "ok"}, V3_28, edit=spoil) as lab:
        before = lab.config_path.read_bytes()
        result = await command(lab, lab.sidecar(), "openclaw", "install", "--yes", with_program=True)
        assert (result.returncode, "agents.defaults.model" in result.stderr) == (2, True), result
        assert (lab.config_path.read_bytes(), (lab.state / "extensions").exists()) == (before, False)
