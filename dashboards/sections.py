"""Sections that several pages share."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import httpx2
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from core import wording
from core.api_client import Json
from core.request import BAD_OUTCOMES, LABELS, Outcome
from dashboards import timeline, ui, url, words
from dashboards.view import View

_NOT_COUNTED = "Not counted"
# That a number field can hold.
_LARGEST = 2**53 - 1
_FIRST_SPAN = """\
export OTEL_EXPORTER_OTLP_ENDPOINT={url}
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"""
_BY_HAND = """\
now=$(date +%s); id=$(openssl rand -hex 16)
curl {url}/v1/traces -H 'Content-Type: application/json'{token} -d '{{"resourceSpans": [{{
  "resource": {{"attributes": [{{"key": "service.name", "value": {{"stringValue": "first-try"}}}}]}},
  "scopeSpans": [{{"spans": [{{"name": "chat", "traceId": "'$id'", "spanId": "0000000000000001",
    "startTimeUnixNano": "'$((now - 2))'000000000", "endTimeUnixNano": "'$now'000000000",
    "attributes": [{{"key": "tailmark.ttft_ms", "value": {{"doubleValue": 420}}}}]}}]}}]}}]}}'"""


def tabs(parts: Mapping[str, Callable[[], None]], key: str) -> None:
    """Only the open tab is drawn, and the URL names it."""
    chosen = url.option(key, {title: title for title in parts})
    for tab, draw in zip(st.tabs(list(parts), **url.bound(key, chosen)), parts.values(), strict=True):
        if tab.open:
            with tab, ui.explained():
                draw()


def choice(label: str, options: Mapping[str, str], key: str) -> str:
    """One of a few fixed options, the first by default, kept in the URL."""
    chosen = url.option(key, options)
    st.segmented_control(
        label, list(options), format_func=options.__getitem__, required=True, **url.bound(key, chosen)
    )
    return chosen


def split(first: Sequence[str], key: str, *, or_none: bool = False) -> str:
    """Any field to split by, kept in the URL. Empty for none."""
    options = {name: words.field(name) for name in (*first, *LABELS)} | (
        {"none": "Nothing"} if or_none else {}
    )
    chosen = url.option(key, options)
    st.selectbox(
        "Split by", list(options), format_func=options.__getitem__, width=200, **url.bound(key, chosen)
    )
    return "" if chosen == "none" else chosen


def text_field(place: DeltaGenerator, label: str, key: str, placeholder: str | None = None) -> str:
    """Kept in the URL."""
    return place.text_input(label, placeholder=placeholder, **url.bound(key, url.text(key))) or ""


def number_field(
    place: DeltaGenerator, label: str, key: str, least: float = 0.0, most: float | None = None, **options: Any
) -> float | None:
    """Kept in the URL, and whole if `least` is. It is empty if the URL has no number that it could hold."""
    try:
        written = type(least)(url.text(key))
        number = written if least <= written <= (most or _LARGEST) else None
    except ValueError:
        number = None
    bound = url.bound(key, number, lambda typed: {key: None if typed is None else str(typed)})
    place.number_input(label, least, most, None, **options, **bound)
    return number


def has_requests(view: View, chart: Json) -> bool:
    """Shows the chart's warnings or, if it is empty, why that is."""
    for warning in chart["warnings"]:
        ui.notice(warning, "warn")
    if not chart["total"]["figures"]["requests"]:
        explain_emptiness(view)
    return bool(chart["total"]["figures"]["requests"])


def explain_emptiness(view: View) -> None:
    latest = view.api.get("/charts/latest", {"where": view.where})
    if latest["any_ignored"]:
        ui.notice(
            "Spans have arrived, but none is about a call to a model. The Sources page lists them.", "warn"
        )
    if not latest["any_stored"]:
        _first_span(view, _as_the_visitor_reaches(latest["collector_url"]))
    elif latest["ended_at"] is None:
        if view.filters:
            ui.notice("No stored request matches these filters.")
            st.button("Clear the filters", on_click=url.change, args=(dict.fromkeys(view.filters),))
        else:
            ui.notice("Only probes are stored, and they stay out of traffic figures.")
            st.button("Show the probes", on_click=url.change, args=({"layer": "probe"},))
    else:
        ui.notice(
            f"None in this range. The latest request ended {words.moment(latest['ended_at'], view.zone)}."
        )
        end = datetime.fromisoformat(latest["ended_at"]) + timedelta(minutes=1)
        day = {"from": words.instant(end - timedelta(days=1)), "to": words.instant(end)}
        st.button("Show its last 24 hours", on_click=url.change, args=(day,))


def _as_the_visitor_reaches(collector_url: str) -> str:
    """The pages reach the collector on their own machine, which the visitor knows by another name."""
    collector = httpx2.URL(collector_url)
    return str(collector.copy_with(host=httpx2.URL(st.context.url or collector).host))


def _first_span(view: View, url: str) -> None:
    token = ' -H "Authorization: Bearer $INGEST_TOKEN"' if view.api.token else ""
    with st.container(border=True):
        ui.heading("No requests yet", "Send the first span in any of these ways, and then reload this page.")
        st.markdown("**From vLLM, LiteLLM or an application with OpenTelemetry:** point its exporter here.")
        st.code(_FIRST_SPAN.format(url=url), language="bash")
        ui.note("Behind a proxy or a port mapping, use the address that leads to that port.")
        st.markdown("**By hand,** to try it out:")
        st.code(_BY_HAND.format(url=url, token=token), language="bash")
        st.markdown("**From files** of past requests, or with simulated traffic:")
        st.code("tailmark import requests.csv\ntailmark demo", language="bash")


def is_unset(chart: Json) -> bool:
    """Whether no request has the field that the chart is grouped by."""
    return not any(set(group["key"].values()) - {None, "unset"} for group in chart["groups"])


def percentile_cells(figures: Json, measure: str, exact: bool, levels: Sequence[str], name: str = "") -> Json:
    cells = {
        f"{name} {level.upper()}".strip(): words.percentile(figures, measure, level, exact)
        for level in levels
    }
    return cells | {
        f"{name} count".strip() if name else "Count": words.count(figures["measures"][measure]["count"])
    }


def _not_counted(figures: Json) -> dict[str, int]:
    """By outcome, the requests that an error rate leaves out."""
    return {
        name: number
        for name, number in figures["outcomes"].items()
        if name not in (Outcome.OK, *BAD_OUTCOMES)
    }


def error_cells(figures: Json) -> dict[str, str]:
    return {
        "Errors": words.count(figures["errors"]),
        _NOT_COUNTED: words.count(sum(_not_counted(figures).values())),
        "Error rate": words.share(figures["error_rate"]),
    }


def route_cells(exact: bool, group: Json) -> dict[str, str]:
    figures = group["figures"]
    return {
        "Requests": words.count(figures["requests"]),
        "Share": words.share(group["share"]),
        **error_cells(figures),
        **percentile_cells(figures, "ttft", exact, ("p50", "p99"), "TTFT"),
        "Cost per success": words.number(figures["cost_per_ok"]),
    }


def group_table(chart: Json, heading: str, cells: Callable[[Json], Mapping[str, ui.Cell]]) -> None:
    """A row for each group, and one for the total. `cells` is given a group."""
    rows = [{heading: words.group(group), **cells(group)} for group in timeline.in_order(chart)]
    if len(rows) != 1:
        rows.append({heading: "All", **cells(chart["total"])})
    ui.table(rows)
    if _NOT_COUNTED in rows[0] and (others := _not_counted(chart["total"]["figures"])):
        kinds = wording.listed(f"{name.replace('_', ' ')} ({number:,})" for name, number in others.items())
        ui.note(f"The error rate is of those that succeeded or failed. Not counted: {kinds}.")
