"""The CPU cost of one event, at ten and a hundred times the sessions, stored events and past incidents."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack

from tests.bench.hooks import CHAIN
from tests.bench.servers import running

PRIMARY, FALLBACK = CHAIN
SESSIONS = (1000, 10_000, 100_000)
TURNS_OF_SESSION = 4
MEASURED_TURNS, ROUNDS = 16_000, 8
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
    """The daemons take turns in short rounds, so that a drift in the machine's speed meets them all."""
    dice = random.Random(0)
    async with AsyncExitStack() as stack:
        daemons = {sessions: await stack.enter_async_context(running()) for sessions in SESSIONS}
        stored = {size: await play(daemon, size * TURNS_OF_SESSION, size, dice) for size, daemon in daemons.items()}
        before = {size: daemon.cpu_seconds() for size, daemon in daemons.items()}
        events = Counter()
        for _ in range(ROUNDS):
            for size, daemon in daemons.items():
                events[size] += await play(daemon, MEASURED_TURNS // ROUNDS, size, dice)
        costs = {size: (daemon.cpu_seconds() - before[size]) / events[size] * 1e6 for size, daemon in daemons.items()}
    for size, cost in costs.items():
        growth = f"   {cost / costs[size // 10]:.2f} times the row above" if size // 10 in costs else ""
        print(f"{size:7,} sessions {stored[size]:9,} stored events {cost:5.0f} µs of CPU an event{growth}")


if __name__ == "__main__":
    asyncio.run(main())
