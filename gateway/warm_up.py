"""Asks a route's first tier for a token ahead of its busy times, so that no caller meets a cold replica."""

import asyncio
import logging
import math
import time
from datetime import datetime

from core.time import Clock
from gateway.apis import APIS, LEAST_REQUEST_TOKENS
from gateway.fleet import LiveFleet
from gateway.routes import LiveRoute
from gateway.settings import ANY_MODEL
from gateway.upstream import Upstream

log = logging.getLogger(__name__)

# Again and again, as the new replicas come up one by one.
_EVERY_S = 30
_TIMEOUT_S = 120
_MAX_AT_ONCE = 64
_WRONG_API = (400, 404, 405, 422, 501)


class WarmUp:
    def __init__(self, fleet: LiveFleet, clock: Clock) -> None:
        self._fleet, self._clock = fleet, clock
        self._asking: dict[tuple[str, str], asyncio.Task[bool]] = {}
        # By route and backend: whether it has answered ahead of the coming busy time.
        self._answered: dict[tuple[str, str], bool] = {}

    async def run(self) -> None:
        try:
            while True:
                self.start_round()
                await asyncio.sleep(_EVERY_S)
        finally:
            for task in self._asking.values():
                task.cancel()

    def start_round(self) -> list[asyncio.Task[bool]]:
        """Leaves out a backend that is still busy with the last round, and waits for none."""
        now, due = self._clock(), set()
        for key in [key for key, task in self._asking.items() if task.done()]:
            self._answered[key] = self._asking.pop(key).result() or self._answered.get(key, False)
        for name, route in self._fleet.routes.items():
            at_once = min(math.ceil(_coming_replicas(route, now) / len(route.tiers[0])), _MAX_AT_ONCE)
            for upstream in route.tiers[0] if at_once else ():
                model, key = upstream.settings.model or name, (name, upstream.name)
                if model != ANY_MODEL and key not in self._asking:
                    self._asking[key] = asyncio.create_task(_warm(upstream, model, at_once))
                due.add(key)
        for key in self._answered.keys() - due - self._asking.keys():
            if not self._answered.pop(key):
                log.warning("Ahead of a busy time of %s, the backend %s answered no warm-up request", *key)
        return list(self._asking.values())


def _coming_replicas(route: LiveRoute, now: datetime) -> int:
    scaling = route.settings.scaling
    coming = scaling.busy_replicas(now, scaling.warm_up)
    return coming if coming > scaling.busy_replicas(now) else 0


async def _warm(upstream: Upstream, model: str, at_once: int) -> bool:
    """Several at once, so that a balancer in front of several replicas spreads them."""
    return any(await asyncio.gather(*(_ask(upstream, model) for _ in range(at_once))))


async def _ask(upstream: Upstream, model: str) -> bool:
    for api in APIS.values():
        if api.protocol not in upstream.settings.protocols:
            continue
        if quota := upstream.quota:
            if quota.wait_s(LEAST_REQUEST_TOKENS, time.monotonic()):
                return False
            quota.charge(LEAST_REQUEST_TOKENS, time.monotonic())
        body = api.least_body(model)
        status, _ = await upstream.ask("POST", api.path, api.protocol, body, _TIMEOUT_S)
        if status not in _WRONG_API:
            return status == 200
    return False
