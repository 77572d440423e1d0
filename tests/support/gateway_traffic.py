"""Spans in the shape that the gateway writes."""

from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from core.request import GATEWAY_SERVICE
from tests.support import otlp

AT = datetime(2026, 12, 15, 11, 30, tzinfo=UTC)


def relayed(e2e_ms=1000, *, attempts=(), cause=None, stages=(), **own):
    """A request's spans. Each attempt is its outcome, its start and its length in milliseconds."""
    stated = {f"stage.{name}_ms": float(ms) for name, ms in dict(stages).items()}
    whole = otlp.span(AT, e2e_ms, layer="gateway", endpoint="chat", **own | stated)
    whole.name, spans = "tailmark.request", [whole]
    whole.attributes.extend(otlp.attributes({"error.type": cause} if cause else {}))
    for outcome, offset_ms, length_ms in attempts:
        call = otlp.span(layer="gateway", outcome=outcome)
        call.name, call.trace_id, call.parent_span_id = "chat", whole.trace_id, whole.span_id
        call.start_time_unix_nano = whole.start_time_unix_nano + offset_ms * 10**6
        call.end_time_unix_nano = call.start_time_unix_nano + length_ms * 10**6
        call.attributes.extend(otlp.attributes({"error.type": "500"} if outcome == "error" else {}))
        spans.append(call)
    return spans


def ship(api, *requests, scope="tailmark_gateway"):
    spans = [span for request in requests for span in request]
    export = ExportTraceServiceRequest.FromString(otlp.export(spans, GATEWAY_SERVICE))
    export.resource_spans[0].scope_spans[0].scope.name = scope
    api.post("/v1/traces", content=export.SerializeToString(), headers=otlp.PROTOBUF).raise_for_status()
    # Waits for stitching.
    api.get("/api/v1/stats").raise_for_status()


def hedged(loser="cancelled"):
    attempts = [(loser, 100, 600), ("ok", 500, 500)]
    times = {"queue_wait_ms": 100.0, "ttft_ms": 700.0, "wasted_ms": 600.0}
    return relayed(attempts=attempts, stages={"hedge": 400}, hedged=True, fallback_tier="0", **times)


def retried():
    attempts = [("error", 0, 100), ("error", 150, 150), ("ok", 400, 600)]
    return relayed(attempts=attempts, fallback_tier="1", wasted_ms=250.0, cost=0.5)
