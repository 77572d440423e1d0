"""Tailmark's own SDK and gateway, whose spans state everything outright."""

from collector.dialects.dialect import Dialect, Roles
from collector.mapping.rows import Rows
from collector.otlp.spans import Spans
from collector.relations import Relation
from core.request import Layer, Role


def _roles(spans: Spans) -> Roles:
    own = spans.scope.among("tailmark_sdk", "tailmark_gateway")
    return {Role.ENVELOPE: own & spans.name.among("tailmark.request"), Role.CALL: own}


def _refine(spans: Spans, rows: Rows) -> None:
    is_request = spans.name.among("tailmark.request")
    rows.note(Relation.STEPS, spans.scope.among("tailmark_sdk") & is_request)
    has_cause = spans.scope.among("tailmark_gateway") & is_request & rows.has("error_name")
    rows.put("error_type", rows["error_name"], has_cause)


# Also the dialect of any span that no emitter claims, and of any that states its outcome.
TAILMARK = Dialect("tailmark", Layer.CLIENT, _roles, refine=_refine)
