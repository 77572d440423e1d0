"""Gateways' logs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import mask, numbers
from collector.files.layouts.layout import TableLayout
from collector.files.values import Values
from core.request import Layer, Outcome

# The proxy raises these itself, about the caller's own key or budget.
_LITELLM_OWN_LIMITS = ("BudgetExceededError", "ProxyRateLimitError", "HTTPException", "ProxyException")


def _openrouter(values: Values) -> None:
    values.declare(mask(values.text("cancelled").cast(pa.bool_())), "error", Outcome.CANCELLED)
    # Without a stream, the "first token" is the whole answer.
    unstreamed = mask(pc.invert(values.cell_flags("streamed")))
    short = values.number("e2e") < values.number("ttft")
    values.batch.note(short, "{rows} had a generation time under the TTFT, so their whole time is unknown.")
    values.forget(short | (values.number("e2e") == 0), "e2e")
    values.forget(values.number("reasoning_tokens") > values.number("output_tokens"), "reasoning_tokens")
    values.forget(unstreamed | (values.number("ttft") == 0), "ttft")


def _litellm_metadata(values: Values, *paths: str) -> pa.Array:
    return pc.coalesce(*(values.cell_keywords(f"metadata.{path}") for path in paths))


def _litellm_failures(values: Values) -> None:
    code, kind, provider = (
        _litellm_metadata(values, f"error_information.{key}")
        for key in ("error_code", "error_class", "llm_provider")
    )
    values.texts["status"] = pc.coalesce(values.text("status"), _litellm_metadata(values, "status"))
    values.texts["error"] = pc.coalesce(code, kind)
    values.batch.findings.shows_failures |= values.text("status").null_count < len(values.batch)
    # Rows from before there was a status were logged only on success.
    values.declare(mask(values.text("status").is_null()), "status", "success")
    own = mask(pc.is_in(kind, pa.array(_LITELLM_OWN_LIMITS))) & mask(provider.is_null())
    over_budget = mask(pc.equal(kind, "BudgetExceededError"))
    values.declare(over_budget | (own & mask(pc.equal(code, "429"))), "outcome", Outcome.THROTTLED)


def _litellm(values: Values) -> None:
    _litellm_failures(values)
    values.texts["model"] = pc.coalesce(values.cell_texts("model_group"), values.text("model"))
    # With no stream, LiteLLM writes the end as the first token's time.
    first_token_at = values.number("first_token_at")
    streamed = (first_token_at > values.number("started_at")) & (first_token_at < values.number("ended_at"))
    values.forget(~streamed, "first_token_at")
    generates = pc.match_substring_regex(values.cell_keywords("call_type"), "completion|responses|messages")
    values.forget(mask(pc.invert(generates)) & (values.number("output_tokens") == 0), "output_tokens")
    cached = _litellm_metadata(
        values,
        "usage_object.prompt_tokens_details.cached_tokens",
        "additional_usage_values.prompt_tokens_details.cached_tokens",
        "additional_usage_values.cache_read_input_tokens",
    )
    cached_tokens = numbers(pc.if_else(pc.ascii_is_decimal(cached), cached, None))
    possible = cached_tokens <= values.number("input_tokens")
    values.numbers["cached_tokens"] = np.where(possible, cached_tokens, np.nan)
    values.declare(mask(values.cell_flags("cache_hit")), "cache", "semantic")


def _portkey(values: Values) -> None:
    values.numbers["cost"] = values.number("cost") / 100


GATEWAYS = (
    TableLayout(
        "openrouter",
        ("generation_id", "created_at", "tokens_prompt", "tokens_completion"),
        {
            "id": "generation_id",
            "response_id": "generation_id",
            "started_at": "created_at",
            "model": "model_permaslug",
            "provider": "provider_name",
            "finish_reason": "finish_reason_normalized",
            "ttft_ms": "time_to_first_token_ms",
            "e2e_ms": "generation_time_ms",
            "input_tokens": "tokens_prompt",
            "output_tokens": "tokens_completion",
            "cached_tokens": "tokens_cached",
            "reasoning_tokens": "tokens_reasoning",
            "cost": "cost_total",
        },
        Layer.GATEWAY,
        _openrouter,
        shows_failures=False,
    ),
    TableLayout(
        "litellm-spend-logs",
        ("request_id", "startTime", "endTime", "spend"),
        {
            "id": "request_id",
            "response_id": "request_id",
            "started_at": "startTime",
            "first_token_at": "completionStartTime",
            "ended_at": "endTime",
            "provider": "custom_llm_provider",
            "team": "team_id",
            "input_tokens": "prompt_tokens",
            "output_tokens": "completion_tokens",
            "cost": "spend",
        },
        Layer.GATEWAY,
        _litellm,
        ("model_group", "call_type", "cache_hit", "metadata"),
        embedded=("metadata",),
        others=lambda batch: batch.matches("call_type", "mcp|batch|file|fine_tuning|vector_store"),
    ),
    TableLayout(
        "portkey",
        ("created_at", "is_success", "req_units", "res_units"),
        {
            "started_at": "created_at",
            "model": "ai_model",
            "provider": "ai_org",
            "success": "is_success",
            "status": "response_status_code",
            "e2e_ms": "response_time",
            "input_tokens": "req_units",
            "output_tokens": "res_units",
        },
        Layer.GATEWAY,
        _portkey,
    ),
)
