"""Time from the first request or pull-back to the fallback's call, on the real OpenClaw 2026.3.28.

python -m tests.bench.loop_break [--gateway]

The baseline is an agent of the same gateway for which the sidecar's detectors are off.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.e2e.rig import V3_28, SharedGateway, until
from tests.e2e.rig.shared import Case

RUNS = 3
SPIN_BAR, SLOW_BAR = 5, 50
LEFT_ALONE = {"detectors": {"pingPong": {"mode": "off"}, "retryStorm": {"mode": "off"}}}


async def loop(agent, watch):
    """Seconds until the fallback was called (none if not in `watch`), the pull-backs, and the primary's requests."""
    agent.set(a=429)
    await agent.send()
    await until(lambda: agent.called() or agent.pull_backs(), "the loop")
    deadline = time.monotonic() + watch
    await until(lambda: agent.called("b") or time.monotonic() > deadline, "the fallback")
    began = min([*agent.pull_back_times(), *(call.time for call in agent.called())])
    rescue = next((call.time - began for call in agent.called("b")), None)
    return rescue, agent.pull_backs(), len(agent.called("a"))


def show(form, runs, bar):
    rescues, pull_backs, requests = zip(*runs, strict=True)
    took = "never" if None in rescues else f"{statistics.median(rescues):.1f} s (worst {max(rescues):.1f}, bar {bar})"
    print(f"{form:32} {took:30} {statistics.median_high(pull_backs):10} {statistics.median_high(requests):8}")


async def main(remote):
    cases = [*[Case(cooling="a")] * RUNS, *[Case()] * RUNS, Case(rules=LEFT_ALONE), Case(cooling="a", rules=LEFT_ALONE)]
    with tempfile.TemporaryDirectory() as folder:
        async with SharedGateway(V3_28, remote=remote).running(cases, Path(folder)) as agents:
            spins = [await loop(agent, 60) for agent in agents[:RUNS]]
            *slow, slow_alone = await asyncio.gather(*(loop(agent, 70) for agent in agents[RUNS:-1]))
            spin_alone = await loop(agents[-1], 10)
    print(f"{'':32} {'fallback called after':30} pull-backs requests")
    show("fast spin, left alone for 10 s", [spin_alone], SPIN_BAR)
    show("fast spin", spins, SPIN_BAR)
    show("slow loop, left alone for 70 s", [slow_alone], SLOW_BAR)
    show("slow loop", slow, SLOW_BAR)


if __name__ == "__main__":
    asyncio.run(main("--gateway" in sys.argv))
