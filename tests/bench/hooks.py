"""Durable hook calls for each CPU second, beside a bare aiohttp handler that parses the same JSON and answers."""

import asyncio
import statistics
import sys

from aiohttp import web

from tests.bench.servers import running, serve_baseline

CHAIN = ["anthropic/claude-opus-4-6", "openai-codex/gpt-5.4"]
CALLS = 12_000
SESSIONS = 1000
ROUNDS = 3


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


async def calls_per_cpu_second(server, play, callers):
    before = server.cpu_seconds()
    await load(server, play, CALLS // 2, callers)
    return CALLS / (server.cpu_seconds() - before)


async def main():
    async with running() as sidecar, running(baseline="tests.bench.hooks") as bare:
        for name, play, callers in [("turns", turn, 32), ("events", watched_turn, 32), ("turns", turn, 1)]:
            await load(sidecar, play, SESSIONS, callers)
            rounds = [
                [await calls_per_cpu_second(server, play, callers) for server in (sidecar, bare)] for _ in range(ROUNDS)
            ]
            own, baseline = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{name:6} {callers:2} at once {own:7,.0f} calls/CPU s   bare {baseline:7,.0f}   ratio {own / baseline:.2f}"
            )


async def bare_handler(request):
    await request.json()
    return web.json_response({"turn": "0" * 24, "action": "attempt", "attempt": 1, "model": CHAIN[0], "waitMs": 0})


if __name__ == "__main__":
    if sys.argv[1:]:
        paths = ["/v1/turns", "/v1/turns/{turn}/outcome", "/v1/events"]
        serve_baseline([web.post(path, bare_handler) for path in paths])
    else:
        asyncio.run(main())
