"""One attempt: sends a request to one backend, and follows its answer."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple, Protocol

from aiohttp import web

from core.request import Outcome
from gateway import faults
from gateway.answers.base import Answer
from gateway.connections import Connection
from gateway.faults import AttemptFault
from gateway.upstream import Upstream

# For a whole answer, and for a stream's longest event or its events before the first content.
MAX_DOCUMENT_BYTES, _MAX_EVENT_BYTES = 2**27, 2**24
_USAGE_WAIT_S: float = 1


class Patience(NamedTuple):
    first_token_s: float
    stall_s: float


class SlowReader(Exception):
    """The caller has read nothing for as long as a backend may stall."""


class Sink(Protocol):
    def write(self, data: bytes) -> bool:
        """True if the caller has fallen behind."""

    async def drain(self) -> None: ...


async def drain_within(sink: Sink, stall_s: float) -> None:
    try:
        async with asyncio.timeout(stall_s):
            await sink.drain()
    except TimeoutError:
        raise SlowReader from None


class Downstream:
    """Writes a stream to the caller from a callback. aiohttp's own `write` would need a task to wake."""

    def __init__(self, request: web.BaseRequest, transport: asyncio.Transport) -> None:
        self.drain = request.writer.drain
        self._protocol = request.protocol
        self._transport = transport
        self._chunked = request.version >= (1, 1)

    def write(self, data: bytes) -> bool:
        if not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        return self._protocol.writing_paused


class Exchange:
    def __init__(self, upstream: Upstream, answer: Answer, patience: Patience, *, streams: bool) -> None:
        self.upstream = upstream
        # As it was when asked, whatever a reload makes of it before the answer comes.
        self.backend = upstream.settings
        self.answer = answer
        self.status: int | None = None
        self.headers: dict[bytes, bytes] = {}
        self.fault: AttemptFault | None = None
        self.started_s = time.monotonic()
        self.connected_s: float | None = None
        self.ended_s: float | None = None
        self.awaits_caller = False
        self._is_complete = False
        self._patience = patience
        self._streams = streams
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self._downstream: Sink | None = None
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._changed: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_unanswered(self) -> bool:
        return self.ended_s is None and self.answer.first_token_s is None

    @property
    def has_ended_well(self) -> bool:
        """Whether a good answer has come to its very end, and not only to its finish reason."""
        has_ended = self.answer.ended or self._is_complete
        return has_ended and not self.fault and self.answer.outcome() is Outcome.OK

    @property
    def blames_caller(self) -> bool:
        """For an exchange that has come back with no fault of the backend's."""
        return (self.status or 200) >= 400 or bool(self.answer.error and self.answer.first_token_s is None)

    async def begin(self, request: bytes) -> None:
        """Returns at the first content, or when the attempt is over."""
        self._check_patience()
        if reused := self.upstream.connections.reuse():
            await self._ask(reused, request)
            if reused.head_bytes or self.fault is not faults.BROKEN:
                return
            # The backend was closing it just then, which is no failure.
            self.fault = self.ended_s = None
            self._check_patience()
        timeout_s = min(self.backend.connect_timeout.total_seconds(), self._patience.first_token_s)
        try:
            async with asyncio.timeout(timeout_s):
                connection = await self.upstream.connections.open()
        except TimeoutError:
            self._end(faults.NO_CONNECTION_IN_TIME)
        except OSError as error:
            self._end(faults.fault_of_connecting(error))
        else:
            await self._ask(connection, request)

    def take_held(self) -> bytes:
        held = b"".join(self._held)
        self._held.clear()
        return held

    async def relay(self, downstream: Sink) -> None:
        """Passes the stream on until it is over. The backend is not read while the caller is behind."""
        self._downstream = downstream
        if held := self.take_held():
            self._pass_on(downstream, held)
        while self.ended_s is None and self._connection:
            if not self.awaits_caller:
                await self._change()
                continue
            paused_s = time.monotonic()
            await drain_within(downstream, self._patience.stall_s)
            self.awaits_caller = False
            # That was no stall of the backend's.
            self.answer.silent_since_s += time.monotonic() - paused_s
            if self._connection:
                self._connection.transport.resume_reading()

    async def read_usage(self) -> None:
        """For the record alone, when the caller has left at the finish reason."""
        self._downstream = None
        if self._connection:
            self._connection.transport.resume_reading()
        with suppress(TimeoutError):
            async with asyncio.timeout(_USAGE_WAIT_S):
                while self.ended_s is None and self.answer.awaits_usage:
                    await self._change()

    def close(self, fault: AttemptFault | None = None) -> None:
        self._end(fault)

    def on_head(self, status: int, headers: dict[bytes, bytes]) -> None:
        self.status, self.headers = status, headers
        self._streams &= status < 300

    def on_data(self, data: bytes) -> None:
        answer = self.answer
        if not self._streams:
            self._hold(data, MAX_DOCUMENT_BYTES)
            return
        events = answer.feed(data, now_s := time.monotonic())
        if answer.last_token_s == now_s:
            self.upstream.heard(now_s)
        if self._downstream is None:
            self._hold(events, _MAX_EVENT_BYTES)
            if answer.token_events:
                self._wake()
        elif events:
            self._pass_on(self._downstream, events)
        if answer.ended:
            self._end(self._fault_of_answer(faults.STOPPED_SHORT))
        elif answer.unfinished and len(answer.unfinished) > _MAX_EVENT_BYTES:
            self._end(faults.TOO_LARGE)

    def on_end(self, *, complete: bool) -> None:
        self._is_complete = complete
        if self._streams:
            if complete and self.answer.unfinished.startswith((b"data:", b"event:")):
                # Some servers leave out the blank line after their last event.
                self.on_data(b"\n\n")
            is_stream = self.answer.token_events or b"event-stream" in self.headers.get(b"content-type", b"")
            cause = (
                faults.BROKEN if not complete else faults.STOPPED_SHORT if is_stream else faults.UNREADABLE
            )
            self._end(self._fault_of_answer(cause))
        elif not complete:
            self._end(faults.BROKEN)
        elif self.status and self.status < 300:
            self._held[:] = [self.take_held()]
            self.upstream.heard(time.monotonic())
            self.answer.read_whole(self._held[0])
            self._end(self._fault_of_answer(faults.STOPPED_SHORT))
        else:
            self._end(None)

    async def _ask(self, connection: Connection, request: bytes) -> None:
        if self.ended_s is not None:
            connection.release(finished=False)
            return
        self._connection, self.connected_s = connection, time.monotonic()
        connection.send(request, self)
        self.upstream.unanswered.add(self)
        try:
            while self.is_unanswered:
                await self._change()
        finally:
            self.upstream.unanswered.remove(self)

    def _pass_on(self, downstream: Sink, events: bytes) -> None:
        if downstream.write(events) and self._connection:
            self._connection.transport.pause_reading()
            self.awaits_caller = True
            self._wake()

    def _fault_of_answer(self, unfinished: AttemptFault) -> AttemptFault | None:
        answer = self.answer
        if answer.is_whole:
            # A stream that ends in good order with no usage is from a server that reports none.
            return unfinished if unfinished is faults.BROKEN and not answer.is_delivered else None
        if answer.error and not answer.error.document:
            return faults.UNREADABLE
        outcome = answer.outcome()
        return unfinished if outcome is Outcome.INCOMPLETE else faults.fault_in_answer(outcome)

    def _hold(self, data: bytes, limit: int) -> None:
        self._held.append(data)
        self._held_bytes += len(data)
        if self._held_bytes > limit:
            self._end(faults.TOO_LARGE)

    def _check_patience(self) -> None:
        """One timer looks now and then, as setting one for each token would cost more than relaying it."""
        now_s, (first_token_s, stall_s) = time.monotonic(), self._patience
        if self.answer.first_token_s is None:
            due_s, fault = self.started_s + first_token_s, faults.NO_FIRST_TOKEN
        else:
            due_s, fault = (
                (now_s if self.awaits_caller else self.answer.silent_since_s) + stall_s,
                faults.STALLED,
            )
        if now_s < due_s:
            self._timer = self._loop.call_later(min(due_s - now_s, stall_s), self._check_patience)
        else:
            self._end(None if self.answer.is_delivered else fault)

    def _end(self, fault: AttemptFault | None) -> None:
        if self.ended_s is not None:
            return
        self.ended_s, self.fault = time.monotonic(), fault
        if self.answer.first_token_s is not None and not (self.answer.is_whole or self.awaits_caller):
            # The next token would have come later still.
            self.answer.note_silence(self.ended_s)
        if self._timer:
            self._timer.cancel()
        if connection := self._connection:
            self._connection = None
            connection.release(finished=self.answer.ended and not fault)
        self._wake()

    def _change(self) -> asyncio.Future[None]:
        self._changed = self._loop.create_future()
        return self._changed

    def _wake(self) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)
