"""What budget tickets, pages and /metrics need of each objective's month so far.

It is small enough to keep for every contract, and outlasts a failed evaluation so that no ticket closes for
that. The dashboards' fuller answers in `standings` are renewed from the same evaluations.
"""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from alerts.detectors.budget import Course, budget_text
from alerts.objectives import Watched
from sla.contract import Contract
from sla.evaluation import ObjectiveResult
from sla.selection import Match, may_overlap
from sla.time import EPOCH, Period
from store.alert_records import Labels
from tailmark.platform import Platform
from tailmark.services.contracts import current_month, list_contracts, month_terms
from tailmark.services.standings import Standings
from tailmark.services.stitching import Stitching

# Each contract costs a scan of its month, so the job rests this many times as long as it works.
_REST = 9
_WORK_AT_ONCE_S = 2


@dataclass(frozen=True)
class ObjectiveMonth:
    watched: Watched
    result: ObjectiveResult
    measured: Period
    course: Course


class Budgets:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        # By contract and objective. Replaced whole, so that other threads may read it.
        self.standings: dict[tuple[str, str], ObjectiveMonth] = {}
        self._tried_at: dict[str, datetime] = {}
        self._resting_until = EPOCH

    def refresh(self, now: datetime) -> None:
        """Evaluates the contracts that have waited longest, for a bounded time."""
        if now < self._resting_until:
            return
        platform = self._platform
        if platform.config.contracts:
            platform.service(Stitching).catch_up()
        began = time.monotonic()
        contracts = [
            each for each in list_contracts(platform) if each.in_force(current_month(platform, each))
        ]
        names = {contract.name for contract in contracts}
        self.standings = {key: each for key, each in self.standings.items() if key[0] in names}
        try:
            for contract in sorted(contracts, key=lambda each: self._tried_at.get(each.name, EPOCH)):
                if time.monotonic() - began > _WORK_AT_ONCE_S:
                    break
                self._tried_at[contract.name] = now
                others = {key: each for key, each in self.standings.items() if key[0] != contract.name}
                self.standings = others | self._evaluate(contract, now)
        finally:
            worked = timedelta(seconds=time.monotonic() - began)
            self._resting_until = now + (1 + _REST) * worked

    def course(self, watched: Watched) -> Course | None:
        standing = self.standings.get((watched.terms.contract, watched.objective.name))
        return standing.course if standing else None

    def text(self, labels: Labels, where: Match) -> str | None:
        """The budget of the alert's own objective, or else the lowest one that its requests may count in."""
        if "contract" in labels:
            own = self.standings.get((labels["contract"], labels.get("objective", "")))
            candidates = [own] if own else []
        else:
            candidates = [each for each in self.standings.values() if may_overlap(each.watched.where, where)]
        budgets = [(each, each.result.budget) for each in candidates if each.result.budget]
        if not budgets:
            return None
        standing, budget = min(budgets, key=lambda pair: pair[1].left / (pair[1].allowed or 1e-9))
        return budget_text(standing.watched.title, budget, standing.measured)

    def _evaluate(self, contract: Contract, now: datetime) -> dict[tuple[str, str], ObjectiveMonth]:
        terms = month_terms(self._platform, contract)
        evaluation = self._platform.service(Standings).evaluate(terms, now)
        return {
            (contract.name, result.name): ObjectiveMonth(
                Watched(terms, terms.objective(result.name)),
                result,
                evaluation.verdict.period,
                Course.of(terms, evaluation, result).latest(),
            )
            for result in evaluation.verdict.objectives
        }
