"""One request's span, from its start until it ends, exactly once."""

import atexit
import functools
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from types import FrameType
from typing import cast

from opentelemetry import context, trace

from tailmark_sdk._faults import never_raises
from tailmark_sdk._fields import ATTRIBUTES, INHERITED, Attribute, attribute, usable
from tailmark_sdk._outcomes import CallEnding, Outcome, outcome_of_failed_status
from tailmark_sdk._tracing import tracer

NS_PER_MS = 1_000_000

_CURRENT = context.create_key("tailmark-measurement")
# Reentrant, because garbage collection can end one measurement in the middle of ending another.
_ending = threading.RLock()
# The blocks that are open inside generators, each under its generator's frame. Whoever resumes a generator
# gives it their own context, which may be another thread's or another request's.
blocks_in_generators: dict[FrameType, "Measurement"] = {}


class Measurement:
    """Times are nanoseconds since the epoch. A measurement lasts until those begun inside it have ended."""

    def __init__(self, span: trace.Span, started_ns: int | None, outer: "Measurement | None" = None) -> None:
        self.span = span
        # The wall clock is read once, so that a step in it cannot bend a duration.
        self._epoch_ns: int = outer._epoch_ns if outer else time.time_ns() - time.perf_counter_ns()
        self.started_ns = started_ns or self.now_ns()
        self.fields: dict[str, Attribute] = {}
        self._marks: set[str] = set()
        self._outer = outer
        # Measurements begun inside it, and work that it was carried to.
        self._open_calls: set[object] = set()
        self._calls_ending: CallEnding | None = None
        self._calls_ended_ns = 0
        # An embedding is a step towards an answer. Its outcome is a block's only for want of any other.
        self.is_embedding = False
        self._embeddings_ending: CallEnding | None = None
        self._embeddings_ended_ns = 0
        # Whether its own code noted a token or a count of output.
        self._generated = False
        self._last_active_ns = self.started_ns
        self._last_token_ns: int | None = None
        # When the latest bytes of a watched answer were read, and those that held its latest token.
        self._read_ns: int | None = None
        self._token_read_ns: int | None = None
        self._longest_stall_ns: int | None = None
        self._reasoning_streamed = False
        # Whether it, or a call inside it, has had a token or an answer's usage.
        self._answered = False
        self._own_work_done = False
        self._ended = False

    @classmethod
    def start(
        cls,
        name: str,
        kind: trace.SpanKind,
        started_ns: int | None = None,
        parent: context.Context | None = None,
    ) -> "Measurement":
        outer = enclosing() if parent is None else current(parent)
        if outer and outer._ended:
            # Work that outlives its request is a request of its own, for the same tenant.
            parent = context.Context()
        elif outer and outer is not current(parent):
            parent = outer.as_context()
        started = cls(trace.INVALID_SPAN, started_ns, outer if outer and not outer._ended else None)
        started.span = tracer().start_span(name, parent, kind, start_time=started.started_ns)
        if outer:
            outer.hold(started)
            started.set({name: outer.fields.get(name) for name in INHERITED})
        _unended()[started] = None
        return started

    def now_ns(self) -> int:
        """In whole microseconds, as it is stored, so that equal times stay equal."""
        return (self._epoch_ns + time.perf_counter_ns()) // 1000 * 1000

    def as_context(self) -> context.Context:
        return context.set_value(_CURRENT, self, trace.set_span_in_context(self.span))

    @never_raises
    def set(self, fields: Mapping[str, object]) -> None:
        stated = usable(fields)
        self.fields |= stated
        self.record({ATTRIBUTES[name]: value for name, value in stated.items()})

    @never_raises
    def record(self, attributes: Mapping[str, object]) -> None:
        if self.span.is_recording():
            self.span.set_attributes(
                {name: attribute(value) for name, value in attributes.items() if value is not None}
            )

    @never_raises
    def record_usage(
        self, input_tokens: object, output_tokens: object, cached_tokens: object, reasoning_tokens: object
    ) -> None:
        self._generated |= bool(output_tokens)
        self._answered |= bool(output_tokens or (input_tokens and not self.fields.get("streamed")))
        self.record(
            {
                "gen_ai.usage.input_tokens": input_tokens,
                "gen_ai.usage.output_tokens": output_tokens,
                "gen_ai.usage.cache_read.input_tokens": cached_tokens,
                "gen_ai.usage.reasoning.output_tokens": reasoning_tokens,
            }
        )

    def first_token(self) -> None:
        self._answered = self._generated = True
        self.mark("ttft")
        self.touch()

    def token(self, *, reasoning: bool = False) -> None:
        now_ns = self._read_ns or self.now_ns()
        self.mark("ttft", now_ns)
        # An answer that arrived in one piece has no times for its tokens.
        if self._last_token_ns is not None and "stall" not in self._marks:
            stall_ns = max(0, now_ns - self._last_token_ns)
            if self._longest_stall_ns is None or stall_ns > self._longest_stall_ns:
                self._longest_stall_ns = stall_ns
                self.record({"tailmark.longest_stall_ms": stall_ns / NS_PER_MS})
        self._last_token_ns, self._token_read_ns = now_ns, self._read_ns
        if reasoning and not self._reasoning_streamed:
            self._reasoning_streamed = True
            self.record({"tailmark.reasoning_streamed": True})
        self.first_token()

    def excuse(self, duration_ns: int) -> None:
        """The application spent this long between two reads, which is no stall of the server's."""
        if self._last_token_ns is not None:
            self._last_token_ns += duration_ns

    def mark(self, name: str, at_ns: int | None = None) -> None:
        """Records the time since the start as `tailmark.<name>_ms`, the first time only."""
        if name not in self._marks:
            self._marks.add(name)
            self.record({f"tailmark.{name}_ms": ((at_ns or self.now_ns()) - self.started_ns) / NS_PER_MS})

    def forgo(self, *names: str) -> None:
        """Leaves those times unknown, whatever is marked later."""
        self._marks.update(names)

    def hold(self, work: object) -> None:
        """Puts off `end_with_calls` until the work is released."""
        self._open_calls.add(work)

    @never_raises
    def release(self, work: object) -> None:
        with _ending:
            self._open_calls.discard(work)
            if not self._own_work_done:
                return
            # A pool's job may be any background work, so it is waited for only while nothing else has shown.
            shown = self._calls_ending or self._answered
            awaited = [each for each in list(self._open_calls) if not (shown and isinstance(each, Future))]
            if awaited:
                return
        self.end(self._ending_of_block())

    def abandon(self, work: object) -> None:
        if work in self._open_calls:
            self.end(CallEnding("cancelled"))

    def bytes_read(self) -> None:
        """All the tokens in these bytes came at this one time."""
        self._read_ns = self._last_active_ns = self.now_ns()

    def touch(self) -> None:
        """Notes a sign of life. A request that is later found abandoned ended at the last one."""
        self._last_active_ns = self.now_ns()

    @never_raises
    def interrupted(self, ending: CallEnding) -> None:
        """Ends now. A caller who stops waiting once the deadline has passed has timed out."""
        self.touch()
        overdue = ending.outcome == "cancelled" and self._is_overdue()
        self.end(replace(ending, outcome="timeout") if overdue else ending)

    @never_raises
    def end_with_calls(self) -> None:
        """Ends once the calls made inside it have, and as they did: a stream may outlive its `with` block."""
        self.touch()
        self._own_work_done = True
        self.release(None)

    def _ending_of_block(self) -> CallEnding:
        """Leaving the block without an exception is no sign of an answer."""
        status, of_calls = self.fields.get("status"), self._calls_ending
        if of_calls and of_calls.outcome not in ("ok", "unknown"):
            return of_calls
        if isinstance(status, int) and status >= 400:
            return CallEnding(outcome_of_failed_status(status))
        if of_calls:
            return of_calls
        if self._generated or self.fields.get("cache") in ("exact", "semantic", "template"):
            return CallEnding("ok")
        shown = self._answered or str(status)[0] == "2"
        return self._embeddings_ending or CallEnding("ok" if shown else "unknown")

    def _only_embedded(self) -> bool:
        return self.is_embedding or bool(
            self._embeddings_ending and not (self._calls_ending or self._generated)
        )

    @never_raises
    def end(self, ending: CallEnding) -> None:
        """Ends at the last sign of life. An outcome or status that the application stated stands."""
        with _ending:
            if self._ended:
                return
            self._ended = True
        _unended().pop(self, None)
        ending = self._conclude(ending)
        try:
            self._close(ending)
        finally:
            if self._outer:
                self._outer._call_ended(self, ending)

    def _close(self, ending: CallEnding) -> None:
        if ending.outcome not in ("ok", "cancelled", "unknown"):
            self.span.set_status(trace.StatusCode.ERROR)
        # A good stream ends at its last token, however late its finish reason or usage came.
        self.span.end((ending.outcome == "ok" and self._token_read_ns) or self._last_active_ns)

    def _conclude(self, ending: CallEnding) -> CallEnding:
        outcome = cast(Outcome, self.fields.get("outcome", ending.outcome))
        status = cast(int | None, self.fields.get("status", ending.status))
        self.set({"outcome": outcome, "status": status})
        if outcome in ("cancelled", "timeout") and self.fields.get("streamed") and not self._answered:
            # So its first token was later than this, which counts against a bound on the TTFT.
            self.record({"gen_ai.usage.output_tokens": 0})
        self.record({"error.type": ending.error_type})
        return replace(ending, outcome=outcome, status=status)

    def _call_ended(self, call: "Measurement", ending: CallEnding) -> None:
        with _ending:
            self._last_active_ns = max(self._last_active_ns, call._last_active_ns)
            # The loser of a hedged pair is cancelled after the winner has answered.
            counts = ending.outcome != "cancelled"
            if call._only_embedded():
                if counts or call.started_ns >= self._embeddings_ended_ns:
                    self._embeddings_ending, self._embeddings_ended_ns = ending, self.now_ns()
            else:
                self._answered |= call._answered
                if counts or call.started_ns >= self._calls_ended_ns:
                    self._calls_ending, self._calls_ended_ns = ending, self.now_ns()
        self.release(call)

    def _is_overdue(self) -> bool:
        # A deadline from a header is text, and may be anything.
        with suppress(KeyError, ValueError):
            if self.now_ns() - self.started_ns >= float(self.fields["deadline_ms"]) * NS_PER_MS:
                return True
        return bool(self._outer and self._outer._is_overdue())


def current(within: context.Context | None = None) -> Measurement | None:
    return cast(Measurement | None, context.get_value(_CURRENT, within))


def enclosing() -> Measurement | None:
    """The innermost measurement around the running code."""
    frame: FrameType | None = sys._getframe() if blocks_in_generators else None
    while frame and frame not in blocks_in_generators:
        frame = frame.f_back
    resumed = blocks_in_generators.get(frame) if frame else None
    around = current()
    while resumed and around and around is not resumed:
        around = around._outer
    return current() if around else resumed


@functools.cache
def _unended() -> dict[Measurement, None]:
    """Oldest first. Made on first use, so that its exit hook runs before the tracer provider's last flush."""
    unended: dict[Measurement, None] = {}

    @atexit.register
    def end_all() -> None:
        for measurement in reversed(list(unended)):
            measurement.end(CallEnding("cancelled"))

    return unended
