import subprocess
import sys

import pytest

from core.errors import BadInput
from routing.jobs import RoutedJob
from routing.order import FairPriority, Priority
from routing.policy import Policy, Tuning
from routing.router import Router
from routing.view import Backend, Place, Speed, Ticket
from tests.support.processes import ROOT

HERE = Place(0, 0)


def backend(name, takes_s=0.1, **state):
    return Backend(name, Speed(takes_s, 0, 0), **{"replicas": 1, "slots": 4} | state)


def route(policy, ticket, *tiers, error=1, **tuning):
    router = Router(Policy().changed(policy), Tuning(**tuning), 0)
    # With nothing seen, a request would be let in as a trial.
    router.forecast.learn(ticket, 1, 1, 0)
    job = RoutedJob(ticket, router, forecast_error=error)
    job.place = HERE
    routed = router.route(job, tiers, 0)
    return routed and routed.name


def test_with_300_ms_left_a_path_of_260_is_chosen_over_one_of_320():
    paths = [backend("slow", 0.32), backend("quick", 0.26, active=3)]

    assert route("deadline-aware", Ticket(0, deadline_s=0.3), paths) == "quick"


def test_the_margin_and_the_prediction_error_count_against_the_time_left():
    ticket, paths = Ticket(0, deadline_s=0.3), [backend("quick", 0.26)]

    assert route("deadline-aware", ticket, paths, margin="50ms") is None
    assert route("deadline-aware", ticket, paths, error=1.2) is None


def test_a_request_that_cannot_make_it_is_sent_to_the_fallback():
    ticket, slow, hosted = (
        Ticket(0, deadline_s=0.3),
        [backend("slow", 0.32)],
        [backend("hosted", 0.2, tier=1)],
    )

    assert route("deadline-aware", ticket, slow) is None
    assert route("deadline-aware+fallback", ticket, slow, hosted) == "hosted"
    assert route("deadline-aware+fallback", Ticket(0, deadline_s=1), slow, hosted) == "slow"


def test_latency_aware_leaves_out_an_idle_backend_that_would_miss_the_target():
    paths = [backend("idle", 3), backend("busy", 1, active=3)]

    assert route("least-loaded", Ticket(0, first_token_due_s=2), paths) == "idle"
    assert route("latency-aware", Ticket(0, first_token_due_s=2), paths) == "busy"
    assert route("latency-aware", Ticket(0, first_token_due_s=0.5), paths) == "busy"


def test_a_scraped_queue_steers_a_request_but_never_turns_it_away():
    ticket, crowded = Ticket(0, deadline_s=0.3), backend("crowded", 0.1, engine_backlog=9)

    assert route("deadline-aware", ticket, [crowded, backend("calm", 0.2)]) == "calm"
    assert route("deadline-aware", ticket, [crowded, backend("slow", 0.4)]) == "crowded"


def test_a_stake_overflows_sooner_and_the_others_leave_it_half_of_the_fallback():
    own, hosted = [backend("own", active=4, active_work_s=12)], [backend("hosted", tier=1, active=2)]
    swamped = [backend("own", active=4, active_work_s=80)]

    # The next slot is due in 0.75 s, and in 5 s.
    assert route("fallback", Ticket(0), own, hosted) == "own"
    assert route("fallback", Ticket(0, stake=1), own, hosted) == "hosted"
    assert route("fallback", Ticket(0), swamped, hosted) == "hosted"
    assert route("fallback", Ticket(0, yields=True), swamped, hosted) == "own"


def test_round_robin_passes_over_a_backend_that_is_down():
    router = Router(Policy().changed("round-robin"), Tuning(), 0)
    tiers = [[backend("a"), backend("down", replicas=0, slots=0), backend("b")]]

    job = RoutedJob(Ticket(0), router)
    job.place = HERE

    assert [router.route(job, tiers, 0).name for _ in range(4)] == list("abab")


def test_a_users_simultaneous_requests_get_rising_priorities():
    order = FairPriority()
    tickets = [Ticket(0, user="ann") for _ in range(4)]

    assert [order.admit(ticket).level for ticket in [*tickets, Ticket(0, user="bo")]] == [0, 1, 2, 3, 0]
    for ticket in tickets[:3]:
        order.release(ticket)
    assert order.admit(Ticket(1, user="ann")).level == 1


def test_aging_lets_a_long_wait_outrank_urgency():
    batch = Ticket(0, urgency=2)

    assert Priority(10).admit(Ticket(19)) < Priority(10).admit(batch) < Priority(10).admit(Ticket(21))
    assert Priority().admit(Ticket(86_400)) < Priority().admit(batch)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("priorty", "did you mean 'priority'"),
        ("priority+aging", "both"),
        ("fcfs+fair", "both"),
        ("fcfs+preempt", "needs an order"),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        Policy().changed(text)


def test_policies_do_not_need_the_simulator():
    check = "import sys, routing.router; sys.exit('simpy' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0
