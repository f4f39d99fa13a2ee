"""Steps of the wall clock under a running daemon, made by libfaketime."""

import pytest

from tests.faults.traffic import RULES, A, B, answer, assert_it_works, break_a_loop, loop, report, status
from tests.support.clock import Clock
from tests.support.daemon import eventually

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
LIMITED = {"status": 429, "headers": {"retry-after": "30"}}


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


def first_decision(sidecar, session):
    return sidecar.call("POST", "/v1/turns", {"session": session, "chain": [A]})


@pytest.mark.parametrize("step", [-HOUR, YEAR])
def test_loops_are_broken_and_healthy_sessions_left_alone_across_a_step(serve, clock, step):
    sidecar = serve(RULES, env=clock.env)
    sidecar.call("POST", "/v1/events", [answer(session, turn="before") for session in ("healthy", "looping")])

    clock.step(step)
    sidecar.call("POST", "/v1/events", [answer("healthy", turn="after")])
    break_a_loop(sidecar, "looping")

    assert [incident["session"] for incident in sidecar.incidents()] == ["looping"]
    assert_it_works(sidecar)


@pytest.mark.parametrize("while_down", [False, True])
def test_a_step_back_lengthens_no_stated_wait_and_no_pin(serve, clock, while_down):
    sidecar = serve(RULES, env=clock.env)
    report(sidecar, first_decision(sidecar, "first"), ok=False, error=LIMITED)
    break_a_loop(sidecar, "pinned", "other/primary")

    if while_down:
        sidecar.kill()
    clock.step(-DAY)
    if while_down:
        sidecar.start()
    assert first_decision(sidecar, "too soon")["action"] == "stop"
    clock.step(300)

    assert first_decision(sidecar, "later")["action"] == "attempt"
    [unpin] = sidecar.call("GET", "/v1/directives?wait=20s")["directives"]
    assert (unpin["action"], unpin["session"]) == ("unpin", "pinned")


def test_after_a_step_back_a_pinned_model_that_fails_is_still_given_up(serve, clock):
    sidecar = serve(RULES, env=clock.env)
    [pin] = sidecar.call("POST", "/v1/events", loop("s"))["directives"]
    sidecar.call("POST", f"/v1/directives/{pin['id']}/ack", {"ok": True})

    clock.step(-HOUR)
    failure = {"type": "attempt", "session": "s", "turn": "looping", "model": B, "outcome": "failed"}
    sidecar.call("POST", "/v1/events", [failure | {"errorClass": "auth"}] * 4 + loop("s"))

    assert [directive["action"] for directive in sidecar.call("GET", "/v1/directives")["directives"]] == ["stop"]
    assert sorted(incident["state"] for incident in sidecar.incidents()) == ["ended", "open"]


def test_a_step_forward_returns_pins_and_keeps_the_users_choice(serve, clock):
    sidecar = serve(RULES, env=clock.env)
    sidecar.call("PUT", "/v1/sessions/chosen/override", {"model": B})
    break_a_loop(sidecar, "pinned")

    clock.step(YEAR)

    assert [directive["action"] for directive in eventually(lambda: status(sidecar)["directives"])] == ["unpin"]
    assert sidecar.call("POST", "/v1/turns", {"session": "chosen"})["model"] == B


def test_a_sender_whose_clock_is_absurd_harms_nobody(serve):
    sidecar = serve(RULES)

    for time in ("0001-01-01T00:00:00+23:59", "1970-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"):
        assert sidecar.call("POST", "/v1/events", loop(time, time=time))["accepted"] == 3

    assert [sidecar.send("GET", path)[0] for path in ("/v1/status", "/v1/incidents", "/metrics")] == [200] * 3
    assert_it_works(sidecar)
