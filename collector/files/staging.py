"""Reads a whole file into checked spans on disk, so that a bad row is found before any is stored."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from itertools import chain, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.binding import bind, rebind
from collector.files.documents import read_documents
from collector.files.findings import Findings
from collector.files.grids import delimited_batches, workbook_batches
from collector.files.identity import Copies, Digest, Occurrences, as_ids, as_keys, content_keys, span_keys
from collector.files.live import Footprint
from collector.files.options import ReadOptions
from collector.files.overlap import RowPrints
from collector.files.parquet import parquet_batches
from collector.files.records import record_batches
from collector.files.requests import table_spans
from collector.files.scratch import Scratch
from collector.files.traces import holds_spans, json_pieces, protobuf_pieces, trace_tables
from collector.files.unpack import FileKind, unpack
from collector.mapping.fill import fill_gaps
from collector.mapping.settings import MappingSettings
from core.errors import BadInput, Forbidden
from core.spans import EARLIEST_END, INSTANT, LINK_SCHEMA, MAX_CLOCK_AHEAD, NO_FAILURES_NOTE, SPAN_SCHEMA
from core.time import MICROSECOND, Period, from_epoch_us


class _Spool:
    """Tables written to a temporary file, to be read back once."""

    def __init__(self, scratch: Scratch, schema: pa.Schema) -> None:
        self._scratch = scratch
        self._file = scratch.file()
        self._writer = pa.ipc.new_stream(
            self._file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
        )

    def write(self, table: pa.Table) -> None:
        self._scratch.require_room(table.nbytes)
        self._writer.write_table(table.combine_chunks())

    def read(self) -> Iterator[pa.Table]:
        self._writer.close()
        self._file.seek(0)
        yield from map(pa.table, pa.ipc.open_stream(self._file))


class Staged:
    """A file's spans, ready to be published."""

    def __init__(self, scratch: Scratch, options: ReadOptions) -> None:
        self.findings = Findings()
        self.rows = 0
        self._options = options
        self._spans = _Spool(scratch, SPAN_SCHEMA)
        self._links = _Spool(scratch, LINK_SCHEMA)
        self._occurrences = Occurrences(scratch.file())
        self._requests = Digest()
        self._content = Digest()
        self._bounds_us: list[int] = []
        self._link_bounds_us: list[int] = []
        self._link_ids = Digest()
        self.footprint = Footprint()
        self.prints = RowPrints(scratch.file())

    @property
    def requests_digest(self) -> str:
        """The same for two files of the same requests, even if some of their values differ."""
        return (self._requests if self.rows else self._link_ids).hex()

    @property
    def content_digest(self) -> str:
        """The same for two files that say the same, however each was saved."""
        return (self._content if self.rows else self._link_ids).hex()

    @property
    def placed_at(self) -> datetime | None:
        """Where the requests of a file with no times go."""
        return None if self.findings.timed else self._options.at or self.findings.dated or self._options.now

    @property
    def placed_by_default(self) -> bool:
        return not self.findings.timed and not self._options.at

    @property
    def period(self) -> Period:
        """From the earliest start to just after the latest end."""
        if self.placed_at:
            return Period(self.placed_at, self.placed_at + MICROSECOND)
        first_us, last_us = self._bounds_us or self._link_bounds_us
        return Period(from_epoch_us(first_us), from_epoch_us(last_us + 1))

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self._link_bounds_us)

    @property
    def is_whole(self) -> bool:
        """Whether it can be taken for all the requests of its time. Missing rows may be the failures."""
        return bool(self.rows) and not (self.placed_at or self.findings.bad_rows or self.findings.partial)

    @property
    def hides_failures(self) -> bool:
        return bool(self.findings.columns) and not self.findings.shows_failures

    def note_identity(self, spans: pa.Table) -> None:
        """Takes the spans as the file gives them, so that a change of configuration changes no id."""
        keys = as_keys(spans["trace_id"])
        self._content.add(as_keys(content_keys(spans)))
        # The rows of a table have a trace each, but two files may hold different spans of one.
        self._requests.add(as_keys(span_keys(spans)) if self.findings.own_ids else keys)
        self._occurrences.note(keys)

    def add_spans(self, spans: pa.Table) -> None:
        self._bounds_us = _widened(self._bounds_us, spans)
        self.footprint.add(spans)
        if not self.findings.own_ids:
            self.prints.add(spans, has_ids="id" in self.findings.columns)
        self.rows += spans.num_rows
        self._spans.write(spans)

    def add_links(self, links: pa.Table) -> None:
        self._link_bounds_us = _widened(self._link_bounds_us, links)
        self._link_ids.add(as_keys(span_keys(links)))
        self._links.write(links)

    def links(self) -> Iterator[pa.Table]:
        return self._links.read()

    def spans(self, salt: str = "") -> Iterator[pa.Table]:
        """With a `salt`, a table's rows are other requests than the same rows without."""
        if self.findings.own_ids:
            yield from self._spans.read()
            return
        self._occurrences.settle()
        # Without times, rows that look alike in two files are not the same request.
        salt += self.requests_digest if self.placed_at else ""
        mixer = np.frombuffer(blake2b(salt.encode(), digest_size=16).digest() if salt else bytes(16), "<u8")
        for spans in self._spans.read():
            keys = as_keys(spans["trace_id"])
            columns = {"trace_id": as_ids(keys ^ mixer), "span_id": self._occurrences.span_ids(keys)}
            if self.placed_at:
                columns["ended_at"] = pa.repeat(pa.scalar(self.placed_at, INSTANT), spans.num_rows)
            if self.hides_failures:
                columns["notes"] = pa.repeat(pa.scalar([NO_FAILURES_NOTE]), spans.num_rows)
            yield pa.table([columns.get(name, spans[name]) for name in SPAN_SCHEMA.names], SPAN_SCHEMA)


def _widened(bounds_us: list[int], spans: pa.Table) -> list[int]:
    ended_us = spans["ended_at"].cast(pa.int64())
    started_us = pc.subtract(ended_us, spans["e2e_us"].fill_null(0))
    both_us = [*bounds_us, pc.min(started_us).as_py(), pc.max(ended_us).as_py()]
    return [min(both_us), max(both_us)]


def _note_copies(copies: Copies, findings: Findings) -> None:
    if not copies.reused_ids:
        findings.note("Left out, as copies of an earlier row with the same id: {rows}.", copies.found)
        return
    findings.note(
        "{rows} had the id of an earlier row without being its copy, so every row counts as a request, as "
        "a retry does. If one request has several rows, keep only its last.",
        copies.reused_ids,
    )
    findings.note(
        "{rows} repeated an earlier row in every cell. If exports were joined, import each by itself.",
        copies.found,
    )


@dataclass(frozen=True)
class FileReader:
    """How one caller's files are taken in."""

    options: ReadOptions
    mapping: MappingSettings
    # The binding of the caller's token.
    source: str = ""

    def stage(self, upload: IO[bytes], scratch: Scratch, progress: Callable[[float], None]) -> Staged:
        """Raises BadInput unless the file can be stored. `progress` is told the share read so far."""
        options = self.options
        if options.at and not EARLIEST_END <= options.at <= options.now + MAX_CLOCK_AHEAD:
            raise BadInput(f"--at must lie between the year {EARLIEST_END.year} and tomorrow")
        kind, file = unpack(upload, options.encoding, scratch)
        copies = Copies(scratch, left_out=True)
        staged = self._read(kind, file, copies, scratch, progress)
        if copies.found and copies.reused_ids:
            # Only the whole file shows whether its ids are those of single requests.
            file.seek(0)
            staged = self._read(kind, file, Copies(scratch, left_out=False), scratch, progress)
        findings = staged.findings
        _note_copies(copies, findings)
        if staged.is_empty:
            raise BadInput(" ".join(["the file holds no requests.", *findings.notes]))
        if not staged.rows:
            findings.note("The file holds no requests. Its spans can only link those of other files.")
        if staged.hides_failures:
            findings.note(
                "No column tells how every request ended, so this table cannot prove uptime. Name one with "
                "--map status=COLUMN. If no request failed, say so with --set outcome=ok."
            )
        if staged.placed_at:
            when = staged.placed_at.isoformat(timespec="seconds")
            findings.note(f"The rows have no times, so they all end at {when}, which --at sets.")
        elif options.at and not findings.counts_from_at:
            findings.note("The file has times of its own, so --at was not used.")
        return staged

    def _read(
        self,
        kind: FileKind,
        file: IO[bytes],
        copies: Copies,
        scratch: Scratch,
        progress: Callable[[float], None],
    ) -> Staged:
        size = max(os.fstat(file.fileno()).st_size, 1)
        staged = Staged(scratch, self.options)
        findings = staged.findings
        for table in self._tables(kind, file, findings, copies):
            if findings.bad_rows and not self.options.skip_invalid:
                break
            if table.num_rows and table.schema == LINK_SCHEMA:
                staged.add_links(self._bound(table))
            elif table.num_rows:
                staged.note_identity(table)
                staged.add_spans(rebind(fill_gaps(self._bound(table), self.mapping)))
            progress(min(file.tell() / size, 1))
        if findings.bad_rows and not (self.options.skip_invalid and staged.rows):
            raise findings.refusal()
        return staged

    def _tables(
        self, kind: FileKind, file: IO[bytes], findings: Findings, copies: Copies
    ) -> Iterator[pa.Table]:
        options = self.options
        if kind is FileKind.PROTOBUF:
            return trace_tables(protobuf_pieces(file, findings), options, self.mapping, findings)
        if kind is FileKind.JSON:
            rest = read_documents(file, findings)
            first = list(islice(rest, 1))
            documents = chain(first, rest)
            if first and holds_spans(first[0].value):
                return trace_tables(json_pieces(documents, findings), options, self.mapping, findings)
            batches = record_batches(documents, options, findings)
        elif kind is FileKind.PARQUET:
            batches = parquet_batches(file, findings)
        elif kind is FileKind.WORKBOOK:
            batches = workbook_batches(file, options, findings)
        else:
            batches = delimited_batches(file, options, findings)
        return table_spans(batches, options, copies)

    def _bound(self, table: pa.Table) -> pa.Table:
        table, foreign = bind(table, self.source)
        if foreign:
            raise Forbidden("the file holds requests of a tenant or team that this token is not bound to")
        return table
