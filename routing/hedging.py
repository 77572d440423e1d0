"""When an urgent request gets a copy, and how many may."""

from routing.policy import Tuning
from routing.recent import Recent

# Until a server has given this many first tokens, a first token is late after a second.
_EVIDENCE, _FIRST_GUESS_S = 10, 1.0
# Then it is late at this multiple of what nine in ten take, so that mere scatter spends no copy.
_LATE = 1.5
_SOONEST_S = 0.05
_FIRST_COPIES, _MOST_COPIES = 5, 10


class FirstTokenTail:
    """One server's first tokens, each as a multiple of its prediction, so that a long prompt is not late."""

    def __init__(self) -> None:
        self._multiples = Recent()

    def add(self, took_s: float, predicted_s: float) -> None:
        self._multiples.add((took_s + _SOONEST_S) / (predicted_s + _SOONEST_S))

    def late_s(self, predicted_s: float) -> float:
        if len(self._multiples.ordered) < _EVIDENCE:
            return max(_FIRST_GUESS_S, _LATE * predicted_s)
        usual_s = self._multiples.quantile(0.9) * (predicted_s + _SOONEST_S) - _SOONEST_S
        return max(_SOONEST_S, _LATE * usual_s)


class Hedges:
    """One route's copies. Each request earns a share of one, and few can be saved up."""

    def __init__(self, tuning: Tuning) -> None:
        self._after_s = None if tuning.hedge_after is None else tuning.hedge_after.total_seconds()
        self._earned = tuning.hedge_budget
        self._left: float = _FIRST_COPIES

    def after_s(self, tail: FirstTokenTail, prefill_s: float, unseen_decode_s: float) -> float:
        """An answer that is not streamed shows nothing until it has been written."""
        first_token_s = tail.late_s(prefill_s) if self._after_s is None else self._after_s
        return first_token_s + _LATE * unseen_decode_s

    def earn(self) -> None:
        self._left = min(self._left + self._earned, _MOST_COPIES)

    def spend(self, *, yields: bool) -> bool:
        """One that `yields` leaves half of what can be saved to those with more at stake."""
        if self._left < 1 + yields * _MOST_COPIES / 2:
            return False
        self._left -= 1
        return True
