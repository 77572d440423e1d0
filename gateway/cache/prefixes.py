"""Which backend last read the start of a prompt. Only digests are kept."""

from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from gateway.bodies import RequestBody, estimated_tokens
from gateway.cache.keys import digest, is_same_model
from gateway.routes import HeldPrefix
from gateway.settings import BackendSettings

# In the order in which a model reads them.
_PROMPT_FIELDS = ("tools", "system", "instructions", "messages", "input", "prompt")
# These keep an engine's own cache apart.
_SCOPE_FIELDS = ("model", "cache_salt")
_LEAST_BLOCK_BYTES = 256
# A block is this share of all before it, so that a prompt of any length has few.
_BLOCK_SHARE = 1 / 16
_MOST_BLOCKS = 50_000
# About as long as hosted APIs keep a prefix.
_HELD_S = 600


class Prefix(NamedTuple):
    digest: bytes
    tokens: int


def prefixes_of(scope: bytes, body: RequestBody) -> list[Prefix]:
    """The shortest first."""
    prompt = b"".join(body.fields[name] for name in _PROMPT_FIELDS if name in body.fields)
    hashed = sha256(digest(scope, *(body.fields.get(name, b"") for name in _SCOPE_FIELDS)))
    # An attachment has fewer tokens than its bytes suggest. That is spread over the whole prompt.
    tokens, prefixes, start = min(estimated_tokens(prompt), body.input_tokens), [], 0
    while (end := start + max(_LEAST_BLOCK_BYTES, int(start * _BLOCK_SHARE))) <= len(prompt):
        hashed.update(prompt[start:end])
        prefixes.append(Prefix(hashed.digest(), tokens * end // len(prompt)))
        start = end
    return prefixes


class PrefixIndex:
    def __init__(self, most_blocks: int = _MOST_BLOCKS) -> None:
        self._most_blocks = most_blocks
        self._readers: OrderedDict[bytes, tuple[BackendSettings, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._readers)

    def longest(
        self, prefixes: Sequence[Prefix], among: Sequence[BackendSettings], now_s: float
    ) -> HeldPrefix | None:
        for prefix in reversed(prefixes):
            if found := self._readers.get(prefix.digest):
                backend, read_s = found
                if now_s - read_s <= _HELD_S and any(is_same_model(backend, each) for each in among):
                    return HeldPrefix(backend.name, prefix.tokens)
        return None

    def remember(self, prefixes: Sequence[Prefix], backend: BackendSettings, now_s: float) -> None:
        reading = backend, now_s
        # The longest first, so that the shortest, which most prompts share, is forgotten last.
        for prefix in reversed(prefixes):
            self._readers[prefix.digest] = reading
            self._readers.move_to_end(prefix.digest)
        while len(self._readers) > self._most_blocks:
            self._readers.popitem(last=False)
