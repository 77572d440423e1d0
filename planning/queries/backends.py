"""How each backend has served its recent requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from core.request import CACHED_ANSWERS, Measure
from core.selection import Match, Selection
from store.clickhouse import Store
from store.sql import IS_OK, MEASURES, NEAREST_RANK_NUDGE, Params, match_sql, percentiles_sql

_OWN_NAME = (
    "multiIf(replica != '', replica, provider != '' AND model != '', concat(provider, '/', model), "
    "model != '', model, endpoint)"
)
_LEVELS = ", ".join(f"{Decimal(level) - NEAREST_RANK_NUDGE:f}" for level in ("0.5", "0.95"))
_BASE_US = "greatest(0, assumeNotNull(ttft_us) - ifNull(queue_wait_us, 0))"
_ENDED_US = "toUnixTimestamp64Micro(ended_at)"
_STAY_US = "greatest(0, ifNull(e2e_us, 0) - ifNull(queue_wait_us, 0))"
# A span's edges take in time outside the slot, so one request would overlap the next in the same slot.
_SURELY_STARTED_US = f"{_ENDED_US} - {_STAY_US} + least(intDiv({_STAY_US}, 4), 250000)"


@dataclass(frozen=True)
class BackendFigures:
    model: str | None
    requests: int
    last_ended_at: datetime
    base_latency_p50_ms: float | None
    base_latency_p95_ms: float | None
    tokens_per_second: float | None
    max_concurrent: int | None


def read_backends(
    store: Store, selection: Selection, named: Mapping[str, Match], limit: int
) -> dict[str, BackendFigures]:
    """The busiest backends. A request belongs to the first of `named` that it matches, or else to its own."""
    params = Params()
    branches = "".join(f"{match_sql(match, params)}, {params.text(name)}, " for name, match in named.items())
    backend = f"multiIf({branches}{_OWN_NAME})" if named else _OWN_NAME
    rows = store.rows(
        f"SELECT {backend} AS backend, topK(1)(model)[1] AS main_model, count() AS n, max(ended_at) AS last, "
        f"count(ttft_us) AS n_base, count({MEASURES[Measure.TPS]}) AS n_tps, "
        f"quantilesExactIf({_LEVELS})({_BASE_US}, ttft_us IS NOT NULL) AS base_us, "
        f"{percentiles_sql(Measure.TPS, [Decimal(50)])} AS tps, "
        f"maxIntersections({_SURELY_STARTED_US}, {_ENDED_US}) AS peak "
        f"FROM {store.requests(selection, params)} AND {IS_OK} "
        f"AND cache NOT IN {params.texts(CACHED_ANSWERS)} "
        f"GROUP BY backend ORDER BY n DESC, backend LIMIT {params.integer(limit)}",
        params,
    )
    return {
        row["backend"]: BackendFigures(
            model=row["main_model"] or None,
            requests=row["n"],
            last_ended_at=row["last"],
            base_latency_p50_ms=row["base_us"][0] / 1000 if row["n_base"] else None,
            base_latency_p95_ms=row["base_us"][1] / 1000 if row["n_base"] else None,
            tokens_per_second=row["tps"][0] if row["n_tps"] else None,
            max_concurrent=row["peak"] or None,
        )
        for row in rows
    }
