"""The daemon's resident memory, idle and with 100,000 live sessions, beside that of a bare aiohttp server."""

import asyncio

from tests.bench.hooks import CHAIN, load
from tests.bench.servers import running

SESSIONS = 100_000


async def answered_turn(server, session):
    """Each session has had a turn, and keeps a model that its user chose."""
    async with server.http.put(f"/v1/sessions/{session}/override", json={"model": CHAIN[1]}) as response:
        await response.read()
    decision = await server.post("/v1/turns", {"session": session, "chain": CHAIN})
    await server.post(f"/v1/turns/{decision['turn']}/outcome", {"attempt": 1, "ok": True})


async def running_turn(server, session):
    await server.post("/v1/turns", {"session": session, "chain": CHAIN})


async def failing_turn(server, session):
    failure = {"type": "attempt", "model": CHAIN[0], "outcome": "failed", "errorClass": "rate_limit"}
    fallback = {"type": "switch", "from": CHAIN[0], "to": CHAIN[1], "source": "fallback"}
    await server.post("/v1/events", [event | {"session": session, "turn": "t"} for event in (failure, fallback)])


async def main():
    async with running() as sidecar, running(baseline="tests.bench.hooks") as bare:
        await asyncio.sleep(3)
        print(f"{'idle':52} {sidecar.megabytes():4.0f} MB   bare aiohttp {bare.megabytes():.0f} MB")
    for name, play in [
        ("each with an answered turn and an override", answered_turn),
        ("each in the middle of a turn", running_turn),
        ("each watched in the middle of a failover", failing_turn),
    ]:
        async with running() as sidecar:
            await load(sidecar, play, SESSIONS, callers=32, sessions=SESSIONS)
            print(f"{SESSIONS:,}, {name:43} {sidecar.megabytes():4.0f} MB")


if __name__ == "__main__":
    asyncio.run(main())
