"""The one thread that stitches. Readers never do: they wait for it, or read at once and know its lag."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from collector.mapping.history import MappingHistory
from collector.probes import backlog
from collector.relations import PARENT_SKEW
from collector.stitching.graph import Graph
from collector.stitching.relatives import NewRows, Relatives, changes_near, find_relatives, traces_related_to
from collector.stitching.stitch import stitch
from collector.stitching.stitched import write_stitched
from core.background import enter_background, is_background
from core.errors import Unavailable
from core.selection import Selection
from core.time import MICROSECOND, Period
from core.wording import length
from store.changes import Change, ChangeFeed
from store.clickhouse import Store
from store.ledger import Ledger
from store.loss_recorder import LossRecorder
from store.losses import ALL_TIME, Cause, Loss, forget_loss, losses_during
from store.sql import Params

log = logging.getLogger(__name__)

# A lag under this is the ordinary time from a span's arrival to the end of the next pass.
USUAL_LAG = timedelta(seconds=30)
_WATCHED = {"spans": "NOT stitched", "links": "1"}
_ROWS_PER_CHECKPOINT = 500_000
# New rows further apart than this are searched for separately, to skip the time between them.
_LONGEST_GAP = timedelta(hours=1)
_MINUTE = timedelta(minutes=1)
_TRIES = 3
# Jobs that begin together share one pass.
_SHARED_FOR_S = 0.9
# A little longer than between two evaluations of the alerts, so that a quiet server makes only their passes.
_LONGEST_REST_S = 16
_SPANS_WORTH_A_PASS = 20_000
# Each search follows response ids one step further.
_MAX_SEARCHES = 20


class Stitcher:
    """The `core.ports.Stitching` of the other rooms."""

    def __init__(self, store: Store, ledger: Ledger, mappings: MappingHistory, losses: LossRecorder) -> None:
        # How long a reader waits. A command that runs by itself waits until the work is done.
        self.patience_s: float | None = None
        self._store = store
        self._ledger = ledger
        self._mappings = mappings
        self._losses = losses
        self._feed = ChangeFeed(store, ledger, "stitching", _WATCHED)
        self._worker = ThreadPoolExecutor(1, "stitching", initializer=enter_background)
        self._asking = threading.Lock()
        self._next_pass: Future[None] | None = None
        self._asked_at_s = -math.inf
        self._spans_seen = 0
        self._working = threading.RLock()
        self._closed = False
        self._has_failed = False

    def next_pass(self) -> Future[None]:
        with self._asking:
            if self._next_pass and is_background() and time.monotonic() - self._asked_at_s < _SHARED_FOR_S:
                return self._next_pass
            if not self._next_pass or self._next_pass.running() or self._next_pass.done():
                self._next_pass, self._asked_at_s = self._worker.submit(self._pass), time.monotonic()
            return self._next_pass

    def keep_up(self, spans_accepted: int) -> None:
        """The job: makes a pass when one is due, and raises if the last one failed."""
        rested_s = time.monotonic() - self._asked_at_s
        if spans_accepted - self._spans_seen >= _SPANS_WORTH_A_PASS or rested_s > _LONGEST_REST_S:
            self._spans_seen = spans_accepted
            self.catch_up()
        elif self._next_pass:
            self._next_pass.result()

    def catch_up(self) -> None:
        self.next_pass().result()

    def wait(self) -> None:
        wait([self.next_pass()], self.patience_s)

    @property
    def lag(self) -> timedelta:
        """How long the oldest span that is known to await stitching has waited."""
        return self._feed.lag

    def warnings(self, selection: Selection) -> list[str]:
        """Says so if spans of this range have waited for longer than is usual."""
        if self._store.is_behind:
            return ["The latest spans are not counted yet: ClickHouse cannot take them, as on a full disk."]
        start, end = max(selection.start or ALL_TIME.start, ALL_TIME.start), selection.end or ALL_TIME.end
        near = Period(start - PARENT_SKEW, min(end, ALL_TIME.end) + PARENT_SKEW)
        if not self._feed.has_waited(timedelta() if self._has_failed else USUAL_LAG, near):
            return []
        return [f"Stitching is {length(self.lag)} behind, so some of these requests may count twice."]

    def require_done(self, selection: Selection) -> None:
        for warning in self.warnings(selection):
            raise Unavailable(f"{warning} Try again when it has caught up.")

    @contextmanager
    def deleting(self, period: Period, imported: Callable[[Params], str] | None = None) -> Iterator[None]:
        """Delete spans of `period` inside this, or a pass could write them back. Stitches what is left.

        `imported` is the condition for the rows that go. With it, only their relatives are stitched again,
        so that requests which an earlier release stitched stay as they are.
        """
        with self._working:
            traces = traces_related_to(self._store, period, imported) if imported else None
            yield
            if traces != []:
                for unit in _units(changes_near(self._store, period)):
                    self._attempt(NewRows(unit.minutes, traces=traces))

    def retry_set_aside(self, _: datetime) -> None:
        for loss in losses_during(self._store, ALL_TIME):
            if loss.cause is Cause.UNSTITCHED:
                with self._working:
                    if not self._failure_of(NewRows(loss.period)):
                        forget_loss(self._store, loss)

    def close(self) -> None:
        """The pass under way stops after the traces in hand, and the next start takes it up."""
        self._closed = True
        self._worker.shutdown(cancel_futures=True)

    def _pass(self) -> None:
        # Without its probe, a gateway's span would count as traffic. The probes' own job reports a failure.
        with suppress(Exception):
            backlog.move_to_store(self._ledger, self._store, self._mappings)
        self._store.try_flush()
        try:
            for changes in self._feed.in_batches(_ROWS_PER_CHECKPOINT):
                self._mappings.note_upgrade()
                for unit in _units(changes):
                    with self._working:
                        self._attempt(unit)
        except Exception:
            self._has_failed = True
            raise
        self._has_failed = False

    def _attempt(self, unit: NewRows) -> None:
        """A unit that keeps failing is set aside, so that it blocks no other."""
        for _ in range(_TRIES):
            if not (failure := self._failure_of(unit)):
                return
        log.error("Stitching failed for the spans that ended from %s", unit.minutes.start, exc_info=failure)
        cause = str(failure) if isinstance(failure, Unavailable) else type(failure).__name__
        self._losses.record(Loss(Cause.UNSTITCHED, unit.minutes, about="stitching", detail=cause))
        self._losses.flush()

    def _failure_of(self, unit: NewRows) -> Exception | None:
        """Raises if the fault is not the unit's own."""
        try:
            for relatives in find_relatives(self._store, unit):
                self._check_open()
                self._stitch(relatives)
        except Exception as failure:
            self._check_open()
            self._store.check_ready()
            return failure
        return None

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("stitching has stopped, as Tailmark is shutting down")

    def _stitch(self, relatives: Relatives) -> None:
        for searches_left in reversed(range(_MAX_SEARCHES)):
            spans = relatives.spans
            graph = Graph(spans, relatives.links, relatives.constant_ids)
            affected = graph.affected_by(np.concatenate([spans["is_new"], relatives.links["is_new"]]))
            members = pa.array(affected.members[: spans.num_rows])
            if not (searches_left and affected.period and relatives.extend(members, affected.period)):
                break
        if affected.members.any():
            write_stitched(self._store, spans, stitch(graph, affected.members, self._mappings.fill))


def _units(changes: Sequence[Change]) -> Iterator[NewRows]:
    batches: list[list[Change]] = []
    rows = 0
    for change in changes:
        if not batches or change.minute - batches[-1][-1].minute > (
            _LONGEST_GAP if rows < _ROWS_PER_CHECKPOINT else timedelta()
        ):
            batches.append([])
            rows = 0
        batches[-1].append(change)
        rows += change.rows
    for batch in batches:
        written = [change.written_at for change in batch]
        yield NewRows(
            Period(batch[0].minute, batch[-1].minute + _MINUTE),
            Period(min(written), max(written) + MICROSECOND),
        )
