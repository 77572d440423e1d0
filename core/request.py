"""The vocabulary of a request: its outcomes, layers, labels and measures."""

import re
from enum import StrEnum

from core.fields import DIMENSIONS, FLAGS


class Outcome(StrEnum):
    OK = "ok"
    ERROR = "error"
    TIMEOUT = "timeout"
    REJECTED = "rejected"
    INCOMPLETE = "incomplete"
    THROTTLED = "throttled"
    CLIENT_ERROR = "client_error"
    CANCELLED = "cancelled"
    # No sign of an answer, and none of a failure.
    UNKNOWN = "unknown"


# The service's own fault. The other failures are the caller's, and are not counted against it.
BAD_OUTCOMES = (Outcome.ERROR, Outcome.TIMEOUT, Outcome.REJECTED, Outcome.INCOMPLETE)
# Blameless one by one, but a bad deploy or a hung backend leaves nothing else.
UNSERVED_OUTCOMES = (Outcome.CLIENT_ERROR, Outcome.CANCELLED)


class Layer(StrEnum):
    """Where a request was seen, outermost first."""

    PROBE = "probe"
    CLIENT = "client"
    GATEWAY = "gateway"
    ENGINE = "engine"


class Role(StrEnum):
    """What a span is to the request it belongs to."""

    CALL = "call"  # one call to a model
    ENVELOPE = "envelope"  # wraps one request's calls; a request itself when it has none
    CONTEXT = "context"  # an agent or a workflow: only hands dimensions down
    DETAIL = "detail"  # a step inside a call: only hands measurements up
    TOOL = "tool"  # what a model's answer set running: neither its time nor its calls are that model's


class Measure(StrEnum):
    """What has percentiles. All are durations but `tps`."""

    TTFT = "ttft"
    QUEUE_WAIT = "queue_wait"
    E2E = "e2e"
    TPS = "tps"
    STALL = "stall"


# The `service` of the spans that Tailmark's own gateway sends.
GATEWAY_SERVICE = "tailmark-gateway"
UNSET_PRIORITY = "unset"
# These stand in for the model, so such a request was on no replica.
CACHED_ANSWERS = ("exact", "semantic")
CACHE_HITS = ("prompt", "template", *CACHED_ANSWERS)
CACHE_MISS = "miss"
# Any other `fallback_tier` means that a fallback answered.
PRIMARY_TIERS = ("", "0", "primary")
# The `fallback_tier` of a kept answer that stood in for backends that failed. No objective calls it good.
DEGRADED_TIER = "degraded-cache"
MAX_LABEL_CHARS = 200
# A note for stitching alone, so lists of requests leave it out.
BARE_OK_NOTE = "bare_ok"
# The dialects whose emitters can record a stream that broke off as a success, with their usual names.
BLIND_TO_BROKEN_STREAMS = {
    "agentgateway": "agentgateway",
    "dynamo-frontend": "Dynamo’s frontend",
    "envoy": "Envoy AI Gateway",
    "google-adk": "Google ADK",
    "litellm-proxy": "the LiteLLM proxy",
    "pydantic-ai": "Pydantic AI",
    "strands": "Strands",
}
# A shorter id, such as `1` or `chatcmpl-123`, may be unique only for a while.
MIN_UNIQUE_ID_CHARS = 20

# Everything that requests can be matched on and grouped by.
LABELS = (
    *DIMENSIONS,
    *("service", "layer", "outcome", "status", "error_type", "cache", "fallback_tier", "dialect"),
    *FLAGS,
)

_NUMBERED_PRIORITY = re.compile(r"p?(-?\d{1,9})(?:\.0*)?")


def cache_base(hits: int, known: int, metered: int) -> int:
    """What a hit rate is a share of. `metered` counts the answers that report their usage.

    Hits with no miss mean that the sender leaves its zeros out.
    """
    return max(known, metered) if 0 < hits == known else known


def normalise_priority(text: str) -> str:
    """`0`, `p0` and `P0` all read `P0`; other names stay, in lower case."""
    text = text.strip().lower()
    numbered = _NUMBERED_PRIORITY.fullmatch(text)
    return f"P{int(numbered[1])}" if numbered else text or UNSET_PRIORITY


def urgency(priority: str) -> int | None:
    """The number of a numbered priority, lower being more urgent. Named priorities have no order."""
    return int(priority[1:]) if priority.startswith("P") else None
