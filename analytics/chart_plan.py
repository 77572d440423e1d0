"""How a chart is answered: from the requests when they are few, else from the roll-ups, and in what steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from analytics.facts import Cover, Facet, facet_for, is_attempts
from analytics.figures import ATTEMPT_LABELS
from analytics.rollups import GRAINS, find_cover, holds_more_than
from core.errors import BadInput
from core.selection import Selection
from core.time import Period, epoch_us, floor_time, parse_duration
from store.clickhouse import Store

MAX_POINTS = 100
_MIN_POINTS = 12
_STEPS = [
    *map(parse_duration, ("10s", "30s", "1m", "2m", "5m", "10m", "15m", "1h", "2h", "3h", "12h")),
    *map(parse_duration, ("1d", "2d", "1w", "4w", "13w", "52w")),
]
# With more spans than this to scan, a series takes a longer step if that lets it use roll-ups.
_SCAN_LIMIT = 2_000_000


@dataclass(frozen=True)
class Question:
    """`selection` has both a start and an end."""

    selection: Selection
    by: Sequence[str] = ()
    measures: Sequence[str] = ()
    over_time: bool = False
    max_groups: int = 8
    # HOPS or ATTEMPTS, to count those instead of requests.
    facet: Facet | None = None
    # Also show the smaller groups that fare much worse than the others.
    outliers: bool = False
    min_step: timedelta = timedelta(0)

    @property
    def period(self) -> Period:
        assert self.selection.start and self.selection.end
        return Period(self.selection.start, self.selection.end)


@dataclass(frozen=True)
class Plan:
    facet: Facet
    cover: Cover
    step: timedelta | None

    @property
    def exact(self) -> bool:
        return not self.cover.tiles


def plan_chart(store: Store, question: Question, exact_up_to: int | None) -> Plan:
    period = question.period
    labels = {*question.by, *(name for match in question.selection.matches for name in match)}
    facet = facet_for(labels, question.measures, question.facet)
    needed = (*question.by, "layer", "outcome", "status", *(ATTEMPT_LABELS if is_attempts(facet) else ()))
    facet = replace(facet, labels=list(dict.fromkeys(needed)), measures=question.measures, worst=())
    step = max(step_for(period), question.min_step) if question.over_time else None
    if exact_up_to is None or not facet.name or not holds_more_than(store, [period], exact_up_to):
        return Plan(facet, Cover([], [period]), step)
    if step is None:
        return Plan(facet, find_cover(store, [period], GRAINS), None)
    plans = []
    for longer in (step, *(grain for grain in GRAINS if step < grain <= period.length / _MIN_POINTS)):
        cover = find_cover(store, [period], [grain for grain in GRAINS if not longer % grain])
        plans.append(Plan(facet, cover, longer))
        if not holds_more_than(store, cover.gaps, max(exact_up_to, _SCAN_LIMIT)):
            return plans[-1]
    return next((plan for plan in plans if plan.cover.tiles), plans[0])


def step_for(period: Period) -> timedelta:
    for step in _STEPS:
        if period.length / step <= MAX_POINTS:
            return step
    raise BadInput(f"a chart cannot span more than {MAX_POINTS} years")


def intervals_of(period: Period, step: timedelta | None) -> dict[int, Period]:
    """By their bucket's start in microseconds, each cut to the period."""
    intervals = {}
    if step:
        start = floor_time(period.start, step)
        while start < period.end:
            intervals[epoch_us(start)] = Period(max(start, period.start), min(start + step, period.end))
            start += step
    return intervals
