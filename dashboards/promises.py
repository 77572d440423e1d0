"""How contracts stand, in the words that the Overview and the Compliance page share."""

from collections.abc import Callable
from decimal import ROUND_DOWN, Decimal

import streamlit as st

from core import wording
from core.api_client import Json
from dashboards import ui, words
from dashboards.view import View

# The worst first.
STATES = {
    "breached": ui.Badge("breached", "bad"),
    "unproven": ui.Badge("unproven", "warn"),
    "at_risk": ui.Badge("at risk", "warn"),
    "incomplete": ui.Badge("incomplete", "warn"),
    "no_data": ui.Badge("no data"),
    "met": ui.Badge("met", "good"),
}
_MEASURES = {
    "ttft": "TTFT",
    "queue_wait": "queue wait",
    "e2e": "total time",
    "tps": "speed",
    "stall": "longest stall",
}
_POLL_S = 3
NO_CONTRACTS = "No contract applies. Promises are written under contracts in the configuration."


def rank(result: Json) -> int:
    """Sorts the worst objectives first."""
    return list(STATES).index(result["state"])


def percent(value: float | None) -> str:
    """Rounded down, so that a miss never reads as its target."""
    if value is None:
        return words.UNKNOWN
    return f"{Decimal(str(value)).quantize(Decimal('0.001'), ROUND_DOWN)}%"


def at_worst(result: Json) -> ui.Cell:
    text = percent(result.get("attainment_at_worst"))
    return ui.Badge(text, "warn") if result["status"] == "unproven" else text


def promise(objective: Json) -> str:
    """What an objective in the terms asks for."""
    measure = objective["measure"]
    if objective["at_most"]:
        good = f"{_MEASURES[measure]} {'<' if objective['strict'] else '≤'} {objective['at_most']}"
    elif objective["at_least"]:
        good = f"{_MEASURES[measure]} {'>' if objective['strict'] else '≥'} {objective['at_least']} tok/s"
    else:
        good = "up" if measure == "uptime" else "on time"
    scope = " ".join("/".join(values) for values in objective["match"].values())
    if objective.get("input_tokens_above") is not None:
        scope += f" prompts over {objective['input_tokens_above']:,}"
    if objective.get("input_tokens_at_most") is not None:
        scope += f" prompts up to {objective['input_tokens_at_most']:,}"
    of = " of intervals with" if objective["method"] == "good_intervals" else ""
    return f"{objective['target']}%{of} {good}" + (f", {scope.strip()}" if scope else "")


def budget_left(budget: Json | None) -> ui.Cell:
    if budget is None:
        return words.UNKNOWN
    amount = f"{words.number(abs(budget['left']))} {budget['unit']}"
    if budget["left"] < 0:
        return ui.Gauge(0, f"{amount} over", "bad")
    share = budget["left_share"]
    text = amount if share is None else f"{share:.0%}, {amount}"
    if (budget.get("left_at_worst") or 0) < 0:
        return ui.Gauge(0, f"{amount}, none at worst", "warn")
    return ui.Gauge(share or 0, text, "good")


def credit(owed: Json) -> str:
    return wording.credit(owed["percent"], owed["amount"], owed["currency"])


def with_terms(report: Json) -> list[tuple[Json, Json]]:
    """Each objective's result, and its terms."""
    terms = {objective["name"]: objective for objective in report["terms"]["objectives"]}
    return [(result, terms[result["name"]]) for result in report["objectives"]]


def as_of(view: View, standing: Json) -> str:
    return f"as of {words.moment(standing['computed_at'], view.zone, seconds=True)}"


def redraw_when_ready(standings: list[Json], ask: Callable[[], Json]) -> None:
    """While some are still being computed, looks again every few seconds."""
    if not any(standing["renewing"] for standing in standings):
        return
    st.session_state["_just_asked"] = True

    def look() -> None:
        with ui.explained():
            if not st.session_state.pop("_just_asked", False) and not any(
                standing["renewing"] for standing in ask()["standings"]
            ):
                st.rerun()

    st.fragment(look, run_every=_POLL_S)()
