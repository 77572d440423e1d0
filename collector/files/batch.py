"""A stretch of any table's rows, as columns of text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from collector.files.findings import Findings, quoted
from collector.files.options import DecimalMark

# A batch ends at whichever comes first, which bounds the memory that a file of any size takes.
BATCH_ROWS = 32_768
BATCH_BYTES = 16 * 2**20

Mask = NDArray[np.bool_]
# Unknown is NaN. Microseconds since the epoch fit exactly.
Numbers = NDArray[np.float64]

# How programs write "no value". A label keeps these as they are: NA is also a region.
_NO_VALUE = pa.array(
    ["", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "<nil>", "undefined"]
)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b-\u200f\u2060\ufeff]")
_FULL_STOP = re.compile(r"(?<=\w)[.。]$")


@dataclass
class RowBatch:
    cells: pa.Table
    # Where each row stands in the file.
    positions: Sequence[int]
    findings: Findings
    # The mark to assume where the numbers themselves do not show it.
    usual_decimal: DecimalMark | None = DecimalMark.POINT
    # The JSON records that the rows were, where a key that is absent differs from one that is null.
    records: Sequence[Mapping[str, Any]] | None = None
    bad: Mask = field(init=False)

    def __post_init__(self) -> None:
        self.bad = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return len(self.positions)

    def text(self, column: str) -> pa.Array:
        """Trimmed, and empty where there is nothing."""
        if column not in self.cells.column_names:
            return pa.repeat("", len(self))
        return pc.utf8_trim_whitespace(self.cells[column].combine_chunks()).fill_null("")

    def matches(self, column: str, pattern: str) -> Mask:
        """In any letter case, be it the column's or the cell's."""
        texts = keywords(self.text(find_column(column, self.cells.column_names) or column))
        return mask(pc.match_substring_regex(texts, pattern, ignore_case=True))

    def lacks(self, columns: Iterable[str]) -> Mask:
        """The records that have none of these keys. A row of any other table has every column."""
        if self.records is None:
            return np.zeros(len(self), bool)
        keys = set(columns)
        return np.array([record.keys().isdisjoint(keys) for record in self.records], bool)

    def without(self, rows: Mask) -> "RowBatch":
        positions = np.asarray(self.positions)[~rows].tolist()
        records = self.records and list(compress(self.records, ~rows))
        kept = RowBatch(
            self.cells.filter(pa.array(~rows)), positions, self.findings, self.usual_decimal, records
        )
        kept.bad = self.bad[~rows]
        return kept

    def reject(self, rows: Mask, cause: Callable[[int], str]) -> None:
        """A row is reported once, for the first thing found wrong with it."""
        fresh = np.flatnonzero(rows & ~self.bad)
        self.bad |= rows
        self.findings.reject_many(len(fresh), ((self.positions[row], cause(row)) for row in map(int, fresh)))

    def reject_cells(self, rows: Mask, column: str, fault: str) -> None:
        if rows.any():
            cells = self.text(column)
            self.reject(rows, lambda row: f"{column} is {quoted(cells[row])}, {fault}")

    def note(self, rows: Mask, text: str) -> None:
        self.findings.note(text, int(np.count_nonzero(rows & ~self.bad)))


def squash(name: str) -> str:
    """The same for `Started At`, `startedAt` and `started_at`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(column: str, headers: Sequence[str]) -> str | None:
    if column in headers:
        return column
    wanted = squash(column)
    return next((header for header in headers if wanted and squash(header) == wanted), None)


def keywords(texts: pa.Array) -> pa.Array:
    """For cells that are read for their meaning, and not kept: the same however they were typed."""
    return each_distinct(texts, lambda text: _FULL_STOP.sub("", as_typed_plainly(text)), pa.string())


def as_typed_plainly(text: str) -> str:
    """Without full-width letters, no-break spaces, colour codes and what else does not show."""
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).strip()


def stated(texts: pa.Array) -> pa.Array:
    """Null wherever the text means "no value"."""
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), _NO_VALUE), None, texts)


def mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False))


def numbers(values: pa.Array) -> Numbers:
    return np.array(values.cast(pa.float64(), safe=False))


def each_distinct(texts: pa.Array, read: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """Applies `read` once to each different text. Nulls stay null."""
    encoded = texts.dictionary_encode()
    return pa.array([read(text) for text in encoded.dictionary.to_pylist()], kind).take(encoded.indices)
