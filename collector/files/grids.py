"""Reads delimited text and workbooks: rows of cells, under a header that may not be the first of them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain, islice, takewhile
from typing import IO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from collector.files.batch import BATCH_BYTES, BATCH_ROWS, RowBatch, squash
from collector.files.fields import recognise
from collector.files.findings import Findings, quoted
from collector.files.formulas import uncalculated_cells
from collector.files.hints import hint_in
from collector.files.layouts import LAYOUTS
from collector.files.options import DecimalMark, ReadOptions
from collector.files.plan import listed
from core.errors import BadInput
from core.selection import suggestion

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_MAX_NAME_CHARS = 200
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|average|avg|mean|median|p\d\d(\.?\d+)?|std ?(dev)?):?", re.IGNORECASE
)
# These may be somebody's name, so they label a summary only beside one of the above.
_ALSO_SUMMARY = re.compile(r"(min(imum)?|max(imum)?|count):?", re.IGNORECASE)
# Names of columns that are more often the values in one.
_ALSO_VALUES = {"ok", "error", "success", "failed", "cancelled"}
_LAYOUT_COLUMNS = {squash(column) for layout in LAYOUTS for column in layout.signature}

# A cell may hold a whole prompt. The module's own limit is 128 KB.
csv.field_size_limit(BATCH_BYTES)

Row = tuple[int, list[str]]


def delimited_batches(file: IO[bytes], options: ReadOptions, findings: Findings) -> Iterator[RowBatch]:
    head = file.read(2**18).decode(errors="ignore")
    file.seek(0)

    def fit(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
        return max((_header_fit(row, options) for row in islice(rows, _HEADER_WITHIN_ROWS)), default=(0, 0))

    delimiter = max(_DELIMITERS, key=fit)
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    # Spreadsheets use another delimiter just where the comma is the decimal mark.
    usual_decimal = DecimalMark.POINT if delimiter == "," else None
    yield from _batches(_delimited_rows(text, delimiter), options, findings, usual_decimal)
    text.detach()


def workbook_batches(file: IO[bytes], options: ReadOptions, findings: Findings) -> Iterator[RowBatch]:
    findings.place = "row"
    try:
        book = CalamineWorkbook.from_filelike(file)
        name = _choose_sheet(book, options)
        uncalculated = uncalculated_cells(file, name)
        # Rows come without the empty columns to their left.
        left = (book.get_sheet_by_name(name).start or (0, 0))[1] if uncalculated else 0
        for batch in _batches(_sheet_rows(book, name), options, findings, DecimalMark.POINT):
            for column, header in enumerate(batch.cells.column_names, left):
                if column in uncalculated and (_known([header], options) or _may_tell(header)):
                    raise BadInput(
                        f"cell {uncalculated[column]} is a formula with no saved value: open the workbook in "
                        "a spreadsheet program, and save it"
                    )
            yield batch
    except (CalamineError, BadZipFile, ParseError) as error:
        raise BadInput(f"this is not a workbook that can be read ({error}). Unzip a zip file first") from None


def _delimited_rows(text: Iterable[str], delimiter: str) -> Iterator[Row]:
    # Strict, so that a quote left open is an error and does not swallow the rows after it.
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"line {line}: a quote is misplaced or never closed ({error})") from None


def _choose_sheet(book: CalamineWorkbook, options: ReadOptions) -> str:
    names = book.sheet_names
    if options.sheet:
        if options.sheet not in names:
            raise BadInput(f"no sheet is named {options.sheet!r}; {suggestion(options.sheet, names)}")
        return options.sheet
    tables = [
        name
        for name in names
        if len(names) > 1
        and any(
            _header_fit(cells, options)[0] > 1
            for _, cells in islice(_sheet_rows(book, name), _HEADER_WITHIN_ROWS)
        )
    ]
    if len(tables) > 1:
        raise BadInput(f"the sheets {listed(tables)} all look like requests: choose one with --sheet")
    return (tables or names)[0]


def _sheet_rows(book: CalamineWorkbook, name: str) -> Iterator[Row]:
    sheet = book.get_sheet_by_name(name)
    if not sheet.start:
        return
    # Only the first of merged cells holds their value. Rows come without the empty columns to their left.
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        merged.setdefault(top, []).append((left - sheet.start[1], bottom))
    carried: list[tuple[int, int, str]] = []
    for index, cells in enumerate(sheet.iter_rows()):
        texts = [_cell_text(cell) for cell in cells]
        carried = [(column, bottom, text) for column, bottom, text in carried if index <= bottom]
        # A row with nothing of its own only makes the one above taller.
        for column, _, text in carried if any(texts) else ():
            texts[column] = texts[column] or text
        carried += [
            (column, bottom, texts[column])
            for column, bottom in merged.get(index, ())
            if 0 <= column < len(texts)
        ]
        yield index + 1, texts


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from looking like thousands.
        return f"{cell}0" if re.fullmatch(r"-?\d+\.\d{3}", str(cell)) else str(cell)
    return f"{cell.total_seconds():.6f}s" if isinstance(cell, timedelta) else str(cell)


def _header_fit(cells: Sequence[str], options: ReadOptions) -> tuple[int, int]:
    """How many different columns of the row are known by name, and how many cells it fills."""
    names = {cell.strip() for cell in cells if len(cell) < _MAX_NAME_CHARS} - {""}
    names -= _ALSO_VALUES
    return len(_known(names, options)), len(names)


def _known(names: Iterable[str], options: ReadOptions) -> set[str]:
    expected = _LAYOUT_COLUMNS | {
        squash(part) for each in options.columns.values() for part in (each, *each.split("+"))
    }
    return {squash(name) for name in names if recognise(name) or squash(name) in expected}


def _may_tell(header: str) -> bool:
    hint = hint_in(header)
    return hint is not None and hint.plain and hint.field == "error"


def _batches(
    rows: Iterator[Row], options: ReadOptions, findings: Findings, usual_decimal: DecimalMark | None
) -> Iterator[RowBatch]:
    head = list(islice(rows, _HEADER_WITHIN_ROWS))
    if not head:
        return
    start = _header_index(head, options)
    header = [cell.strip() for cell in head[start][1]]
    for position, above in head[:start]:
        if len(above) == len(header) and sum(cell[:1].isdigit() for cell in above) > 1:
            findings.reject(
                position, f"it looks like a request, but the header is {findings.place} {head[start][0]}"
            )
    for cells, positions in _stretches(chain(head[start + 1 :], rows), head[start][1], findings):
        flat = pa.array(cells, pa.string())
        columns = [flat.take(pa.arange(index, len(flat), len(header))) for index in range(len(header))]
        yield RowBatch(pa.Table.from_arrays(columns, header), positions, findings, usual_decimal)


def _header_index(head: Sequence[Row], options: ReadOptions) -> int:
    """The row that names the most columns; of several, the earliest of the widest."""
    fits = [_header_fit(cells, options) for _, cells in head]
    known = max(count for count, _ in fits)
    widest = max(len(cells) for (count, _), (_, cells) in zip(fits, head, strict=True) if count == known)
    return next(
        index for index, (count, _) in enumerate(fits) if count == known and len(head[index][1]) == widest
    )


def _stretches(
    rows: Iterable[Row], header: list[str], findings: Findings
) -> Iterator[tuple[list[str], list[int]]]:
    """The cells of well-formed rows, end to end in one list, and the position of each row."""
    width = len(header)
    needed = max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)
    kept: list[str] = []
    positions: list[int] = []
    size = 0
    for position, cells in rows:
        content = "".join(cells)
        # The second case is where exports were joined end to end.
        if not content.strip() or cells == header:
            continue
        if len(cells) != width:
            if len(cells) < needed or "".join(cells[width:]).strip():
                if not cells[0].startswith(("#", "```")):
                    findings.reject(position, f"it has {len(cells)} cells, and the header has {width}")
                continue
            cells = (cells + [""] * width)[:width]
        if len(positions) >= BATCH_ROWS or size >= BATCH_BYTES:
            yield kept, positions
            kept, positions, size = [], [], 0
        kept += cells
        positions.append(position)
        size += len(content) + width
    for _ in range(_summaries_at_end(kept[::width])):
        findings.reject(positions.pop(), f"it starts with {quoted(kept[-width])}, so it is not a request")
        del kept[-width:]
    if kept:
        yield kept, positions


def _summaries_at_end(first_column: Sequence[str]) -> int:
    """How many of the last rows are totals and the like, and not more requests of a tenant called Total."""
    labels = [cell.strip() for cell in first_column]
    start = len(labels)
    while start > 1 and any(words.fullmatch(labels[start - 1]) for words in (_SUMMARY, _ALSO_SUMMARY)):
        start -= 1
    # A summary's label is used once.
    uses = Counter(labels)
    last = list(takewhile(lambda label: uses[label] == 1, reversed(labels[start:])))
    return len(last) if any(map(_SUMMARY.fullmatch, last)) else 0
