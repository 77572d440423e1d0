"""Are we all right?"""

from collections import Counter
from functools import partial

import streamlit as st

from core.api_client import Json
from dashboards import palette, promises, sections, timeline, ui, url, words
from dashboards.view import View, current_view
from dashboards.views.alert_cards import show_trouble

_ALERTS_SHOWN = 3
_PROMISES_SHOWN = 12


def render() -> None:
    view = current_view()
    chart = view.ask("/charts/figures", by="priority", measures="ttft", over_time=True)
    comparison = view.ask("/charts/comparison")
    standings = view.ask("/charts/standings")
    with ui.explained():
        show_trouble(view, view.api.get("/alerts"), _ALERTS_SHOWN, partial(url.go_to, "alerts", {}))
    has_requests = False
    with ui.explained():
        if has_requests := sections.has_requests(view, chart.result()):
            _headlines(view, comparison.result())
    with ui.explained():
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
    _objectives(ready)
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


def _objectives(standings: list[Json]) -> None:
    """The worst first. A long list folds its end away, but never a breach."""
    found = [(*pair, each["contract"]) for each in standings for pair in promises.with_terms(each["report"])]
    found.sort(key=lambda each: promises.rank(each[0]))
    rows, states = [_row(*each) for each in found], [result["state"] for result, _, _ in found]
    shown = max(_PROMISES_SHOWN, states.count("breached"))
    ui.table(rows[:shown], text_columns=4)
    if folded := Counter(states[shown:]):
        kinds = ", ".join(f"{number:,} {promises.STATES[state].text}" for state, number in folded.items())
        with st.expander(f"{folded.total():,} more: {kinds}"):
            ui.table(rows[shown:], text_columns=4)


def _row(result: Json, terms: Json, contract: str) -> dict[str, ui.Cell]:
    return {
        "State": promises.STATES[result["state"]],
        "Contract": contract,
        "Objective": result["name"],
        "Promise": promises.promise(terms),
        "Attained": promises.percent(result["after"]["attainment"]),
        "At worst": promises.at_worst(result),
        "Requests counted": words.count(result["after"]["counted"]),
        "Budget left": promises.budget_left(result["budget"]),
    }
