"""Each contract period by period: what was issued, how it stands today, and why."""

import streamlit as st

from core import wording
from core.api_client import ApiError, Json
from dashboards import promises, ui, url, words
from dashboards.view import View, current_view
from dashboards.views import burn_downs, issuing
from dashboards.views.periods import ContractPeriod, read_periods

_MONTHS = 24
_EXAMPLE = """\
contracts:
  - name: acme
    match: {tenant: acme}
    objectives:
      - {name: uptime, measure: uptime, target: 99.9}
      - {name: first-token, measure: ttft, at_most: 1.5s, target: 99}"""


def render() -> None:
    view = current_view()
    configured = [contract["name"] for contract in view.api.get("/contracts")["contracts"]]
    revisions = _released(view, view.api.get("/statements")["statements"])
    names = list(dict.fromkeys([*configured, *sorted(map(_contract_of, revisions))]))
    name = url.text("contract", next(iter(names), ""))
    if not name:
        ui.notice(promises.NO_CONTRACTS)
        st.code(_EXAMPLE, language="yaml")
        return
    name = next((_contract_of(each) for each in revisions if each["contract"] == name), name)
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    chosen = url.bound(
        "contract", name if name in names else None, lambda to: {"contract": to, "month": None}
    )
    controls.selectbox("Contract", names, None, width=260, **chosen)
    revisions = [each for each in revisions if _contract_of(each) == name]
    question = {"contract": name, "months": _MONTHS}
    try:
        standings = view.api.get("/charts/standings", question)["standings"]
    except ApiError as error:
        if error.status != 404:
            raise
        if not revisions:
            # The API's own choices lack the contracts that have only statements left.
            ui.notice(f"No contract is named {name!r}. Choose one above.", "bad")
            return
        standings = []
        ui.notice(f"{name} is no longer in the configuration. These are the statements that were issued.")
    periods = {each.month: each for each in read_periods(view, name, standings, revisions)}
    month = url.text("month", next(iter(periods), ""))
    controls.selectbox(
        "Period", list(periods), None, width=140, **url.bound("month", periods.get(month) and month)
    )
    _periods(list(periods.values()), standings)
    if period := periods.get(month):
        with controls:
            if period.today:
                issuing.download(view, period, "Download a draft PDF", None)
            issuing.issue_button(view, period)
        _period(view, period, standings)
    else:
        ui.notice(f"Nothing is stored of {name}{month and f' for {month}'}.", "warn")
    promises.redraw_when_ready(standings, lambda: view.api.get("/charts/standings", question))


def _released(view: View, revisions: list[Json]) -> list[Json]:
    """For a customer, a statement that is held has not been issued yet."""
    is_customer = bool(view.context["caller"]["scope"]) and not view.is_admin
    return [
        each for each in revisions if not (is_customer and each["held_because"] and not each["approved_at"])
    ]


def _contract_of(revision: Json) -> str:
    return str(revision["renamed_to"] or revision["contract"])


def _periods(periods: list[ContractPeriod], standings: list[Json]) -> None:
    ui.heading("Period by period", "In the contract’s time zone. The range and the filters do not apply.")
    with st.container(key="periods"):
        ui.table([_period_row(period, period.shown) for period in periods if period.shown], text_columns=4)
    waiting = [each["month"] for each in standings if not each["report"] and not each["error"]]
    issued = [each.month for each in periods if each.issued and each.month in waiting]
    if unknown := [month for month in waiting if month not in issued]:
        ui.notice(f"The figures of {wording.listed(unknown)} are still being computed.")
    if issued:
        ui.notice(
            f"For {wording.listed(issued)}, the issued figures are shown. "
            "Whether today’s requests and terms give others is still being computed."
        )
    for cause in dict.fromkeys(each["error"] for each in standings if each["error"]):
        ui.notice(f"Some periods could not be evaluated: {cause}", "bad")


def _attained(result: Json) -> ui.Badge:
    state = promises.STATES[result["status"]]
    text = f"{result['name']} {promises.percent(result['after']['attainment'])}"
    return ui.Badge(text if state.tone in ("good", "bad") else f"{text}, {state.text}", state.tone)


def _period_row(period: ContractPeriod, report: Json) -> dict[str, ui.Cell]:
    edition = f"revision {period.revisions[0]['revision']}" if period.issued else "not issued"
    edition += "; requests expired" if period.expired_before else ""
    coverage = report["coverage"]
    return {
        "Period": period.month + (" so far" if report["in_progress"] else ""),
        "Verdict": promises.STATES[report["status"]],
        "Statement": ui.Badge(f"{edition}; differs today", "warn") if period.differs_today else edition,
        # In one cell, as a column for each would push some off the screen.
        "Objectives": [_attained(result) for result in sorted(report["objectives"], key=promises.rank)],
        "Credit": promises.credit(report["credit"]),
        "Requests": words.count(report["requests"]),
        "Observed": promises.percent(coverage.get("observed_percent", coverage["monitored_percent"])),
    }


def _period(view: View, period: ContractPeriod, standings: list[Json]) -> None:
    issued, today = period.issued, period.today
    if period.expired_before:
        effect = "The statement stands, and cannot be revised." if issued else "The figures below lack them."
        ui.notice(
            f"The requests from before {words.moment(period.expired_before, view.zone)} have expired: "
            f"store.retention deleted them. {effect}",
            "plain" if issued else "warn",
        )
    if issued:
        ui.heading(
            f"Objectives in {period.month}", f"As issued in revision {period.revisions[0]['revision']}."
        )
        issuing.revisions(view, period)
        _verdict(issued)
    if today and (not issued or period.differs_today):
        as_of = promises.as_of(view, next(each for each in standings if each["month"] == period.month))
        if issued:
            ui.heading(
                "Today’s figures differ", f"From the requests and terms {as_of}. They count only once issued."
            )
        else:
            ui.heading(f"Objectives in {period.month}", f"Not issued. From the requests {as_of}.")
        _verdict(today)
    if today:
        issuing.settle_form(view, period.contract, today)
        if not period.differs_today:
            burn_downs.render(view, today)
    if report := period.shown:
        _exclusions(report)
        _recorded(view, (today or report)["terms"]["history"], report["terms"]["history"])


def _verdict(report: Json) -> None:
    terms, worst = report["terms"], report.get("credit_at_worst") or report["credit"]
    fee = words.UNKNOWN if terms["fee"] is None else wording.money(terms["fee"], terms["currency"])
    earners = [
        each["name"] for each in report["objectives"] if each["credit_percent"] or each.get("credit_amount")
    ]
    rule = "Added up from" if terms["credit_rule"] == "sum" else "The largest credit among"
    ui.tiles(
        [
            ui.Metric(
                "Credit",
                promises.credit(report["credit"]),
                footnote=f"{rule if len(earners) > 1 else 'Earned by'} {wording.listed(earners)}"
                if earners
                else "",
            ),
            ui.Metric("Credit at worst", promises.credit(worst), footnote="With every doubt counted"),
            ui.Metric("Fee", fee, footnote="For a whole period"),
        ]
    )
    for doubt in report["doubts"]:
        ui.notice(doubt, "warn")
    rows = [
        {
            "State": promises.STATES[result["state"]],
            "Objective": result["name"],
            "Promise": promises.promise(objective),
            "Attained": promises.percent(result["after"]["attainment"]),
            "At worst": promises.at_worst(result),
            "Before exclusions": promises.percent(result["before"]["attainment"]),
            "Requests counted": words.count(result["after"]["counted"]),
            "Budget left": promises.budget_left(result["budget"]),
            "Credit earned": result.get("credit_amount") or f"{wording.exact(result['credit_percent'])}%",
        }
        for result, objective in promises.with_terms(report)
    ]
    ui.table(rows, text_columns=3)


def _recorded(view: View, history: list[Json], counted: list[Json]) -> None:
    """`counted` are the entries that the figures above rest on."""
    if history:
        ui.heading("Recorded after the fact")
    revoked = {entry["revokes"] for entry in history}
    rows = [
        {
            "Entry": f"#{entry['id']} "
            + (f"revokes #{entry['revokes']}" if entry["revokes"] else entry["kind"]),
            "When": " to ".join(words.moment(entry[edge], view.zone) for edge in ("start", "end")),
            "Reason": entry["reason"],
            "Recorded by": f"{entry['author']}, with the token {entry['token']}",
            "": "revoked" * (entry["id"] in revoked)
            or "since the statement" * all(entry["id"] != each["id"] for each in counted),
        }
        for entry in history
    ]
    ui.table(rows, text_columns=5)


def _exclusions(report: Json) -> None:
    ui.heading("Exclusions", "Each request and each minute is booked to the first exclusion that covers it.")
    if not report["exclusions"]:
        ui.notice("Nothing is excluded from this period.")
    ui.table(
        [
            {
                "Exclusion": each["name"],
                "Requests removed": words.count(each["requests"]),
                "Of them failed": words.count(each["failed"]),
                "Minutes": words.number(each["minutes"]),
                "Minutes over the cap": words.number(each["over_cap_minutes"]),
            }
            for each in report["exclusions"]
        ]
    )
