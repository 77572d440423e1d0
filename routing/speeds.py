"""Learns a live server's speed from the answers that it gives."""

from operator import mul

from routing.view import Speed

# What an observation still counts for after each later one.
_KEEPS = 0.97
# One stall must not pass for the new speed. A lasting change still gets through, a step at a time.
_MOST_SURPRISE = 3
# After so many in a row that were all this much slower, or all quicker, the old ones fade fast.
_CHANGE_RUN, _CHANGE, _KEEPS_IN_CHANGE = 4, 1.5, 0.6
_SHORTEST_S = 0.005
# Each answer moves the fit this many rounds nearer to the best one.
_ROUNDS = 4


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
        # Of slow times, or below 0 of quick ones. First tokens and later ones can change apart.
        self._runs = {True: 0, False: 0}

    @property
    def speed(self) -> Speed:
        decode_token_s, overhead_s, prefill_token_s, crowding_s = self._terms
        return Speed(overhead_s, prefill_token_s, decode_token_s, crowding_s)

    def start_from(self, first_token_s: float, decode_token_s: float) -> None:
        if not self.observations:
            self._terms = [decode_token_s, first_token_s, 0.0, 0.0]

    def observe(self, took_s: float, prompt_tokens: float | None, steps: float, neighbours: float) -> None:
        """`prompt_tokens` is None for a time that began at the first token."""
        amounts = (steps, prompt_tokens is not None, prompt_tokens or 0, steps * neighbours)
        expected_s = sum(map(mul, self._terms, amounts))
        keeps = self._keeps(took_s, expected_s, has_prompt=prompt_tokens is not None)
        if self.observations >= 10 and expected_s > _SHORTEST_S:
            took_s = min(took_s, _MOST_SURPRISE * expected_s)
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

    def _keeps(self, took_s: float, expected_s: float, *, has_prompt: bool) -> float:
        side, run = (took_s > _CHANGE * expected_s) - (expected_s > _CHANGE * took_s), self._runs[has_prompt]
        run = self._runs[has_prompt] = run + side if run * side > 0 else side
        return _KEEPS_IN_CHANGE if abs(run) >= _CHANGE_RUN else _KEEPS
