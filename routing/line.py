"""A queue that says who is next, and from which anyone can leave."""

import heapq
import itertools
from collections import OrderedDict
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from routing.view import Place, Ticket

Item = TypeVar("Item")

_RANK = attrgetter("rank", "serial")
# How many of those who have left a lane may still be remembered, beyond as many as wait in it.
_MAX_REMEMBERED = 256
# So many in a row may go out of turn for their stakes. Then one goes in turn, so that nobody starves.
_MOST_OUT_OF_TURN = 3


class LineEntry(NamedTuple, Generic[Item]):
    turn: float
    # Unique, so that two entries are never compared by their items.
    serial: int
    item: Item
    flow: str
    rank: float


class _RankedLane(Generic[Item]):
    """The earliest turn first."""

    def __init__(self) -> None:
        self._heap: list[LineEntry[Item]] = []
        self._left: set[int] = set()

    def __len__(self) -> int:
        return len(self._heap) - len(self._left)

    def add(self, entry: LineEntry[Item]) -> None:
        heapq.heappush(self._heap, entry)

    def first(self) -> LineEntry[Item] | None:
        return self._heap[0] if self._heap else None

    def remove(self, entry: LineEntry[Item], *, served: bool) -> None:
        heap, left = self._heap, self._left
        left.add(entry.serial)
        if 2 * len(left) > len(heap) + _MAX_REMEMBERED:
            heap[:] = sorted(each for each in heap if each.serial not in left)
            left.clear()
        while heap and heap[0].serial in left:
            left.remove(heapq.heappop(heap).serial)

    def behind(self, flow: str) -> int:
        return 0


class _FairLane(Generic[Item]):
    """Flows take turns, and one that was not served lately goes first, as in FQ-CoDel (RFC 8290).

    A flow that was served keeps its turn even when it is empty. Otherwise callers who send one request at a
    time would always be new, and two of them could keep a third waiting for ever.
    """

    def __init__(self) -> None:
        self._new: OrderedDict[str, _RankedLane[Item]] = OrderedDict()
        self._served: OrderedDict[str, _RankedLane[Item]] = OrderedDict()
        self._waiting = 0

    def add(self, entry: LineEntry[Item]) -> None:
        flows = self._served if entry.flow in self._served else self._new
        flows.setdefault(entry.flow, _RankedLane()).add(entry)
        self._waiting += 1

    def first(self) -> LineEntry[Item] | None:
        if not self._waiting:
            return None
        flows = itertools.chain(self._new.values(), self._served.values())
        return next(filter(None, flows)).first()

    def remove(self, entry: LineEntry[Item], *, served: bool) -> None:
        is_new = entry.flow in self._new
        flows = self._new if is_new else self._served
        entries = flows[entry.flow]
        entries.remove(entry, served=served)
        self._waiting -= 1
        if served:
            # The empty flows before it have missed their turn.
            while not is_new and next(iter(flows)) != entry.flow:
                flows.popitem(last=False)
            self._served[entry.flow] = flows.pop(entry.flow)
        elif is_new and not entries:
            del flows[entry.flow]
        if len(self._served) > self._waiting + _MAX_REMEMBERED:
            del self._served[next(flow for flow, entries in self._served.items() if not entries)]

    def behind(self, flow: str) -> int:
        own = len(self._new.get(flow) or self._served[flow])
        return sum(max(0, len(entries) - own) for entries in (*self._new.values(), *self._served.values()))


class _Level(Generic[Item]):
    """Those of one priority. The ones with something at stake also stand in a lane of their own."""

    def __init__(self, *, fair: bool) -> None:
        self.lane = _FairLane[Item]() if fair else _RankedLane[Item]()
        self._by_stake = _RankedLane[Item]()
        self._staked: dict[int, LineEntry[Item]] = {}
        self._out_of_turn = 0

    def add(self, entry: LineEntry[Item], stake: float) -> None:
        self.lane.add(entry)
        if stake:
            self._staked[entry.serial] = entry._replace(turn=-stake)
            self._by_stake.add(self._staked[entry.serial])

    def first(self) -> LineEntry[Item] | None:
        usual = self.lane.first()
        if usual and self._out_of_turn < _MOST_OUT_OF_TURN and (staked := self._by_stake.first()):
            # It takes the other's turn, and so no turn of another level's.
            return staked._replace(rank=usual.rank)
        return usual

    def remove(self, entry: LineEntry[Item], *, served: bool) -> None:
        staked = self._staked.pop(entry.serial, None)
        jumped = served and staked is not None and self.lane.first() is not entry
        if staked:
            self._by_stake.remove(staked, served=served)
        if served:
            self._out_of_turn = self._out_of_turn + 1 if jumped else 0
        self.lane.remove(entry, served=served and not jumped)


class WaitingLine(Generic[Item]):
    def __init__(self) -> None:
        # By level, and whether its flows take turns.
        self._favoured: dict[tuple[int, bool], _Level[Item]] = {}
        self._others: dict[tuple[int, bool], _Level[Item]] = {}
        self._entries: dict[Item, tuple[_Level[Item], LineEntry[Item]]] = {}
        self._serial = itertools.count()

    def everyone(self) -> list[Item]:
        """In the order in which they joined."""
        return list(self._entries)

    def join(self, item: Item, ticket: Ticket, place: Place) -> None:
        levels, key = (
            self._favoured if ticket.favoured else self._others,
            (place.level, place.flow is not None),
        )
        if key not in levels:
            levels[key] = _Level(fair=place.flow is not None)
        entry = LineEntry(place.turn, next(self._serial), item, place.flow or "", place.rank)
        levels[key].add(entry, ticket.stake)
        self._entries[item] = levels[key], entry

    def remove(self, item: Item, *, served: bool = False) -> None:
        level, entry = self._entries.pop(item)
        level.remove(entry, served=served)

    def heads(self, *, others_too: bool) -> list[LineEntry[Item]]:
        """The first of each level, the next first: of the favoured, or of all."""
        levels = [*self._favoured.values(), *self._others.values()] if others_too else self._favoured.values()
        return sorted([entry for level in levels if (entry := level.first())], key=_RANK)

    def behind(self, item: Item) -> int:
        """How many of its own level the last to join will pass, because flows take turns."""
        level, entry = self._entries[item]
        return level.lane.behind(entry.flow)
