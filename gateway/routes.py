"""A route as the gateway runs it: its policy, and the stations in front of its backends."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from core.priorities import rank
from core.selection import labels_match
from gateway.settings import ApiFamily, RouteSettings
from gateway.upstream import Upstream
from routing.forecast import Forecast
from routing.jobs import JobAttempt, RoutedJob
from routing.policy import Policy
from routing.router import Router
from routing.station import QueueRules, Station
from routing.view import Ticket

if TYPE_CHECKING:
    from asyncio import Future

Labels = Mapping[str, str]
# Background work ages like P8, so that it too gets its turn.
_LOWEST_URGENCY = 8


class HeldPrefix(NamedTuple):
    backend: str
    tokens: int


@dataclass(slots=True, eq=False, kw_only=True)
class LiveJob(RoutedJob):
    model: str
    labels: Labels
    protocol: ApiFamily
    # The backends that have failed it, each with the time from which it may be asked again.
    tried: dict[Upstream, float] = field(default_factory=dict)
    attempts_left: int
    # Done when it has a slot or an outcome.
    wake: "Future[None] | None" = None
    # Done when a hedged copy has a slot.
    copied: "Future[None] | None" = None
    # The backend that last read the start of its prompt.
    held_prefix: HeldPrefix | None = None


LiveAttempt = JobAttempt[LiveJob, Upstream]
LiveStation = Station[LiveJob, Upstream]


class LiveRoute:
    def __init__(
        self, settings: RouteSettings, upstreams: Mapping[str, Upstream], top_rank: int, forecast: Forecast
    ) -> None:
        """`top_rank` is that of the most urgent key."""
        self.settings = settings
        self.router = Router(Policy().changed(settings.policy), settings.tuning, id(self), forecast)
        self.tiers = [[upstreams[name] for name in tier] for tier in settings.tiers]
        self.tier_of = {upstream: number for number, tier in enumerate(self.tiers) for upstream in tier}
        self._top_rank = top_rank
        self._rules = QueueRules(
            self.router.reserved_share,
            settings.max_queue,
            settings.queue_timeout.total_seconds(),
            self.router.keeps_headroom,
        )
        # A request's first attempt waits here. These feed only backends that are in.
        self.usual: dict[Upstream, LiveStation] = {}
        for group in self._groups():
            self.usual |= dict.fromkeys(group, self._station(group))
        # For a retry, which must not meet the same backend by chance, and for when every backend is out.
        self.direct = {upstream: self._station([upstream]) for upstream in self.tier_of}

    def stations(self) -> list[LiveStation]:
        return [*dict.fromkeys(self.usual.values()), *self.direct.values()]

    def open_to(self, labels: Labels, protocol: ApiFamily) -> list[list[Upstream]]:
        """The tiers, with only the backends that may serve such a request."""
        tiers = (
            [
                upstream
                for upstream in tier
                if protocol in upstream.settings.protocols and labels_match(labels, upstream.settings.match)
            ]
            for tier in self.tiers
        )
        return [tier for tier in tiers if tier]

    def ticket(self, labels: Labels, key_name: str, arrived_s: float) -> Ticket:
        tuning, below_top = self.settings.tuning, rank(labels["priority"]) - self._top_rank
        favoured = labels_match(labels, tuning.urgent) if tuning.urgent else below_top <= 0
        # Where priority alone does not say who is urgent, the top one needs a level of its own too.
        urgency = below_top + bool(tuning.urgent.keys() - {"priority"})
        urgency = 0 if favoured else min(max(urgency, 1), _LOWEST_URGENCY)
        return Ticket(arrived_s, 0, urgency, favoured, labels.get(tuning.user) or key_name)

    def _groups(self) -> list[list[Upstream]]:
        """Backends can share a queue if whoever may use one may use them all."""
        groups: dict[object, list[Upstream]] = defaultdict(list)
        for upstream, tier in self.tier_of.items():
            alike = tier, str(upstream.settings.match), upstream.settings.protocols
            groups[alike if self.router.shares_queue else upstream].append(upstream)
        return list(groups.values())

    def _station(self, upstreams: list[Upstream]) -> LiveStation:
        return Station(upstreams[0].name, upstreams, self._rules, self.tier_of[upstreams[0]])
