"""Gives a caller an answer that a backend made for another request."""

import time

from core.request import Outcome
from gateway.answers.ids import replay_suffix, with_id_suffix
from gateway.apis import Refused
from gateway.cache.answers import KeptAnswer, Origin
from gateway.cache.flights import Flight
from gateway.exchange import Sink, drain_within
from gateway.faults import BROKEN, TOO_LARGE
from gateway.record import ReplayRecord


class Replay:
    """Of a kept answer, or of a stream that is still under way."""

    def __init__(
        self, source: KeptAnswer | Flight, record: ReplayRecord, age_s: float, stall_s: float
    ) -> None:
        assert source.origin
        self.source, self.record = source, record
        self.headers = {"content-type": source.origin.content_type, "age": str(int(age_s))}
        self._origin: Origin = source.origin
        self._stall_s = stall_s
        self._sent_bytes = 0
        self._suffix = replay_suffix()
        record.id = self._origin.id and self._origin.id + self._suffix

    @property
    def is_whole(self) -> bool:
        """Whether the caller has had all that the model meant to say."""
        if isinstance(self.source, KeptAnswer):
            return bool(self._sent_bytes)
        exchange, content = self.source.exchange, self.source.content
        return bool(exchange and exchange.answer.is_whole and content and self._sent_bytes == len(content))

    def whole(self, *, streamed: bool) -> bytes:
        assert isinstance(self.source, KeptAnswer)
        if streamed:
            self.record.note_token(time.monotonic())
        return self._unsent(self.source.content)

    async def follow(self, caller: Sink) -> Outcome:
        """Sends what has come so far, and the rest as it comes."""
        flight, token_events = self.source, 0
        assert isinstance(flight, Flight) and flight.exchange
        answer = flight.exchange.answer
        while flight.content is not None:
            if self._sent_bytes < len(flight.content):
                if answer.token_events > token_events:
                    token_events = answer.token_events
                    self.record.note_token(time.monotonic())
                if caller.write(self._unsent(flight.content)):
                    await drain_within(caller, self._stall_s)
                    # That was no stall of the backend's.
                    self.record.silent_since_s = time.monotonic()
            elif not flight.is_over:
                await flight.change()
            elif answer.is_whole and not flight.exchange.fault:
                return answer.outcome()
            else:
                break
        fault = TOO_LARGE if flight.content is None else flight.exchange.fault or BROKEN
        raise Refused(502, "stream_broken", f"the stream broke off ({fault.words})", fault.outcome)

    def _unsent(self, content: bytes | bytearray) -> bytes:
        part, self._sent_bytes = bytes(content[self._sent_bytes :]), len(content)
        return with_id_suffix(part, self._origin.id, self._suffix) if self._origin.id else part
