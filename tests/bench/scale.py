"""The CPU cost of one event, at ten and a hundred times the sessions, stored events and past incidents."""

import asyncio
import random

from tests.bench.hooks import CHAIN
from tests.bench.servers import running

PRIMARY, FALLBACK = CHAIN
SESSIONS = (1000, 10_000, 100_000)
TURNS_OF_SESSION = 4
MEASURED_TURNS = 16_000
TURNS_IN_A_BATCH = 50

FAILED = {"type": "attempt", "model": PRIMARY, "outcome": "failed", "errorClass": "overloaded"}
FELL_BACK = {"type": "switch", "from": PRIMARY, "to": FALLBACK, "source": "fallback"}
PULLED_BACK = {"type": "switch", "from": FALLBACK, "to": PRIMARY, "source": "default"}
ENDED = {"type": "turn_end", "outcome": "ok"}
TURNS = {  # by weight
    89: [{"type": "attempt", "model": PRIMARY, "outcome": "ok"}, ENDED],
    10: [FAILED, FELL_BACK, {"type": "attempt", "model": FALLBACK, "outcome": "ok"}, ENDED],
    1: [FAILED, FELL_BACK, PULLED_BACK, FAILED, {"type": "attempt", "model": FALLBACK, "outcome": "ok"}, ENDED],
}


async def play(server, turns, sessions, dice):
    """Gives the number of events."""
    sent = 0
    for _ in range(turns // TURNS_IN_A_BATCH):
        batch = []
        for events in dice.choices(list(TURNS.values()), list(TURNS), k=TURNS_IN_A_BATCH):
            names = {"session": f"agent:main:direct:{dice.randrange(sessions)}", "turn": f"{dice.getrandbits(64):x}"}
            batch += [event | names for event in events]
        sent += (await server.post("/v1/events", batch))["accepted"]
    return sent


async def main():
    earlier = None
    for sessions in SESSIONS:
        dice = random.Random(0)
        async with running() as sidecar:
            stored = await play(sidecar, sessions * TURNS_OF_SESSION, sessions, dice)
            before = sidecar.cpu_seconds()
            events = await play(sidecar, MEASURED_TURNS, sessions, dice)
            cost = (sidecar.cpu_seconds() - before) / events * 1e6
        growth = f"   {cost / earlier:.2f} times the row above" if earlier else ""
        print(f"{sessions:7,} sessions {stored:9,} stored events {cost:5.0f} µs of CPU an event{growth}")
        earlier = cost


if __name__ == "__main__":
    asyncio.run(main())
