"""Who gets a hedged copy, and who the next slot among equals."""

import pytest

from core.request import Outcome
from routing.hedging import FirstTokenTail
from tests.routing.desk import Desk

AFTER_A_SECOND = {"hedge_after": "1s"}


def test_an_urgent_request_gets_one_copy_on_another_server_and_the_loser_is_stopped():
    desk = Desk("priority+hedge", 4, 4, 4, tuning=AFTER_A_SECOND)
    urgent, batch = desk.ask(), desk.ask(urgency=1)
    desk.wait(20)
    first, copy = urgent.attempts
    assert (first.server is copy.server, len(batch.attempts)) == (False, 1)

    desk.dispatcher.first_token(copy)

    assert (urgent.attempts, desk.running.count(urgent)) == ([copy], 1)


def test_nothing_is_hedged_until_the_fleet_has_room():
    desk = Desk("hedge", 1, 1, tuning=AFTER_A_SECOND)
    stalled, other = desk.ask(), desk.ask()
    desk.wait(3)
    assert desk.running == [stalled, other]

    desk.dispatcher.end(other, Outcome.OK)
    desk.wait(1)

    assert desk.running == [stalled, stalled]


def copies(desk, requests, **ticket):
    before = desk.dispatcher.interventions.hedges
    for _ in range(requests):
        job = desk.ask(**ticket)
        desk.wait(1)
        desk.dispatcher.end(job, Outcome.OK)
    return desk.dispatcher.interventions.hedges - before


def test_when_every_request_is_late_a_twentieth_are_hedged():
    assert copies(Desk("hedge", 1, 1, tuning=AFTER_A_SECOND), 1000) == pytest.approx(5 + 50, abs=1)


def test_those_with_nothing_at_stake_leave_copies_for_those_with():
    desk = Desk("budget-aware+hedge", 1, 1, tuning=AFTER_A_SECOND)
    copies(desk, 100, yields=True)

    assert copies(desk, 5, stake=1) == 5


def test_a_first_token_is_late_by_its_backends_tail_and_the_size_of_its_prompt():
    tail = FirstTokenTail()
    for number in range(100):
        tail.add(30 if number % 50 == 0 else 0.2, 0.2)

    assert (tail.late_s(0.2), tail.late_s(2)) == pytest.approx((0.3, 3))


@pytest.mark.parametrize("order", ["priority", "aging+fair"])
def test_a_stake_goes_first_among_equals_never_above_its_priority_and_starves_nobody(order):
    desk = Desk(f"{order}+budget-aware", 1)
    desk.ask("x")
    for user, urgency, stake, count in [("p", 1, 0, 2), ("l", 1, 0.1, 1), ("h", 1, 1, 5), ("U", 0, 0, 1)]:
        for _ in range(count):
            desk.ask(user, urgency, stake=stake)

    served = "".join(desk.serve().ticket.user for _ in range(10))

    assert served[:8] == "xUhhhphh"
