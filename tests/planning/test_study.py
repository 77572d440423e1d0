import heapq
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import BadInput
from core.request import Outcome
from core.time import Period
from planning.documents import ReplayQuestion
from planning.figures import Scorer
from planning.study import Study
from planning.traffic import Traffic
from planning.workload import default_urgent
from tests.support.requests import NOON, request, span_table

HOUR = Period(NOON, NOON + timedelta(hours=1))


def test_rejected_requests_stay_in_the_denominator():
    rows = [
        request(tenant="a", deadline_ms=3000),
        request(tenant="a"),
        request(tenant="b", deadline_ms=2999),
        request(tenant="b", outcome="rejected"),
        request(tenant="b", outcome="throttled"),
    ]
    traffic = Traffic(span_table(rows))

    scored = Scorer(traffic, traffic.matching({"tenant": ("a",)}), 2).score(traffic.recorded, 6, cost=10)

    overall = scored.overall
    assert (overall.requests, overall.on_time, overall.missed, overall.rejected) == (4, 0.5, 0.25, 0.25)
    assert (overall.answered_per_s, overall.cost_per_on_time, overall.ttft_ms.p99) == (0.5, 5, None)
    assert (scored.urgent.on_time, scored.others.on_time, scored.fairness) == (1, 0, 0.5)


@pytest.mark.parametrize("background", ["batch", "P2"])
def test_as_in_the_gateway_its_requests_with_no_priority_are_the_urgent_ones(background):
    rows = [request(service="tailmark-gateway", priority=each) for each in ("unset", background)]

    assert default_urgent(Traffic(span_table(rows))) == {"priority": ("unset",)}


def test_the_records_throughput_is_over_its_own_length_and_not_the_ranges():
    rows = [request(NOON + timedelta(seconds=number), e2e_ms=1000) for number in range(10)]

    plan = Study(Traffic(span_table(rows)), HOUR, [], ReplayQuestion()).compare_policies()

    assert plan.recorded.overall.answered_per_s == 1


def test_an_answer_that_was_cut_off_is_replayed_as_longer_than_it_was_seen_to_be():
    usual = {
        "service": "tailmark-gateway",
        "replica": "a",
        "ttft_ms": 100,
        "deadline_ms": 1500,
        "queue_wait_ms": 0,
    }
    ways = [{"e2e_ms": 300, "output_tokens": 11}, {"e2e_ms": 1500, "outcome": "timeout"}]
    rows = [
        request(NOON + timedelta(seconds=2 * number), **usual, **ways[number % 2]) for number in range(100)
    ]

    plan = Study(Traffic(span_table(rows)), HOUR, [], ReplayQuestion(policies=("fcfs",))).compare_policies()

    assert (plan.policies[0].overall.on_time, plan.fidelity.close) == (0.5, True)


def flooded():
    """Four slots, first come first served, with 20 s of batch work always waiting."""
    rows, frees_s = [], [0.0] * 4
    arrivals = [(0, "P2")] * 40 + [(n / 2, "P2") for n in range(400)] + [(n * 3.1, "P0") for n in range(60)]
    for at_s, priority in sorted(arrivals + [(n * 3.3, "P1") for n in range(60)]):
        start_s = max(at_s, heapq.heappop(frees_s))
        decode_s = 1.9 if priority == "P2" else 0.2
        heapq.heappush(frees_s, end_s := start_s + 0.1 + decode_s)
        times = {"queue_wait": start_s - at_s, "ttft": start_s - at_s + 0.1, "e2e": end_s - at_s}
        usual = {"service": "tailmark-gateway", "replica": "a", "output_tokens": round(1 + 100 * decode_s)}
        times_ms = {f"{name}_ms": 1000 * each for name, each in times.items()}
        rows.append(request(NOON + timedelta(seconds=end_s), priority=priority, **usual, **times_ms))
    return Traffic(span_table(rows))


def test_of_two_cures_for_the_urgent_the_one_that_spares_the_middle_priority_is_advised():
    question = ReplayQuestion(policies=("reserve", "priority+headroom"))

    advice = Study(flooded(), HOUR, [], question).compare_policies().recommendation

    assert advice.policy == "priority+shared-queue+headroom"
    assert any(reason.startswith("Of those, P1:") for reason in advice.reasons)


def test_the_best_order_is_also_tried_with_the_best_placement():
    """Two single slots get 2.5 s of work a second. Only dropping the hopeless saves any of the bulk."""
    usual = {"service": "tailmark-gateway", "queue_wait_ms": 0, "ttft_ms": 100, "e2e_ms": 1000}
    rows = [
        request(
            NOON + timedelta(seconds=0.4 * number),
            priority="P2" if number % 3 else "P0",
            deadline_ms=6000 if number % 3 else 2500,
            output_tokens=91,
            **usual,
        )
        for number in range(300)
    ]
    pool = {
        "name": "a",
        "replicas": 2,
        "slots": 1,
        "overhead": "100ms",
        "prefill_tps": 1e9,
        "decode_tps": 100,
    }
    question = ReplayQuestion(fleet={"pools": [pool], "today": "round-robin"})

    plan = Study(Traffic(span_table(rows)), HOUR, [], question).compare_policies()

    assert plan.recommendation.policy == "priority+deadline-aware"
    advised = next(each for each in plan.policies if each.policy == plan.recommendation.policy)
    assert (advised.overall.on_time, advised.urgent.on_time) == pytest.approx((2 / 2.5, 1), abs=0.05)


def test_an_order_that_only_drops_a_part_of_todays_is_a_change():
    question = ReplayQuestion(fleet={"today": "priority+fair"}, policies=("priority",))

    plan = Study(flooded(), HOUR, [], question).compare_policies()

    assert [each.label for each in plan.policies] == ["today", "priority"]


def test_a_figure_that_stays_the_same_is_not_called_a_change():
    advice = (
        Study(flooded(), HOUR, [], ReplayQuestion(policies=("priority",))).compare_policies().recommendation
    )

    assert "P99 TTFT goes from" in advice.reasons[0]
    assert "on-time share" not in " ".join(advice.reasons)


def test_a_replay_that_lacks_the_records_trouble_is_no_all_clear():
    """One answer in four was late, though each had the fleet to itself."""
    rows = [
        request(NOON + timedelta(seconds=10 * number), deadline_ms=2000, e2e_ms=e2e_ms, output_tokens=11)
        for number, e2e_ms in enumerate([200, 200, 200, 3000] * 10)
    ]
    pool = {"name": "a", "slots": 4, "overhead": "100ms", "prefill_tps": 1e9, "decode_tps": 100}

    plan = Study(
        Traffic(span_table(rows)), HOUR, [], ReplayQuestion(fleet={"pools": [pool]})
    ).compare_policies()

    assert plan.recommendation.headline == (
        "The replay does not explain the record: the on-time share was 75.00%, and replays as 100%. "
        "No policy can be advised from this replay."
    )


def test_advice_on_a_what_if_says_so_first():
    advice = Study(flooded(), HOUR, [], ReplayQuestion(replicas=9)).compare_policies().recommendation

    assert advice.headline.startswith("With 9 replicas of 'fleet', ")


durations_ms = st.sampled_from([None, 0, 1, 500, 3000, 86_400_000])
tokens = st.sampled_from([None, 0, 1, 100, 2**32 - 1])
odd_requests = st.builds(
    request,
    st.sampled_from([NOON, NOON + timedelta(seconds=1), NOON + timedelta(minutes=30)]),
    outcome=st.sampled_from([*[Outcome.OK] * 6, *Outcome]),
    cache=st.sampled_from(["", "", "semantic"]),
    priority=st.sampled_from(["unset", "P0", "P-1", "high"]),
    **dict.fromkeys(["model", "replica", "tenant", "fallback_tier"], st.sampled_from(["", "a", "b"])),
    **dict.fromkeys(["queue_wait_ms", "ttft_ms", "e2e_ms", "deadline_ms"], durations_ms),
    **dict.fromkeys(["input_tokens", "output_tokens", "cached_tokens"], tokens),
)


@pytest.mark.filterwarnings("error")
@given(st.lists(odd_requests, min_size=1, max_size=12), st.sampled_from([None, "2x1m"]))
def test_sparse_or_contradictory_records_get_an_answer_or_a_reason(rows, burst):
    try:
        plan = Study(Traffic(span_table(rows)), HOUR, [], ReplayQuestion(burst=burst)).compare_policies()
    except BadInput:
        return
    assert len({result.overall.requests for result in plan.policies}) == 1
    assert "nan" not in repr(plan).replace("tenant", "")
