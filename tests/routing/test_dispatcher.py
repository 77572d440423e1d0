"""The dispatcher under a driver that only takes notes, with a clock that the test moves."""

import gc
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.request import Outcome
from routing.limits import RateLimit
from routing.retries import RetryBudget, back_off_s, untried
from routing.station import QueueRules, Station
from tests.routing.desk import Desk


def test_reserved_slots_stay_empty_rather_than_go_to_the_others():
    desk = Desk("priority+reserve", 4)
    batch = [desk.ask(urgency=2) for _ in range(5)]
    assert desk.running == batch[:3]

    chat = desk.ask()
    desk.serve()

    assert desk.running == [*batch[1:3], chat, batch[3]]


def test_headroom_stays_free_beside_urgent_requests_and_the_others_keep_one_slot():
    desk = Desk("priority+headroom", 8)
    chat = [desk.ask() for _ in range(2)]
    batch = [desk.ask(urgency=2) for _ in range(9)]
    assert desk.running == chat + batch[:4]

    chat += [desk.ask() for _ in range(5)]
    for job in batch[:4]:
        desk.dispatcher.end(job, Outcome.OK)

    assert desk.running == [*chat, batch[4]]


def test_users_of_one_priority_take_turns_behind_the_more_urgent():
    desk = Desk("priority+fair", 1)
    ann = [desk.ask("ann", 1) for _ in range(4)]
    for user, urgency in [("bo", 1), ("bo", 1), ("vip", 0), ("vip", 0)]:
        desk.ask(user, urgency)

    assert [job.place.engine_priority for job in ann] == [100, 101, 102, 103]
    assert " ".join(desk.serve().ticket.user for _ in range(8)) == "ann vip vip bo ann bo ann ann"


@pytest.mark.parametrize("in_flight", [{"ann": 50, "bo": 5}, {"ann": 50, "bo": 1, "cy": 1}])
def test_no_user_starves_however_many_requests_each_keeps_open(in_flight):
    desk = Desk("aging+fair", 1)
    for user, count in in_flight.items():
        for _ in range(count):
            desk.ask(user)

    served = [desk.ask(desk.serve().ticket.user).ticket.user for _ in range(300)]

    assert [served.count(user) for user in in_flight] == pytest.approx(
        [300 / len(in_flight)] * len(in_flight), abs=2
    )


def test_a_long_wait_outranks_urgency_also_where_users_take_turns():
    desk = Desk("aging+fair", 1)
    desk.ask("chat")
    batch = desk.ask("batch", 2)
    desk.wait(19)
    early = desk.ask("chat")
    desk.wait(2)
    late = desk.ask("chat")

    assert [desk.serve() for _ in range(4)][1:] == [early, batch, late]


def test_a_queue_that_one_user_has_filled_still_takes_other_users_and_the_more_urgent():
    desk = Desk("priority+fair", 1, max_queue=3)
    flood = [desk.ask("ann", 1) for _ in range(6)]

    assert [job.outcome for job in flood] == [None] * 4 + [Outcome.REJECTED] * 2
    assert (desk.ask("bo", 1).outcome, desk.ask("ann", 0).outcome) == (None, None)


def test_a_quota_keeps_room_for_urgent_requests_and_opens_again_after_a_minute():
    desk = Desk("priority+reserve", 100)
    desk.servers[0].quota = RateLimit(tokens_per_minute=1000)
    batch = [desk.ask(urgency=1, tokens=250) for _ in range(4)]
    chat = [desk.ask(tokens=250) for _ in range(2)]
    desk.wait(59)
    assert desk.running == [*batch[:3], chat[0]]

    desk.wait(1)

    assert desk.running[4:] == [chat[1], batch[3]]


def test_stations_that_share_a_server_share_its_slots_and_go_by_rank():
    desk = Desk("priority", 1)
    first, batch = desk.ask(urgency=1), desk.ask(urgency=1)
    desk.offered = Station("other", desk.servers, QueueRules())
    chat = desk.ask()

    assert desk.running == [first]
    assert [desk.serve() for _ in range(3)] == [first, chat, batch]


def test_those_who_wait_in_a_closed_station_keep_their_order_in_the_new_one():
    desk = Desk("fcfs", 1)
    jobs = [desk.ask() for _ in range(3)]
    old, desk.offered = desk.offered, Station("new", desk.servers, QueueRules())
    desk.dispatcher.close([old], lambda _: desk.router)

    assert desk.running == jobs[:1]
    assert [desk.serve() for _ in range(3)] == jobs


def test_those_who_wait_are_ranked_again_by_a_new_policy():
    desk = Desk("fcfs", 1)
    first, batch, chat = desk.ask(), desk.ask(urgency=2), desk.ask(urgency=1)
    old, desk.offered = desk.offered, Station("new", desk.servers, QueueRules())

    desk.dispatcher.close([old], lambda _: Desk("priority", 1).router)

    assert [desk.serve() for _ in range(3)] == [first, chat, batch]


@pytest.mark.parametrize("policy", ["priority", "fair", "aging+fair"])
def test_requests_and_users_that_have_left_are_forgotten(policy):
    desk = Desk(policy, 1)
    desk.ask(), desk.ask()

    def come_and_go(users):
        for user in users:
            desk.dispatcher.end(desk.ask(f"left {user}", 1), Outcome.CANCELLED)
            desk.ask(f"served {user}")
            desk.serve()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    desk.ask(urgency=1)
    tracemalloc.start()
    try:
        assert -come_and_go(range(1000)) + come_and_go(range(1000, 5000)) < 200_000
    finally:
        tracemalloc.stop()


@given(
    st.sampled_from(
        [
            "fcfs",
            "aging+fair+reserve",
            "fair",
            "priority+reserve",
            "aging+fair+budget-aware+hedge",
            "priority+deadline-aware+budget-aware",
            "deadline-defer",
        ]
    ),
    st.integers(0, 1000),
)
def test_whatever_happens_no_slot_is_exceeded_or_leaked(policy, seed):
    rng, desk, jobs = random.Random(seed), Desk(policy, 2, 3, max_queue=8, timeout_s=5), []
    for _ in range(300):
        jobs.append(
            desk.ask(
                rng.choice("abc"),
                rng.randrange(3),
                takes_s=rng.random(),
                within_s=3,
                stake=rng.choice([0, 0, 1]),
            )
        )
        job, event = rng.choice(jobs[-12:]), rng.randrange(6)
        if event < 2:
            desk.dispatcher.end(job, Outcome.CANCELLED)
        elif event == 2 and job in desk.running:
            desk.dispatcher.fail(job.attempts[0])
            if not job.attempts:
                desk.dispatcher.route(job)
        elif event == 3:
            desk.dispatcher.take_out(rng.choice(desk.servers), [desk.offered], gone=False)
        elif event == 4:
            desk.dispatcher.let_back(rng.choice(desk.servers), [desk.offered])
        else:
            desk.wait(1)
        assert all(server.active <= server.slots for server in desk.servers)
        assert sum(server.active for server in desk.servers) == len(desk.running)
    desk.dispatcher.let_back(desk.servers[0], [desk.offered])
    while desk.running:
        desk.serve()

    assert all(job.outcome for job in jobs)
    assert (desk.offered.backend.active, desk.offered.backend.waiting) == (0, 0)


def test_no_minute_holds_more_than_the_limit():
    limit, rng, admitted, now_s = RateLimit(requests_per_minute=20), random.Random(0), [], 0
    for _ in range(3000):
        now_s += rng.random()
        if not limit.wait_s(0, now_s):
            limit.charge(0, now_s)
            admitted.append(now_s)

    assert min(later - earlier for earlier, later in zip(admitted, admitted[20:], strict=False)) >= 60
    assert len(admitted) > 0.95 * 20 * now_s / 60


def test_an_estimate_of_tokens_gives_way_to_what_was_used():
    limit = RateLimit(tokens_per_minute=1000)
    charge = limit.charge(900, 10)
    assert limit.wait_s(200, 20) == 50

    limit.settle(charge, 100, 21)
    assert (limit.wait_s(900, 22), limit.wait_s(5000, 22), limit.wait_s(5000, 70)) == (0, 48, 0)


def test_retries_go_through_a_tier_but_the_last_one_goes_to_the_next():
    tiers = [["a", "b", "c"], ["hosted"]]

    assert untried(tiers, {"a"}, last=False) == ["b", "c"]
    assert untried(tiers, {"a", "b"}, last=True) == ["hosted"]
    assert untried(tiers, {"a", "b", "hosted"}, last=True) == ["c"]
    assert untried(tiers, {"a", "b", "c", "hosted"}, last=False) == []


def test_a_fleet_that_fails_everything_retries_a_fifth():
    budget, retries = RetryBudget(), 0
    for _ in range(1000):
        budget.earn()
        retries += budget.spend(0) + budget.spend(0)

    assert retries == pytest.approx(10 + 200, abs=1)
    assert len({back_off_s(3, random.Random(seed)) for seed in range(9)}) == 9
