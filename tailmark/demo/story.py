"""What happens to the simulated service, and when. Every month tells the same story, in UTC."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum, auto

from core.time import Period


class Trouble(Enum):
    BATCH_JOB = auto()  # globex floods the fleet with P2 work, and chat waits behind it
    OUTAGE = auto()  # nearly every request fails
    MAINTENANCE = auto()  # announced, and excluded by the contracts
    SLOW_REPLICA = auto()  # one replica generates at less than half its speed
    NOISY_TENANT = auto()  # globex runs over its own quota


@dataclass(frozen=True)
class StagedIncident:
    trouble: Trouble
    period: Period


# Day of the month, start, minutes.
_MONTHLY = (
    (Trouble.NOISY_TENANT, 4, time(11, 0), 120),
    (Trouble.BATCH_JOB, 9, time(13, 30), 180),
    (Trouble.OUTAGE, 12, time(9, 20), 52),
    (Trouble.BATCH_JOB, 17, time(10, 0), 150),
    (Trouble.SLOW_REPLICA, 21, time(15, 0), 240),
)
_WEEKLY_MAINTENANCE = (Trouble.MAINTENANCE, time(2, 0), 30)
_SUNDAY = 6


def incidents_on(day: date) -> list[StagedIncident]:
    planned = [(trouble, start, minutes) for trouble, on, start, minutes in _MONTHLY if on == day.day]
    if day.weekday() == _SUNDAY:
        planned.append(_WEEKLY_MAINTENANCE)
    incidents = []
    for trouble, start, minutes in planned:
        begins = datetime.combine(day, start, UTC)
        incidents.append(StagedIncident(trouble, Period(begins, begins + timedelta(minutes=minutes))))
    return incidents


def opening_incident(opened_at: datetime) -> StagedIncident:
    """A batch job that has ended when the demo opens, so that the first pages have something to show."""
    return StagedIncident(
        Trouble.BATCH_JOB, Period(opened_at - timedelta(minutes=50), opened_at - timedelta(minutes=15))
    )
