"""Where a probe's result waits for ClickHouse, which may be down in the same outage as the endpoint."""

from collector.mapping.fill import fill_gaps
from collector.mapping.history import MappingHistory
from collector.probes.result import ProbeResult, to_spans
from store.clickhouse import Store
from store.ledger import Ledger
from store.spans import write_spans

_RESULTS_PER_INSERT = 10_000


def keep(ledger: Ledger, document: str) -> None:
    with ledger.transaction() as db:
        db.execute("INSERT INTO probe_results (document) VALUES (?)", (document,))


def move_to_store(ledger: Ledger, store: Store, mappings: MappingHistory) -> None:
    """A crash, or two calls at once, may write the same spans again, which changes nothing."""
    while documents := _oldest(ledger):
        spans = to_spans(map(ProbeResult.model_validate_json, documents.values()))
        write_spans(store, fill_gaps(spans, mappings.in_force()))
        with ledger.transaction() as db:
            # Another call may have freed an id, and a new result taken it.
            db.executemany("DELETE FROM probe_results WHERE id = ? AND document = ?", documents.items())


def _oldest(ledger: Ledger) -> dict[int, str]:
    with ledger.transaction() as db:
        query = "SELECT id, document FROM probe_results ORDER BY id LIMIT ?"
        return dict(db.execute(query, (_RESULTS_PER_INSERT,)))
