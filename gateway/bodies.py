"""A caller's JSON. Only what routing needs is read, and every other value passes on byte for byte."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw

from gateway.answers.chat import ChatAnswer
from gateway.answers.ids import original_id
from gateway.answers.responses import ResponsesAnswer
from gateway.apis import Refused, RelayedApi
from gateway.settings import BackendKind, BackendSettings

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
# vLLM serves the lowest number first, and SGLang the highest. Others refuse the field.
_PRIORITY_SIGNS = {BackendKind.VLLM: 1, BackendKind.SGLANG: -1}
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_USUAL_OUTPUT_TOKENS = 256
_BYTES_PER_TOKEN = 4
# An image or a file costs far fewer tokens than its base64 has characters.
_ATTACHMENT_BYTES, _ATTACHMENT_TOKENS = 4000, 1000
_ATTACHMENT = re.compile(rb'(?:base64,|"data":\s*")[A-Za-z0-9+/\\=]{%d,}' % _ATTACHMENT_BYTES)


class RequestBody:
    def __init__(self, api: RelayedApi, written: bytes) -> None:
        self._api = api
        self._written = written
        self.fields = _fields_of(written)
        model = self._value("model")
        self.model = model.encode(errors="replace").decode() if isinstance(model, str) else ""
        stream = self._value("stream")
        if not isinstance(stream, bool | None):
            raise Refused(400, "invalid_body", "stream must be true or false")
        self.streams = bool(stream) and api.answer.generates
        if api.answer is ResponsesAnswer and self._value("background"):
            words = "the gateway cannot fetch a response later: leave `background` out"
            raise Refused(400, "background_not_served", words)
        self.continues = "previous_response_id" in self.fields
        if self.continues and isinstance(earlier := self._value("previous_response_id"), str):
            self.fields["previous_response_id"] = _raw(original_id(earlier))
        self.asks_usage = False
        self._usage_options: dict[str, Any] | None = None
        if self.streams and api.answer is ChatAnswer:
            options = self._value("stream_options") or {}
            self.asks_usage = isinstance(options, dict) and bool(options.get("include_usage"))
            if isinstance(options, dict) and not self.asks_usage:
                self._usage_options = options | {"include_usage": True}

    def replace(self, values: Mapping[str, bytes]) -> None:
        """Takes JSON. It must come before anything asks for the tokens."""
        self.fields |= {name: Raw(value) for name, value in values.items()}
        self._written = msgspec.json.encode(self.fields)
        self.fields = _fields_of(self._written)

    def adds_usage(self, backend: BackendSettings) -> bool:
        """Whether the gateway asks for usage that the caller did not."""
        return self._usage_options is not None and backend.include_usage

    def for_backend(self, backend: BackendSettings, engine_priority: int) -> bytes:
        fields: dict[str, object] = dict(self.fields)
        fields.pop("priority", None)
        if backend.kind in _PRIORITY_SIGNS and self._api.protocol == "openai":
            fields["priority"] = _PRIORITY_SIGNS[backend.kind] * engine_priority
        if backend.model:
            fields["model"] = backend.model
        if self.adds_usage(backend):
            fields["stream_options"] = _raw(self._usage_options)
        return msgspec.json.encode(fields)

    @cached_property
    def input_tokens(self) -> int:
        """An estimate, until the answer gives the true count."""
        return estimated_tokens(self._written)

    @cached_property
    def output_limit(self) -> int | None:
        if not self._api.answer.generates:
            return 0
        limits = (limit for name in _OUTPUT_LIMITS if type(limit := self._value(name)) is int and limit > 0)
        return next(limits, None)

    @cached_property
    def inputs(self) -> int:
        """How many embeddings it asks for. A list of numbers is one input's tokens."""
        if not self._api.answer.generates:
            with suppress(KeyError, IndexError, ValueError, RecursionError):
                items = msgspec.json.decode(self.fields["input"], type=list[Raw])
                return 1 if bytes(items[0])[:1].isdigit() else len(items)
        return 1

    @property
    def expected_tokens(self) -> int:
        """What limits are charged at first."""
        return self.input_tokens + (_USUAL_OUTPUT_TOKENS if self.output_limit is None else self.output_limit)

    def _value(self, name: str) -> Any:
        if name not in self.fields:
            return None
        try:
            return json.loads(bytes(self.fields[name]))
        except (ValueError, RecursionError):
            raise Refused(400, "invalid_body", f"the value of {name} cannot be read") from None


def estimated_tokens(written: bytes) -> int:
    size, attachments = len(written), 0
    for found in _ATTACHMENT.finditer(written) if size > _ATTACHMENT_BYTES else ():
        size, attachments = size - (found.end() - found.start()), attachments + 1
    return size // _BYTES_PER_TOKEN + attachments * _ATTACHMENT_TOKENS


def _raw(value: object) -> Raw:
    return Raw(json.dumps(value).encode())


def _fields_of(written: bytes) -> dict[str, Raw]:
    with suppress(ValueError, RecursionError):
        return _decode_fields(written)
    with suppress(ValueError, RecursionError, AttributeError):
        # JavaScript writes half of a surrogate pair where it has cut a string, and backends take that.
        return {name.encode().decode(): _raw(value) for name, value in json.loads(written).items()}
    raise Refused(400, "invalid_body", "the body must be a JSON object")
