"""Whole answers, within an age and a size. The oldest go first."""

from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from gateway.settings import BackendSettings

# What an entry takes beside its content, also in the tables.
_OVERHEAD_BYTES = 1024
# One answer may take this share of the memory, so that it cannot push all others out.
_LARGEST_SHARE = 1 / 8
# It bounds the time that a search takes.
_MOST_COMPARED = 1000


class Origin(NamedTuple):
    """Who gave an answer, and how."""

    backend: BackendSettings
    content_type: str
    id: str | None


class Meaning(NamedTuple):
    # Of all that must match exactly.
    group: bytes
    text: str
    # Of length 1, in 32-bit floats.
    vector: bytes


@dataclass(slots=True, eq=False)
class KeptAnswer:
    origin: Origin
    content: bytes
    # Input and output, for the limits of those who get it.
    tokens: int
    kept_s: float
    meaning: Meaning | None = None

    @property
    def size_bytes(self) -> int:
        question = len(self.meaning.vector) + 4 * len(self.meaning.text) if self.meaning else 0
        return _OVERHEAD_BYTES + len(self.content) + question


class KeptAnswers:
    def __init__(self, max_bytes: int, max_age_s: float) -> None:
        self.size_bytes = 0
        self.max_bytes, self.largest_bytes = max_bytes, int(max_bytes * _LARGEST_SHARE)
        self._max_age_s = max_age_s
        self._by_key: OrderedDict[bytes, KeptAnswer] = OrderedDict()
        self._by_group: dict[bytes, dict[KeptAnswer, Meaning]] = {}

    def get(self, key: bytes) -> KeptAnswer | None:
        return self._by_key.get(key)

    def in_group(self, group: bytes) -> list[tuple[KeptAnswer, Meaning]]:
        """The newest."""
        return list(islice(reversed(self._by_group.get(group, {}).items()), _MOST_COMPARED))

    def keep(self, key: bytes, answer: KeptAnswer) -> None:
        self._drop(key)
        if len(answer.content) <= self.largest_bytes:
            self._by_key[key] = answer
            self.size_bytes += answer.size_bytes
            self.trim(answer.kept_s)

    def describe(self, key: bytes, answer: KeptAnswer, meaning: Meaning) -> None:
        """Lets similar questions find an answer, if it is still kept."""
        if self._by_key.get(key) is answer:
            self.size_bytes -= answer.size_bytes
            self._by_group.setdefault(meaning.group, {})[answer] = answer.meaning = meaning
            self.size_bytes += answer.size_bytes
            self.trim(answer.kept_s)

    def trim(self, now_s: float) -> None:
        while self._by_key:
            key, oldest = next(iter(self._by_key.items()))
            if self.size_bytes <= self.max_bytes and now_s - oldest.kept_s <= self._max_age_s:
                return
            self._drop(key)

    def _drop(self, key: bytes) -> None:
        if not (answer := self._by_key.pop(key, None)):
            return
        self.size_bytes -= answer.size_bytes
        if answer.meaning:
            del self._by_group[answer.meaning.group][answer]
            if not self._by_group[answer.meaning.group]:
                del self._by_group[answer.meaning.group]
