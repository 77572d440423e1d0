import random
from dataclasses import astuple

import pytest

from routing.forecast import Forecast
from routing.limits import RateLimit
from routing.speeds import SpeedFit
from routing.station import QueueRules, Station
from routing.view import Backend, Place, Speed, Ticket
from tests.routing.desk import Desk


def test_the_least_slack_goes_first_but_only_within_a_priority():
    desk = Desk("priority+deadline-aware", 1)
    first, none, loose = desk.ask(takes_s=1), desk.ask(takes_s=1), desk.ask(takes_s=1, within_s=30)
    hurried_batch = desk.ask(urgency=1, takes_s=1, within_s=20)
    long, tight = desk.ask(takes_s=9, within_s=30), desk.ask(takes_s=1, within_s=25)

    assert [desk.serve() for _ in range(6)] == [first, long, tight, loose, none, hurried_batch]


def test_a_request_with_no_deadline_is_passed_for_a_minute_at_most():
    desk = Desk("deadline-aware", 1)
    desk.ask()
    patient = desk.ask()
    desk.wait(58)
    desk.ask(within_s=5)
    desk.serve()

    assert desk.running == [patient]


def test_those_that_the_queue_would_make_late_are_refused_at_once():
    desk = Desk("deadline-aware", 1)

    jobs = [desk.ask(takes_s=2, within_s=7) for _ in range(5)]

    assert [(job.outcome, job.is_out_of_time) for job in jobs] == [(None, False)] * 3 + [
        ("rejected", True)
    ] * 2


def limited(**limit):
    desk = Desk("deadline-aware", 4)
    desk.servers[0].quota = RateLimit(**limit)
    desk.offered = Station("limited", desk.servers, QueueRules())
    desk.ask(tokens=100)
    return desk


def test_one_that_a_spent_quota_would_make_late_is_refused_at_once():
    desk = limited(requests_per_minute=1)

    assert [desk.ask(within_s=each).outcome for each in (50, 70)] == ["rejected", None]


def test_one_waits_for_tokens_only_while_a_refund_may_come():
    desk = limited(tokens_per_minute=100)
    hopeful = desk.ask(tokens=50, within_s=50)
    desk.serve()

    assert (hopeful.outcome, desk.ask(tokens=50, within_s=50).outcome) == (None, "rejected")


def test_one_that_can_no_longer_finish_leaves_the_queue_before_its_deadline():
    desk = Desk("deadline-aware", 1)
    desk.ask(takes_s=1)
    job = desk.ask(takes_s=4, within_s=10)
    desk.wait(5)
    assert job.outcome is None

    desk.wait(1)

    assert job.outcome == "rejected"


def test_a_slot_does_not_go_to_one_that_has_turned_out_too_slow():
    desk = Desk("deadline-aware", 1)
    desk.ask()
    doomed, other = desk.ask(takes_s=1, within_s=10), desk.ask()
    desk.offered.backend.speed = Speed(20, 0, 0)

    desk.serve()

    assert (doomed.outcome, desk.running) == ("rejected", [other])


def test_deadline_defer_serves_the_late_after_all_others():
    desk = Desk("deadline-defer", 1)
    first, late, later = desk.ask(takes_s=5), desk.ask(takes_s=1, within_s=2), desk.ask(takes_s=1)

    assert [desk.serve() for _ in range(3)] == [first, later, late]


@pytest.mark.parametrize(
    ("policy", "newcomer", "gives_way"),
    [
        ("deadline-aware", {"user": "bo"}, True),
        ("priority+fair+deadline-aware", {"user": "ann"}, True),
        ("priority+fair+deadline-aware", {"user": "bo"}, False),
        ("priority+deadline-aware", {"user": "ann", "urgency": 1}, False),
    ],
)
def test_a_costly_request_gives_way_to_a_cheap_one_of_its_own_rank(policy, newcomer, gives_way):
    desk = Desk(policy, 1)
    desk.ask(takes_s=1)
    costly = desk.ask("ann", takes_s=8, within_s=10)

    desk.ask(takes_s=2, within_s=10, **newcomer)

    assert (costly.outcome == "rejected") is gives_way


def test_another_users_flood_gets_nobody_refused_who_would_have_the_next_turn():
    desk = Desk("priority+fair+deadline-aware", 1)
    for _ in range(100):
        desk.ask("ann", takes_s=1)

    assert desk.ask("bo", takes_s=1, within_s=4).outcome is None


def test_a_forecast_learns_lengths_and_waits_only_for_those_ahead():
    forecast, ticket = Forecast(), Ticket(0, input_tokens=1000, kind="chat")
    queue = {"work_by_level_s": {0: 6, 2: 100}, "waiting_by_level": {0: 2, 2: 9}}
    full = Backend("a", Speed(0, 0.001, 0.01), 1, 2, active=2, active_work_s=8, **queue)
    for tokens in (51, 101, 5000):
        forecast.learn(ticket, tokens, 0.5, 0)

    estimate = forecast.about(ticket).on(full, Place(0, 1), 0)

    assert astuple(estimate) == pytest.approx(((6 + 4) / 2, 0.5, 1.0, 0))


def test_neither_a_few_long_answers_nor_another_kinds_get_a_request_refused():
    forecast, idle = Forecast(), Backend("a", Speed(0, 0, 0.01), 1, 2)
    for tokens in [11] * 7 + [10_000] * 3:
        forecast.learn(Ticket(0, kind="mixed"), tokens, 1, 0)
        forecast.learn(Ticket(0, kind="long"), 1001, 1, 0)

    def needed_s(kind, **more):
        return forecast.about(Ticket(0, kind=kind, deadline_s=3, **more)).needed_s(idle, 0)

    assert [needed_s(kind) for kind in ("mixed", "long", "new")] == pytest.approx([0.1, 10, 0])
    assert needed_s("long", output_limit=21) == pytest.approx(0.2)


def observe(fit, speed, rng, requests, streams=True, stalled_share=0):
    for _ in range(requests):
        prompt, steps, others = rng.randrange(4000), rng.randrange(1, 200), rng.randrange(8)
        prefill_s = speed.prefill_s(prompt) * rng.uniform(0.9, 1.1) + 30 * (rng.random() < stalled_share)
        decode_s = steps * speed.step_s(others + 1) * rng.uniform(0.9, 1.1)
        if streams:
            fit.observe(0, prefill_s, prompt, 0, 0)
            fit.observe(0, decode_s, None, steps, others)
        else:
            fit.observe(0, prefill_s + decode_s, prompt, steps, others)


def usual_s(speed):
    return speed.prefill_s(2000) + 100 * speed.step_s(4)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("change", [0.1, 10])
def test_a_speed_is_learned_and_followed_when_it_changes(streams, change):
    fit, rng, speed = SpeedFit(), random.Random(0), Speed(0.05, 0.0001, 0.01, 0.001)
    observe(fit, speed, rng, 20, streams)
    assert usual_s(fit.speed) == pytest.approx(usual_s(speed), rel=0.1)

    observe(fit, Speed(*(change * term for term in astuple(speed))), rng, 6, streams)

    assert usual_s(fit.speed) == pytest.approx(change * usual_s(speed), rel=0.25)


def test_old_evidence_does_not_stand_against_one_quick_answer():
    fit = SpeedFit()
    for second in range(50):
        fit.observe(second, 2.5, 100, 0, 0)

    fit.observe(70, 0.05, 100, 0, 0)

    assert fit.speed.prefill_s(100) == pytest.approx(0.05)


def test_a_cut_off_that_agrees_with_the_forecast_does_not_raise_it():
    forecast, ticket = Forecast(), Ticket(0)
    forecast.learn(ticket, 50, 1, 0)
    for _ in range(100):
        forecast.learn_from_cut_off(ticket, 43, 0)
    assert forecast.about(ticket).usual_steps == 49

    for _ in range(100):
        forecast.learn_from_cut_off(ticket, 80, 0)

    assert forecast.about(ticket).usual_steps == 99


def test_those_that_are_deferred_leave_half_of_the_slots_to_the_others():
    desk = Desk("deadline-defer", 4)
    late = [desk.ask(takes_s=9, within_s=2) for _ in range(4)]

    in_time = desk.ask(urgency=1, takes_s=1, within_s=2)

    assert desk.running == [*late[:2], in_time]


def test_stalls_do_not_pass_for_a_backends_speed():
    fit, speed = SpeedFit(), Speed(0.05, 0.0001, 0.01)

    observe(fit, speed, random.Random(0), 300, stalled_share=0.02)

    assert fit.speed.prefill_s(2000) == pytest.approx(0.25, rel=0.2)
