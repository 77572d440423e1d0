"""Decides what a file is to the imports before it: the same again, a correction, or something new."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import PurePosixPath

from collector.files.staging import Staged
from core.errors import BadInput, Conflict
from core.wording import count
from store.clickhouse import Store
from store.imports import ImportRecord, ImportState


class IfImported(StrEnum):
    """What to do about an earlier import of the same file that says something else."""

    REFUSE = "refuse"
    REPLACE = "replace"
    KEEP_BOTH = "keep-both"
    # Rows that look like an earlier import's are the same requests, whatever else the two files hold.
    COUNT_ONCE = "count-once"


@dataclass(frozen=True)
class Decision:
    # An import that already says all that the file does.
    same: ImportRecord | None = None
    replaced: Sequence[ImportRecord] = ()
    # Whether the rows count as other requests than the same rows in an earlier import.
    apart: bool = False


def settled(record: ImportRecord) -> ImportRecord:
    if record.state is not ImportState.COMPLETE:
        raise Conflict(f"another server is at work on the import {record.id}: try again when it has finished")
    return record


def decide(
    record: ImportRecord, others: Sequence[ImportRecord], staged: Staged, asked: IfImported
) -> Decision:
    if asked is IfImported.REPLACE:
        return Decision(replaced=_corrected(record, others, staged))
    for other in others:
        alike = staged.placed_by_default and other.content_digest == record.content_digest
        if (other.id == record.id or alike) and not _is_twin(record, other, staged, asked):
            return Decision(same=settled(other))
    readings = _other_readings(record, others)
    if readings and asked is not IfImported.KEEP_BOTH:
        raise Conflict(
            f"this file was imported before, as {readings[0].id}, with other options or values. "
            "Correct that import with --replace, or add these as other requests with --keep-both. Another "
            "server's log with the same ids and times also gets this error, and needs --keep-both"
        )
    if readings and staged.findings.own_ids:
        raise BadInput("spans keep their ids and count once, so --keep-both cannot add them again")
    for other in [] if readings else _same_path(record, others, staged)[-1:]:
        staged.findings.note(f"The import {other.id} has the same path. If this corrects it, undo that one.")
    return Decision(apart=bool(readings))


def keep_from_twins(
    record: ImportRecord, others: Sequence[ImportRecord], staged: Staged, asked: IfImported
) -> None:
    """Gives an id of its own to a file that differs from an earlier one only in what is not read."""
    own = sha256(f"{record.id}\n{record.checksum}".encode()).hexdigest()[: len(record.id)]
    if any(
        other.id == own or (other.id == record.id and _is_twin(record, other, staged, asked))
        for other in others
    ):
        record.id = own


def _is_twin(record: ImportRecord, other: ImportRecord, staged: Staged, asked: IfImported) -> bool:
    return asked is IfImported.KEEP_BOTH and other.checksum != record.checksum and not staged.findings.own_ids


def settle_overlaps(
    store: Store, record: ImportRecord, others: Sequence[ImportRecord], staged: Staged, asked: IfImported
) -> bool:
    """Whether the rows must be kept apart from those of `others`. Refuses where only the user can know."""
    has_ids = staged.findings.own_ids or staged.prints.all_have_global_ids
    if has_ids or staged.placed_at or asked is IfImported.COUNT_ONCE:
        return False
    for other in filter(record.overlaps, others):
        overlap = staged.prints.compare(store, record, other)
        if staged.prints.all_have_ids and not overlap.disagreeing:
            continue
        if overlap.alike and asked is IfImported.KEEP_BOTH:
            staged.findings.note(
                f"{{rows}} matched the import {other.id}, and counted as well.", overlap.alike
            )
            return True
        if overlap.disagreeing or overlap.is_unclear:
            likeness = (
                f"the ids and starts of {count(overlap.disagreeing, 'row')} here, with other results. The"
                if overlap.disagreeing
                else f"rows just like {count(overlap.alike_without_id, 'row')} here. With no id, the"
            )
            raise Conflict(
                f"the import {other.id} ({PurePosixPath(other.name).name or 'unnamed'}) has {likeness} "
                "files do not show whether "
                "these are the same requests. If they are others, as in another server's log, add "
                "--keep-both or --set replica=NAME. If they are the same, add --count-once"
                + (
                    ". With either flag, --undo first and drop --replace"
                    if asked is IfImported.REPLACE
                    else ""
                )
            )
    return False


def _other_readings(record: ImportRecord, others: Sequence[ImportRecord]) -> list[ImportRecord]:
    """Imports of the same bytes or of the same requests."""
    return [
        other
        for other in others
        if other.checksum == record.checksum or other.requests_digest == record.requests_digest
    ]


def _same_path(record: ImportRecord, others: Sequence[ImportRecord], staged: Staged) -> list[ImportRecord]:
    """A path such as requests.csv is used month after month, so it counts only along with the time."""
    return [
        other
        for other in others
        if other.name == record.name and (other.overlaps(record) or staged.placed_at)
    ]


def _corrected(record: ImportRecord, others: Sequence[ImportRecord], staged: Staged) -> list[ImportRecord]:
    name = PurePosixPath(record.name).name
    copies = [
        other
        for other in others
        if not staged.placed_at
        and other.since == record.since
        and (PurePosixPath(other.name).name == name or other.rows == record.rows)
    ]
    identical = [other for other in others if other.id == record.id]
    found = identical or _other_readings(record, others) or _same_path(record, others, staged) or copies
    if len(found) > 1:
        ids = ", ".join(other.id for other in found)
        raise Conflict(f"this file could correct any of the imports {ids}: remove the wrong ones with --undo")
    if not found:
        staged.findings.note("No earlier import is of this file, so none was replaced. --undo takes an id.")
    return [settled(other) for other in found]
