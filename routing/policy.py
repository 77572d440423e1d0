"""A policy is written as parts joined by `+`, such as `priority+least-loaded+hedge`."""

from dataclasses import dataclass, replace
from datetime import timedelta

from pydantic import Field

from core.errors import BadInput
from core.selection import Match, suggestion
from core.settings import Duration, LabelName, PositiveDuration, Settings

# Each part, and the advice that it stands for.
ORDERS = {
    "fcfs": "serve requests in the order they arrive",
    "priority": "serve the most urgent requests first",
    "aging": "serve the most urgent requests first, and let the others gain priority as they wait",
    "fair": "lower the priority of each further request that a user has in flight",
}
PLACEMENTS = {
    "shared-queue": "keep one queue in front of all replicas",
    "round-robin": "send requests to the replicas in turn",
    "random": "send each request to a replica at random",
    "least-loaded": "send each request to the least loaded replica",
    "latency-aware": "avoid replicas that are predicted to miss the first-token target",
    "deadline-aware": "reject requests that are predicted to miss their deadline",
    "deadline-defer": "put requests that are predicted to miss their deadline at the back",
}
EXTRAS = {
    "preempt": "let an urgent request take the slot of a less urgent one",
    "reserve": "keep a share of the slots for urgent requests",
    "headroom": "keep a share of the slots free for the next urgent requests",
    "hedge": "send a second copy of an urgent request whose first token is slow",
    "fallback": "overflow to the fallback tier",
    "budget-aware": "favour the contracts that are near their next credit tier",
}
PARTS = ORDERS | PLACEMENTS | EXTRAS
# An answer that has begun cannot be taken back from its caller, and then go on later.
REPLAY_ONLY = ("preempt",)


class Tuning(Settings):
    """The numbers that the parts use."""

    # Served first, reserved for and hedged. Default: the most urgent numbered priority in the traffic.
    urgent: Match = Field(default_factory=dict)
    # What tells users apart, for `fair`.
    user: LabelName = "tenant"
    aging: PositiveDuration = timedelta(minutes=2)
    reserved_share: float = Field(0.25, gt=0, lt=1)
    # For requests that no contract gives a first-token bound.
    ttft_target: PositiveDuration = timedelta(seconds=2)
    margin: Duration = timedelta(milliseconds=20)
    # Default: learned from each backend's first tokens.
    hedge_after: Duration | None = None
    # The copies, as a share of the requests.
    hedge_budget: float = Field(0.05, gt=0, le=1)
    # The predicted queue wait beyond which a request overflows to the next tier.
    fallback_after: Duration = timedelta(seconds=1)


@dataclass(frozen=True)
class Policy:
    order: str = "fcfs"
    placement: str = "shared-queue"
    extras: frozenset[str] = frozenset()

    @property
    def parts(self) -> list[str]:
        return [*self.order.split("+"), self.placement, *(extra for extra in EXTRAS if extra in self.extras)]

    @property
    def name(self) -> str:
        return "+".join(self.parts)

    @property
    def replay_only(self) -> list[str]:
        """The parts that the gateway cannot run."""
        return [part for part in self.parts if part in REPLAY_ONLY]

    def changed(self, text: str) -> "Policy":
        """This policy with the parts that `text` names."""
        parts = {part.strip().lower() for part in text.split("+")}
        for part in sorted(parts - PARTS.keys()):
            raise BadInput(f"{part!r} is not a part of a policy; {suggestion(part, PARTS)}")
        orders, placements = sorted(parts & ORDERS.keys()), sorted(parts & PLACEMENTS.keys())
        if "fair" in orders and len(orders) == 2 and "fcfs" not in orders:
            orders = [f"{(set(orders) - {'fair'}).pop()}+fair"]
        for rivals in (orders, placements):
            if len(rivals) > 1:
                raise BadInput(f"a policy cannot have both {rivals[0]} and {rivals[1]}")
        policy = Policy(
            orders[0] if orders else self.order,
            placements[0] if placements else self.placement,
            self.extras | (parts & EXTRAS.keys()),
        )
        if (ranking := sorted(parts & {"preempt", "budget-aware"})) and policy.order == "fcfs":
            if orders:
                raise BadInput(f"{ranking[0]} needs an order with priorities: priority, aging or fair")
            return replace(policy, order="priority")
        return policy
