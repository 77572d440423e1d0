"""Single requests: the slowest, the latest, the failed, and those of one trace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel

from analytics.extra_work import KINDS
from analytics.facts import HOP_LENGTHS, HOP_NAMES, SLOWNESS, gaps_sql
from analytics.predictions import FATES, PREDICTION_ERROR_US
from analytics.rollups import HOUR, MINUTE, bucket_at, periods_of_slowest
from core.fields import DIMENSIONS, Kind, fields_of
from core.request import BARE_OK_NOTE, Measure
from core.selection import Selection
from core.time import Period, floor_time
from store.clickhouse import Store
from store.sql import (
    HAS_DEADLINE,
    IS_BAD,
    IS_LATE,
    IS_OK,
    IS_ON_TIME,
    MEASURES,
    REACHED_NO_BACKEND,
    Params,
    labels_sql,
    range_sql,
)

# In the order in which they happen. Other emitters' stages are all taken to come before the queue.
_GATEWAY_HOPS = ("read_request", "follow", "queue", "retries", "hedge", "connect", "prefill", "generation")

Order = Literal["latest", "ttft", "queue_wait", "e2e", "tps", "stall"]
# The highest comes first.
_RANKS = {"latest": "toUnixTimestamp64Micro(ended_at)", **SLOWNESS}
Subset = Literal[
    "failed",
    "429",
    "unanswered",
    "late",
    "shed",
    "lost",
    "on_time",
    "missed",
    "retried",
    "hedged",
    "fell_back",
    "sooner",
    "as_predicted",
    "later",
    "cut_off",
]
_SUBSETS: dict[str, str] = {
    **KINDS,
    **FATES,
    "failed": IS_BAD,
    "429": "ifNull(status = 429, 0)",
    "unanswered": f"NOT {IS_OK}",
    # The rest are of the requests with a deadline.
    "late": IS_LATE,
    "shed": f"{HAS_DEADLINE} AND outcome = 'rejected'",
    "lost": f"{HAS_DEADLINE} AND outcome NOT IN ('ok', 'rejected')",
    "on_time": IS_ON_TIME,
    "missed": f"{HAS_DEADLINE} AND NOT {IS_ON_TIME}",
}
_LABELS = (*DIMENSIONS, "service", "layer", "cache", "fallback_tier", "error_type")
_NUMBERS = [each.name for each in fields_of(Kind.STATUS, Kind.COUNT, Kind.AMOUNT, Kind.FLAG)]
_TEXTS = ("request_id", "dialect", "ttft_source")
_DURATIONS = [each.name for each in fields_of(Kind.DURATION, diagnostic_too=True)]


class Hop(BaseModel):
    """Spans give a hop's length but not its start, so hops are laid end to end."""

    name: str
    offset_ms: float
    duration_ms: float


class ListedAttempt(BaseModel):
    model: str | None
    provider: str | None
    replica: str | None
    outcome: str
    status: int | None
    offset_ms: float
    e2e_ms: float | None


class ListedRequest(BaseModel):
    trace_id: str
    span_id: str
    trace_url: str | None = None
    started_at: datetime | None
    ended_at: datetime
    outcome: str
    status: int | None
    labels: dict[str, str | None]
    queue_wait_ms: float | None
    ttft_ms: float | None
    e2e_ms: float | None
    longest_stall_ms: float | None
    deadline_ms: float | None
    predicted_ms: float | None
    # Actual less predicted. For a request that was cut off, the least that it can be.
    prediction_error_ms: float | None
    wasted_ms: float | None
    tps: float | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    cost: float | None
    preemptions: int | None
    hedged: bool | None
    cold_start: bool | None
    streamed: bool | None
    reasoning_streamed: bool | None
    several_choices: bool | None
    # The caller's own.
    request_id: str | None
    # How its span was read: in which dialect, where the TTFT came from, and what was amiss.
    dialect: str | None
    ttft_source: str | None
    notes: list[str]
    timeline: list[Hop]
    # A request with no retries is its own only attempt.
    attempts: list[ListedAttempt]


@dataclass(frozen=True)
class Listing:
    selection: Selection
    order: Order = "latest"
    limit: int = 50
    trace_id: str | None = None
    only: Subset | None = None


def list_requests(store: Store, listing: Listing, *, use_rollups: bool) -> list[ListedRequest]:
    """An order by a measure leaves out the requests that lack it.

    FINAL over a month is slow. Every request is also one of the stored rows, so the top rows are found
    without it, and FINAL then reads only their minutes. If too many prove superseded, it reads them all.
    """
    periods, wanted = None, 2 * listing.limit
    if use_rollups and listing.order != "latest" and not (listing.trace_id or listing.only):
        periods = periods_of_slowest(store, listing.selection, listing.order, listing.limit)
    candidates = _candidates(store, listing, periods, wanted)
    if not candidates:
        return []
    lowest = candidates[-1]["rank"]
    rows = _read(store, listing, [bucket_at(row["ended_at"], MINUTE) for row in candidates], lowest)
    if len(candidates) == wanted and (len(rows) < listing.limit or rows[-1]["rank"] < lowest):
        rows = _read(store, listing, periods)
    return [_request(row) for row in rows]


def count_listed(store: Store, listing: Listing) -> int:
    """Stops counting just beyond the listing's limit."""
    params = Params()
    listed = f"{store.requests(listing.selection, params)} AND {_listed_sql(listing, None, params)}"
    limit = params.integer(listing.limit + 1)
    return int(
        store.rows(f"SELECT count() AS found FROM (SELECT 1 FROM {listed} LIMIT {limit})", params)[0]["found"]
    )


def _listed_sql(listing: Listing, periods: Sequence[Period] | None, params: Params) -> str:
    conditions = [f"{_RANKS[listing.order]} IS NOT NULL"]
    if listing.only:
        conditions.append(f"({_SUBSETS[listing.only]})")
    if listing.trace_id:
        conditions.append(f"trace_id = unhex({params.text(listing.trace_id)})")
    if periods is not None:
        conditions.append(_about_sql(periods, params))
    return " AND ".join(conditions)


def _about_sql(periods: Sequence[Period], params: Params) -> str:
    """Holds in these periods, and maybe in the rest of their minutes.

    ClickHouse takes 5 ms to plan for each range, so the short ones go in one set of minutes.
    """
    minutes = {
        second
        for period in periods
        if period.length <= HOUR
        for second in range(
            int(floor_time(period.start, MINUTE).timestamp()), math.ceil(period.end.timestamp()), 60
        )
    }
    among = f"toUnixTimestamp(toStartOfMinute(ended_at)) IN {params.keys(minutes)}"
    long = [period for period in periods if period.length > HOUR]
    return f"({among} OR {gaps_sql(long, params)})"


def _candidates(
    store: Store, listing: Listing, periods: Sequence[Period] | None, limit: int
) -> list[dict[str, Any]]:
    params = Params()
    # In the table's own order, reading stops once there are enough.
    by_minute = "toStartOfMinute(ended_at) DESC, " if listing.order == "latest" else ""
    return store.rows(
        f"SELECT {_RANKS[listing.order]} AS rank, ended_at FROM spans "
        f"WHERE {range_sql(listing.selection, params)} AND {labels_sql(listing.selection, params)} "
        f"AND counted AND {_listed_sql(listing, periods, params)} "
        f"ORDER BY {by_minute}rank DESC LIMIT {params.integer(limit)}",
        params,
    )


def _read(
    store: Store, listing: Listing, periods: Sequence[Period] | None, lowest: float | None = None
) -> list[dict[str, Any]]:
    params = Params()
    # Rounded down, as ClickHouse may read a fraction's last digit otherwise.
    high_enough = "1" if lowest is None else f"rank >= {params.integer(math.floor(lowest))}"
    columns = [
        *("lower(hex(trace_id)) AS trace", "lower(hex(span_id)) AS span", "ended_at", "outcome", "attempts"),
        *(*_LABELS, *_TEXTS, "notes", *_NUMBERS, *(f"{name}_us" for name in _DURATIONS)),
        f"{MEASURES[Measure.TPS]} AS tps",
        f"{PREDICTION_ERROR_US} AS prediction_error_us",
        f"{REACHED_NO_BACKEND} AS reached_no_backend",
        f"{HOP_NAMES} AS hop_names",
        f"{HOP_LENGTHS} AS hop_lengths",
        f"{_RANKS[listing.order]} AS rank",
    ]
    return store.rows(
        f"SELECT {', '.join(columns)} FROM {store.requests(listing.selection, params)} AND {high_enough} "
        f"AND {_listed_sql(listing, periods, params)} ORDER BY rank DESC, trace_id, span_id "
        f"LIMIT {params.integer(listing.limit)}",
        params,
    )


def _ms(microseconds: int | None) -> float | None:
    return None if microseconds is None else microseconds / 1000


def _request(row: dict[str, Any]) -> ListedRequest:
    e2e_us = row["e2e_us"]
    own_attempt = [] if row["reached_no_backend"] else [row | {"offset_us": 0}]
    return ListedRequest(
        trace_id=row["trace"],
        span_id=row["span"],
        started_at=None if e2e_us is None else row["ended_at"] - timedelta(microseconds=e2e_us),
        labels={name: row[name] or None for name in _LABELS},
        timeline=_timeline(row),
        attempts=[_attempt(each) for each in row["attempts"] or own_attempt],
        **{name: row[name] for name in ("ended_at", "outcome", "tps", *_NUMBERS)},
        notes=[note for note in row["notes"] if note != BARE_OK_NOTE],
        **{name: row[name] or None for name in _TEXTS},
        **{f"{name}_ms": _ms(row[f"{name}_us"]) for name in (*_DURATIONS, "prediction_error")},
    )


def _timeline(row: dict[str, Any]) -> list[Hop]:
    hops, offset_us = [], 0
    lengths = list(zip(row["hop_names"], row["hop_lengths"], strict=True))
    if _GATEWAY_HOPS[0] in row["hop_names"]:
        lengths.sort(key=lambda hop: _GATEWAY_HOPS.index(hop[0]) if hop[0] in _GATEWAY_HOPS else -1)
    for name, duration_us in lengths:
        if duration_us < 0:
            continue
        if name == "generation" and row["ttft_us"] is not None:
            offset_us = row["ttft_us"]
        hops.append(Hop(name=name, offset_ms=offset_us / 1000, duration_ms=duration_us / 1000))
        offset_us += duration_us
    return hops


def _attempt(stored: dict[str, Any]) -> ListedAttempt:
    return ListedAttempt(
        outcome=stored["outcome"],
        status=stored["status"],
        offset_ms=stored["offset_us"] / 1000,
        e2e_ms=_ms(stored["e2e_us"]),
        **{name: stored[name] or None for name in ("model", "provider", "replica")},
    )
