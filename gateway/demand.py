"""Counts what each route is asked for, and how it copes, over the last minute."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from core.request import Outcome
from core.selection import labels_match
from gateway.record import RequestRecord
from gateway.reports import DEMAND_WINDOW_S, Demand
from gateway.routes import LiveRoute
from gateway.scaling_settings import ScalingSettings

# Beyond this, a timeout tells of a backend that hangs, and not of the work.
_MOST_RAISED = 2


@dataclass
class _Tally:
    # By the whole second.
    seconds: deque[tuple[int, dict[str, float]]] = field(default_factory=deque)
    last_busy_s: float | None = None
    # Of the last minute that had answers.
    _answer_s: float | None = None

    def add(self, now_s: float, **amounts: float) -> None:
        if not self.seconds or self.seconds[-1][0] != int(now_s):
            self.seconds.append((int(now_s), {}))
            self._expire(now_s)
        sums = self.seconds[-1][1]
        for name, amount in amounts.items():
            sums[name] = sums.get(name, 0) + amount
        self.last_busy_s = now_s

    def sums(self, now_s: float) -> dict[str, float]:
        self._expire(now_s)
        names = {name for _, sums in self.seconds for name in sums}
        return {name: sum(sums.get(name, 0) for _, sums in self.seconds) for name in names}

    def answer_s(self, sums: dict[str, float]) -> float | None:
        """Attempts that timed out would have taken longer still, so they can only raise it."""
        served, slot_s = sums.get("served", 0), sums.get("slot_s", 0)
        if served:
            self._answer_s = slot_s / served
        if self._answer_s and (cut := sums.get("cut")):
            with_cut_s = (slot_s + sums["cut_s"]) / (served + cut)
            return min(max(self._answer_s, with_cut_s), _MOST_RAISED * self._answer_s)
        return self._answer_s

    def _expire(self, now_s: float) -> None:
        while self.seconds and self.seconds[0][0] <= now_s - DEMAND_WINDOW_S:
            self.seconds.popleft()


class DemandMeter:
    def __init__(self, route_for: Callable[[str], LiveRoute | None], now_s: Callable[[], float]) -> None:
        self._route_for, self._now_s = route_for, now_s
        self._started_s = now_s()
        self._tallies: dict[str, _Tally] = {}
        self._open: set[RequestRecord] = set()

    def arrived(self, model: str) -> None:
        """For a request that needs a backend: no cached answer, and none over its key's limit."""
        if route := self._route_for(model):
            self._tally(route.settings.name).add(self._now_s(), arrivals=1)

    @contextmanager
    def watching(self, record: RequestRecord) -> Iterator[None]:
        self._open.add(record)
        try:
            yield
        finally:
            self._open.remove(record)
            if route := self._route_of(record):
                self._ended(record, route)

    def read(self, routes: list[str]) -> dict[str, Demand]:
        now_s = self._now_s()
        self._tallies = {name: self._tally(name) for name in routes}
        in_first_tier = (each for each in self._open if each.attempts and not each.attempts[-1].tier)
        started = map(self._route_of, in_first_tier)
        running = Counter(route.settings.name for route in started if route)
        return {name: self._demand(tally, running[name], now_s) for name, tally in self._tallies.items()}

    def _demand(self, tally: _Tally, running: int, now_s: float) -> Demand:
        sums = tally.sums(now_s)
        others = {
            "answer_s": tally.answer_s(sums),
            "window_s": min(max(now_s - self._started_s, 1), DEMAND_WINDOW_S),
            "running": running,
            "idle_s": None if tally.last_busy_s is None else now_s - tally.last_busy_s,
        }
        return Demand.model_validate(sums | others)

    def _ended(self, record: RequestRecord, route: LiveRoute) -> None:
        now_s, tally = self._now_s(), self._tally(route.settings.name)
        last = record.attempts[-1] if record.attempts else None
        if record.error_name == "queue_full" and record.queue_wait_s is None:
            # Refused for lack of memory, before it could arrive.
            tally.add(now_s, arrivals=1)
        elif not last and not record.queue_wait_s and record.outcome is not Outcome.REJECTED:
            return
        tally.add(now_s, refused=record.outcome is Outcome.REJECTED)
        for attempt in record.attempts:
            outcome, exchange = attempt.outcome or record.outcome, attempt.exchange
            if not attempt.tier and outcome is Outcome.OK:
                tally.add(now_s, served=1, slot_s=now_s - exchange.started_s)
            elif not attempt.tier and outcome is Outcome.TIMEOUT:
                tally.add(now_s, cut=1, cut_s=(exchange.ended_s or now_s) - exchange.started_s)
        if (is_late := _is_late(record, route.settings.scaling, now_s)) is not None:
            tally.add(now_s, timed=1, late=is_late)

    def _route_of(self, record: RequestRecord) -> LiveRoute | None:
        return self._route_for(record.labels["endpoint"]) if "endpoint" in record.labels else None

    def _tally(self, route: str) -> _Tally:
        return self._tallies.get(route) or self._tallies.setdefault(route, _Tally())


def _is_late(record: RequestRecord, settings: ScalingSettings, now_s: float) -> bool | None:
    """None if the request says nothing about the targets. Shedding load must not pass for speed."""
    if not settings.has_target or not labels_match(record.labels, settings.match):
        return None
    if record.outcome in (Outcome.REJECTED, Outcome.TIMEOUT):
        return True
    first_token_s = record.attempts[-1].exchange.answer.first_token_s if record.attempts else None
    waits: list[tuple[timedelta | None, float, bool]] = [
        (settings.p95_ttft if record.streamed else None, first_token_s or now_s, first_token_s is not None),
        (settings.p95_e2e, now_s, record.outcome is Outcome.OK),
    ]
    judged = [
        (at_s - record.arrived_s > target.total_seconds(), came) for target, at_s, came in waits if target
    ]
    if any(is_over for is_over, _ in judged):
        return True
    return False if judged and all(came for _, came in judged) else None
