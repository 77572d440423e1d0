"""Answers that are under way. Each is copied as it passes, to be kept and for others to follow."""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto

from gateway.cache.answers import KeptAnswer, Origin
from gateway.exchange import MAX_DOCUMENT_BYTES, Exchange, Sink
from gateway.record import RequestRecord


class Ending(Enum):
    """How a leader ended, for the followers to whom it left no answer."""

    # Its caller left, or its time ran out. One follower takes over.
    WITHDREW = auto()
    # The backends or their queue failed it, as they would have failed each follower.
    UNSERVED = auto()
    OTHER = auto()


class Flights:
    def __init__(self, max_bytes: int, largest_bytes: int) -> None:
        self.joinable: dict[bytes, Flight] = {}
        self.size_bytes = 0
        self.max_bytes, self.largest_bytes = max_bytes, largest_bytes


class Flight:
    """The request that goes to a backend is its leader, and this stands between the two as a `Sink`."""

    def __init__(
        self, flights: Flights, key: bytes, record: RequestRecord, urgency: int, due_s: float, reach: object
    ) -> None:
        """`reach` stands for the backends that the leader may use."""
        self.exchange: Exchange | None = None
        self.origin: Origin | None = None
        # None once it is too large.
        self.content: bytearray | None = bytearray()
        self.is_over = False
        self.kept: KeptAnswer | None = None
        self.ending: Ending | None = None
        self.followers = 0
        self._flights, self._key, self._record = flights, key, record
        self._urgency, self._due_s, self._reach = urgency, due_s, reach
        self._leader: Sink | None = None
        self._changed = asyncio.Event()
        self._without_leader: asyncio.Task[None] | None = None
        flights.joinable[key] = self

    def suits(self, urgency: int, due_s: float, reach: object) -> bool:
        """Nobody waits behind a request that would be served later than itself, or that reads slowly."""
        if reach != self._reach:
            return False
        if self.exchange:
            return not self.exchange.awaits_caller
        return self._urgency <= urgency and self._due_s <= due_s

    def queued_since(self, since_s: float) -> float:
        """How much of the time since then passed before the leader first had a slot."""
        starts_s = (attempt.exchange.started_s for attempt in self._record.attempts)
        return max(0, min(starts_s, default=time.monotonic()) - since_s)

    def begin(self, exchange: Exchange, leader: Sink | None) -> None:
        content_type = exchange.headers.get(b"content-type", b"application/json").decode("ascii", "ignore")
        answer_id = exchange.answer.id if isinstance(exchange.answer.id, str) else None
        self.exchange, self._leader = exchange, leader
        self.origin = Origin(exchange.backend, content_type, answer_id)

    def copy(self, data: bytes) -> None:
        flights = self._flights
        if self.content is not None:
            self.content += data
            flights.size_bytes += len(data)
            is_large = len(self.content) > flights.largest_bytes or flights.size_bytes > flights.max_bytes
            # Followers get as long an answer as any that is not streamed.
            if len(self.content) > MAX_DOCUMENT_BYTES or (is_large and not self.followers):
                self._stop_copying()
            self._wake()

    def write(self, data: bytes) -> bool:
        self.copy(data)
        is_behind = bool(self._leader and self._leader.write(data))
        # A leader that reads slowly must not hold its followers up.
        return is_behind and not self.followers

    async def drain(self) -> None:
        if self._leader:
            await self._leader.drain()

    async def change(self) -> None:
        await self._changed.wait()

    def go_on_without_leader(self, then: Callable[[], None]) -> bool:
        """Reads the stream to its end, or until nobody follows. False if there is no need."""
        if not (self.followers and self.exchange and self.exchange.ended_s is None):
            return False
        self._leader = None
        self._without_leader = asyncio.create_task(self.exchange.relay(self))
        self._without_leader.add_done_callback(lambda _: then())
        return True

    def leave(self) -> None:
        self.followers -= 1
        if not self.followers and self._without_leader:
            self._close_to_joining()
            self._without_leader.cancel()

    def end(self, kept: KeptAnswer | None, ending: Ending) -> None:
        self.is_over, self.kept, self.ending = True, kept, ending
        self._flights.size_bytes -= len(self.content or b"")
        self._close_to_joining()
        self._wake()

    def _stop_copying(self) -> None:
        self._flights.size_bytes -= len(self.content or b"")
        self.content = None
        self._close_to_joining()

    def _close_to_joining(self) -> None:
        if self._flights.joinable.get(self._key) is self:
            del self._flights.joinable[self._key]

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
