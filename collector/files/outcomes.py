"""The signs of each request's outcome that a table gives, for `core.outcomes` to judge."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import Mask, Numbers, each_distinct, mask, numbers, squash
from collector.files.fields import FIELDS, ColumnKind
from collector.files.findings import quoted
from collector.files.layouts import PLAIN
from collector.files.plan import ColumnSource
from collector.files.values import TRUTH, Values
from collector.files.words import FAILING_LEVELS, failure_named, outcome_in, words_in
from core.outcomes import (
    TOKENLESS_OPERATIONS,
    Signs,
    classify,
    classify_each,
    outcome_of_status,
    stated_error,
    status_written,
)
from core.request import BAD_OUTCOMES, UNSERVED_OUTCOMES, Outcome

VERDICTS = [name for name, kind in FIELDS.items() if kind is ColumnKind.VERDICT]

# The columns that could show that a request was answered.
_ANSWERS = {"outcome", "status", "success", "finish_reason", "output_tokens", "ttft_ms", "first_token_at"}
# A failure of no stated kind, which another column may yet explain.
_FAILED = "failed"
_SERVICE_FAULTS = pa.array([each for each in range(400, 600) if outcome_of_status(each) in BAD_OUTCOMES])
_FAULTS = {
    "outcome": "is not one of " + ", ".join(Outcome),
    "status": "is neither an HTTP status nor an outcome",
    "success": "is not true or false",
}
_NO_ANSWER = re.compile(r"0+|-\d+")
# Too common to make a column one of statuses, but clear in one that is. Two are Envoy's and Google's.
_PASSED = re.compile(r"(?i)pass(ed)?|done|finished|via_upstream|response_sent_by_backend")


def read_outcomes(values: Values, plan: Mapping[str, ColumnSource]) -> tuple[pa.Array, Numbers]:
    """The outcome and the HTTP status. An outcome column is believed over the others."""
    batch = values.batch
    declared, by_status, by_success = (_read(values, name) for name in _FAULTS)
    succeeded = _any_is(Outcome.OK, declared, by_status, by_success)
    batch.findings.states_successes |= bool(succeeded.any())
    error_columns = plan["error"].columns if "error" in plan else ()
    errors = [
        each_distinct(each, lambda text: stated_error(text) or None, pa.string())
        for each in values.verdicts("error")
    ]
    statuses = [each_distinct(each, status_written, pa.int64()) for each in values.verdicts("status")]
    logged_failure = mask(pc.match_substring_regex(values.text("level"), FAILING_LEVELS))
    signs = {
        "status": pc.coalesce(
            *(pc.if_else(pc.is_in(each, _SERVICE_FAULTS), each, None) for each in statuses),
            *(pc.if_else(pc.less(each, 400), None, each) for each in statuses),
            *statuses,
            *(each_distinct(each, status_written, pa.int64()) for each in errors),
        ),
        "failed": pa.array(_any_is(_FAILED, declared, by_status, by_success) | logged_failure),
        "succeeded": pa.array(succeeded),
        "error_name": pc.if_else(values.text("timed_out").cast(pa.bool_()), Outcome.TIMEOUT.value, ""),
        "error_message": _most_telling(errors),
        "finish_reason": pc.binary_join_element_wise(
            *(each.fill_null("") for each in values.verdicts("finish_reason")), " "
        ),
        "expects_tokens": pa.array(expects_tokens(values)),
        "first_token": pa.array(values.number("ttft") > 0),
        **{
            name: pa.array(np.minimum(values.number(name), 1), from_pandas=True)
            for name in ("input_tokens", "output_tokens")
        },
    }
    shown, status = classify_each(signs, len(declared))
    empty = _any_is(Outcome.INCOMPLETE, shown) & (values.number("output_tokens") == 0)
    cancelled = mask(values.text("cancelled").cast(pa.bool_()))
    batch.note(
        empty & ~cancelled & mask(declared.is_null()),
        "{rows} had an answer with no tokens, which counts as incomplete.",
    )
    batch.note(
        _any_is(Outcome.OK, declared) & ~_any_is(Outcome.OK, shown) & ~empty,
        "{rows} with the outcome ok also showed a failure in another column. The outcome was believed.",
    )
    outcome = pc.coalesce(
        _without(declared, _FAILED),
        _without(by_status, Outcome.OK, Outcome.UNKNOWN, _FAILED),
        pc.if_else(cancelled & empty, Outcome.CANCELLED.value, _without(shown, Outcome.OK, Outcome.UNKNOWN)),
        pc.if_else(cancelled, Outcome.CANCELLED.value, None),
        by_status,
        by_success,
        _without(shown, Outcome.UNKNOWN),
        pc.if_else(_silence_is_ok(values, error_columns), Outcome.OK.value, Outcome.UNKNOWN.value),
    )
    batch.note(
        _any_is(Outcome.UNKNOWN, outcome),
        "The outcome of {rows} is unknown, as nothing shows an answer or a failure. If a column "
        "holds it, name that, as in --map status=COLUMN.",
    )
    return outcome, numbers(status)


def expects_tokens(values: Values) -> Mask:
    return ~mask(pc.match_substring_regex(values.text("operation"), TOKENLESS_OPERATIONS))


def said_to_succeed(values: Values) -> Mask:
    return _any_is(Outcome.OK, *(_read(values, name) for name in _FAULTS))


def _read(values: Values, name: str) -> pa.Array:
    """Of several columns, the service's own fault wins, then the caller's, any failure, and a success."""
    columns = [_read_column(values, name, place) for place in range(len(values.verdicts(name)))]
    if len(columns) == 1:
        return columns[0]
    weaker = (Outcome.UNKNOWN, Outcome.OK, _FAILED, *UNSERVED_OUTCOMES)
    return pc.coalesce(
        *(_without(each, *weaker[:count]) for count in (len(weaker), 3, 2, 1) for each in columns), *columns
    )


def _read_column(values: Values, name: str, place: int) -> pa.Array:
    texts = values.verdicts(name)[place]
    read = _outcome_of_success if name == "success" else _outcome_of_word
    outcomes = each_distinct(texts, read, pa.string())
    if name == "status":
        # In a status column, "error" only says that the request failed.
        outcomes = pc.if_else(pc.equal(pc.utf8_lower(texts), "error"), _FAILED, outcomes)
    unknown = mask(texts.is_valid()) & mask(outcomes.is_null())
    values.batch.reject(unknown, lambda row: f"the {name} {quoted(texts[row])} {_FAULTS[name]}")
    findings = values.batch.findings
    if unknown.any() and findings.format == PLAIN.name and name in findings.columns:
        columns = [findings.columns[name], *findings.further_columns.get(name, ())]
        column = columns.pop(place)
        findings.advice[column] = (
            f"If {quoted(column)} does not tell how a request ended, add --map '{name}={'+'.join(columns)}'."
        )
    return outcomes


def _most_telling(errors: list[pa.Array]) -> pa.Array:
    """Of a row's errors, the first that says what kind of failure it was, else the first."""
    if len(errors) == 1:
        return errors[0]

    def if_telling(text: str) -> str | None:
        return None if classify(Signs(error_message=text)) == (Outcome.ERROR, None) else text

    return pc.coalesce(*(each_distinct(each, if_telling, pa.string()) for each in errors), *errors)


def _silence_is_ok(values: Values, error_columns: Sequence[str]) -> Mask:
    """Which rows are `ok` if they show neither an answer nor a failure."""
    columns = set(values.batch.findings.columns)
    if not error_columns:
        return np.full(len(values.batch), not columns & _ANSWERS)
    # Where other rows state their success, this one would have too.
    if values.batch.findings.states_successes:
        return np.zeros(len(values.batch), bool)
    # An empty cell in a column of errors says that there was none, once the request has ended.
    unended = np.isnan(values.number("e2e")) & ("e2e_ms" in columns or {"started_at", "ended_at"} <= columns)
    vouched: Mask = ~(values.batch.lacks(error_columns) | unended)
    return vouched


def _without(outcomes: pa.Array, *words: str) -> pa.Array:
    return pc.if_else(pc.is_in(outcomes, pa.array(map(str, words))), None, outcomes)


def _outcome_of_word(text: str) -> str | None:
    if status := status_written(text):
        return outcome_of_status(status)
    if _PASSED.fullmatch(text):
        return Outcome.OK
    # `ok_after_timeout` could be either.
    mixed = any(outcome_in(word) is Outcome.OK for word in words_in(text))
    named = outcome_in(text) or (None if mixed else failure_named(text))
    is_vague = named is Outcome.ERROR and squash(text) != Outcome.ERROR
    return _FAILED if is_vague or _NO_ANSWER.fullmatch(text) else named


def _outcome_of_success(text: str) -> str | None:
    truth = TRUTH.get(text.lower())
    return None if truth is None else Outcome.OK if truth else _FAILED


def _any_is(word: str, *columns: pa.Array) -> Mask:
    found: Mask = np.any([mask(pc.equal(each, str(word))) for each in columns], axis=0)
    return found
