"""The server's latest guidance, for as long as each part of it can be trusted."""

import math
from collections.abc import Sequence

from core.gateway_guidance import BackendAdvice, Guidance
from core.selection import labels_match
from gateway.routes import Labels, LiveRoute
from gateway.upstream import Upstream
from routing.view import Ticket

_STAKES_LAST_S, _LOADS_LAST_S = 60, 15
# An engine whose KV cache is this full must finish a request before it starts another.
_FULL_KV_CACHE = 0.95
_MAX_REMEMBERED = 10_000


class Advice:
    def __init__(self) -> None:
        self.take(Guidance(), -math.inf)

    def take(self, guidance: Guidance, now_s: float) -> None:
        self._guidance, self._taken_s = guidance, now_s
        self._backlogs = {
            name: backlog for name, told in guidance.backends.items() if (backlog := _backlog(told))
        }
        # By a request's labels, as there may be thousands of contracts.
        self._covering: dict[tuple[tuple[str, str], ...], Guidance] = {}

    def mark(self, ticket: Ticket, labels: Labels, route: LiveRoute) -> None:
        """Gives the ticket its first-token target, and its stake."""
        own, tokens = self._own(labels), ticket.input_tokens
        targets_s = (
            target.at_most_s
            for target in own.targets
            if (target.input_tokens_above or -1) < tokens <= (target.input_tokens_at_most or math.inf)
        )
        usual_s = route.settings.tuning.ttft_target.total_seconds()
        ticket.first_token_due_s = ticket.arrived_s + min(targets_s, default=usual_s)
        if route.router.weighs_stakes and ticket.arrived_s - self._taken_s < _STAKES_LAST_S:
            ticket.stake = max((stake.weight for stake in own.stakes), default=0)
            ticket.yields = bool(self._guidance.stakes) and not ticket.stake

    def engine_backlog(self, upstreams: Sequence[Upstream], now_s: float) -> float:
        if not self._backlogs or now_s - self._taken_s > _LOADS_LAST_S:
            return 0
        return min(self._backlogs.get(upstream.name, 0) for upstream in upstreams)

    def _own(self, labels: Labels) -> Guidance:
        key = tuple(labels.items())
        if key not in self._covering:
            if len(self._covering) >= _MAX_REMEMBERED:
                self._covering.clear()
            self._covering[key] = Guidance(
                targets=[each for each in self._guidance.targets if labels_match(labels, each.match)],
                stakes=[each for each in self._guidance.stakes if labels_match(labels, each.match)],
            )
        return self._covering[key]


def _backlog(told: BackendAdvice) -> float:
    waiting = (told.waiting or 0) + ((told.kv_cache_usage or 0) >= _FULL_KV_CACHE)
    return waiting / (told.running or 1)
