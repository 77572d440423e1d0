"""Which groups waited too long for their turn or got none, and which had too few requests to tell."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import BaseModel

from analytics.figures import Chart, Figures, Group
from core.request import Measure, Outcome

# Fewer requests than this in an interval say nothing about starvation.
MIN_REQUESTS = 10
# The group that starves is often the small one, and a short range's intervals would never hold enough of it.
MIN_INTERVAL = timedelta(minutes=5)


class Starved(BaseModel):
    key: dict[str, str | None]
    other: bool
    intervals: int
    intervals_with_requests: int
    requests: int
    first_at: datetime
    last_at: datetime
    worst_wait_ms: float | None
    worst_unserved_share: float


class Unjudged(BaseModel):
    key: dict[str, str | None]
    other: bool


class Starvation(BaseModel):
    exact: bool
    step_s: int | None
    wait_ms: float
    unserved_share: float
    min_requests: int = MIN_REQUESTS
    groups: list[Starved]
    # Not found starved, but intervals with too few queue waits hold most of their requests, or look bad.
    unjudged: list[Unjudged]


@dataclass(frozen=True)
class _Limits:
    wait_ms: float
    unserved_share: float

    def starves(self, point: Figures, min_requests: int = MIN_REQUESTS) -> bool:
        return point.requests >= min_requests and (
            (_waited(point, min_requests) or 0) > self.wait_ms or _unserved(point) > self.unserved_share
        )


def find_starved(chart: Chart, wait: timedelta, unserved_share: float) -> Starvation:
    """The groups that, in some interval, waited too long in the queue or too often got no turn at all."""
    limits = _Limits(wait / timedelta(milliseconds=1), unserved_share)
    groups, unjudged = [], []
    for group in chart.groups:
        points = {at: point for at, point in zip(chart.times, group.points, strict=True) if point}
        thin = [point for point in points.values() if _waited(point) is None]
        is_mostly_thin = 2 * sum(point.requests for point in thin) > group.figures.requests
        if starved := {at: point for at, point in points.items() if limits.starves(point)}:
            groups.append(_starved(group, starved, len(points)))
        elif is_mostly_thin or any(limits.starves(point, min_requests=1) for point in thin):
            unjudged.append(Unjudged(key=group.key, other=group.other))
    return Starvation(
        exact=chart.exact,
        step_s=chart.step_s,
        wait_ms=limits.wait_ms,
        unserved_share=unserved_share,
        groups=sorted(groups, key=lambda group: group.intervals, reverse=True),
        unjudged=unjudged,
    )


def _starved(group: Group, points: dict[datetime, Figures], intervals_with_requests: int) -> Starved:
    return Starved(
        key=group.key,
        other=group.other,
        intervals=len(points),
        intervals_with_requests=intervals_with_requests,
        requests=sum(point.requests for point in points.values()),
        first_at=min(points),
        last_at=max(points),
        worst_wait_ms=max(filter(None, map(_waited, points.values())), default=None),
        worst_unserved_share=max(map(_unserved, points.values())),
    )


def _waited(point: Figures, min_requests: int = MIN_REQUESTS) -> float | None:
    measure = point.measures[Measure.QUEUE_WAIT]
    return measure.p95 if measure.count >= min_requests else None


def _unserved(point: Figures) -> float:
    return sum(point.outcomes.get(each, 0) for each in (Outcome.REJECTED, Outcome.TIMEOUT)) / point.requests
