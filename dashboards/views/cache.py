"""What the caches answer, and the time that they save. Part of the throughput and the gateway pages."""

from functools import partial

from core.api_client import Json
from dashboards import palette, sections, timeline, ui, words
from dashboards.view import View

_LAYERS = {
    "prompt": palette.BLUE,
    "template": palette.ORANGE,
    "exact": palette.VIOLET,
    "semantic": palette.GREEN,
}


def _layer_rate(layer: str, figures: Json) -> float | None:
    rate: float | None = figures["cache_layer_rates"].get(layer)
    return rate


def render(view: View, if_none: str = "") -> None:
    """`if_none` replaces the advice to set an attribute, where no request has a cache result."""
    asked = view.ask("/charts/figures", by="cache", measures="ttft", baseline="miss")
    chart = view.get("/charts/figures", over_time=True)
    if not sections.has_requests(view, chart):
        return
    total = chart["total"]["figures"]
    if total["cache_hit_rate"] is None:
        if if_none:
            ui.notice(if_none)
        else:
            timeline.explain_missing(
                view, "a cache result", "tailmark.cache or gen_ai.usage.cache_read.input_tokens"
            )
        return
    rates = total["cache_layer_rates"]
    ui.tiles(
        [
            ui.Metric("Hit rate", words.share(total["cache_hit_rate"])),
            *(ui.Metric(f"{layer.capitalize()} cache", words.share(rate)) for layer, rate in rates.items()),
            ui.Metric("Cached input tokens", words.count(total["cached_tokens"])),
        ]
    )
    ui.heading(
        "Hit rate by cache layer", f"Of the requests that state a cache result. {timeline.basis(chart)}"
    )
    lines = [
        timeline.Line(
            layer,
            colour,
            chart["total"]["points"],
            timeline.share("Hit rate (%)", partial(_layer_rate, layer)),
            {"cache": layer},
        )
        for layer, colour in _LAYERS.items()
    ]
    timeline.draw(view, chart, lines, "hits", stacked=True)
    layers = asked.result()
    ui.heading(
        "Time to first token saved",
        f"{timeline.basis(layers, 'ttft')} The saving is the median TTFT of the misses less that of the "
        "hits, whose prompts may differ. A hit in the prompt or template cache still has to queue, so for "
        "those two any reported queue wait is taken out first."
        + ("" if layers["exact"] else " That needs exact percentiles, so choose a shorter range."),
    )
    sections.group_table(
        layers,
        "Cache",
        lambda group: {
            "Requests": words.count(group["figures"]["requests"]),
            **sections.percentile_cells(
                group["figures"], "ttft", layers["exact"], ("p50", "p95", "p99"), "TTFT"
            ),
            "Saved at the median": words.milliseconds(group["ttft_saved_ms"]),
        },
    )
