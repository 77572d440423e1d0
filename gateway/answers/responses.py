"""OpenAI's Responses API."""

from typing import Any

from gateway.answers.base import (
    Answer,
    decode_object,
    openai_tokens,
    part,
)


class ResponsesAnswer(Answer):
    def _read_event(self, payload: bytes) -> None:
        event = decode_object(payload)
        kind = str(event.get("type"))
        if kind.endswith(".delta"):
            self.token_events += bool(event.get("delta"))
            self.shows_reasoning |= kind == "response.reasoning_text.delta"
        elif kind == "error" or event.get("error"):
            self._fail(event.get("error") or event, payload)
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._read_response(event.get("response"), kind.removeprefix("response."), payload)
        else:
            self.id = self.id or part(event, "response", "id")

    def _read_document(self, document: bytes) -> None:
        response = decode_object(document)
        status = response.get("status") or ("completed" if response.get("output") else "failed")
        self._read_response(response, status, document)

    def _read_response(self, response: Any, status: str, document: bytes) -> None:
        self.id, self.ended = part(response, "id") or self.id, True
        self.tokens = openai_tokens(part(response, "usage"), "input_tokens", "output_tokens")
        reason = part(response, "incomplete_details", "reason") or status
        self._finish_reasons[0] = "" if status in ("queued", "in_progress") else reason
        if part(response, "output") and not self.token_events:
            self.token_events = 1
        if status == "failed" or part(response, "error"):
            self._fail(part(response, "error"), document)
