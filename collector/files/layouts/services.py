"""The logs of hosted models, and of Langfuse."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import Mask, Numbers, RowBatch, find_column, mask, squash
from collector.files.layouts.layout import TableLayout
from collector.files.values import Values

_BODY = "output.outputBodyJson"
_STREAM_METRICS = f"{_BODY}.amazon-bedrock-invocationMetrics"
_LANGFUSE_STEPS = "^(span|event|agent|tool|chain|retriever|evaluator|guardrail)$"
_AZURE_MODEL_CALLS = r"(completion|embedding|response)s?_create|^create.*(completion|embedding|response)"


def _sum(values: Values, columns: list[str]) -> Numbers:
    """Unknown where every part is."""
    parts = np.array([values.cell_numbers(column) for column in columns]).reshape(-1, len(values.batch))
    return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))


def _bedrock(values: Values) -> None:
    values.texts["provider"] = pa.repeat("aws.bedrock", len(values.batch))
    values.declare(mask(values.text("error").is_null()), "success", "true")
    counts = ("inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")
    values.numbers["input_tokens"] = _sum(values, [f"input.{count}" for count in counts])
    values.forget(values.batch.matches("modelId", "embed|rerank|image|canvas|stability"), "output_tokens")


def _not_bedrock_calls(batch: RowBatch) -> Mask:
    return batch.matches("operation", ".") & ~batch.matches("operation", "^(InvokeModel|Converse)")


def _azure(values: Values) -> None:
    values.texts["provider"] = pa.repeat("azure.ai.openai", len(values.batch))
    values.batch.note(
        values.batch.matches("properties.streamType", "^streaming")
        | values.batch.matches("properties_s.streamType", "^streaming"),
        "{rows} were streams. Azure logs only the status that a stream began with, and its duration may "
        "not reach the last token.",
    )


def _not_azure_calls(batch: RowBatch) -> Mask:
    other_log = batch.matches("category", ".") & ~batch.matches("category", "RequestResponse")
    # A request that was refused early may name no operation.
    return other_log | ~batch.matches("operationName", f"^$|{_AZURE_MODEL_CALLS}")


def _langfuse(values: Values) -> None:
    batch = values.batch
    strange = mask(values.cell_keywords("level").is_valid()) & ~batch.matches(
        "level", "^(debug|default|warning|error)$"
    )
    batch.reject_cells(
        strange,
        find_column("level", batch.cells.column_names) or "level",
        "not DEBUG, DEFAULT, WARNING or ERROR",
    )
    # Any other level says no more than a span's own OK does.
    failed = batch.matches("level", "^error$")
    values.texts["success"] = pc.if_else(failed, "false", None)
    values.texts["error"] = pc.if_else(failed, values.cell_keywords("statusMessage"), None)
    _langfuse_usage(values)
    embeds = batch.matches("type", "embedding") | mask(pc.match_substring(values.text("model"), "embed"))
    values.forget(embeds, "output_tokens")
    values.declare(embeds & ~failed & (values.number("input_tokens") > 0), "success", "true")


def _not_langfuse_calls(batch: RowBatch) -> Mask:
    others = ~batch.matches("type", "^(generation|embedding)$")
    # Langfuse adds types, so a strange one is left out, but not if a failed request may go with it.
    strange = others & ~batch.matches("type", _LANGFUSE_STEPS) & batch.matches("level", "^error$")
    column = find_column("type", batch.cells.column_names) or "type"
    batch.reject_cells(strange, column, "so this failure may or may not be a request's")
    return others


def _langfuse_usage(values: Values) -> None:
    """Each kind of token has a key of its own, which the plain `input` and `output` should leave out."""
    keys = [name for name in values.batch.cells.column_names if squash(name).startswith("usagedetails")]

    def total(*words: str) -> Numbers:
        return _sum(values, [key for key in keys if all(word in key.lower() for word in words)])

    plain = {side: values.cell_numbers(f"usageDetails.{side}") for side in ("input", "output")}
    inclusive = plain["input"] + plain["output"] == values.cell_numbers("usageDetails.total")
    for side in plain:
        summed = np.where(inclusive, plain[side], total(side))
        values.numbers[f"{side}_tokens"] = np.where(np.isnan(summed), values.number(f"{side}_tokens"), summed)
    values.numbers["cached_tokens"] = np.fmax(total("input", "cached"), total("input", "cache_read"))
    values.numbers["reasoning_tokens"] = total("output", "reasoning")
    values.forget(values.number("cached_tokens") > values.number("input_tokens"), "cached_tokens")


SERVICES = (
    TableLayout(
        "bedrock",
        ("schemaType", "timestamp", "requestId", "modelId"),
        {
            "id": "requestId",
            "started_at": "timestamp",
            "model": "modelId",
            "error": "errorCode",
            "finish_reason": f"{_BODY}.stopReason | {_BODY}.stop_reason | {_BODY}.delta.stop_reason",
            "ttft_ms": f"{_STREAM_METRICS}.firstByteLatency",
            "e2e_ms": f"{_BODY}.metrics.latencyMs | {_STREAM_METRICS}.invocationLatency",
            "input_tokens": "input.inputTokenCount",
            "output_tokens": "output.outputTokenCount",
            "cached_tokens": "input.cacheReadInputTokenCount",
        },
        correct=_bedrock,
        consults=("operation", "input.cacheWriteInputTokenCount"),
        embedded=("input", "output", _BODY),
        others=_not_bedrock_calls,
        shows_failures=True,
    ),
    TableLayout(
        "azure-openai",
        ("operationName", "resultSignature", "durationMs"),
        {
            "id": "correlationId",
            "started_at": "time | TimeGenerated | TimeGenerated [UTC]",
            "status": "resultSignature",
            "e2e_ms": "durationMs",
            "endpoint": "properties.modelDeploymentName | properties_s.modelDeploymentName",
            "model": "properties.modelName | properties_s.modelName",
            "region": "location | location_s",
            # Azure's own word for the cluster that served it.
            "tenant": "",
        },
        correct=_azure,
        consults=("category", "operationName"),
        embedded=("properties", "properties_s"),
        others=_not_azure_calls,
    ),
    TableLayout(
        "langfuse",
        ("traceId", "type", "startTime", "level"),
        {
            "started_at": "startTime",
            "first_token_at": "completionStartTime",
            "ended_at": "endTime",
            "model": "model | providedModelName",
            "success": "level",
            "input_tokens": "inputUsage | usage.input | promptTokens",
            "output_tokens": "outputUsage | usage.output | completionTokens",
            "cost": "totalCost | calculatedTotalCost | costDetails.total",
        },
        correct=_langfuse,
        consults=("type", "statusMessage", "usageDetails"),
        embedded=("usageDetails", "costDetails", "usage"),
        others=_not_langfuse_calls,
    ),
)
