"""Each route's caches. They outlive a reload that leaves the route's `cache` key as it was."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from gateway.apis import Refused
from gateway.cache.answers import KeptAnswers
from gateway.cache.flights import Flights
from gateway.cache.keys import Owners
from gateway.cache.prefixes import PrefixIndex
from gateway.cache.settings import CacheSettings
from gateway.cache.templates import Template
from gateway.settings import MB, GatewaySettings

if TYPE_CHECKING:
    from gateway.cache.semantic import SemanticSearch


class RouteCache:
    def __init__(self, settings: CacheSettings, clock: Callable[[], float]) -> None:
        self.settings, self.clock = settings, clock
        self.answers = KeptAnswers(settings.max_mb * MB, settings.keeps_answers_s)
        self.flights = Flights(self.answers.max_bytes, self.answers.largest_bytes)
        self.prefixes = PrefixIndex()
        self.templates = {name: Template(each) for name, each in settings.templates.items()}
        self.semantic: SemanticSearch | None = None
        if settings.semantic:
            # Only here, as it loads numpy.
            from gateway.cache import semantic

            self.semantic = semantic.SemanticSearch(settings.semantic, clock)


@dataclass(frozen=True)
class Caches:
    """For one version of the settings."""

    routes: dict[str, RouteCache]
    owners: Owners
    # Says how old an answer is.
    clock: Callable[[], float]

    @classmethod
    def empty(cls, clock: Callable[[], float] = time.monotonic) -> Self:
        return cls({}, Owners(()), clock)

    def under(self, settings: GatewaySettings) -> "Caches":
        routes = {}
        for route in settings.routes:
            if (old := self.routes.get(route.name)) and old.settings == route.cache:
                routes[route.name] = old
            elif route.cache.is_on:
                routes[route.name] = RouteCache(route.cache, self.clock)
        return Caches(routes, Owners(settings.keys), self.clock)

    def template(self, route_name: str, name: str) -> Template:
        templates = self.routes[route_name].templates if route_name in self.routes else {}
        if name not in templates:
            raise Refused(400, "template_not_found", "this route has no template of that name")
        return templates[name]
