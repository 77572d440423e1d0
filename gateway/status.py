"""Reads a running gateway's queues and backends, for its report. It must be called in the event loop."""

import math
from collections import defaultdict

from core.priorities import rank
from core.request import MAX_LABEL_CHARS
from gateway.fleet import LiveFleet
from gateway.overview import OTHER_PRIORITIES
from gateway.reports import BackendReport, Demand, GatewayReport, Health, QueueReport, RouteReport
from gateway.routes import LiveRoute
from gateway.upstream import Upstream

# Callers can make up priorities, so the least urgent beyond these share a row.
_MAX_PRIORITIES = 20


class StatusReader:
    def __init__(self, fleet: LiveFleet, run: str, name: str) -> None:
        self._fleet, self._run, self._name = fleet, run, name
        self._started_s = fleet.now_s()

    def read(self) -> GatewayReport:
        now_s = self._fleet.now_s()
        demand = self._fleet.demand.read(list(self._fleet.routes))
        return GatewayReport(
            run=self._run,
            name=self._name,
            started_s_ago=now_s - self._started_s,
            routes=[_route(route, demand[name], now_s) for name, route in self._fleet.routes.items()],
            backends=[_backend(upstream, now_s) for upstream in self._fleet.upstreams.values()],
        )


def _route(route: LiveRoute, demand: Demand, now_s: float) -> RouteReport:
    return RouteReport(
        name=route.settings.name,
        tiers=[list(tier) for tier in route.settings.tiers],
        queues=_queues(route, now_s),
        demand=demand,
        scaling=route.settings.scaling,
    )


def _queues(route: LiveRoute, now_s: float) -> list[QueueReport]:
    arrivals_s: dict[str, list[float]] = defaultdict(list)
    for job in {attempt.job for station in route.stations() for attempt in station.line.everyone()}:
        arrivals_s[job.labels["priority"]].append(job.ticket.arrived_s)
    rows = sorted(arrivals_s.items(), key=lambda row: (rank(row[0]), row[0]))
    if rest := [at_s for _, times_s in rows[_MAX_PRIORITIES:] for at_s in times_s]:
        rows[_MAX_PRIORITIES:] = [(OTHER_PRIORITIES, rest)]
    return [
        QueueReport(
            priority=priority[:MAX_LABEL_CHARS], waiting=len(times_s), longest_wait_s=now_s - min(times_s)
        )
        for priority, times_s in rows
    ]


def _backend(upstream: Upstream, now_s: float) -> BackendReport:
    # Only illness counts as an outage.
    away = Health.OUT if upstream.outages else Health.RESTING
    return BackendReport(
        name=upstream.name,
        health=away if upstream.recovery else Health.IN,
        slots=upstream.settings.slots,
        active=upstream.active,
        failures_in_a_row=upstream.failures,
        answered_s_ago=now_s - upstream.heard_s if math.isfinite(upstream.heard_s) else None,
    )
