"""Which contracts a further miss would cost money, and how much beside the others."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from sla.credits import NO_CREDIT, credit_owed
from sla.evaluation import Budget, Credit, ObjectiveResult
from sla.objective import CreditTier, Objective
from sla.terms import Terms

# An objective is near a tier once it has spent this share of what that tier allows.
NEAR = 0.5


class Exposure(NamedTuple):
    """An objective that is near a credit tier which it can still avoid."""

    terms: Terms
    objective: Objective
    # What the credit would be without that tier, and with it.
    before: Credit
    after: Credit
    misses_left: float


def exposures(terms: Terms, results: Mapping[str, ObjectiveResult], now: datetime) -> Iterator[Exposure]:
    elapsed_share = max((now - terms.period.start) / terms.period.length, 1e-9)
    lost, ahead = {}, []
    for objective in terms.objectives:
        lost[objective.name] = NO_CREDIT
        result = results.get(objective.name)
        if not result or not (budget := result.budget):
            continue
        # A budget in requests grows with the traffic to come, so a tier that is crossed may yet be left.
        growth = 1 / elapsed_share if budget.unit == "requests" else 1
        for tier in sorted(objective.credits, key=lambda tier: -tier.below):
            allowed = _allowed(tier, objective, result, budget)
            if budget.spent > allowed * growth:
                lost[objective.name] = tier
            elif budget.spent >= NEAR * allowed:
                share_left = max(0, 1 - budget.spent / allowed) if allowed else 0
                misses_left = share_left * float(1 - tier.below / 100) * result.after.counted
                ahead.append((objective, tier, misses_left))
    before = credit_owed(terms, list(lost.values())) if ahead else None
    for objective, tier, misses_left in ahead:
        after = credit_owed(terms, list((lost | {objective.name: tier}).values()))
        if before and after.exceeds(before):
            yield Exposure(terms, objective, before, after, misses_left)


def weights(exposed: Sequence[Exposure]) -> list[float]:
    """Each one's credit over the misses that it has left, as a share of the highest."""
    # Sums in different currencies, or of a contract with no fee, cannot be compared. Percentages can.
    in_money = len({each.terms.currency for each in exposed}) == 1 and all(e.after.amount for e in exposed)

    def cost(credit: Credit) -> Decimal:
        return (credit.amount or Decimal(0)) if in_money else credit.percent

    prices = [float(cost(each.after) - cost(each.before)) / (1 + each.misses_left) for each in exposed]
    return [max(price / (max(prices) or 1), 0.01) for price in prices]


def _allowed(tier: CreditTier, objective: Objective, result: ObjectiveResult, budget: Budget) -> float:
    """The objective's budget, if its target were the tier's."""
    if objective.target < 100:
        return budget.allowed * float((100 - tier.below) / (100 - objective.target))
    whole = result.after.counted if budget.unit == "requests" else result.after.intervals * budget.per_weight
    return whole * float(1 - tier.below / 100)
