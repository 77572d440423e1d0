"""Contracts' verdicts on a replay, through the arithmetic that statements use."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from planning.counts import ReplayCounts, sized_for
from planning.fidelity import at_worst
from planning.traffic import Column, Served, Traffic
from sla.evaluation import ObjectiveResult, ObjectiveStatus
from sla.evaluator import evaluate
from sla.objective import Promise
from sla.terms import Terms


class ObjectiveVerdict(BaseModel):
    contract: str
    objective: str
    status: ObjectiveStatus
    # In percent, after exclusions.
    target: float
    attainment: float | None
    # Met in a replay, but breached within the replay's own error.
    narrow: bool = False

    @property
    def label(self) -> str:
        return f"{self.contract} {self.objective}"


def judge(contracts: Sequence[Terms], traffic: Traffic, served: Served) -> list[ObjectiveVerdict]:
    counts = ReplayCounts(traffic, served)
    return [
        ObjectiveVerdict(
            contract=terms.contract,
            objective=result.name,
            status=result.status,
            target=float(result.target),
            attainment=result.after.attainment,
        )
        for terms in contracts
        for result in _results(terms, counts)
    ]


def judge_replay(
    contracts: Sequence[Terms], traffic: Traffic, served: Served, favoured: Column
) -> list[ObjectiveVerdict]:
    verdicts = judge(contracts, traffic, served)
    for verdict, slower in zip(verdicts, judge(contracts, traffic, at_worst(served, favoured)), strict=True):
        verdict.narrow = (verdict.status, slower.status) == ("met", "breached")
    return verdicts


def _results(terms: Terms, counts: ReplayCounts) -> list[ObjectiveResult]:
    """Doubts about the record would say nothing of a policy."""
    undoubted = terms.model_copy(update={"weighs_doubts": False})
    return evaluate(undoubted, terms.period.end, counts, observe=False).verdict.objectives


def ttft_targets_s(contracts: Sequence[Terms], traffic: Traffic, default_s: float) -> Column:
    """For each request, the tightest first-token bound that any objective puts on it."""
    targets_s = np.full(len(traffic), np.inf)
    for terms in contracts:
        for objective in terms.objectives:
            if objective.measure is Promise.TTFT and objective.at_most is not None:
                bound = traffic.matching(terms.match) & traffic.matching(objective.match)
                bound &= sized_for(objective, traffic)
                targets_s[bound] = targets_s[bound].clip(max=objective.at_most.total_seconds())
    return np.where(np.isfinite(targets_s), targets_s, default_s)
