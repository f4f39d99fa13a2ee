"""Who answers the same turns on a real gateway, with the plugin and with no sidecar. Exits 1 if the plugin does worse.

python -m tests.bench.plugin_parity [VERSION]...
"""

import argparse
import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from tests.e2e.plugged import ask, heard, plug_in, reply
from tests.e2e.rig import V3_28, V4_29, V9_6, SharedGateway, until
from tests.e2e.rig.providers import Fail, Slow, Tool
from tests.e2e.rig.shared import Case

LIMIT = 60  # then a turn counts as unanswered
NAMES = {"a": "primary", "b": "fallback", None: "no answer"}


async def answer(agent, session, meanwhile=None):
    turn = await agent.lab.chat.send("hello", agent.session + session)
    if meanwhile:
        await until(lambda: any(call.time > turn.sent for call in agent.called()), "a call")
        await meanwhile()
    with contextlib.suppress(AssertionError):
        return agent.plain(await reply(agent.lab.chat, turn, LIMIT))
    return None


async def play(agent, other):
    """Gives each case, who should answer it, and who did. `other` has providers that no earlier case has cooled."""
    sidecar = agent.sidecar

    async def kill():
        if sidecar:
            await sidecar.kill()

    async def kill_and_refuse():
        await kill()
        other.set(a=401)

    agent.set(a=[Tool("session_status", {}), "ok"])
    yield "healthy, with a tool", "a", await answer(agent, "")
    await agent.choose("b")
    yield "the user's /model names the fallback", "b", await answer(agent, "")
    yield "  the turn after", "b", await answer(agent, "")
    agent.set(a=[Slow(3), "ok"])
    yield "daemon killed in a healthy turn", "a", await answer(agent, "-killed", kill)
    yield "  the turn after", "a", await answer(agent, "-killed")
    if sidecar:
        await heard(await sidecar.start())
    agent.set(b=401)
    yield "fallback down, primary healthy", "a", await answer(agent, "-down")
    agent.set(a=Fail(429, 300) if agent.lab.version == V9_6 else 429, b="ok")  # else 2026.9.6 retries for minutes
    yield "primary down", "b", await answer(agent, "-outage")
    agent.set(a="ok", b=401)
    yield "  then fallback down, primary healthy: new session", "a", await answer(agent, "-new")
    yield "  the session of the outage", "a", await answer(agent, "-outage")
    other.set(a=429)
    yield "daemon killed in a failing turn", "b", await answer(other, "", kill_and_refuse)  # on 2026.3.28 it loops


async def run(version, alone):
    gateway = SharedGateway(version, prepare=plug_in, profiles=True)
    with tempfile.TemporaryDirectory() as folder:
        async with gateway.running([Case(main=True), Case()], Path(folder), alone=alone) as agents:
            if not alone:
                await heard(agents[0].sidecar)
            for agent in agents:
                assert await ask(agent, "-warm") == "a"  # a gateway loads much of its code in its first turns
            return [row async for row in play(*agents)]


def is_worse(wanted, alone, plugged):
    return alone is not None and plugged not in (alone, wanted)


def compare(version):
    print(f"{'OpenClaw ' + version:56}{'no sidecar':12}plugin", flush=True)
    without, with_plugin = (asyncio.run(run(version, alone)) for alone in (True, False))
    worse = 0
    for (case, wanted, alone), (_, _, plugged) in zip(without, with_plugin, strict=True):
        worse += (lost := is_worse(wanted, alone, plugged))
        first, second = (NAMES.get(one, "other text") for one in (alone, plugged))
        print(f"  {case:54}{first:12}{second}{'   WORSE' * lost}", flush=True)
    return worse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=[V3_28, V4_29, V9_6])
    if worse := sum(map(compare, parser.parse_args().versions)):
        sys.exit(f"Worse with the plugin in {worse} of the turns")


if __name__ == "__main__":
    main()
