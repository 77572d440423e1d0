"""Figures by group and over time: from the requests when they are few, else from the roll-ups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

from sla.errors import BadInput
from sla.figures import (
    ATTEMPT_LABELS,
    PERCENTILES,
    Chart,
    Figures,
    Group,
    Heatmap,
    Percentiles,
    figures_of,
    per_unit,
    ratio,
)
from sla.request import Measure, Outcome
from sla.selection import Selection
from sla.time import Period, epoch_us, floor_time, parse_duration
from store.clickhouse import Store
from store.facts import (
    GROWTH,
    ZERO_BIN,
    Cover,
    Facet,
    bin_value,
    bucket_sql,
    facet_for,
    facts_sql,
    is_attempts,
)
from store.rollups import GRAINS, find_cover, holds_more_than
from store.sql import Params
from store.stats import NEAREST_RANK_NUDGE

MAX_POINTS = 100
_MIN_POINTS = 12
_MAX_BANDS = 36
_STEPS = [
    *map(parse_duration, ("10s", "30s", "1m", "2m", "5m", "10m", "15m", "1h", "2h", "3h", "12h")),
    *map(parse_duration, ("1d", "2d", "1w", "4w", "13w", "52w")),
]
# With more spans than this to scan, a series takes a longer step if that lets it use roll-ups.
_SCAN_LIMIT = 2_000_000
_LEVELS = ", ".join(f"{Decimal(percentile) / 100 - NEAREST_RANK_NUDGE:f}" for percentile in PERCENTILES)
_OTHER = 0


@dataclass(frozen=True)
class Question:
    """`selection` has both a start and an end."""

    selection: Selection
    by: Sequence[str] = ()
    measures: Sequence[str] = ()
    over_time: bool = False
    max_groups: int = 8
    # HOPS or ATTEMPTS, to count those instead of requests.
    facet: Facet | None = None

    @property
    def period(self) -> Period:
        assert self.selection.start and self.selection.end
        return Period(self.selection.start, self.selection.end)


@dataclass(frozen=True)
class _Plan:
    facet: Facet
    cover: Cover
    step: timedelta | None

    @property
    def exact(self) -> bool:
        return not self.cover.tiles


def _plan(store: Store, question: Question, exact_up_to: int | None) -> _Plan:
    period = question.period
    labels = {*question.by, *(name for match in question.selection.matches for name in match)}
    facet = facet_for(labels, question.measures, question.facet)
    needed = (*question.by, "layer", "outcome", "status", *(ATTEMPT_LABELS if is_attempts(facet) else ()))
    facet = replace(facet, labels=list(dict.fromkeys(needed)), measures=question.measures, worst=())
    step = _step(period) if question.over_time else None
    if exact_up_to is None or not facet.name or not holds_more_than(store, [period], exact_up_to):
        return _Plan(facet, Cover([], [period]), step)
    if step is None:
        return _Plan(facet, find_cover(store, [period], GRAINS), None)
    plans = []
    for longer in (step, *(grain for grain in GRAINS if step < grain <= period.length / _MIN_POINTS)):
        cover = find_cover(store, [period], [grain for grain in GRAINS if not longer % grain])
        plans.append(_Plan(facet, cover, longer))
        if not holds_more_than(store, cover.gaps, max(exact_up_to, _SCAN_LIMIT)):
            return plans[-1]
    return next((plan for plan in plans if plan.cover.tiles), plans[0])


def _step(period: Period) -> timedelta:
    for step in _STEPS:
        if period.length / step <= MAX_POINTS:
            return step
    raise BadInput(f"a chart cannot span more than {MAX_POINTS} years")


def _intervals(period: Period, step: timedelta | None) -> dict[int, Period]:
    """By their bucket's start in microseconds, each cut to the period."""
    intervals = {}
    if step:
        start = floor_time(period.start, step)
        while start < period.end:
            intervals[epoch_us(start)] = Period(max(start, period.start), min(start + step, period.end))
            start += step
    return intervals


def read_chart(store: Store, question: Question, exact_up_to: int | None) -> Chart:
    """The busiest groups come first, and the rest are summed up as one more."""
    plan = _plan(store, question, exact_up_to)
    keys = _busiest_keys(store, question, plan) if question.by else []
    rows = _read_cells(store, question, plan, keys)
    intervals = _intervals(question.period, plan.step)
    now = store.clock()

    def figures(row: dict[str, Any], period: Period) -> Figures:
        measures = {name: _percentiles(row, name, plan.exact) for name in question.measures}
        sums = {name.removeprefix("n_"): value for name, value in row.items()}
        end = min(period.end, now) if period.start < now else period.end
        return figures_of(sums, measures, (end - period.start).total_seconds())

    def group(place: int | None, key: dict[str, str | None]) -> Group:
        cells = [(rows.get((place, start)), interval) for start, interval in intervals.items()]
        return Group(
            key=key,
            other=place == _OTHER,
            share=ratio(rows[place, None]["n_requests"], rows[None, None]["n_requests"]),
            figures=figures(rows[place, None], question.period),
            points=[figures(row, interval) if row else None for row, interval in cells],
        )

    groups = [
        group(place, {name: value or None for name, value in zip(question.by, key, strict=True)})
        for place, key in enumerate(keys, start=1)
        if (place, None) in rows
    ]
    if question.by and (_OTHER, None) in rows:
        groups.append(group(_OTHER, {}))
    return Chart(
        exact=plan.exact,
        step_s=int(plan.step.total_seconds()) if plan.step else None,
        times=[interval.start for interval in intervals.values()],
        total=group(None, {}),
        groups=groups,
        warnings=_mixed_layers(rows[None, None]["layers"]) if "layer" not in question.by else [],
    )


def _key_sql(by: Sequence[str]) -> str:
    return "[" + ", ".join(f"ifNull(toString({name}), '')" for name in by) + "]"


def _busiest_keys(store: Store, question: Question, plan: _Plan) -> list[list[str]]:
    params = Params()
    counts = (
        plan.facet
        if question.facet
        else replace(plan.facet, labels=question.by, measures=(), sums=["requests"])
    )
    rows = store.rows(
        f"SELECT {_key_sql(question.by)} AS key "
        f"FROM {facts_sql(store, counts, plan.cover, question.selection, params)} "
        f"GROUP BY {', '.join(question.by)} ORDER BY sum(sum_requests) DESC, key "
        f"LIMIT {params.integer(question.max_groups)}",
        params,
    )
    return [row["key"] for row in rows]


def _read_cells(
    store: Store, question: Question, plan: _Plan, keys: list[list[str]]
) -> dict[tuple[int | None, int | None], dict[str, Any]]:
    """By the group's place among `keys` and the bucket's start. None stands for all of them."""
    params = Params()
    axes = {}
    if question.by:
        axes["place"] = _place_sql(question.by, keys, params)
    if plan.step:
        axes["start"] = bucket_sql(plan.step, params)
    columns = [f"{sql} AS {name}, grouping({name}) AS all_{name}" for name, sql in axes.items()]
    facts = facts_sql(
        store, plan.facet, plan.cover, question.selection, params, step=plan.step, exact=plan.exact
    )
    rows = store.rows(
        f"SELECT {', '.join([*columns, *_aggregates(plan, question.measures)])} "
        f"FROM {facts} " + (f"GROUP BY CUBE({', '.join(axes)})" if axes else ""),
        params,
    )
    cells = {
        (
            None if row.get("all_place", 1) else row["place"],
            None if row.get("all_start", 1) else row["start"],
        ): row
        for row in rows
    }
    # Grouping no rows gives no total either.
    return cells or _read_cells(store, replace(question, by=()), _Plan(plan.facet, Cover([], []), None), [])


def _place_sql(by: Sequence[str], keys: list[list[str]], params: Params) -> str:
    if not keys:
        return f"materialize({_OTHER})"
    # A group is known by the places of its values, which is much faster to look up than the values.
    values = [sorted({key[index] for key in keys}) for index in range(len(by))]
    base = len(keys) + 1
    code = " + ".join(
        f"transform(ifNull(toString({name}), ''), {params.texts(listed)}, "
        f"{params.integers(place * base**index for place in range(1, len(listed) + 1))}, toInt64(0))"
        for index, (name, listed) in enumerate(zip(by, values, strict=True))
    )
    codes = [
        sum((values[index].index(value) + 1) * base**index for index, value in enumerate(key)) for key in keys
    ]
    return (
        f"transform({code}, {params.integers(codes)}, {params.integers(range(1, base))}, toInt64({_OTHER}))"
    )


def _aggregates(plan: _Plan, measures: Sequence[str]) -> list[str]:
    prefix = "attempt_" if is_attempts(plan.facet) else ""
    columns = [
        *(f"sum(sum_{name}) AS n_{name}" for name in plan.facet.sums),
        *(f"sumIf(sum_requests, {prefix}outcome = '{outcome}') AS n_{outcome}" for outcome in Outcome),
        f"sumIf(sum_requests, ifNull({prefix}status = 429, 0)) AS n_status_429",
        "arraySort(groupUniqArray(layer)) AS layers",
    ]
    if "with_deadline" in plan.facet.sums:
        columns.append(f"sumIf(sum_with_deadline, outcome = '{Outcome.REJECTED}') AS n_shed")
    for name in measures:
        if plan.exact:
            levels = f"quantilesExactArray({_LEVELS})({name}_bins)"
        else:
            levels = f"quantilesExactWeightedArray({_LEVELS})({name}_bins, {name}_counts)"
        columns += [f"sum(arraySum({name}_counts)) AS count_{name}", f"{levels} AS levels_{name}"]
    return columns


def _percentiles(row: dict[str, Any], measure: str, exact: bool) -> Percentiles:
    count = row[f"count_{measure}"]
    if not count:
        return Percentiles(count=0, p50=None, p95=None, p99=None)
    p50, p95, p99 = (
        (level if exact else bin_value(level)) / per_unit(measure) for level in row[f"levels_{measure}"]
    )
    return Percentiles(count=count, p50=p50, p95=p95, p99=p99)


def _mixed_layers(layers: Sequence[str]) -> list[str]:
    if len(layers) < 2:
        return []
    return [
        f"These requests come from layers that are not linked ({', '.join(layers)}), so one request may be "
        "counted once in each. Filter by one layer."
    ]


def read_heatmap(store: Store, selection: Selection, measure: Measure, exact_up_to: int | None) -> Heatmap:
    """Counts of requests by time and by band of the measure. Bands are whole bins, so counts are exact."""
    question = Question(selection, measures=[measure], over_time=True)
    plan = _plan(store, question, exact_up_to)
    assert plan.step
    params = Params()
    cells = store.table(
        f"SELECT {bucket_sql(plan.step, params)} AS start, bin, sum(in_bin) AS requests "
        f"FROM {facts_sql(store, plan.facet, plan.cover, selection, params, step=plan.step)} "
        f"ARRAY JOIN {measure}_bins AS bin, {measure}_counts AS in_bin GROUP BY start, bin",
        params,
    ).to_pydict()
    intervals = _intervals(question.period, plan.step)
    bins = set(cells["bin"]) - {ZERO_BIN} or {0}
    lowest = min(bins)
    width = math.ceil((max(bins) - lowest + 1) / _MAX_BANDS)
    bands = (max(bins) - lowest) // width + 1
    counts = [dict.fromkeys(intervals, 0) for _ in range(bands)]
    for start, index, requests in zip(*cells.values(), strict=True):
        counts[max(index - lowest, 0) // width][start] += requests
    return Heatmap(
        step_s=int(plan.step.total_seconds()),
        times=[interval.start for interval in intervals.values()],
        edges=[GROWTH ** (lowest - 1 + band * width) / per_unit(measure) for band in range(bands + 1)],
        counts=[[count or None for count in band.values()] for band in counts],
        count=sum(cells["requests"]),
    )
