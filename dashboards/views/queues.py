"""Who waits, who is turned away, and who is in whose way."""

from functools import partial

import streamlit as st

from core import wording
from core.api_client import Json
from dashboards import palette, sections, timeline, ui, words
from dashboards.view import View, current_view
from dashboards.views import backend_load

_GROUPINGS = ("priority", "request_class", "tenant")
_FATES = {
    "late_share": ("Late", palette.ORANGE, "late"),
    "rejected_share": ("Rejected", palette.RED, "shed"),
    "failed_share": ("Failed or cancelled", palette.GREY, "lost"),
    # Last and pale, so that the misses stand out along the axis.
    "on_time_share": ("On time", palette.PALE_BLUE, "on_time"),
}
_PREEMPTIONS = timeline.Quantity(
    "Preemptions",
    lambda figures: figures["preemptions"],
    lambda figures: f"{words.count(figures['preemptions'])} in {words.requests(figures['requests'])}",
    is_count=True,
    listing="e2e",
)


def render() -> None:
    view = current_view()
    parts = {
        "By priority": lambda: _by_priority(view),
        "Batch against interactive": lambda: _by_class(view),
        "Deadlines and cost": lambda: _deadlines(view),
        "Starvation": lambda: _starvation(view),
        "Live load and quotas": backend_load.render,
    }
    sections.tabs(parts, "queues")


def _by_priority(view: View) -> None:
    chart = view.chart(by="priority", measures="queue_wait", over_time=True)
    if not sections.has_requests(view, chart):
        return
    if sections.is_unset(chart):
        ui.notice(
            "None of these requests has a priority. Set tailmark.priority on their spans to tell them apart."
        )
    ui.heading("Queue wait", timeline.basis(chart, "queue_wait"))
    timeline.percentiles_by_group(view, chart, "queue_wait", "p95", "wait")
    left, right = st.columns(2, gap="medium")
    with left:
        ui.heading(
            "Errors",
            "The share of requests that failed, leaving out callers’ own errors and cancellations.",
        )
        timeline.draw(view, chart, timeline.by_group(chart, timeline.ERROR_RATE), "errors")
    with right:
        ui.heading("Preemptions", timeline.basis(chart))
        if chart["total"]["figures"]["preemptions"] is None:
            timeline.explain_missing(view, "a count of preemptions", "tailmark.preemptions")
        else:
            timeline.draw(view, chart, timeline.by_group(chart, _PREEMPTIONS), "preemptions", stacked=True)
    sections.group_table(
        chart,
        "Priority",
        lambda group: {
            "Requests": words.count(group["figures"]["requests"]),
            **sections.percentile_cells(
                group["figures"], "queue_wait", chart["exact"], ("p50", "p95", "p99"), "Wait"
            ),
            **sections.error_cells(group["figures"]),
            "Preempted": words.share(group["figures"]["preempted_share"]),
        },
    )


def _by_class(view: View) -> None:
    senders = view.ask("/charts/figures", by="request_class,tenant,feature", measures="ttft")
    chart = view.chart(by="request_class", measures="ttft", over_time=True)
    if not sections.has_requests(view, chart):
        return
    if sections.is_unset(chart):
        ui.missing("a class, such as interactive or batch", "tailmark.request_class")
        return
    ui.heading("Volume by class", timeline.basis(chart))
    timeline.draw(view, chart, timeline.by_group(chart, timeline.TRAFFIC), "volume", stacked=True)
    ui.heading(
        "Time to first token by class",
        f"{timeline.basis(chart, 'ttft')} If it rises with the batch volume above, batch work is in the way.",
    )
    timeline.percentiles_by_group(view, chart, "ttft", "p99", "classes")
    ui.heading("Whose it is", "The busiest senders of each class.")
    sections.group_table(
        senders.result(),
        "Class / tenant / feature",
        lambda group: {
            "Requests": words.count(group["figures"]["requests"]),
            "Share": words.share(group["share"]),
            "Output tokens": words.count(group["figures"]["output_tokens"]),
        },
    )


def _fate(name: str, figures: Json) -> float | None:
    return figures["deadlines"][name] if figures["deadlines"] else None


def _deadlines(view: View) -> None:
    chart = view.get("/charts/figures", over_time=True)
    if not sections.has_requests(view, chart):
        return
    if not chart["total"]["figures"]["deadlines"]:
        ui.missing("a deadline", "tailmark.deadline_ms")
        return
    ui.heading(
        "On time, late and rejected",
        f"Of the requests with a deadline, so shedding load cannot pass for punctuality. "
        f"{timeline.basis(chart)}",
    )
    lines = [
        timeline.Line(
            label,
            colour,
            chart["total"]["points"],
            timeline.share("Share (%)", partial(_fate, name), listing),
        )
        for name, (label, colour, listing) in _FATES.items()
    ]
    timeline.draw(view, chart, lines, "fates", stacked=True)
    by = sections.split(_GROUPINGS, "group")
    sections.group_table(view.get("/charts/figures", by=by, groups=20), words.field(by), _deadline_cells)
    if chart["total"]["figures"]["deadlines"]["costed"]:
        ui.note(
            "The cost of all requests with a deadline, late ones included, over those that were on time, "
            "in the unit of tailmark.cost."
        )
    else:
        ui.note("Set tailmark.cost on the spans to see the cost of each on-time completion.")


def _deadline_cells(group: Json) -> dict[str, str]:
    deadlines = group["figures"]["deadlines"] or {}
    return {
        "With a deadline": words.count(deadlines.get("counted", 0)),
        **{label: words.share(deadlines.get(name)) for name, (label, _, _) in reversed(_FATES.items())},
        "Cost per on-time completion": words.number(deadlines.get("cost_per_on_time")),
        "With a cost": words.count(deadlines.get("costed", 0)),
    }


def _starvation(view: View) -> None:
    by = sections.split(_GROUPINGS, "group")
    asked = view.ask("/charts/starvation", by=by)
    chart = view.chart(by=by, measures="queue_wait", over_time=True)
    if not sections.has_requests(view, chart):
        return
    if sections.is_unset(chart):
        ui.missing(f"a {words.field(by).lower()}", f"tailmark.{by}")
        return
    found = asked.result()
    ui.heading(
        "Starved",
        f"A group is starved in an interval of {words.span(found['step_s'])} if its P95 queue wait is above "
        f"{words.milliseconds(found['wait_ms'])}, or if over {words.share(found['unserved_share'])} of its "
        f"requests are rejected or time out. It takes {found['min_requests']} requests to judge an interval.",
    )
    if found["unjudged"]:
        names = wording.listed([words.group(group) for group in found["unjudged"]])
        ui.notice(f"Too few requests with a queue wait to judge: {names}. These may be starved.", "warn")
    elif not found["groups"]:
        ui.notice("No group was starved in this range.")
    about = "" if found["exact"] else "≈ "
    ui.table(
        [
            {
                words.field(by): words.group(group),
                "Intervals starved": f"{group['intervals']} of {group['intervals_with_requests']}",
                "Requests in them": words.count(group["requests"]),
                "Worst P95 wait": about * bool(group["worst_wait_ms"])
                + words.milliseconds(group["worst_wait_ms"]),
                "Worst share unserved": words.share(group["worst_unserved_share"]),
                "First": words.moment(group["first_at"], view.zone),
                "Last": words.moment(group["last_at"], view.zone),
            }
            for group in found["groups"]
        ]
    )
    ui.heading("Queue wait", timeline.basis(chart, "queue_wait"))
    timeline.percentiles_by_group(view, chart, "queue_wait", "p95", "starved")
