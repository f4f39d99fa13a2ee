"""What trace export costs a turn and the daemon's memory, and how many spans a spin of 100,000 cycles becomes."""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.collector import Collector
from tests.support.daemon import Sidecar, eventually
from tests.support.telemetry import PRIMARY, RULES, attempt, cycle, engine_turn

TURNS, BLOCK, CYCLES = 1000, 100, 100_000
BACKLOG = 7000  # turns sent first, enough to fill the queue of a backend that hangs


@contextmanager
def daemon(env):
    with tempfile.TemporaryDirectory() as folder:
        sidecar = Sidecar(Path(folder), RULES, env=env)
        try:
            yield sidecar.start()
        finally:
            sidecar.kill()


def megabytes(sidecar):
    return int(Path(f"/proc/{sidecar.process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def export_status(sidecar):
    return sidecar.call("GET", "/v1/status")["services"]["traces"]


def turns():
    """The three daemons take turns, so that a busy machine slows them alike."""
    working, hanging = Collector(), Collector()
    hanging.answering.clear()
    with (
        daemon({}) as off,
        daemon({"OTEL_EXPORTER_OTLP_ENDPOINT": working.url}) as live,
        daemon({"OTEL_EXPORTER_OTLP_ENDPOINT": hanging.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}) as dead,
    ):
        sidecars = {"no export": off, "working backend": live, "hanging backend": dead}
        idle = {name: megabytes(sidecar) for name, sidecar in sidecars.items()}
        for sidecar in sidecars.values():
            for first in range(0, BACKLOG, 1000):
                batch = [attempt(PRIMARY, "ok", f"s{n % 100}", None) for n in range(first, first + 1000)]
                sidecar.call("POST", "/v1/events", batch)
        eventually(lambda: export_status(live)["queued"] == 0, 300)
        assert export_status(dead)["dropped"] > 0
        took = {name: [] for name in sidecars}
        for block in range(0, TURNS, BLOCK):
            for name, sidecar in sidecars.items():
                for number in range(block, block + BLOCK):
                    began = time.perf_counter()
                    engine_turn(sidecar, f"s{number % 100}", failing=())
                    took[name].append((time.perf_counter() - began) * 1000)
        for name, sidecar in sidecars.items():
            cuts = statistics.quantiles(took[name], n=100)
            memory = f"{idle[name]:.0f} MB idle, {megabytes(sidecar):.0f} MB after {BACKLOG + TURNS} turns"
            print(f"{name:16} a turn (2 requests): median {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms; {memory}")


def spin():
    collector = Collector()
    with daemon(collector.env) as sidecar:
        for _ in range(CYCLES // 1000):
            sidecar.call("POST", "/v1/events", cycle() * 1000)
        sidecar.stop()
    calls = sum(span.attributes.get("sidecar.count", 1) for span in collector.spans if span.name.startswith("chat"))
    traces = len({span.trace for span in collector.spans})
    print(f"a spin of {3 * CYCLES} events: {len(collector.spans)} spans in {traces} trace, counting {calls} calls")


if __name__ == "__main__":
    turns()
    spin()
