"""The gateway's routes have their own backends and policies, so a replay takes one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from core.request import Outcome
from core.selection import Match
from planning.fleet import Fleet
from planning.traffic import Traffic


@dataclass(frozen=True)
class Route:
    """Endpoints that have one set-up."""

    endpoints: list[str]

    @property
    def match(self) -> Match:
        return {"endpoint": tuple(self.endpoints)}

    @property
    def name(self) -> str:
        return ", ".join(map(repr, self.endpoints[:3])) + " and more" * (len(self.endpoints) > 3)


def routes_by_trouble(
    traffic: Traffic, fleet_of: Callable[[str], Fleet | None], wanted: Sequence[Match], slow_s: float
) -> list[Route]:
    """Those with requests of the most `wanted` matches first, then by troubled requests, then the busiest."""
    recorded = traffic.recorded
    is_demand = ~recorded.ended(Outcome.CLIENT_ERROR, Outcome.THROTTLED)
    replicas: dict[str, set[str]] = {}
    pairs = zip(traffic.label("endpoint")[is_demand], traffic.label("replica")[is_demand], strict=True)
    for endpoint, replica in sorted(set(pairs)):
        replicas.setdefault(endpoint, set()).update({replica} - {""})
    routes: dict[object, Route] = {}
    for endpoint, hosts in replicas.items():
        fleet = fleet_of(endpoint)
        # A route that is no longer configured is known only by the backends that served it.
        set_up = (
            fleet.model_dump_json(exclude={"pools": {"__all__": {"name"}}}) if fleet else frozenset(hosts)
        )
        if set_up:
            routes.setdefault(set_up, Route([])).endpoints.append(endpoint)
    troubled = recorded.ended(Outcome.REJECTED, Outcome.TIMEOUT)
    troubled |= (recorded.ttft_s > slow_s) | (recorded.e2e_s > traffic.deadline_s)
    matches = [traffic.matching(match) for match in wanted]

    def weight(route: Route) -> tuple[int, int, int]:
        own = traffic.matching(route.match)
        return sum(bool(each[own].any()) for each in matches), troubled[own].sum(), own.sum()

    return sorted(routes.values(), key=weight, reverse=True)
