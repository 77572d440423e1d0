"""Retries, hedges and fallbacks: how often they happen, whether they help, and what they cost."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from analytics.chart_plan import Question, intervals_of, step_for
from analytics.facts import bucket_sql
from analytics.figures import ratio
from core.request import PRIMARY_TIERS
from core.selection import Selection
from store.clickhouse import Store
from store.sql import IS_OK, Params

_FURTHER_ATTEMPTS = "greatest(length(attempts) - 1, 0)"
# A hedge's loser is cancelled, unless it failed first. Its copy is no retry.
_COPIES = (
    "if(ifNull(hedged, false), greatest(1, least("
    f"arrayCount(each -> each.outcome = 'cancelled', attempts), {_FURTHER_ATTEMPTS})), 0)"
)
_RETRIES = f"greatest({_FURTHER_ATTEMPTS} - {_COPIES}, 0)"
# A request can be of several kinds.
KINDS = {
    "retried": f"{_RETRIES} > 0",
    "hedged": "ifNull(hedged, false)",
    "fell_back": f"fallback_tier NOT IN {PRIMARY_TIERS}",
}


class Work(BaseModel):
    """Of the requests of one kind."""

    requests: int
    share: float | None
    answered_share: float | None
    retries: int
    hedged_copies: int
    # The slot time of their attempts that failed or lost. Null if none states any.
    wasted_ms: float | None
    cost: float | None


class Works(BaseModel):
    requests: int
    # By kind, and `all`.
    kinds: dict[str, Work]


class ExtraWork(BaseModel):
    step_s: int
    times: list[datetime]
    total: Works
    # One for each of the times, null where no request ended.
    points: list[Works | None]


def read_extra_work(store: Store, selection: Selection) -> ExtraWork:
    """`selection` has a start and an end."""
    period, params = Question(selection).period, Params()
    step = step_for(period)
    intervals = intervals_of(period, step)
    sums = {
        "requests": "1",
        "ok": IS_OK,
        "retries": _RETRIES,
        "copies": _COPIES,
        "us": "wasted_us",
        "cost": "cost",
    }
    aggregates = [
        f"sumIf({value}, {condition}) AS {kind}_{name}"
        for kind, condition in (KINDS | {"all": "1"}).items()
        for name, value in sums.items()
    ]
    rows = store.rows(
        f"SELECT {bucket_sql(step, params, 'ended_at')} AS start, grouping(start) AS any_time, "
        f"{', '.join(aggregates)} FROM {store.requests(selection, params)} GROUP BY ROLLUP(start)",
        params,
    )
    points = {None if row["any_time"] else row["start"]: _works(row) for row in rows}
    return ExtraWork(
        step_s=int(step.total_seconds()),
        times=[interval.start for interval in intervals.values()],
        total=points.get(None) or _works({}),
        points=[points.get(start) for start in intervals],
    )


def _works(row: dict[str, Any]) -> Works:
    def work(kind: str) -> Work:
        requests = row.get(f"{kind}_requests", 0)
        return Work(
            requests=requests,
            share=ratio(requests, row.get("all_requests")),
            answered_share=ratio(row.get(f"{kind}_ok"), requests),
            retries=row.get(f"{kind}_retries") or 0,
            hedged_copies=row.get(f"{kind}_copies") or 0,
            wasted_ms=ratio(row.get(f"{kind}_us"), 1000),
            cost=row.get(f"{kind}_cost"),
        )

    return Works(requests=row.get("all_requests", 0), kinds={kind: work(kind) for kind in (*KINDS, "all")})
