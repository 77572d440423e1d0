"""Learns a live server's speed from the answers that it gives."""

import math
from dataclasses import dataclass
from operator import mul

from routing.view import Speed

# What an observation still counts for after each later one.
_KEEPS = 0.97
# A time beyond this multiple of the expected one, or this fraction, is a surprise. One may be a stall, and
# counts as only this much. A second in a row means that the speed has changed, and the old evidence goes.
_SURPRISE = 3
# A smaller change is followed faster once so many in a row were all this much slower, or all quicker.
_DRIFT_RUN, _DRIFT, _KEEPS_IN_DRIFT = 4, 1.5, 0.6
# Evidence that is older than this does not stand against a quicker answer.
STALE_S = 10
_SHORTEST_S = 0.005
# Each answer moves the fit this many rounds nearer to the best one.
_ROUNDS = 4


@dataclass(slots=True)
class _Run:
    """The latest times in a row that were too slow, or below 0 too quick."""

    surprises: int = 0
    drifts: int = 0
    observed_s: float = -math.inf

    def keeps(self, now_s: float, took_s: float, expected_s: float) -> float:
        """What the old evidence still counts for, after this time."""
        self.surprises = _continued(self.surprises, took_s, expected_s, _SURPRISE)
        self.drifts = _continued(self.drifts, took_s, expected_s, _DRIFT)
        is_stale, self.observed_s = now_s - self.observed_s > STALE_S, now_s
        if abs(self.surprises) > 1 or (is_stale and self.drifts < 0):
            self.surprises = self.drifts = 0
            return 0
        return _KEEPS_IN_DRIFT if abs(self.drifts) >= _DRIFT_RUN else _KEEPS


def _continued(run: int, took_s: float, expected_s: float, factor: float) -> int:
    took_s, expected_s = took_s + _SHORTEST_S, expected_s + _SHORTEST_S
    side = (took_s > factor * expected_s) - (expected_s > factor * took_s)
    return run + side if run * side > 0 else side


class SpeedFit:
    """Least squares on the relative error, with no negative term, by coordinate descent.

    The terms are a decode step, the overhead, a prompt token and the crowding. Where the answers so far
    cannot tell two of them apart, the earlier takes the time.
    """

    def __init__(self) -> None:
        self.observations = 0
        self._terms = [0.0] * 4
        self._products = [[0.0] * 4 for _ in range(4)]
        self._targets = [0.0] * 4
        # By whether they began with the prompt, as first tokens and later ones can change apart.
        self._runs = {True: _Run(), False: _Run()}

    @property
    def speed(self) -> Speed:
        decode_token_s, overhead_s, prefill_token_s, crowding_s = self._terms
        return Speed(overhead_s, prefill_token_s, decode_token_s, crowding_s)

    def start_from(self, first_token_s: float, decode_token_s: float) -> None:
        if not self.observations:
            self._terms = [decode_token_s, first_token_s, 0.0, 0.0]

    def observe(
        self, now_s: float, took_s: float, prompt_tokens: float | None, steps: float, neighbours: float
    ) -> None:
        """`prompt_tokens` is None for a time that began at the first token."""
        amounts = (steps, prompt_tokens is not None, prompt_tokens or 0, steps * neighbours)
        expected_s = sum(map(mul, self._terms, amounts))
        keeps = self._runs[prompt_tokens is not None].keeps(now_s, took_s, expected_s)
        if not keeps and expected_s:
            # Each term keeps its share, until further answers tell them apart again.
            change = took_s / expected_s
            self._terms = [
                each * change if amount else each for each, amount in zip(self._terms, amounts, strict=True)
            ]
        if keeps and self.observations >= 10 and expected_s > _SHORTEST_S:
            took_s = min(took_s, _SURPRISE * expected_s)
        else:
            expected_s = took_s
        self.observations += 1
        weight = 1 / max(expected_s, _SHORTEST_S) ** 2
        for term, amount in enumerate(amounts):
            # A term that this says nothing about keeps its evidence.
            if amount:
                share = weight * amount
                row = zip(self._products[term], amounts, strict=True)
                self._products[term] = [keeps * old + share * other for old, other in row]
                self._targets[term] = keeps * self._targets[term] + share * took_s
        terms = self._terms
        for _ in range(_ROUNDS):
            for term, products in enumerate(self._products):
                if products[term]:
                    missing = self._targets[term] - sum(map(mul, products, terms))
                    terms[term] = max(0.0, terms[term] + missing / products[term])
