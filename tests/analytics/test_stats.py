import math
import random
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from analytics.stats import read_stats
from core.errors import TooLarge
from core.percentiles import Rank
from core.selection import Selection, read_match
from core.time import Period
from store.losses import Cause, Loss, write_losses
from tests.conftest import STORE_ENGINES
from tests.support.requests import NOON, put, request

LEVELS = [Decimal(text) for text in ("0.001", "7", "50", "55", "95", "99", "99.9", "100")]
SIZES = (1, 2, 10, 20, 99, 100, 101, 200, 1000)


def total(store, **match):
    return read_stats(store, Selection().where(read_match(match))).groups[0]


def test_percentiles_are_exact_by_either_rank_rule(store):
    rng = random.Random(1)
    samples = {str(size): rng.sample(range(1, 100_000), size) for size in SIZES}
    put(store, [request(model=size, ttft_ms=value) for size, values in samples.items() for value in values])

    for group in read_stats(store, Selection(), ["model"], LEVELS).groups:
        values = sorted(samples[group.key["model"]])
        for level in LEVELS:
            assert group.ttft_ms[f"p{level}"] == values[math.ceil(Fraction(level) * len(values) / 100) - 1]
    for group in read_stats(store, Selection(), ["model"], LEVELS, Rank.LINEAR).groups:
        for level in LEVELS:
            expected = np.percentile(samples[group.key["model"]], float(level))
            assert group.ttft_ms[f"p{level}"] == pytest.approx(expected, rel=1e-12)


def test_percentiles_of_many_requests_are_pooled_and_never_sampled(store):
    """ClickHouse's usual `quantile` is exact up to 8,192 values. One replica has all the slowest."""
    store.execute(
        "INSERT INTO spans (ended_at, trace_id, role, outcome, replica, ttft_us) "
        "SELECT toDateTime64('2026-10-15', 6, 'UTC'), toFixedString(toString(number), 16), 'call', 'ok', "
        "toString(number >= 49900), 1000 * (number + 1) FROM numbers(50000)"
    )

    nearest, linear = (
        read_stats(store, Selection(), rank=rank).groups[0].ttft_ms for rank in (Rank.NEAREST, Rank.LINEAR)
    )

    assert nearest == {"count": 50_000, "p50": 25_000, "p95": 47_500, "p99": 49_500}
    assert linear == pytest.approx(
        {"count": 50_000, "p50": 25_000.5, "p95": 47_500.05, "p99": 49_500.01}, rel=1e-12
    )


def test_too_many_groups_are_refused_and_never_left_out(store, monkeypatch):
    monkeypatch.setattr("analytics.stats.MAX_GROUPS", 2)
    put(store, [request(tenant=name, team=name.lower()) for name in "aAb"])

    assert len(read_stats(store, Selection(), ["team"]).groups) == 2
    with pytest.raises(TooLarge, match="more than 2 groups"):
        read_stats(store, Selection(), ["tenant"])


def test_what_was_not_measured_is_null_and_never_zero(store):
    assert total(store).error_rate is None
    put(store, [request(), request(outcome="error", ttft_ms=5)])

    group = total(store)
    assert group.ttft_ms == {"count": 0, "p50": None, "p95": None, "p99": None}
    assert (group.input_tokens, group.cache_hit_rate, group.cost) == (None, None, None)
    assert read_stats(store, Selection(), ["tenant"]).groups[0].key == {"tenant": None}


def test_the_callers_own_failures_stay_out_of_the_error_rate(store):
    outcomes = ["ok"] * 4 + [
        "error",
        "timeout",
        "rejected",
        "incomplete",
        "throttled",
        "client_error",
        "cancelled",
    ]
    put(store, [request(outcome=outcome) for outcome in outcomes])

    assert (total(store).requests, total(store).error_rate) == (11, 0.5)


def test_speed_leaves_out_the_wait_for_the_first_token(store):
    measurable = request(ttft_ms=1000, e2e_ms=3000, output_tokens=101)
    one_token = request(ttft_ms=1000, e2e_ms=3000, output_tokens=1)
    no_time = request(ttft_ms=3000, e2e_ms=3000, output_tokens=50)
    put(store, [measurable, one_token, no_time, request(output_tokens=50)])

    assert total(store).tps == {"count": 1, "p50": 50, "p95": 50, "p99": 50}


def test_a_range_holds_its_start_and_not_its_end(store):
    end = NOON + timedelta(seconds=30)
    tick = timedelta(microseconds=1)
    put(store, [request(at) for at in (NOON - tick, NOON, end - tick, end)])

    assert read_stats(store, Selection(NOON, end)).groups[0].requests == 2


def test_a_resend_changes_nothing_even_if_it_differs(store):
    rows = [request(ttft_ms=100), request(ttft_ms=200)]
    put(store, rows)
    put(store, [rows[1] | {"ttft_us": 9}])

    assert (total(store).requests, total(store).ttft_ms["p99"]) == (2, 200)


def test_probes_count_only_when_asked_for(store):
    put(store, [request(), request(layer="probe"), request(layer="probe")])

    assert (total(store).requests, total(store, layer="probe").requests) == (1, 2)


def test_unlinked_layers_are_flagged(store):
    put(store, [request(layer="gateway"), request(layer="engine")])

    assert "engine, gateway" in read_stats(store, Selection()).warnings[0]
    assert read_stats(store, Selection().where({"layer": ("engine",)})).warnings == []


def test_a_failed_call_waits_for_its_parent_before_it_counts(store, clock):
    put(
        store,
        [request(clock.now, outcome="error", parent_id=b"12345678"), request(clock.now, outcome="error")],
    )
    assert total(store).requests == 1

    clock.advance(seconds=30)
    assert total(store).requests == 2


@pytest.mark.parametrize("tenant", ["o'brien", "a\\'; DROP TABLE spans --", "{p0:String}", "%s\n\t日本"])
def test_labels_stay_text_in_sql(store, tenant):
    put(store, [request(tenant=tenant, hedged=True, status=200), request(tenant="other")])

    assert total(store, tenant=tenant, hedged="true", status=200).requests == 1


@pytest.fixture(params=STORE_ENGINES)
def engine_kind(request):
    return request.param


def test_hits_with_no_miss_are_a_share_of_the_answers_with_usage(store):
    put(
        store,
        [request(cache="prompt", input_tokens=9), *(request(input_tokens=9) for _ in range(4)), request()],
    )

    assert read_stats(store, Selection()).groups[0].cache_hit_rate == 0.2


@pytest.mark.parametrize("path", ["stats", "charts/figures"])
def test_figures_say_when_spans_of_their_range_were_lost(api, store, path):
    lost = Period(NOON - timedelta(minutes=10), NOON - timedelta(minutes=5))
    write_losses(store, [Loss(Cause.DROPPED, lost, source='{"tenant": ["acme"]}')])

    def warnings(minutes, tenant):
        asked = {"from": (NOON - timedelta(minutes=minutes)).isoformat(), "where": f"tenant={tenant}"}
        return len(api.get(f"/api/v1/{path}", params=asked).raise_for_status().json()["warnings"])

    assert [warnings(6, "acme"), warnings(5, "acme"), warnings(6, "other")] == [1, 0, 0]
