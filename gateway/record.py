"""What happened to one request, and its spans: one for the request, and one inside it for each attempt."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from core.request import BAD_OUTCOMES, MAX_LABEL_CHARS, Layer, Outcome
from gateway.apis import RelayedApi
from gateway.exchange import Exchange

Attribute = str | bool | int | float | None

_SCOPE = "tailmark_gateway"
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")
# In the order of `Tokens`.
_USAGE = [
    f"gen_ai.usage.{name}"
    for name in ("input_tokens", "output_tokens", "cache_read.input_tokens", "reasoning.output_tokens")
]


@dataclass(slots=True)
class AttemptRecord:
    exchange: Exchange
    model: str
    tier: int
    span_id: bytes = field(default_factory=lambda: os.urandom(8))
    # Left out for the attempt that was under way when the request ended: it shares that outcome.
    outcome: Outcome | None = None
    error_name: str | None = None


@dataclass(slots=True)
class ReplayRecord:
    """An answer from a cache."""

    tier: str
    started_s: float = field(default_factory=time.monotonic)
    id: str | None = None
    first_token_s: float | None = None
    last_token_s: float | None = None
    silent_since_s: float | None = None
    longest_stall_s: float = 0.0

    def note_token(self, now_s: float) -> None:
        self.first_token_s = self.first_token_s or now_s
        self.longest_stall_s = max(self.longest_stall_s, now_s - (self.silent_since_s or now_s))
        self.last_token_s = self.silent_since_s = now_s


class RequestRecord:
    """Times are those of `time.monotonic`."""

    def __init__(self, api: RelayedApi, labels: dict[str, str], traceparent: str) -> None:
        self.api = api
        self.labels = labels
        self.arrived_s = time.monotonic()
        self.model = ""
        self.streamed: bool | None = None
        self.deadline_s: float | None = None
        self.read_s: float | None = None
        self.queue_wait_s: float | None = None
        # Spent behind leaders that left it no answer, beside what that added to its queue wait.
        self.followed_s: float | None = None
        # From its arrival to its last token, as predicted when it was first placed.
        self.predicted_s: float | None = None
        self.hedged = False
        self.attempts: list[AttemptRecord] = []
        self.cache: str | None = None
        self.replay: ReplayRecord | None = None
        # Only for a request whose answer went on for others after it had ended.
        self.ended_s: float | None = None
        self.outcome = Outcome.ERROR
        self.status = 500
        self.error_name: str | None = None
        # The wall clock is read once, so that a step in it cannot bend a duration.
        self._arrived_ns = time.time_ns()
        parent = _TRACEPARENT.match(traceparent)
        self.trace_id = bytes.fromhex(parent[1]) if parent else os.urandom(16)
        self._parent_id = bytes.fromhex(parent[2]) if parent else b""

    @property
    def answering(self) -> AttemptRecord | None:
        """The attempt by which the request is known."""
        return self.attempts[-1] if self.attempts and not self.replay else None

    def traceparent(self, attempt: AttemptRecord) -> str:
        """Always sampled, as an engine's span is of use only if there is one for every request."""
        return f"00-{self.trace_id.hex()}-{attempt.span_id.hex()}-01"

    def spans(self) -> bytes:
        """A `ResourceSpans` with no resource. Several, end to end, are one too."""
        ended_s, span_id, message = self.ended_s or time.monotonic(), os.urandom(8), ResourceSpans()
        scope = message.scope_spans.add()
        scope.scope.name = _SCOPE
        last = self.answering
        end_s = _last_token_s(last, self.outcome) or ended_s
        if self.replay and self.outcome is Outcome.OK:
            end_s = self.replay.last_token_s or ended_s
        span = self._add(scope, span_id, self._parent_id, self.arrived_s, end_s, self.outcome)
        span.name, span.kind = "tailmark.request", Span.SPAN_KIND_SERVER
        _add_repeating(span, tuple((f"tailmark.{name}", value) for name, value in self.labels.items()))
        _add_repeating(span, self._ending(last, self.outcome, self.status, self.error_name))
        times_s = {"queue_wait": self.queue_wait_s, "deadline": self.deadline_s, **self._stages_s()}
        times_s |= {"predicted": self.predicted_s, "wasted": self._wasted_s(ended_s)}
        if self.hedged:
            _add(span, {"tailmark.hedged": True})
        _add(
            span, {f"tailmark.{name}_ms": 1000.0 * each for name, each in times_s.items() if each is not None}
        )
        if self.cache:
            _add(span, {"tailmark.cache": self.cache})
        if self.replay:
            self._add_replay(span, self.replay)
        else:
            self._add_answer(span, last, self.outcome, self.arrived_s)
        for attempt in self.attempts:
            exchange, outcome = attempt.exchange, attempt.outcome or self.outcome
            end_s = _last_token_s(attempt, outcome) or min(exchange.ended_s or ended_s, ended_s)
            span = self._add(scope, attempt.span_id, span_id, exchange.started_s, end_s, outcome)
            span.name, span.kind = self.api.operation, Span.SPAN_KIND_CLIENT
            _add_repeating(span, self._ending(attempt, outcome, exchange.status, attempt.error_name))
            self._add_answer(span, attempt, outcome, exchange.started_s)
        return message.SerializeToString()

    def _add(
        self,
        scope: ScopeSpans,
        span_id: bytes,
        parent_id: bytes,
        start_s: float,
        end_s: float,
        outcome: Outcome,
    ) -> Span:
        span = scope.spans.add()
        span.trace_id, span.span_id, span.parent_span_id = self.trace_id, span_id, parent_id
        span.start_time_unix_nano = self._arrived_ns + 1000 * self._elapsed_us(start_s)
        span.end_time_unix_nano = self._arrived_ns + 1000 * self._elapsed_us(end_s)
        if outcome in BAD_OUTCOMES:
            span.status.code = Status.STATUS_CODE_ERROR
        return span

    def _elapsed_us(self, at_s: float) -> int:
        """Whole, as it is stored, so that a first token that is also the last leaves no time for a speed."""
        return round((at_s - self.arrived_s) * 1e6)

    def _ending(
        self, attempt: AttemptRecord | None, outcome: Outcome, status: int | None, error_name: str | None
    ) -> tuple[tuple[str, Attribute], ...]:
        backend = attempt.exchange.backend if attempt else None
        return (
            ("tailmark.layer", Layer.GATEWAY),
            ("gen_ai.operation.name", self.api.operation),
            ("gen_ai.request.model", (attempt.model if attempt else self.model)[:MAX_LABEL_CHARS]),
            ("tailmark.streamed", self.streamed),
            ("tailmark.outcome", outcome),
            ("http.response.status_code", status),
            ("error.type", error_name),
            ("tailmark.replica", backend.name if backend else None),
            ("tailmark.pool", backend.pool if backend else None),
            ("tailmark.fallback_tier", str(attempt.tier) if attempt else None),
        )

    def _wasted_s(self, ended_s: float) -> float | None:
        """The slot time of the attempts that failed, lost to a hedged copy, or shared a bad outcome."""
        lost = [each.exchange for each in self.attempts if each.outcome or self.outcome in BAD_OUTCOMES]
        return sum(min(each.ended_s or ended_s, ended_s) - each.started_s for each in lost) if lost else None

    def _stages_s(self) -> dict[str, float | None]:
        stages_s = {"stage.read_request": self.read_s, "stage.follow": self.followed_s}
        ready_s = self.arrived_s + (self.read_s or 0) + (self.followed_s or 0) + (self.queue_wait_s or 0)
        if self.answering:
            last = self.answering.exchange
            stages_s["stage.connect"] = last.connected_s and last.connected_s - last.started_s
            if len(self.attempts) > 1:
                stages_s["stage.hedge" if self.hedged else "stage.retries"] = max(0, last.started_s - ready_s)
        elif self.replay and self.attempts:
            # The cache was its last attempt.
            stages_s["stage.retries"] = max(0, self.replay.started_s - ready_s)
        return stages_s

    def _add_replay(self, span: Span, replay: ReplayRecord) -> None:
        # No model worked for it. The zeros outrank a client's counts, which would give an absurd speed.
        facts: dict[str, Attribute] = dict.fromkeys(_USAGE, 0)
        facts["tailmark.fallback_tier"] = replay.tier
        if replay.id and replay.id.isascii():
            facts["gen_ai.response.id"] = replay.id[:MAX_LABEL_CHARS]
        if replay.first_token_s is not None:
            facts["tailmark.ttft_ms"] = self._elapsed_us(replay.first_token_s) / 1000
            facts["tailmark.longest_stall_ms"] = 1000 * replay.longest_stall_s
        _add(span, facts)

    def _add_answer(
        self, span: Span, attempt: AttemptRecord | None, outcome: Outcome, since_s: float
    ) -> None:
        answer = attempt.exchange.answer if attempt else None
        facts: dict[str, Attribute] = {}
        if answer:
            facts = dict(zip(_USAGE, answer.tokens, strict=True))
            if answer.has_several_choices:
                facts["tailmark.several_choices"] = True
            if isinstance(answer.id, str) and answer.id.isascii():
                facts["gen_ai.response.id"] = answer.id[:MAX_LABEL_CHARS]
        if answer and answer.first_token_s is not None:
            ttft_us = self._elapsed_us(answer.first_token_s) - self._elapsed_us(since_s)
            facts["tailmark.ttft_ms"] = ttft_us / 1000
            if answer.shows_reasoning or answer.tokens.reasoning:
                facts["tailmark.reasoning_streamed"] = answer.shows_reasoning
            if answer.token_events > 1 or outcome is Outcome.TIMEOUT:
                facts["tailmark.longest_stall_ms"] = 1000 * answer.longest_stall_s
        elif self.streamed and outcome in (Outcome.CANCELLED, Outcome.TIMEOUT):
            # Says that the first token was certainly later than this.
            facts["gen_ai.usage.output_tokens"] = 0
        _add(span, facts)


def _last_token_s(attempt: AttemptRecord | None, outcome: Outcome) -> float | None:
    """Where the span of a good stream ends, however late its finish reason, usage or closing came."""
    answer = attempt.exchange.answer if attempt and outcome is Outcome.OK else None
    return answer.last_token_s if answer and answer.first_token_s is not None else None


def loss_report(first_ns: int, last_ns: int, spans: int = 0) -> bytes:
    """Tells the collector that it will not hear what ended in this time. 0 spans means an unknown number."""
    message = ResourceSpans()
    scope = message.scope_spans.add()
    scope.scope.name = "tailmark.losses"
    span = scope.spans.add(trace_id=os.urandom(16), span_id=os.urandom(8), name="dropped")
    span.start_time_unix_nano, span.end_time_unix_nano = first_ns, max(first_ns, last_ns)
    _add(span, {"dropped_spans": spans})
    return message.SerializeToString()


def _add(span: Span, attributes: Mapping[str, Attribute]) -> None:
    add = span.attributes.add
    for key, value in attributes.items():
        if isinstance(value, float):
            add(key=key).value.double_value = value
        elif isinstance(value, bool):
            add(key=key).value.bool_value = value
        elif isinstance(value, int):
            add(key=key).value.int_value = value
        elif value:
            add(key=key).value.string_value = value


def _add_repeating(span: Span, attributes: tuple[tuple[str, Attribute], ...]) -> None:
    span.MergeFromString(_encoded(attributes))


@lru_cache(4096)
def _encoded(attributes: tuple[tuple[str, Attribute], ...]) -> bytes:
    span = Span()
    _add(span, dict(attributes))
    return span.SerializeToString()
