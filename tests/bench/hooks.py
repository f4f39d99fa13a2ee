"""Durable hook calls for each CPU second, beside a bare aiohttp handler that parses the same JSON and answers."""

import asyncio
import sys

from aiohttp import web

from tests.bench.servers import running, serve_baseline

CHAIN = ["anthropic/claude-opus-4-6", "openai-codex/gpt-5.4"]
SESSIONS = 1000
ROUNDS = 10


async def turn(server, session):
    decision = await server.post("/v1/turns", {"session": session, "chain": CHAIN})
    await server.post(f"/v1/turns/{decision['turn']}/outcome", {"attempt": 1, "ok": True})


async def watched_turn(server, session):
    await server.post("/v1/events", [{"type": "attempt", "session": session, "model": CHAIN[0], "outcome": "ok"}])
    await server.post("/v1/events", [{"type": "turn_end", "session": session, "outcome": "ok"}])


async def load(server, play, turns, callers, sessions=SESSIONS):
    numbers = iter(range(turns))

    async def caller():
        for number in numbers:
            await play(server, f"agent:main:telegram:direct:{number % sessions}")

    await asyncio.gather(*(caller() for _ in range(callers)))


async def calls_per_cpu_second(servers, play, callers):
    """The servers take turns in short rounds, so that a drift in the machine's speed meets both."""
    before = [server.cpu_seconds() for server in servers]
    for _ in range(ROUNDS):
        for server in servers:
            await load(server, play, SESSIONS, callers)
    calls = 2 * SESSIONS * ROUNDS
    return [calls / (server.cpu_seconds() - start) for server, start in zip(servers, before, strict=True)]


async def main():
    async with running() as sidecar, running(baseline="tests.bench.hooks") as bare:
        for name, play, callers in [("turns", turn, 32), ("events", watched_turn, 32), ("turns", turn, 1)]:
            await load(sidecar, play, SESSIONS, callers)
            own, baseline = await calls_per_cpu_second((sidecar, bare), play, callers)
            speeds = f"{own:7,.0f} calls/CPU s   bare {baseline:7,.0f}"
            print(f"{name:6} {callers:2} at once {speeds}   ratio {own / baseline:.2f}")


async def bare_handler(request):
    await request.json()
    return web.json_response({"turn": "0" * 24, "action": "attempt", "attempt": 1, "model": CHAIN[0], "waitMs": 0})


if __name__ == "__main__":
    if sys.argv[1:]:
        paths = ["/v1/turns", "/v1/turns/{turn}/outcome", "/v1/events"]
        serve_baseline([web.post(path, bare_handler) for path in paths])
    else:
        asyncio.run(main())
