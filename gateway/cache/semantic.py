"""Finds the answer to a question that means the same. Its failures cost a request only the hit."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from core.selection import labels_match
from gateway.cache.answers import KeptAnswer, Meaning
from gateway.cache.embedders import LocalModel, NoEmbedding, embed_at
from gateway.cache.guards import may_mean_the_same
from gateway.cache.keys import digest
from gateway.cache.questions import Question
from gateway.cache.settings import SemanticSettings
from gateway.upstream import Upstream

log = logging.getLogger(__name__)

_MOST_UNDER_WAY = 32
# After a failure, no question is embedded for this long.
_REST_S = 5
# Of those above the threshold, the nearest are put to the guards.
_MOST_GUARDED = 8


class SemanticSearch:
    def __init__(self, settings: SemanticSettings, clock: Callable[[], float]) -> None:
        self.settings = settings
        self._clock = clock
        self._model = LocalModel(settings.model_folder) if settings.model_folder else None
        self._under_way: set[asyncio.Task[Meaning | None]] = set()
        self._failed_s = -math.inf

    def start(
        self, question: Question, labels: Mapping[str, str], upstreams: Mapping[str, Upstream]
    ) -> "tuple[bytes, asyncio.Task[Meaning | None]] | None":
        """The group to search, and the embedding that is under way. None if there is to be none."""
        if len(self._under_way) >= _MOST_UNDER_WAY or self._clock() - self._failed_s < _REST_S:
            return None
        if upstream := upstreams.get(self.settings.backend or ""):
            backend = upstream.settings
            if not labels_match(labels, backend.match):
                return None
            # The vectors of two models cannot be compared.
            group = digest(question.group, backend.url.get_secret_value(), backend.model or "")
            question = question._replace(group=group)
        task = asyncio.create_task(self._meaning(question, upstream))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.remove)
        return question.group, task

    def alike(self, meaning: Meaning, kept: Sequence[tuple[KeptAnswer, Meaning]]) -> Iterator[KeptAnswer]:
        """The nearest first."""
        kept = [each for each in kept if len(each[1].vector) == len(meaning.vector)]
        vector = np.frombuffer(meaning.vector, np.float32)
        others = np.frombuffer(b"".join(other.vector for _, other in kept), np.float32)
        # Not by `@`, which may start threads.
        scores = np.einsum("ij,j->i", others.reshape(len(kept), len(vector)), vector)
        for place in np.argsort(-scores, kind="stable")[:_MOST_GUARDED]:
            answer, other = kept[place]
            is_near = scores[place] >= self.settings.threshold or meaning.text == other.text
            if is_near and may_mean_the_same(meaning.text, other.text):
                yield answer

    async def _meaning(self, question: Question, upstream: Upstream | None) -> Meaning | None:
        try:
            if self._model:
                vector = await self._model.embed(question.text)
            elif upstream:
                vector = await embed_at(upstream, question.text)
            else:
                raise NoEmbedding(f"no backend is named {self.settings.backend}")
        except NoEmbedding as error:
            if self._failed_s == -math.inf:
                log.warning("The semantic cache has no embeddings: %s", error)
            self._failed_s = self._clock()
            return None
        self._failed_s = -math.inf
        return Meaning(question.group, question.text, vector) if vector else None
