"""How long a changed file takes to decide a new turn, beside the time of asking for that turn alone."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.daemon import Sidecar
from tests.support.reload import ConfigMap, chain, primary_of

ROUNDS = 20


def measure(name, sidecar, change):
    spans = []
    for number in range(ROUNDS):
        model = f"{name.split()[0]}/{number}"
        time.sleep(0.2 + number / 100)  # so that changes fall anywhere between two looks
        began = time.perf_counter()
        change(json.dumps(chain(model)))
        while primary_of(sidecar) != model:
            time.sleep(0.005)
        spans.append(time.perf_counter() - began)
    print(f"{name:<22} median {statistics.median(spans) * 1000:4.0f} ms, worst {max(spans) * 1000:4.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mount = ConfigMap(folder / "mount", {"rules.yaml": "{}"})
        sidecar = Sidecar(folder, chain("a/first"), "--rules", mount.folder).start()
        try:
            began = time.perf_counter()
            for _ in range(ROUNDS):
                primary_of(sidecar)
            print(f"{'asking alone':<22} mean   {(time.perf_counter() - began) / ROUNDS * 1000:4.0f} ms")
            measure("saved in place", sidecar, sidecar.write_rules)
            measure("ConfigMap swap", sidecar, lambda text: mount.swap({"rules.yaml": text}))
        finally:
            sidecar.kill()


if __name__ == "__main__":
    main()
