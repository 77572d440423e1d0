"""Embeddings, which are never streamed."""

from typing import Any

from msgspec import Struct

from gateway.answers.base import (
    Answer,
    Tokens,
    count_in,
    decoder,
)


class _Embedding(Struct, gc=False):
    pass


class _Embeddings(Struct, gc=False):
    data: list[_Embedding] | None = None
    usage: Any = None
    error: Any = None


_decode_embeddings = decoder(_Embeddings)


class EmbeddingsAnswer(Answer):
    generates = False

    def _read_document(self, document: bytes) -> None:
        answer = _decode_embeddings(document)
        if answer.error or not answer.data:
            self._fail(answer.error, document)
        self.tokens = Tokens(count_in(answer.usage, "prompt_tokens"))
        self.token_events = 1
        self._finish_reasons[0] = "stop" if len(answer.data or ()) >= self._inputs else ""
