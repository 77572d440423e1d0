"""The latest values of something that drifts."""

import math
from bisect import bisect_left, insort
from collections import deque

_KEPT = 50


class Recent:
    __slots__ = ("_by_age", "_total", "ordered")

    def __init__(self) -> None:
        self.ordered: list[float] = []
        self._by_age: deque[float] = deque()
        self._total = 0.0

    def add(self, value: float) -> None:
        self._by_age.append(value)
        insort(self.ordered, value)
        self._total += value
        if len(self._by_age) > _KEPT:
            oldest = self._by_age.popleft()
            del self.ordered[bisect_left(self.ordered, oldest)]
            self._total -= oldest

    def mean(self, default: float) -> float:
        return self._total / len(self.ordered) if self.ordered else default

    def quantile(self, share: float) -> float:
        """Nearest rank. 0 with no values."""
        return self.ordered[math.ceil(share * len(self.ordered)) - 1] if self.ordered else 0
