"""Spans that should be in the store and are not: why, from what time, and how many."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

import pyarrow as pa

from core.selection import Match, Selection
from core.spans import INSTANT
from core.time import EPOCH, Period
from store.clickhouse import Store
from store.sql import Params, range_sql

# The period of a loss that puts no time in doubt.
NO_TIME = Period(EPOCH, EPOCH)
ALL_TIME = Period(EPOCH, datetime(2200, 1, 1, tzinfo=UTC))


class Cause(StrEnum):
    REFUSED = "refused"  # an export or a span was refused for good
    ABANDONED = "abandoned"  # a sender was told to try again, and gave up
    DROPPED = "dropped"  # a sender reported that it could not keep them
    GATEWAY = "gateway"  # Tailmark's gateway was down, so callers failed unseen
    DAMAGED = "damaged"  # a part of a table is broken or detached
    UNSTITCHED = "unstitched"  # they are stored, but may count twice until stitching succeeds for them
    # These two have NO_TIME.
    UNAUTHORIZED = "unauthorized"  # anybody can send without a token, so that must not sway a verdict
    DAMAGED_CACHE = "damaged_cache"  # it is rebuilt
    # Never stored, as `store.coverage` shows it.
    GAP = "gap"  # no collector could take spans


@dataclass(frozen=True)
class Loss:
    cause: Cause
    # When the spans ended, as nearly as is known.
    period: Period
    # At least this many. 0 if they could not be counted.
    spans: int = 0
    # The sender or the table.
    about: str = ""
    # What happened, for an operator. It may name tokens and hosts, so it does not belong on a statement.
    detail: str = ""
    # The binding of the sender's token, as on its spans. Empty if the loss may be anybody's.
    source: str = ""
    # How many losses were joined in it, and when the last of them was found.
    times: int = 1
    noted_at: datetime = EPOCH
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def concerns(self, match: Match) -> bool:
        """False if its sender was bound to other tenants or teams than those that `match` names."""
        binding = json.loads(self.source or "{}")
        return all(set(owners) & set(match.get(name, owners)) for name, owners in binding.items())


def write_losses(store: Store, losses: Sequence[Loss]) -> None:
    """Of two with the same id, the one with more `times` stands."""
    columns = {
        name: [getattr(loss, name) for loss in losses]
        for name in ("id", "cause", "spans", "about", "detail", "source", "times")
    }
    instants = {
        "since": pa.array([loss.period.start for loss in losses], INSTANT),
        "until": pa.array([loss.period.end for loss in losses], INSTANT),
        "noted_at": pa.array([loss.noted_at for loss in losses], INSTANT),
    }
    store.insert("losses", pa.table(columns | instants))


def forget_loss(store: Store, loss: Loss) -> None:
    params = Params()
    store.delete("losses", f"id = {params.text(loss.id)}", params)


def losses_during(store: Store, within: Period, match: Match | None = None) -> list[Loss]:
    """The losses whose time overlaps `within`, earliest first and not cut to it.

    With a contract's `match`, those that can only be another tenant's or team's are left out.
    """
    params = Params()
    overlaps = f"until > {params.instant(within.start)} AND since < {params.instant(within.end)}"
    losses = _read(store, f"since < until AND {overlaps}", params)
    return [loss for loss in losses if loss.concerns(match or {})]


def loss_warnings(store: Store, selection: Selection) -> list[str]:
    """For figures about the selection. It gives no number of spans, as they may be other tenants'."""
    start, end = max(selection.start or EPOCH, EPOCH), min(selection.end or ALL_TIME.end, ALL_TIME.end)
    losses = losses_during(store, Period(start, end)) if start < end else []
    if not any(all(map(loss.concerns, selection.matches)) for loss in losses):
        return []
    return ["Some spans of this range were lost, so these figures may leave out requests."]


def losses_noted(store: Store, within: Period) -> list[Loss]:
    """The losses that were found `within` a period, whatever time they concern."""
    params = Params()
    return _read(store, range_sql(Selection().during(within), params, "noted_at"), params)


def recorded_ids(store: Store, ids: Sequence[str]) -> set[str]:
    params = Params()
    return {row["id"] for row in store.rows(f"SELECT id FROM losses WHERE id IN {params.texts(ids)}", params)}


def _read(store: Store, condition: str, params: Params) -> list[Loss]:
    rows = store.rows(f"SELECT * FROM losses FINAL WHERE {condition} ORDER BY since, id", params)
    return [Loss(Cause(row.pop("cause")), Period(row.pop("since"), row.pop("until")), **row) for row in rows]
