"""`kill -9` at random moments under load. Each client repeats a call until it is answered, as a real one does."""

import http.client
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.traffic import RULES, A, B, answer, loop, recovery, status, stored
from tests.support.daemon import eventually


class Load:
    def __init__(self, sidecar):
        self.sidecar, self.over, self.abandoned = sidecar, threading.Event(), threading.Event()
        self.answered = Counter()
        self.event_ids, self.overrides, self.looped = set(), {}, []
        self.obeyed = {}  # directives by id
        self.pinned = set()

    def call(self, client, method, path, body=None):
        while not self.abandoned.is_set():
            try:
                reply = self.sidecar.call(method, path, body)
            except (OSError, http.client.HTTPException):
                time.sleep(0.05)
            else:
                self.answered[client] += 1
                return reply
        raise AssertionError("the test has ended")

    def rounds(self):
        return itertools.takewhile(lambda _: not self.over.is_set(), itertools.count())

    def send_events(self):
        for number in self.rounds():
            batch = [answer(f"busy-{index}", "healthy/m", id=f"{number}-{index}", runtime="busy") for index in range(9)]
            assert self.call("events", "POST", "/v1/events", batch)["accepted"] in (0, 9), "half a batch was stored"
            self.event_ids.update(event["id"] for event in batch)

    def drive_turns(self):
        for number in self.rounds():
            session, chain = f"driven-{number}", [f"failing/{number}", f"spare/{number}"]
            outcome = f"/v1/turns/{session}/outcome"
            first = self.call("turns", "POST", "/v1/turns", {"session": session, "turn": session, "chain": chain})
            second = self.call("turns", "POST", outcome, {"attempt": 1, "ok": False, "errorClass": "rate_limit"})
            done = self.call("turns", "POST", outcome, {"attempt": 2, "ok": True})
            assert [first["model"], second["model"], done["action"]] == [*chain, "done"]
            self.overrides[session] = str(number)
            self.call("turns", "PUT", f"/v1/sessions/chosen-{number}/override", {"model": B})
            self.overrides[f"chosen-{number}"] = "b"

    def loop_and_obey(self):
        for number in self.rounds():
            session = f"loop-{number}"
            self.tell(loop(session, f"{A}{number}"), "before")
            assert session in self.pinned
            self.tell(recovery(session), "after")
            self.looped.append(session)

    def tell(self, events, part):
        with_ids = [event | {"id": f"{part}-{index}"} for index, event in enumerate(events)]
        self.obey(self.call("loops", "POST", "/v1/events", with_ids)["directives"])

    def obey(self, directives):
        for directive in directives:
            assert directive["id"] not in self.obeyed, "a directive came again after its acknowledgement"
            self.obeyed[directive["id"]] = directive
            (self.pinned.add if directive["action"] == "pin" else self.pinned.remove)(directive["session"])
            self.call("loops", "POST", f"/v1/directives/{directive['id']}/ack", {"ok": True})


@pytest.mark.parametrize("kills", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_lose_nothing_answered_orphan_no_pin_and_repeat_no_action(serve, kills):
    sidecar = serve(RULES | {"failover": {"cooldown": ["2s"]}})
    load, chance = Load(sidecar), random.Random(kills)
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for client in (load.send_events, load.drive_turns, load.loop_and_obey)]

        def all_went_on(since):
            for client in filter(lambda client: client.done(), clients):
                client.result()
            return all(load.answered[name] > since[name] + 4 for name in ("events", "turns", "loops"))

        try:
            for _ in range(kills):
                before = load.answered.copy()
                eventually(lambda before=before: all_went_on(before))
                time.sleep(chance.uniform(0, 0.3))
                sidecar.crash_and_restart()
            load.over.set()
            for client in clients:
                client.result(60)
        finally:
            load.abandoned.set()
    load.abandoned.clear()

    def all_returned():
        load.obey(sidecar.call("GET", "/v1/directives?wait=1s")["directives"])
        return not load.pinned

    eventually(all_returned, 120)
    each_once = Counter((session, action) for session in load.looped for action in ("pin", "unpin"))
    assert Counter((directive["session"], directive["action"]) for directive in load.obeyed.values()) == each_once
    assert [status(sidecar)[key] for key in ("pins", "directives", "runningTurns", "openIncidents")] == [[], [], 0, 0]
    for session, model in load.overrides.items():
        assert sidecar.call("GET", f"/v1/sessions/{session}/override")["modelOverride"] == model
    assert sorted(row[0] for row in stored(sidecar, "SELECT id FROM events WHERE runtime = 'busy'")) == sorted(
        load.event_ids
    )
    assert sorted(row[0] for row in stored(sidecar, "SELECT session FROM incidents")) == sorted(load.looped)
    assert stored(sidecar, "PRAGMA integrity_check") == [("ok",)]
    assert "Traceback" not in sidecar.log
    print(f"{kills} kills, {load.answered.total()} answered calls, {len(load.looped)} loops")
