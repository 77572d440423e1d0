"""What the server knows and a gateway cannot see for itself. A gateway serves on without it."""

from pydantic import BaseModel

from core.selection import Match


class FirstTokenTarget(BaseModel):
    """A contract's bound on the TTFT of these requests."""

    match: Match
    at_most_s: float
    input_tokens_above: int | None = None
    input_tokens_at_most: int | None = None


class Stake(BaseModel):
    """Requests whose contract is near its next credit tier."""

    match: Match
    # What a miss would cost, as a share of the dearest miss: above 0, and at most 1.
    weight: float


class BackendAdvice(BaseModel):
    # From its stored requests.
    first_token_s: float | None = None
    tokens_per_s: float | None = None
    # From a recent scrape of its engine.
    waiting: int | None = None
    running: int | None = None
    kv_cache_usage: float | None = None


class Guidance(BaseModel):
    targets: list[FirstTokenTarget] = []
    stakes: list[Stake] = []
    # By the backend's name.
    backends: dict[str, BackendAdvice] = {}
