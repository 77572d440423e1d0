"""What is firing, what fired, who was told, and what a new threshold would have done."""

import streamlit as st

from dashboards import sections, ui, words
from dashboards.view import View, current_view
from dashboards.views import rehearsal, silences
from dashboards.views.alert_cards import STATES, episode_table, in_view, show_trouble

_CARDS_AT_FIRST = 10
_DELIVERIES: dict[str, ui.Tone] = {"sent": "good", "waiting": "warn", "failed": "bad", "dropped": "plain"}


def render() -> None:
    view = current_view()
    parts = {
        "Now": lambda: _now(view),
        "History": lambda: _history(view),
        "Deliveries": lambda: _deliveries(view),
        "Silences": lambda: silences.render(view),
        "Rehearse a threshold": lambda: rehearsal.render(view),
    }
    sections.tabs(parts, "alerts")


def _now(view: View) -> None:
    states = view.api.get("/alerts")
    shown = st.session_state.get("_cards_shown", _CARDS_AT_FIRST)
    show_trouble(view, states, shown, lambda: st.session_state.update({"_cards_shown": 3 * shown}))
    if alerts := in_view(view, states["alerts"]):
        ui.heading(
            "Every rule and group",
            f"Evaluated {words.moment(states['evaluated_at'], view.zone, seconds=True)}.",
        )
        rows = [
            {
                "State": STATES[alert["state"]],
                "Rule": alert["rule"],
                "Severity": alert["severity"],
                "Labels": words.labels(alert["labels"]),
                "Last reading": words.quoted(alert["summary"]),
                "Since": words.moment(alert["since"], view.zone),
            }
            for alert in alerts
        ]
        ui.table(rows, text_columns=5)


def _history(view: View) -> None:
    answer = view.api.get("/alerts/episodes", {"from": view.start, "to": view.end})
    episodes = [episode for episode in answer["episodes"] if in_view(view, episode["alerts"])]
    if not episodes:
        ui.notice("No alert fired in this range.")
    episode_table(view, episodes, sent=True)
    if answer["truncated"]:
        ui.note("Only the latest are listed. Shorten the range to see the rest.")


def _deliveries(view: View) -> None:
    deliveries = view.api.get("/alerts/deliveries")["deliveries"]
    if not deliveries:
        ui.notice("Nothing has been sent yet. Receivers are set under alerts.receivers in the configuration.")
        return
    ui.note("The latest deliveries, whatever the range and the filters.")
    rows = [
        {
            "Status": ui.Badge(each["status"], _DELIVERIES[each["status"]]),
            "Receiver": each["receiver"],
            "Action": each["action"],
            "Message": words.quoted(each["message"]["summary"]),
            "Last error": each["error"] or "",
            "Attempts": str(each["attempts"]),
            "Queued": words.moment(each["queued_at"], view.zone, seconds=True),
        }
        for each in deliveries
    ]
    ui.table(rows, text_columns=5)
