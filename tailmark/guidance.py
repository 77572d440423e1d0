"""Gathers what a gateway is told about the contracts and the backends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from alerts.budgets import Budgets, ObjectiveMonth
from alerts.objectives import Watched
from core.gateway_guidance import FirstTokenTarget, Guidance, Stake
from core.selection import Match
from gateway.settings import KNOWN_LABELS
from planning.backends import Backends
from sla.objective import Promise
from sla.stakes import exposures, weights

# A standing that is older says nothing of what is at stake now.
_STANDINGS_LAST = timedelta(minutes=30)


def guidance_for_gateways(budgets: Budgets, backends: Backends, now: datetime) -> Guidance:
    months = budgets.standings.values()
    return Guidance(
        targets=list(_targets(months)), stakes=stakes_now(months, now), backends=backends.advice()
    )


def stakes_now(months: Iterable[ObjectiveMonth], now: datetime) -> list[Stake]:
    by_contract: dict[str, list[ObjectiveMonth]] = defaultdict(list)
    for month in months:
        if now - month.measured.end < _STANDINGS_LAST and now < month.watched.terms.period.end:
            by_contract[month.watched.terms.contract].append(month)
    exposed = [
        exposure
        for own in by_contract.values()
        for exposure in exposures(own[0].watched.terms, {each.result.name: each.result for each in own}, now)
    ]
    matches = (_as_gateways_see(Watched(each.terms, each.objective).where) for each in exposed)
    weighed = zip(matches, weights(exposed), strict=True)
    return [Stake(match=match, weight=weight) for match, weight in weighed if match is not None]


def _targets(months: Iterable[ObjectiveMonth]) -> Iterator[FirstTokenTarget]:
    for month in months:
        objective, match = month.watched.objective, _as_gateways_see(month.where)
        if objective.measure is Promise.TTFT and objective.at_most and match is not None:
            yield FirstTokenTarget(
                match=match,
                at_most_s=objective.at_most.total_seconds(),
                input_tokens_above=objective.input_tokens_above,
                input_tokens_at_most=objective.input_tokens_at_most,
            )


def _as_gateways_see(match: Match) -> Match | None:
    """None if only labels that a gateway does not know in time, such as the replica, tell these apart."""
    known = {name: values for name, values in match.items() if name in KNOWN_LABELS}
    return known if known or match.keys() <= {"layer"} else None
