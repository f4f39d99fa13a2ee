"""What sharing through a real Valkey or Redis spares the provider, how fast, and what it asks of the server."""

import asyncio
import signal
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvloop

from tests.bench.servers import running
from tests.support.fleet import FALLBACK, PRIMARY, Member, Server, engine_rules, until

ROUNDS = 30
TURNS = 500
OUTAGE = 6.0
CALL = 0.3  # how long the provider takes to refuse


def spell(spans):
    p99 = statistics.quantiles(spans, n=100, method="inclusive")[-1]
    return f"median {statistics.median(spans) * 1000:.1f} ms, p99 {p99 * 1000:.1f} ms"


async def first_choice(daemon, model):
    decision = await daemon.post("/v1/turns", {"session": "s", "chain": [model, FALLBACK]})
    await daemon.http.delete(f"/v1/turns/{decision['turn']}")
    return decision["model"]


async def timed(call):
    began = time.perf_counter()
    await call
    return time.perf_counter() - began


async def spread(first, second, model):
    error = {"status": 429, "headers": {"retry-after": "600"}}
    await first.post(
        "/v1/events", [{"type": "attempt", "session": model, "model": model, "outcome": "failed", "error": error}]
    )
    while await first_choice(second, model) == model:
        pass


async def between_daemons(server):
    async with AsyncExitStack() as stack:
        options = ("--share", server.url), ("--share", server.url), ()
        first, second, alone = [await stack.enter_async_context(running(*each)) for each in options]
        spans = [await timed(spread(first, second, f"acme/m{number}")) for number in range(ROUNDS)]
        print(f"From a 429 at one daemon to another's turn that avoids the route: {spell(spans)}")
        print(f"Memory: {second.megabytes():.0f} MB sharing, {alone.megabytes():.0f} MB alone")
        for state in ("up", "hanging"):
            if state == "hanging":
                server.process.send_signal(signal.SIGSTOP)
            pairs = [[await timed(first_choice(each, PRIMARY)) for each in (second, alone)] for _ in range(TURNS)]
            sharing, baseline = zip(*pairs, strict=True)
            print(f"A turn with the server {state}: {spell(sharing)}; without --share: {spell(baseline)}")
        server.process.send_signal(signal.SIGCONT)


@asynccontextmanager
async def fleet_of(size, url):
    rules = engine_rules()
    members = [Member(rules, url, f"of-{size}") for _ in range(size)]
    try:
        await until(lambda: not url or all(member.connected for member in members))
        yield members
    finally:
        for member in members:
            await member.stop()


async def calls_in_an_outage(members):
    """The primary refuses, with no stated wait. One sidecar meets that first, then each has two turns a second."""
    calls, end = 1, time.monotonic() + OUTAGE
    members[0].meet_429()

    async def take_turns(member, offset):
        nonlocal calls
        await asyncio.sleep(0.2 + offset)
        while time.monotonic() < end:
            if (decision := member.begin()).model == PRIMARY:
                calls += 1
                await asyncio.sleep(CALL)
                decision = member.answer(decision, 429)
            member.answer(decision)
            await asyncio.sleep(0.5)

    await asyncio.gather(*(take_turns(member, index / len(members) / 2) for index, member in enumerate(members)))
    return calls


async def in_an_outage(server, size):
    async with fleet_of(size, None) as members:
        baseline = await calls_in_an_outage(members)
    async with fleet_of(size, server.url) as members:
        server.client.config_resetstat()
        calls = await calls_in_an_outage(members)
        commands = server.client.info("commandstats")
    scripts, news = commands["cmdstat_evalsha"], commands["cmdstat_publish"]["calls"]
    print(
        f"{size} sidecars, {OUTAGE:.0f} s of outage: {calls} calls to the failing route; without --share: {baseline}. "
        f"The server ran {scripts['calls']} scripts of {scripts['usec_per_call']:.0f} µs, and published {news} changes"
    )


async def main():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder)).start()
        try:
            await between_daemons(server)
            for size in (10, 200):
                await in_an_outage(server, size)
        finally:
            server.kill()


if __name__ == "__main__":
    uvloop.run(main())
