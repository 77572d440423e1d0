"""Chat completions and completions, whose chunks differ only in where the text is."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from gateway.answers.base import (
    Answer,
    Unreadable,
    decoder,
    openai_tokens,
)


class _Said(Struct, gc=False):
    """Everything that a model generates. The role, which comes first, is not among it."""

    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: Any = None
    function_call: Any = None
    refusal: Any = None
    audio: Any = None


class _ChatChoice(Struct, gc=False):
    index: int | None = 0
    delta: _Said | None = None
    message: _Said | None = None
    text: Any = None
    finish_reason: Any = None
    error: Any = None


class _ChatChunk(Struct, gc=False):
    id: Any = None
    choices: list[_ChatChoice] | None = None
    usage: Any = None
    error: Any = None


class _PlainText(Struct, gc=False):
    content: Annotated[str, msgspec.Meta(min_length=1)]


class _PlainChoice(Struct, gc=False):
    delta: _PlainText
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class _PlainChunk(Struct, gc=False):
    """Some text for the first choice, and no other news."""

    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


_decode_chat = decoder(_ChatChunk)
_decode_plain_chunk = msgspec.json.Decoder(_PlainChunk).decode


class ChatAnswer(Answer):
    # Whether the last event was text for the first choice, so that the next probably is too.
    _is_writing = False

    def feed(self, data: bytes, now_s: float) -> bytes:
        """Nearly every read is one further piece of text, which one call into C can tell."""
        if self._is_writing and not self.unfinished and data[:5] == b"data:" and data[-2:] == b"\n\n":
            try:
                _decode_plain_chunk(data[5:])
            except (ValueError, RecursionError):
                return super().feed(data, now_s)
            self.token_events += 1
            if now_s - self.silent_since_s > self.longest_stall_s:
                self.longest_stall_s = now_s - self.silent_since_s
            self.last_token_s = self.silent_since_s = now_s
            return data
        return super().feed(data, now_s)

    def _read_event(self, payload: bytes) -> bool:
        chunk, reasons, says_more = _decode_chat(payload), self._finish_reasons, False
        for choice in chunk.choices or ():
            said = choice.delta or choice.message
            if (said and (said.content or self._says_otherwise(said))) or choice.text:
                self.token_events += 1
                self._is_writing = bool(said and said.content and choice.index == 0)
                says_more = True
            if choice.finish_reason:
                reasons[choice.index] = choice.finish_reason
                says_more = True
            elif choice.index not in reasons:
                reasons[choice.index] = ""
            if choice.error:
                self._fail(choice.error, payload)
        if not self.id:
            self.id = chunk.id
        if chunk.error:
            self._fail(chunk.error, payload)
        if not chunk.usage:
            return False
        self.tokens = openai_tokens(chunk.usage, "prompt_tokens", "completion_tokens")
        return self._hide_usage and not says_more and (not chunk.choices or bool(self.finish_reason))

    def _says_otherwise(self, said: _Said) -> bool:
        if said.reasoning or said.reasoning_content:
            self.shows_reasoning = True
            return True
        return bool(said.tool_calls or said.function_call or said.refusal or said.audio)

    def _read_document(self, document: bytes) -> None:
        self._read_event(document)
        if not self._finish_reasons and not self.error:
            raise Unreadable
        # A whole document cannot have stopped short, so a server that gives no reason has finished.
        self._finish_reasons = {index: reason or "stop" for index, reason in self._finish_reasons.items()}
