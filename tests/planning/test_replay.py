"""Small replays whose times can be worked out on paper: a token takes 1 ms to read and 100 ms to write."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.request import Outcome
from planning.fleet import Pool, Spot
from planning.simulator.jobs import Demand
from planning.simulator.replay import Conditions, replay
from routing.policy import EXTRAS, ORDERS, PLACEMENTS, Policy, Tuning
from routing.router import Router
from routing.view import Speed, Ticket

SPEED = Speed(0, 0.001, 0.1)


def demand(arrived_s, seconds, urgency=0, pools=(0,), **ticket):
    """One second of prefill, then decode for the rest of `seconds`."""
    ticket = Ticket(arrived_s, 1000, urgency, favoured=not urgency, **ticket)
    return Demand(ticket, 1000, 1 + 10 * (seconds - 1), pools)


def run(demands, policy, *pools, **conditions):
    router = Router(Policy().changed(policy), Tuning(hedge_after="1s"), 0)
    return replay(demands, pools, router, Conditions(**conditions))


def times(jobs):
    return [tuple(round(value, 6) for value in (job.queue_wait_s, job.ttft_s, job.e2e_s)) for job in jobs]


def test_a_request_waits_for_a_slot_and_the_fleet_costs_its_hours():
    jobs, totals = run([demand(0, 5), demand(1, 3)], "fcfs", Pool("a", 1, 1, SPEED, replica_cost=3600))

    assert times(jobs) == [(0, 1, 5), (4, 5, 7)]
    assert (totals.cost, totals.busy_slot_s) == pytest.approx((8, 8))


def test_a_preempted_request_reads_its_prompt_and_its_answer_again():
    jobs, totals = run([demand(0, 11, urgency=1), demand(5, 2)], "preempt", Pool("a", 1, 1, SPEED))

    # 41 of its 101 tokens were out at 5 s. At 7 s it reads 1,041 tokens, then writes 60.
    assert times(jobs) == [(0, 1, 14.041), (0, 1, 2)]
    assert totals.preemptions == 1


def test_a_hedge_wins_on_the_other_replica_and_the_loser_gives_up_its_slot():
    slow, quick = Pool("slow", 1, 1, Speed(9, 0.001, 0.1)), Pool("quick", 1, 1, SPEED)

    jobs, totals = run([demand(0, 3, pools=(0, 1))], "round-robin+hedge", slow, quick)

    assert times(jobs) == [(1, 2, 4)]
    assert (totals.hedges, totals.hedge_slot_s) == (1, 2)


def test_overflow_goes_to_the_fallback_tier_and_is_paid_by_the_token():
    pools = [
        Pool("own", 1, 1, SPEED, replica_cost=0),
        Pool("hosted", 1, 100, SPEED, tier=1, input_price=1000, output_price=10_000),
    ]
    demands = [demand(0, 9, pools=(0, 1)), demand(1, 2, pools=(0, 1))]

    jobs, totals = run(demands, "fallback", *pools)

    assert ([job.tier for job in jobs], totals.cost) == ([0, 1], pytest.approx(1 + 0.11))
    assert [job.tier for job in run(demands, "fcfs", *pools)[0]] == [0, 0]


def test_a_full_queue_rejects_and_a_long_wait_times_out():
    pool = Pool("a", 1, 1, SPEED, max_queue=1, queue_timeout_s=4)

    jobs, _ = run([demand(0, 9), demand(1, 2), demand(2, 2), demand(6, 2)], "fcfs", pool)

    assert [(job.outcome, round(job.e2e_s)) for job in jobs] == [
        ("ok", 9),
        ("timeout", 4),
        ("rejected", 0),
        ("ok", 5),
    ]


def test_an_idle_fleet_with_quick_answers_refuses_nobody():
    # 0.2 s each, where 200 tokens would take 20.
    demands = [Demand(Ticket(second, 100, deadline_s=second + 3), 100, 2) for second in range(1000)]

    jobs, _ = run(demands, "deadline-aware", Pool("a", 2, 4, SPEED))

    assert {job.outcome for job in jobs} == {"ok"}


@pytest.mark.parametrize("gap_s", [0.1, 1, 60])
def test_a_forecast_finds_out_that_answers_have_become_short(gap_s):
    lengths = [500] * 200 + [2] * 200
    arrivals_s = [number * gap_s + 5 * (number >= 200) for number in range(400)]
    demands = [
        Demand(Ticket(at_s, deadline_s=at_s + 3), 0, tokens)
        for at_s, tokens in zip(arrivals_s, lengths, strict=True)
    ]

    jobs, _ = run(demands, "deadline-aware", Pool("a", 1, 100, SPEED))

    # A trial is due after 10 s or 20 refusals, whichever comes first.
    assert sum(job.outcome == "rejected" for job in jobs[100:200]) >= (0 if gap_s > 10 else 88)
    assert {job.outcome for job in jobs[225:]} == {"ok"}


def test_as_in_the_gateway_a_request_can_be_cut_at_its_deadline():
    demands, pool = [demand(0, 9, deadline_s=4), demand(1, 2)], Pool("a", 1, 1, SPEED)

    cut, late = run(demands, "fcfs", pool, cuts_at_deadline=True)[0], run(demands, "fcfs", pool)[0]

    assert [(job.outcome, round(job.e2e_s)) for job in cut] == [("timeout", 4), ("ok", 5)]
    assert [(job.outcome, round(job.e2e_s)) for job in late] == [("ok", 9), ("ok", 10)]


def test_stale_information_sends_everyone_to_the_same_replica():
    demands, pool = [demand(0, 5), demand(1, 5)], Pool("a", 2, 1, SPEED)

    assert times(run(demands, "least-loaded", pool)[0])[1][0] == 0
    assert times(run(demands, "least-loaded", pool, stale_s=10)[0])[1][0] == 4


def test_a_reclaimed_spot_replica_is_not_paid_for_and_its_request_goes_on_later():
    pool = Pool("spot", 1, 1, SPEED, spot=Spot(reclaim_every="100s", restart_after="30s"), replica_cost=3600)

    (job,), totals = run([demand(0, 101)], "fcfs", pool, seed=3)

    assert (job.outcome, totals.interruptions > 0) == (Outcome.OK, True)
    assert totals.cost == pytest.approx(job.e2e_s - 30 * totals.interruptions)
    assert 101 + totals.interruptions < totals.cost < 101 + 2 * totals.interruptions


@given(
    st.sampled_from(sorted(ORDERS.keys() - {"fcfs"})),
    st.sampled_from(sorted(PLACEMENTS)),
    st.sets(st.sampled_from(sorted(EXTRAS))),
    st.sampled_from([0, 7]),
    st.integers(0, 1000),
)
def test_under_any_policy_every_request_ends_and_none_beats_its_own_service_time(
    order, placement, extras, stale_s, seed
):
    rng = random.Random(seed)
    lengths_s = [rng.randint(1, 9) for _ in range(80)]
    demands = [
        demand(second, length_s, rng.randrange(3), (0, 1, 2), user=rng.choice("ab"), deadline_s=second + 30)
        for second, length_s in enumerate(lengths_s)
    ]
    pools = [
        Pool("own", 1, 2, SPEED, max_queue=6, queue_timeout_s=20),
        Pool("spot", 2, 1, SPEED, spot=Spot(reclaim_every="15s", restart_after="10s")),
        Pool("hosted", 1, 1, SPEED, tier=1),
    ]
    policy = "+".join([order, placement, *extras])

    jobs, totals = run(demands, policy, *pools, seed=seed, stale_s=stale_s)

    answered = [(job, length_s) for job, length_s in zip(jobs, lengths_s, strict=True) if job.outcome == "ok"]
    assert all(job.outcome and not job.attempts for job in jobs)
    assert all(job.queue_wait_s < job.ttft_s <= job.e2e_s >= length_s - 1e-6 for job, length_s in answered)
    assert sum(length_s for _, length_s in answered) - 1e-6 <= totals.busy_slot_s <= 5 * totals.duration_s
    assert run(demands, policy, *pools, seed=seed, stale_s=stale_s)[1] == totals
