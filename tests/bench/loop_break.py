"""Time from the first request or pull-back to the fallback's call, on the real OpenClaw 2026.3.28.

python -m tests.bench.loop_break [RUNS]
"""

import asyncio
import statistics
import sys
import tempfile
import time
from datetime import datetime

from tests.e2e.rig import Lab, until
from tests.e2e.rig.lab import PULL_BACK

BARS = {"fast spin": 5, "slow loop": 50}
WATCHED = 60  # seconds that the gateway is given alone


async def run(form, how):
    """Seconds until the fallback was called (none if it was not), with the pull-backs and requests before that."""
    with tempfile.TemporaryDirectory() as folder:
        async with Lab(folder, {"a": 429, "b": "ok"}, cooling=["a"] * (form == "fast spin")) as lab:
            await lab.start_gateway()
            if how != "no sidecar":
                await lab.sidecar(remote=how == "--gateway").start()
            await lab.chat.send()
            await until(lambda: lab.providers.calls or lab.pull_backs(), "the loop")
            deadline = time.monotonic() + WATCHED
            await until(lambda: lab.providers.called("b") or time.monotonic() > deadline, "the fallback")
            pull_backs = [line.split()[0] for line in lab.gateway.log.splitlines() if PULL_BACK in line]
            began = min(
                [datetime.fromisoformat(pull_backs[0]).timestamp(), *(call.time for call in lab.providers.calls)]
            )
            rescue = next((call.time - began for call in lab.providers.called("b")), None)
            return rescue, len(pull_backs), len(lab.providers.called("a"))


async def main(runs):
    print(f"{'form':10} {'attached by':12} {'fallback called after':32} {'pull-backs':>10} {'requests':>8}")
    for form, bar in BARS.items():
        for how in "no sidecar", "--openclaw", "--gateway":
            rescues, pull_backs, requests = zip(
                *[await run(form, how) for _ in range(1 if how == "no sidecar" else runs)], strict=True
            )
            if None in rescues:
                took = f"not in {WATCHED} s"
            else:
                took = f"{statistics.median(rescues):.1f} s (worst {max(rescues):.1f}, bar {bar})"
            counts = f"{statistics.median_high(pull_backs):10} {statistics.median_high(requests):8}"
            print(f"{form:10} {how:12} {took:32} {counts}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 3))
