"""How many replicas one route should have. It is handed the time and the load, and does no I/O."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from core import wording
from gateway.reports import DEMAND_WINDOW_S, REPORT_EVERY_S, RouteReport
from gateway.roster import STALE
from gateway.scaling_settings import MAX_REPLICAS, ScalingSettings

_WINDOW = timedelta(seconds=DEMAND_WINDOW_S)
# A shorter time gives no rate, and the first requests after a start must not read as a flood.
_SHORTEST_WINDOW_S = 10
_REPORT = timedelta(seconds=REPORT_EVERY_S)
# Those who wait are to be served within this time, beside the new arrivals.
_DRAIN_S = 60
# The rest is for bursts.
_SLOTS_FILLED = 0.75
# For each that runs. A queue behind backends that have never answered may tell only that they hang.
_MOST_QUEUED = 3
# Fewer requests than this have no P95.
_MIN_TIMED = 20
_LATE_PERCENT = 5


class _Need(NamedTuple):
    replicas: int
    # The sum that gives the number.
    reason: str


@dataclass
class Load:
    """One route's, added up over the gateways that are reporting."""

    per_s: float = 0
    waiting: int = 0
    running: int = 0
    refused: int = 0
    timed: int = 0
    late: int = 0
    # Whether some gateway has counted for too short a time to give a rate.
    is_early: bool = False
    # Whether requests come, and no answer has ever told how much work they are.
    is_untimed: bool = False
    # For each first tier, what each of its gateways needs. None if some backend has no limit on its slots.
    needs: dict[frozenset[str], list[_Need]] | None = field(default_factory=dict)

    def add(self, route: RouteReport, slots: Sequence[int | None]) -> None:
        """`slots` are those that this gateway may use on each backend of the first tier."""
        demand, waiting = route.demand, sum(queue.waiting for queue in route.queues)
        per_s = demand.arrivals / max(demand.window_s, _SHORTEST_WINDOW_S)
        self.is_early |= demand.window_s < _SHORTEST_WINDOW_S
        self.per_s += per_s
        self.waiting += waiting
        self.running += demand.running
        self.refused += demand.refused
        self.timed += demand.timed
        self.late += demand.late
        if self.needs is None or not all(slots):
            self.needs = None
        else:
            self.is_untimed |= bool(per_s) and demand.answer_s is None
            need = _need_by_slots(route, per_s, waiting, fmean(filter(None, slots)))
            self.needs.setdefault(frozenset(route.tiers[0]), []).append(need)

    @property
    def is_idle(self) -> bool:
        return not (self.per_s or self.waiting or self.running)


class RouteScaling(BaseModel):
    desired_replicas: int
    # Each step that led to the number, in order.
    reasons: list[str]
    # Whether it may not fall for now, because the load is not known, or has not been for long.
    held: bool
    # These are null when no gateway reports on the route, and the rate also just after one has started.
    requests_per_second: float | None = None
    waiting: int | None = None
    refused_last_minute: int | None = None
    # Of the last minute's requests, those that missed a P95 target.
    late_share: float | None = None


class ReplicaCount:
    def __init__(self, desired: int, now: datetime) -> None:
        """`desired` is the number that was last asked for, before a restart."""
        self.desired = desired
        # The numbers that were wanted lately, each lower and later than the one before.
        self._wanted: deque[tuple[datetime, int]] = deque()
        self._blind_at = self._decided_at = self._busy_at = now
        # Added to what the load asks for, because a P95 target was missed.
        self._extra = 0
        self._raised_at: datetime | None = None
        self._calm_since = now

    def note_traffic(self, at: datetime) -> None:
        self._busy_at = max(self._busy_at, at)

    def decide(
        self, settings: ScalingSettings, backends: int, load: Load | None, gaps: Sequence[str], now: datetime
    ) -> RouteScaling:
        """`backends` are those of the first tier, and `gaps` say why `load` may not be all."""
        reasons = list(gaps)
        if load and load.is_untimed and not settings.requests_per_second:
            reasons.append("The first tier has given no answer to time.")
        if reasons or not load or now - self._decided_at > STALE:
            self._blind_at = now
        self._decided_at = now
        if load and (load.waiting or load.running):
            self._busy_at = now
        wanted = self._for_traffic(settings, backends, load, now, reasons) if load else 0
        if (busy := settings.busy_replicas(now, settings.warm_up)) > wanted:
            wanted = busy
            reasons.append(f"A busy time asks for {busy}.")
        wanted, held = self._not_too_soon(settings, wanted, now, reasons)
        self.desired = min(max(wanted, settings.min_replicas), settings.max_replicas or MAX_REPLICAS)
        if self.desired != wanted:
            reasons.append(f"The {'minimum' if self.desired > wanted else 'maximum'} is {self.desired}.")
        answer = RouteScaling(desired_replicas=self.desired, reasons=reasons, held=held)
        if load:
            answer.requests_per_second, answer.waiting = None if load.is_early else load.per_s, load.waiting
            answer.refused_last_minute = load.refused
            answer.late_share = load.late / load.timed if load.timed else None
        return answer

    def _for_traffic(
        self, settings: ScalingSettings, backends: int, load: Load, now: datetime, reasons: list[str]
    ) -> int:
        may_sleep = not settings.min_replicas
        # The scale-down delay then takes the rest of the idle time, and runs from the report before this.
        is_due = (
            now - self._busy_at >= max(settings.idle_timeout - settings.scale_down_delay, _REPORT) + _REPORT
        )
        if may_sleep and (is_due or (load.is_idle and not self.desired)):
            self._extra = 0
            reasons.append("The route is idle, and may scale to zero.")
            return 0
        wanted = _for_load(settings, backends, load, reasons)
        if not wanted and may_sleep:
            reasons.append(
                f"One stays until the route has been idle for {wording.length(settings.idle_timeout)}."
            )
        wanted = max(wanted, int(may_sleep))
        return wanted + self._for_targets(settings, load, wanted, now, reasons)

    def _for_targets(
        self, settings: ScalingSettings, load: Load, base: int, now: datetime, reasons: list[str]
    ) -> int:
        """Nothing tells how many replicas a target needs, so this tries more, and later fewer."""
        if not settings.has_target:
            self._extra = 0
            return 0
        is_missed = load.timed >= _MIN_TIMED and 100 * load.late > _LATE_PERCENT * load.timed
        if is_missed:
            self._calm_since = now
            reasons.append(f"{load.late:,} of {load.timed:,} requests missed the P95 target.")
            # The last step shows only once its replicas have served for a whole window.
            if not self._raised_at or now - self._raised_at >= settings.warm_up + _WINDOW:
                self._raised_at = now
                present = max(self.desired, base + self._extra)
                self._extra = present + math.ceil(present / 4) - base
        elif now - max(self._calm_since, self._blind_at) >= max(settings.scale_down_delay, _WINDOW):
            self._calm_since = now
            self._extra = 0 if load.is_idle else self._extra - math.ceil(self._extra / 4)
        self._extra = max(0, min(self._extra, (settings.max_replicas or MAX_REPLICAS) - base))
        if self._extra:
            reasons.append(f"The P95 target adds {self._extra}.")
        return self._extra

    def _not_too_soon(
        self, settings: ScalingSettings, wanted: int, now: datetime, reasons: list[str]
    ) -> tuple[int, bool]:
        recent = self._wanted
        while recent and recent[-1][1] <= wanted:
            recent.pop()
        recent.append((now, wanted))
        while recent[0][1] > wanted and now - recent[0][0] >= settings.scale_down_delay:
            recent.popleft()
        held = now - self._blind_at < max(settings.scale_down_delay, _WINDOW)
        if held and self.desired > recent[0][1]:
            wait = wording.length(max(settings.scale_down_delay, _WINDOW))
            reasons.append(f"It stays at {self.desired} until the whole load has been known for {wait}.")
            return self.desired, held
        if recent[0][1] > wanted:
            delay = wording.length(settings.scale_down_delay)
            reasons.append(f"It stays at {recent[0][1]}, which was needed within the last {delay}.")
        return recent[0][1], held


def _for_load(settings: ScalingSettings, backends: int, load: Load, reasons: list[str]) -> int:
    if each_per_s := settings.requests_per_second:
        replicas = _whole((load.per_s + load.waiting / _DRAIN_S) / each_per_s)
        verdict = (
            f"need {wording.count(replicas, 'replica')}, at {wording.exact(each_per_s)} a second for each."
        )
        needs = [_Need(replicas, f"{_traffic(load.per_s, load.waiting)} {verdict}")]
    elif load.needs:
        needs = list(map(_of_busiest, load.needs.values()))
    else:
        reasons.append(
            f"The first tier has {wording.count(backends, 'backend')}. To follow the load, give them slots, "
            "or set scaling.requests_per_second."
        )
        return backends
    if load.is_early and load.per_s:
        reasons.append(f"A gateway has just started, so its requests are spread over {_SHORTEST_WINDOW_S} s.")
    reasons.extend(need.reason for need in needs)
    if not (replicas := sum(need.replicas for need in needs)) and not load.is_idle:
        reasons.append("A route with requests needs at least 1.")
        return 1
    return replicas


def _need_by_slots(route: RouteReport, per_s: float, waiting: int, slots: float) -> _Need:
    """The larger of what the last minute asks for, and what is there now."""
    demand, of_slots = route.demand, wording.count(slots, "slot")
    # If no answer tells how long one takes, a queue weighs by how long it has stood.
    stood = sum(queue.waiting * min(1, queue.longest_wait_s / _DRAIN_S) for queue in route.queues)
    queued = 0 if demand.answer_s else min(int(stood), _MOST_QUEUED * demand.running)
    # One moment may be a burst, so it gets no room for further bursts.
    at_present = _whole((demand.running + queued) / slots)
    if answer_s := demand.answer_s:
        # Little's law. A request that got no slot is taken to need one for as long as the others did.
        in_use = (per_s + waiting / _DRAIN_S) * answer_s
        if (replicas := _whole(in_use / slots / _SLOTS_FILLED)) >= at_present:
            return _Need(
                replicas,
                f"{_traffic(per_s, waiting)} at {wording.count(answer_s, 'second')} each fill "
                f"{wording.count(in_use, 'slot')}. That needs {wording.count(replicas, 'replica')} of "
                f"{of_slots}, filled to {_SLOTS_FILLED:.0%} at most.",
            )
    queue = f", and the queue counts as {queued:,} more" if queued else ""
    return _Need(
        at_present,
        f"The first tier has {wording.count(demand.running, 'request')} now{queue}. "
        f"That needs {wording.count(at_present, 'replica')} of {of_slots}.",
    )


def _of_busiest(needs: Sequence[_Need]) -> _Need:
    """Gateways that share backends cannot lend each other slots."""
    most = max(needs, key=lambda need: need.replicas)
    return most._replace(reason=f"The busiest gateway decides. {most.reason}") if needs[1:] else most


def _traffic(per_s: float, waiting: int) -> str:
    """Two decimals tell a minute's counts apart, so the sum can be checked."""
    rate = wording.exact(round(per_s, 2))
    arriving = f"{rate} request{'' if rate == '1' else 's'} a second"
    extra = wording.exact(round(waiting / _DRAIN_S, 2))
    return f"{arriving}, and {extra} more for the {waiting:,} waiting," if waiting else arriving


def _whole(replicas: float) -> int:
    """Rounded first, so that 0.3 requests a second at 0.1 for each do not need four."""
    return math.ceil(round(replicas, 9))
