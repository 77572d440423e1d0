"""What charts say once their groups, or two periods, are set side by side."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel

from analytics.figures import BUILT_IN_HOPS, HOP, Chart, Figures, Percentiles, ratio


class Comparison(BaseModel):
    exact: bool
    previous_from: datetime
    current: Figures
    previous: Figures
    # As a fraction of the previous value; null when either is unknown, or the previous one is zero.
    changes: dict[str, float | None]


class HopBudget(BaseModel):
    name: str | None
    mean_ms: float | None
    taken: Percentiles
    allotted_ms: float | None
    # The P95 over what was allotted.
    used_share: float | None
    over: bool


class LatencyBudget(BaseModel):
    exact: bool
    hops: list[HopBudget]
    # Allotted some time, yet reported by no request.
    unreported: list[str]


def compare(current: Chart, previous: Chart, previous_from: datetime) -> Comparison:
    def headlines(figures: Figures) -> dict[str, float | None]:
        tails = {f"{name}_p99": measure.p99 for name, measure in figures.measures.items()}
        return {"requests": figures.requests, "error_rate": figures.error_rate, **tails}

    now, before = headlines(current.total.figures), headlines(previous.total.figures)
    factors = {name: ratio(value, before[name]) for name, value in now.items()}
    return Comparison(
        exact=current.exact and previous.exact,
        previous_from=previous_from,
        current=current.total.figures,
        previous=previous.total.figures,
        changes={name: None if factor is None else factor - 1 for name, factor in factors.items()},
    )


def latency_budget(by_hop: Chart, allotted: Mapping[str, timedelta]) -> LatencyBudget:
    hops = []
    for group in by_hop.groups:
        name, taken = group.key.get(HOP), group.figures.measures[HOP]
        allotted_ms = allotted[name] / timedelta(milliseconds=1) if name and name in allotted else None
        used = ratio(taken.p95, allotted_ms)
        hops.append(
            HopBudget(
                name=name,
                mean_ms=group.figures.hop_mean_ms,
                taken=taken,
                allotted_ms=allotted_ms,
                used_share=used,
                over=used is not None and used > 1,
            )
        )
    # Stages come in the order of their allotments, and before the hops that every request has.
    order: list[str | None] = [name for name in allotted if name not in BUILT_IN_HOPS]
    order += sorted(hop.name for hop in hops if hop.name and hop.name not in (*order, *BUILT_IN_HOPS))
    order += [None, *BUILT_IN_HOPS]
    return LatencyBudget(
        exact=by_hop.exact,
        hops=sorted(hops, key=lambda hop: order.index(hop.name)),
        unreported=[name for name in allotted if all(hop.name != name for hop in hops)],
    )
