"""The figures that describe a statement's month, straight from the requests. No verdict rests on them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from core.percentiles import percentile_name
from core.periods import subtract
from core.request import (
    BAD_OUTCOMES,
    BLIND_TO_BROKEN_STREAMS,
    DEGRADED_TIER,
    Measure,
    Outcome,
    cache_base,
    urgency,
)
from core.selection import Selection
from core.time import Period, epoch_us, from_epoch_us
from sla.evaluation import Evaluation
from sla.objective import Objective
from sla.terms import Terms
from store.clickhouse import Store
from store.conditions import (
    ENDED_US,
    SharedParams,
    good_sql,
    has_value_sql,
    judged_sql,
    traffic_sql,
    with_probes,
)
from store.sql import (
    HAS_DEADLINE,
    IS_CACHE_HIT,
    IS_METERED,
    IS_OK,
    IS_ON_TIME,
    KNOWS_CACHE,
    MEASURES,
    NEAREST_RANK_NUDGE,
    Params,
    range_sql,
)

MAX_PRIORITIES = 12
OTHER_PRIORITIES = "(others)"
# An exact percentile holds every value, at 8 bytes and up to twice that while its array grows.
MAX_VALUES_AT_ONCE = 20_000_000
MAX_ENDPOINTS = 100
MIN_SILENCE = timedelta(minutes=30)
MAX_SILENCES = 5
_STRETCHES_AT_ONCE = 100

_COUNTS = {
    "with_deadline": HAS_DEADLINE,
    "on_time": IS_ON_TIME,
    "cache_known": KNOWS_CACHE,
    "cache_hits": IS_CACHE_HIT,
    "metered": IS_METERED,
    "lone_streams": "empty(inner_layers) AND ifNull(streamed, true)",
    "degraded": f"{IS_OK} AND fallback_tier = '{DEGRADED_TIER}'",
}

# Such as `p99`, with one value for each day: None where no request had one.
DailyPercentiles = dict[str, list[float | None]]


class TrafficCounts(BaseModel):
    requests: int
    outcomes: dict[str, int]
    # With a bad outcome.
    failed: int
    with_deadline: int
    on_time: int
    cache_known: int
    cache_hits: int
    # The answers that report their usage. Statements of format 1 lack it.
    metered: int = 0

    @property
    def judged(self) -> int:
        """What error and rejection rates are shares of."""
        return self.outcomes.get(Outcome.OK, 0) + self.failed

    @property
    def cacheable(self) -> int:
        """What the cache's hit rate is a share of."""
        return cache_base(self.cache_hits, self.cache_known, self.metered)


class PriorityTraffic(TrafficCounts):
    priority: str
    daily_failed: list[int]


class ContractTraffic(BaseModel):
    """All of the contract's requests, before exclusions."""

    total: TrafficCounts
    daily: list[TrafficCounts]
    priorities: list[PriorityTraffic]
    # The longest stretches without a request while somebody was listening, in order of time.
    silences: list[Period]
    # By dialect, the answers that rest alone on an emitter which can take a broken stream for one.
    unconfirmed_answers: dict[str, int] = {}
    # Old answers that the gateway gave in place of backends that failed.
    degraded_answers: int = 0
    queue_wait_ms: DailyPercentiles = {}
    ttft_ms: DailyPercentiles = {}


@dataclass(frozen=True)
class PercentileQuestion:
    """About the `ok` requests: all of them, or those that an objective counts after exclusions."""

    measure: Measure
    percentiles: Sequence[Decimal]
    objective: Objective | None = None


@dataclass(frozen=True)
class AffectedRequests:
    requests: int
    endpoints: list[str]


def has_requests(store: Store, selection: Selection) -> bool:
    params = Params()
    return bool(store.rows(f"SELECT 1 FROM {store.requests(selection, params)} LIMIT 1", params))


def read_traffic(
    store: Store, terms: Terms, evaluation: Evaluation, days: Sequence[Period]
) -> tuple[ContractTraffic, Counter[str]]:
    """One scan. Also counts the requests of each import. `read_daily_percentiles` gives the percentiles."""
    params, period = Params(), evaluation.verdict.period
    counts = ", ".join(f"countIf({condition}) AS n_{name}" for name, condition in _COUNTS.items())
    rows = store.rows(
        f"SELECT {_start_sql(days, params)} AS start_us, priority, outcome, import_id, dialect, "
        f"count() AS requests, {counts} FROM {store.requests(terms.selection.during(period), params)} "
        "GROUP BY start_us, priority, outcome, import_id, dialect",
        params,
    )
    unconfirmed: Counter[str] = Counter()
    for row in rows:
        if row["outcome"] == Outcome.OK and row["dialect"] in BLIND_TO_BROKEN_STREAMS:
            unconfirmed[row["dialect"]] += row["n_lone_streams"]
    by_priority: dict[str, list[dict[str, Any]]] = {}
    by_import: Counter[str] = Counter()
    for row in rows:
        by_import[row["import_id"]] += row["requests"]
        by_priority.setdefault(row["priority"], []).append(row)
    busiest = sorted(by_priority, key=lambda name: (-_summed(by_priority[name]).requests, name))
    named = sorted(busiest[:MAX_PRIORITIES], key=lambda name: (urgency(name) is None, urgency(name), name))
    groups = {name: by_priority[name] for name in named}
    if others := [row for name in busiest[MAX_PRIORITIES:] for row in by_priority[name]]:
        groups[OTHER_PRIORITIES] = others
    priorities = [
        PriorityTraffic(
            priority=name,
            daily_failed=[counts.failed for counts in _by_day(group, days)],
            **_summed(group).model_dump(),
        )
        for name, group in groups.items()
    ]
    silences = _silences(evaluation)
    return ContractTraffic(
        total=_summed(rows),
        daily=_by_day(rows, days),
        priorities=priorities,
        silences=silences,
        unconfirmed_answers=dict(sorted((+unconfirmed).items())),
        degraded_answers=sum(row["n_degraded"] for row in rows),
    ), by_import


def read_daily_percentiles(
    store: Store,
    terms: Terms,
    period: Period,
    requests_by_day: dict[Period, int],
    questions: Sequence[PercentileQuestion],
) -> list[DailyPercentiles]:
    """One answer for each question, in ms or tokens/s, from the best side. Exact, in bounded memory."""
    position = {epoch_us(day.start): index for index, day in enumerate(requests_by_day)}
    answers: list[DailyPercentiles] = [
        {percentile_name(level): [None] * len(position) for level in question.percentiles}
        for question in questions
    ]
    for days, asked in _batches(requests_by_day, len(questions)):
        within = Period(max(days[0].start, period.start), min(days[-1].end, period.end))
        params = SharedParams()
        columns = ", ".join(_percentile_columns(questions[index], index, terms, params) for index in asked)
        rows = store.rows(
            f"SELECT {_start_sql(days, params)} AS start_us, {columns} "
            f"FROM {store.requests(with_probes(terms, within), params)} GROUP BY start_us",
            params,
        )
        for row, index in ((row, index) for row in rows for index in asked if row[f"count_{index}"]):
            per_unit = -1 if questions[index].measure is Measure.TPS else 1000
            for daily, value in zip(answers[index].values(), row[f"levels_{index}"], strict=True):
                daily[position[row["start_us"]]] = value / per_unit
    return answers


def read_affected(
    store: Store, terms: Terms, stretches: Mapping[Period, Sequence[str]]
) -> list[AffectedRequests]:
    """For each stretch, the requests that were bad for one of the objectives it names."""
    found = dict.fromkeys(stretches, AffectedRequests(0, []))
    for batch in _apart(stretches):
        params = SharedParams()
        ranges = [range_sql(Selection().during(period), params) for period in batch]
        bad = [
            f"{judged_sql(terms, objective, params)} AND NOT {good_sql(objective, params)} AND start_us IN "
            + params.integers(
                epoch_us(period.start) for period in batch if objective.name in stretches[period]
            )
            for objective in terms.objectives
            if any(objective.name in stretches[period] for period in batch)
        ]
        rows = store.rows(
            f"SELECT {_start_sql(batch, params)} AS start_us, count() AS requests, "
            f"arraySlice(arraySort(groupUniqArray(toString(endpoint))), 1, {MAX_ENDPOINTS}) AS endpoints "
            f"FROM {store.requests(with_probes(terms, terms.period), params)} AND ({' OR '.join(ranges)}) "
            f"AND ({' OR '.join(bad)}) GROUP BY start_us",
            params,
        )
        starting = {epoch_us(period.start): period for period in batch}
        found |= {
            starting[row["start_us"]]: AffectedRequests(row["requests"], row["endpoints"]) for row in rows
        }
    return list(found.values())


def _apart(periods: Iterable[Period]) -> list[list[Period]]:
    """Batches small enough for one query, in none of which two periods overlap."""
    batches: list[list[Period]] = []
    for period in sorted(periods):
        fitting = (
            each for each in batches if each[-1].end <= period.start and len(each) < _STRETCHES_AT_ONCE
        )
        if batch := next(fitting, None):
            batch.append(period)
        else:
            batches.append([period])
    return batches


def _percentile_columns(question: PercentileQuestion, index: int, terms: Terms, params: Params) -> str:
    among = judged_sql(terms, question.objective, params) if question.objective else traffic_sql(terms.match)
    condition = f"{has_value_sql(question.measure)} AND {among}"
    # Speed is best when high, so its ranks are those of its negative.
    value = f"{'-' if question.measure is Measure.TPS else ''}assumeNotNull({MEASURES[question.measure]})"
    levels = ", ".join(f"{level / 100 - NEAREST_RANK_NUDGE:f}" for level in question.percentiles)
    return (
        f"countIf({condition}) AS count_{index}, "
        f"quantilesExactIf({levels})({value}, {condition}) AS levels_{index}"
    )


def _batches(requests_by_day: dict[Period, int], questions: int) -> Iterator[tuple[list[Period], range]]:
    """Days and questions to ask together: a quiet month is one query, and a busy day may be several."""
    runs: list[list[Period]] = []
    held = 0
    for day, requests in requests_by_day.items():
        if not runs or (held + requests) * questions > MAX_VALUES_AT_ONCE:
            runs.append([])
            held = 0
        runs[-1].append(day)
        held += requests
    for days in runs:
        at_once = max(1, MAX_VALUES_AT_ONCE // (sum(requests_by_day[day] for day in days) or 1))
        for first in range(0, questions, at_once):
            yield days, range(first, min(first + at_once, questions))


def _start_sql(periods: Sequence[Period], params: Params) -> str:
    """The start of the period that a request ended in."""
    starts = params.integers(epoch_us(period.start) for period in periods)
    return f"roundDown({ENDED_US}, {starts})"


def _silences(evaluation: Evaluation) -> list[Period]:
    period, unmonitored = evaluation.verdict.period, evaluation.verdict.coverage.unmonitored
    starts = list(map(from_epoch_us, evaluation.busy_minutes_us.tolist()))
    quiet = map(
        Period, [period.start, *(start + timedelta(minutes=1) for start in starts)], [*starts, period.end]
    )
    long = subtract((each for each in quiet if each.length >= MIN_SILENCE), unmonitored)
    longest = sorted(long, key=lambda each: each.length, reverse=True)[:MAX_SILENCES]
    return sorted(each for each in longest if each.length >= MIN_SILENCE)


def _by_day(rows: Sequence[dict[str, Any]], days: Sequence[Period]) -> list[TrafficCounts]:
    starts_us = (epoch_us(day.start) for day in days)
    return [_summed([row for row in rows if row["start_us"] == start_us]) for start_us in starts_us]


def _summed(rows: Sequence[dict[str, Any]]) -> TrafficCounts:
    totals = Counter({name: sum(row[f"n_{name}"] for row in rows) for name in _COUNTS})
    for row in rows:
        totals[row["outcome"]] += row["requests"]
    outcomes = {str(outcome): totals[outcome] for outcome in Outcome if totals[outcome]}
    return TrafficCounts(
        requests=sum(outcomes.values()),
        outcomes=outcomes,
        failed=sum(totals[outcome] for outcome in BAD_OUTCOMES),
        with_deadline=totals["with_deadline"],
        on_time=totals["on_time"],
        cache_known=totals["cache_known"],
        cache_hits=totals["cache_hits"],
        metered=totals["metered"],
    )
