"""Would priorities, another router or more replicas have kept the promise?"""

import plotly.graph_objects as go
import streamlit as st

from core.api_client import Json
from dashboards import palette, plots, promises, sections, slow, ui, url, words
from dashboards.view import View, current_view
from dashboards.views import planning_size

_STRETCHES = {"worst": "The worst recent hours", "range": "The range in view"}
_BREAKDOWNS = {
    "priority": "Priority",
    "request_class": "Class",
    "tenant": "Tenant",
    "deadline": "Deadline",
    "prompt_size": "Prompt size",
}
_DOT = {"color": palette.BLUE, "size": 10}
# A ring, so that it hides no dot at the same place.
_MARKERS = {
    "overall": _DOT,
    "urgent": _DOT,
    "others": {"color": palette.ORANGE, "size": 15, "symbol": "circle-open", "line": {"width": 2}},
}
_MEASURES = {"ttft_ms": "time to first token", "e2e_ms": "end-to-end time", "queue_wait_ms": "queue wait"}


def render() -> None:
    view = current_view()
    ui.note("Everything on this page is an estimate.")
    parts = {"Routing": lambda: _routing(view), "Replicas and cost": lambda: planning_size.render(view)}
    sections.tabs(parts, "planning")


def _routing(view: View) -> None:
    stretch = sections.choice("Replay", _STRETCHES, "replay")
    question = _question()
    params = view.params if stretch == "range" else {"where": view.where}
    plan = slow.answer(
        "routing",
        view.identity(question, stretch),
        st.button("Replay", type="primary"),
        lambda: view.api.post("/plans/routing", question, params),
        "Replaying the requests under each policy",
    )
    if plan:
        _show(view, plan, question.get("replicas"))


def _question() -> Json:
    # Open if a link has set any, so that nothing unseen shapes the replay.
    is_set = bool(url.parameters().keys() - {*url.SHARED, "planning", "replay"})
    with st.expander("Policies, replicas and stress", is_set):
        text, number = sections.text_field, sections.number_field
        policies = text(
            st.container(), "Policy", "policy", "All that could matter, or: priority, fair+least-loaded"
        )
        left, middle, right = st.columns(3)
        question: Json = {
            "policies": [name for name in policies.split(",") if name.strip()],
            "replicas": number(left, "Replicas", "replicas", 1, placeholder="As today"),
            "replica_cost": number(middle, "Cost of a replica-hour", "replica_cost"),
            "deadline": text(right, "Deadline", "deadline", "Where none was recorded, such as 20s"),
            "prediction_error": number(
                left, "Prediction error", "prediction_error", 0.0, 2.0, step=0.1, placeholder="0.3"
            ),
            "stale": text(middle, "Age of the router’s queue information", "stale", "5s"),
            "burst": text(right, "Burst", "burst", "3x10m"),
            "contracts": list(filter(None, [text(left, "Contract", "contract", "The busiest").strip()])),
        }
        if urgent := text(middle, "Urgent", "urgent", "A priority, such as P0").strip():
            question["urgent"] = {"priority": [urgent]}
    return {name: value for name, value in question.items() if value}


def _show(view: View, plan: Json, replicas: int | None) -> None:
    recommendation, period = plan["recommendation"], plan["period"]
    since, until = (words.moment(period[edge], view.zone) for edge in ("start", "end"))
    route = f" of the route {plan['route']}" if plan["route"] else ""
    requests = f"{words.count(plan['requests'])} requests{route}"
    ui.heading("Recommendation", f"From a replay of {requests}, {since} to {until}.")
    ui.notice(recommendation["headline"], "warn" if plan["fidelity"]["close"] is False else "good")
    for reason in recommendation["reasons"]:
        ui.note(words.without_flags(reason))

    def named(result: Json) -> str:
        name: str = result["policy"] + " (today)" * (result["label"] == "today")
        return f"{name}, with {replicas} replicas" if replicas else name

    results = {named(result): result for result in plan["policies"]}
    if (capacity := plan["capacity"]) and capacity["replicas"] > capacity["replicas_now"]:
        results[f"{capacity['replicas']} replicas"] = capacity["result"]
    ui.heading("Policies", "Each is written whole, as a route takes it, and replayed on the same requests.")
    plots.show(_first_token_figure(results), "planning-first-token")
    ui.table([_policy_row(name, result) for name, result in results.items()])
    _details(
        results,
        next(named(each) for each in plan["policies"] if each["policy"] == recommendation["policy"]),
    )
    _basis(plan)


def _first_token_figure(results: dict[str, Json]) -> go.Figure:
    split = all(result["urgent"] and result["others"] for result in results.values())
    groups = {"Urgent requests": "urgent", "The others": "others"} if split else {"All requests": "overall"}
    figure = plots.plain_figure("P99 time to first token (ms)", "", height=120 + 24 * len(results))
    for title, group in groups.items():
        times = [result[group]["ttft_ms"]["p99"] for result in results.values()]
        figure.add_scatter(x=times, y=list(results), name=title, mode="markers", marker=_MARKERS[group])
    plots.use_log_scale(figure, "x")
    figure.update_xaxes(showgrid=True).update_yaxes(type="category", autorange="reversed")
    return figure


def _policy_row(name: str, result: Json) -> dict[str, ui.Cell]:
    statuses = [verdict["status"] for verdict in result["contracts"]]
    breached, overall = statuses.count("breached"), result["overall"]
    kept: ui.Cell = ui.Badge("All met", "good") if statuses else words.UNKNOWN
    if unjudged := statuses.count("no_data"):
        kept = ui.Badge(f"{unjudged} without data")
    return {
        "Policy": name,
        "Objectives": ui.Badge(f"{breached} breached", "bad") if breached else kept,
        "Urgent on time": words.share(result["urgent"] and result["urgent"]["on_time"]),
        **_figure_cells(overall),
        "Answers/s": words.number(overall["answered_per_s"]),
        "Fairness": words.number(result["fairness"]),
        "Extra compute": words.share(result["extra_compute"] or None),
    }


def _figure_cells(figures: Json) -> dict[str, ui.Cell]:
    return {
        "On time": words.share(figures["on_time"]),
        "Missed": words.share(figures["missed"]),
        "Rejected": words.share(figures["rejected"]),
        "P95 TTFT": words.milliseconds(figures["ttft_ms"]["p95"]),
        "P99 TTFT": words.milliseconds(figures["ttft_ms"]["p99"]),
        "P95 queue": words.milliseconds(figures["queue_wait_ms"]["p95"]),
        "Cost of one on time": words.number(figures["cost_per_on_time"]),
    }


def _details(results: dict[str, Json], advised: str) -> None:
    ui.heading("Who gains and who pays")
    left, right = st.columns(2)
    name = left.selectbox("Policy", list(results), list(results).index(advised))
    by = right.selectbox("By", list(_BREAKDOWNS), format_func=_BREAKDOWNS.__getitem__, key="planning-by")
    ui.table(
        [
            {_BREAKDOWNS[by]: group, "Requests": words.count(figures["requests"]), **_figure_cells(figures)}
            for group, figures in results[name]["by"][by].items()
        ]
    )
    tones: dict[str, ui.Tone] = {"met": "good", "breached": "bad", "no_data": "plain"}
    ui.table(
        [
            {
                "Contract": verdict["contract"],
                "Objective": verdict["objective"],
                "Verdict": ui.Badge(verdict["status"].replace("_", " "), tones[verdict["status"]]),
                "Attainment": promises.percent(verdict["attainment"]),
                "Target": f"{verdict['target']:g}%",
            }
            for verdict in results[name]["contracts"]
        ],
        text_columns=3,
    )


def _basis(plan: Json) -> None:
    badges = {
        True: ui.Badge("Close to the record", "good"),
        False: ui.Badge("Far from the record: take the results as hints", "bad"),
        None: ui.Badge("The record has no durations to check against", "warn"),
    }
    fidelity = plan["fidelity"]
    ui.heading(
        "How far to trust it", "A replay of today’s set-up, beside the record.", badges[fidelity["close"]]
    )
    ui.table([_gap_row(gap) for gap in fidelity["gaps"]])
    ui.table(
        [
            {
                "Pool": pool["name"],
                "Replicas": words.count(pool["replicas"]),
                "Slots each": words.count(pool["slots"]),
                "Prefill, tok/s": words.number(pool["prefill_tps"]),
                "Decode alone, tok/s": words.number(pool["decode_tps"]),
                "Decode when full, tok/s": words.number(pool["decode_tps_full"]),
            }
            for pool in plan["pools"]
        ]
    )
    for note in plan["notes"]:
        ui.note(words.without_flags(note))


def _gap_row(gap: Json) -> dict[str, ui.Cell]:
    measure, _, level = gap["figure"].partition(".")
    show = words.milliseconds if level else words.share
    error = (
        words.UNKNOWN if gap["error"] is None else f"{gap['error'] * 100:+.1f}{'%' if level else ' points'}"
    )
    return {
        "Figure": f"{level.upper()} {_MEASURES[measure]}"
        if level
        else measure.replace("_", " ").capitalize(),
        "Recorded": show(gap["recorded"]),
        "Replayed": show(gap["replayed"]),
        "Error": ui.Badge(error, "good" if gap["close"] else "warn"),
    }
