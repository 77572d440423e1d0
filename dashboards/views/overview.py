"""Are we all right?"""

from functools import partial

import streamlit as st

from core.api_client import Json
from dashboards import palette, promises, sections, timeline, ui, words
from dashboards.view import View, current_view
from dashboards.views.alert_cards import show_trouble

_ALERTS_SHOWN = 3


def render() -> None:
    view = current_view()
    chart = view.ask("/charts/figures", by="priority", measures="ttft", over_time=True)
    comparison = view.ask("/charts/comparison")
    standings = view.ask("/charts/standings")
    with ui.explained():
        show_trouble(view, view.api.get("/alerts"), _ALERTS_SHOWN)
    has_requests = False
    with ui.explained():
        if has_requests := sections.has_requests(view, chart.result()):
            _headlines(view, comparison.result())
    with st.container(key="promises"), ui.explained():
        _promises(view, standings.result())
    if has_requests:
        _charts(view, chart.result())


def _change(change: float | None, *, rise_is_bad: bool) -> ui.Cell:
    if not change:
        return ""
    text = f"{abs(change):,.{1 if abs(change) < 0.1 else 0}%}"
    # Against a nearly empty period, the exact figure says nothing.
    text = "over tenfold" if change > 9 else text
    return ui.Trend(
        text, change > 0, "plain" if not rise_is_bad or abs(change) < 0.1 else "bad" if change > 0 else "good"
    )


def _headlines(view: View, comparison: Json) -> None:
    now, before, changes = comparison["current"], comparison["previous"], comparison["changes"]
    tiles = [
        ui.Metric(
            "Requests",
            words.count(now["requests"]),
            _change(changes["requests"], rise_is_bad=False),
            f"{words.count(before['requests'])} in the period before",
        ),
        ui.Metric(
            "Error rate",
            words.share(now["error_rate"]),
            _change(changes["error_rate"], rise_is_bad=True),
            f"{words.count(now['errors'])} failed · {words.share(before['error_rate'])} before",
        ),
    ]
    for measure in ("ttft", "e2e"):
        shown, earlier = (
            words.percentile(each, measure, "p99", comparison["exact"]) for each in (now, before)
        )
        tiles.append(
            ui.Metric(
                f"P99 {words.MEASURES[measure].lower()}",
                shown,
                _change(changes[f"{measure}_p99"], rise_is_bad=True),
                f"Of {words.count(now['measures'][measure]['count'])} · {earlier} before",
            )
        )
    ui.tiles(tiles)


def _charts(view: View, chart: Json) -> None:
    wide, narrow = st.columns([3, 2], gap="medium")
    with wide:
        ui.heading("Time to first token", f"{timeline.basis(chart, 'ttft')} Click one for its requests.")
        timeline.percentiles_by_group(view, chart, "ttft", "p99", "ttft", height=410)
    with narrow:
        ui.heading("Traffic and errors", timeline.basis(chart))
        draw = partial(timeline.draw, view, chart, height=196)
        draw(timeline.by_group(chart, timeline.TRAFFIC), "traffic", stacked=True, axis="Requests/min")
        errors = timeline.Line("Error rate", palette.RED, chart["total"]["points"], timeline.ERROR_RATE)
        draw([errors], "errors", axis="Errors (%)")


def _promises(view: View, answer: Json) -> None:
    standings = answer["standings"]
    ready = [standing for standing in standings if standing["report"]]
    oldest = min(ready, key=lambda standing: standing["computed_at"], default=None)
    as_of = f", {promises.as_of(view, oldest)}" if oldest else ""
    ui.heading("Promises", f"This month so far, whatever the range{as_of}." if standings else "")
    if not standings:
        ui.notice(promises.NO_CONTRACTS)
    ui.table([row for standing in ready for row in _rows(standing)], text_columns=4)
    for standing in standings:
        if not standing["report"]:
            cause = standing["error"] or "still being computed"
            ui.notice(f"{standing['contract']}: {cause}", "bad" if standing["error"] else "plain")
        elif standing["report"]["doubts"]:
            ui.note(f"{standing['contract']}: {' '.join(standing['report']['doubts'])}")
    if answer["contracts_left_out"]:
        ui.note(
            f"{answer['contracts_left_out']:,} more contracts are not shown. Filter by tenant to see them."
        )
    promises.redraw_when_ready(standings, lambda: view.get("/charts/standings"))


def _rows(standing: Json) -> list[dict[str, ui.Cell]]:
    return [
        {
            "State": promises.STATES[result["state"]],
            "Contract": standing["contract"],
            "Objective": result["name"],
            "Promise": promises.promise(terms),
            "Attained": promises.percent(result["after"]["attainment"]),
            "At worst": promises.at_worst(result),
            "Requests counted": words.count(result["after"]["counted"]),
            "Budget left": promises.budget_left(result["budget"]),
        }
        for result, terms in promises.with_terms(standing["report"])
    ]
