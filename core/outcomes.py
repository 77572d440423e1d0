"""How a request ended, from whatever shows it. Spans, tables, probes and the gateway all ask here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from core.request import Outcome


@dataclass(frozen=True)
class Signs:
    """What is known of a request's end. Each default says nothing."""

    status: int | None = None
    # Marked as an error, of whatever kind.
    failed: bool = False
    # An error's class or code, and its words. Either one also means that it failed.
    error_name: str = ""
    error_message: str = ""
    # One or several, in any case and with any punctuation.
    finish_reason: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    first_token: bool = False
    # Said to have succeeded. A span's own OK status is not this, as emitters set it on broken streams too.
    succeeded: bool = False
    # False for embeddings, scoring and the like.
    expects_tokens: bool = True
    # We read the stream ourselves to its end, so what we did not see did not come.
    read_to_end: bool = False


class Ending(NamedTuple):
    outcome: Outcome
    # The one that was given, or else the one that the error quotes.
    status: int | None


_STATUSES = {
    408: Outcome.TIMEOUT,
    # TGI, Bedrock and SageMaker answer so when the model fails.
    424: Outcome.ERROR,
    429: Outcome.REJECTED,
    499: Outcome.CANCELLED,
    503: Outcome.REJECTED,
    504: Outcome.TIMEOUT,
}
_WORDS = {
    **{str(outcome).replace("_", ""): outcome for outcome in Outcome},
    **dict.fromkeys(("success", "successful", "succeeded", "complete", "completed"), Outcome.OK),
    **dict.fromkeys(("fail", "failed", "failure"), Outcome.ERROR),
    "timedout": Outcome.TIMEOUT,
    "canceled": Outcome.CANCELLED,
    "ratelimited": Outcome.REJECTED,
}
_PHRASES = {re.sub(r"\W", "", status.phrase.lower()): status.value for status in HTTPStatus if status >= 400}
# Searched for in an error's class or code, in lower case and without underscores. The first match decides.
_ERROR_NAMES = {
    Outcome.TIMEOUT: r"timed?out|deadlineexceeded",
    Outcome.CANCELLED: r"cancel|generatorexit|keyboardinterrupt|^aborterror|userabort|clientdisconnect",
    Outcome.REJECTED: r"ratelimit|toomanyrequests|throttl|resourceexhausted|serviceunavailable|^unavailable"
    r"|overloaded|quota|modelnotready",
    Outcome.CLIENT_ERROR: r"badrequest|invalidrequest|^invalidargument$|^validationexception|authentication"
    r"|unauthenticated|unauthorized(error|exception)|invalidapikey|permissiondenied|accessdenied"
    r"|^(proxy|resource|deployment)?(model)?notfound|unprocessable|^conflicterror|contextwindow|contextlength"
    r"|contentpolicy|requesttoolarge",
}
# Free words may quote anything, so they only ever tell one of the service's own faults from another.
_ERROR_WORDS = {
    Outcome.TIMEOUT: re.compile(r"time[d _-]{0,2}out|deadline[ _]?exceeded", re.IGNORECASE),
    Outcome.REJECTED: re.compile(r"rate[ _-]?limit|overloaded", re.IGNORECASE),
}
# The class that opens a message, as Python, Java and JavaScript print it, and as AWS's clients word theirs.
_NAME_IN_MESSAGE = re.compile(r"(?:An error occurred \()?([\w.$]+)(?:$|: |[()])")
# A status counts only before the server's own words begin, as those may quote any number.
_STATUS_IN_MESSAGE = re.compile(
    r"""(?:[\w.$]+(?::\ |\(['"]?))*
    (?: \[? | HTTP(?:\ Error)?:?\ | Error\ code:\ | (?:Client|Server)\ error\ '
      | [A-Za-z ,.\r\n]{0,40}? status[ _]?(?:code)? (?:\ does\ not\ indicate\ success)? [:=]?\ ? )
    ([45]\d\d) (?![\w%/]|[.,]\d|\ (?:ms|s|(?:milli)?seconds|tokens|bytes|characters|requests)\b)""",
    re.VERBOSE | re.IGNORECASE,
)
# Agent frameworks quote the OpenAI client's error inside their own.
_QUOTED_STATUS = re.compile(r"""['"]Error code: ([45]\d\d) - """)
_MAX_MESSAGE_CHARS = 300

_WRITTEN_STATUS = re.compile(r"(?:http )?([1-5]\d\d)(?:[.,]0*)?(?:[ :].*)?", re.IGNORECASE | re.DOTALL)
# What programs write in the place of an error when there was none.
_NO_ERROR = re.compile(
    r"""[\s<(\[{'"-]*
    (none|null|nil|undefined|n/?a|nan|false|f|no|n|0(\.0)?|ok|success|no[\ _-]?errors?)
    [\s>)\]}'".-]*
    | (_|[^\w\u2600-\u27bf\U0001f300-\U0001faff])*  # no letter or digit, nor a mark such as a cross
    | [<(\[](empty|blank)[>)\]]  # bare, these may say what was wrong with the answer
    | --[NIDVEOU][NIUPRD-]  # HAProxy's normal end, with its two letters about cookies
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MAX_NO_ERROR_CHARS = 20
# Searched for in the name of an operation that answers with no tokens.
TOKENLESS_OPERATIONS = r"(?i)embed|rerank|moderation|image|speech|transcri|translat"

# Each server has reasons of its own, so these are searched for within one. The first match decides.
_FAILING_FINISHES = {
    Outcome.TIMEOUT: r"timed?_?out|deadline",
    Outcome.CANCELLED: r"cancel",
    # An engine aborts for a caller that left, and just as well for a fault of its own.
    Outcome.INCOMPLETE: r"abort|interrupt|not_?finished|insufficient",
    Outcome.ERROR: r"error|fail|exception|malformed|unexpected",
}
FAILING_FINISH = "|".join(_FAILING_FINISHES.values())
# Written where there was no reason to give.
_NO_FINISHES = {"null", "none", "unknown", "other", "unspecified", "finish_reason_unspecified"}
_NO_FINISHES |= {"in_progress", "queued", "incomplete", "no_error"}
# The model answered, though perhaps with no visible token: thinking used up the limit, or a filter took all.
_SILENT_FINISHES = re.compile(r"length|max_?(output_)?tokens|content_?filter|safety|refusal|guardrail|tool")
# Only these show an answer by themselves, as a reason that we do not know may name a failure.
_ANSWERING_FINISHES = re.compile(
    r"(^|_)(stop|end|eos|complete|finished|done|success|function_?call|pause|context_window"
    rf"|recitation|blocklist|prohibited|spii)|{_SILENT_FINISHES.pattern}"
)


def classify(signs: Signs) -> Ending:
    """Any sign of failure outranks a sign of an answer. With neither, the outcome is `unknown`."""
    quoted = status_in(signs.error_message) or status_in(signs.error_name)
    status = signs.status or quoted
    reasons = finish_reasons(signs.finish_reason)
    outcome = (
        (outcome_of_status(status) if status and status >= 400 else None)
        or _outcome_of_error(signs.error_name, signs.error_message)
        or _outcome_of_finish(reasons, signs.read_to_end)
        or (Outcome.ERROR if signs.failed or signs.error_name or signs.error_message else None)
        or _outcome_of_answer(signs, reasons)
    )
    return Ending(outcome, status)


def classify_each(signs: Mapping[str, pa.Array], count: int) -> tuple[pa.Array, pa.Array]:
    """The outcomes and statuses of many requests, from columns named as the fields of `Signs`.

    Null says nothing. Each distinct combination is classified once, so clip the token counts to 1.
    """
    keys, combinations = np.zeros(count, np.int64), 1
    columns = []
    for column in signs.values():
        encoded = column.dictionary_encode("encode")
        columns.append((encoded.dictionary.to_pylist(), encoded.indices.to_numpy()))
        if combinations * len(encoded.dictionary) >= 2**62:
            keys, combinations = np.unique(keys, return_inverse=True)[1], count
        keys = keys * len(encoded.dictionary) + columns[-1][1]
        combinations *= len(encoded.dictionary)
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    endings = [
        classify(Signs(**{name: value for name, value in zip(signs, row, strict=True) if value is not None}))
        for row in ([values[places[at]] for values, places in columns] for at in first)
    ]
    outcomes = pa.array([str(each.outcome) for each in endings], pa.string())
    return outcomes.take(codes), pa.array([each.status for each in endings], pa.float64()).take(codes)


def outcome_of_status(status: int) -> Outcome:
    """What an HTTP status alone says. A 429 is `throttled` only when more is known."""
    if status >= 400:
        return _STATUSES.get(status, Outcome.ERROR if status >= 500 else Outcome.CLIENT_ERROR)
    return Outcome.OK if 200 <= status < 300 else Outcome.UNKNOWN


def outcome_named(word: str) -> Outcome | None:
    """An outcome's name or a plain synonym, however it is cased and spaced."""
    return _WORDS.get(_squashed(word))


def status_in(error: str) -> int | None:
    """The HTTP status with which an error's message opens, as the common clients word it."""
    cause = _cause(error)
    found = _STATUS_IN_MESSAGE.match(cause) or _QUOTED_STATUS.search(cause)
    return int(found[1]) if found else None


def status_written(text: str) -> int | None:
    """The HTTP status in a place meant for one: `503`, `HTTP 503` or `503 Service Unavailable`."""
    written = _WRITTEN_STATUS.fullmatch(text.strip())
    return int(written[1]) if written else None


def stated_error(text: str) -> str:
    """The text of a place meant for an error, or nothing if it says that there was none."""
    text = text.strip()
    is_none = len(text) <= _MAX_NO_ERROR_CHARS and _NO_ERROR.fullmatch(text)
    return "" if is_none or (status_written(text) or 400) < 400 else text


def failing_finishes(written: str) -> str:
    """Those of the reasons that name a failure."""
    return " ".join(reason for reason in finish_reasons(written) if re.search(FAILING_FINISH, reason))


def finish_reasons(written: str) -> list[str]:
    """In lower case, without the words that stand for none, and without the name of their enum."""
    words = re.findall(r"[a-z_]+(?![\w.])", written.lower().replace("-", "_"))
    return [word for word in words if word not in _NO_FINISHES]


def _outcome_of_error(name: str, message: str) -> Outcome | None:
    cause = _cause(message)
    opening = _NAME_IN_MESSAGE.match(cause)
    named = (
        _outcome_of_name(name) or _outcome_of_name(opening[1] if opening else "") or _outcome_of_phrase(cause)
    )
    worded = next((outcome for outcome, words in _ERROR_WORDS.items() if words.search(cause)), None)
    # .NET and JavaScript end a call that took too long by cancelling it.
    return worded if named is None or (named, worded) == (Outcome.CANCELLED, Outcome.TIMEOUT) else named


def _outcome_of_name(name: str) -> Outcome | None:
    short = _squashed(name[-200:].rpartition(".")[2])
    matches = (outcome for outcome, pattern in _ERROR_NAMES.items() if re.search(pattern, short))
    return _outcome_of_phrase(short) or next(matches, None)


def _outcome_of_phrase(text: str) -> Outcome | None:
    """For a text that is nothing but an outcome's name or a status's."""
    if status := _PHRASES.get(_squashed(text)):
        return outcome_of_status(status)
    named = outcome_named(text)
    return None if named in (Outcome.OK, Outcome.UNKNOWN, Outcome.ERROR, Outcome.CLIENT_ERROR) else named


def _outcome_of_finish(reasons: list[str], read_to_end: bool) -> Outcome | None:
    named = (
        each for reason in reasons for each, words in _FAILING_FINISHES.items() if re.search(words, reason)
    )
    outcome = next(named, None)
    # We were the caller, and we did not cancel.
    return Outcome.INCOMPLETE if read_to_end and outcome is Outcome.CANCELLED else outcome


def _outcome_of_answer(signs: Signs, reasons: list[str]) -> Outcome:
    if not signs.expects_tokens:
        empty = False
    elif signs.read_to_end:
        if not signs.finish_reason:
            return Outcome.INCOMPLETE
        empty = not (signs.first_token or signs.output_tokens)
    else:
        # With 0 input tokens too, the usage was not reported.
        empty = signs.output_tokens == 0 and signs.input_tokens != 0
    if empty and not any(map(_SILENT_FINISHES.search, reasons)):
        return Outcome.INCOMPLETE
    finished = any(map(_ANSWERING_FINISHES.search, reasons))
    answered = signs.succeeded or finished or signs.output_tokens or signs.first_token
    if answered or (signs.input_tokens and not signs.expects_tokens):
        return Outcome.OK
    return outcome_of_status(signs.status or 0)


def _cause(message: str) -> str:
    """A traceback ends with its cause, and any other message opens with it."""
    text = message.strip()
    return (text.rpartition("\n")[2] if text.startswith("Traceback") else text)[:_MAX_MESSAGE_CHARS]


def _squashed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())
