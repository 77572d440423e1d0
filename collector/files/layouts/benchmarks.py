"""Load generators' results, and published traces."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import RowBatch, each_distinct, mask
from collector.files.layouts.layout import TableLayout
from collector.files.numerals import NumberReader
from collector.files.options import ReadOptions
from collector.files.values import Values
from core.request import Layer, Outcome
from core.time import epoch_us

_LLMPERF_TOO_SHORT = r"^-100\b"
# GuideLLM calls a request incomplete when it cut it off at the end of the run.
_GUIDELLM_LISTS = {"successful": "success", "errored": "failed", "incomplete": "cancelled"}


def _llmperf(values: Values) -> None:
    code = values.cell_keywords("error_code")
    # Any code is a failure, even 0 or 200.
    values.declare(mask(code.is_valid()), "success", "false")
    too_short = mask(pc.match_substring_regex(code, _LLMPERF_TOO_SHORT))
    values.declare(too_short, "outcome", Outcome.INCOMPLETE)
    # A request that failed outright is recorded with times of 0 and one output token.
    values.forget(values.number("e2e") == 0, "e2e", "output_tokens")
    values.forget(values.number("ttft") == 0, "ttft")


def _vllm_bench(values: Values) -> None:
    values.forget(values.number("ttft") == 0, "ttft", "e2e")
    values.forget(mask(values.text("error").is_valid()), "e2e")


def _llmservingsim(values: Values) -> None:
    # These four are on a monotonic clock, which has nothing in common with `arrival_time`.
    queued_s = values.cell_numbers("queued_ts")
    for name, column in (
        ("queue_wait", "scheduled_ts"),
        ("ttft", "first_token_ts"),
        ("e2e", "last_token_ts"),
    ):
        elapsed_us = np.round((values.cell_numbers(column) - queued_s) * 1e6)
        values.numbers[name] = np.where(elapsed_us < 0, np.nan, elapsed_us)


def _aiperf(values: Values) -> None:
    for metric in ("time_to_first_token", "request_latency"):
        column = f"metrics.{metric}.unit"
        values.batch.reject_cells(mask(pc.not_equal(values.cell_texts(column), "ms")), column, "not ms")
    # The code may also be the operating system's.
    values.texts["status"] = pc.if_else(
        values.batch.matches("error.code", r"^[45]\d\d$"), values.cell_keywords("error.code"), None
    )
    values.declare(mask(values.text("error").is_null()), "success", "true")
    values.declare(mask(values.cell_flags("metadata.was_cancelled")), "outcome", Outcome.CANCELLED)


def _guidellm(values: Values) -> None:
    values.texts["status"] = each_distinct(values.text("status"), _GUIDELLM_LISTS.get, pa.string())


def _burstgpt(values: Values) -> None:
    values.declare(values.number("output_tokens") == 0, "success", "false")


def _count_from_at(batch: RowBatch, options: ReadOptions) -> None:
    """BurstGPT's times are seconds since a start whose date it does not give."""
    if options.at is None:
        batch.findings.note("The trace has no dates. To keep its spacing, say when it starts with --at.")
        return
    batch.findings.counts_from_at = True
    started_us = epoch_us(options.at) + NumberReader(options.decimal).read(batch, "Timestamp") * 1e6
    texts = pa.array(started_us.round(), from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
    batch.cells = batch.cells.append_column("--at + Timestamp", texts)


BENCHMARKS = (
    TableLayout(
        "llmperf",
        ("error_code", "ttft_s", "end_to_end_latency_s", "number_output_tokens"),
        {
            "error": "error_code",
            "e2e_s": "end_to_end_latency_s",
            "input_tokens": "number_input_tokens",
            "output_tokens": "number_output_tokens",
        },
        correct=_llmperf,
    ),
    TableLayout(
        "vllm-bench",
        ("ttfts", "output_lens", "errors"),
        {
            "model": "model_id",
            "error": "errors",
            "ttft_s": "ttfts",
            "e2e_s": "ttfts + itls",
            "input_tokens": "input_lens",
            "output_tokens": "output_lens",
        },
        correct=_vllm_bench,
    ),
    TableLayout(
        "llmservingsim",
        ("arrival_time", "queued_ts", "first_token_ts", "last_token_ts"),
        {
            "id": "request_id",
            "started_at": "arrival_time",
            "input_tokens": "input_toks",
            "output_tokens": "output_toks",
        },
        Layer.ENGINE,
        _llmservingsim,
        ("queued_ts", "scheduled_ts", "first_token_ts", "last_token_ts"),
    ),
    TableLayout(
        "azure-trace",
        ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
        {"started_at": "TIMESTAMP", "input_tokens": "ContextTokens", "output_tokens": "GeneratedTokens"},
    ),
    TableLayout(
        "aiperf",
        ("metadata.request_start_ns", "metadata.request_end_ns"),
        {
            "id": "metadata.x_request_id",
            "started_at": "metadata.request_start_ns",
            "ended_at": "metadata.request_end_ns",
            "error": "error.type | error.message",
            "ttft_ms": "metrics.time_to_first_token.value",
            "e2e_ms": "metrics.request_latency.value",
            "input_tokens": "metrics.input_sequence_length.value",
            "output_tokens": "metrics.output_sequence_length.value | metrics.output_token_count.value",
        },
        correct=_aiperf,
        consults=("error.code", "metadata.was_cancelled", "metadata.benchmark_phase"),
        others=lambda batch: batch.matches("metadata.benchmark_phase", "warmup"),
        shows_failures=True,
    ),
    TableLayout(
        "guidellm",
        ("listed_as", "request_latency", "output_tokens"),
        {
            "id": "request_id",
            "started_at": "request_start_time | start_time",
            "ended_at": "request_end_time | end_time",
            "status": "listed_as",
            "error": "info.error | scheduler_info.error | error",
            "ttft_ms": "time_to_first_token_ms",
            "e2e_s": "request_latency",
            "input_tokens": "prompt_tokens",
        },
        correct=_guidellm,
    ),
    TableLayout(
        "burstgpt",
        ("Timestamp", "Request tokens", "Response tokens"),
        {
            "started_at": "--at + Timestamp",
            "request_class": "Log Type",
            "e2e_s": "Elapsed time",
            "input_tokens": "Request tokens",
            "output_tokens": "Response tokens",
        },
        correct=_burstgpt,
        prepare=_count_from_at,
        shows_failures=True,
    ),
)
