"""Alerts as cards with their controls, and episodes as a table."""

from collections.abc import Callable
from datetime import datetime, timedelta

import streamlit as st

from core import wording
from core.api_client import Json
from core.request import LABELS
from dashboards import ui, url, words
from dashboards.view import View
from dashboards.views.silences import add_silence

STATES: dict[str, ui.Badge] = {
    "firing": ui.Badge("firing", "bad"),
    "pending": ui.Badge("pending", "warn"),
    "too_few_requests": ui.Badge("too few requests"),
    "ok": ui.Badge("ok", "good"),
}
# The list on the Requests page for each of the rules' measures.
_LISTS = {
    **{measure: measure for measure in (*words.MEASURES, "unanswered")},
    **dict.fromkeys(("error_rate", "timeout_rate", "rejection_rate"), "failed"),
    "throttle_rate": "refused",
    "cancel_rate": "unanswered",
    "deadline_miss_rate": "missed",
    "wait": "queue_wait",
}
_MAX_IN_EPISODE = 5
_LEAD_UP = timedelta(minutes=5)


def in_view(view: View, entries: list[Json]) -> list[Json]:
    """An alert that does not name a field concerns all of its values."""
    return [
        entry
        for entry in entries
        if all(set(entry["where"].get(name, values)) & set(values) for name, values in view.filters.items())
    ]


def show_trouble(view: View, states: Json, limit: int, show_more: Callable[[], None]) -> None:
    """The firing and pending alerts in view."""
    everywhere = [alert for alert in states["alerts"] if alert["state"] in ("firing", "pending")]
    troubled = in_view(view, everywhere)
    if hidden := len(everywhere) - len(troubled):
        ui.notice(f"The filters hide {wording.count(hidden, 'firing or pending alert')}.", "warn")
    if states["evaluated_at"] is None:
        ui.notice("The alert rules have not been evaluated yet.", "warn")
    elif not everywhere:
        evaluated_at = words.moment(states["evaluated_at"], view.zone, seconds=True)
        ui.notice(f"Nothing was firing at the last evaluation, {evaluated_at}.")
    for alert in troubled[:limit]:
        _card(view, alert)
    if len(troubled) > limit:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Show more", on_click=show_more)
            ui.note(f"These are the first {limit} of {len(troubled):,} firing or pending alerts.")


def _card(view: View, alert: Json) -> None:
    # Of its own, so that a click acts on this alert though the cards have moved.
    key = f"card-{hash((alert['rule'], alert['severity'], *alert['labels'].items()))}"
    since = f"since {words.moment(alert['since'], view.zone)}"
    details = (alert["severity"], words.labels(alert["labels"]), since, _acknowledged(view, alert))
    text = ". Where: ".join([alert["summary"], *alert["causes"][:1]])
    with st.container(key=key, border=True, horizontal=True, vertical_alignment="center"):
        lines = [words.with_full_stop(words.quoted(text)), *filter(None, [_untold(alert)])]
        ui.alert(STATES[alert["state"]], alert["rule"], " · ".join(filter(None, details)), *lines)
        _way_to_cause(view, alert, key)
        if not view.is_admin:
            return
        is_open = alert["episode_id"] and alert["severity"] == "page" and not alert["acknowledged_at"]
        if is_open and st.button("Acknowledge", key=f"_ack-{key}"):
            view.api.post(f"/alerts/episodes/{alert['episode_id']}/ack", {})
            st.rerun()
        with st.popover("Silence", key=f"_silencing-{key}"), st.form(f"_silence-{key}", border=False):
            duration, reason = st.text_input("For", "1h"), st.text_input("Reason")
            match = {"alertname": [alert["rule"]]} | {name: [each] for name, each in alert["labels"].items()}
            if st.form_submit_button("Silence this alert") and add_silence(view, match, duration, reason):
                st.rerun()


def _untold(alert: Json) -> str:
    if alert["muted_by"]:
        return f"It is muted, by {alert['muted_by']}."
    if alert["state"] != "firing" or alert["delivered_to"]:
        return ""
    if not alert["receivers"]:
        return "Nobody was told: no receiver takes it."
    return f"Nobody has been told of it: nothing has reached {wording.listed(alert['receivers'], 'or')}."


def _acknowledged(view: View, each: Json) -> str:
    if not each["acknowledged_at"]:
        return ""
    return f"acknowledged by {each['acknowledged_by']}, {words.moment(each['acknowledged_at'], view.zone)}"


def _way_to_cause(view: View, alert: Json, key: str) -> None:
    labels = alert["labels"]
    if "contract" in labels and alert["severity"] == "ticket":
        # A budget was spent over the month, and not since its ticket opened.
        title = "Its statement" if "month" in labels else "Its budget"
        period = {name: labels.get(name) for name in ("contract", "month")}
        st.button(title, key=f"_go-{key}", on_click=url.go_to, args=("compliance", period))
    elif alert["where"] or alert["measure"]:
        start = (datetime.fromisoformat(alert["since"]) - _LEAD_UP).replace(second=0, microsecond=0)
        shown = {"from": words.instant(start), "to": None, "list": _LISTS.get(alert["measure"], "latest")}
        shown |= dict.fromkeys(LABELS) | alert["where"]
        # The summary counts over the rule's own window, so the button names the time that it opens.
        today = words.moment(alert["read_at"], view.zone).split()[0]
        since = words.moment(start.isoformat(), view.zone).removeprefix(f"{today} ")
        st.button(
            f"Its requests since {since}", key=f"_go-{key}", on_click=url.go_to, args=("requests", shown)
        )


def episode_table(view: View, episodes: list[Json], *, sent: bool) -> None:
    rows = [row for episode in reversed(episodes) for row in _episode_rows(view, episode, sent)]
    ui.table(rows, text_columns=5 if sent else 4)


def _episode_rows(view: View, episode: Json, sent: bool) -> list[dict[str, ui.Cell]]:
    """One for each of its alerts in view. The first says who was told, and when it all ended."""
    alerts = in_view(view, episode["alerts"])
    rows: list[dict[str, ui.Cell]] = [
        {
            "Severity": "also",
            "Rule": alert["rule"],
            "Labels": words.labels(alert["labels"]),
            "Summary": words.quoted(alert["summary"]),
            **({"Told": ""} if sent else {}),
            "Fired": words.moment(
                max(alert["fired_at"], episode["fired_at"], key=datetime.fromisoformat), view.zone
            ),
            "Resolved": "",
        }
        for alert in alerts[:_MAX_IN_EPISODE]
    ]
    if more := len(alerts) - len(rows):
        rows.append({**dict.fromkeys(rows[0], ""), "Summary": f"and {more:,} more"})
    for first in rows[:1]:
        first["Severity"] = ui.Badge(episode["severity"], "bad" if episode["severity"] == "page" else "warn")
        first["Resolved"] = (
            words.moment(episode["resolved_at"], view.zone) if episode["resolved_at"] else "still open"
        )
        if sent:
            muted = episode["muted_by"] and f"muted: {episode['muted_by']}"
            told = (", ".join(episode["delivered_to"]) or "nobody", muted, _acknowledged(view, episode))
            first["Told"] = " · ".join(filter(None, told))
    return rows
