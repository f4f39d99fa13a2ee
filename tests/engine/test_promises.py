"""The twelve promises of docs/engine.md, each as short stories. The checker tries them in every order."""

import pytest
from msgspec.structs import replace

from sidecar.engine.refusals import ConflictError
from sidecar.model.decisions import Done, Stop
from sidecar.model.routes import Override
from tests.support.engine import A, B, Bench, C, D, Setup, rules_of

TWO_PROFILES = ("p1", "p2")


def bench(chain=(A, B), *rest, **fields):
    return Bench(rules_of(Setup(chain, *rest, **fields)))


def goes(decision):
    return decision.model, decision.reason


def stops(decision):
    assert isinstance(decision, Stop)
    return decision.reason


def fall_back(engine, session="s", **failure):
    """A whole turn in which the first choice fails and the next answers."""
    return engine.succeed(engine.fail(engine.start(session), **failure))


class Test01ADefaultIsNeverASwitch:
    def test_a_check_leaves_the_fallback_running(self):
        engine = bench()
        fallback = engine.fail(engine.start())
        assert goes(fallback) == (B, "fallback")
        assert engine.check(fallback) == fallback

    def test_an_earlier_override_picks_the_first_candidate_and_no_more(self):
        engine = bench()
        engine.switch(D)
        first = engine.start()
        fallback = engine.fail(first)
        assert (goes(first), goes(fallback)) == ((D, "override"), (A, "fallback"))
        assert engine.check(fallback) == fallback

    def test_a_clear_takes_effect_on_the_next_turn(self):
        engine = bench()
        engine.switch(D)
        running = engine.start()
        engine.clear()
        assert engine.check(running) == running
        assert goes(engine.start()) == (A, "primary")


class Test02AUsersSwitchIsHonouredOnce:
    def test_at_the_next_check_on_a_fallback_too(self):
        engine = bench()
        fallback = engine.fail(engine.start())
        engine.switch(D)
        switched = engine.check(fallback)
        assert goes(switched) == (D, "user_switch")
        assert engine.check(switched) == switched
        back = engine.fail(switched)
        assert goes(back) == (B, "fallback"), "the replaced route stays available"
        assert engine.check(back) == back

    def test_at_the_next_failure(self):
        engine = bench()
        running = engine.start()
        engine.switch(D)
        assert goes(engine.fail(running)) == (D, "user_switch")

    def test_a_replaced_attempts_outcome_counts_for_health_only(self):
        engine = bench()
        replaced = engine.start()
        engine.switch(D)
        switched = engine.check(replaced)
        assert not engine.cooling(A)
        assert engine.fail(replaced) == switched
        assert engine.cooling(A) == 60

    def test_a_switch_to_the_running_route_changes_nothing(self):
        engine = bench()
        running = engine.start()
        engine.switch(A)
        assert engine.check(running) == running
        assert goes(engine.fail(running)) == (B, "fallback")


class Test03EveryTurnEnds:
    def test_however_often_the_user_switches(self):
        engine = bench(max_attempts=5)
        decision = engine.start()
        for attempt in range(1, 6):
            assert decision.attempt == attempt
            engine.switch(B if decision.model == A else A)
            decision = engine.fail(decision)
        assert stops(decision) == "budget"

    def test_a_success_with_more_continues_and_renews_the_budget(self):
        engine = bench(max_attempts=2)
        decision = engine.fail(engine.start())
        for _ in range(5):
            decision = engine.succeed(decision, more=True)
            assert goes(decision) == (B, "continue")
        assert isinstance(engine.succeed(decision), Done)


class Test04Order:
    def test_the_override_then_the_chain_and_each_models_profiles(self):
        engine = bench((A, B, C), profiles=TWO_PROFILES)
        engine.switch(B)
        decision, tried = engine.start(), []
        while not isinstance(decision, Stop):
            tried.append((decision.model, decision.profile))
            decision = engine.fail(decision)
        assert tried == [(B, None), (A, "p1"), (A, "p2"), (C, "p1"), (C, "p2")]
        assert decision.reason == "exhausted"


class Test05Persistence:
    def test_session_stores_a_fallback_only_after_it_has_answered(self):
        engine = bench()
        fallback = engine.fail(engine.start())
        engine.restart()
        assert engine.override() is None
        engine.succeed(fallback)
        assert engine.override() == (B, "auto")
        engine.now += 3600
        assert goes(engine.start()) == (B, "override")

    def test_session_stores_nothing_when_the_first_choice_was_only_skipped(self):
        engine = bench()
        fall_back(engine, "other")
        assert engine.succeed(engine.start()).model == B
        assert engine.override() is None

    def test_the_override_goes_when_the_primary_answers(self):
        engine = bench()
        fall_back(engine)
        engine.now += 3600
        assert fall_back(engine).model == A
        assert engine.override() is None

    def test_the_override_goes_when_its_model_leaves_the_chain(self):
        engine = bench()
        fall_back(engine)
        engine.reload(rules_of(Setup((A, D))))
        assert engine.override() is None

    def test_turn_stores_nothing_and_ignores_what_was_stored(self):
        engine = bench(persistence="turn")
        fall_back(engine)
        assert engine.override() is None
        engine.now += 60
        assert goes(engine.start()) == (A, "primary")
        assert goes(engine.start(override=Override(B, "auto"))) == (A, "primary")


class Test06TheUserWins:
    def test_a_fallback_never_replaces_a_users_override(self):
        engine = bench()
        engine.switch(D)
        assert fall_back(engine).model == A
        assert engine.override() == (D, "user")

    @pytest.mark.parametrize(("act", "kept"), [(lambda user: user.switch(D), (D, "user")), (Bench.clear, None)])
    def test_nothing_is_stored_if_the_user_acted_during_the_turn(self, act, kept):
        engine = bench()
        fallback = engine.fail(engine.start())
        act(engine)
        engine.succeed(fallback)
        assert engine.override() == kept


class Test07AStatedWaitIsBinding:
    def test_the_route_is_not_tried_before_it_ends(self):
        engine = bench(persistence="turn")
        fall_back(engine, wait=600)
        engine.now += 599
        assert engine.start().model == B
        engine.now += 1
        assert goes(engine.start()) == (A, "primary")

    def test_past_its_first_hour_it_is_a_guess(self):
        engine = bench(persistence="turn")
        fall_back(engine, wait=7200)
        engine.now += 3599
        assert engine.start().model == B
        engine.now += 1
        assert goes(engine.start()) == (A, "probe")

    def test_a_short_wait_that_is_the_only_way_on_is_carried_once(self):
        engine = bench((A,))
        again = engine.fail(engine.start(), wait=10)
        assert (again.model, again.wait_ms) == (A, 10_000)
        engine.now += 10
        assert stops(engine.fail(again, wait=10)) == "exhausted"

    def test_a_longer_one_stops_the_turn_and_says_until_when(self):
        engine = bench((A,))
        assert engine.fail(engine.start(), wait=11).retry_at.timestamp() == engine.now + 11

    def test_it_beats_a_users_switch(self):
        engine = bench()
        fallback = engine.fail(engine.start(), wait=600)
        engine.switch(A)
        assert engine.check(fallback) == fallback


class Test08AGuessedCooldownIsAdvice:
    def test_the_route_is_skipped_unless_the_user_has_just_chosen_it(self):
        engine = bench()
        fall_back(engine, "other")
        assert goes(engine.start()) == (B, "fallback")
        engine.switch(A)
        assert goes(engine.start()) == (A, "probe")

    def test_with_nothing_else_left_it_is_probed_by_one_turn_at_a_time(self):
        engine = bench((A,))
        engine.fail(engine.start())
        probe = engine.start()
        assert goes(probe) == (A, "probe")
        assert stops(engine.start("other")) == "exhausted"
        engine.succeed(probe)
        assert not engine.cooling(A)

    def test_no_probe_follows_soon_after_a_failed_one(self):
        engine = bench(persistence="turn")
        fall_back(engine)
        fall_back(engine)
        engine.now += 29
        assert goes(engine.start()) == (B, "fallback")
        engine.now += 1
        assert goes(engine.start()) == (A, "probe")

    def test_the_ladder_climbs_and_decays(self):
        engine, cooldowns = bench((A,)), []
        for quiet in (0, 0, 0, 0, 0, 3 * 3600):
            engine.now += engine.cooling(A) + quiet
            engine.fail(engine.start())
            cooldowns.append(engine.cooling(A))
        assert cooldowns == [60, 300, 1500, 3600, 3600, 300]


class Test09ASkipIsNoFailure:
    def test_skips_do_not_lengthen_a_cooldown(self):
        engine = bench()
        fall_back(engine, "other")
        for _ in range(5):
            engine.now += 10
            assert engine.succeed(engine.start()).model == B
        assert engine.cooling(A) == 10

    def test_nor_do_attempts_that_were_already_under_way(self):
        engine = bench()
        for running in [engine.start(f"s{number}") for number in range(5)]:
            engine.now += 10
            engine.fail(running)
        assert engine.cooling(A) == 20


class Test10NoReplayAfterEffects:
    def test_a_committed_failure_stops_the_turn_despite_a_short_wait_and_a_switch(self):
        engine = bench()
        running = engine.start()
        engine.switch(D)
        assert engine.check(running, committed=True) == running
        assert stops(engine.fail(running, wait=1, committed=True)) == "committed"

    def test_an_earlier_step_does_not_count(self):
        engine = bench()
        assert goes(engine.fail(engine.succeed(engine.start(), more=True))) == (B, "fallback")


class Test11ReportsAreIdempotent:
    def test_the_same_outcome_twice_gives_the_same_decision_and_counts_once(self):
        engine = bench()
        first = engine.start()
        fallback = engine.fail(first)
        done, events = engine.succeed(fallback), list(engine.events)
        engine.now += 10
        assert (engine.fail(first), engine.succeed(fallback)) == (fallback, done)
        assert (engine.events, engine.cooling(A)) == (events, 50)

    def test_an_attempt_that_was_never_handed_out_is_refused(self):
        engine = bench()
        first = engine.start()
        with pytest.raises(ConflictError):
            engine.fail(replace(first, attempt=2))


class Test12ATurnKeepsItsRules:
    def test_over_a_reload_and_a_restart_which_lose_nothing(self):
        engine = bench((A, B, C), profiles=TWO_PROFILES)
        engine.switch(D, session="other")
        second_profile = engine.fail(engine.start())
        engine.reload(rules_of(Setup((D,), max_attempts=1)))
        engine.restart()
        assert (engine.override("other"), engine.cooling(A, "p1")) == ((D, "user"), 60)
        assert goes(engine.fail(second_profile)) == (B, "fallback")
        assert goes(engine.start()) == (D, "primary")
