"""A period's revisions, and an admin's controls: settling a doubt, issuing and approving."""

from datetime import datetime, timedelta
from urllib.parse import quote

import streamlit as st

from core import wording
from core.api_client import Json
from dashboards import promises, ui, words
from dashboards.view import View
from dashboards.views.periods import ContractPeriod

_RULINGS = {"downtime": "It was down", "exclusions": "Exclude it"}
_SECOND = timedelta(seconds=1)


def download(view: View, period: ContractPeriod, label: str, revision: int | None, kind: str = "pdf") -> None:
    edition = f"revision-{revision}" if revision else "draft"
    st.download_button(
        label,
        lambda: view.api.request("GET", period.path, {"format": kind, "revision": revision}).content,
        f"{period.contract}-{period.month}-{edition}.{kind}",
        key=f"_download-{period.month}-{edition}-{kind}",
        on_click="ignore",
        icon=":material/download:",
    )


def revisions(view: View, period: ContractPeriod) -> None:
    for entry in period.revisions:
        number, amount = entry["revision"], entry["credit_amount"]
        credit = f"credit {wording.money(amount, entry['currency'])}" if amount else "no fee is stated"
        details = (
            f"issued {words.moment(entry['issued_at'], view.zone)} · {credit} · {words.field(entry['stage'])}"
        )
        with st.container(
            key=f"card-revision-{number}", border=True, horizontal=True, vertical_alignment="center"
        ):
            ui.alert(promises.STATES[entry["status"]], f"Revision {number}", details)
            for kind in ("pdf", "json"):
                download(view, period, kind.upper(), number, kind)
            if (
                view.is_admin
                and entry["stage"] in ("held", "awaiting_approval")
                and st.button("Approve and send")
            ):
                view.api.post(f"{period.path}/approve", params={"revision": number})
                st.rerun()


def issue_button(view: View, period: ContractPeriod) -> None:
    if not (view.is_admin and period.today) or period.today["in_progress"]:
        return
    with st.popover("Issue a revision" if period.revisions else "Issue"):
        ui.note("This freezes and signs today’s figures, and mails them as configured. It cannot be undone.")
        if st.button("Issue it now", type="primary"):
            issued = view.api.post(f"{period.path}/issue")
            if issued["revision"] not in (each["revision"] for each in period.revisions):
                st.rerun()
            ui.notice(f"Nothing has changed since revision {issued['revision']}.")


def _warn_of_low_coverage(report: Json) -> None:
    monitored, needed = report["coverage"]["monitored_percent"], float(report["terms"]["min_coverage"])
    if monitored is not None and monitored < needed:
        ui.notice(
            "Either way, the statement will still be held until you approve it: "
            f"{promises.percent(monitored)} of the period was monitored, and the contract asks for "
            f"{wording.exact(needed)}%. Only importing a complete log of the missing time raises that share.",
            "warn",
        )


def settle_form(view: View, contract: str, report: Json) -> None:
    stretches = {
        (each["start"], each["end"]): words.field(doubt["kind"])
        for result in report["objectives"]
        for doubt in result["doubts"]
        for each in doubt["periods"]
    }
    if not (view.is_admin and stretches):
        return

    def title(edges: tuple[str, str]) -> str:
        return (
            f"{stretches[edges]}: "
            f"{' to '.join(words.moment(each, view.zone, seconds=True) for each in edges)}"
        )

    with st.expander("Settle a doubt"):
        start, end = st.selectbox("The time in doubt", sorted(stretches), format_func=title)
        # Rounded outwards, so that the ruling leaves nothing of it.
        last = datetime.fromisoformat(end) + _SECOND - timedelta.resolution
        with st.form("settle", border=False):
            with st.container(horizontal=True):
                entry = {
                    "from": st.text_input("From", words.instant(datetime.fromisoformat(start))),
                    "to": st.text_input("To", words.instant(last)),
                }
            kind = st.radio(
                "What happened", list(_RULINGS), format_func=_RULINGS.__getitem__, horizontal=True
            )
            _warn_of_low_coverage(report)
            entry["reason"] = st.text_input("Reason", help="It is printed on the statement.")
            if st.form_submit_button("Record it", type="primary"):
                # Noted with no call to Streamlit between, so that a double click records it once.
                recorded = st.session_state.setdefault("_recorded", [])
                if (contract, kind, entry) not in recorded:
                    view.api.post(f"/contracts/{quote(contract, safe='')}/{kind}", entry)
                    recorded.append((contract, kind, entry))
                st.rerun()
