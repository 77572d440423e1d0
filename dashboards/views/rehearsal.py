"""What a new threshold would have done."""

from dataclasses import replace

import streamlit as st

from core.api_client import Json
from core.wording import count
from dashboards import palette, sections, slow, timeline, ui, words
from dashboards.view import View
from dashboards.views.alert_cards import episode_table

_REHEARSED = {**words.MEASURES, "error_rate": "Error rate", "cache_hit_rate": "Cache hit rate"}
_EXAMPLE_LIMITS = {"tps": "20", "error_rate": "5%", "cache_hit_rate": "20%", "e2e": "30s"}


def render(view: View) -> None:
    ui.note(
        "Runs a rule over the range and filters in view, as the pager would have. Nothing is sent or saved."
    )
    rule = _rule(view, sections.choice("Measure", _REHEARSED, "rehearse"))

    def replay(**changes: int) -> Json:
        found: Json = view.api.post(
            "/alerts/replay", {"from": view.start, "to": view.end, "rule": rule | changes}
        )
        return found

    def rehearse() -> tuple[Json, int]:
        found = replay()
        return found, 0 if found["pages"] else replay(min_requests=1, min_bad=1)["pages"]

    is_asked = st.button("Rehearse", type="primary")
    if not (answer := slow.answer("rehearsal", view.identity(rule), is_asked, rehearse, "Rehearsing")):
        return
    found, held_back = answer
    ui.heading(f"It would have paged {count(found['pages'], 'time')}")
    if held_back:
        ui.notice(
            "The limit was passed, but by too few requests. With both minimums at 1, it would have paged "
            f"{count(held_back, 'time')}.",
            "warn",
        )
    _rehearsal_chart(view, rule, found["episodes"])
    episode_table(view, found["episodes"], sent=False)


def _rule(view: View, measure: str) -> Json:
    rule: Json = {"name": "rehearsal", "measure": measure, "match": view.filters}
    with st.container(horizontal=True):
        if measure in words.MEASURES:
            rule["percentile"] = st.text_input("Percentile", "50" if measure == "tps" else "99")
        side = "below" if measure in ("tps", "cache_hit_rate") else "above"
        rule[side] = st.text_input(side.capitalize(), _EXAMPLE_LIMITS.get(measure, "2s"))
        rule["window"] = st.text_input("Window", "1m")
        rule["for"] = st.text_input("For", "5m")
        rule["min_requests"] = st.number_input("Minimum requests", 1, value=10)
        rule["min_bad"] = st.number_input("Minimum bad requests", 0, value=3)
    return rule


def _rehearsal_chart(view: View, rule: Json, episodes: list[Json]) -> None:
    measure = rule["measure"] if rule["measure"] in words.MEASURES else None
    chart = view.get("/charts/figures", measures=measure, over_time=True)
    if not sections.has_requests(view, chart):
        return
    figures = chart["total"]["figures"]
    if not (figures["measures"][measure]["count"] if measure else figures[rule["measure"]] is not None):
        ui.notice("None of these requests has that measure, so the rule had nothing to judge.", "warn")
        return
    shades = [
        {"kind": "incident", "start": each["fired_at"], "end": each["resolved_at"] or view.end}
        for each in episodes
    ]
    shaded = replace(view, context=view.context | {"shades": shades})
    ui.note(
        f"A red strip above the chart marks when it would have been firing. {timeline.basis(chart, measure)}"
    )
    if measure:
        timeline.all_percentiles(shaded, chart, measure, "rehearsal")
    else:
        name = _REHEARSED[rule["measure"]]
        quantity = timeline.share(f"{name} (%)", lambda figures: figures[rule["measure"]])
        timeline.draw(
            shaded,
            chart,
            [timeline.Line(name, palette.BLUE, chart["total"]["points"], quantity)],
            "rehearsal",
        )
