"""Tells whether rows that look like an earlier import's are the same requests, or another source's."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from collector.files.batch import mask, numbers
from collector.files.identity import GLOBAL_ID_CHARS, as_keys
from core.request import Outcome
from core.time import epoch_us
from store.clickhouse import Store
from store.imports import ImportRecord, rows_sql
from store.sql import IS_OK, Params

_FLAGS = ("has_id", "has_local_id", "ok", "detailed")
_PRINT = np.dtype([("key", "<u8"), ("start", "<i8"), ("end", "<i8"), *((name, "?") for name in _FLAGS)])
# Two exports of one request may round its duration differently.
_ROUNDING_US = 10_000
# The rows of two files are compared in parts of about this many, to bound the memory.
_PART_ROWS = 2**21
_START_SQL = "toUnixTimestamp64Micro(ended_at) - ifNull(e2e_us, 0)"
_END_SQL = "toUnixTimestamp64Micro(ended_at)"


@dataclass
class Overlap:
    """What a table has in common with one earlier import."""

    # The rows that would count once, and those of them that have no id.
    alike: int = 0
    alike_without_id: int = 0
    # One of the latter is an answer with its duration or tokens, which chance seldom repeats.
    detailed: bool = False
    at_several_times: bool = False
    # Each lacks a row of the other's, though its own rows lie before and after it.
    earlier_lacks: bool = False
    later_lacks: bool = False
    # The rows that match by an id that may be local to a run, and that tell another story.
    disagreeing: int = 0

    @property
    def is_unclear(self) -> bool:
        """Two exports of one log hold the same rows where they overlap, and two servers' logs do not."""
        if not self.alike_without_id:
            return False
        if self.detailed:
            # One export may have been filtered, or made before the last rows came in.
            return self.earlier_lacks and self.later_lacks
        return self.earlier_lacks or self.later_lacks or not self.at_several_times


class RowPrints:
    """The key and the time of each of a table's rows, on disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.all_have_ids = self.all_have_global_ids = True

    def add(self, spans: pa.Table, *, has_ids: bool) -> None:
        rows = np.empty(spans.num_rows, _PRINT)
        lasted, tokens = (np.nan_to_num(numbers(spans[name])) for name in ("e2e_us", "output_tokens"))
        rows["key"] = as_keys(spans["trace_id"])[:, 0]
        rows["end"] = spans["ended_at"].cast(pa.int64()).to_numpy()
        rows["start"] = rows["end"] - lasted.astype(np.int64)
        rows["has_id"] = has_ids & mask(pc.not_equal(spans["request_id"], ""))
        rows["has_local_id"] = rows["has_id"] & (
            numbers(pc.utf8_length(spans["request_id"])) < GLOBAL_ID_CHARS
        )
        rows["ok"] = mask(pc.equal(spans["outcome"], Outcome.OK.value))
        rows["detailed"] = rows["ok"] & (lasted + tokens > 0)
        self.all_have_global_ids &= bool((rows["has_id"] & ~rows["has_local_id"]).all())
        self.all_have_ids &= bool(rows["has_id"].all())
        self._file.write(rows.tobytes())

    def compare(self, store: Store, record: ImportRecord, earlier: ImportRecord) -> Overlap:
        self._file.flush()
        rows = np.memmap(self._file, _PRINT)
        own_bounds = [int(edge(rows[name])) for name in ("start", "end") for edge in (np.min, np.max)]
        their_bounds = _stored_bounds(store, earlier)
        found, times = Overlap(), set()
        parts = max(len(rows), earlier.rows) // _PART_ROWS + 1
        shared = (rows["end"] >= epoch_us(earlier.since)) & (rows["end"] < epoch_us(earlier.until))
        for part in range(parts):
            own = rows[shared & (rows["key"] % np.uint64(parts) == part)]
            theirs = _stored(store, earlier, record, part, parts)
            held, kept = _among(own, theirs), _among(theirs, own)
            loose = own[held & ~own["has_id"]]
            found.disagreeing += _disagreeing(own[own["has_local_id"]], theirs)
            found.alike += int(held.sum())
            found.alike_without_id += len(loose)
            found.detailed |= bool(loose["detailed"].any())
            times |= set(np.unique(loose["end"])[:2].tolist())
            found.earlier_lacks |= _any_inside(own[~held], their_bounds)
            found.later_lacks |= _any_inside(theirs[~kept], own_bounds)
        found.at_several_times = len(times) > 1
        return found


def _stored_bounds(store: Store, record: ImportRecord) -> list[int]:
    params = Params()
    edges = ", ".join(f"{edge}({time})" for time in (_START_SQL, _END_SQL) for edge in ("min", "max"))
    [row] = store.rows(f"SELECT [{edges}] AS edges FROM originals WHERE {rows_sql(record, params)}", params)
    return list(row["edges"])


def _stored(store: Store, record: ImportRecord, within: ImportRecord, part: int, parts: int) -> NDArray[Any]:
    params = Params()
    table = store.table(
        f"SELECT reinterpretAsUInt64(trace_id) AS key, {_START_SQL} AS start, {_END_SQL} AS `end`, "
        f"toBool({IS_OK}) AS ok "
        f"FROM originals FINAL WHERE {rows_sql(record, params, within.period)} "
        f"AND key % {parts:d} = {part:d}",
        params,
    )
    rows = np.zeros(table.num_rows, _PRINT)
    for name in table.column_names:
        rows[name] = table[name].to_numpy()
    return rows


def _among(rows: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """Of three rows with one key, two are among others that have it twice."""
    order = np.argsort(rows["key"])
    keys, other_keys = rows["key"][order], np.sort(others["key"])
    earlier = np.arange(len(keys)) - keys.searchsorted(keys)
    found = np.empty(len(keys), bool)
    found[order] = earlier < other_keys.searchsorted(keys, "right") - other_keys.searchsorted(keys)
    return found


def _disagreeing(rows: NDArray[Any], others: NDArray[Any]) -> int:
    """Only where each file has the key once, as retries share one."""
    rows, others = (_with_unique_keys(each) for each in (rows, others))
    _, own, theirs = np.intersect1d(rows["key"], others["key"], assume_unique=True, return_indices=True)
    apart = np.abs(rows["end"][own] - others["end"][theirs]) > _ROUNDING_US
    return int((apart | (rows["ok"][own] != others["ok"][theirs])).sum())


def _with_unique_keys(rows: NDArray[Any]) -> NDArray[Any]:
    _, first, times = np.unique(rows["key"], return_index=True, return_counts=True)
    unique: NDArray[Any] = rows[first[times == 1]]
    return unique


def _any_inside(rows: NDArray[Any], bounds: list[int]) -> bool:
    """An export may be cut by start or by end, and in the middle of a second."""
    first_start, last_start, first_end, last_end = bounds
    start, end = rows["start"], rows["end"]
    return bool(((first_start < start) & (start < last_start) & (first_end < end) & (end < last_end)).any())
