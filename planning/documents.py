"""The questions that planning is asked over HTTP, and its answers."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from core.selection import Match
from core.settings import Duration, PositiveDuration, Settings
from core.time import Period
from planning.fidelity import Fidelity
from planning.figures import Breakdown, ReplayPercentiles
from planning.fleet import MAX_REPLICAS, Fleet, PoolSettings, Price
from planning.sizing import Size, Sizing
from planning.verdicts import ObjectiveVerdict
from routing.policy import Tuning


class ReplayQuestion(Settings):
    # Default: the configuration's.
    fleet: Fleet | None = None
    # Default: every contract that covers some of the requests.
    contracts: tuple[str, ...] = Field((), max_length=25)
    # Each is a change to today's policy, such as `priority+least-loaded`. Default: all that could matter.
    policies: tuple[str, ...] = Field((), max_length=25)
    urgent: Match = Field(default_factory=dict)
    # For the requests that have none.
    deadline: PositiveDuration | None = None
    # The pool that `replicas` and the search for the fewest replicas resize. Default: the busiest.
    pool: str | None = None
    replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    # An hour of one replica, in primary pools that give no price.
    replica_cost: Price | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    prediction_error: float = Field(0, ge=0, le=2)
    stale: Duration = timedelta(0)
    # Such as `3x10m`.
    burst: str | None = Field(None, max_length=100)


class SizeQuestion(Settings):
    # Without it, only the replay is run.
    sizing: Sizing | None = None
    # Such as `30x10h,5x14h`. Default: the recorded load.
    load: str | None = Field(None, max_length=20_000)
    # What may go to spot replicas: a share of all requests, or else the recorded ones that match.
    batch_share: Decimal | None = Field(None, ge=0, le=1, decimal_places=20)
    batch: Match = Field({"request_class": ("batch",)})
    input_tokens: float | None = Field(None, ge=0, le=1e9)
    output_tokens: float | None = Field(None, ge=0, le=1e9)
    replay: ReplayQuestion | None = None


class Judged(Breakdown):
    contracts: list[ObjectiveVerdict]

    @property
    def breached(self) -> set[str]:
        return {verdict.label for verdict in self.contracts if verdict.status == "breached"}

    @property
    def narrow(self) -> set[str]:
        return {verdict.label for verdict in self.contracts if verdict.narrow}


class PolicyResult(Judged):
    policy: str
    # `today`, or the parts in which it differs from today's policy.
    label: str = "today"
    cost: float | None
    # The share of the primary slots' time in which they were busy.
    utilisation: float | None
    hedges: int
    # The slot time of the hedged copies that lost, over that of everything else.
    extra_compute: float | None
    preemptions: int
    # Requests that lost their replica to a spot reclaim.
    interruptions: int
    fallbacks: int
    # How far the answered requests' times were from their predictions, either way.
    prediction_error_ms: ReplayPercentiles


class Capacity(BaseModel):
    """The fewest replicas of one pool that keep every objective that more replicas can keep."""

    pool: str
    policy: str
    replicas_now: int
    replicas: int
    # Breached with any number of replicas.
    out_of_reach: list[str]
    result: PolicyResult


class Recommendation(BaseModel):
    action: Literal["change_policy", "add_replicas", "keep"]
    policy: str
    headline: str
    reasons: list[str]


class Replayed(BaseModel):
    """What a replay rests on."""

    estimate: Literal[True] = True
    period: Period
    requests: int
    # The gateway's route that was chosen from several, in words. Empty if there was no choice.
    route: str
    pools: list[PoolSettings]
    tuning: Tuning
    seed: int
    fidelity: Fidelity
    notes: list[str]
    # How every replay differs from the record, such as "a burst of 3x10m". Empty if it does not.
    what_if: str


class RoutingPlan(Replayed):
    recommendation: Recommendation
    recorded: Judged
    # Today's policy comes first.
    policies: list[PolicyResult]
    capacity: Capacity | None


class ReplicaSearch(Replayed):
    capacity: list[Capacity]


class SizePlan(BaseModel):
    estimate: Literal[True] = True
    replay: ReplicaSearch | None = None


class SizePlanForLoad(Size, SizePlan):
    # These two are None for a typed load.
    period: Period | None = None
    peak_minute_rps: float | None = None
