"""Reads an answer as it passes: its first token, stalls, usage and end. None of its text is kept."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec

from core.outcomes import Signs, classify
from core.request import MAX_LABEL_CHARS, Outcome
from core.spans import MAX_TOKENS
from gateway.answers.events import data_of, split_events, whole_events_end

Shape = TypeVar("Shape")


class Unreadable(Exception):
    """It is not JSON, or not of the API's shape."""


class Tokens(NamedTuple):
    input: int | None = None
    output: int | None = None
    cached: int | None = None
    reasoning: int | None = None


class StatedError(NamedTuple):
    """An error inside an answer whose status was 200."""

    outcome: Outcome
    status: int | None
    document: bytes


def decoder(shape: type[Shape]) -> Callable[[bytes], Shape]:
    strict = msgspec.json.Decoder(shape).decode

    def decode(data: bytes) -> Shape:
        try:
            return strict(data)
        except (ValueError, RecursionError):
            pass
        try:
            # Engines write -Infinity and halves of surrogate pairs, and the official clients read them.
            return msgspec.convert(json.loads(data.decode(errors="replace")), shape)
        except (ValueError, RecursionError):
            raise Unreadable from None

    return decode


decode_object: Callable[[bytes], dict[str, Any]] = decoder(dict)


def part(document: Any, *path: str) -> Any:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def count_in(usage: Any, *path: str) -> int | None:
    count = part(usage, *path)
    return count if type(count) is int and 0 <= count <= MAX_TOKENS else None


def openai_tokens(usage: Any, read: str, written: str) -> Tokens:
    return Tokens(
        count_in(usage, read),
        count_in(usage, written),
        count_in(usage, f"{read}_details", "cached_tokens"),
        count_in(usage, f"{written}_details", "reasoning_tokens") or count_in(usage, "reasoning_tokens"),
    )


@lru_cache(256)
def _outcome(finish_reason: str, has_tokens: bool) -> Outcome:
    return classify(Signs(200, finish_reason=finish_reason, first_token=has_tokens, read_to_end=True)).outcome


class Answer:
    """Each API's subclass reads one event, or one whole document."""

    generates: ClassVar[bool] = True

    def __init__(self, *, hide_usage: bool = False, usage_is_asked: bool = False, inputs: int = 1) -> None:
        self.id: Any = None
        self.tokens = Tokens()
        self.error: StatedError | None = None
        # The stream has said that it is over.
        self.ended = False
        self.first_token_s: float | None = None
        self.last_token_s = 0.0
        # Later than the last token if the caller has held the stream up since.
        self.silent_since_s = 0.0
        self.longest_stall_s = 0.0
        self.token_events = 0
        self.shows_reasoning = False
        # The start of an event whose end has not come yet.
        self.unfinished = b""
        self._hide_usage = hide_usage
        self._usage_is_asked = usage_is_asked
        self._inputs = inputs
        # By choice. Empty until that choice has finished.
        self._finish_reasons: dict[Any, Any] = {}

    @property
    def finish_reason(self) -> str:
        """Empty until every choice has one."""
        reasons = self._finish_reasons.values()
        return " ".join(sorted({str(each) for each in reasons}))[:MAX_LABEL_CHARS] if all(reasons) else ""

    @property
    def is_whole(self) -> bool:
        """Whether the model said all that it meant to, even if that was nothing."""
        return not self.error and _outcome(self.finish_reason, True) is Outcome.OK

    @property
    def has_several_choices(self) -> bool:
        return len(self._finish_reasons) > 1

    @property
    def awaits_usage(self) -> bool:
        return self.is_whole and not self.ended and self.tokens.output is None

    @property
    def is_delivered(self) -> bool:
        """Whether the caller would miss nothing that it asked for, if the stream broke now."""
        return self.is_whole and not (self._usage_is_asked and self.awaits_usage)

    def outcome(self) -> Outcome:
        if self.error:
            return self.error.outcome
        return _outcome(self.finish_reason, bool(self.token_events or self.tokens.output))

    def feed(self, data: bytes, now_s: float) -> bytes:
        """What to pass on: whole events only, so that an error of the gateway's own can follow them."""
        if self.unfinished:
            data, self.unfinished = self.unfinished + data, b""
        if (end := whole_events_end(data)) < len(data):
            data, self.unfinished = data[:end], data[end:]
        events, separator = split_events(data)
        tokens_before, held_back = self.token_events, []
        for event in events:
            payload = event[6:] if event[:7] == b"data: {" and b"\n" not in event else data_of(event)
            if self.ended or (payload and not self._passes(payload)):
                held_back.append(event)
        if self.token_events > tokens_before:
            if self.first_token_s is None:
                self.first_token_s = now_s
            else:
                self.note_silence(now_s)
            self.last_token_s = self.silent_since_s = now_s
        if held_back:
            return b"".join(_without(events, held_back, separator))
        return data

    def note_silence(self, until_s: float) -> None:
        self.longest_stall_s = max(self.longest_stall_s, until_s - self.silent_since_s)

    def read_whole(self, document: bytes) -> None:
        """An answer that was not streamed."""
        try:
            self._read_document(document)
        except Unreadable:
            self._fail(None, b"")

    def _passes(self, payload: bytes) -> bool:
        """An error, and the end of a stream that stopped short, give way to the gateway's own error."""
        try:
            if payload == b"[DONE]":
                self.ended = True
            elif self._read_event(payload):
                return False
        except Unreadable:
            self._fail(None, b"")
        return not self.ended or self.is_whole

    def _read_event(self, payload: bytes) -> bool | None:
        """True for an event that the caller is not to see."""
        raise Unreadable

    def _read_document(self, document: bytes) -> None:
        raise Unreadable

    def _fail(self, error: Any, document: bytes) -> None:
        code, kind = part(error, "code"), part(error, "type")
        status = code if type(code) is int and 400 <= code < 600 else None
        name = " ".join(each for each in (kind, code) if isinstance(each, str))
        outcome = classify(Signs(status, failed=True, error_name=name)).outcome
        # It was not our caller who cancelled.
        self.error = StatedError(Outcome.ERROR if outcome is Outcome.CANCELLED else outcome, status, document)
        self.ended = True


def _without(events: list[bytes], held_back: list[bytes], separator: bytes) -> list[bytes]:
    # From the end, as an event after the stream's end may equal one before it.
    kept = []
    for event in reversed(events):
        if held_back and event is held_back[-1]:
            held_back.pop()
        else:
            kept.append(event + separator)
    return kept[::-1]
