"""Describes the gateway's own set-up to planning, so that what is rehearsed is what runs."""

from collections import defaultdict
from collections.abc import Collection

from core.priorities import rank
from core.request import MAX_LABEL_CHARS
from gateway.settings import ANY_MODEL, BackendSettings, GatewaySettings
from planning.fleet import MAX_POOLS, MAX_REPLICAS, Fleet, PoolSettings
from routing.policy import Policy


def gateway_fleet(settings: GatewaySettings, endpoint: str, priorities: Collection[str]) -> Fleet | None:
    """The set-up of the route that takes this endpoint, if there is one."""
    by_name = {route.name: route for route in settings.routes}
    route = by_name.get(endpoint) or by_name.get(ANY_MODEL)
    if route is None:
        return None
    backends = {backend.name: backend for backend in settings.backends}
    groups: dict[tuple[int, str], list[BackendSettings]] = defaultdict(list)
    for tier, names in enumerate(route.tiers):
        for name in names:
            groups[tier, str(backends[name].match)].append(backends[name])
    if len(groups) > MAX_POOLS or sum(map(len, route.tiers)) > MAX_REPLICAS:
        return None
    shares_queue = Policy().changed(route.policy).placement == "shared-queue"
    pools = [
        PoolSettings(
            name=route.name
            if len(groups) == 1
            else "+".join(backend.name for backend in group)[:MAX_LABEL_CHARS],
            match=group[0].match,
            tier=tier,
            backends={backend.name: backend.slots for backend in group},
            max_queue=route.max_queue / (len(group) if shares_queue else 1),
            queue_timeout=route.queue_timeout,
        )
        for (tier, _), group in groups.items()
    ]
    top = settings.top_priority
    urgent = sorted(each for each in priorities if rank(each) <= rank(top)) or [top]
    tuning = route.tuning.model_copy(update={"urgent": route.tuning.urgent or {"priority": tuple(urgent)}})
    return Fleet(pools=tuple(pools), today=route.policy, tuning=tuning)
