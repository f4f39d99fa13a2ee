"""The rig with the plugin in it, put there as a user does."""

import asyncio
import json
import os
import time
from dataclasses import replace

import aiohttp

from sidecar.openclaw.setup.change import entry_of
from tests.e2e.rig import SharedGateway, install, until
from tests.support.daemon import run_cli

NOTICE = "\u21aa"  # begins the gateway's own word of a fallback


class FewAgents(SharedGateway):
    """Each agent costs 2026.9.6 much time, so the cases with one chain share an agent and its rules, one by one."""

    async def _run(self, items, folder):
        lanes = {}
        for item in items:
            lanes.setdefault(self._cases[item.function].chain, []).append(item)
        cases = [[self._cases[item.function] for item in lane] for lane in lanes.values()]
        merged = [replace(lane[0], rules=next((case.rules for case in lane if case.rules), None)) for lane in cases]
        outcomes = {}

        async def play(agent, lane):
            for number, item in enumerate(lane):
                await _start_afresh(agent, f"case{number}")
                [outcomes[item]] = await asyncio.gather(self._cases[item.function].body(agent), return_exceptions=True)

        async with self.running(merged, folder) as agents:
            await asyncio.gather(*map(play, agents, lanes.values()))
        return outcomes


async def _start_afresh(agent, session):
    agent.session = f"agent:{agent.name}:{session}"
    agent.set(a="ok", b="ok", c="ok")
    for call in agent.called():
        agent.lab.providers.calls.remove(call)
    for letter in "abc":
        await tell(agent.sidecar, "DELETE", f"/v1/cooldowns?subject={agent.provider(letter)}")


async def tell(sidecar, method, path, body=None):
    async with aiohttp.request(method, sidecar.url + path, json=body, raise_for_status=True):
        pass


async def command(lab, sidecar, *arguments, with_program=False):
    """Runs `sidecar ...` for this lab. `with_program` puts the lab's `openclaw` on its PATH."""
    programs = install.CACHE / f"openclaw-{lab.version}/node_modules/.bin"
    path = f"{programs}{os.pathsep}{install.search_path()}" if with_program else str(lab.folder)
    options = [lab.state, "--url", sidecar.url, "--data", sidecar.data]
    return await asyncio.to_thread(run_cli, *arguments, *options, env=lab.gateway.env | {"PATH": path}, timeout=400)


async def plug_in(lab, sidecar):
    result = await command(lab, sidecar, "openclaw", "install", "--yes", "--openclaw-version", lab.version)
    assert result.returncode == 0, result.stderr


async def plug_in_patiently(lab, sidecar):
    """So that what a test sees does not depend on how busy the machine is."""
    await plug_in(lab, sidecar)
    config = json.loads(lab.config_path.read_text())
    entry_of(config)["config"]["waitMs"] = 3000
    lab.config_path.write_text(json.dumps(config))


async def heard(sidecar):
    async def active():
        return (await sidecar.get("/v1/status"))["services"]["openclaw plugin"]["active"]

    await until(active, "the plugin to report", every=0.5)


async def reply(chat, turn, seconds=150):
    def replies():
        return [text for text in chat.finals(turn) if not text.startswith(NOTICE)]

    return (await until(replies, f"an answer in {turn.session}", seconds, every=0.02))[0]


async def ask(agent, other=""):
    """The provider that answers a new message, in the agent's session or another."""
    turn = await agent.lab.chat.send("hello", agent.session + other)
    return agent.plain(await reply(agent.lab.chat, turn))


async def ask_until(agent, letter, seconds=200):
    deadline = time.monotonic() + seconds
    while await ask(agent) != letter:
        assert time.monotonic() < deadline, f"no turn came back to {letter}"
        await asyncio.sleep(10)
