"""How closely a replay of today's set-up matches what was recorded."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from planning.figures import ReplayFigures
from planning.traffic import Column, Served

# A replay is close when its P95s are within this share of the record's, and its shares within these points.
TOLERANCE = 0.15
SHARE_TOLERANCE = 0.03
# Differences of less than this say nothing about a queue.
_FLOOR_S = 0.05
# A replay whose P95 is far off, and quicker than the record's by more than this, has missed some trouble.
_MUCH_QUICKER_MS = 500
# The longest waits of n requests are luck, by about this over the root of n: 16 may well wait twice as long.
_LUCK = 4
_DECIDING = ("on_time", "rejected", "ttft_ms.p95", "e2e_ms.p95")


class Gap(BaseModel):
    figure: str
    recorded: float
    replayed: float | None
    # For a duration, relative to the record. For a share, the difference.
    error: float | None
    close: bool


class Fidelity(BaseModel):
    policy: str
    # None when the record has no durations to compare with.
    close: bool | None
    gaps: list[Gap]

    @property
    def unexplained(self) -> Gap | None:
        """The first figure that the replay makes out to be much better than it was."""
        far = {gap.figure: gap for gap in self.gaps if not gap.close}
        for gap in (far[figure] for figure in _DECIDING if figure in far):
            lower = 0 if gap.replayed is None else gap.recorded - gap.replayed
            if {"on_time": -lower, "rejected": lower}.get(gap.figure, lower - _MUCH_QUICKER_MS) > 0:
                return gap
        return None


def fidelity(policy: str, recorded: ReplayFigures, replayed: ReplayFigures) -> Fidelity:
    if not recorded.e2e_ms.count:
        return Fidelity(policy=policy, close=None, gaps=[])
    gaps = []
    for measure in ("ttft_ms", "e2e_ms", "queue_wait_ms"):
        for level in ("p50", "p95", "p99"):
            was, now = (getattr(getattr(figures, measure), level) for figures in (recorded, replayed))
            if was is not None:
                close = now is not None and abs(now - was) <= max(TOLERANCE * was, _FLOOR_S * 1000)
                error = now / was - 1 if was and now is not None else None
                gaps.append(
                    Gap(figure=f"{measure}.{level}", recorded=was, replayed=now, error=error, close=close)
                )
    for share in ("on_time", "rejected"):
        was, now = getattr(recorded, share), getattr(replayed, share)
        close = abs(now - was) <= SHARE_TOLERANCE
        gaps.append(Gap(figure=share, recorded=was, replayed=now, error=now - was, close=close))
    return Fidelity(policy=policy, close=all(gap.close for gap in gaps if gap.figure in _DECIDING), gaps=gaps)


def at_worst(replayed: Served, favoured: Column) -> Served:
    """A replay's times at the slow end of its own error."""
    alike = np.where(favoured, favoured.sum(), (~favoured).sum())
    unlucky_s = np.nan_to_num(replayed.queue_wait_s) * _LUCK / np.sqrt(alike)
    return replace(
        replayed,
        queue_wait_s=replayed.queue_wait_s * (1 + TOLERANCE) + unlucky_s,
        ttft_s=replayed.ttft_s * (1 + TOLERANCE) + unlucky_s,
        e2e_s=replayed.e2e_s * (1 + TOLERANCE) + unlucky_s,
    )


def distance(recorded: Served, replayed: Served, favoured: Column) -> float:
    """How unlike the two spreads of latency are, for the favoured class and for the rest. 0 is alike."""
    measure = "ttft_s" if np.isfinite(recorded.ttft_s).any() else "e2e_s"
    total = 0.0
    for among in (favoured, ~favoured):
        samples = [getattr(each, measure)[each.ok & among] for each in (recorded, replayed)]
        was, now = (sample[np.isfinite(sample)] + _FLOOR_S for sample in samples)
        if len(was) and len(now):
            levels = np.linspace(0.01, 0.99, 50)
            total += np.abs(np.log(np.quantile(now, levels) / np.quantile(was, levels))).mean()
    return total
