import json

from tests.support.nights import GPT, OPUS, Night


def flat(text):
    return " ".join(text.split())


def test_an_incident_of_a_file_by_its_id_or_as_the_last(sidecar, night_log):
    latest, _, first = json.loads(sidecar("report", night_log, "--format", "json"))["incidents"]

    assert f"pulled back from {GPT} to {OPUS} × 200" in flat(sidecar("explain", first["id"], night_log))
    assert json.loads(sidecar("explain", "last", night_log, "--format", "json")) == latest
    assert sidecar("explain", night_log) == sidecar("explain", "last", night_log)
    assert "no incident or turn 'beef'" in sidecar("explain", "beef", night_log, exits=2)


def test_a_watched_turn_lists_its_own_events_with_repeats_folded(sidecar, save):
    night = Night().turn(turn="t1").failed(times=3).switch(OPUS, GPT, "fallback").ok(GPT).turn(turn="t10").ok()

    text = flat(sidecar("explain", "t1", save(night)))

    assert "the sidecar saw 5 events" in text
    assert f"20:00:07 {OPUS} failed (rate limit) × 3 until 20:00:11 20:00:13 switched from" in text


def test_the_history_and_the_daemon_explain_alike(sidecar, serve):
    daemon = serve()
    daemon.call("POST", "/v1/events", Night.just_now().turn(turn="seen/1").loop().events)
    for turn in ("a/1", "a/2"):
        decision = daemon.call("POST", "/v1/turns", {"session": "s", "turn": turn, "chain": [OPUS, GPT]})
        outcome = f"/v1/turns/{turn.replace('/', '%2F')}/outcome"
        if decision["model"] == OPUS:
            limited = {"status": 429, "headers": {"retry-after": "600"}}
            daemon.call("POST", outcome, {"attempt": 1, "ok": False, "error": limited})
    daemon.call("POST", outcome, {"attempt": 1, "ok": True})

    for where in (("--data", daemon.data), ("--url", daemon.url)):
        turn = flat(sidecar("explain", "a/2", *where))
        assert turn.startswith(f"Turn a/2 in s: answered by {GPT}.")
        assert f"Passed over {OPUS}: " in turn
        assert "still running" in sidecar("explain", "a/1", *where)
        assert f"Asked the runtime to pin to {GPT}" in flat(sidecar("explain", "last", *where))
        assert f"switched from {GPT} to {OPUS}, back to the default" in flat(sidecar("explain", "seen/1", *where))
        assert "no incident or turn" in sidecar("explain", "seen/1", "--runtime", "other", *where, exits=2)
        assert "no incident" in sidecar("explain", "nothing", *where, exits=2)
