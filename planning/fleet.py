"""A fleet as users describe it, and as a replay needs it."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from core.errors import BadInput
from core.selection import Match
from core.settings import Duration, PositiveDuration, Settings
from routing.policy import Policy, Tuning
from routing.view import Speed

MAX_POOLS, MAX_REPLICAS = 32, 256

TokensPerSecond = Annotated[float, Field(ge=0.01, le=1e9)]
Spread = Annotated[float, Field(ge=0, le=2)]
Price = Annotated[float, Field(ge=0, le=1e12)]
PolicyName = Annotated[str, AfterValidator(lambda text: Policy().changed(text).name)]


class Spot(Settings):
    # The mean time for which a replica runs before it is taken away.
    reclaim_every: PositiveDuration
    restart_after: PositiveDuration = timedelta(minutes=5)


class PoolSettings(Settings):
    """Replicas behind one queue. What is left out is fitted from the requests that `match` covers."""

    name: str = Field(min_length=1, max_length=200)
    match: Match = Field(default_factory=dict)
    replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    slots: int | None = Field(None, ge=1, le=1_000_000)
    # Replicas that are not alike, with their slots where known. Each is fitted from its own requests.
    backends: dict[str, Annotated[int, Field(ge=1, le=1_000_000)] | None] = Field(
        default_factory=dict, max_length=MAX_REPLICAS
    )
    overhead: Duration | None = None
    prefill_tps: TokensPerSecond | None = None
    # For one request: alone on its replica, and with every slot busy.
    decode_tps: TokensPerSecond | None = None
    decode_tps_full: TokensPerSecond | None = None
    # The standard deviation of the logarithm of a request's time, around what the speeds give.
    prefill_spread: Spread | None = None
    decode_spread: Spread | None = None
    # Waiting requests for each replica, beyond which more are rejected.
    max_queue: float | None = Field(None, ge=0, le=1e9)
    queue_timeout: PositiveDuration | None = None
    tier: int = Field(0, ge=0, le=9)
    spot: Spot | None = None
    replica_cost: Price | None = None
    input_price: Price | None = None
    output_price: Price | None = None

    @model_validator(mode="after")
    def _no_faster_when_full(self) -> Self:
        if self.decode_tps_full and self.decode_tps_full > (self.decode_tps or 0):
            raise BadInput("decode_tps_full needs a decode_tps that is at least as high")
        return self


class Fleet(Settings):
    pools: tuple[PoolSettings, ...] = Field((), max_length=MAX_POOLS)
    # The policy in use. Default: the plain one whose replay comes closest to what was recorded.
    today: PolicyName | None = None
    tuning: Tuning = Tuning()

    @model_validator(mode="after")
    def _pools_make_a_fleet(self) -> Self:
        if len({pool.name for pool in self.pools}) < len(self.pools):
            raise BadInput("two pools have the same name")
        if self.pools and all(pool.tier for pool in self.pools):
            raise BadInput("every pool is a fallback: at least one needs tier 0")
        return self


class Member(NamedTuple):
    """One replica."""

    slots: int
    speed: Speed


@dataclass(frozen=True)
class Pool:
    """A pool with nothing left to fit."""

    name: str
    replicas: int
    slots: int
    speed: Speed
    match: Match = field(default_factory=dict)
    prefill_spread: float = 0.0
    decode_spread: float = 0.0
    max_queue: float | None = None
    queue_timeout_s: float | None = None
    tier: int = 0
    spot: Spot | None = None
    replica_cost: float | None = None
    input_price: float | None = None
    output_price: float | None = None
    # Replicas that are not alike, by name. More replicas than these repeat them in turn.
    members: dict[str, Member] = field(default_factory=dict)

    def member(self, number: int) -> Member:
        members = list(self.members.values()) or [Member(self.slots, self.speed)]
        return members[number % len(members)]

    def cost(self, replica_s: float, input_tokens: int, output_tokens: int) -> float | None:
        prices = (self.replica_cost, self.input_price, self.output_price)
        if all(price is None for price in prices):
            return None
        amounts = (replica_s / 3600, input_tokens / 1e6, output_tokens / 1e6)
        return sum((price or 0) * amount for price, amount in zip(prices, amounts, strict=True))

    def described(self) -> PoolSettings:
        """As a fleet file would give it."""
        speed = self.speed
        return PoolSettings(
            **{name: getattr(self, name) for name in PoolSettings.model_fields if hasattr(self, name)},
            backends={name: member.slots for name, member in self.members.items()},
            overhead=timedelta(seconds=speed.overhead_s),
            prefill_tps=_rate(speed.prefill_token_s),
            decode_tps=_rate(speed.decode_token_s),
            decode_tps_full=_rate(speed.step_s(self.slots)),
            queue_timeout=timedelta(seconds=self.queue_timeout_s) if self.queue_timeout_s else None,
        )


def _rate(token_s: float) -> float:
    return max(0.01, round(1 / max(token_s, 1e-9), 2))
