"""What a gateway tells the server about itself. Times are ages, so that the two clocks need not agree."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, Field

from gateway.scaling_settings import ScalingSettings
from gateway.settings import Name

REPORT_EVERY_S = 5.0
DEMAND_WINDOW_S = 60

Count = Annotated[int, Field(ge=0, le=10**12)]
Seconds = Annotated[float, Field(ge=0, le=10**9)]


class Health(StrEnum):
    IN = "in"
    # It has refused for lack of capacity, and is left alone for a while.
    RESTING = "resting"
    OUT = "out"


class BackendReport(BaseModel):
    name: Name
    health: Health
    # None if it has no limit.
    slots: Count | None
    active: Count
    failures_in_a_row: Count
    # None if it has answered nobody yet. Being in is then no sign of health.
    answered_s_ago: Seconds | None


class QueueReport(BaseModel):
    priority: Name
    waiting: Count
    longest_wait_s: Seconds


class Demand(BaseModel):
    """Of the requests that needed a backend, whether or not they got one."""

    # The time that the counts cover, up to now.
    window_s: float = Field(DEMAND_WINDOW_S, ge=1, le=DEMAND_WINDOW_S)
    arrivals: Count = 0
    refused: Count = 0
    # The mean time that one needs in a slot of the first tier, as last known.
    answer_s: Seconds | None = None
    # Those that could be held against a P95 target, and those of them that missed it.
    timed: Count = 0
    late: Count = 0
    # Those that the first tier has now.
    running: Count = 0
    # Since one last came or ended. None if there has been none.
    idle_s: Seconds | None = None


class RouteReport(BaseModel):
    name: Name
    tiers: list[Annotated[list[Name], Field(min_length=1)]] = Field(min_length=1)
    # Only the priorities of which some request waits.
    queues: list[QueueReport]
    demand: Demand = Demand()
    scaling: ScalingSettings = ScalingSettings()


class GatewayReport(BaseModel):
    # As in its beats.
    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    # Its host and port.
    name: Name
    started_s_ago: Seconds
    stopped: bool = False
    routes: list[RouteReport] = Field(max_length=1000)
    backends: list[BackendReport] = Field(max_length=1000)
