"""June has 43,200 minutes, of which 99.9% allows 43.2 down. Each figure is worked out beside its test."""

import random
from datetime import timedelta

import pytest

from core.time import Period
from sla.evaluator import evaluate
from sla.terms import terms_for_month
from store.counts import StoredCounts
from store.coverage import record_coverage
from store.losses import Cause, Loss, write_losses
from tests.support.contracts import LATER, UPTIME, adjustment, contract, judge, utc
from tests.support.requests import put, request
from tests.support.samplers import sampled_ids

JUNE = utc("2026-06-01")
MINUTES = 43_200
PAID = UPTIME | {"credits": [{"below": "99.9", "percent": "10"}, {"below": "99", "percent": "25"}]}
BY_REQUEST = PAID | {"name": "by request", "method": "requests"}
FIRST_TOKEN = {"name": "first-token", "measure": "ttft", "at_most": "1s", "target": "99"}


def minute(number):
    return JUNE + timedelta(minutes=number)


def every(step_minutes, start=0, end=MINUTES, **fields):
    return [request(minute(at), **{"ttft_ms": 100} | fields) for at in range(start, end, step_minutes)]


def around(start, end):
    """An answer each hour of the month, but for those from minute `start` to minute `end`."""
    return [row for row in every(60) if not minute(start) <= row["ended_at"] < minute(end)]


def june(store, *objectives, history=(), dark=(), now=LATER, **terms):
    written = contract(*objectives or [PAID], **{"max_silence": "7d", "fee": "1000"} | terms)
    return judge(store, written, "2026-06", history=history, unmonitored=dark, now=now)


def down(minutes):
    return pytest.approx(100 - 100 * minutes / MINUTES, abs=1e-12)


class TestBridging:
    @pytest.mark.parametrize(("apart", "minutes_down"), [(10, 11), (61, 62), (62, 2)])
    def test_the_pause_between_two_failures_is_down_for_an_hour_at_most(self, store, apart, minutes_down):
        put(store, [*around(600, 720), *every(apart, 610, 611 + apart, outcome="error")])

        assert june(store).objectives[0].after.attainment == down(minutes_down)

    def test_an_answer_a_probe_or_maintenance_ends_the_bridge(self, store):
        failures = every(20, 610, 700, outcome="error")
        put(store, [*around(600, 720), *failures, request(minute(620)), request(minute(640), layer="probe")])
        maintenance = [{"name": "work", "start": minute(660), "duration": "1m"}]

        figures = june(store, exclusions=maintenance, excluded_time="good").objectives[0].after

        # Five failures, and the 19 minutes from 671 to 689.
        assert (figures.attainment, figures.bridged_intervals) == (down(24), 19)

    def test_good_still_means_good(self, store):
        put(store, [*around(600, 720), *every(10, 610, 700, outcome="error")])

        assert june(store, PAID | {"empty_intervals": "good"}).objectives[0].after.attainment == down(9)


class TestUnmonitoredTime:
    DARK = Period(minute(600), minute(900))

    @pytest.fixture(autouse=True)
    def traffic(self, store):
        put(store, around(600, 900))

    def test_it_is_down_at_worst_and_the_credit_at_worst_is_given(self, store):
        verdict = june(store, dark=[self.DARK])

        [uptime] = verdict.objectives
        assert (verdict.status, uptime.status, uptime.state) == ("incomplete", "unproven", "unproven")
        assert (uptime.after.attainment, uptime.attainment_at_worst) == (100, down(300))
        assert (uptime.budget.left, uptime.budget.left_at_worst) == pytest.approx((43.2, -256.8))
        assert (str(verdict.credit.amount), str(verdict.credit_at_worst.amount)) == ("0.00", "100.00")
        assert verdict.doubts[-1] == (
            "At worst, “uptime” falls from 100% to 99.305% (target 99.9%). The credit would then be 100.00."
        )

    def test_by_request_it_holds_bad_requests_at_the_mean_rate(self, store):
        results = june(store, BY_REQUEST, FIRST_TOKEN, dark=[self.DARK]).objectives

        # 715 requests in 715 hours, so five more.
        assert [each.attainment_at_worst for each in results] == [100 * 715 / 720] * 2
        assert [each.status for each in results] == ["unproven", "met"]

    @pytest.mark.parametrize(("seconds", "status"), [(2592, "met"), (2593, "incomplete")])
    def test_a_doubt_that_fits_the_budget_leaves_the_month_met(self, store, seconds, status):
        verdict = june(store, dark=[Period(minute(600), minute(600) + timedelta(seconds=seconds))])

        assert (verdict.status, bool(verdict.doubts)) == (status, status != "met")
        assert verdict.objectives[0].doubts[0].minutes == seconds / 60

    @pytest.mark.parametrize(
        ("terms", "kind", "statuses"),
        [
            ({}, "exclusion", ["met", "met"]),
            ({}, "downtime", ["breached", "met"]),
            ({"unmonitored": "good"}, None, ["met", "met"]),
            ({"unmonitored": "bad"}, None, ["breached", "met"]),
        ],
    )
    def test_a_ruling_or_an_agreed_term_settles_it(self, store, terms, kind, statuses):
        history = [adjustment(kind, self.DARK.start, self.DARK.end)] if kind else []

        verdict = june(store, PAID, FIRST_TOKEN, history=history, dark=[self.DARK], **terms)

        assert [(each.status, each.doubts) for each in verdict.objectives] == [
            (each, []) for each in statuses
        ]
        assert verdict.doubts == []

    def test_excluding_only_some_requests_or_part_of_the_time_does_not(self, store):
        history = [
            adjustment("exclusion", self.DARK.start, self.DARK.end, match={"priority": "P2"}),
            adjustment("exclusion", minute(600), minute(700)),
        ]

        [uptime] = june(store, history=history, dark=[self.DARK], excluded_time="good").objectives

        assert (uptime.status, uptime.attainment_at_worst) == ("unproven", down(200))

    def test_a_breach_has_a_doubt_only_if_its_credit_could_grow(self, store):
        history = [adjustment("downtime", minute(0), minute(200))]

        within_tier, beyond_tier = (
            june(store, history=history, dark=[Period(minute(600), minute(end))]) for end in (700, 900)
        )

        assert (within_tier.status, within_tier.doubts) == ("breached", [])
        assert (beyond_tier.credit.percent, beyond_tier.credit_at_worst.percent) == (10, 25)
        assert "would then be 250.00" in beyond_tier.doubts[-1]

    @pytest.mark.parametrize(("dark_minutes", "state"), [(1, "met"), (20, "at_risk"), (44, "unproven")])
    def test_in_a_running_month_the_budget_must_survive_it(self, store, dark_minutes, state):
        verdict = june(store, dark=[Period(minute(600), minute(600 + dark_minutes))], now=minute(5000))

        assert verdict.objectives[0].state == state

    def test_lost_spans_are_named_and_another_tenants_loss_is_no_doubt(self, store):
        record_coverage(store, "test", Period(JUNE, LATER))
        write_losses(store, [Loss(Cause.REFUSED, Period(minute(0), minute(90)), source='{"team": ["a"]}')])
        put(store, every(60, team="a") + every(60, team="b"))

        own, other = (
            evaluate(
                terms_for_month(contract(match={"team": team}), "2026-06"), LATER, StoredCounts(store)
            ).verdict
            for team in "ab"
        )

        assert own.objectives[0].attainment_at_worst == down(90)
        assert own.doubts[0].startswith("Records of requests were refused, dropped or damaged for 1 h 30 min")
        assert other.status == "met"


class TestSilence:
    def test_a_tenant_with_two_days_of_rows_was_observed_for_two_days(self, store):
        put(store, [*every(60, 0, 2881, tenant="acme"), *every(60, tenant="other")])

        verdict = june(store, match={"tenant": "acme"})

        assert (verdict.status, verdict.coverage.monitored_percent) == ("incomplete", 100)
        assert verdict.coverage.observed_percent == pytest.approx(100 * 2 / 30)
        assert verdict.objectives[0].attainment_at_worst == pytest.approx(100 * 2 / 30)

    @pytest.mark.parametrize(("extra_minutes", "status"), [(0, "met"), (1, "incomplete")])
    def test_a_week_is_allowed(self, store, extra_minutes, status):
        put(store, every(60, 0, 601) + every(60, 600 + 7 * 1440 + extra_minutes))

        assert june(store).status == status

    @pytest.mark.parametrize(("outcome", "status"), [("ok", "met"), ("client_error", "incomplete")])
    def test_only_an_answered_probe_breaks_it(self, store, outcome, status):
        put(store, [request(minute(0), ttft_ms=5), *every(1440, layer="probe", outcome=outcome)])

        assert june(store, FIRST_TOKEN).status == status

    def test_a_sliver_of_it_beside_unmonitored_time_is_not_likened_to_a_dead_service(self, store):
        put(store, every(60, 0, 601))
        dark = Period(minute(600) + timedelta(milliseconds=400), minute(MINUTES))

        (sliver,) = (each for each in june(store, dark=[dark]).doubts if each.startswith("No request of"))

        assert ("part of a longer silence" in sliver, "dead service" in sliver) == (True, False)

    def test_excluding_a_holiday_settles_the_nights_around_it_too(self, store):
        put(store, around(1080, 11 * 1440 + 540))
        holiday = [adjustment("exclusion", minute(1440), minute(11 * 1440))]

        assert [
            june(store, **terms).status for terms in ({}, {"history": holiday}, {"max_silence": "11d"})
        ] == [*("incomplete", "met", "met")]


class TestNothingServed:
    def run(self, count, lasting_s, **fields):
        """Between two answers, each in the same minute as the request next to it."""
        start = minute(610) + timedelta(seconds=20)
        times = [start + timedelta(seconds=lasting_s) * index / (count - 1) for index in range(count)]
        outcomes = ["client_error", "cancelled"] * count
        edges = [request(times[0] - timedelta(seconds=1)), request(times[-1] + timedelta(seconds=1))]
        return edges + [
            request(at, outcome=each, **fields) for at, each in zip(times, outcomes, strict=False)
        ]

    @pytest.mark.parametrize(
        ("count", "lasting_s", "in_doubt"), [(10, 300, [10]), (9, 300, []), (10, 299.99, [])]
    )
    def test_it_takes_ten_in_a_row_over_five_minutes(self, store, count, lasting_s, in_doubt):
        mistakes_outside = [
            request(minute(610), outcome="cancelled"),
            request(minute(615.9), outcome="cancelled"),
        ]
        put(store, around(600, 660) + self.run(count, lasting_s) + mistakes_outside)

        [result] = june(store, BY_REQUEST).objectives

        assert [each.requests for each in result.doubts] == in_doubt
        assert result.attainment_at_worst == 100 * 721 / (721 + sum(in_doubt))

    def test_sparse_refusals_are_bridged_at_worst_until_somebody_rules(self, store):
        put(store, around(600, 800) + every(10, 610, 790, outcome="client_error"))
        rulings = [[], *([adjustment(kind, minute(610), minute(781))] for kind in ("exclusion", "downtime"))]

        results = [june(store, history=history).objectives[0] for history in rulings]

        assert [(each.status, each.attainment_at_worst) for each in results] == [
            ("unproven", down(171)),
            ("met", 100),
            ("breached", down(171)),
        ]

    @pytest.mark.parametrize("other", ["throttled", "error"])
    def test_only_an_answer_ends_a_run(self, store, other):
        between = [request(minute(at + 0.5), outcome=other) for at in range(600, 960, 4)]
        put(store, around(600, 960) + every(1, 600, 960, outcome="cancelled") + between)

        [result] = june(store).objectives

        assert ([each.requests for each in result.doubts], result.attainment_at_worst) == ([360], down(360))

    def test_answers_to_other_requests_do_not_vouch_for_an_objectives_own(self, store):
        urgent = every(60, 30, priority="P0") + every(1, 631, 690, outcome="client_error", priority="P0")
        put(store, urgent + every(1, 600, 700, priority="P1"))

        whole, own = june(store, PAID, PAID | {"name": "urgent", "match": {"priority": "P0"}}).objectives

        assert (whole.status, whole.doubts) == ("met", [])
        assert (own.status, own.attainment_at_worst) == ("unproven", down(59))

    def test_an_objective_doubts_only_the_requests_that_it_could_count(self, store):
        put(store, every(60, deadline_ms=5000, priority="P0") + self.run(20, 600, priority="P1"))
        on_time = {"name": "on-time", "measure": "deadline", "target": "99"}

        results = june(store, PAID, FIRST_TOKEN | {"match": {"priority": "P0"}}, on_time).objectives

        assert [len(each.doubts) for each in results] == [1, 0, 0]


def test_unmonitored_time_that_is_agreed_to_be_bad_has_failures_at_the_mean_rate(store):
    put(store, around(600, 900))

    verdict = june(store, BY_REQUEST, dark=[Period(minute(600), minute(900))], unmonitored="bad")

    # 715 answers in 715 hours, and five hours unseen.
    [result] = verdict.objectives
    assert (result.status, result.after.attainment, result.doubts) == ("breached", 100 * 715 / 720, [])
    assert verdict.credit.percent == 10


def test_thousands_of_runs_are_counted_exactly_on_a_server(new_store):
    answers = [request(minute(at + 0.5)) for at in range(0, MINUTES, 6)]
    refusals = [request(minute(at / 2 + 0.25), outcome="client_error") for at in range(1, 2 * MINUTES - 12)]
    with new_store(lambda: LATER, "server") as store:
        put(store, answers + refusals)

        [doubt] = june(store).objectives[0].doubts

    assert (doubt.stretches, doubt.requests, len(doubt.periods)) == (7199, 7199 * 12 - 1, 20)


class TestSampling:
    def with_ids(self, rows, ratio, traces=None):
        pick = random.Random(0)
        ids = [
            pick.randbytes(8) + pick.randrange(int(ratio * 2**64)).to_bytes(8)
            for _ in range(traces or len(rows))
        ]
        return [row | {"trace_id": ids[index % len(ids)]} for index, row in enumerate(rows)]

    @pytest.mark.parametrize("failures", [0, 100])
    def test_a_sample_proves_nothing_either_way(self, store, failures):
        put(store, every(60, notes=["sampled"], priority="P1") + every(1, 1, 1 + failures, outcome="error"))
        put(store, every(60, priority="P0"))

        verdict = june(store, PAID, BY_REQUEST, FIRST_TOKEN | {"match": {"priority": "P0"}})

        assert [(each.status, each.attainment_at_worst) for each in verdict.objectives] == [
            *[("unproven", 0)] * 2,
            ("met", 100),
        ]
        assert (verdict.status, str(verdict.credit.amount)) == ("incomplete", "0.00")

    def test_a_stray_sampled_span_cancels_no_credit(self, store):
        put(
            store, [*every(20), *every(1, 1001, 1101, outcome="error"), request(minute(7), notes=["sampled"])]
        )

        [uptime] = june(store).objectives

        assert (uptime.status, uptime.credit_percent) == ("breached", 10)
        assert uptime.attainment_at_worst == pytest.approx(uptime.after.attainment - 100 / MINUTES)

    @pytest.mark.parametrize(
        ("ratio", "traces", "status"), [(0.1, None, "unproven"), (1, None, "met"), (0.5, 30, "met")]
    )
    def test_the_ids_of_enough_traces_show_a_ratio_sampler(self, store, ratio, traces, status):
        put(store, self.with_ids(every(60), ratio, traces))

        assert june(store).objectives[0].status == status

    @pytest.mark.parametrize("language", ["java", "javascript"])
    def test_other_languages_samplers_are_found_too(self, store, language):
        ids = sampled_ids(language, 0.1, 720)
        put(store, [row | {"trace_id": id} for row, id in zip(every(60), ids, strict=True)])

        assert june(store).objectives[0].status == "unproven"

    def test_a_sampler_that_ran_for_a_week_is_found_for_a_small_tenant_too(self, store):
        week = every(30, 1440, 8 * 1440, tenant="big") + every(1440, 1440, 8 * 1440, tenant="small")
        rest = every(5, 0, 1440) + every(5, 8 * 1440, 9 * 1440) + every(1440, 9 * 1440, tenant="small")
        put(store, self.with_ids(week, 0.1) + self.with_ids(rest, 1))

        [uptime] = june(store, match={"tenant": "small"}).objectives

        assert (uptime.status, uptime.doubts[0].requests) == ("unproven", 7)

    def test_a_service_that_samples_for_one_tenant_only_is_found(self, store):
        put(
            store,
            self.with_ids(every(60, tenant="sampled"), 0.25) + self.with_ids(every(10, tenant="whole"), 1),
        )

        assert [june(store, match={"tenant": name}).status for name in ("sampled", "whole")] == [
            "incomplete",
            "met",
        ]


class TestUnknownOutcomes:
    @pytest.fixture(autouse=True)
    def traffic(self, store):
        put(store, [*every(60), *every(2, 601, 801, outcome="unknown", deadline_ms=1)])

    def test_they_are_not_counted_and_are_bad_at_worst(self, store):
        verdict = june(store, PAID, BY_REQUEST, FIRST_TOKEN)

        assert [each.after.attainment for each in verdict.objectives] == [100] * 3
        worst = [each.attainment_at_worst for each in verdict.objectives]
        # With the 96 empty minutes between two of them that hold no answer.
        assert worst == [down(100 + 96), pytest.approx(72_000 / 820), pytest.approx(72_000 / 820)]
        [doubt] = verdict.objectives[0].doubts
        assert (doubt.kind, doubt.requests, doubt.stretches, verdict.status) == (
            "unknown",
            100,
            100,
            "incomplete",
        )
        assert "100 requests" in verdict.doubts[0]

    def test_an_exclusion_settles_them(self, store):
        ruling = [{"name": "known", "start": minute(600), "duration": "4h"}]

        assert june(store, exclusions=ruling).status == "met"

    def test_terms_may_count_them_as_failures(self, store):
        [result] = june(store, BY_REQUEST | {"failures": ["unknown"]}).objectives

        assert (result.after.counted, result.doubts) == (820, [])
