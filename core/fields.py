"""The fields of a request. The Arrow schema, the readers, stitching, totals and evidence follow this table.

A new number takes a row here, a migration and a line in docs/requests.md and docs/mapping.md.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    LABEL = auto()
    FLAG = auto()
    STATUS = auto()
    COUNT = auto()
    AMOUNT = auto()
    # Stored in microseconds, and stated and shown in milliseconds.
    DURATION = auto()


class Believed(Enum):
    """Which of two spans of one request gives the value, when both have one."""

    OUTER = auto()
    INNER = auto()
    # True if either says so.
    EITHER = auto()
    # Stitching has a rule for this field alone.
    BY_RULE = auto()


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    believed: Believed = Believed.OUTER
    # Says who asked and for what, so an enclosing span or the resource may give it.
    inherited: bool = False
    # What a request used up. It adds up over requests, in `stats` and in the roll-ups.
    usage: bool = False
    # Whether `tailmark.<spelling>` states it. The others are read from the GenAI conventions.
    own_attribute: bool = True
    # It tells how the gateway worked, so imports, a statement's evidence and `doctor` leave it out.
    diagnostic: bool = False

    @property
    def column(self) -> str:
        return f"{self.name}_us" if self.kind is Kind.DURATION else self.name

    @property
    def spelling(self) -> str:
        """As users read and write it."""
        return f"{self.name}_ms" if self.kind is Kind.DURATION else self.name


def _dimensions(*names: str) -> list[Field]:
    return [Field(name, Kind.LABEL, inherited=True) for name in names]


def _tokens(*names: str) -> list[Field]:
    return [Field(name, Kind.COUNT, Believed.INNER, usage=True, own_attribute=False) for name in names]


FIELDS = (
    Field("response_id", Kind.LABEL, Believed.BY_RULE, own_attribute=False),
    # The caller's own id for the request. It never links spans, as a retry or a fan-out may repeat it.
    Field("request_id", Kind.LABEL),
    Field("layer", Kind.LABEL, Believed.BY_RULE),
    *_dimensions("endpoint", "model", "provider", "priority", "tenant", "team", "feature", "request_class"),
    *_dimensions("replica", "region", "pool", "service_tier"),
    Field("outcome", Kind.LABEL, Believed.BY_RULE),
    Field("status", Kind.STATUS, own_attribute=False),
    # Why our own gateway refused or failed it. Others' `error.type` may hold any text, and is not kept.
    Field("error_type", Kind.LABEL, own_attribute=False),
    Field("queue_wait", Kind.DURATION, Believed.INNER),
    Field("ttft", Kind.DURATION, Believed.BY_RULE),
    Field("e2e", Kind.DURATION, Believed.BY_RULE, own_attribute=False),
    Field("longest_stall", Kind.DURATION),
    Field("deadline", Kind.DURATION, inherited=True),
    # From its arrival to its last token, as a gateway foresaw it.
    Field("predicted", Kind.DURATION, diagnostic=True),
    # The time of its attempts that failed, or lost to a hedged copy.
    Field("wasted", Kind.DURATION, diagnostic=True),
    *_tokens("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"),
    Field("cache", Kind.LABEL),
    Field("cost", Kind.AMOUNT, usage=True),
    Field("fallback_tier", Kind.LABEL),
    Field("hedged", Kind.FLAG, Believed.EITHER),
    Field("cold_start", Kind.FLAG, Believed.EITHER),
    Field("streamed", Kind.FLAG),
    Field("reasoning_streamed", Kind.FLAG),
    # Its tokens are those of several answers made side by side, so they give no reader's speed.
    Field("several_choices", Kind.FLAG, Believed.EITHER),
    Field("preemptions", Kind.COUNT, Believed.INNER),
)


def fields_of(*kinds: Kind, diagnostic_too: bool = False) -> list[Field]:
    return [field for field in FIELDS if field.kind in kinds and (diagnostic_too or not field.diagnostic)]


def columns_believed(*ways: Believed) -> tuple[str, ...]:
    return tuple(field.column for field in FIELDS if field.believed in ways)


INHERITED = tuple(field.column for field in FIELDS if field.inherited)
DIMENSIONS = tuple(field.name for field in fields_of(Kind.LABEL) if field.inherited)
FLAGS = tuple(field.name for field in fields_of(Kind.FLAG))
USAGE = tuple(field.name for field in FIELDS if field.usage)
TOKENS = tuple(field.name for field in fields_of(Kind.COUNT) if field.usage)
