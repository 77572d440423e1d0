"""What a word in a table says of how a request ended."""

import re
import unicodedata

from core.outcomes import Signs, classify, outcome_named, stated_error
from core.request import Outcome

ERROR_LEVELS = r"(?i)^(err(or)?|fatal|panic)$"
# The others are also said of tickets and of harmful content. 50 and 60 are pino's and Bunyan's.
FAILING_LEVELS = ERROR_LEVELS + r"|^(crit(ical)?|severe|alert|emerg(ency)?|[56]0(\.0)?)$"
# These leave the meaning of a name or of a value as it is.
PLAIN_WORDS = (
    r"is|has|was|had|did|req(uest)?|res(p|ponse)?|call|api|llm|model|inference|completion|generation|final"
    r"|server|gateway|g?rpc|exit|return|msg|message|text|str(ing)?|type|class|kind|name|category|reason|cause"
    r"|details?|desc(ription)?|info|stack|flag|occurred|meta(data)?|attributes|status|code"
)
# The last are those of gRPC's statuses that no other rule knows.
_FAILURE_WORD = re.compile(
    r"\b(err|fail(?!over)|exception|abort|crash|unavailable|denied|refused)"
    r"|(connection|upstream) (closed|reset)"
    r"|^(internal|unimplemented|data loss|already exists|out of range)$"
)
_STATUS_CLASS = re.compile(r"(?i)(\b|_)[45]xx")
# A longer text in a column such as `result` is the model's answer.
_MAX_STATUS_WORDS = 4


def words_in(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced.lower())


def outcome_in(text: str) -> Outcome | None:
    """An outcome's name, alone or among plain words as in `llm_request_failed`."""
    return outcome_named(text) or outcome_named(_telling(text))


def failure_named(text: str) -> Outcome | None:
    """The failure that a short text names, as `DeadlineExceeded` and `ERRORED` do."""
    if len(text.split()) > _MAX_STATUS_WORDS or not stated_error(text):
        return None
    if named := outcome_in(text):
        return None if named in (Outcome.OK, Outcome.UNKNOWN) else named
    ending = classify(Signs(error_message=text))
    worded = _FAILURE_WORD.search(_telling(text)) or _STATUS_CLASS.search(text)
    return ending.outcome if worded or ending != (Outcome.ERROR, None) else None


def _telling(text: str) -> str:
    return " ".join(word for word in words_in(text) if not re.fullmatch(PLAIN_WORDS, word))
