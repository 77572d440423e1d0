"""What a router can see. Times are seconds on any one clock."""

import math
from bisect import bisect_right, insort
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import NamedTuple


@dataclass(frozen=True)
class Speed:
    """How fast one replica works."""

    overhead_s: float
    prefill_token_s: float
    # The time between one request's tokens when it is alone, and what each other request adds to that.
    decode_token_s: float
    crowding_s: float = 0.0

    def prefill_s(self, tokens: float) -> float:
        return self.overhead_s + self.prefill_token_s * tokens

    def step_s(self, active: float) -> float:
        return self.decode_token_s + self.crowding_s * (active - 1)


# Not `astuple`, whose deep copy would be paid for after every live attempt.
_TERMS = attrgetter(*(each.name for each in fields(Speed)))


def mean_speed(speeds: Sequence[Speed]) -> Speed:
    known = [speed for speed in speeds if speed != UNMEASURED] or [UNMEASURED]
    if len(set(known)) == 1:
        return known[0]
    return Speed(*(sum(terms) / len(known) for terms in zip(*map(_TERMS, known), strict=True)))


# Of a server that has not answered yet.
UNMEASURED = Speed(0, 0, 0)


@dataclass(slots=True, eq=False)
class Ticket:
    """A request as it arrives. How long its answer will be is not among what is known."""

    arrived_s: float
    input_tokens: int = 0
    # Lower is more urgent.
    urgency: int = 0
    # In the class that slots are reserved for, and that is hedged.
    favoured: bool = False
    user: str = ""
    # Requests of one kind tend to have answers of like length.
    kind: Hashable = None
    deadline_s: float = math.inf
    first_token_due_s: float = math.inf
    output_limit: float = math.inf
    # What a server's quota is charged for it at first.
    expected_tokens: int = 0
    # With `budget-aware`: what its miss would cost, as a share of the dearest miss.
    stake: float = 0.0
    # Others have something at stake, and it has nothing.
    yields: bool = False


class Place(NamedTuple):
    """Where a request stands in a queue. The lowest rank is served first."""

    rank: float
    # A coarse rank: a newcomer expects to wait for those at its level and below.
    level: int
    # For an engine's own scheduler. Lower is served first.
    engine_priority: int = 0
    # With one, the requests of a level take turns by flow, and `rank` only orders the levels.
    flow: str | None = None
    # With one, the earliest of its level or flow goes first, and `rank` only orders the levels.
    turn_s: float | None = None

    @property
    def turn(self) -> float:
        return self.rank if self.turn_s is None else self.turn_s


@dataclass(slots=True, eq=False)
class Backend:
    """A queue and the replicas behind it, as last reported."""

    name: str
    speed: Speed
    replicas: int
    slots: int
    # 0 for the primary fleet; higher tiers are fallbacks.
    tier: int = 0
    active: int = 0
    # The predicted service time of the active requests, added up.
    active_work_s: float = 0.0
    waiting: int = 0
    waiting_by_level: dict[int, int] = field(default_factory=dict)
    work_by_level_s: dict[int, float] = field(default_factory=dict)
    # The turns of those who wait, in order, by level and flow. Kept only for requests that are predicted.
    turns: dict[int, dict[Hashable, list[float]]] = field(default_factory=dict)
    # By a recent scrape: the requests that wait inside its engine, for each one that runs.
    engine_backlog: float = 0.0
    recheck_s: float = math.inf
    quota_wait_s: Callable[[Ticket, float], float] = lambda ticket, now_s: 0.0
    # The same, even if the active requests give back all the tokens that they were charged.
    least_quota_wait_s: Callable[[Ticket, float], float] = lambda ticket, now_s: 0.0

    @property
    def is_measured(self) -> bool:
        return self.speed != UNMEASURED

    def load(self) -> float:
        return (self.active + self.waiting) / self.slots if self.slots else math.inf

    def waiting_ahead(self, level: int) -> int:
        return sum(count for other, count in self.waiting_by_level.items() if other <= level)

    def newcomer_step_s(self) -> float:
        """The time between its tokens."""
        neighbours = self.active if self.active < self.slots else self.slots - 1
        return self.speed.step_s(neighbours / self.replicas + 1 if self.replicas else 1)

    def queue_s(self, ticket: Ticket, place: Place, leaving_out: int = 0) -> float:
        """`leaving_out` is for one that waits: itself, and those of its flow whose work the caller adds."""
        if not self.slots:
            return math.inf
        # A queue beside free slots means that they are reserved.
        if self.active < self.slots and (ticket.favoured or not self.waiting_ahead(place.level)):
            return 0.0
        ahead_s = sum(work_s for level, work_s in self.work_by_level_s.items() if level < place.level)
        if flows := self.turns.get(place.level):
            own_flow = _flow(ticket, place)
            own = bisect_right(flows.get(own_flow, ()), place.turn)
            rounds = own if leaving_out else own + 1
            others = sum(min(len(turns), rounds) for flow, turns in flows.items() if flow != own_flow)
            ahead_s += max(0, own - leaving_out + others) * self.mean_work_s(place.level)
        active = self.active or 1
        return max(0.0, ahead_s + self.active_work_s / active) / active

    def mean_work_s(self, level: int) -> float:
        return self.work_by_level_s.get(level, 0) / (self.waiting_by_level.get(level) or 1)

    def add_turn(self, ticket: Ticket, place: Place) -> None:
        insort(self.turns.setdefault(place.level, {}).setdefault(_flow(ticket, place), []), place.turn)

    def remove_turn(self, ticket: Ticket, place: Place) -> None:
        flows, flow = self.turns[place.level], _flow(ticket, place)
        del flows[flow][bisect_right(flows[flow], place.turn) - 1]
        if not flows[flow]:
            del flows[flow]

    def snapshot(self) -> "Backend":
        return replace(
            self,
            waiting_by_level=dict(self.waiting_by_level),
            work_by_level_s=dict(self.work_by_level_s),
            turns={
                level: {flow: turns[:] for flow, turns in flows.items()}
                for level, flows in self.turns.items()
            },
        )


def _flow(ticket: Ticket, place: Place) -> Hashable:
    """Those with something at stake pass the rest, much as a flow of their own would."""
    return True if ticket.stake else place.flow


@dataclass(slots=True)
class Estimate:
    queue_s: float
    prefill_s: float
    decode_s: float
    # Inside the engine, by its last scrape.
    engine_wait_s: float = 0.0

    @property
    def wait_s(self) -> float:
        return self.queue_s + self.engine_wait_s

    @property
    def first_token_s(self) -> float:
        return self.wait_s + self.prefill_s

    @property
    def total_s(self) -> float:
        return self.first_token_s + self.decode_s
