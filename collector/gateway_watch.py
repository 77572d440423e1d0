"""Turns the silence of gateways on other machines into lost time, as a dead one cannot report its death."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pyarrow as pa

from core.gateway_beat import GatewayBeat
from core.spans import INSTANT
from core.time import Clock, Period
from store.clickhouse import Store
from store.losses import Cause, Loss, forget_loss, losses_during, write_losses

# Six beats.
SILENCE = timedelta(seconds=30)
# After an orderly stop, a longer time with no gateway means that gateways were given up.
_LONGEST_PAUSE = timedelta(days=1)
# What was in flight when a gateway died is lost, even if others served on.
_SHORTEST_LOSS = timedelta(seconds=5)
# A loss stays as it is once its gateway has been replaced for this long.
_REVIEWED = timedelta(days=45)
_ID = "gateway:"


@dataclass(frozen=True)
class _Run:
    run: str
    # The binding of its token.
    source: str
    started_at: datetime
    # Its spans are complete up to here.
    heard_at: datetime
    stopped: bool


class GatewayWatch:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._listening_since = clock()
        # The runs that were alive at the last review. Those of bound tokens may speak for nobody else.
        self.beating: frozenset[str] = frozenset()

    def hear(self, beat: GatewayBeat, source: str) -> None:
        now = self._clock()
        ago_s = {"started_at": beat.started_s_ago, "heard_at": beat.complete_s_ago}
        instants = {name: pa.array([now - timedelta(seconds=each)], INSTANT) for name, each in ago_s.items()}
        row = {"run": [beat.run], "source": [source], "stopped": [beat.stopped]}
        self._store.insert("gateway_runs", pa.table(row | instants))

    def review(self, now: datetime) -> None:
        """A gateway that was only cut off comes back with its spans, and its loss is withdrawn."""
        runs = [_Run(**row) for row in self._store.rows("SELECT * FROM gateway_runs FINAL ORDER BY heard_at")]
        self.beating = frozenset(
            run.run for run in runs if not (run.source or run.stopped) and now - run.heard_at <= SILENCE
        )
        if not runs or now - self._listening_since < SILENCE:
            return
        due = {loss.id: loss for loss in _losses(runs, now)}
        known = {_ID + run.run for run in runs if run.heard_at > now - _REVIEWED} | due.keys()
        recorded = {
            loss.id: loss
            for loss in losses_during(self._store, Period(now - _REVIEWED, now))
            if loss.id in known
        }
        for name in recorded.keys() - due.keys():
            forget_loss(self._store, recorded[name])
        changed = [
            replace(loss, noted_at=now, times=recorded[name].times + 1 if name in recorded else 1)
            for name, loss in due.items()
            if name not in recorded or recorded[name].period != loss.period
        ]
        if changed:
            write_losses(self._store, changed)


def _losses(runs: Sequence[_Run], now: datetime) -> Iterator[Loss]:
    """`runs` are in the order in which they were last heard. Each loss lasts until another gateway served."""
    first_later_start: dict[str, datetime] = {}
    for run in reversed(runs):
        relieved_at = first_later_start.get(run.source)
        first_later_start[run.source] = min(run.started_at, relieved_at or run.started_at)
        if run.stopped:
            if not relieved_at or not run.heard_at < relieved_at <= run.heard_at + _LONGEST_PAUSE:
                continue
            until, detail = relieved_at, "one was stopped before another had started"
        elif now - run.heard_at > SILENCE:
            until, detail = max(relieved_at or now, run.heard_at + _SHORTEST_LOSS), "one fell silent"
        else:
            continue
        if until > now - _REVIEWED:
            period = Period(run.heard_at, until)
            yield Loss(Cause.GATEWAY, period, 0, "the gateways", detail, run.source, id=_ID + run.run)
