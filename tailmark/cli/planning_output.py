"""Prints plans for people."""

import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from tailmark.cli.output import UNKNOWN, number, percent, print_table, printable

Document = dict[str, Any]

BREAKDOWNS = ("priority", "request_class", "tenant", "deadline", "prompt_size")
# Between two columns of a table.
_GAP = 3
_WAYS = {
    "fixed": "fixed at the peak",
    "autoscaled": "autoscaled",
    "with_spot": "autoscaled, with batch on spot",
    "per_token": "paying by the token",
}


def print_size(plan: Document) -> None:
    if "peak_replicas" in plan:
        _print_load(plan)
        if plan["cost"]:
            _print_costs(plan["cost"])
    if search := plan["replay"]:
        if "peak_replicas" in plan:
            print()
        _print_range(search)
        print()
        for capacity in search["capacity"]:
            beyond = ", ".join(capacity["out_of_reach"])
            on_time = percent(capacity["result"]["overall"]["on_time"], 1)
            _say(
                f"With {capacity['policy']}, the fewest replicas of {capacity['pool']!r}: "
                f"{capacity['replicas']} (now {capacity['replicas_now']}), "
                f"with {on_time} of all requests on time."
                + (f" No number of them keeps: {beyond}." if beyond else "")
            )
        _print_basis(search)


def _print_load(plan: Document) -> None:
    period, hours = plan["period"], plan["replica_hours"]
    source = f"the load recorded {_period(period)}" if period else "a typed load"
    _say(f"Estimate for {source}: {plan['requests']:,.0f} requests in {_short(plan['hours'])} hours.")
    when = f", in the hour from {_time(plan['peak_at'])} UTC" if plan["peak_at"] else ""
    print()
    _say(f"Replicas at the peak: {plan['peak_replicas']:,}, for {_short(plan['peak_rps'])} requests/s{when}.")
    if period:
        _say(f"The busiest minute had {_short(plan['peak_minute_rps'])} requests/s.")
    saving = f", {percent(plan['saving'], 0)} fewer" if plan["saving"] else ""
    autoscaled, fixed = _short(hours["autoscaled"]), _short(hours["fixed"])
    _say(f"Replica-hours: {autoscaled} autoscaled against {fixed} fixed{saving}.")


def _print_costs(costs: Document) -> None:
    amounts = {way: cost["cost"] if isinstance(cost, dict) else cost for way, cost in costs.items()}
    rows = [
        [title, number(amounts[way], 2), "cheapest" if way == costs["cheapest"] else ""]
        for way, title in _WAYS.items()
        if amounts[way] is not None
    ]
    print()
    print_table(["", "cost", " "], rows, numeric=["cost"])
    if spot := costs["with_spot"]:
        on_demand, on_spot = _short(spot["on_demand_hours"]), _short(spot["spot_hours"])
        _say(f"With spot: {on_demand} replica-hours on demand and {on_spot} on spot.")
    per_token = costs["per_token"] or {}
    if per_token.get("break_even_price") is not None:
        _say(f"Your own replicas cost {per_token['break_even_price']:,.3f} a million tokens at best.")
    if per_token.get("break_even_rps") is not None:
        _say(f"A replica beats paying by the token above {_short(per_token['break_even_rps'])} requests/s.")


def print_routing(plan: Document, breakdowns: Sequence[str]) -> None:
    _print_range(plan)
    recommendation = plan["recommendation"]
    print()
    _say(f"Recommendation: {recommendation['headline']}")
    for reason in recommendation["reasons"]:
        _say(reason, "  - ")
    results = _named_results(plan)
    _print_overview(results)
    for breakdown in breakdowns:
        rows = [
            [group, name, number(figures["requests"]), *_shares(figures), *_times(figures)]
            for group in plan["policies"][0]["by"][breakdown]
            for name, result in results.items()
            if (figures := result["by"][breakdown].get(group))
        ]
        columns = [
            "requests",
            "on time",
            "missed",
            "rejected",
            "TTFT\nP95, s",
            "TTFT\nP99, s",
            "queue\nP95, s",
        ]
        print()
        print_table([breakdown, "policy", *columns], rows, numeric=columns)
    _print_basis(plan)


def _named_results(plan: Document) -> dict[str, Document]:
    results = {"as recorded": plan["recorded"]} if plan["fidelity"]["close"] is not None else {}
    # Whole policies, so that a row's name can be pasted into a route.
    today, *others = plan["policies"]
    results[f"{today['policy']} (today)"] = today
    results |= {result["policy"]: result for result in others}
    capacity = plan["capacity"]
    if capacity and capacity["replicas"] > capacity["replicas_now"]:
        results[f"{capacity['replicas']} replicas"] = capacity["result"]
    return results


def _print_overview(results: dict[str, Document]) -> None:
    def cells(result: Document) -> dict[str, str]:
        overall, urgent = result["overall"], result["urgent"]
        judged = [verdict["status"] for verdict in result["contracts"] if verdict["status"] != "no_data"]
        cost = overall["cost_per_on_time"]
        return {
            **dict(zip(["on time", "missed", "rejected"], _shares(overall), strict=True)),
            "urgent\non time": percent(urgent and urgent["on_time"], 1),
            "TTFT\nP99, s": _seconds(overall["ttft_ms"]["p99"]),
            "urgent\nP99, s": _seconds(urgent and urgent["ttft_ms"]["p99"]),
            "answers\nper s": number(overall["answered_per_s"], 2),
            "fairness": number(result["fairness"], 3),
            "objectives\nmet": f"{judged.count('met')}/{len(judged)}" if judged else UNKNOWN,
            "cost per\n1,000 on time": number(cost and cost * 1000, 2),
        }

    rows = {name: cells(result) for name, result in results.items()}
    # A narrow terminal gets several tables, since a policy that is folded or cut cannot be pasted.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    tables: list[list[str]] = []
    used = math.inf
    for column in next(iter(rows.values())):
        values = [row[column] for row in rows.values()]
        if set(values) == {UNKNOWN}:
            continue
        needed = _GAP + max(map(len, [*column.splitlines(), *values]))
        if not tables or used + needed > width:
            tables.append([])
            used = max(map(len, rows))
        tables[-1].append(column)
        used += needed
    for columns in tables:
        print()
        table = [[name, *(row[column] for column in columns)] for name, row in rows.items()]
        print_table(["policy", *columns], table, numeric=columns)


def _print_range(basis: Document) -> None:
    what_if = f", as if with {basis['what_if']}" if basis["what_if"] else ""
    requests = f"{basis['requests']:,} requests" + (
        f" of the route {basis['route']}" if basis["route"] else ""
    )
    _say(f"Estimate from a replay of {requests}, {_period(basis['period'])}{what_if}.")


def _print_basis(basis: Document) -> None:
    print()
    for pool in basis["pools"]:
        own = ", ".join(f"{name}: {slots:,} slots" for name, slots in pool["backends"].items())
        slots = f"replicas ({own}); mean" if own else f"× {pool['slots']:,} slots;"
        _say(
            f"Pool {pool['name']!r}: {pool['replicas']} {slots} tokens/s in prefill "
            f"{pool['prefill_tps']:,.0f}, in decode {pool['decode_tps']:,.0f} alone and "
            f"{pool['decode_tps_full']:,.0f} when full."
        )
    fidelity = basis["fidelity"]
    if fidelity["close"] is None:
        _say("The record has no durations, so the replay cannot be checked against it.")
    else:
        gaps = {gap["figure"]: gap for gap in fidelity["gaps"]}
        figures: dict[str, tuple[str, Callable[[float | None], str]]] = {
            "ttft_ms.p95": ("P95 TTFT", lambda value: f"{_seconds(value)} s"),
            "e2e_ms.p95": ("P95 end to end", lambda value: f"{_seconds(value)} s"),
            "on_time": ("on time", lambda value: percent(value, 1)),
            "rejected": ("rejected", lambda value: percent(value, 1)),
        }
        pairs = "; ".join(
            f"{title} {show(gaps[name]['replayed'])} against {show(gaps[name]['recorded'])}"
            for name, (title, show) in figures.items()
            if name in gaps
        )
        _say(f"Today's set-up replays {'close to' if fidelity['close'] else 'FAR FROM'} the record: {pairs}.")
    for note in basis["notes"]:
        _say(note, "  - ")


def _shares(figures: Document) -> list[str]:
    return [percent(figures[share], 1) for share in ("on_time", "missed", "rejected")]


def _times(figures: Document) -> list[str]:
    ttft = figures["ttft_ms"]
    return [_seconds(value) for value in (ttft["p95"], ttft["p99"], figures["queue_wait_ms"]["p95"])]


def _seconds(milliseconds: float | None) -> str:
    return number(milliseconds and milliseconds / 1000, 2)


def _short(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".") if value >= 1 else f"{value:.2g}"


def _time(instant: str) -> str:
    return instant[:16].replace("T", " ")


def _period(period: Document) -> str:
    return f"from {_time(period['start'])} to {_time(period['end'])} UTC"


def _say(text: str, bullet: str = "") -> None:
    width = min(110, shutil.get_terminal_size((110, 0)).columns)
    indents: Document = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    print(textwrap.fill(printable(text), width, break_on_hyphens=False, **indents))
