"""Finds the columns that tell outcomes under a name that we do not list."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from http import HTTPStatus
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import Mask, RowBatch, each_distinct, keywords, mask, stated
from collector.files.fields import ColumnKind, kind_of, recognise
from collector.files.findings import quoted
from collector.files.plan import ColumnSource
from collector.files.values import TRUTH
from collector.files.words import FAILING_LEVELS, PLAIN_WORDS, failure_named, outcome_in, words_in
from core.errors import BadInput
from core.outcomes import failing_finishes, outcome_named, stated_error, status_written
from core.request import Outcome

# The words that make a name a hint, for each field. The first field that fits wins.
_TELLING = {
    "timed_out": r"timeout|timedout",
    "cancelled": r"cancell?ed",
    "error": r"err(or)?(s|ed|no|msg|code)?|exc|exceptions?|fail(s|ed|ures?)?|faults?|traceback|stacktrace"
    r"|aborted|rejected|throttled|ratelimited|dropped|crashed|responseflags|terminationstate",
    "success": r"success(ful)?|succeeded|ok|completed",
    "finish_reason": r"(finish|stop|done|end|termination)reasons?",
    "status": r"status|statuscode|outcome",
}
# These are said of anything, as in `area_code` and `eval_result`, so they hint only among plain words.
_VAGUE = {"code", "result", "state", "event", "http", "rc"}
# These may count attempts, or tell only one way to fail.
_PARTIAL = re.compile(r".*s|aborted|rejected|throttled|ratelimited|dropped|crashed|terminationstate")
# A request may yet be served after a failure behind it.
_INNER = {"upstream", "backend", "provider", "origin"}
_PLAIN = re.compile("|".join([PLAIN_WORDS, *_VAGUE, *_INNER]))
# With one of these, a name is about something other than how this request ended.
_OTHER_SUBJECT = re.compile(
    r"cached?|page|budget|rate|ratio|pct|percent|margin|threshold|limit|max|ms|s|sec(ond)?s|expected"
    r"|prev(ious)?|retry|retries|tools?|eval|judge|test|review|moderation|payment|billing|order|ticket"
    r"|subscription|account"
)
_COMPOUND = re.compile(
    r"\b((timed?|rate|finish|stop|done|end|termination) (out|limited|reasons?)"
    r"|response flags|termination state)\b"
)
_WHOLE = re.compile(r"-?\d+(\.0*)?")
_MEASUREMENT = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?|-?[\d.,]+ ?%", re.IGNORECASE)
_HTTP_STATUSES = {*HTTPStatus, 499, *range(520, 530)}
_MAX_STATUS_VALUES = 10


@dataclass(frozen=True)
class Hint:
    """What the words of a column's name suggest."""

    field: str
    # Every other word leaves it about the request itself.
    plain: bool
    inner: bool
    # The name goes on to something else, as `fail_open` does.
    trails: bool
    # It may as well hold the model's answer.
    vague: bool = False


@dataclass(frozen=True)
class Suspect:
    """A column that may tell of failures, or of something else."""

    column: str
    field: str
    # The value that may be a failure, by the position of its row.
    failures: Mapping[int, str]
    inner: bool = False


@lru_cache(maxsize=4096)
def hint_in(name: str) -> Hint | None:
    words = _COMPOUND.sub(lambda found: found[0].replace(" ", ""), " ".join(words_in(name))).split()
    if any(map(_OTHER_SUBJECT.fullmatch, words)):
        return None
    inner = not _INNER.isdisjoint(words)
    own = [word for word in words if not _PLAIN.fullmatch(word)]
    for field, telling in _TELLING.items():
        if found := [word for word in words if re.fullmatch(telling, word)]:
            partial = field == "error" and _PARTIAL.fullmatch(found[0])
            plain = set(own) <= {found[0]} and not partial
            return Hint(field, plain, inner, not set(words[words.index(found[0]) + 1 :]).isdisjoint(own))
    return Hint("status", True, inner, False, vague=True) if _VAGUE & set(words) and not own else None


class Hints:
    """Serves one file, and keeps reading a column once it has begun to."""

    def __init__(self, settled: Collection[str]) -> None:
        # The fields that the user has spoken for.
        self._settled = settled
        self._read: dict[str, str] = {}

    def extend(self, plan: dict[str, ColumnSource], batch: RowBatch) -> list[Suspect]:
        """Adds to the plan each column whose meaning is plain, and returns those that only may tell."""
        taken = {column for source in plan.values() for column in source.columns} | set(self._read)
        headers = batch.cells.column_names
        studied = []
        for column, texts in zip(headers, batch.cells.columns, strict=True):
            hint = None if column in taken or recognise(column) else hint_in(column)
            if hint and hint.field not in self._settled:
                cells = stated(keywords(texts.combine_chunks()))
                studied.append((column, hint, cells, *_study(hint, cells)))
        has_verdict = not {"outcome", "status", "success"}.isdisjoint(plan) or any(
            field == "status" and fits and not hint.inner for _, hint, _, field, _, fits in studied
        )
        suspects = []
        for column, hint, cells, field, failures, fits in studied:
            if field in self._settled:
                continue
            # Only a verdict can be read from several columns.
            free = kind_of(field) is ColumnKind.VERDICT or field not in {*plan, *self._read.values()}
            rivalled = (hint.inner and has_verdict) or headers.count(column) > 1
            if hint.plain and fits and free and not rivalled:
                self._read[column] = field
            elif failures:
                rows = mask(pc.is_in(cells, pa.array(failures)))
                suspects.append(
                    Suspect(column, field if free else "error", _at(rows, cells, batch), hint.inner)
                )
        for column, field in self._read.items():
            known = plan.get(field)
            plan[field] = replace(known, others=(*known.others, column)) if known else ColumnSource(column)
        return [*suspects, *self._read_with_doubt(plan, batch)]

    def _read_with_doubt(self, plan: Mapping[str, ColumnSource], batch: RowBatch) -> Iterator[Suspect]:
        """A level may be about the logger's own trouble, and a word in `result` may be the model's answer."""
        if "level" in plan and "level" not in self._settled:
            column = plan["level"].column
            if (rows := batch.matches(column, FAILING_LEVELS)).any():
                yield Suspect(column, "level", _at(rows, batch.text(column), batch))
        for column, field in self._read.items():
            if (hint := hint_in(column)) and hint.vague:
                cells = keywords(batch.text(column))
                failing = each_distinct(
                    cells, lambda text: bool(_names_failure(text) and not status_written(text)), pa.bool_()
                )
                if (rows := mask(failing)).any():
                    yield Suspect(column, field, _at(rows, cells, batch))


def _at(rows: Mask, cells: pa.Array, batch: RowBatch) -> dict[int, str]:
    return dict(zip(compress(batch.positions, rows), cells.filter(rows).to_pylist(), strict=True))


def refuse_doubtful(
    doubts: Sequence[tuple[Suspect, Mask]], plan: Mapping[str, ColumnSource], batch: RowBatch
) -> None:
    """Stops the import if a suspect speaks against one of the rows that would be `ok` without it."""
    against = [
        (each, min(positions))
        for each, ok in doubts
        if (positions := each.failures.keys() & compress(batch.positions, ok))
    ]
    if not against:
        return
    first, position = min(against, key=lambda each: each[0].inner)
    doubted = [each.column for each, _ in against if (each.field, each.inner) == (first.field, first.inner)]
    read = [each for each in plan[first.field].columns if each not in doubted] if first.field in plan else []
    raise BadInput(
        f"{batch.findings.place} {position} would count as ok, but its column "
        f"{quoted(first.column)} is {quoted(first.failures[position])}. If that means that the request "
        f"failed, add --map '{first.field}={'+'.join([*read, *doubted])}'. If not, add "
        f"--map '{first.field}={'+'.join(read)}'"
    )


def _study(hint: Hint, cells: pa.Array) -> tuple[str, list[str], bool]:
    """The field that could read the cells, the values that may be failures, and whether all suit it."""
    texts: list[str] = cells.drop_null().unique().to_pylist()
    flags = bool(texts) and all(text.lower() in TRUTH for text in texts)
    match hint.field:
        case "error":
            if any(map(_MEASUREMENT.fullmatch, texts)):
                return "error", [], False
            failures = list(filter(stated_error, texts))
            # What no row is without is a setting.
            setting = hint.trails and not cells.null_count and failures == texts
            return "error", [] if setting else failures, True
        case "finish_reason":
            failures = list(filter(failing_finishes, texts))
            return hint.field, failures, bool(failures)
        case "success" if flags:
            return hint.field, _flagged(texts, False), True
        # A timeout of 1 in every row is a number of seconds.
        case "timed_out" | "cancelled" if flags and texts != ["1"]:
            return hint.field, _flagged(texts, True), True
        case "status":
            return _study_status(hint, texts)
    return "error", list(filter(_names_failure, texts)), False


def _study_status(hint: Hint, texts: list[str]) -> tuple[str, list[str], bool]:
    whole = list(filter(_WHOLE.fullmatch, texts))
    statuses = {text: status for text in texts if (status := status_written(text))}
    # Other numbers may lie between 100 and 599 too.
    positive = [text for text in whole if float(text) > 0]
    if 2 * sum(statuses.get(text) in _HTTP_STATUSES for text in positive) < len(positive):
        statuses = {}
    if whole and not statuses:
        # gRPC and shells count from 0, which is success.
        return "error", list(filter(stated_error, whole)) if hint.plain and "0" in whole else [], False
    if texts and all(text.lower() in TRUTH for text in texts):
        return "success", _flagged(texts, False) if hint.plain else [], False
    # Beside HTTP statuses, 0 or less says that none came.
    unanswered = [text for text in whole if float(text) <= 0]
    failures = [text for text in texts if statuses.get(text, 0) >= 400 or _names_failure(text)]
    strange = [text for text in texts if not (text in statuses or text in unanswered or outcome_in(text))]
    if not strange:
        return "status", failures + unanswered, bool(texts)
    # In a short list of values that holds a success, the others may be anything but.
    succeeds = any(statuses.get(text) == HTTPStatus.OK or outcome_named(text) is Outcome.OK for text in texts)
    if hint.plain and succeeds and len(texts) <= _MAX_STATUS_VALUES:
        failures += strange
    # `status` would refuse words such as `upstream_reset`. `error` takes them, if it knows the good ones.
    good = set(texts) - {*failures}
    return "status" if unanswered or any(map(stated_error, good)) else "error", failures + unanswered, False


def _flagged(texts: Iterable[str], truth: bool) -> list[str]:
    return [text for text in texts if TRUTH[text.lower()] is truth]


def _names_failure(text: str) -> bool:
    return not _WHOLE.fullmatch(text) and failure_named(text) is not None
