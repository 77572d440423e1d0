"""The gateways as they are now: queues, backends and desired replicas. Part of the gateway page."""

import streamlit as st

from core import wording
from core.api_client import Json
from dashboards import palette, ui, words
from dashboards.view import View

_HEALTH = {
    "in": ui.Badge("In", "good"),
    "resting": ui.Badge("Resting", "warn"),
    "out": ui.Badge("Out", "bad"),
    "unknown": ui.Badge("Unknown", "warn"),
}
_EXAMPLE = """\
gateway:
  backends: [{name: gpu, url: "http://gpu:8000/v1", slots: 16}]
  routes: [{name: chat, tiers: [[gpu]]}]"""


def render(view: View) -> None:
    if view.context["caller"]["scope"]:
        ui.notice("The gateways’ live status concerns every tenant. The other tabs show your own requests.")
        return
    status = view.api.get("/gateways", {"where": view.where})
    routes, gateways = view.api.get("/scaling")["routes"], status["gateways"]
    if not gateways and not routes:
        _explain_none(status["gaps"])
        return
    for gap in status["gaps"]:
        ui.notice(gap, "warn")
    ui.note("The range does not apply here, and of the filters only endpoint, priority and replica do.")
    for each in gateways:
        _gateway(view, each)
    shown = {queue["route"] for each in gateways for queue in each["queues"]}
    _replicas(
        {name: route for name, route in routes.items() if name in shown or "endpoint" not in view.filters}
    )


def _explain_none(gaps: list[str]) -> None:
    with st.container(border=True):
        ui.heading("No gateway’s status is known", " ".join(gaps))
        st.markdown(
            "The gateway queues requests by priority, moves them off a backend that fails, and records them. "
            "To run it, add your backends to the configuration and restart the server:"
        )
        st.code(_EXAMPLE, language="yaml")
        ui.note("Callers then use port 4400 as their base URL. On another machine it needs a gateway token.")


def _gateway(view: View, gateway: Json) -> None:
    with st.container(border=True):
        ui.heading(
            f"Queues and backends of {gateway['name']}",
            f"Last reported {words.moment(gateway['reported_at'], view.zone, seconds=True)}.",
            None if gateway["reporting"] else ui.Badge("Silent", "warn"),
        )
        ui.table([_queue_row(queue) for queue in gateway["queues"]], text_columns=2)
        ui.table([_backend_row(view, backend) for backend in gateway["backends"]], text_columns=2)
        if not gateway["backends"]:
            ui.notice("None of its backends matches these filters.")
        if any(backend["health"] in ("resting", "out") for backend in gateway["backends"]):
            ui.note(
                "A resting backend refused a request because it was full, so it gets none for a short while. "
                "A backend that is out kept failing or hung, and gets requests again once it answers."
            )


def _queue_row(queue: Json) -> dict[str, ui.Cell]:
    return {
        "Route": queue["route"],
        "Priority": "All" if queue["priority"] is None else queue["priority"] or palette.NOT_SET,
        "Waiting": _HEALTH["unknown"] if queue["waiting"] is None else words.count(queue["waiting"]),
        "Longest wait": words.milliseconds(queue["longest_wait_ms"]),
    }


def _backend_row(view: View, backend: Json) -> dict[str, ui.Cell]:
    return {
        "Backend": backend["name"],
        "Health": _health(backend),
        "Slots in use": _slots(backend),
        "Failures in a row": words.count(backend["failures_in_a_row"]),
        "Last answered": words.moment(backend["answered_at"], view.zone, seconds=True),
    }


def _health(backend: Json) -> ui.Badge:
    if backend["health"] == "in" and backend["failures_in_a_row"]:
        return ui.Badge("In, failing", "warn")
    if backend["health"] == "in" and not backend["answered_at"]:
        return ui.Badge("In, no answer yet")
    return _HEALTH[backend["health"]]


def _slots(backend: Json) -> ui.Cell:
    active, share = words.count(backend["active"]), backend["used_share"]
    if backend["active"] is None:
        return active
    if backend["slots"] is None:
        return f"{active}, no limit"
    text = f"{active} of {words.count(backend['slots'])}"
    return ui.Gauge(share, text, "warn" if share >= 1 else "plain")


def _replicas(routes: Json) -> None:
    if not routes:
        return
    ui.heading(
        "Desired replicas",
        "For an autoscaler, from all of a route’s traffic in the last minute. A request that was refused "
        "because its key was over a limit does not count, as more replicas would not have helped it.",
    )
    for name, route in routes.items():
        refused = route["refused_last_minute"]
        details = (
            ""
            if refused is None
            else f"{words.requests(refused)} refused for lack of capacity in the last minute"
        )
        replicas = ui.Badge(wording.count(route["desired_replicas"], "replica"))
        ui.alert(replicas, name, details, " ".join(route["reasons"]))
