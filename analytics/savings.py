"""How much sooner one group's first token comes than another's, as with a cache's hits and misses."""

from decimal import Decimal

from analytics.chart_plan import Question
from analytics.figures import PREFIX_CACHES, Chart, per_unit
from core.request import Measure
from store.clickhouse import Store
from store.sql import IS_OK, NEAREST_RANK_NUDGE, Params

_MEDIAN = Decimal("0.5") - NEAREST_RANK_NUDGE


def note_time_saved(store: Store, question: Question, chart: Chart, baseline: str) -> None:
    """Set each group's `ttft_saved_ms` against the group whose only label has the value `baseline`."""
    (field,) = question.by
    groups = {group.key[field]: group for group in chart.groups if not group.other}
    whole = {value: group.figures.measures[Measure.TTFT].p50 for value, group in groups.items()}
    # These hits still queue for a model, and how long they wait there is not the cache's doing.
    queued = groups.keys() & PREFIX_CACHES if field == "cache" else set()
    # The roll-ups cannot take one measure from another, so a range that needs them has no such figure.
    less_wait = _medians_less_queue_wait(store, question) if queued and chart.exact else {}
    for value, group in groups.items():
        medians = less_wait if value in queued else whole
        base, own = medians.get(baseline), medians.get(value)
        if base is not None and own is not None and value not in (baseline, None):
            group.ttft_saved_ms = base - own


def _medians_less_queue_wait(store: Store, question: Question) -> dict[str | None, float | None]:
    """In milliseconds, by cache result."""
    params = Params()
    rows = store.rows(
        f"SELECT cache, quantileExact({_MEDIAN})(after_queue_us) AS median_us FROM ("
        "SELECT cache, ttft_us - ifNull(queue_wait_us, 0) AS after_queue_us "
        f"FROM {store.requests(question.selection, params)} AND {IS_OK} AND after_queue_us >= 0"
        ") GROUP BY cache",
        params,
    )
    return {row["cache"]: row["median_us"] / per_unit(Measure.TTFT) for row in rows}
