"""The gateways' queues and backends as the API gives them. What a silent gateway last said is not shown."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from core.selection import Match, may_overlap
from gateway.reports import BackendReport, Health, RouteReport
from gateway.roster import Heard, RollCall
from gateway.settings import ANY_MODEL

# The row that the least urgent priorities share, where there are too many to report.
OTHER_PRIORITIES = "(other)"


class QueueState(BaseModel):
    route: str
    # Null for all of them: with no filter by priority, a route whose queue is empty or unknown has one row.
    priority: str | None = None
    waiting: int | None = None
    longest_wait_ms: float | None = None


class BackendState(BaseModel):
    name: str
    health: Health | Literal["unknown"] = "unknown"
    # Null if it has no limit.
    slots: int | None
    active: int | None = None
    used_share: float | None = None
    failures_in_a_row: int | None = None
    answered_at: datetime | None = None


class GatewayState(BaseModel):
    name: str
    reporting: bool
    reported_at: datetime
    queues: list[QueueState]
    backends: list[BackendState]


class GatewayOverview(BaseModel):
    gateways: list[GatewayState]
    # Why this may not be all. Empty when every gateway that is known of has reported.
    gaps: list[str]


def overview_of(call: RollCall, filters: Match) -> GatewayOverview:
    """Of the filters, `endpoint`, `priority` and `replica` apply."""
    gateways = [
        _gateway(name, heard, filters, reporting=name in call.reporting)
        for name, heard in (call.reporting | call.silent).items()
    ]
    return GatewayOverview(gateways=gateways, gaps=call.gaps)


def _gateway(name: str, heard: Heard, filters: Match, *, reporting: bool) -> GatewayState:
    known = [route.name for route in heard.report.routes]
    wanted = {each if each in known else ANY_MODEL for each in filters.get("endpoint", known)}
    routes = [route for route in heard.report.routes if route.name in wanted]
    in_use = {backend for route in routes for tier in route.tiers for backend in tier}
    return GatewayState(
        name=name,
        reporting=reporting,
        reported_at=heard.at,
        queues=[queue for route in routes for queue in _queues(route, filters, reporting=reporting)],
        backends=[
            _backend(each, heard.at) if reporting else BackendState(name=each.name, slots=each.slots)
            for each in heard.report.backends
            if each.name in in_use and may_overlap({"replica": [each.name]}, filters)
        ],
    )


def _queues(route: RouteReport, filters: Match, *, reporting: bool) -> list[QueueState]:
    """A priority that is asked for always has a row of its own."""
    rows: dict[str | None, QueueState] = {
        each.priority: QueueState(
            route=route.name,
            priority=each.priority,
            waiting=each.waiting,
            longest_wait_ms=1000 * each.longest_wait_s,
        )
        for each in route.queues
        if reporting
    }
    unlisted = 0 if reporting and OTHER_PRIORITIES not in rows else None
    return [
        rows.get(priority) or QueueState(route=route.name, priority=priority, waiting=unlisted)
        for priority in filters.get("priority") or list(rows) or [None]
    ]


def _backend(backend: BackendReport, at: datetime) -> BackendState:
    ago_s = backend.answered_s_ago
    return BackendState(
        **backend.model_dump(exclude={"answered_s_ago"}),
        used_share=backend.active / backend.slots if backend.slots else None,
        answered_at=None if ago_s is None else at - timedelta(seconds=ago_s),
    )
