"""What an application can say about a request, and the span attribute that carries each."""

import numbers
from collections.abc import Mapping
from enum import Enum
from typing import Literal, TypedDict

from tailmark_sdk._faults import warn_once
from tailmark_sdk._outcomes import OUTCOMES, Outcome

Attribute = str | bool | int | float


class Fields(TypedDict, total=False):
    endpoint: str | None
    model: str | None
    provider: str | None
    priority: int | str | None
    tenant: str | None
    team: str | None
    feature: str | None
    request_class: str | None
    replica: str | None
    region: str | None
    pool: str | None
    layer: Literal["client", "gateway", "engine", "probe"] | None
    deadline_ms: float | None
    outcome: Outcome | None
    status: int | None
    request_id: str | None
    response_id: str | None
    cache: Literal["prompt", "exact", "semantic", "template", "miss"] | None
    cost: float | None
    fallback_tier: int | str | None
    hedged: bool | None
    cold_start: bool | None
    streamed: bool | None
    preemptions: int | None


ATTRIBUTES = {name: f"tailmark.{name}" for name in Fields.__annotations__} | {
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "streamed": "gen_ai.request.stream",
    "status": "http.response.status_code",
    "response_id": "gen_ai.response.id",
}
# Who asked and for what, which holds for every call made on the request's behalf.
INHERITED = ("endpoint", "priority", "tenant", "team", "feature", "request_class", "region", "pool", "layer")


def usable(fields: Mapping[str, object]) -> dict[str, Attribute]:
    """The fields that have a value. A misspelt one is logged and left out, as it must not fail a request."""
    kept = {}
    for name, value in fields.items():
        if name not in ATTRIBUTES:
            warn_once(f"{name!r} is not a field of a request; choose from {', '.join(ATTRIBUTES)}")
        elif name == "outcome" and value not in (None, *OUTCOMES):
            warn_once(f"{value!r} is not an outcome; choose from {', '.join(OUTCOMES)}")
        elif value is not None:
            kept[name] = attribute(value)
    return kept


def attribute(value: object) -> Attribute:
    """OpenTelemetry drops other types, such as a tenant's UUID or a numpy count."""
    if isinstance(value, Enum):
        return attribute(value.value)
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else str(value)
