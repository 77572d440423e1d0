"""Embeddings from a backend, or from an ONNX model in this process. Each gives None for a text it skips."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gateway.cache.settings import TOKENIZER_FILE, model_file_in
from gateway.upstream import Upstream

_BACKEND_TIMEOUT_S = 5
_MOST_TOKENS = 128


class NoEmbedding(Exception):
    """Its words quote no text."""


class _Embedding(msgspec.Struct):
    embedding: list[float]


class _Embeddings(msgspec.Struct):
    data: tuple[_Embedding]


async def embed_at(upstream: Upstream, text: str) -> bytes | None:
    if quota := upstream.quota:
        # At most a token a character.
        if quota.wait_s(len(text), time.monotonic()):
            return None
        quota.charge(len(text), time.monotonic())
    model = {"model": upstream.settings.model} if upstream.settings.model else {}
    asked = msgspec.json.encode(model | {"input": text})
    status, reply = await upstream.ask("POST", "/embeddings", "openai", asked, _BACKEND_TIMEOUT_S)
    if status != 200:
        raise NoEmbedding(f"{upstream.name} gave {f'status {status}' if status else 'no answer'}")
    try:
        return _of_unit_length(msgspec.json.decode(reply, type=_Embeddings).data[0].embedding)
    except (ValueError, RecursionError):
        raise NoEmbedding(f"{upstream.name} gave an answer that is not an embedding") from None


class LocalModel:
    """A sentence encoder whose token vectors are averaged, such as all-MiniLM-L6-v2."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "embeddings")
        # So that the first question does not wait for it.
        self._thread.submit(lambda: self._loaded)

    async def embed(self, text: str) -> bytes | None:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, text)
        except Exception as error:
            # Both libraries raise plain exceptions, which may quote the text.
            raise NoEmbedding(f"the model in {self._folder} failed with {type(error).__name__}") from None

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(str(self._folder / TOKENIZER_FILE))
        tokenizer.truncation = tokenizer.padding = None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        model = str(model_file_in(self._folder))
        return tokenizer.compile(), onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def _run(self, text: str) -> bytes | None:
        tokenizer, session = self._loaded
        tokens = tokenizer.encode(text)
        # All words that the model does not know look alike to it.
        is_unknown = any(tokenizer.id_to_token(each) in ("[UNK]", "<unk>") for each in tokens.ids)
        if is_unknown or len(tokens.ids) > _MOST_TOKENS:
            return None
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {each.name: np.array([given[each.name]], np.int64) for each in session.get_inputs()}
        output = session.run(None, inputs)[0][0]
        return _of_unit_length(output.mean(axis=0) if output.ndim == 2 else output)


def _of_unit_length(numbers: ArrayLike) -> bytes:
    vector = np.asarray(numbers, np.float64)
    length = np.linalg.norm(vector)
    if not 0 < length < np.inf:
        raise ValueError
    return bytes((vector / length).astype(np.float32))
