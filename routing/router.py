"""One policy's parts, put together."""

import math
from collections.abc import Sequence

from routing.forecast import Forecast
from routing.order import DEFERRED, FairPriority, FairWithinPriority, FirstComeFirstServed, Priority
from routing.placement import (
    DeadlineAware,
    LatencyAware,
    LeastLoaded,
    Placement,
    Random,
    RoundRobin,
)
from routing.policy import Policy, Tuning
from routing.view import Backend, Place, Ticket


class Router:
    def __init__(self, policy: Policy, tuning: Tuning, seed: int) -> None:
        orders = {
            "fcfs": FirstComeFirstServed(),
            "priority": Priority(),
            "aging": Priority(tuning.aging.total_seconds()),
            "fair": FairPriority(),
            "priority+fair": FairWithinPriority(Priority()),
            "aging+fair": FairWithinPriority(Priority(tuning.aging.total_seconds())),
        }
        placements: dict[str, Placement] = {
            "shared-queue": LeastLoaded(),
            "round-robin": RoundRobin(),
            "random": Random(seed),
            "least-loaded": LeastLoaded(),
            "latency-aware": LatencyAware(),
            "deadline-aware": DeadlineAware(tuning.margin.total_seconds()),
            "deadline-defer": DeadlineAware(tuning.margin.total_seconds()),
        }
        self.order = orders[policy.order]
        self.forecast = Forecast()
        self.shares_queue = policy.placement == "shared-queue"
        self.preempts = "preempt" in policy.extras
        self.falls_back = "fallback" in policy.extras
        self.reserved_share = tuning.reserved_share if policy.extras & {"reserve", "headroom"} else 0.0
        self.keeps_headroom = "headroom" in policy.extras
        self.hedges = "hedge" in policy.extras
        self.hedge_after_s = tuning.hedge_after.total_seconds() if "hedge" in policy.extras else None
        self._placement = placements[policy.placement]
        self.by_load = isinstance(self._placement, LeastLoaded)
        self._rejects = policy.placement == "deadline-aware"
        self._defers = policy.placement == "deadline-defer"
        # A placement that predicts says for itself when a tier will not do.
        predicts = isinstance(self._placement, LatencyAware | DeadlineAware)
        self.uses_forecast = predicts or self.falls_back
        self._patience_s = math.inf if predicts else tuning.fallback_after.total_seconds()

    def route(
        self, ticket: Ticket, place: Place, tiers: Sequence[Sequence[Backend]], now_s: float, error: float = 1
    ) -> tuple[Backend, Place] | None:
        """Where the request goes, or None to reject it. Every prediction is multiplied by `error`."""
        if not self.uses_forecast and len(tiers[0]) == 1:
            return tiers[0][0], place
        predict = self.forecast.predictor(ticket, place.level, error)
        choices = []
        for backends in tiers:
            # With every replica down, the request waits for one.
            reachable = [backend for backend in backends if backend.slots] or backends
            backend, feasible = self._placement.choose(ticket, reachable, predict, now_s)
            if feasible and (len(tiers) == 1 or predict(backend).queue_s <= self._patience_s):
                return backend, place
            choices.append(backend)
        if self._rejects:
            return None
        if self._defers:
            return choices[0], DEFERRED
        return min(choices, key=lambda backend: predict(backend).first_token_s), place

    def hedge(self, first: Backend, tiers: Sequence[Sequence[Backend]]) -> Backend | None:
        """Where a second copy goes: anywhere but the replica that has the first."""
        elsewhere = (
            backend
            for backends in tiers
            for backend in backends
            if backend.replicas > (backend.name == first.name)
        )
        return min(elsewhere, key=Backend.load, default=None)
