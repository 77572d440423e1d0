"""What the gateway is doing, whom it turned away, what its retries cost, and how well it predicts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from core.api_client import Json
from dashboards import palette, sections, timeline, ui, words
from dashboards.view import View, current_view
from dashboards.views import cache, gateway_now

_NO_CACHE = (
    "None of these requests has a cache result. That takes a backend that reports cached tokens, "
    "or a route with a cache key."
)
_CAUSES = {
    "queue_full": "The queue was full",
    "queue_timeout": "No slot came free in time",
    "deadline_unreachable": "Its deadline could not be met",
    "deadline_exceeded": "Its deadline passed",
    "total_timeout": "The route’s time was up",
    "no_capacity": "Every backend refused for lack of capacity",
    "no_backend": "No backend takes such requests",
    "backend_failed": "Every attempt failed",
    "backend_timeout": "No backend answered in time",
    "stream_broken": "The stream broke after its first content",
    "rate_limit_exceeded": "Its key was over a limit a minute",
    "concurrency_limit_exceeded": "Its key had too many in flight",
    "model_not_found": "No route has its model",
    "shutting_down": "The gateway was stopping",
}
_KINDS = {
    "retried": ("Retried", palette.ORANGE),
    "hedged": ("Hedged", palette.BLUE),
    "fell_back": ("Went to a later tier", palette.PINK),
}
_FATES = {
    "cut_off": ("Cut off", palette.RED),
    "later": ("Later", palette.ORANGE),
    "sooner": ("Sooner", palette.GREEN),
    # Last and pale, so that the misses stand out along the axis.
    "as_predicted": ("As predicted", palette.PALE_BLUE),
}
_REQUESTS = timeline.Quantity(
    "Requests",
    lambda figures: figures["requests"],
    lambda figures: words.requests(figures["requests"]),
    is_count=True,
)


def render() -> None:
    view = current_view()
    recorded: dict[str, Callable[[View], None]] = {
        "Refusals": _refusals,
        "Retries, tiers and hedges": _extra_work,
        "Cache": partial(cache.render, if_none=_NO_CACHE),
        "Predictions": _predictions,
    }
    parts = {title: partial(_of_gateways, view, draw) for title, draw in recorded.items()}
    sections.tabs({"Now": partial(gateway_now.render, view), **parts}, "gateway")


def _of_gateways(view: View, draw: Callable[[View], None]) -> None:
    """Draws a part for those of the requests in view that went through a gateway."""
    if "gateway" not in view.filters.get("layer", ["gateway"]):
        ui.notice("The filter by layer leaves out the gateway’s requests.")
        return
    narrowed = replace(view, filters=view.filters | {"layer": ["gateway"]})
    if narrowed.get("/charts/figures")["total"]["figures"]["requests"]:
        draw(narrowed)
    elif sections.has_requests(view, view.get("/charts/figures")):
        ui.notice("None of these requests went through a gateway.")


def _refusals(view: View) -> None:
    chart = view.get("/charts/figures", by="error_type", over_time=True, groups=50)
    causes = [group for group in chart["groups"] if group["other"] or group["key"]["error_type"]]
    ui.heading(
        "Refused and failed, by cause",
        f"Of {words.requests(chart['total']['figures']['requests'])}. {timeline.basis(chart)}",
    )
    if causes:
        lines = timeline.by_group(chart | {"groups": causes}, _REQUESTS)
        timeline.draw(view, chart, lines, "causes", stacked=True)
        ui.table([_cause_row(group) for group in causes], text_columns=1)
    unexplained = next((each["figures"]["errors"] for each in chart["groups"] if each not in causes), 0)
    if unexplained:
        ui.notice(f"{words.requests(unexplained)} failed with no cause on record.", "warn")
    elif not causes:
        ui.notice("The gateway refused none of these requests, and none failed.")


def _cause_row(group: Json) -> dict[str, str]:
    figures, cause = group["figures"], words.group(group)
    return {
        "Cause": cause,
        "Requests": words.count(figures["requests"]),
        "Share of all": words.share(group["share"]),
        "Outcome": ", ".join(figures["outcomes"]),
        "Meaning": _CAUSES.get(cause, ""),
    }


def _shares(
    points: list[Json | None], named: dict[str, tuple[str, str]], read: Callable[[str, Json], float]
) -> list[timeline.Line]:
    """Each name is also that of a list on the Requests page."""
    return [
        timeline.Line(label, colour, points, timeline.share("Share (%)", partial(read, name), name))
        for name, (label, colour) in named.items()
    ]


def _extra_work(view: View) -> None:
    tiers = view.ask("/charts/figures", by="fallback_tier", measures="ttft")
    chart = view.get("/charts/extra-work")
    ui.heading(
        "Retries, hedges and fallbacks",
        f"A request counts once, however many attempts it had. {timeline.basis(chart)}",
    )
    lines = _shares(chart["points"], _KINDS, lambda kind, point: point["kinds"][kind]["share"])
    timeline.draw(view, chart, lines, "extra")
    ui.heading(
        "What they cost",
        "Wasted time is that of attempts that failed or lost a hedge. A request can be in several rows.",
    )
    titles = {name: label for name, (label, _) in _KINDS.items()} | {"all": "All"}
    ui.table(
        [
            {
                "Kind": titles[kind],
                "Requests": words.count(work["requests"]),
                "Share": words.share(work["share"]),
                "Answered": words.share(work["answered_share"]),
                "Retries": words.count(work["retries"]),
                "Hedged copies": words.count(work["hedged_copies"]),
                "Slot time wasted": words.total_time(work["wasted_ms"]),
                "Cost": words.number(work["cost"]),
            }
            for kind, work in chart["total"]["kinds"].items()
        ]
    )
    by_tier = tiers.result()
    ui.heading(
        "By tier",
        f"{timeline.basis(by_tier, 'ttft')} Tier 0 is the first. A request with no backend has none.",
    )
    sections.group_table(by_tier, "Tier", partial(sections.route_cells, by_tier["exact"]))


def _median(name: str) -> timeline.Quantity:
    return timeline.Quantity(
        "Median (ms)",
        lambda point: point[name]["p50"],
        lambda point: f"{words.milliseconds(point[name]['p50'])}, of {words.requests(point['requests'])}",
    )


def _predictions(view: View) -> None:
    chart = view.get("/charts/predictions")
    total = chart["total"]
    if not total["requests"]:
        ui.notice("None of these requests had a predicted time and was then answered or cut off.")
        return
    ui.heading(
        "Predicted against actual time",
        f"From arrival to the last token, of {words.requests(total['requests'])}. Those that were cut off "
        f"by a deadline, a timeout or an impatient caller count as the slowest. {timeline.basis(chart)}",
    )
    medians = [
        timeline.Line(label, colour, chart["points"], _median(name))
        for name, label, colour in (
            ("predicted_ms", "Predicted", palette.GREY),
            ("actual_ms", "Actual", palette.BLUE),
        )
    ]
    timeline.draw(view, chart, medians, "medians")
    ui.heading("How close they came", "“As predicted” is from 0.8 to 1.25 times the predicted time.")
    fates = _shares(chart["points"], _FATES, lambda fate, point: point["shares"][fate])
    timeline.draw(view, chart, fates, "closeness", stacked=True)
    rows = [(each["replica"] or palette.NOT_SET, each) for each in chart["replicas"] if each["requests"]]
    ui.table(
        [
            {"Backend": name, **_accuracy_cells(each)}
            for name, each in [*sorted(rows, key=lambda row: row[0]), ("All", total)]
        ]
    )
    ui.note(
        f"The error is the actual time less the predicted. Left out: {words.requests(total['left_out'])} "
        "that had a prediction, but were refused, failed or were cancelled early."
    )


def _accuracy_cells(accuracy: Json) -> dict[str, str]:
    return {
        "Requests": words.count(accuracy["requests"]),
        **{label: words.share(accuracy["shares"][name]) for name, (label, _) in reversed(_FATES.items())},
        **{
            f"Error {level.upper()}": "cut off" if error_ms is None else words.milliseconds(error_ms)
            for level, error_ms in accuracy["error_ms"].items()
        },
    }
