"""The silences, and the form that adds one."""

import streamlit as st

from core.api_client import Json
from dashboards import ui, words
from dashboards.view import View

_LAST_KEY = "_last_silence"


def render(view: View) -> None:
    listed = st.container()
    if view.is_admin:
        _form(view)
    with listed:
        silences = view.api.get("/alerts/silences")["silences"]
        if not any(silence["in_force"] for silence in silences):
            ui.notice("No silence is in force.")
        for silence in silences:
            _card(view, silence)


def add_silence(view: View, match: Json, duration: str, reason: str, author: str = "") -> bool:
    """Whether it was added with no warning. The second click of a double click adds nothing."""
    if not reason.strip():
        ui.notice("Give a reason.", "bad")
        return False
    body = {"match": match, "duration": duration, "reason": reason, "author": author.strip() or None}
    with ui.explained():
        last = st.session_state.get(_LAST_KEY)
        standing = {each["id"] for each in view.api.get("/alerts/silences")["silences"]}
        if not (last and last["body"] == body and last.get("id") in standing):
            # Nothing of Streamlit's may come between, as a second click would stop the script there.
            last = st.session_state[_LAST_KEY] = {"body": body}
            last |= view.api.post("/alerts/silences", body)
        for warning in last["warnings"]:
            ui.notice(f"The silence may match nothing: {warning}", "warn")
        return not last["warnings"]
    return False


def _card(view: View, silence: Json) -> None:
    has_begun = silence["in_force"]
    match = words.labels({name: " or ".join(values) for name, values in silence["match"].items()})
    start, end = (words.moment(silence[edge], view.zone) for edge in ("starts_at", "ends_at"))
    details = f"until {end} · {_effect(silence)}" if has_begun else f"from {start} until {end}"
    badge = ui.Badge("silenced" if has_begun else "not yet in force")
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        ui.alert(badge, match or "every alert", f"{silence['author']}, {details}", silence["reason"])
        if view.is_admin and st.button(
            "End it now" if has_begun else "Cancel it", key=f"_end-{silence['id']}"
        ):
            view.api.request("DELETE", f"/alerts/silences/{silence['id']}")
            st.rerun()


def _effect(silence: Json) -> str:
    firing = [each["muted"] for each in silence["matches"] if each["state"] == "firing"]
    if firing:
        return f"mutes {sum(firing)} of the {len(firing)} firing alerts that it bears on"
    return "nothing that it matches is firing" if silence["matches"] else "matches no alert now"


def _form(view: View) -> None:
    alerts = view.api.get("/alerts")["alerts"]
    offered = {f"alertname={alert['rule']}" for alert in alerts}
    offered |= {f"{name}={value}" for alert in alerts for name, value in alert["labels"].items()}
    with st.form("silence"):
        ui.heading(
            "Add a silence", "It holds back new notifications. It does not take the time out of an SLA."
        )
        conditions = st.multiselect(
            "Alerts that match",
            sorted(offered),
            accept_new_options=True,
            placeholder="Choose, or type label=value",
        )
        left, middle, right = st.columns([1, 3, 2])
        duration = left.text_input("For", "1h")
        reason = middle.text_input("Reason")
        author = right.text_input("Your name")
        if not st.form_submit_button("Add the silence", type="primary"):
            return
        if not conditions or not all("=" in condition for condition in conditions):
            ui.notice("Give at least one condition, such as endpoint=chat.", "bad")
            return
        match: dict[str, list[str]] = {}
        for name, _, value in (condition.partition("=") for condition in conditions):
            match.setdefault(name.strip(), []).append(value)
        add_silence(view, match, duration, reason, author)
