"""Finds the spans that may belong with newly written ones, and stores what stitching made of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from sla.cells import cells
from sla.relations import Relation
from sla.selection import Selection
from sla.spans import LINK_SCHEMA, SPAN_SCHEMA, conform
from sla.time import Period, from_epoch_us
from store.changes import Change, read_changes
from store.clickhouse import Store
from store.sql import Params, range_sql

# A span looks for relatives that ended up to this long after it, and back to its own start.
REACH_AHEAD = timedelta(hours=1)
_REACH_BACK = timedelta(hours=12)
# And this much further, for machines whose clocks disagree.
_CLOCK_MARGIN = timedelta(minutes=5)
_MINUTE = timedelta(minutes=1)
_MAX_BATCH_ROWS = 100_000
_ABOVE_OBSERVED_VERSIONS = 3 * 2**60

_KEY = ["ended_at", "trace_id", "span_id", "source"]
_BOTH_TABLES = ("spans", "links")
_PROVENANCE = ["received_at", "import_id"]
_START_US = "toUnixTimestamp64Micro(ended_at) - ifNull(e2e_us, 0)"
_TRACE = "cityHash64(trace_id)"
_RESPONSE = "cityHash64(response_id)"
_IS_SAMPLE = f"has(notes, '{Relation.ONE_OF_SAMPLES}')"
# Spans with one response id belong together only if this differs.
_ANSWERER = f"if({_IS_SAMPLE}, concat(trace_id, span_id), toString(layer))"


@dataclass(frozen=True)
class Relatives:
    """Whole groups of related spans, as they were observed."""

    # SPAN_SCHEMA, and each row's provenance and whether it is `superseded` by a stitched one.
    spans: pa.Table
    links: pa.Table
    # The highest version among the stitched rows that stand for them now.
    version: int


def changes_during(store: Store, period: Period) -> list[Change]:
    params = Params()
    return read_changes(store, {"spans": range_sql(Selection().during(period), params)}, params)


def find_relatives(store: Store, changes: Sequence[Change]) -> Iterator[Relatives]:
    """The groups that the changes touch, some at a time. Spans with no relatives never leave ClickHouse."""
    for batch in _batches(changes):
        search = _Search(store, batch)
        if traces := search.related_traces():
            yield search.fetch(traces)


def write_stitched(store: Store, relatives: Relatives, stitched: pa.Table) -> None:
    """Supersedes the rows that stitching changed, once their observed form is safe in `originals`."""
    observed = relatives.spans
    position = {key: index for index, key in enumerate(_keys(observed))}
    observed = observed.take(pa.array([position[key] for key in _keys(stitched)], pa.int64()))
    # A superseded row is written even when unchanged: the relatives that once changed it are gone.
    wanted = pc.or_(stitched["changed"], observed["superseded"])
    observed, stitched = observed.filter(wanted), stitched.filter(wanted).drop_columns("changed")
    unsaved = pc.and_not(pc.equal(observed["import_id"], ""), observed["superseded"])
    store.insert("originals", observed.filter(unsaved).drop_columns("superseded"))

    for name in _PROVENANCE:
        stitched = stitched.append_column(name, observed[name])
    version = max(_ABOVE_OBSERVED_VERSIONS, relatives.version) + 1
    stitched = stitched.append_column(
        "version", pa.repeat(pa.scalar(version, pa.uint64()), stitched.num_rows)
    )
    store.insert("spans", stitched.append_column("stitched", pa.repeat(True, stitched.num_rows)))


def _keys(table: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(cells(table[name]) for name in _KEY), strict=True)


def _batches(changes: Sequence[Change]) -> Iterator[list[Change]]:
    batch: list[Change] = []
    rows = 0
    for change in changes:
        if batch and (rows >= _MAX_BATCH_ROWS or change.minute - batch[-1].minute > REACH_AHEAD):
            yield batch
            batch, rows = [], 0
        batch.append(change)
        rows += change.rows
    if batch:
        yield batch


class _Search:
    """Traces and response ids are handled as their 64-bit hashes."""

    def __init__(self, store: Store, changes: Sequence[Change]) -> None:
        self._store = store
        self._minutes = Selection(changes[0].minute, changes[-1].minute + _MINUTE)
        self._written = min(each.written_at for each in changes), max(each.written_at for each in changes)
        self._first_minute = changes[0].minute
        self._start = self._first_minute - _CLOCK_MARGIN
        self._end = changes[-1].minute + _MINUTE + REACH_AHEAD

    def related_traces(self) -> set[int]:
        params = Params()
        starts = self._from_new_rows(f"min({_START_US}) AS start_us, count() AS rows", params, _BOTH_TABLES)
        self._reach_back([row["start_us"] for row in self._store.rows(starts, params) if row["rows"]])
        params = Params()
        [window] = self._store.rows(
            "SELECT max(notEmpty(parent_id) OR stitched) AS has_parents, "
            f"uniqExact(layer) > 1 OR max({_IS_SAMPLE}) AS has_layers "
            f"FROM spans WHERE {self._window(params)}",
            params,
        )
        traces = self._shared(_TRACE, "span_id", _BOTH_TABLES) if window["has_parents"] else set()
        responses = self._shared(_RESPONSE, _ANSWERER, ["spans"]) if window["has_layers"] else set()
        return self._closure(traces, responses) if traces or responses else set()

    def fetch(self, traces: set[int]) -> Relatives:
        params = Params()
        wanted = f"{self._window(params)} AND {_TRACE} IN {params.keys(traces)}"
        columns = ", ".join([*SPAN_SCHEMA.names, *_PROVENANCE, "version"])
        current = self._store.table(f"SELECT {columns}, stitched FROM spans FINAL WHERE {wanted}", params)
        links = self._store.table(f"SELECT {', '.join(LINK_SCHEMA.names)} FROM links WHERE {wanted}", params)
        superseded = current.filter(current["stitched"])
        observed = current.filter(pc.invert(current["stitched"])).drop_columns("stitched")
        observed = observed.append_column("superseded", pa.repeat(False, observed.num_rows))
        if superseded.num_rows:
            originals = self._store.table(
                f"SELECT {columns} FROM originals WHERE {wanted} ORDER BY version DESC "
                f"LIMIT 1 BY {', '.join(_KEY)}",
                params,
            )
            hidden = set(_keys(superseded))
            originals = originals.filter(pa.array([key in hidden for key in _keys(originals)], pa.bool_()))
            originals = originals.append_column("superseded", pa.repeat(True, originals.num_rows))
            observed = pa.concat_tables([observed, originals])
        spans = conform(observed)
        for name in (*_PROVENANCE, "version", "superseded"):
            spans = spans.append_column(name, observed[name])
        return Relatives(spans, conform(links, LINK_SCHEMA), pc.max(superseded["version"]).as_py() or 0)

    def _shared(self, key: str, differing: str, tables: Sequence[str]) -> set[int]:
        """The keys of new rows that other spans have too, or that were stitched before."""
        params = Params()
        new = self._from_new_rows(key, params, tables)
        rows = self._store.table(
            f"SELECT {key} AS key FROM spans WHERE {self._window(params)} AND key GLOBAL IN ({new}) "
            f"AND key != cityHash64('') GROUP BY key "
            f"HAVING min({differing}) != max({differing}) OR max(stitched)",
            params,
        )
        return set(cells(rows["key"]))

    def _closure(self, traces: set[int], responses: set[int]) -> set[int]:
        """Follows traces to their response ids and those to further traces, until the groups are whole."""
        new_traces, new_responses = set(traces), set(responses)
        while new_traces or new_responses:
            params = Params()
            found = self._store.table(
                f"SELECT {_TRACE} AS trace, if(response_id = '', 0, {_RESPONSE}) AS response, "
                f"{_START_US} AS start_us FROM spans WHERE {self._window(params)} "
                f"AND (trace IN {params.keys(new_traces)} OR response IN {params.keys(new_responses)})",
                params,
            )
            new_traces = set(cells(found["trace"])) - traces
            new_responses = set(cells(found["response"])) - responses - {0}
            traces, responses = traces | new_traces, responses | new_responses
            if found.num_rows and self._reach_back([pc.min(found["start_us"]).as_py()]):
                new_traces, new_responses = traces, responses
        return traces

    def _reach_back(self, starts_us: Sequence[int]) -> bool:
        """Widens the window to hold what ran inside spans that started then. Says whether it grew."""
        needed = [from_epoch_us(start_us) - _CLOCK_MARGIN for start_us in starts_us]
        start = max(min([self._start, *needed]), self._first_minute - _REACH_BACK)
        grew, self._start = start < self._start, start
        return grew

    def _window(self, params: Params) -> str:
        return range_sql(Selection(self._start, self._end), params)

    def _from_new_rows(self, columns: str, params: Params, tables: Sequence[str]) -> str:
        first, last = map(params.instant, self._written)
        new = f"{range_sql(self._minutes, params)} AND written_at BETWEEN {first} AND {last}"
        return " UNION ALL ".join(f"SELECT {columns} FROM {table} WHERE {new}" for table in tables)
