"""Limits of requests and tokens a minute."""

import math
from dataclasses import dataclass

_WINDOW_S = 60


@dataclass(slots=True)
class Charge:
    second: int
    tokens: int


class _Window:
    """What was spent in the last minute, by whole seconds, so that no 60 s ever hold more than the limit."""

    def __init__(self) -> None:
        self._spent: dict[int, int] = {}
        # What a second holds leaves the window together, a minute after its latest charge.
        self._latest_s: dict[int, float] = {}
        self._total = 0

    def wait_s(self, amount: int, limit: float, now_s: float) -> float:
        """An amount beyond the whole limit has to wait for an empty window, or it could never go."""
        self._expire(now_s)
        excess, wait_s = self._total + amount - limit, 0.0
        for second, spent in self._spent.items():
            if excess <= 0:
                break
            if spent:
                excess, wait_s = excess - spent, self._left_s(second, now_s)
        return wait_s

    def add(self, amount: int, now_s: float) -> int:
        self._expire(now_s)
        second = math.ceil(now_s)
        self._spent[second] = self._spent.get(second, 0) + amount
        self._latest_s[second] = now_s
        self._total += amount
        return second

    def refund(self, amount: int, second: int) -> None:
        if second in self._spent:
            self._spent[second] -= amount
            self._total -= amount

    def _left_s(self, second: int, now_s: float) -> float:
        return _WINDOW_S - (now_s - self._latest_s[second])

    def _expire(self, now_s: float) -> None:
        while self._spent and self._left_s(oldest := next(iter(self._spent)), now_s) <= 0:
            self._total -= self._spent.pop(oldest)
            del self._latest_s[oldest]


class RateLimit:
    """The limits may be changed at any time, and what was spent still counts."""

    def __init__(self, requests_per_minute: int | None = None, tokens_per_minute: int | None = None) -> None:
        self.requests_per_minute = requests_per_minute
        self.tokens_per_minute = tokens_per_minute
        self._requests = _Window()
        self._tokens = _Window()

    def wait_s(self, tokens: int, now_s: float, share: float = 1) -> float:
        """How long until one more request fits into this share of both limits. 0 if it does now."""
        most_tokens = self.tokens_per_minute
        return max(
            self.wait_for_a_request_s(now_s, share),
            self._tokens.wait_s(tokens, most_tokens * share, now_s) if most_tokens else 0.0,
        )

    def wait_for_a_request_s(self, now_s: float, share: float) -> float:
        """The part of the wait that no refund of tokens can shorten."""
        most = self.requests_per_minute
        return self._requests.wait_s(1, most * share, now_s) if most else 0.0

    def charge(self, tokens: int, now_s: float) -> Charge:
        self._requests.add(1, now_s)
        return Charge(self._tokens.add(tokens, now_s), tokens)

    def settle(self, charge: Charge, tokens: int, now_s: float) -> None:
        """Puts what a request really used in place of the estimate."""
        if tokens < charge.tokens:
            self._tokens.refund(charge.tokens - tokens, charge.second)
        else:
            self._tokens.add(tokens - charge.tokens, now_s)
