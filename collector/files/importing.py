"""Publishes checked files, and undoes and replaces them. An import is whole or absent, even after a kill."""

import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import IO, Literal

from pydantic import Field

from collector.files.coverage import vouch_as_stated, vouch_for_own_time, vouched_for, withdraw
from collector.files.options import ReadOptions
from collector.files.repeats import Decision, IfImported, decide, keep_from_twins, settle_overlaps, settled
from collector.files.scratch import Scratch
from collector.files.staging import FileReader, Staged
from collector.files.values import read_constants
from collector.mapping.history import MappingHistory
from collector.stitching.worker import Stitcher
from core.caller import Caller
from core.errors import BadInput, Conflict, Forbidden, NotFound, TailmarkError
from core.periods import clip
from core.time import Clock, Period
from core.wording import count
from store.clickhouse import Store
from store.imports import (
    ImportRecord,
    ImportState,
    count_standing,
    delete_rows,
    hid_failures,
    read_imports,
    restore_rows,
    rows_sql,
    save_import,
)
from store.losses import Cause, losses_during
from store.spans import write_links, write_spans

# Another machine's import that has shown no sign of life for this long has lost its process.
ABANDONED_AFTER = timedelta(minutes=10)

# Is told the step, and the share of it that is done.
Progress = Callable[[Literal["checking", "storing"], float], None]


@dataclass(frozen=True)
class FileUpload:
    name: str
    file: IO[bytes]
    scratch: Scratch
    options: ReadOptions
    if_imported: IfImported = IfImported.REFUSE
    # Check the file and say what would happen, but store nothing.
    dry_run: bool = False
    # The time that the file is complete for, together with the imports of these ids.
    covers: Period | None = None
    together_with: Sequence[str] = ()


class ImportResult(ImportRecord):
    unchanged: bool = Field(description="The file was imported before, so nothing was written")
    already_stored: int = Field(description="Rows that were stored before, and count once")
    columns: dict[str, str] = Field(description="The column that each field was read from")
    further_columns: dict[str, list[str]] = Field(description="For a field that has several, the rest")
    ignored_columns: list[str]
    bad_rows: list[str] = Field(description="The first few of the rows that were skipped")
    notes: list[str]
    covers: Period | None = Field(None, description="The time that it vouches for, once it is stored")


@dataclass(eq=False)
class Imports:
    store: Store
    clock: Clock
    data_dir: Path
    mappings: MappingHistory
    stitching: Stitcher
    forget_rollups: Callable[[Period], None]

    def __post_init__(self) -> None:
        # One process at a time holds a data folder, so under the lock any unfinished work of ours is dead.
        shared = bool(self.store.settings.url)
        self._worker = f"{socket.gethostname()}:{self.data_dir.resolve()}" if shared else "embedded"
        self._lock = threading.RLock()

    def listed(self, caller: Caller) -> list[ImportRecord]:
        return [record for record in read_imports(self.store) if caller.source in ("", record.source)]

    def take(self, upload: FileUpload, caller: Caller, progress: Progress) -> ImportResult:
        upload.file.seek(0)
        checksum = file_digest(upload.file, "sha256").hexdigest()  # type: ignore[call-overload]
        intake = FileReader(upload.options, self.mappings.in_force(), caller.source)
        staged = intake.stage(upload.file, upload.scratch, lambda share: progress("checking", share))
        record = self._describe(upload, staged, checksum, caller)
        _check_covers(upload, staged, record)
        with self._lock:
            self.recover()
            others = [other for other in read_imports(self.store) if other.source == caller.source]
            together = [other for other in others if other.id in upload.together_with]
            if missing := set(upload.together_with) - {other.id for other in together}:
                raise NotFound(f"there is no import {min(missing)!r}")
            result = self._store_unless_known(upload, staged, record, others, progress)
            if upload.covers and not upload.dry_run:
                vouch_as_stated(self.store, [*together, result], upload.covers)
            if result.state is not ImportState.CHECKED:
                result.covers = vouched_for(self.store, result.id)
        if staged.findings.own_ids:
            self.stitching.wait()
        return result

    def _store_unless_known(
        self,
        upload: FileUpload,
        staged: Staged,
        record: ImportRecord,
        others: list[ImportRecord],
        progress: Progress,
    ) -> ImportResult:
        keep_from_twins(record, others, staged, upload.if_imported)
        decision = decide(record, others, staged, upload.if_imported)
        if decision.same and decision.same.id == record.id and self._damaged_since(decision.same):
            staged.findings.note(
                "The store was damaged after this file was imported, so it is stored afresh."
            )
            decision = Decision(replaced=[decision.same])
        if decision.same and not staged.hides_failures and hid_failures(self.store, decision.same):
            staged.findings.note("The earlier import of this file could not prove uptime, so it is replaced.")
            decision = Decision(replaced=[decision.same])
        if decision.same:
            return _result(decision.same, staged, unchanged=True, already_stored=decision.same.rows)
        if not decision.replaced and upload.if_imported is not IfImported.KEEP_BOTH:
            self._refuse_doubles(upload, staged, record)
        record.replaces = [other.id for other in decision.replaced]
        staying = [other for other in others if other.id not in record.replaces]
        apart = decision.apart or settle_overlaps(self.store, record, staying, staged, upload.if_imported)
        if upload.dry_run:
            return _result(record.model_copy(update={"state": ImportState.CHECKED}), staged)
        self._publish(record, staged, record.id if apart else "", progress)
        standing = count_standing(self.store, record) if any(map(record.overlaps, staying)) else record.rows
        return _result(record, staged, already_stored=record.rows - standing)

    def _refuse_doubles(self, upload: FileUpload, staged: Staged, record: ImportRecord) -> None:
        if staged.findings.own_ids or staged.placed_at:
            return
        # Whoever names a layer means the rows to stand beside the requests of the others.
        stated = read_constants(upload.options).texts.get("layer")
        layer = stated[0].as_py() if stated else None
        if live := staged.footprint.live_requests(self.store, layer=layer, bound=bool(record.source)):
            raise Conflict(
                f"{count(live, 'request')} of the same time arrived live, and may count twice. Import only "
                "the time that the collector missed. If the rows are other requests, say whose with --set "
                "tenant=NAME or endpoint=NAME, or add --keep-both. To stand in for a live sample, give them "
                "a layer of their own with --set layer=NAME"
            )

    def _damaged_since(self, record: ImportRecord) -> bool:
        losses = losses_during(self.store, record.period)
        return any(each.cause is Cause.DAMAGED and each.noted_at >= record.imported_at for each in losses)

    def undo(self, import_id: str, caller: Caller) -> ImportRecord:
        with self._lock:
            self.recover()
            for record in self.listed(caller):
                if record.id == import_id:
                    self._remove(settled(record))
                    return record
        raise NotFound(f"there is no import {import_id!r}: `tailmark import --list` shows them all")

    def recover(self) -> None:
        """Undoes each import that was interrupted, and finishes each undo or replacement that was."""
        with self._lock:
            cutoff = self.clock() - ABANDONED_AFTER
            for record in read_imports(self.store):
                if record.worker != self._worker and record.touched_at and record.touched_at > cutoff:
                    continue
                if record.state is ImportState.REPLACING:
                    self._complete(record)
                elif record.state is not ImportState.COMPLETE:
                    self._remove(record)

    def _describe(self, upload: FileUpload, staged: Staged, checksum: str, caller: Caller) -> ImportRecord:
        period = staged.period
        identity = f"{caller.source}\n{staged.content_digest}\n{period.start.timestamp():.3f}"
        return ImportRecord(
            id=sha256(identity.encode()).hexdigest()[:12],
            state=ImportState.PUBLISHING,
            name=upload.name,
            format=staged.findings.format,
            rows=staged.rows,
            skipped=staged.findings.bad_rows,
            since=period.start,
            until=period.end,
            imported_at=self.clock(),
            imported_by=caller.name,
            checksum=checksum,
            source=caller.source,
            requests_digest=staged.requests_digest,
            content_digest=staged.content_digest,
        )

    def _publish(self, record: ImportRecord, staged: Staged, salt: str, progress: Progress) -> None:
        if record.id in record.replaces:
            # The same file again, as after a change of configuration: its rows would not displace themselves.
            record.replaces = []
            self._remove(record)
        try:
            self._enter(record, ImportState.PUBLISHING)
            for links in staged.links():
                write_links(self.store, links)
            written = 0
            for spans in staged.spans(salt):
                for table in ("originals", "spans"):
                    write_spans(self.store, spans, import_id=record.id, into=table)
                self._enter(record, ImportState.PUBLISHING)
                written += spans.num_rows
                progress("storing", written / record.rows)
            if staged.is_whole and not record.source:
                vouch_for_own_time(self.store, record)
        except Exception:
            # If the store is down, the job does this once it is back.
            with suppress(TailmarkError):
                self._remove(record)
            raise
        if record.replaces:
            self._enter(record, ImportState.REPLACING)
        self._complete(record)

    def _complete(self, record: ImportRecord) -> None:
        if record.replaces:
            for other in read_imports(self.store):
                if other.id in record.replaces:
                    self._remove(other)
        self._enter(record, ImportState.COMPLETE)

    def _remove(self, record: ImportRecord) -> None:
        # After a removal that broke off, its rows may be gone, and cannot show who their relatives were.
        imported = None if record.state is ImportState.REMOVING else partial(rows_sql, record)
        self._enter(record, ImportState.REMOVING)
        withdraw(self.store, record.id)
        with self.stitching.deleting(record.period, imported):
            delete_rows(self.store, record)
            for other in read_imports(self.store):
                if other.state is not ImportState.REMOVING and other.source == record.source:
                    restore_rows(self.store, other, record.period)
        self.forget_rollups(record.period)
        self._enter(record, ImportState.UNDONE)

    def _enter(self, record: ImportRecord, state: ImportState) -> None:
        record.state, record.worker = state, self._worker
        save_import(self.store, record)


def _check_covers(upload: FileUpload, staged: Staged, record: ImportRecord) -> None:
    covers = upload.covers
    if covers is None:
        if (record.skipped or staged.findings.partial) and not staged.placed_at:
            cause = "were skipped" if record.skipped else "are missing"
            staged.findings.note(f"Rows {cause}, so the file vouches for no time unless --covers says so.")
    elif record.source:
        raise Forbidden(
            "coverage holds for every contract, so a token bound to tenants or teams cannot state it"
        )
    elif staged.placed_at:
        raise BadInput("the rows have no times, so --covers cannot say that they are complete for any")
    elif covers.end > upload.options.now:
        raise BadInput("--covers ends in the future, which no file can be complete for")
    elif not clip([record.period], covers):
        raise BadInput(
            f"none of the file lies in the time of --covers: it runs from {record.since:%Y-%m-%d %H:%M} to "
            f"{record.until:%Y-%m-%d %H:%M} UTC"
        )


def _result(
    record: ImportRecord, staged: Staged, *, unchanged: bool = False, already_stored: int = 0
) -> ImportResult:
    findings = staged.findings
    return ImportResult(
        **dict(record),
        unchanged=unchanged,
        already_stored=already_stored,
        columns=findings.columns,
        further_columns=findings.further_columns,
        ignored_columns=findings.ignored_columns,
        bad_rows=findings.problems,
        notes=findings.notes,
    )
