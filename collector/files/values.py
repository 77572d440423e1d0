"""Turns a batch's cells into typed values, field by field."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import Mask, Numbers, RowBatch, each_distinct, find_column, keywords, mask, stated
from collector.files.fields import EVIDENCE, IDS, ColumnKind, kind_of, require_field, spelling
from collector.files.findings import Findings
from collector.files.instants import InstantReader
from collector.files.numerals import NumberReader, UnknownUnit
from collector.files.options import ReadOptions
from collector.files.plan import ColumnSource
from core.errors import BadInput
from core.request import CACHE_HITS, CACHE_MISS, MAX_LABEL_CHARS, Layer, normalise_priority
from core.spans import MAX_DURATION, MAX_TOKENS
from core.time import duration_us

TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_CHOICES = {"layer": tuple(map(str, Layer)), "cache": (*CACHE_HITS, CACHE_MISS)}
_MAXIMUM = {
    ColumnKind.COUNT: MAX_TOKENS,
    ColumnKind.AMOUNT: 1e12,
    ColumnKind.DURATION: duration_us(MAX_DURATION),
}
_NUMERIC = tuple(_MAXIMUM)
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|\x00")


@dataclass
class Values:
    """The fields that a batch has. Durations and instants are in microseconds."""

    batch: RowBatch
    numerals: NumberReader
    # Null where unknown.
    texts: dict[str, pa.Array] = field(default_factory=dict)
    numbers: dict[str, Numbers] = field(default_factory=dict)
    # The further columns of a verdict that has several.
    others: dict[str, list[pa.Array]] = field(default_factory=dict)

    def verdicts(self, name: str) -> list[pa.Array]:
        return [self.text(name), *self.others.get(name, ())]

    def without(self, name: str, place: int) -> "Values":
        """As if one of a field's columns were empty. What is found in the copy is not reported."""
        columns = self.verdicts(name)
        columns[place] = pa.nulls(len(self.batch), pa.string())
        batch = replace(self.batch, findings=Findings(columns=self.batch.findings.columns))
        return replace(
            self, batch=batch, texts=self.texts | {name: columns[0]}, others=self.others | {name: columns[1:]}
        )

    def text(self, name: str) -> pa.Array:
        return self.texts.get(name, pa.nulls(len(self.batch), pa.string()))

    def number(self, name: str) -> Numbers:
        return self.numbers.get(name, np.full(len(self.batch), np.nan))

    def forget(self, rows: Mask, *names: str) -> None:
        for name in names:
            self.numbers[name] = np.where(rows, np.nan, self.number(name))

    def declare(self, rows: Mask, name: str, word: str) -> None:
        self.texts[name] = pc.if_else(rows, str(word), self.text(name))

    def cell_flags(self, column: str) -> pa.Array:
        return _chosen(self.batch, self._header(column), TRUTH, pa.bool_(), "true or false")

    def cell_texts(self, column: str) -> pa.Array:
        """Any column of the file, null where it has no value."""
        return stated(self.batch.text(self._header(column)))

    def cell_keywords(self, column: str) -> pa.Array:
        return stated(keywords(self.cell_texts(column)))

    def cell_numbers(self, column: str) -> Numbers:
        return self.numerals.read(self.batch, self._header(column))

    def _header(self, column: str) -> str:
        return find_column(column, self.batch.cells.column_names) or column


class ValueReader:
    """Serves one file."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._numerals = NumberReader(options.decimal)
        self._instants = InstantReader(options.zone, options.date_order)

    def read(self, batch: RowBatch, plan: Mapping[str, ColumnSource]) -> Values:
        kinds = {source.column: kind_of(name) for name, source in plan.items()}
        self._numerals.study(
            batch, {column: kind is ColumnKind.COUNT for column, kind in kinds.items() if kind in _NUMERIC}
        )
        values = Values(batch, self._numerals)
        for name, source in plan.items():
            kind = kind_of(name)
            columns = (source.column, *source.fallbacks)
            if kind is ColumnKind.INSTANT:
                values.numbers[name] = first_known(*(self._instants.read(batch, each) for each in columns))
            elif kind in _NUMERIC:
                choices = (self._quantity(batch, name, each, source.unit) for each in columns)
                values.numbers[name] = first_known(*choices)
            else:
                values.texts[name] = pc.coalesce(*(_words(batch, name, column) for column in columns))
                values.others[name] = [_words(batch, name, column) for column in source.others]
        return values

    def _quantity(self, batch: RowBatch, name: str, column: str, unit: str | None) -> Numbers:
        kind = kind_of(name)
        if kind is not ColumnKind.DURATION:
            found = self._numerals.read(batch, column)
        else:
            try:
                found = self._numerals.read_duration_us(batch, column, unit)
            except UnknownUnit:
                in_ms = spelling(name)
                raise BadInput(
                    f"{column!r} does not say its unit: give it with --map '{in_ms}={column}' or "
                    f"--map '{in_ms[:-2]}s={column}'"
                ) from None
        faults = {"negative": found < 0, "too large to be true": found > _MAXIMUM[kind]}
        if kind is ColumnKind.COUNT:
            faults["not a whole number"] = found % 1 > 0
        for fault, rows in faults.items():
            batch.reject_cells(rows, column, f"which is {fault}")
            found[rows] = np.nan
        return found


def first_known(*choices: Numbers) -> Numbers:
    known = choices[-1]
    for choice in reversed(choices[:-1]):
        known = np.where(np.isnan(choice), known, choice)
    return known


def read_constants(options: ReadOptions) -> Values:
    """What `--set` says, as one row."""
    findings = Findings()
    cells = pa.table({name: [value] for name, value in options.constants.items()})
    plan = {}
    for written in options.constants:
        name = require_field(written)
        if kind_of(name.field) is ColumnKind.INSTANT or name.field in IDS:
            raise BadInput(f"--set cannot give every row the same {written}; for a time, use --at")
        plan[name.field] = ColumnSource(written, name.unit)
    values = ValueReader(options).read(RowBatch(cells, [1], findings), plan)
    if findings.bad_rows:
        raise BadInput(f"--set {findings.problems[0].partition(': ')[2]}")
    return values


def _words(batch: RowBatch, name: str, column: str) -> pa.Array:
    cells = batch.text(column)
    kind = kind_of(name)
    if name in IDS:
        return stated(cells)
    if kind is ColumnKind.VERDICT or name in EVIDENCE:
        return stated(keywords(cells))
    if kind is ColumnKind.FLAG:
        return _chosen(batch, column, TRUTH, pa.bool_(), "true or false")
    if choices := _CHOICES.get(name):
        known = {choice: choice for choice in choices}
        return _chosen(batch, column, known, pa.string(), f"one of {', '.join(choices)}")
    return each_distinct(cells, _priority if name == "priority" else _label, pa.string())


def _chosen(
    batch: RowBatch, column: str, choices: Mapping[str, object], kept: pa.DataType, allowed: str
) -> pa.Array:
    cells = stated(keywords(batch.text(column)))
    words = each_distinct(cells, lambda text: choices.get(text.lower()), kept)
    batch.reject_cells(mask(cells.is_valid()) & mask(words.is_null()), column, f"not {allowed}")
    return words


def _label(text: str) -> str | None:
    return unicodedata.normalize("NFC", _UNPRINTABLE.sub("", text))[:MAX_LABEL_CHARS] or None


def _priority(text: str) -> str | None:
    return normalise_priority(label) if (label := _label(text)) else None
