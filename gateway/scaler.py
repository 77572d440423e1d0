"""Every route's desired replicas, from the gateways' reports. It runs in the server."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import BaseModel

from core.errors import Unavailable
from core.time import Clock
from gateway.replicas import Load, ReplicaCount, RouteScaling
from gateway.roster import RollCall, Roster
from gateway.scaling_settings import ScalingSettings
from gateway.settings import GatewaySettings
from store.ledger import Ledger

# By then a gateway that still had a route would have said so.
_ROUTE_GONE = timedelta(minutes=10)
_NOT_REPORTED = "No gateway reports on this route."


class Scaling(BaseModel):
    routes: dict[str, RouteScaling]


@dataclass
class _Route:
    settings: ScalingSettings
    # Of the first tier.
    backends: int
    # When a configuration last had it.
    listed_at: datetime
    count: ReplicaCount


class Scaler:
    """Safe to share between threads. The ledger is written only when a number changes."""

    def __init__(
        self, roster: Roster, ledger: Ledger, clock: Clock, settings: Callable[[], GatewaySettings]
    ) -> None:
        self._roster, self._ledger, self._clock, self._settings = roster, ledger, clock, settings
        self._lock = threading.Lock()
        self._routes: dict[str, _Route] = {}
        self._saved: dict[str, int] | None = None

    def decide(self) -> Scaling:
        """To be called after each report too, as the delays rest on an unbroken watch."""
        with self._lock:
            call, now = self._roster.roll_call(), self._clock()
            if self._saved is None:
                self._restore(now)
            self._list_routes(call, now)
            loads = self._loads(call)
            answers = {
                name: route.count.decide(
                    route.settings,
                    route.backends,
                    loads.get(name),
                    call.gaps or ([] if name in loads else [_NOT_REPORTED]),
                    now,
                )
                for name, route in sorted(self._routes.items())
            }
            self._save({name: each.desired_replicas for name, each in answers.items()})
            return Scaling(routes=answers)

    def _list_routes(self, call: RollCall, now: datetime) -> None:
        """A gateway may have a configuration of its own. That of the last to start is believed."""
        gateways = sorted([*call.silent.values(), *call.reporting.values()], key=lambda each: each.started_at)
        listed = {route.name: (route.scaling, len(route.tiers[0])) for route in self._settings().routes}
        for each in gateways:
            listed |= {route.name: (route.scaling, len(route.tiers[0])) for route in each.report.routes}
        for name, (settings, backends) in listed.items():
            count = self._routes[name].count if name in self._routes else ReplicaCount(backends, now)
            self._routes[name] = _Route(settings, backends, now, count)
        for name, route in list(self._routes.items()):
            if call.gaps:
                route.listed_at = now
            elif now - route.listed_at > _ROUTE_GONE:
                del self._routes[name]

    def _loads(self, call: RollCall) -> dict[str, Load]:
        loads: dict[str, Load] = {}
        for heard in call.reporting.values():
            slots = {backend.name: backend.slots for backend in heard.report.backends}
            for route in heard.report.routes:
                loads.setdefault(route.name, Load()).add(route, [slots.get(name) for name in route.tiers[0]])
                if route.demand.arrivals or route.demand.idle_s is not None:
                    idle = timedelta(seconds=route.demand.idle_s or 0)
                    self._routes[route.name].count.note_traffic(heard.at - idle)
        return loads

    def _restore(self, now: datetime) -> None:
        with self._ledger.transaction() as db:
            self._saved = dict(db.execute("SELECT route, replicas FROM desired_replicas").fetchall())
        # Until a configuration names the route again, there is nothing to do but to hold its number.
        unbounded = ScalingSettings(min_replicas=0)
        for name, replicas in self._saved.items():
            self._routes[name] = _Route(unbounded, replicas, now, ReplicaCount(replicas, now))

    def _save(self, desired: dict[str, int]) -> None:
        if desired != self._saved:
            # A full disk must not stop the answer. The next call tries again.
            with suppress(Unavailable):
                with self._ledger.transaction() as db:
                    db.execute("DELETE FROM desired_replicas")
                    db.executemany("INSERT INTO desired_replicas VALUES (?, ?)", desired.items())
                self._saved = desired
