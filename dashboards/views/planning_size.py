"""The Planning page's replicas and cost."""

from functools import partial

import streamlit as st

from core.api_client import Json
from dashboards import slow, ui, words
from dashboards.sections import number_field, text_field
from dashboards.view import View

_PRICES = {
    "replica_cost": "An on-demand replica-hour",
    "spot_cost": "A spot replica-hour",
    "input_price": "Input price, a million tokens",
    "output_price": "Output price, a million tokens",
}


def render(view: View) -> None:
    traffic, fleet = _given(_load_fields()), _fleet_fields()
    contract, sizing = fleet.pop("contract"), fleet | _price_fields()
    is_asked = st.button("Estimate", type="primary")
    if contract and traffic:
        ui.notice(
            "A contract is judged by replaying recorded requests, so clear it or the typed traffic.", "warn"
        )
        return
    if is_asked and not (sizing["replica_rps"] or contract):
        ui.notice("Give the requests a second that one replica serves, a contract to keep, or both.", "warn")
        return
    question = traffic | ({"sizing": _given(sizing)} if sizing["replica_rps"] else {})
    question |= {"replay": {"contracts": [contract]}} if contract else {}
    work = partial(view.api.post, "/plans/size", question, view.params)
    plan = slow.answer("size", view.identity(question), is_asked, work, "Sizing the fleet") or {}
    if "peak_replicas" in plan:
        _replicas(view, plan)
    if plan.get("cost"):
        _costs(plan["cost"])
    if plan.get("replay"):
        _search(plan["replay"])


def _load_fields() -> Json:
    ui.heading(
        "Traffic", "As recorded in the range, or typed: 30x10h,5x14h is 30 requests/s for 10 hours, then 5."
    )
    load, prompt, answer, batch = st.columns(4)
    as_recorded = partial(number_field, placeholder="As recorded")
    return {
        "load": text_field(load, "Load", "load", "As recorded"),
        "input_tokens": as_recorded(prompt, "Input tokens a request", "input_tokens"),
        "output_tokens": as_recorded(answer, "Output tokens a request", "output_tokens"),
        "batch_share": as_recorded(batch, "Batch share, 0 to 1", "batch_share", most=1.0),
    }


def _fleet_fields() -> Json:
    ui.heading("Replicas", "Give what one replica serves, a contract to keep in a replay, or both.")
    rate, contract, fewest, startup, delay = st.columns(5)
    return {
        "replica_rps": number_field(rate, "Requests/s for a replica", "replica_rps", 0.01),
        "contract": text_field(contract, "Contract to keep", "keep"),
        "min_replicas": number_field(fewest, "Fewest replicas", "min_replicas", 0, placeholder="1"),
        "startup": text_field(startup, "Start-up time", "startup", "None, or such as 5m"),
        "scale_down_delay": text_field(delay, "Scale-down delay", "scale_down_delay", "None, or such as 10m"),
    }


def _price_fields() -> Json:
    ui.heading("Prices", "Optional, in any one currency. Token prices are a provider’s, to compare with.")
    return {
        name: number_field(column, label, name)
        for column, (name, label) in zip(st.columns(len(_PRICES)), _PRICES.items(), strict=True)
    }


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _replicas(view: View, plan: Json) -> None:
    hours = plan["replica_hours"]
    when = f", from {words.moment(plan['peak_at'], view.zone)}" if plan["peak_at"] else ""
    peak = f"For {words.number(plan['peak_rps'])} requests/s{when}"
    span = f"Over {words.number(plan['hours'])} hours"
    if period := plan["period"]:
        span += f", from {words.moment(period['start'], view.zone)}"
    saving = f"{words.share(plan['saving'])} fewer" if plan["saving"] else ""
    ui.tiles(
        [
            ui.Metric("Replicas at the peak", words.count(plan["peak_replicas"]), footnote=peak),
            ui.Metric("Replica-hours, fixed", words.number(hours["fixed"]), footnote=span),
            ui.Metric("Replica-hours, autoscaled", words.number(hours["autoscaled"]), footnote=saving),
        ]
    )


def _costs(costs: Json) -> None:
    spot, per_token = costs["with_spot"] or {}, costs["per_token"] or {}
    ways = {
        "fixed": ("Fixed at the peak", costs["fixed"]),
        "autoscaled": ("Autoscaled", costs["autoscaled"]),
        "with_spot": ("Autoscaled, with batch on spot", spot.get("cost")),
        "per_token": ("Paying by the token", per_token.get("cost")),
    }
    ui.table(
        [
            {
                "Way": title,
                "": ui.Badge("Cheapest", "good") if way == costs["cheapest"] else "",
                "Cost": f"{cost:,.2f}",
            }
            for way, (title, cost) in ways.items()
            if cost is not None
        ],
        text_columns=2,
    )
    if per_token:
        ui.note(
            f"Your own replicas cost {words.number(per_token['break_even_price'])} a million tokens at "
            f"best. One beats paying by the token above "
            f"{words.number(per_token['break_even_rps'])} requests/s."
        )


def _search(search: Json) -> None:
    capacity = search["capacity"][0]
    ui.heading("By replay", f"{words.count(search['requests'])} requests, under {capacity['policy']}.")
    fewest, now = words.count(capacity["replicas"]), f"There are {capacity['replicas_now']} now"
    ui.tiles([ui.Metric("Fewest replicas that keep the contract", fewest, footnote=now)])
    if capacity["out_of_reach"]:
        ui.notice(f"No number of replicas keeps: {', '.join(capacity['out_of_reach'])}.", "warn")
    if search["fidelity"]["close"] is False:
        ui.notice("A replay of today’s set-up is far from the record, so take this as a hint only.", "warn")
    for note in search["notes"]:
        ui.note(words.without_flags(note))
