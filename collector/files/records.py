"""Makes a table of JSON records."""

import ast
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from collector.files.batch import BATCH_BYTES, BATCH_ROWS, Mask, RowBatch, as_typed_plainly
from collector.files.documents import Document
from collector.files.fields import recognise
from collector.files.findings import Findings
from collector.files.options import ReadOptions
from collector.files.paging import ExportPages
from core.errors import BadInput, TooLarge

_MAX_DEPTH = 4
_MAX_KEYS = 20_000
# A batch holds a cell for every column in every row, however few of them each record has.
_BATCH_CELLS = 64 * BATCH_ROWS
_BENCH_LISTS = ("input_lens", "output_lens", "ttfts", "itls", "errors")
_WRAPPERS = (
    "data",
    "requests",
    "rows",
    "records",
    "results",
    "items",
    "logs",
    "events",
    "observations",
    "value",
)

Record = dict[str, Any]


def record_batches(
    documents: Iterable[Document], options: ReadOptions, findings: Findings
) -> Iterator[RowBatch]:
    records: list[Record] = []
    positions: list[int] = []
    columns: dict[str, None] = {}
    size = 0
    for document in _records(documents, options, findings):
        if not isinstance(document.value, dict):
            findings.reject(document.line, "it is not a JSON object")
            continue
        record = _flattened(document.value)
        if not record.keys() <= columns.keys():
            columns |= dict.fromkeys(record)
        records.append(record)
        positions.append(document.line)
        size += document.size_chars
        if len(records) >= BATCH_ROWS or size >= BATCH_BYTES or len(records) * len(columns) >= _BATCH_CELLS:
            yield RowBatch(_table(records, columns), positions, findings, records=records)
            records, positions, columns, size = [], [], {}, 0
    if records:
        yield RowBatch(_table(records, columns), positions, findings, records=records)


def _records(documents: Iterable[Document], options: ReadOptions, findings: Findings) -> Iterator[Document]:
    """Opens the documents that hold many requests."""
    count = 0
    paging = ExportPages()
    for document in documents:
        inner = _contents(document.value, options, findings) if isinstance(document.value, dict) else None
        if inner is None:
            yield document
            continue
        findings.place = "request"
        paging.add(document.value, len(inner))
        for record in inner:
            count += 1
            yield Document(count, record, document.size_chars // len(inner))
    if paging.lacks_pages:
        findings.partial = True
        findings.note("The file holds only part of a paged export.")


def _contents(document: Record, options: ReadOptions, findings: Findings) -> list[Any] | None:
    if "ttfts" in document:
        return _bench_requests(document, options, findings)
    if isinstance(document.get("benchmarks"), list):
        return _guidellm_requests(document["benchmarks"], findings)
    if {"completed", "total_output_tokens"} <= document.keys():
        raise BadInput("this benchmark result holds only summaries: run it again with --save-detailed")
    if "results_ttft_s_mean" in document:
        raise BadInput("this is LLMPerf's summary: import the run's individual responses instead")
    for name in _WRAPPERS:
        inner = document.get(name)
        if isinstance(inner, list) and inner and isinstance(inner[0], dict):
            # A request may have a list of its own under such a name.
            return inner if _fields_in(inner[0]) >= _fields_in(document) else None
    return None


def _fields_in(record: Record) -> int:
    return sum(recognise(name) is not None for name in record)


def _bench_requests(result: Record, options: ReadOptions, findings: Findings) -> list[Record]:
    """vLLM's and SGLang's serving benchmarks keep one list for each field."""
    lists = [result.get(name) for name in _BENCH_LISTS]
    if not all(isinstance(each, list) and len(each) == len(result["ttfts"]) for each in lists):
        raise BadInput(f"a benchmark result needs lists of equal length: {', '.join(_BENCH_LISTS)}")
    with suppress(ValueError):
        # Written as the run ends, in the local time of the machine that ran it.
        saved_at = datetime.strptime(str(result.get("date")), "%Y%m%d-%H%M%S").replace(tzinfo=options.zone)
        findings.dated = saved_at
    requests = [dict(zip(_BENCH_LISTS, row, strict=True)) for row in zip(*lists, strict=True)]
    for request in requests:
        gaps_s = request.pop("itls")
        with suppress(TypeError, ValueError, OverflowError):
            request["ttfts + itls"] = math.fsum(map(float, [request["ttfts"], *gaps_s]))
        request["model_id"] = result.get("model_id")
    return requests


def _guidellm_requests(benchmarks: list[Any], findings: Findings) -> list[Record]:
    """Each benchmark of a run keeps one list of requests for each way to end."""
    requests = []
    for benchmark in benchmarks:
        flat = _flattened(benchmark) if isinstance(benchmark, dict) else {}
        for name in ("successful", "errored", "incomplete"):
            listed = flat.get(f"requests.{name}") or []
            if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
                raise BadInput(f"a benchmark's requests.{name} must be a list of requests")
            total = flat.get(f"metrics.request_totals.{name}", flat.get(f"request_totals.{name}"))
            if isinstance(total, int) and total > len(listed):
                findings.partial = True
                findings.note(
                    "GuideLLM saved only a sample: {count} requests are missing.", total - len(listed)
                )
            requests += [each | {"listed_as": name} for each in listed]
    return requests


def embedded_cells(texts: pa.Array, prefix: str = "") -> tuple[pa.Table, Mask]:
    """The columns inside cells that hold JSON, and the rows where it is broken.

    A list of chunks gives each key's last value.
    """
    records: list[Record] = []
    broken = np.zeros(len(texts), bool)
    for row, text in enumerate(texts.to_pylist()):
        records.append({})
        value = _embedded(text)
        broken[row] = value is None
        for each in value if isinstance(value, list) else [value]:
            found = _flattened(each, prefix) if isinstance(each, dict) else {}
            records[-1] |= {name: cell for name, cell in found.items() if cell is not None}
    return _table(records, dict.fromkeys(name for record in records for name in record)), broken


def _embedded(text: str) -> object:
    """None if it opens as JSON does, and cannot be read."""
    with suppress(ValueError, RecursionError):
        return json.loads(text or "[]") or []
    text = as_typed_plainly(text)
    if not text.startswith(("{", "[")):
        return []
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    # pandas and ClickHouse write a nested value with single quotes.
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(text)))
    return None


def _flattened(record: Record, prefix: str = "", depth: int = 1) -> Record:
    """`{"usage": {"input": 1}}` becomes `{"usage.input": 1}`."""
    if not prefix and dict not in map(type, record.values()):
        return record
    flat = {}
    for name, value in record.items():
        if not isinstance(value, dict) or depth == _MAX_DEPTH:
            flat[prefix + name] = value
            continue
        flat |= _flattened(value, f"{prefix}{name}.", depth + 1)
        # An error object says that the request failed, unless all its parts are empty.
        if name == "error":
            flat[prefix + name] = value if any(value.values()) else None
    return flat


def _table(records: list[Record], columns: Iterable[str]) -> pa.Table:
    names = list(columns)
    if len(names) > _MAX_KEYS:
        raise TooLarge(f"the records have more than {_MAX_KEYS:,} different keys")
    arrays = [_as_text([record.get(name) for record in records]) for name in names]
    return pa.Table.from_arrays(arrays, [_encodable(name) for name in names])


def _as_text(cells: list[Any]) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        with suppress(OverflowError, UnicodeError, pa.ArrowException):
            return pa.array(cells).cast(pa.string())
    texts = [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells]
    return pa.array([text and _encodable(text) for text in texts], pa.string())


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
