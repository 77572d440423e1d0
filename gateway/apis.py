"""The APIs that are relayed, and how each words an error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from core.outcomes import outcome_of_status
from core.request import Outcome
from gateway.answers.base import Answer
from gateway.answers.chat import ChatAnswer
from gateway.answers.embeddings import EmbeddingsAnswer
from gateway.answers.messages import MessagesAnswer
from gateway.answers.responses import ResponsesAnswer
from gateway.settings import ApiFamily

# Anthropic's names. OpenAI's clients go by the status alone.
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


@dataclass
class Refused(Exception):
    """An error of the gateway's own. Its words never quote a key, a prompt or a backend."""

    status: int
    code: str
    message: str
    # Default: what the status says.
    stated: Outcome | None = None
    retry_after_s: float | None = None
    # The gateway has done all that a retry could, so the official clients are told not to.
    is_final: bool = field(default=False, kw_only=True)

    @property
    def outcome(self) -> Outcome:
        return self.stated or outcome_of_status(self.status)

    def headers(self) -> dict[str, str]:
        headers = {"x-should-retry": "false"} if self.is_final else {}
        if self.retry_after_s is not None:
            headers["retry-after"] = str(max(1, math.ceil(self.retry_after_s)))
        return headers

    def body(self) -> bytes:
        """One shape that the clients of every API read."""
        return msgspec.json.encode({"type": "error", "error": self._error()})

    def event(self, api: "RelayedApi") -> bytes:
        """Ends a stream so that its client raises. The Responses API's own error event is flat."""
        error = self._error()
        data = b"data: %b\n\n" % msgspec.json.encode({**error, "type": "error", "error": error})
        return data if api.answer is ChatAnswer else b"event: error\n" + data

    def _error(self) -> dict[str, str | None]:
        kind = _ERROR_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        return {"message": self.message, "type": kind, "param": None, "code": self.code}


@dataclass(frozen=True)
class RelayedApi:
    # After a backend's URL.
    path: str
    # As OpenTelemetry names it.
    operation: str
    protocol: ApiFamily
    answer: type[Answer]
    # With a model, the least work that can be asked for.
    least_request: Mapping[str, object]

    def least_body(self, model: str) -> bytes:
        return msgspec.json.encode({"model": model, **self.least_request})


# What a quota is charged for such a request.
LEAST_REQUEST_TOKENS = 30
_ONE_TOKEN_CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


APIS = {
    f"/v1{api.path}": api
    for api in (
        RelayedApi("/chat/completions", "chat", "openai", ChatAnswer, _ONE_TOKEN_CHAT),
        RelayedApi(
            "/completions", "text_completion", "openai", ChatAnswer, {"prompt": "Hi", "max_tokens": 1}
        ),
        RelayedApi("/embeddings", "embeddings", "openai", EmbeddingsAnswer, {"input": "Hi"}),
        # OpenAI refuses a lower limit.
        RelayedApi("/responses", "chat", "openai", ResponsesAnswer, {"input": "Hi", "max_output_tokens": 16}),
        RelayedApi("/messages", "chat", "anthropic", MessagesAnswer, _ONE_TOKEN_CHAT),
    )
}
