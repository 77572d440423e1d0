"""Gives file rows their ids.

The hash is frozen: if it changed, a file imported before an upgrade would count again after it.
"""

import os
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from collector.files.batch import Mask, mask, numbers
from collector.files.scratch import Scratch
from core.spans import SPAN_ID, TRACE_ID

# Written out, so that a new column in the schema leaves the hash as it is.
_WHO = (
    *("endpoint", "model", "provider", "priority", "tenant", "team", "feature", "request_class"),
    *("replica", "region", "pool", "service_tier", "service", "layer"),
)
_WHAT = (
    *("outcome", "status", "queue_wait_us", "ttft_us", "e2e_us", "deadline_us"),
    *("input_tokens", "output_tokens", "cached_tokens"),
)
# A shorter id, such as `1` or `bench-0`, may be unique only within its run.
GLOBAL_ID_CHARS = 20
_IDS = ("trace_id", "span_id")
_SCAN_KEYS = 2**20

# One row of two 64-bit halves for each key.
Keys = NDArray[np.uint64]


def row_keys(spans: pa.Table, ids: pa.Array, started_ms: pa.Array) -> pa.Array:
    """The same for one request in any file: from its id and start, or from all it says if it lacks either."""
    start = _joined([ids, started_ms])
    placed = pc.and_(ids.is_valid(), started_ms.is_valid())
    is_global = pc.and_(placed, pc.greater_equal(pc.utf8_length(ids), GLOBAL_ID_CHARS).fill_null(False))
    who = pc.if_else(is_global, "", _joined([spans[name] for name in _WHO]))
    what = pc.if_else(placed, "", _joined([spans[name] for name in _WHAT]))
    return _hashed(_joined([start, who, what]))


def content_keys(spans: pa.Table) -> pa.Array:
    """Differs when a row's id or any of its values does."""
    others = ("cache", "fallback_tier", "hedged", "cold_start", "streamed", "preemptions", "role")
    cost = pc.round(pc.multiply(spans["cost"], 1e9)).cast(pa.int64(), safe=False)
    values = _joined([cost, *(spans[name] for name in (*_WHO, *_WHAT, *others))]).cast(pa.binary())
    ids = [spans[name].cast(pa.binary()) for name in _IDS]
    return _hashed(pc.binary_join_element_wise(*ids, values, b""))


def span_keys(spans: pa.Table) -> pa.Array:
    return _hashed(pc.binary_join_element_wise(*(spans[name].cast(pa.binary()) for name in _IDS), b""))


def as_keys(ids: pa.Array | pa.ChunkedArray) -> Keys:
    flat = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    halves = np.frombuffer(flat.buffers()[1], "<u8", 2 * len(flat), 16 * flat.offset)
    return halves.reshape(-1, 2)


def as_ids(values: NDArray[np.uint64], kind: pa.DataType = TRACE_ID) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.tobytes())])


class Digest:
    """Of a collection of keys, whatever their order."""

    def __init__(self) -> None:
        self.value = np.zeros(2, "<u8")

    def add(self, keys: Keys) -> None:
        self.value += keys.sum(axis=0, dtype=np.uint64)

    def hex(self) -> str:
        return self.value.tobytes().hex()


class Copies:
    """Finds the rows of a file that are, in every cell, an earlier row with an id."""

    def __init__(self, scratch: Scratch, *, left_out: bool) -> None:
        self._left_out = left_out
        self._rows, self._ids = _Seen(scratch.file()), _Seen(scratch.file())
        self.found = 0
        # Rows that have the id of an earlier row and differ from it. Then an id proves no copy.
        self.reused_ids = 0

    def to_leave_out(self, cells: pa.Table, ids: Sequence[pa.Array], timed: Mask) -> Mask:
        """`timed` are the rows with a time or a duration. Without, a short id may be another run's."""
        named = np.any([mask(each.is_valid()) for each in ids], axis=0)
        is_global = np.any([numbers(pc.utf8_length(each)) >= GLOBAL_ID_CHARS for each in ids], axis=0)
        rows = named & (timed | is_global)
        copied = np.zeros(len(rows), bool)
        if rows.any():
            copied[rows] = self._rows.again(_whole_rows(cells.filter(rows)))
        self.found += int(copied.sum())
        if (rest := named & ~copied).any():
            self.reused_ids += int(self._ids.again(_joined(ids).filter(rest)).sum())
        return copied & self._left_out


def _whole_rows(cells: pa.Table) -> pa.Array:
    """The same in any batch, though each batch of records has its own columns in its own order."""
    columns = sorted(zip(cells.column_names, cells.columns, strict=True), key=lambda each: each[0])
    named = [
        pc.if_else(pc.equal(texts, ""), "", pc.binary_join_element_wise(name, texts, "", "\x1f"))
        for name, texts in columns
    ]
    return pc.binary_join_element_wise(*named, "", null_handling="replace").combine_chunks()


class _Seen:
    """The keys wait on disk in sorted runs, each longer than the next, so a batch looks into only a few."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._run_bounds = [0]

    def again(self, texts: pa.Array) -> Mask:
        seen = np.ones(len(texts), bool)
        seen[self._first_seen(as_keys(_hashed(texts))[:, 0])] = False
        return seen

    def _first_seen(self, keys: NDArray[np.uint64]) -> NDArray[np.intp]:
        fresh, places = np.unique(keys, return_index=True)
        bounds = self._run_bounds
        for start, end in pairwise(bounds):
            run = np.memmap(self._file, np.uint64)[start:end]
            unseen = run.take(run.searchsorted(fresh), mode="clip") != fresh
            fresh, places = fresh[unseen], places[unseen]
        if len(fresh):
            self._file.seek(0, os.SEEK_END)
            self._file.write(fresh.tobytes())
            self._file.flush()
            bounds.append(bounds[-1] + len(fresh))
            while len(bounds) > 2 and 2 * (bounds[-1] - bounds[-2]) > bounds[-2] - bounds[-3]:
                del bounds[-2]
            np.memmap(self._file, np.uint64)[bounds[-2] :].sort()
        return places


class Occurrences:
    """Numbers the rows that share a key and are no copies, so that they all count.

    Keys are noted on disk as the file is read, and only those that repeat are ever held in memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._repeated = np.empty(0, np.uint64)
        self._seen: Counter[int] = Counter()

    def note(self, keys: Keys) -> None:
        self._file.write(keys[:, 0].tobytes())

    def settle(self) -> None:
        """Call it once, after the last `note` and before the first `span_ids`."""
        self._file.flush()
        noted = np.memmap(self._file, np.uint64)
        noted.sort()
        stretches = (noted[start : start + _SCAN_KEYS + 1] for start in range(0, len(noted), _SCAN_KEYS))
        self._repeated = np.concatenate([np.unique(keys[1:][keys[1:] == keys[:-1]]) for keys in stretches])

    def span_ids(self, keys: Keys) -> pa.Array:
        span_ids = keys[:, 1].copy()
        earlier = np.zeros(len(keys), np.uint64)
        for row in np.flatnonzero(np.isin(keys[:, 0], self._repeated)):
            key = int(keys[row, 0])
            earlier[row] = self._seen[key]
            self._seen[key] += 1
        return as_ids(span_ids + earlier, SPAN_ID)


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    texts = [column.cast(pa.string()) for column in columns]
    return pc.binary_join_element_wise(*texts, "\x1f", null_handling="replace")


def _hashed(rows: pa.Array) -> pa.Array:
    digests = b"".join([blake2b(row, digest_size=16).digest() for row in rows.cast(pa.binary()).to_pylist()])
    return pa.Array.from_buffers(TRACE_ID, len(rows), [None, pa.py_buffer(digests)])
