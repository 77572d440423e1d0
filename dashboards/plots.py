"""Plotly figures in the house style. Names go through `literal`, as Plotly reads some HTML."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from html import escape
from itertools import groupby, pairwise
from math import ceil
from typing import Any, Literal

import plotly.graph_objects as go
import streamlit as st

from core.api_client import Json
from dashboards import palette
from dashboards.palette import colours as colours
from dashboards.view import View

HEIGHT = 280
# Room for the usual labels and one row of legend. Plotly draws a chart again for each that lacks it.
_MARGINS = {"l": 72, "r": 8, "t": 44, "b": 64}
_STRIP_PX = 5
_DOT_PX, _SHORT_RUN = 7, 3
# Of the range: the least width of a bar. Twice as much is left free at each end of a time axis.
_SLIVER = 0.01
# A legend on a phone: its width, its rows, and an entry's symbol and letters.
_LEGEND_PX, _ROW_PX, _SYMBOL_PX, _LETTER_PX = 280, 19, 48, 6
_ROWS_THAT_FIT = 3
_DASHES = ("dash", "dot", "dashdot", "longdash")
LOG_TICKS = [digit * 10**power for power in range(-1, 8) for digit in (1, 3)]
# Charts of longer ranges have no point within the hour that the clocks repeat.
_SHOWS_REPEATED_HOUR = timedelta(days=8)


def literal(name: str) -> str:
    return escape(name, quote=False)


def axis_zone(view: View) -> tzinfo:
    """The view's zone, or its last offset if the clocks go back in the range, so that lines run one way."""
    start, end = (datetime.fromisoformat(instant).astimezone(view.zone) for instant in (view.start, view.end))
    before, after = (instant.utcoffset() or timedelta() for instant in (start, end))
    return timezone(after) if after < before and end - start < _SHOWS_REPEATED_HOUR else view.zone


def local_times(view: View, instants: Iterable[str]) -> list[str]:
    zone = axis_zone(view)
    return [f"{datetime.fromisoformat(instant).astimezone(zone):%Y-%m-%d %H:%M:%S}" for instant in instants]


def middles(view: View, starts: Sequence[str]) -> list[str]:
    """Where each interval's point is drawn, so that a spike stands over its incident and not before it."""
    edges = map(datetime.fromisoformat, (*starts, view.end))
    return local_times(view, ((start + (end - start) / 2).isoformat() for start, end in pairwise(edges)))


def bar_extents(edges: Sequence[datetime]) -> Json:
    """Each bar fills its interval. One that the range cuts to a sliver is widened outwards."""
    least, unit = _SLIVER * (edges[-1] - edges[0]), timedelta(milliseconds=1)
    drawn = [min(edges[0], edges[1] - least), *edges[1:-1], max(edges[-1], edges[-2] + least)]
    centres = [start + (end - start) / 2 for start, end in pairwise(edges)]
    return {
        "width": [(end - start) / unit for start, end in pairwise(drawn)],
        "offset": [(start - centre) / unit for start, centre in zip(drawn, centres, strict=False)],
    }


def plain_figure(x_title: str, y_title: str, height: int = HEIGHT) -> go.Figure:
    above_strips = 1 + len(palette.SHADES) * _STRIP_PX / (height - _MARGINS["t"] - _MARGINS["b"])
    layout = {
        "height": height,
        "margin": _MARGINS,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": above_strips,
            "yanchor": "bottom",
            # Groups flow like words, where plain entries would all be as wide as the longest.
            "traceorder": "grouped",
            "tracegroupgap": 0,
            "maxheight": 1,
        },
        "xaxis": {"title": {"text": x_title, "font": {"size": 12}, "standoff": 6}},
        "yaxis": {
            "title": {"text": y_title, "font": {"size": 12}, "standoff": 14},
            "rangemode": "tozero",
            "separatethousands": True,
        },
        "hoverlabel": {"namelength": -1},
        "hovermode": "closest",
    }
    # Plotly's checks of each value take longer than the rest of a page.
    return go.Figure(layout=layout, _validate=False)


def time_figure(view: View, y_title: str, height: int = HEIGHT) -> go.Figure:
    """An empty chart of the view's range, with incidents and maintenance marked. `ui.title` has the key.

    Each kind has a strip above the plot. Shading over or under the marks would change their colours.
    """
    figure = plain_figure(f"Time ({axis_zone(view)})", y_title, height)
    shapes = []
    for shade in view.context["shades"]:
        colour = palette.SHADES[shade["kind"]]
        start, end = local_times(view, (shade["start"], shade["end"]))
        low_px = 1 + list(palette.SHADES).index(shade["kind"]) * _STRIP_PX
        shapes.append(
            {"type": "rect", "x0": start, "x1": end, "y0": low_px, "y1": low_px + _STRIP_PX - 1}
            | {"yref": "paper", "ysizemode": "pixel", "yanchor": 1}
            # The outline keeps a short one visible in a long range.
            | {"fillcolor": colour, "line": {"width": 1, "color": colour}, "name": shade["kind"]}
        )
    figure.update_layout(shapes=shapes, showlegend=True)
    first, last = map(datetime.fromisoformat, (view.start, view.end))
    room = 2 * _SLIVER * (last - first)
    figure.update_xaxes(type="date", range=local_times(view, map(str, (first - room, last + room))))
    return figure


def add(figure: go.Figure, trace: Json) -> None:
    kind = {"bar": go.Bar, "heatmap": go.Heatmap, "scatter": go.Scatter}[trace.pop("type")]
    figure.add_trace(kind(trace, _validate=False))


def line(name: str, x: Sequence[Any], y: Sequence[Any], colour: str, hints: Sequence[str]) -> Json:
    """A null breaks the line, and markers keep a lone point or a short stretch visible."""
    runs = [(known, len(list(run))) for known, run in groupby(y, lambda value: value is not None)]
    sizes = [_DOT_PX * (known and length <= _SHORT_RUN) for known, length in runs for _ in range(length)]
    # Only a line with markers can be clicked, but drawing them takes a third of a chart's time.
    marker = {"size": sizes, "opacity": 1} if any(sizes) else {"size": 1, "maxdisplayed": 1}
    return {
        **_trace(name, x, y, hints),
        "type": "scatter",
        "mode": "lines+markers",
        "line": {"color": colour, "width": 1.6},
        "marker": {"color": colour, "line": {"width": 0}, **marker},
        "cliponaxis": False,
        "connectgaps": False,
    }


def bars(name: str, x: Sequence[Any], y: Sequence[Any], colour: str, hints: Sequence[str]) -> Json:
    return {**_trace(name, x, y, hints), "type": "bar", "marker": {"color": colour, "line": {"width": 0}}}


def _trace(name: str, x: Sequence[Any], y: Sequence[Any], hints: Sequence[str]) -> Json:
    return {
        "name": literal(name),
        "x": x,
        "y": y,
        "hovertext": [literal(hint).replace("\n", "<br>") for hint in hints],
        "hoverinfo": "text",
    }


def add_sla_lines(figure: go.Figure, view: View, measure: str) -> None:
    ends = local_times(view, (view.start, view.end))
    lines = [each for each in view.context["sla_lines"] if each["measure"] == measure]
    for each, dash in zip(lines, _DASHES, strict=False):
        style = {"mode": "lines", "line": {"color": palette.RED, "width": 1.3, "dash": dash}}
        trace = _trace(each["label"], ends, [each["value"]] * 2, [each["label"]] * 2)
        add(figure, {**trace, **style, "type": "scatter"})


def use_log_scale(figure: go.Figure, along: Literal["x", "y"] = "y") -> None:
    """Unless a value is zero, which it could not show, or the values are too close to need it."""
    values = [value for trace in figure.data for value in trace[along] if value is not None]
    if values and 0 < 10 * min(values) < max(values):
        axis = figure.layout[f"{along}axis"]
        axis.update(
            type="log", tickvals=LOG_TICKS, tickformat=",", title_text=f"{axis.title.text}, log scale"
        )


def _make_room_for_legend(figure: go.Figure) -> None:
    """Plotly takes a legend's rows out of the plot. Not knowing the page's width, assume a phone's."""
    rows = 0.0
    for number, trace in enumerate(figure.data):
        trace.legendgroup = str(number)
        rows += 1 / max(1, _LEGEND_PX // (_SYMBOL_PX + _LETTER_PX * len(trace.name or "")))
    figure.layout.height += _ROW_PX * max(0, ceil(rows) - _ROWS_THAT_FIT)


def show(figure: go.Figure, key: str, on_select: Callable[[], None] | None = None) -> None:
    _make_room_for_legend(figure)
    config = {"displayModeBar": False}
    if on_select:
        # Streamlit reports clicks only while a drag would pan, which would show no new data.
        figure.update_xaxes(fixedrange=True).update_yaxes(fixedrange=True)
        st.plotly_chart(figure, key=key, config=config, on_select=on_select, selection_mode="points")
    else:
        st.plotly_chart(figure, key=key, config=config)
