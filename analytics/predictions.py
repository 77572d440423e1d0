"""The gateway's predicted times against the actual ones.

A request that was cut off would have taken longer than it did, by an unknown amount. Leaving it out would
drop just the worst predictions. So it ranks above every answered request, and a percentile that falls on it
is unknown.
"""

import math
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from analytics.chart_plan import Question, intervals_of, step_for
from analytics.facts import bucket_sql
from analytics.figures import ratio
from core.selection import Selection
from store.clickhouse import Store
from store.sql import IS_OK, NEAREST_RANK_NUDGE, Params

_MAX_REPLICAS = 100
# A time within this factor of its prediction, either way, is as predicted. The `requests` view repeats it.
_CLOSE = 1.25
_IS_LONGER = f"e2e_us > {_CLOSE} * predicted_us"
_IS_SHORTER = f"{_CLOSE} * e2e_us < predicted_us"
# Each request with a prediction has at most one of these fates.
FATES = {
    "sooner": f"ifNull({IS_OK} AND {_IS_SHORTER}, 0)",
    "as_predicted": f"ifNull({IS_OK} AND NOT {_IS_SHORTER} AND NOT {_IS_LONGER}, 0)",
    "later": f"ifNull({IS_OK} AND {_IS_LONGER}, 0)",
    "cut_off": "ifNull(predicted_us IS NOT NULL AND outcome = 'timeout' "
    f"OR outcome = 'cancelled' AND {_IS_LONGER}, 0)",
}
_IS_JUDGED = f"({' OR '.join(FATES.values())})"
# For a request that was cut off, the least that it can be.
PREDICTION_ERROR_US = f"if({_IS_JUDGED}, e2e_us - predicted_us, NULL)"
_ACTUAL_US = f"if({FATES['cut_off']}, inf, toFloat64(e2e_us))"
_TIMES_US = {
    "predicted": "toFloat64(predicted_us)",
    "actual": _ACTUAL_US,
    "error": f"{_ACTUAL_US} - predicted_us",
}
_LEVELS = {"p50": Decimal("0.5"), "p95": Decimal("0.95")}


class Accuracy(BaseModel):
    # Those that were answered or cut off.
    requests: int
    # Those that had a prediction, but were refused, failed, or were cancelled before it was clearly wrong.
    left_out: int
    # By fate. They add up to one, and are null with no requests.
    shares: dict[str, float | None]
    # By percentile, which is null if it falls on a request that was cut off.
    predicted_ms: dict[str, float | None]
    actual_ms: dict[str, float | None]
    # Actual less predicted.
    error_ms: dict[str, float | None]


class ReplicaAccuracy(Accuracy):
    replica: str | None


class Predictions(BaseModel):
    step_s: int
    times: list[datetime]
    total: Accuracy
    # One for each of the times, null where no request was answered or cut off.
    points: list[Accuracy | None]
    # The 100 busiest.
    replicas: list[ReplicaAccuracy]


def read_predictions(store: Store, selection: Selection) -> Predictions:
    """`selection` has a start and an end."""
    period, params = Question(selection).period, Params()
    step = step_for(period)
    intervals = intervals_of(period, step)
    levels = ", ".join(f"{level - NEAREST_RANK_NUDGE:f}" for level in _LEVELS.values())
    aggregates = [
        "count() AS predictions",
        *(f"countIf({sql}) AS n_{name}" for name, sql in FATES.items()),
        *(
            f"quantilesExactIf({levels})(assumeNotNull({sql}), {_IS_JUDGED}) AS levels_{name}"
            for name, sql in _TIMES_US.items()
        ),
    ]
    rows = store.rows(
        f"SELECT {bucket_sql(step, params, 'ended_at')} AS start, replica, grouping(start) AS any_time, "
        f"grouping(replica) AS any_replica, {', '.join(aggregates)} "
        f"FROM {store.requests(selection, params)} AND predicted_us IS NOT NULL "
        "GROUP BY GROUPING SETS ((start), (replica), ()) ORDER BY predictions DESC, replica "
        f"LIMIT {params.integer(len(intervals) + _MAX_REPLICAS)} BY any_time, any_replica",
        params,
    )
    points = {row["start"]: _accuracy(row) for row in rows if not row["any_time"]}
    return Predictions(
        step_s=int(step.total_seconds()),
        times=[interval.start for interval in intervals.values()],
        total=_accuracy(next((row for row in rows if row["any_time"] and row["any_replica"]), {})),
        points=[point if (point := points.get(start)) and point.requests else None for start in intervals],
        replicas=[
            ReplicaAccuracy(replica=row["replica"] or None, **dict(_accuracy(row)))
            for row in rows
            if not row["any_replica"]
        ][:_MAX_REPLICAS],
    )


def _accuracy(row: dict[str, Any]) -> Accuracy:
    counts = {name: row.get(f"n_{name}", 0) for name in FATES}
    requests = sum(counts.values())

    def percentiles_ms(name: str) -> dict[str, float | None]:
        values_us = row[f"levels_{name}"] if requests else [math.nan] * len(_LEVELS)
        return {
            level: us / 1000 if math.isfinite(us) else None
            for level, us in zip(_LEVELS, values_us, strict=True)
        }

    return Accuracy(
        requests=requests,
        left_out=row.get("predictions", 0) - requests,
        shares={name: ratio(count, requests) for name, count in counts.items()},
        **{f"{name}_ms": percentiles_ms(name) for name in _TIMES_US},
    )
