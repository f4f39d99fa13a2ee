"""What the fault tests send to a daemon, and what they ask of it afterwards."""

import itertools
import re
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

from sidecar.store.schema import FILE_NAME

A, B = "one/a", "two/b"
RULES = {"agents": {"defaults": {"model": {"primary": A, "fallbacks": [B]}}}}
MIB = 1 << 20
MEMORY_CAP = 512 * MIB  # as in deploy/

_names = itertools.count()


def answer(session, model=A, **fields):
    return {"type": "attempt", "session": session, "model": model, "outcome": "ok", **fields}


def loop(session, primary=A, fallback=B, **fields):
    """The shortest ping-pong: a fallback that the default cancels."""
    common = {"session": session, "turn": "looping", **fields}
    return [
        {"type": "attempt", "model": primary, "outcome": "failed", "error": {"status": 429}, **common},
        {"type": "switch", "from": primary, "to": fallback, "source": "fallback", **common},
        {"type": "switch", "from": fallback, "to": primary, "source": "default", **common},
    ]


def recovery(session, fallback=B, **fields):
    common = {"turn": "looping", **fields}
    return [answer(session, fallback, **common), {"type": "turn_end", "session": session, "outcome": "ok", **common}]


def report(sidecar, decision, **outcome):
    return sidecar.call("POST", f"/v1/turns/{decision['turn']}/outcome", {"attempt": decision["attempt"], **outcome})


def break_a_loop(sidecar, session, primary=A, fallback=B, runtime="default"):
    directives = sidecar.call("POST", "/v1/events", loop(session, primary, fallback, runtime=runtime))["directives"]
    [pin] = [directive for directive in directives if directive["session"] == session]
    assert (pin["action"], pin["model"]) == ("pin", fallback)
    sidecar.call("POST", f"/v1/directives/{pin['id']}/ack", {"ok": True})
    sidecar.call("POST", "/v1/events", recovery(session, fallback, runtime=runtime))
    assert sidecar.call("GET", f"/v1/incidents/{pin['incident']}")["state"] == "broken"


def assert_it_works(sidecar):
    """It fails a turn over and breaks a loop, on models of its own, and no call has ended in a traceback."""
    name = f"check-{next(_names)}"
    primary, fallback = f"{name}/primary", f"{name}/fallback"
    first = sidecar.call("POST", "/v1/turns", {"session": f"{name}-turn", "chain": [primary, fallback]})
    second = report(sidecar, first, ok=False, error={"status": 429})
    assert (first["model"], second["model"], report(sidecar, second, ok=True)["action"]) == (primary, fallback, "done")
    break_a_loop(sidecar, name, primary, fallback, runtime=name)
    assert "Traceback" not in sidecar.log, sidecar.log[sidecar.log.index("Traceback") :][:3000]


def status(sidecar):
    return sidecar.call("GET", "/v1/status")


def stored(sidecar, sql):
    with closing(sqlite3.connect(f"{(sidecar.data / FILE_NAME).as_uri()}?mode=ro", uri=True)) as database:
        return database.execute(sql).fetchall()


def peak_megabytes(sidecar):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{sidecar.process.pid}/status").read_text())[1]) * 1024 / 1e6


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
