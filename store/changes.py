"""Which minutes have new rows: the feed that drives stitching and roll-ups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from sla.errors import Unavailable
from sla.time import EPOCH, epoch_us
from store.clickhouse import WRITE_TIMEOUT, Store
from store.ledger import Ledger
from store.sql import Params

# An insert becomes visible all at once within one table, month and shard.
_INSERT = "written_at, '{table}' AS table, toYYYYMM(ended_at) AS month, shardNum() AS shard"
_MOST_INSERTS_TO_NAME = 4000


@dataclass(frozen=True)
class Change:
    """The rows that one insert put into one minute."""

    minute: datetime
    written_at: datetime
    rows: int


class ChangeFeed:
    """Gives every change at least once, across restarts. Not safe to share between threads.

    Inserts do not become visible in the order of their `written_at`, so a plain watermark would miss a
    slow one. The mark trails the store's clock by more than an insert may take, and what lies after it
    is told apart by what was already handed out.
    """

    def __init__(self, store: Store, ledger: Ledger, name: str, conditions: dict[str, str]) -> None:
        """`conditions` gives each table to watch, and the SQL condition for its rows that matter."""
        self._store = store
        self._ledger = ledger
        self._name = f"changes:{name}"
        self._conditions = conditions
        self._handled_rows: dict[tuple[datetime, str, int, int], int] = {}

    @contextmanager
    def pending(self) -> Iterator[Sequence[Change]]:
        """The changes not yet handled, oldest minute first. They count as handled if the block succeeds."""
        since = self._ledger.mark(self._name) or EPOCH
        safe = self._store.rows("SELECT now64(6, 'UTC') AS now")[0]["now"] - 2 * WRITE_TIMEOUT
        inserts = self._inserts(since)
        new = {key[0] for key, rows in inserts.items() if rows > self._handled_rows.get(key, 0)}
        yield self._changes(new) if new else []
        self._handled_rows = inserts
        if safe - since > WRITE_TIMEOUT:
            # The mark only saves work, so a full disk must not stop those who read.
            with suppress(Unavailable):
                self._ledger.set_mark(self._name, safe)

    def _inserts(self, since: datetime) -> dict[tuple[datetime, str, int, int], int]:
        params = Params()
        selects = [
            f"SELECT {_INSERT.format(table=table)}, count() AS rows FROM {table} "
            f"WHERE written_at >= {params.instant(since)} AND {condition} GROUP BY ALL"
            for table, condition in self._conditions.items()
        ]
        return {
            (row["written_at"], row["table"], row["month"], row["shard"]): row["rows"]
            for row in self._store.rows(" UNION ALL ".join(selects), params)
        }

    def _changes(self, written_at: set[datetime]) -> list[Change]:
        params = Params()
        written = f"written_at >= {params.instant(min(written_at))}"
        if len(written_at) <= _MOST_INSERTS_TO_NAME:
            written += (
                f" AND toUnixTimestamp64Micro(written_at) IN {params.integers(map(epoch_us, written_at))}"
            )
        conditions = {table: f"{written} AND {condition}" for table, condition in self._conditions.items()}
        return read_changes(self._store, conditions, params)


def read_changes(store: Store, conditions: Mapping[str, str], params: Params) -> list[Change]:
    """Oldest minute first."""
    selects = [
        "SELECT toDateTime64(toStartOfMinute(ended_at), 6, 'UTC') AS minute, written_at, count() AS rows "
        f"FROM {table} WHERE {condition} GROUP BY ALL"
        for table, condition in conditions.items()
    ]
    rows = store.rows(f"SELECT * FROM ({' UNION ALL '.join(selects)}) ORDER BY minute, written_at", params)
    return [Change(**row) for row in rows]
