"""Charts of the API's figures over time. A click on a point opens its requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any

import streamlit as st

from core import wording
from core.api_client import Json
from dashboards import palette, plots, ui, url, words
from dashboards.view import View, filters_for

_MAX_GROUPS = 100
LEVEL_COLOURS = {"p50": palette.SKY, "p95": palette.GREEN, "p99": palette.VIOLET}


@dataclass(frozen=True)
class Quantity:
    """One value that can be read from the API's figures."""

    axis: str
    read: Callable[[Json], float | None]
    describe: Callable[[Json], str]
    is_share: bool = False
    is_count: bool = False
    # The list on the Requests page that explains it.
    listing: str = "latest"
    # Gives it SLA lines.
    measure: str | None = None


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: Sequence[Json | None]
    quantity: Quantity
    labels: dict[str, str | None] = field(default_factory=dict)
    # For the line that pools the smaller groups: their field, and the values that have lines of their own.
    all_but: tuple[str, list[str]] | None = None


def percentile(measure: str, level: str) -> Quantity:
    def describe(figures: Json) -> str:
        taken = figures["measures"][measure]
        return f"{level.upper()} {words.measured(measure, taken[level])}, of {words.requests(taken['count'])}"

    unit = "tokens/s" if measure == "tps" else "ms"
    return Quantity(
        f"{level.upper()} ({unit})",
        lambda figures: figures["measures"][measure][level],
        describe,
        listing=measure,
        measure=measure,
    )


def share(axis: str, read: Callable[[Json], float | None], listing: str = "latest") -> Quantity:
    def describe(figures: Json) -> str:
        return f"{words.share(read(figures))}; {words.requests(figures['requests'])} in all"

    return Quantity(axis, read, describe, is_share=True, listing=listing)


TRAFFIC = Quantity(
    "Requests per minute",
    lambda figures: figures["requests_per_minute"],
    lambda figures: (
        f"{words.number(figures['requests_per_minute'])} a minute, {words.requests(figures['requests'])}"
    ),
)
ERROR_RATE = share("Error rate (%)", lambda figures: figures["error_rate"], "failed")


def by_group(chart: Json, quantity: Quantity) -> list[Line]:
    groups = {words.group(group): group for group in in_order(chart)}
    fields = next(iter(groups.values()))["key"] if groups else {}
    colours = palette.colours(groups, " ".join(fields))
    by = next(iter(fields), "")
    shown = (by, [each["key"][by] or "" for each in groups.values() if each["key"]])
    return [
        Line(name, colours[name], each["points"], quantity, each["key"], shown if each["other"] else None)
        for name, each in groups.items()
    ]


def in_order(chart: Json) -> list[Json]:
    """By name, with what has none at the end."""
    return sorted(
        chart["groups"],
        key=lambda group: (group["other"], not any(group["key"].values()), words.group(group)),
    )


def draw(
    view: View,
    chart: Json,
    lines: Sequence[Line],
    key: str,
    *,
    stacked: bool = False,
    axis: str | None = None,
    height: int = plots.HEIGHT,
) -> None:
    """The lines share one axis. Those with no value at all are left out."""
    quantity = lines[0].quantity
    figure = plots.time_figure(view, axis or quantity.axis, height)
    times, middles = plots.local_times(view, chart["times"]), plots.middles(view, chart["times"])
    edges = [datetime.fromisoformat(at) for at in (*chart["times"], view.end)]
    covered = [
        f"{wording.length(end - start)} from {at}"
        for at, (start, end) in zip(times, pairwise(edges), strict=True)
    ]
    drawn = []
    for line in lines:
        values = [line.quantity.read(point) if point else None for point in line.points]
        if all(value is None for value in values):
            continue
        hints = [
            f"{line.name}\n{line.quantity.describe(point)}\n{interval}" if point else ""
            for interval, point in zip(covered, line.points, strict=True)
        ]
        trace = (plots.bars if stacked else plots.line)(line.name, middles, values, line.colour, hints)
        plots.add(figure, trace | (plots.bar_extents(edges) if stacked else {}))
        drawn.append(line)
    figure.update_layout(barmode="stack")
    if quantity.is_share:
        figure.update_yaxes(tickformat="~%", minallowed=0)
    if quantity.is_count and all(value < 5 for trace in figure.data for value in trace.y if value):
        # There is no half a request.
        figure.update_yaxes(dtick=1)
    if quantity.measure:
        plots.add_sla_lines(figure, view, quantity.measure)
        plots.use_log_scale(figure)
    # A new key for each use, or the selection would still stand on the way back.
    key = f"_{key}-{st.session_state.get('_selections', 0)}"
    plots.show(figure, key, partial(_follow, key, view, chart["times"], drawn))


def _follow(key: str, view: View, times: list[str], lines: Sequence[Line]) -> None:
    selection = st.session_state[key]["selection"]
    st.session_state["_selections"] = st.session_state.get("_selections", 0) + 1
    if points := [point for point in selection["points"] if point["curve_number"] < len(lines)]:
        line, index = lines[points[0]["curve_number"]], points[0]["point_index"]
        period = {"from": times[index], "to": [*times, view.end][index + 1]}
        filters = filters_for(line.labels)
        if line.all_but:
            name, shown = line.all_but
            groups = view.get("/charts/figures", by=name, groups=_MAX_GROUPS, **period)["groups"]
            found = [each["key"][name] or "" for each in groups if not each["other"]]
            filters = {name: [value for value in found if value not in shown]}
        # A page may have narrowed the view beyond what the URL says.
        url.go_to("requests", {**period, **view.filters, **filters, "list": line.quantity.listing})


def basis(chart: Json, measure: str | None = None) -> str:
    """What a chart rests on: its step, and for percentiles their count and exactness."""
    parts = [f"Each point covers {words.span(chart['step_s'])}."] if chart["step_s"] else []
    if measure:
        counted = words.requests(chart["total"]["figures"]["measures"][measure]["count"], "successful ")
        parts.insert(0, f"{words.exactness(chart['exact'])}, of {counted}.")
    return " ".join(parts)


def explain_missing(view: View, what: str, attribute: str) -> None:
    """For what a failed request may well lack, however it is instrumented."""
    if view.get("/charts/figures")["total"]["figures"]["outcomes"].get("ok"):
        ui.missing(what, attribute)
    else:
        ui.notice("None of these requests succeeded, so there is nothing to measure.", "warn")


def percentiles_by_group(view: View, chart: Json, measure: str, level: str, key: str, **options: Any) -> None:
    if not chart["total"]["figures"]["measures"][measure]["count"]:
        explain_missing(view, *words.MEASURE_SOURCES[measure])
    else:
        draw(view, chart, by_group(chart, percentile(measure, level)), key, **options)


def all_percentiles(view: View, chart: Json, measure: str, key: str) -> None:
    if not chart["total"]["figures"]["measures"][measure]["count"]:
        explain_missing(view, *words.MEASURE_SOURCES[measure])
        return
    points = chart["total"]["points"]
    lines = [
        Line(level.upper(), colour, points, percentile(measure, level))
        for level, colour in LEVEL_COLOURS.items()
    ]
    draw(view, chart, lines, key, axis="Tokens/s" if measure == "tps" else "Milliseconds")
