"""The documents behind the charts, and the arithmetic that turns sums into their rates and shares."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from core.fields import USAGE
from core.request import BAD_OUTCOMES, CACHE_HITS, CACHED_ANSWERS, Measure, Outcome, cache_base

# Labels that charts can group by, beside the fields of a request.
PROMPT_SIZE = "prompt_size"
HOP = "hop"
ATTEMPT_LABELS = ("attempt_model", "attempt_provider", "attempt_outcome", "attempt_status")
# Each band of input tokens, and the count that it stays below. Stored roll-ups depend on them.
PROMPT_SIZES = {
    "under 256": 256,
    "256–1k": 1_000,
    "1k–4k": 4_000,
    "4k–16k": 16_000,
    "16k–64k": 64_000,
    "64k–256k": 256_000,
    "256k and over": None,
}
BUILT_IN_HOPS = ("retries", "queue", "prefill", "generation")
PERCENTILES = (50, 95, 99)
# The caches inside a model's server, which reuse the start of a prompt.
PREFIX_CACHES = tuple(layer for layer in CACHE_HITS if layer not in CACHED_ANSWERS)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


class Percentiles(BaseModel):
    """In milliseconds, or in tokens per second for `tps`."""

    count: int
    p50: float | None
    p95: float | None
    p99: float | None


class Deadlines(BaseModel):
    """The four shares add up to one, so that shedding load cannot pass for punctuality."""

    counted: int
    on_time_share: float
    late_share: float
    rejected_share: float
    failed_share: float
    # What all these requests cost, over those that were on time; `costed` of them state a cost.
    cost_per_on_time: float | None
    costed: int


class Figures(BaseModel):
    """Counts are always exact. Shares and rates are fractions of one, and null when unknown."""

    requests: int
    requests_per_minute: float | None
    outcomes: dict[str, int]
    errors: int
    error_rate: float | None
    status_429: int
    status_429_share: float | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    output_tokens_per_s: float | None
    cost: float | None
    cost_per_ok: float | None
    cache_hit_rate: float | None
    # The prompt and template caches are null unless a backend reports on them.
    cache_layer_rates: dict[str, float | None]
    preemptions: int | None
    preempted_share: float | None
    deadlines: Deadlines | None
    hop_mean_ms: float | None
    measures: dict[str, Percentiles]


class Group(BaseModel):
    # Null stands for a field that is not set. The key is empty for `other` and for the total.
    key: dict[str, str | None]
    # The sum of all the groups beyond the limit.
    other: bool = False
    share: float | None
    figures: Figures
    # One for each of the chart's times, null where no request ended.
    points: list[Figures | None]
    # How much sooner its median first token comes than that of the baseline group. For the prompt and
    # template caches the queue wait is taken out of both, and it is null unless the chart is exact.
    ttft_saved_ms: float | None = None


class Chart(BaseModel):
    # False when percentiles come from histograms, and so are within 1%.
    exact: bool
    step_s: int | None
    # Where each point's interval starts. The first is cut short by the range, as may be the last.
    times: list[datetime]
    total: Group
    groups: list[Group]
    warnings: list[str]


class Heatmap(BaseModel):
    step_s: int
    times: list[datetime]
    # One more than there are bands. The lowest band also holds everything below it.
    edges: list[float]
    # By band and then by time, null where there is no request.
    counts: list[list[int | None]]
    count: int


class Imbalance(BaseModel):
    model: str | None
    replicas: int
    # The busiest replica's output tokens over the mean of those that had requests: 1 is even.
    points: list[float | None]


class Imbalances(BaseModel):
    step_s: int | None
    times: list[datetime]
    models: list[Imbalance]
    # False when there were too many models to give them all.
    complete: bool


def figures_of(
    sums: Mapping[str, Any], measures: Mapping[str, Percentiles], seconds: float | None
) -> Figures:
    """`sums` has a count for each outcome, and whichever totals the facet keeps."""
    outcomes = {str(outcome): sums[outcome] for outcome in Outcome if sums[outcome]}
    errors = sum(sums[outcome] for outcome in BAD_OUTCOMES)
    knows_cache = sums.get("knows_cache")
    hits = {layer: sums[f"{layer}_hits"] for layer in CACHE_HITS} if knows_cache else {}
    cacheable = cache_base(sum(hits.values()), knows_cache or 0, sums.get("metered") or 0)
    usage = {name: sums.get(name) for name in USAGE}
    # A stored answer states that it used no tokens, which says nothing of the backends' caches.
    if not usage["cached_tokens"] and any(hits.get(layer) for layer in CACHED_ANSWERS):
        usage["cached_tokens"] = None
    knows_prefixes = usage["cached_tokens"] is not None or any(hits.get(layer) for layer in PREFIX_CACHES)
    return Figures(
        requests=sums["requests"],
        requests_per_minute=ratio(sums["requests"] * 60, seconds),
        outcomes=outcomes,
        errors=errors,
        error_rate=ratio(errors, errors + sums[Outcome.OK]),
        status_429=sums["status_429"],
        status_429_share=ratio(sums["status_429"], sums["requests"]),
        **usage,
        output_tokens_per_s=ratio(sums.get("output_tokens"), seconds),
        cost_per_ok=ratio(sums.get("cost"), sums[Outcome.OK]),
        cache_hit_rate=ratio(sum(hits.values()), cacheable),
        cache_layer_rates={
            layer: count / cacheable if knows_prefixes or layer in CACHED_ANSWERS else None
            for layer, count in hits.items()
        },
        preemptions=sums.get("preemptions"),
        preempted_share=ratio(sums.get("preempted"), sums.get("knows_preemptions")),
        deadlines=_deadlines(sums) if sums.get("with_deadline") else None,
        hop_mean_ms=ratio(sums.get("hop_us"), sums["requests"] * 1000),
        measures=dict(measures),
    )


def _deadlines(sums: Mapping[str, Any]) -> Deadlines:
    counted, on_time, late, rejected = (sums[name] for name in ("with_deadline", "on_time", "late", "shed"))
    return Deadlines(
        counted=counted,
        on_time_share=on_time / counted,
        late_share=late / counted,
        rejected_share=rejected / counted,
        failed_share=(counted - on_time - late - rejected) / counted,
        cost_per_on_time=ratio(sums["deadline_cost"], on_time),
        costed=sums["deadline_costed"],
    )


def per_unit(measure: str) -> int:
    """Stored units in one shown unit: microseconds in a millisecond, for all but `tps`."""
    return 1 if measure == Measure.TPS else 1000
