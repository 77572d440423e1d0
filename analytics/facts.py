"""Facts: labels, sums and histograms that have one shape, whether they come from requests or roll-ups.

Grouping by every label at once would give about as many rows as there are requests. So each facet adds a
few labels to the shared ones, and keeps only the histograms that are charted by them. A question that no
facet answers is put to the requests.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from analytics.figures import ATTEMPT_LABELS, BUILT_IN_HOPS, HOP, PROMPT_SIZE, PROMPT_SIZES
from core.fields import USAGE
from core.request import CACHE_HITS, Measure
from core.selection import Selection
from core.time import Period, duration_us
from store.clickhouse import Store
from store.sql import (
    HAS_DEADLINE,
    IS_LATE,
    IS_METERED,
    IS_OK,
    IS_ON_TIME,
    KNOWS_CACHE,
    MEASURES,
    REACHED_NO_BACKEND,
    Params,
    labels_sql,
    range_sql,
)

# Bin i holds the values in (GROWTH^(i-1), GROWTH^i]. Stored roll-ups depend on both constants.
GROWTH = 1.02
ZERO_BIN = -32768

SHARED_LABELS = (
    *("endpoint", "model", "provider", "priority", "tenant", "team", "feature", "request_class"),
    *("layer", "inner_layers", "outcome", "status"),
)

_AT = {"at": "min(ended_at)"}
_SUMS = {
    "requests": "1",
    **{name: name for name in (*USAGE, "preemptions")},
    "preempted": "preemptions > 0",
    "knows_preemptions": "preemptions IS NOT NULL",
    "with_deadline": HAS_DEADLINE,
    "on_time": IS_ON_TIME,
    "late": IS_LATE,
    "deadline_cost": f"if({HAS_DEADLINE}, cost, NULL)",
    "deadline_costed": f"{HAS_DEADLINE} AND cost IS NOT NULL",
    "knows_cache": KNOWS_CACHE,
    "metered": IS_METERED,
    **{f"{layer}_hits": f"cache = '{layer}'" for layer in CACHE_HITS},
}

# For each measure, a value that is highest for the slowest request.
SLOWNESS = {str(name): f"-({sql})" if name is Measure.TPS else sql for name, sql in MEASURES.items()}

_PROMPT_SIZE = "multiIf(input_tokens IS NULL, '', {}, '{}')".format(
    ", ".join(f"input_tokens < {below}, '{name}'" for name, below in PROMPT_SIZES.items() if below),
    list(PROMPT_SIZES)[-1],
)

# A stage with the name of a built-in hop replaces it. Prefill is what the others leave of the TTFT, and is
# unknown if they leave less than nothing.
_QUEUE = "if(mapContains(stages_us, 'queue'), stages_us['queue'], queue_wait_us)"
_STAGES = "(arraySum(mapValues(stages_us)) - stages_us['queue'] - stages_us['generation'])"
_ANSWERED = "arrayLast(each -> each.outcome = 'ok', attempts).offset_us"
# The wait for a hedged copy has its own stage where a gateway states one, and is then no retry.
_WAS_RETRIED = "length(attempts) > 1 AND NOT mapContains(stages_us, 'hedge')"
_RETRIES = f"if({_WAS_RETRIED}, greatest({_ANSWERED} - {_STAGES}, 0), NULL)"
_PREFILL = f"ttft_us - ifNull({_QUEUE}, 0) - ifNull({_RETRIES}, 0) - {_STAGES}"
_BUILT_IN_US = dict(
    zip(BUILT_IN_HOPS, (_RETRIES, "queue_wait_us", _PREFILL, "e2e_us - ttft_us"), strict=True)
)
# A request's hops in order, and their microseconds, which are negative where unknown.
HOP_NAMES = f"arrayConcat(mapKeys(stages_us), {list(BUILT_IN_HOPS)})"
HOP_LENGTHS = "arrayConcat(mapValues(stages_us), [{}])".format(
    ", ".join(
        f"if(mapContains(stages_us, '{name}'), -1, ifNull({sql}, -1))" for name, sql in _BUILT_IN_US.items()
    )
)


@dataclass(frozen=True)
class Facet:
    # Empty for one that has no roll-ups.
    name: str
    labels: Sequence[str]
    measures: Sequence[str]
    sums: Sequence[str] = ("requests", "output_tokens", "cost")
    # The measures whose highest SLOWNESS it keeps. Unlike a histogram, that counts failed requests too.
    worst: Sequence[str] = ()


_REQUEST_FACETS = (
    Facet("main", SHARED_LABELS, tuple(Measure), tuple(_SUMS), tuple(Measure)),
    Facet("serving", (*SHARED_LABELS, "cache", "cold_start", "hedged", "fallback_tier", "pool"), ("ttft",)),
    Facet("replica", (*SHARED_LABELS, "replica", "region"), ("ttft", "tps")),
    Facet("prompt", (*SHARED_LABELS, PROMPT_SIZE), ("ttft",)),
)
# In these two, a request gives one fact for each of its hops or attempts.
HOPS = Facet("hops", (*SHARED_LABELS, HOP), (HOP,), ("requests", "hop_us"))
ATTEMPTS = Facet("attempts", (*SHARED_LABELS, *ATTEMPT_LABELS), (), ("requests",))
STORED_FACETS = (*_REQUEST_FACETS, HOPS, ATTEMPTS)


def facet_for(labels: Collection[str], measures: Collection[str], base: Facet | None = None) -> Facet:
    """The first stored facet that has all these; failing that, one that only the requests can fill."""
    for facet in (base,) if base else _REQUEST_FACETS:
        if set(labels) <= set(facet.labels) and set(measures) <= set(facet.measures):
            return facet
    return replace(base or _REQUEST_FACETS[0], name="")


def bin_value(index: int) -> float:
    """The value that is within 1% of everything in a bin."""
    return 0 if index == ZERO_BIN else 2 * GROWTH**index / (GROWTH + 1)


@dataclass(frozen=True)
class Tile:
    """One bucket's roll-up."""

    period: Period
    build: int


@dataclass(frozen=True)
class Cover:
    """Some time, as tiles to read from the roll-ups and gaps to read from the requests. None overlap."""

    tiles: Sequence[Tile]
    gaps: Sequence[Period]


def gaps_sql(gaps: Sequence[Period], params: Params, column: str = "ended_at") -> str:
    return f"({' OR '.join(range_sql(Selection().during(gap), params, column) for gap in gaps) or '0'})"


def bucket_sql(step: timedelta, params: Params, column: str = "at") -> str:
    """The start of the bucket that holds an instant, in microseconds since the epoch."""
    step_us = params.integer(duration_us(step))
    return f"(intDiv(toUnixTimestamp64Micro({column}), {step_us}) * {step_us})"


def facts_sql(
    store: Store,
    facet: Facet,
    cover: Cover,
    selection: Selection,
    params: Params,
    *,
    step: timedelta | None = None,
    exact: bool = False,
) -> str:
    """A subquery with `at`, the labels, `sum_<name>`, `worst_<measure>`, and `<measure>_bins` and `_counts`.

    No fact spans two buckets of `step`. With `exact`, which needs a cover with no tiles, the bins are the
    values themselves.
    """
    columns = [
        *facet.labels,
        *(f"sum_{name}" for name in facet.sums),
        *(f"worst_{name}" for name in facet.worst),
    ]
    selects = []
    if cover.gaps or not cover.tiles:
        requests = f"{store.requests(selection, params)} AND {gaps_sql(cover.gaps, params)}"
        if HOP in facet.labels or is_attempts(facet):
            bucket = bucket_sql(step, params, "ended_at") if step else "toYear(ended_at)"
            split = _hops if HOP in facet.labels else _attempts
            histograms = (_histogram(name, f"{name}_list") for name in facet.measures)
            selects.append(
                f"SELECT {', '.join(('at', *columns, *histograms))} "
                f"FROM ({split(facet, requests, bucket, exact)})"
            )
        else:
            selects.append(_one_for_each(facet, requests, exact))
    if cover.tiles:
        lists = (f"{name}_bins, {name}_counts" for name in facet.measures)
        selects.append(
            f"SELECT {', '.join(('bucket AS at', *columns, *lists))} FROM rollups "
            f"WHERE facet = {params.text(facet.name)} AND {_tiles_sql(cover.tiles, params)} "
            f"AND {labels_sql(selection, params)}"
        )
    return f"({' UNION ALL '.join(selects)})"


def is_attempts(facet: Facet) -> bool:
    return ATTEMPT_LABELS[0] in facet.labels


def _binned(value: str, exact: bool) -> str:
    """`value` is never null."""
    index = f"toInt16(if({value} > 0, ceil(log({value}) / {math.log(GROWTH)!r}), {ZERO_BIN}))"
    return value if exact else index


def _histogram(measure: str, bins: str) -> str:
    """The columns of a histogram in which each of the listed bins counts once."""
    return (
        f"{bins} AS {measure}_bins, "
        f"arrayWithConstant(length({measure}_bins), toUInt32(1)) AS {measure}_counts"
    )


def _one_for_each(facet: Facet, requests: str, exact: bool) -> str:
    """A fact for each request. Grouping them here would only add to the time that ClickHouse plans for."""
    columns = [
        "ended_at AS at",
        *(f"{_PROMPT_SIZE} AS {name}" if name == PROMPT_SIZE else name for name in facet.labels),
        *(f"{_SUMS[name]} AS sum_{name}" for name in facet.sums),
        *(f"CAST({SLOWNESS[name]}, 'Nullable(Float64)') AS worst_{name}" for name in facet.worst),
    ]
    for name in facet.measures:
        known = f"{IS_OK} AND ({MEASURES[Measure(name)]} AS {name}_value) IS NOT NULL"
        only = _binned(f"assumeNotNull({name}_value)", exact)
        columns.append(_histogram(name, f"arrayResize([{only}], {known})"))
    return f"SELECT {', '.join(columns)} FROM {requests}"


def grouped_sql(
    source: str,
    bucket: str,
    labels: Iterable[str],
    aggregates: Mapping[str, str],
    derived: Mapping[str, str] | None = None,
) -> str:
    """A subquery with a row for each bucket and each combination of labels. `derived` adds labels by SQL.

    Grouping by a dozen columns is three times as slow as by one hash of them. Among a million groups, the
    chance that any two share a hash is 3 in 100 million.
    """
    keys = {name: name for name in labels} | dict(derived or {})
    hashes = ", ".join((bucket, *(f"ifNull(sipHash64({sql}), 0)" for sql in keys.values())))
    columns = {name: f"any({sql})" for name, sql in keys.items()} | dict(aggregates)
    # Under a column's name, an aggregate would take that column's place in the rest of the query.
    inner = ", ".join(f"{sql} AS grouped_{name}" for name, sql in columns.items())
    outer = ", ".join(f"grouped_{name} AS {name}" for name in columns)
    return f"(SELECT {outer} FROM (SELECT {inner} FROM {source} GROUP BY cityHash64({hashes})))"


# Grouping costs more than all else, so requests are grouped once, and only then split into hops or attempts.


def _hops(facet: Facet, requests: str, bucket: str, exact: bool) -> str:
    labels = [name for name in facet.labels if name != HOP]
    aggregates = {
        **_AT,
        # A group's requests have the same stages, so each stage recurs in this list at a fixed stride.
        "staged": "groupArrayArray(mapValues(stages_us))",
        **{f"{name}_all": f"groupArray({sql})" for name, sql in _BUILT_IN_US.items()},
    }
    grouped = grouped_sql(
        f"{requests} AND {IS_OK}", bucket, labels, aggregates, {"stages": "mapKeys(stages_us)"}
    )
    of_stage = "arrayFilter((us, n) -> (n - 1) % length(stages) = place - 1, staged, arrayEnumerate(staged))"
    built_in = ", ".join(f"if(has(stages, '{name}'), [], {name}_all)" for name in _BUILT_IN_US)
    return (
        f"SELECT at, {', '.join(labels)}, {HOP}, arrayFilter(us -> us >= 0, hop_lengths) AS known, "
        "length(known) AS sum_requests, toFloat64(arraySum(known)) AS sum_hop_us, "
        f"arrayMap(us -> {_binned('us', exact)}, known) AS {HOP}_list FROM {grouped} "
        f"ARRAY JOIN arrayConcat(stages, {list(BUILT_IN_HOPS)}) AS {HOP}, "
        f"arrayConcat(arrayMap(place -> {of_stage}, arrayEnumerate(stages)), [{built_in}]) AS hop_lengths "
        "WHERE notEmpty(known)"
    )


def _attempts(facet: Facet, requests: str, bucket: str, exact: bool) -> str:
    own = ("model", "provider", "outcome", "status")
    labels = list(dict.fromkeys((*own, *(name for name in facet.labels if name not in ATTEMPT_LABELS))))
    listed = f"arrayZip({', '.join(f'attempts.{name}' for name in own)})"
    aggregates = {**_AT, "sum_requests": "count()", "listed": f"any({listed})"}
    sent = f"{requests} AND (notEmpty(attempts) OR NOT {REACHED_NO_BACKEND})"
    grouped = grouped_sql(sent, bucket, labels, aggregates, {"listing": f"toString({listed})"})
    parts = ", ".join(f"attempt.{place} AS {name}" for place, name in enumerate(ATTEMPT_LABELS, start=1))
    only = "[(toString(model), toString(provider), toString(outcome), status)]"
    return (
        f"SELECT at, {', '.join(labels)}, {parts}, sum_requests FROM {grouped} "
        f"ARRAY JOIN if(empty(listed), {only}, listed) AS attempt"
    )


def _tiles_sql(tiles: Sequence[Tile], params: Params) -> str:
    by_grain: dict[int, list[int]] = {}
    for tile in tiles:
        grain_s = int(tile.period.length.total_seconds())
        by_grain.setdefault(grain_s, []).append(int(tile.period.start.timestamp()))
    # The builds choose the rows. The buckets only let the index skip the rest.
    buckets = " OR ".join(
        f"(grain_s = {params.integer(grain_s)} AND toUnixTimestamp(bucket) IN {params.integers(starts)})"
        for grain_s, starts in by_grain.items()
    )
    return f"({buckets}) AND build IN {params.integers(tile.build for tile in tiles)}"
