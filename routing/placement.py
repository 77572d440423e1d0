"""Which backend a request goes to."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from routing.forecast import Prediction
from routing.view import Backend, Estimate, Place, Ticket


class Question(NamedTuple):
    """The request in hand."""

    ticket: Ticket
    place: Place
    prediction: Prediction
    now_s: float

    def estimate(self, backend: Backend) -> Estimate:
        return self.prediction.on(backend, self.place, self.now_s)


class Placed(NamedTuple):
    backend: Backend
    # False when the request is expected to miss its target even there.
    feasible: bool = True


class Placement(Protocol):
    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        """`backends` is never empty."""

    def slack_s(self, question: Question, backend: Backend) -> float:
        """How much longer the request can wait there, and still meet its target."""
        return math.inf


class RoundRobin(Placement):
    def __init__(self) -> None:
        self._turns: Counter[tuple[str, int]] = Counter()

    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        # Each set of backends has a turn of its own, or two interleaved streams would each skip half.
        ring = (backends[0].name, len(backends))
        self._turns[ring] += 1
        return Placed(backends[(self._turns[ring] - 1) % len(backends)])


class Random(Placement):
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        return Placed(self._random.choice(backends))


class LeastLoaded(Placement):
    """The fewest active and waiting requests for each slot."""

    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        return Placed(min(backends, key=Backend.load))


class LatencyAware(Placement):
    """The least loaded of the backends predicted to give the first token in time, or else the quickest."""

    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        left_s = _first_token_left_s(question)
        predicted_s = {}
        for backend in sorted(backends, key=Backend.load):
            predicted_s[backend] = question.estimate(backend).first_token_s
            if predicted_s[backend] <= left_s:
                return Placed(backend)
        return Placed(min(predicted_s, key=predicted_s.__getitem__), feasible=False)

    def slack_s(self, question: Question, backend: Backend) -> float:
        return _first_token_left_s(question) - question.prediction.prefill_s(backend)


def _first_token_left_s(question: Question) -> float:
    return min(question.ticket.first_token_due_s, question.ticket.deadline_s) - question.now_s


class DeadlineAware(Placement):
    """The quickest of the backends on which the time left exceeds the queue, the service and a margin."""

    def __init__(self, margin_s: float) -> None:
        self._margin_s = margin_s

    def choose(self, question: Question, backends: Sequence[Backend]) -> Placed:
        estimates: dict[Backend, Estimate] = {}
        unbeatable = None
        for backend in sorted(backends, key=Backend.load):
            # A backend with no wait is quicker than any busier one of the same speed.
            if backend.speed is not unbeatable:
                estimate = estimates[backend] = question.estimate(backend)
                unbeatable = unbeatable if estimate.queue_s or estimate.engine_wait_s else backend.speed
        quickest = sorted(estimates, key=lambda backend: estimates[backend].total_s)
        for backend in quickest:
            # A scrape is seconds old, so it steers a request but never turns one away.
            if self.slack_s(question, backend) > estimates[backend].queue_s:
                return Placed(backend)
        return Placed(quickest[0], feasible=question.ticket.deadline_s == math.inf)

    def slack_s(self, question: Question, backend: Backend) -> float:
        if question.ticket.deadline_s == math.inf:
            return math.inf
        needed_s = question.prediction.needed_s(backend, self._margin_s)
        return question.ticket.deadline_s - question.now_s - needed_s
