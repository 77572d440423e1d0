"""A route's `scaling` key."""

from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from core.errors import BadInput
from core.selection import Match
from core.settings import Duration, PositiveDuration, Settings, ZoneName
from core.time import MICROSECOND, Period
from sla.hours import Hours

MAX_REPLICAS = 100_000

Replicas = Annotated[int, Field(ge=1, le=MAX_REPLICAS)]


class BusyTime(Hours):
    replicas: Replicas


class ScalingSettings(Settings):
    # What one replica can serve. Default: what its backend's slots allow.
    requests_per_second: float | None = Field(None, ge=1e-6, le=1e6)
    p95_ttft: PositiveDuration | None = None
    p95_e2e: PositiveDuration | None = None
    # The requests that those two are about.
    match: Match = Field(default_factory=dict)
    # 0 lets an idle route scale to zero.
    min_replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    max_replicas: Replicas | None = None
    scale_down_delay: Duration = timedelta(seconds=300)
    idle_timeout: PositiveDuration = timedelta(hours=1)
    # How long a new replica takes until it serves.
    warm_up: PositiveDuration = Field(timedelta(minutes=5), le=timedelta(hours=12))
    busy_times: tuple[BusyTime, ...] = Field((), max_length=50)
    timezone: ZoneName = "UTC"

    @property
    def has_target(self) -> bool:
        return bool(self.p95_ttft or self.p95_e2e)

    def busy_replicas(self, now: datetime, ahead: timedelta = timedelta(0)) -> int:
        """The most that a busy time asks for, now or within this time from now. 0 if there is none."""
        soon = Period(now, now + ahead + MICROSECOND)
        return max(
            (each.replicas for each in self.busy_times if each.outside(soon, self.timezone) != [soon]),
            default=0,
        )

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        most = self.max_replicas or MAX_REPLICAS
        if self.min_replicas > most:
            raise BadInput("min_replicas is above max_replicas")
        if any(each.replicas > most for each in self.busy_times):
            raise BadInput("a busy time asks for more than max_replicas")
        if self.has_target and not self.max_replicas:
            raise BadInput(
                "a P95 target needs max_replicas, as it may be one that no number of replicas meets"
            )
        if self.match and not self.has_target:
            raise BadInput("match chooses the requests of a P95 target: add p95_ttft or p95_e2e")
        for name in self.match.keys() - {
            "endpoint",
            "priority",
            "tenant",
            "team",
            "feature",
            "request_class",
        }:
            raise BadInput(f"match: the gateway cannot choose by {name}")
        return self
