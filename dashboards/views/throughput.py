"""How much the fleet delivers, and what caches and fallbacks do for it."""

from functools import partial

import streamlit as st

from core.api_client import Json
from dashboards import palette, plots, sections, timeline, ui, words
from dashboards.view import View, current_view
from dashboards.views import cache

_OUTPUT = timeline.Quantity(
    "Output tokens/s",
    lambda figures: figures["output_tokens_per_s"],
    lambda figures: (
        f"{words.number(figures['output_tokens_per_s'])} tokens/s, {words.requests(figures['requests'])}"
    ),
)
_ROUTES = {
    "fallback_tier": ("Fallback tiers", "a fallback tier"),
    "hedged": ("Hedged requests", "a hedging flag"),
    "pool": ("Spot against on-demand", "a pool"),
}


def render() -> None:
    view = current_view()
    parts = {
        "Replicas": lambda: _replicas(view),
        "Cache": lambda: cache.render(view),
        "429s and attempts": lambda: _limits(view),
        "Fallbacks, hedges and pools": lambda: _routes(view),
    }
    sections.tabs(parts, "throughput")


def _replicas(view: View) -> None:
    imbalance = view.ask("/charts/imbalance")
    chart = view.chart(by="replica", measures="tps", over_time=True)
    if not sections.has_requests(view, chart):
        return
    ui.heading("Output by replica", f"Tokens are booked when their request ends. {timeline.basis(chart)}")
    if chart["total"]["figures"]["output_tokens"] is None:
        timeline.explain_missing(view, "a count of output tokens", "gen_ai.usage.output_tokens")
        return
    timeline.draw(view, chart, timeline.by_group(chart, _OUTPUT), "output", stacked=True)
    left, right = st.columns(2, gap="medium")
    with left:
        ui.heading("Speed of one request, by replica", timeline.basis(chart, "tps"))
        timeline.percentiles_by_group(view, chart, "tps", "p50", "speed")
    with right:
        ui.heading(
            "Imbalance", "The busiest replica’s output over the mean of those that serve the same model."
        )
        if sections.is_unset(chart):
            ui.missing("a replica", "tailmark.replica")
        else:
            _imbalance(view, imbalance.result())
    sections.group_table(
        chart,
        "Replica",
        lambda group: {
            "Requests": words.count(group["figures"]["requests"]),
            "Share": words.share(group["share"]),
            "Output tokens": words.count(group["figures"]["output_tokens"]),
            "Output tokens/s": words.number(group["figures"]["output_tokens_per_s"]),
            **sections.percentile_cells(group["figures"], "tps", chart["exact"], ("p50",), "Speed"),
            **sections.error_cells(group["figures"]),
        },
    )
    if any(group["key"] == {"replica": None} for group in chart["groups"]) and not sections.is_unset(chart):
        ui.note("A request that was refused, or answered from a cache, was on no replica.")


def _imbalance(view: View, imbalance: Json) -> None:
    models = {each["model"] or palette.NOT_SET: each["points"] for each in imbalance["models"]}
    if not models:
        ui.notice("No model was served by two replicas at once.")
        return
    figure = plots.time_figure(view, "Times the mean (1 is even)")
    times, colours = plots.local_times(view, imbalance["times"]), palette.colours(models)
    middles = plots.middles(view, imbalance["times"])
    for model, points in models.items():
        hints = [
            f"{model}\n{words.number(point)} × the mean\n{at}"
            for at, point in zip(times, points, strict=True)
        ]
        plots.add(figure, plots.line(model, middles, points, colours[model], hints))
    plots.show(figure, "_imbalance")
    if not imbalance["complete"]:
        ui.note("Only the busiest models are shown. Filter by model to see the rest.")


def _limits(view: View) -> None:
    asked = view.ask("/charts/attempts")
    chart = view.chart(by="model", over_time=True)
    if not sections.has_requests(view, chart):
        return
    answered = chart["total"]["figures"]["status_429"]
    basis = f"{words.requests(answered)}, by model. {timeline.basis(chart)}"
    ui.heading("Requests answered with 429", basis if answered else "")
    if answered:
        share = timeline.share(
            "Share of requests (%)", lambda figures: figures["status_429_share"], "refused"
        )
        timeline.draw(view, chart, timeline.by_group(chart, share), "429")
    else:
        ui.notice("None in this range. The status is read from http.response.status_code.")
    ui.heading("Attempts by model and provider", "Every call, so the failures that a retry hid are here too.")
    sections.group_table(
        asked.result(),
        "Model / provider",
        lambda group: {
            "Attempts": words.count(group["figures"]["requests"]),
            "Share": words.share(group["share"]),
            **sections.error_cells(group["figures"]),
            "429s": words.count(group["figures"]["status_429"]),
            "429 share": words.share(group["figures"]["status_429_share"]),
        },
    )


def _routes(view: View) -> None:
    asked = {field: view.ask("/charts/figures", by=field, measures="ttft") for field in _ROUTES}
    if not sections.has_requests(view, asked["pool"].result()):
        return
    for field, (title, what) in _ROUTES.items():
        chart = asked[field].result()
        ui.heading(title, timeline.basis(chart, "ttft"))
        if sections.is_unset(chart):
            timeline.explain_missing(view, what, f"tailmark.{field}")
        else:
            sections.group_table(chart, words.field(field), partial(sections.route_cells, chart["exact"]))
