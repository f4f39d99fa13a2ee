"""Keeps a database that today's daemon wrote, with what the daemon said of it: python -m tests.store.release"""

import gzip
import json
import tempfile
import time
from pathlib import Path

from sidecar.store.schema import FILE_NAME, MIGRATIONS
from tests.faults.traffic import RULES, A, B, break_a_loop, loop, report
from tests.support.daemon import Sidecar
from tests.support.otlp import PROTOBUF, capture
from tests.support.programs import free_port

RELEASES = Path(__file__).parent / "releases"
GATEWAY_LOG = Path(__file__).parents[1] / "openclaw/logs/3.28-loop_broken.otlp.pb"
KEPT_RULES = RULES | {"notify": {"targets": {"ops": {"type": "slack", "url": {"env": "CHAT_URL"}}}}}
QUESTIONS = (
    "/v1/incidents",
    "/v1/directives",
    "/v1/turns/answered",
    "/v1/turns/running",
    "/v1/sessions/chose/override",
    "/v1/sessions/fell-back/override",
)


def chat_that_is_down():
    return {"CHAT_URL": f"http://127.0.0.1:{free_port()}/"}


def answers(sidecar):
    status = sidecar.call("GET", "/v1/status")
    return {path: sidecar.call("GET", path) for path in QUESTIONS} | {key: status[key] for key in ("pins", "cooldowns")}


def fill(sidecar):
    first = sidecar.call("POST", "/v1/turns", {"session": "fell-back", "turn": "answered"})
    limited = {"status": 429, "headers": {"retry-after": "3000"}}
    report(sidecar, report(sidecar, first, ok=False, error=limited), ok=True)
    sidecar.call("POST", "/v1/turns", {"session": "waits", "turn": "running"})
    sidecar.call("PUT", "/v1/sessions/chose/override", {"model": B})
    break_a_loop(sidecar, "pinned", A, B)
    sidecar.call("POST", "/v1/events", loop("looping"))
    for path, body in [("/v1/traces", capture("langchain-loop")), ("/v1/logs", GATEWAY_LOG.read_bytes())]:
        assert sidecar.send("POST", path, body, PROTOBUF)[0] == 200


def main():
    folder = RELEASES / str(len(MIGRATIONS))
    folder.mkdir(parents=True)  # a release's database is never made anew
    with tempfile.TemporaryDirectory() as scratch:
        sidecar = Sidecar(Path(scratch), KEPT_RULES, env=chat_that_is_down()).start()
        try:
            fill(sidecar)
            time.sleep(10)  # old events settle, and the notification fails once
            said = {"time": time.time(), "rules": KEPT_RULES, "answers": answers(sidecar)}
        finally:
            sidecar.stop()
        (folder / f"{FILE_NAME}.gz").write_bytes(gzip.compress((sidecar.data / FILE_NAME).read_bytes(), mtime=0))
    (folder / "said.json").write_text(json.dumps(said, indent=1) + "\n")


if __name__ == "__main__":
    main()
