"""Fills the store with simulated requests, from the start of last month until now."""

import itertools
from collections.abc import Iterator
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from core.errors import Conflict
from core.time import Period, floor_time
from store.coverage import record_coverage
from store.spans import has_spans, write_spans
from store.sql import Params
from tailmark.demo.story import opening_incident
from tailmark.demo.traffic import simulate_day
from tailmark.platform import Platform

_DAY = timedelta(days=1)
_DAYS_PER_INSERT = 16
_START_UP = timedelta(minutes=1)
_OPENED = "demo:opened"
_FILLED = "demo:filled"


def start_of_last_month(now: datetime) -> datetime:
    return (floor_time(now, _DAY).replace(day=1) - _DAY).replace(day=1)


class DemoHistory:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        opened_at = platform.ledger.mark(_OPENED)
        if opened_at is None:
            if has_spans(platform.store):
                raise Conflict("this store holds real requests, and the demo would mix simulated ones in")
            opened_at = platform.clock()
            platform.ledger.set_mark(_OPENED, opened_at)
        self._opening = opening_incident(opened_at)

    def fill(self) -> None:
        """Adds whatever has ended since the last run."""
        store, ledger, now = self._platform.store, self._platform.ledger, self._platform.clock()
        since = max(start_of_last_month(now), ledger.mark(_FILLED) or start_of_last_month(now))
        # The last run's live traffic stands for the time until it stopped, even if it was killed.
        after = max(since, self._last_request_end(now))
        days = itertools.takewhile(lambda day: day <= now.date(), _days_from(after))
        while batch := list(itertools.islice(days, _DAYS_PER_INSERT)):
            spans = pa.concat_tables(map(self._simulate, batch))
            spans = spans.filter((pc.field("ended_at") > after) & (pc.field("ended_at") < now))
            # As an import, or the doctor would take history for live spans that came late.
            write_spans(store, spans, import_id="simulation")
        # Live traffic goes on from `now`, and the heartbeat takes over.
        record_coverage(store, "simulation", Period(since, now + _START_UP))
        ledger.set_mark(_FILLED, now)

    def _last_request_end(self, now: datetime) -> datetime:
        params = Params()
        query = f"SELECT max(ended_at) AS last FROM spans WHERE ended_at < {params.instant(now)}"
        last: datetime = self._platform.store.rows(query, params)[0]["last"]
        return last

    def _simulate(self, day: date) -> pa.Table:
        return simulate_day(day, [self._opening])


def _days_from(instant: datetime) -> Iterator[date]:
    # A request that arrived the day before may have ended after midnight.
    return (instant.date() + number * _DAY for number in itertools.count(-1))
