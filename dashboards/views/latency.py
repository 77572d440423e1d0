"""How long requests take, and where the time goes."""

from itertools import pairwise

import streamlit as st

from core.api_client import Json
from dashboards import palette, plots, sections, timeline, ui, words
from dashboards.view import View, current_view

_SPLITS = ("priority", "model", "feature", "endpoint", "tenant", "replica")
_LEVELS = {"p50": "P50", "p95": "P95", "p99": "P99"}
_MEASURES = {name: words.MEASURES[name] for name in ("ttft", "tps", "e2e", "stall")}
_HEAT = [[0, "rgba(43, 140, 203, 0.18)"], [0.25, palette.BLUE], [0.6, palette.VIOLET], [1, palette.ORANGE]]


def render() -> None:
    view = current_view()
    parts = {
        "Percentiles": lambda: _percentiles(view),
        "Heatmap": lambda: _heatmap(view),
        "Latency budget": lambda: _budget(view),
        "Cold starts and prompt size": lambda: _causes(view),
    }
    sections.tabs(parts, "latency")


def _percentiles(view: View) -> None:
    with st.container(horizontal=True, gap="medium"):
        measure = sections.choice("Measure", _MEASURES, "measure")
        by = sections.split(_SPLITS, "by", or_none=True)
    chart = view.chart(by=by, measures=measure, over_time=True)
    if not sections.has_requests(view, chart):
        return
    fastest = " Higher is better, so P99 is the fastest hundredth." if measure == "tps" else ""
    ui.heading(words.MEASURES[measure], timeline.basis(chart, measure) + fastest)
    if not by or not chart["total"]["figures"]["measures"][measure]["count"]:
        timeline.all_percentiles(view, chart, measure, "all")
    else:
        # The tail of a speed is at its low end, so there the median leads.
        first, *others = ("p50", "p95", "p99") if measure == "tps" else ("p99", "p50", "p95")
        timeline.percentiles_by_group(view, chart, measure, first, first)
        for column, level in zip(st.columns(2), others, strict=True):
            with column:
                timeline.percentiles_by_group(view, chart, measure, level, level)
    sections.group_table(
        chart,
        words.field(by),
        lambda group: {
            "Requests": words.count(group["figures"]["requests"]),
            **sections.percentile_cells(group["figures"], measure, chart["exact"], list(_LEVELS)),
        },
    )


def _heatmap(view: View) -> None:
    measure = sections.choice("Measure", _MEASURES, "measure")
    heat = view.get("/charts/heatmap", measure=measure)
    if not heat["count"]:
        if sections.has_requests(view, view.get("/charts/figures")):
            timeline.explain_missing(view, *words.MEASURE_SOURCES[measure])
        return
    ui.heading(
        words.MEASURES[measure],
        f"{words.requests(heat['count'], 'successful ')}. Each column covers {words.span(heat['step_s'])}. "
        "Two bands mean two kinds of request, such as cache hits and misses.",
    )
    figure = plots.time_figure(view, "Tokens/s" if measure == "tps" else "Milliseconds", height=480)
    bands = [
        f"{words.number(low)} to {words.measured(measure, high)}" for low, high in pairwise(heat["edges"])
    ]
    trace = {
        "type": "heatmap",
        "x": plots.local_times(view, [*heat["times"], view.end]),
        "y": heat["edges"],
        "z": heat["counts"],
        "text": [[band] * len(heat["times"]) for band in bands],
        "hovertemplate": "%{z:,} requests<br>%{text}<br>%{x}<extra></extra>",
        "hoverongaps": False,
        "colorscale": _HEAT,
        "colorbar": {"title": {"text": "Requests"}, "thickness": 12},
    }
    plots.add(figure, trace)
    plots.add_sla_lines(figure, view, measure)
    plots.use_log_scale(figure)
    plots.show(figure, "_heatmap")


def _budget(view: View) -> None:
    budget = view.get("/charts/budget")
    hops = budget["hops"]
    if not hops:
        if sections.has_requests(view, view.get("/charts/figures")):
            timeline.explain_missing(
                view,
                "succeeded with a stage or a first-token time",
                "tailmark.stage.<name>_ms or tailmark.ttft_ms",
            )
        return
    ui.heading(
        "Where the time goes",
        f"{words.exactness(budget['exact'])}, of successful requests. Prefill is what the other hops leave "
        "of the time to first token.",
    )
    _budget_chart(hops)
    ui.table([_hop_row(hop, "" if budget["exact"] else "≈ ") for hop in hops])
    for name in budget["unreported"]:
        ui.note(f"{name} has an allotment, but no request reports it. Set tailmark.stage.{name}_ms.")
    if not budget["unreported"] and not any(hop["allotted_ms"] for hop in hops):
        ui.note("Allot time to each hop in the configuration: dashboard: {latency_budget: {queue: 200ms}}.")


def _budget_chart(hops: list[Json]) -> None:
    figure = plots.plain_figure("Milliseconds, log scale", "", height=130 + 42 * len(hops))
    names = [plots.literal(hop["name"] or palette.OTHER) for hop in hops]
    marks = {
        "P50": ([hop["taken"]["p50"] for hop in hops], palette.SKY, "circle"),
        "P95": ([hop["taken"]["p95"] for hop in hops], palette.GREEN, "square"),
        "P99": ([hop["taken"]["p99"] for hop in hops], palette.VIOLET, "diamond"),
        "Allotted, for the P95": ([hop["allotted_ms"] for hop in hops], palette.RED, "line-ns-open"),
    }
    for name, (values, colour, symbol) in marks.items():
        # A log scale has no place for zero; the table has it.
        if any(values):
            trace = plots.line(
                name, values, names, colour, [f"{name}: {words.milliseconds(ms)}" for ms in values]
            )
            size = 24 if colour == palette.RED else 11
            marker = {"color": colour, "symbol": symbol, "size": size, "line": {"width": 3, "color": colour}}
            plots.add(figure, trace | {"mode": "markers", "marker": marker})
    figure.update_xaxes(type="log", tickvals=plots.LOG_TICKS, tickformat=",", showgrid=True)
    figure.update_yaxes(type="category", autorange="reversed")
    plots.show(figure, "_budget")


def _hop_row(hop: Json, about: str) -> dict[str, ui.Cell]:
    used = hop["used_share"]
    return {
        "Hop": hop["name"] or palette.OTHER,
        "Mean": words.milliseconds(hop["mean_ms"]),
        **{name: about + words.milliseconds(hop["taken"][level]) for level, name in _LEVELS.items()},
        "Count": words.count(hop["taken"]["count"]),
        "Allotted": words.milliseconds(hop["allotted_ms"]),
        "P95 of allotted": words.UNKNOWN
        if used is None
        else ui.Badge(f"{used:,.0%}", "bad" if hop["over"] else "good"),
    }


def _causes(view: View) -> None:
    asked = view.ask("/charts/figures", by="prompt_size", measures="ttft")
    cold = view.chart(by="cold_start", measures="ttft", over_time=True)
    if not sections.has_requests(view, cold):
        return
    left, right = st.columns(2, gap="medium")
    with left:
        _cold_starts(view, cold)
    with right:
        _prompt_sizes(view, asked.result())


def _cold_starts(view: View, chart: Json) -> None:
    ui.heading("Cold starts", timeline.basis(chart, "ttft"))
    if sections.is_unset(chart):
        timeline.explain_missing(view, "a cold-start flag", "tailmark.cold_start")
        return
    number = timeline.Quantity(
        "Requests",
        lambda figures: figures["requests"],
        lambda figures: words.requests(figures["requests"]),
        is_count=True,
        listing="ttft",
    )
    cold = [group for group in chart["groups"] if group["key"].get("cold_start") == "true"]
    if cold:
        line = timeline.Line("Cold starts", palette.ORANGE, cold[0]["points"], number, cold[0]["key"])
        timeline.draw(view, chart, [line], "cold", stacked=True)
    else:
        ui.notice("No request met a cold start in this range.", "good")
    sections.group_table(
        chart,
        "Start",
        lambda group: {
            "Share": words.share(group["share"]),
            **sections.percentile_cells(group["figures"], "ttft", chart["exact"], ("p50", "p99"), "TTFT"),
        },
    )


def _prompt_sizes(view: View, chart: Json) -> None:
    ui.heading("Prompt size against time to first token", timeline.basis(chart, "ttft"))
    found = {group["key"]["prompt_size"]: group["figures"] for group in chart["groups"]}
    bands = {name: found[name] for name in view.context["prompt_sizes"] if name in found}
    if not any(figures["measures"]["ttft"]["count"] for figures in bands.values()):
        timeline.explain_missing(
            view,
            "both a prompt size and a first-token time",
            "gen_ai.usage.input_tokens and tailmark.ttft_ms",
        )
        return
    figure = plots.plain_figure("Input tokens", "Milliseconds")
    for level, colour in timeline.LEVEL_COLOURS.items():
        quantity = timeline.percentile("ttft", level)
        values = [quantity.read(band) for band in bands.values()]
        hints = [quantity.describe(band) for band in bands.values()]
        plots.add(
            figure, plots.line(level.upper(), list(bands), values, colour, hints) | {"marker": {"size": 7}}
        )
    figure.update_xaxes(type="category")
    plots.use_log_scale(figure)
    plots.show(figure, "_prompts")
    ui.table(
        [
            {
                "Input tokens": name,
                **sections.percentile_cells(figures, "ttft", chart["exact"], ("p50", "p99"), "TTFT"),
            }
            for name, figures in bands.items()
        ]
    )
