import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.cache.caches import Caches
from tests.support.outside import missing
from tests.support.processes import eventually


@dataclass
class CacheClock:
    now_s: float = 0

    def __call__(self):
        return self.now_s


@pytest.fixture
def cached(serve):
    """A gateway whose route has these caches, on a clock that the test moves."""

    def start(*tiers, cache=None, **more):
        gateway = serve(*tiers, cache=cache or {"exact": "10m"}, **more)
        shared = gateway.gateway.shared
        gateway.clock = CacheClock()
        shared.caches = Caches.empty(gateway.clock).under(shared.settings)
        gateway.cache = shared.caches.routes["chat"]
        started.append(gateway)
        return gateway

    async def cancel(tasks):
        """As the end of the gateway's process does."""
        await asyncio.gather(*[task for task in list(tasks) if task.cancel()], return_exceptions=True)

    started = []
    yield start
    for gateway in started:
        gateway.stop()
        if gateway.cache.semantic:
            gateway.run(cancel(gateway.cache.semantic._under_way))
        assert (gateway.cache.flights.size_bytes, gateway.cache.flights.joinable) == (0, {})


@pytest.fixture
def model_folder():
    return Path(os.environ.get("TAILMARK_EMBEDDING_MODEL") or missing("TAILMARK_EMBEDDING_MODEL is not set"))


@pytest.fixture
def follow():
    """Asks from another thread, and returns once the request has joined another."""

    def start(gateway, *arguments, **options):
        def followers():
            return sum(flight.followers for flight in list(gateway.cache.flights.joinable.values()))

        before = followers()
        future = gateway._threads.submit(gateway.ask, *arguments, **options)
        eventually(lambda: followers() > before)
        return future

    return start
