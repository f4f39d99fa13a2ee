"""What the daemon answers the plugin. What the gateways make of those answers is in tests/e2e."""

import itertools
import time
from types import SimpleNamespace

import msgspec
import pytest

from sidecar.core import Core
from sidecar.hub import Hub
from sidecar.model.routes import provider_of
from sidecar.openclaw.activity import Activity
from sidecar.openclaw.device import Device
from sidecar.openclaw.gateway import Address, connect
from sidecar.openclaw.link import Link
from sidecar.openclaw.logfeed import LogFeed
from sidecar.openclaw.sessions import Sessions
from sidecar.openclaw.steering.desk import Desk
from sidecar.openclaw.steering.messages import Report
from sidecar.openclaw.versions import traits_of
from sidecar.store.database import Database
from sidecar.store.history import Filter
from sidecar.store.retention import Retention
from tests.support.core import A, B, C, failed, rules_with
from tests.support.session_store import SESSION, SessionStore


class Line:
    """Speaks as the plugin does."""

    def __init__(self, version="2026.9.6", observing=False, **rules):
        self.hub = Hub(Core(rules_with(**rules), Database(), time.time(), observing=observing), Retention(1e6, 1 << 30))
        self._feed = LogFeed(self.hub, self.hub.classify)
        self.desk, self.version = Desk(self.hub, self._feed), version
        self._numbers, self.tried = itertools.count(1), {}

    def attach(self, gateway):
        chains = {"agents": {"defaults": {"model": {"primary": A, "fallbacks": [B, C]}}}}
        sessions, traits = Sessions(gateway, None, read_only=False), traits_of(self.version)
        link = Link(self.hub, self._feed, Activity(self._feed), gateway, sessions, traits, None, chains)
        self.desk.join(SimpleNamespace(link=link))
        return link

    async def send(self, **parts):
        report = {"protocol": 1, "boot": "boot", "gateway": self.version, **parts}
        return await self.desk.hear(msgspec.convert(report, Report))

    def note(self, kind, **fields):
        return {"type": kind, "seq": next(self._numbers), "time": time.time(), "session": SESSION, **fields}

    async def candidate(self, run, offered=A, **fields):
        """The model that runs."""
        tried = self.tried.setdefault(run, [])
        question = {"type": "model", "run": run, "session": SESSION, "offered": offered, "tried": tried, **fields}
        self.answer = await self.send(question=question)
        tried.append(model := self.answer.model or offered)
        await self.send(notes=[self.note("candidate", run=run, offered=offered, model=model)])
        return model

    async def call(self, run, error=None):
        """The orders that follow."""
        outcome, model = "failed" if error else "ok", self.tried[run][-1]
        note = self.note("call", run=run, model=model, outcome=outcome, number=1, started=time.time(), error=error)
        return [(order.action, order.model) for order in (await self.send(notes=[note])).orders]

    async def outage(self, **fields):
        await self.candidate("first", **fields)
        return [await self.call("first", "429 Rate limit exceeded") for _ in range(2)]

    def let_pass(self, seconds):
        for cooldown in self.hub.health.cooldowns.rows.values():
            cooldown.since -= seconds
            cooldown.probe_failed -= seconds


async def test_the_second_failure_ends_the_retries_and_the_first_does_not():
    assert await Line().outage() == [[], [("leave", B)]]


async def test_a_failure_that_a_retry_may_mend_steers_no_other_turn():
    line = Line()
    await line.candidate("first")
    await line.call("first", "429 Rate limit exceeded")
    assert await line.candidate("second") == A


async def test_what_was_passed_over_is_still_tried_in_the_end():
    line = Line()
    await line.outage()
    ran = []
    for offered in A, B, C:
        ran.append(await line.candidate("next", offered))
        await line.call("next", "401 Invalid API key")
    assert ran == [B, C, A]


def cooling(*models):
    return {"profiles": [{"provider": provider_of(model), "until": time.time() + 30} for model in models]}


async def test_a_model_that_the_gateway_would_refuse_afterwards_is_passed_over_only_with_its_cooldown_ended():
    line = Line()
    await line.outage()
    assert (await line.candidate("plain"), line.answer.end_cooldown) == (B, None)
    assert (await line.candidate("probed", **cooling(A)), line.answer.end_cooldown) == (B, A)


async def test_on_an_unknown_version_the_gateways_own_probe_goes_ahead():
    line = Line("2027.1.1")
    await line.outage()
    assert (await line.candidate("next", **cooling(A)), line.answer.end_cooldown) == (A, None)


async def test_a_fallback_that_the_gateway_would_refuse_waits_for_its_own_place():
    line = Line()
    await line.outage()
    ran = []
    for offered in A, B, C:
        ran.append(await line.candidate("next", offered, **cooling(B)))
        await line.call("next", "429 Rate limit exceeded")
    assert ran == [C, B, A]


async def test_a_fallback_that_the_gateway_skipped_does_not_take_the_place_of_the_primary():
    line = Line()
    await line.outage()
    assert await line.candidate("next", A, **cooling(B)) == C
    await line.call("next", "429 Rate limit exceeded")
    assert await line.candidate("next", C) == A


async def test_a_model_that_began_to_cool_after_it_was_passed_over_is_still_tried():
    line = Line(chain=(A, B))
    await line.outage()
    assert await line.candidate("next") == B
    await line.call("next", "401 Invalid API key")
    assert (await line.candidate("next", B, **cooling(A, B)), line.answer.end_cooldown) == (A, A)


async def test_one_turn_probes_when_it_is_due_and_its_success_brings_all_back():
    line = Line()
    await line.outage()
    line.let_pass(31)
    assert (await line.candidate("probe"), line.answer.leave_for) == (A, B)
    assert await line.candidate("beside") == B
    await line.call("probe")
    assert (await line.candidate("after"), line.answer.leave_for) == (A, None)


@pytest.mark.parametrize("whose", [{"override": {"model": A, "source": "user"}}, {"trigger": "cron"}])
async def test_a_model_that_a_user_or_a_job_may_have_named_is_neither_left_nor_passed_over(whose):
    assert await Line().outage(**whose) == [[], []]
    line = Line()
    await line.outage()
    assert await line.candidate("theirs", **whose) == A


async def test_the_turn_after_a_model_command_calls_the_primary_though_no_override_shows_it():
    line = Line()
    await line.outage()
    await line.send(notes=[line.note("choice", model=A)])
    assert await line.candidate("chosen") == A


async def test_a_provider_with_another_profile_is_left_to_the_gateway():
    assert await Line().outage(spares=["one"]) == [[], []]


async def test_the_last_model_keeps_its_retries():
    assert await Line(chain=(A,)).outage() == [[], []]


async def test_an_unknown_version_is_steered_but_its_store_is_not_touched():
    line = Line("2027.1.1")
    assert await line.outage() == [[], []]
    assert await line.candidate("next") == B


async def test_observing_changes_nothing():
    line = Line(observing=True)
    assert await line.outage() == [[], []]
    assert await line.candidate("next") == A


async def test_a_note_that_comes_twice_counts_once():
    line = Line()
    await line.candidate("run")
    note = line.note("call", run="run", model=A, outcome="failed", number=1, started=time.time(), error="429")
    assert [(await line.send(notes=[note])).orders for _ in range(3)] == [[]] * 3
    assert [tally.attempts for tally in line.hub.core.history.tallies(Filter())] == [1]


async def test_a_tool_loop_is_halted_where_the_rules_ask_for_it():
    for mode, actions in ("act", ["halt"]), ("report", []):
        line = Line(toolLoop={"mode": mode})
        await line.candidate("run")
        notes = [line.note("tool", run="run", name="poll", fingerprint="same") for _ in range(10)]
        assert [order.action for order in (await line.send(notes=notes)).orders] == actions


async def test_a_block_outlasts_the_turn_that_it_halts():
    line = Line(toolLoop={"mode": "act", "action": "block"})
    await line.candidate("run")
    notes = [line.note("tool", run="run", name="poll", fingerprint="same") for _ in range(10)]
    [order] = (await line.send(notes=notes)).orders
    await line.send(notes=[line.note("halted", run="run", directive=order.directive)])
    assert "takes no turns until" in (await line.send(question={"type": "turn", "session": SESSION})).refusal


@pytest.mark.parametrize(("refused", "pinned"), [((), C), ((C,), B)])
async def test_the_lease_names_the_sessions_model_after_a_second_pin_in_one_turn(refused, pinned):
    line, store = Line("2026.3.28"), SessionStore(refused=refused)
    await line.hub.ingest([failed(A, time=time.time(), wait=600), failed(B, time=time.time() - 5, wait=1)])
    async with store.serving() as url, connect(Address(url), Device()) as gateway:
        link = line.attach(gateway)
        assert await line.candidate("run", None, patient=True) == B
        await line.call("run", "429 Rate limit exceeded")
    lease = link.lease(SESSION)
    assert (store.model, lease.model, lease.replaced) == (pinned, pinned, None)


async def test_an_agent_with_fallbacks_of_its_own_is_pinned_for_one_turn_even_to_its_second():
    line = Line("2026.3.28")
    await line.hub.ingest([failed(A, time=time.time(), wait=600), failed(B, time=time.time() - 5, wait=1)])
    async with SessionStore().serving() as url, connect(Address(url), Device()) as gateway:
        link = line.attach(gateway)
        link.chains["agents"]["list"] = [{"id": "main", "model": {"fallbacks": [B, C]}}]
        await line.candidate("run", None, patient=True)
        await line.call("run", "429 Rate limit exceeded")
    assert (link.lease(SESSION).model, link.lease(SESSION).away_from) == (C, ())


async def test_a_session_is_busy_while_its_pin_is_made_so_that_the_lease_is_not_given_back_first():
    line, busy = Line("2026.3.28"), []
    await line.hub.ingest([failed(A, time=time.time(), wait=600)])

    class SlowStore(SessionStore):
        def _answer(self, params):
            if params.get("model"):
                busy.append(link.activity.is_busy({"key": SESSION}))
            return super()._answer(params)

    async with SlowStore().serving() as url, connect(Address(url), Device()) as gateway:
        link = line.attach(gateway)
        assert await line.candidate("run", None, patient=True) == B
    assert busy == [True]


@pytest.mark.parametrize(("trigger", "orders"), [("user", [("interrupt", None)]), ("cron", [])])
async def test_a_relapse_is_interrupted_but_not_in_a_job_which_would_fail_for_it(trigger, orders):
    class JobStore(SessionStore):
        def _answer(self, params):
            if "includeDisabled" in params:
                return {"ok": True, "payload": {"jobs": [{"id": "job", "payload": {}}]}}
            return super()._answer(params)

    line = Line("2026.3.28")
    await line.hub.ingest([failed(A, time=time.time(), wait=600), failed(B, time=time.time() - 5, wait=1)])
    async with JobStore().serving() as url, connect(Address(url), Device()) as gateway:
        line.attach(gateway)
        await line.candidate("run", None, patient=True, trigger=trigger, job="job")
        assert await line.call("run", "429 Rate limit exceeded") == orders
