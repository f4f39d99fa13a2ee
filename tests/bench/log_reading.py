"""Speed and memory of `sidecar report` on a large gateway log, beside grep. Takes the size in MB, 1000 by default."""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.logs import FORMS, as_other_session, log_text

ORDINARY_LINES = 5000  # between two loops of 33 lines
MESSAGES = [
    *24 * [("gateway/ws", "⇄ res ✓ sessions.list 183ms conn=b0a003d3…b337 id=f3cfb493")],
    *25 * [("agent/embedded", "tool-search: cataloged 42 tools behind compact prompt surface")],
    ("diagnostic", "message processed: channel=telegram sessionId=s{0} sessionKey=agent:main:{0} outcome=completed"),
]


def ordinary(form, number, stamp):
    subsystem, message = MESSAGES[number % len(MESSAGES)]
    if form == "console":
        return f"{stamp} [{subsystem}] {message.format(number)}\n"
    name, file = json.dumps({"subsystem": subsystem}), "/srv/bot/node_modules/openclaw/dist/subsystem-CJEvHE2o.js"
    path = dict.fromkeys(["fullFilePath", "filePath", "filePathWithLine", "fileNameWithLine"], file)
    meta = {"runtime": "node", "name": name, "date": stamp, "logLevelName": "INFO", "path": path}
    record = {"0": name, "1": message.format(number), "_meta": meta, "time": stamp}
    return json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n"


def write_log(path, form, size):
    """Gives the number of loops in it."""
    loop, filler = log_text("3.28-loop_broken", form), "".join(ordinary(form, n, "@") for n in range(ORDINARY_LINES))
    loops = 0
    with path.open("wb") as file:
        while file.tell() < size:
            loops += 1
            start = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=10 * loops)
            text = filler.replace("@", start.isoformat(timespec="milliseconds")) + as_other_session(loop, loops, start)
            file.write(text.encode())
    return loops


def measure(name, command, path):
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([*command, path], stdout=output).pid, 0)
        wall, cpu, megabytes = time.perf_counter() - start, usage.ru_utime + usage.ru_stime, path.stat().st_size / 1e6
        assert status == 0, f"{name} failed"
        speeds = f"{megabytes / wall:6.0f} MB/s ({megabytes / cpu:.0f} by CPU time)"
        peak = "" if name == "grep" else f"peak {usage.ru_maxrss / 1024:.0f} MB"  # a child begins with its parent's
        print(f"{path.name:12} {megabytes:5.0f} MB  {name:15} {speeds:32} {peak}")
        output.seek(0)
        return output.read()


def main():
    size = int(sys.argv[1] if len(sys.argv) > 1 else 1000) * 10**6
    with tempfile.TemporaryDirectory() as folder:
        for form in FORMS:
            path = Path(folder, f"{form}.log")
            for part in size // 10, size:
                loops = write_log(path, form, part)
                report = measure("sidecar report", [sys.executable, "-m", "sidecar", "report", "--format=json"], path)
                found = len(json.loads(report)["incidents"])
                assert found == loops, f"{found} incidents for {loops} loops"
            measure("grep", ["grep", "-cE", "model fallback decision|live session model switch"], path)
            path.unlink()


if __name__ == "__main__":
    main()
