"""Where a newcomer stands among those who wait."""

import math
from collections import Counter

from routing.view import Place, Ticket

# Longer than any wait, so that no time spent waiting makes up for one level.
_NEVER_S = 1e8
# Forecasts and queues tell only this many levels apart.
_LEVELS = 8
# SGLang lets a request take another's slot only if their priorities are more than 10 apart. That should
# happen between levels, and never between one user's requests.
_ENGINE_LEVEL, _ENGINE_TURNS = 100, 9


class FirstComeFirstServed:
    """The base of every order. Each request is admitted once, and released once when it leaves."""

    def admit(self, ticket: Ticket) -> Place:
        return Place(ticket.arrived_s, 0)

    def release(self, ticket: Ticket) -> None:
        pass


class Priority(FirstComeFirstServed):
    """The most urgent first. With aging, each `aging_s` of waiting is worth one level of urgency."""

    def __init__(self, aging_s: float = _NEVER_S) -> None:
        self._aging_s = aging_s

    def admit(self, ticket: Ticket) -> Place:
        # Everyone ages at the same rate, so the order among those waiting never changes.
        rank = ticket.arrived_s + ticket.urgency * self._aging_s
        return Place(rank, min(ticket.urgency, _LEVELS), ticket.urgency * _ENGINE_LEVEL)


class FairPriority(FirstComeFirstServed):
    """A user's simultaneous requests get the priorities 0, 1, 2, 3 and so on."""

    def __init__(self) -> None:
        self._in_flight: Counter[str] = Counter()

    def admit(self, ticket: Ticket) -> Place:
        priority = self._in_flight[ticket.user]
        self._in_flight[ticket.user] += 1
        return Place(ticket.arrived_s + priority * _NEVER_S, min(priority, _LEVELS), priority)

    def release(self, ticket: Ticket) -> None:
        self._in_flight[ticket.user] -= 1
        if not self._in_flight[ticket.user]:
            del self._in_flight[ticket.user]


class FairWithinPriority(FairPriority):
    """The levels of `Priority`, and within each the users take turns."""

    def __init__(self, levels: Priority) -> None:
        super().__init__()
        self._levels = levels

    def admit(self, ticket: Ticket) -> Place:
        turn = min(super().admit(ticket).engine_priority, _ENGINE_TURNS)
        rank, level, engine_priority, *_ = self._levels.admit(ticket)
        return Place(rank, level, engine_priority + turn, ticket.user)


# Behind everyone who is not deferred.
DEFERRED = Place(math.inf, _LEVELS + 1, (_LEVELS + 1) * _ENGINE_LEVEL)
