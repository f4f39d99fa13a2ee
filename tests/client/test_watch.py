"""Runtimes with faulty failover of their own, watched by a real daemon."""

from contextlib import suppress

import pytest

from sidecar.client import AttemptError, Sidecar, TurnStoppedError
from tests.support.daemon import Sidecar as Daemon
from tests.support.daemon import eventually

RULES = {
    "agents": {
        "defaults": {"model": {"primary": "a/1", "fallbacks": ["b/1", "c/1"], "fallbackPersistence": "turn"}},
        "list": [{"id": "strict", "detectors": {"repeatedFailure": {"mode": "act"}, "toolLoop": {"mode": "act"}}}],
    },
    "detectors": {"stickyFallback": {"lasting": "1ms"}},
}
ENDLESS = range(200)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), RULES).start()
    yield daemon
    daemon.kill()


@pytest.fixture
def client(daemon, request):
    daemon.call("DELETE", "/v1/cooldowns")
    with Sidecar(daemon.url, runtime=request.node.name, timeout=30) as client:
        yield client


def actions(daemon, session):
    incidents = [incident for incident in daemon.incidents() if incident["session"] == session]
    return [(action["action"], action["result"]) for incident in incidents for action in incident["actions"]]


def looping_turn(client, session, failing, called):
    """Takes its default for a switch, and so never reaches the fallback."""
    with client.watch(session) as watch:
        for _ in ENDLESS:
            with suppress(AttemptError), watch.attempt("a/1") as attempt:
                called.append(attempt.model)
                if attempt.model in failing:
                    raise AttemptError("rate_limit")
                return called
            watch.switch("a/1", "b/1", "fallback")
            watch.switch("b/1", "a/1", "default")
    return called


def test_a_loop_is_pinned_until_the_lease_is_given_back(daemon, client):
    called = looping_turn(client, "loop", {"a/1"}, [])
    assert called[-1] == "b/1"
    assert len(called) <= 3
    assert looping_turn(client, "loop", {"a/1"}, []) == ["b/1"]
    assert looping_turn(client, "bystander", (), []) == ["a/1"]
    client.close()
    daemon.call("DELETE", "/v1/sessions/loop/pin?runtime=test_a_loop_is_pinned_until_the_lease_is_given_back")
    assert looping_turn(client, "loop", (), []) == ["a/1"]
    assert actions(daemon, "loop") == [("pin", "done"), ("unpin", "done")]


def test_the_pin_moves_on_when_its_model_fails(client):
    called = looping_turn(client, "second", {"a/1", "b/1"}, [])
    assert called[-1] == "c/1"
    assert len(called) <= 8


def test_the_turn_is_stopped_when_every_model_fails(daemon, client):
    called = []
    with pytest.raises(TurnStoppedError, match="Stopped by the failover sidecar") as stop:
        looping_turn(client, "hopeless", {"a/1", "b/1", "c/1"}, called)
    assert (stop.value.reason, actions(daemon, "hopeless")[-1]) == ("stop", ("stop", "done"))
    assert len(called) <= 12
    assert len(looping_turn(client, "hopeless", (), [])) == 1


def test_a_users_switch_ends_the_pin(client):
    looping_turn(client, "chooser", {"a/1"}, [])
    with client.watch("chooser") as watch:
        watch.switch("b/1", "c/1", "user")
        with watch.attempt("c/1", "work") as attempt:
            assert (attempt.model, attempt.profile) == ("c/1", "work")


async def test_a_tool_loop_is_stopped_and_changing_tools_are_not(client):
    async def agent(session, results):
        async with client.watch(session, agent="strict") as watch:
            for result in results:
                async with watch.attempt("a/1"):
                    pass
                watch.tool("search", {"query": "private"}, result)

    await agent("progress", range(30))
    with pytest.raises(TurnStoppedError):
        await agent("stuck", ["nothing"] * 30)


def test_a_block_refuses_later_turns(client):
    def turn():
        with suppress(AttemptError), client.watch("broke", agent="strict") as watch, watch.attempt("a/1"):
            raise AttemptError("billing")

    for _ in range(5):
        turn()
    for _ in range(2):
        with pytest.raises(TurnStoppedError) as stop:
            turn()
        assert (stop.value.reason, bool(stop.value.retry_at)) == ("block", True)


@pytest.mark.parametrize("able", [True, False])
def test_a_fallback_that_the_runtime_stored_is_cleared_by_the_runtime(daemon, client, able):
    session, stored = f"sticky-{able}", ["b/1"]
    with client.watch(session) as watch:
        with suppress(AttemptError), watch.attempt("a/1"):
            raise AttemptError("unknown")
        watch.switch("a/1", "b/1", "fallback")
        with watch.attempt("b/1"):
            pass

    def turn():
        with client.watch(session, on_unpin=stored.clear if able else None) as watch, watch.attempt("b/1"):
            return [action for action in actions(daemon, session) if action[1] != "pending"]

    assert eventually(turn) == [("unpin", "done" if able else "failed")]
    assert stored == ([] if able else ["b/1"])


def test_healthy_failover_is_left_alone(daemon, client):
    for _ in range(10):
        with client.watch("healthy") as watch:
            with suppress(AttemptError), watch.attempt("a/1") as first:
                raise AttemptError("rate_limit")
            watch.switch("a/1", "b/1", "fallback")
            with watch.attempt("b/1") as second:
                assert (first.model, second.model) == ("a/1", "b/1")
    client.close()
    assert not [incident for incident in daemon.incidents() if incident["session"] == "healthy"]
