"""The fields that a table can give, and the names under which its columns are recognised."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from collector.files.batch import squash
from collector.files.numerals import unit_named
from core.errors import BadInput
from core.fields import DIMENSIONS, FLAGS, fields_of
from core.fields import Kind as Stored
from core.selection import suggestion


class ColumnKind(Enum):
    LABEL = auto()
    # Says how the request ended, in the file's own words.
    VERDICT = auto()
    FLAG = auto()
    COUNT = auto()
    AMOUNT = auto()
    DURATION = auto()
    INSTANT = auto()


STAGE = "stage."
IDS = ("id", "request_id", "response_id")
EVIDENCE = ("operation", "level")
FIELDS = {
    **dict.fromkeys((*IDS, *DIMENSIONS, "service", "layer", "cache", "fallback_tier"), ColumnKind.LABEL),
    **dict.fromkeys(("outcome", "status", "error", "success", "finish_reason"), ColumnKind.VERDICT),
    # These five are not stored. They are evidence for the outcome, and for what the token counts include.
    **dict.fromkeys(EVIDENCE, ColumnKind.LABEL),
    **dict.fromkeys(("timed_out", "cancelled"), ColumnKind.FLAG),
    "total_tokens": ColumnKind.COUNT,
    **dict.fromkeys(FLAGS, ColumnKind.FLAG),
    **{each.name: ColumnKind.COUNT for each in fields_of(Stored.COUNT)},
    "cost": ColumnKind.AMOUNT,
    **{each.name: ColumnKind.DURATION for each in fields_of(Stored.DURATION)},
    **dict.fromkeys(("started_at", "first_token_at", "ended_at"), ColumnKind.INSTANT),
}

# In order of preference, after the field's own name. One column gives a field, but all give a verdict.
SYNONYMS = {
    "started_at": ("start_time", "request_created_at", "timestamp", "created_at", "datetime", "time", "date"),
    "ended_at": ("end_time",),
    "request_id": ("req_id",),
    "status": (
        "status_code",
        "http_status",
        "http_status_code",
        "http_code",
        "response_status",
        "response_status_code",
    ),
    "error": ("error_code", "error_type", "error_message", "error_msg", "exception", "is_error", "failed"),
    "success": ("is_success", "succeeded", "ok"),
    "operation": ("operation_name", "gen_ai.operation.name", "call_type"),
    "level": ("log_level", "levelname", "severity", "severity_text"),
    "input_tokens": ("prompt_tokens",),
    "output_tokens": ("completion_tokens",),
    "ttft": ("time_to_first_token",),
    "e2e": ("end_to_end_latency", "e2e_latency"),
}

_STAGE_NAME = re.compile(r"(?:tailmark\.)?stages?[._ ](\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class Name:
    """What a column's name, or the left side of `--map`, says."""

    field: str
    unit: str | None = None
    # 0 for the field's own name, and higher for each synonym in turn.
    rank: int = 0


def kind_of(field: str) -> ColumnKind:
    return ColumnKind.DURATION if field.startswith(STAGE) else FIELDS[field]


def spelling(field: str) -> str:
    """As users write it."""
    return f"{field.replace(STAGE, 'stage_')}_ms" if kind_of(field) is ColumnKind.DURATION else field


_NAMES = {
    squash(name): (field, rank)
    for field in FIELDS
    for rank, name in enumerate((field, *SYNONYMS.get(field, ())))
}


@lru_cache(maxsize=4096)
def recognise(name: str) -> Name | None:
    unit = unit_named(name)
    stem = re.sub(r"([\W_]+[^\W_]+|[A-Z][a-z]*)\W*$", "", name) if unit else name
    if stage := _STAGE_NAME.fullmatch(stem.strip()):
        return Name(STAGE + stage[1].lower(), unit or "ms")
    if squash(name) in _NAMES:
        field, rank = _NAMES[squash(name)]
        return Name(field, None, rank)
    field, rank = _NAMES.get(squash(stem), ("", 0))
    return Name(field, unit, rank) if FIELDS.get(field) in (ColumnKind.DURATION, ColumnKind.INSTANT) else None


def require_field(name: str) -> Name:
    if recognised := recognise(name):
        return recognised
    raise BadInput(f"{name!r} is not a field of a request; {suggestion(name, map(spelling, FIELDS))}")
