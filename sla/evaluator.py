"""Judges a contract's terms against a source of counts. Statements, budgets and replays all come here."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction

import numpy as np

from sla.booking import exclusion_results, kept_cells
from sla.budget import budget_of, outlook
from sla.counts import Cells, Counts, CountSource, ProbeTally, Tally
from sla.coverage import coverage_doubts, coverage_of, layers_of, shortfall_text, unmonitored_periods
from sla.credits import credit_owed, credit_percent
from sla.evaluation import Evaluation, ObjectiveResult, ObjectiveStatus, State, Status, Verdict
from sla.grid import Grid
from sla.methods import Evidence, Score, Scoring, score
from sla.objective import EmptyRule, Method, Objective, Promise
from sla.periods import subtract
from sla.request import Layer
from sla.terms import Terms
from sla.time import Period

_MINUTE_US = 60_000_000


@dataclass(frozen=True)
class _Facts:
    terms: Terms
    measured: Period
    tally: Tally
    probes: dict[str, ProbeTally]
    observed: dict[str, float]
    unmonitored: list[Period]

    @property
    def in_progress(self) -> bool:
        return self.measured.end < self.terms.period.end


@dataclass(frozen=True)
class _Judged:
    result: ObjectiveResult
    after: Score
    before: Score
    breaches: list[str]
    doubts: list[str]


def evaluate(terms: Terms, now: datetime, source: CountSource, *, observe: bool = True) -> Evaluation:
    """Measures `terms.period` up to `now`. `observe=False` saves the work of finding `observed`."""
    facts = _gather(terms, now, source, observe)
    judged = [_judge(facts, objective) for objective in terms.objectives]
    coverage = coverage_of(terms, facts.tally, facts.measured, facts.unmonitored)
    breaches = [breach for each in judged for breach in each.breaches]
    doubts = [doubt for each in judged for doubt in each.doubts]
    doubts += coverage_doubts(terms, facts.measured, coverage)
    verdict = Verdict(
        contract=terms.contract,
        month=terms.month,
        period=facts.measured,
        in_progress=facts.in_progress,
        status=Status.BREACHED if breaches else Status.INCOMPLETE if doubts else Status.MET,
        reasons=breaches + doubts,
        doubts=doubts,
        requests=int(facts.tally.requests.sum()),
        objectives=[each.result for each in judged],
        exclusions=exclusion_results(terms, facts.tally, facts.measured),
        coverage=coverage,
        credit=credit_owed(terms, [each.result.credit_percent for each in judged]),
    )
    return Evaluation(
        verdict,
        series={each.result.name: each.after.series for each in judged},
        series_before_exclusions={each.result.name: each.before.series for each in judged},
        busy_minutes_us=np.unique(facts.tally.at_us[facts.tally.requests > 0] // _MINUTE_US) * _MINUTE_US,
    )


def _gather(terms: Terms, now: datetime, source: CountSource, observe: bool) -> _Facts:
    measured = Period(terms.period.start, max(terms.period.start, min(terms.period.end, now)))
    uptimes = [each for each in terms.objectives if each.measure is Promise.UPTIME]
    bounded = [each for each in terms.objectives if each.bounded and each.method is Method.REQUESTS]
    return _Facts(
        terms,
        measured,
        source.tally(terms, measured),
        dict(source.probes(terms, uptimes, measured)) if uptimes else {},
        dict(source.observed(terms, bounded, measured)) if bounded and observe else {},
        unmonitored_periods(source.monitored(measured), measured, now),
    )


def _judge(facts: _Facts, objective: Objective) -> _Judged:
    terms = facts.terms
    scoring = Scoring(objective, terms.when_unmonitored(objective), EmptyRule(terms.excluded_time))
    evidence = _evidence(facts, objective, excluding=True)
    after, before = score(evidence, scoring), score(_evidence(facts, objective, excluding=False), scoring)
    under_target = after.attainment is not None and after.attainment < Fraction(objective.target)
    status, state, budget, breaches = ObjectiveStatus.NO_DATA, State.NO_DATA, None, []
    if after.attainment is not None:
        budget = budget_of(terms, objective, after)
        state = outlook(budget, under_target=under_target, in_progress=facts.in_progress)
        status = ObjectiveStatus.BREACHED if under_target else ObjectiveStatus.MET
        if under_target:
            reached, promised = shortfall_text(after.attainment), f"{objective.target.normalize():f}%"
            breaches.append(f"“{objective.name}” reached {reached}, under its target of {promised}.")
    result = ObjectiveResult(
        name=objective.name,
        status=status,
        state=state,
        target=objective.target,
        after=after.figures,
        before=before.figures,
        observed=facts.observed.get(objective.name),
        credit_percent=credit_percent(objective, after.attainment),
        budget=budget,
        layers=layers_of(facts.tally, facts.tally.matched[objective.name]),
        probes=int(evidence.probes.counted.sum()),
    )
    return _Judged(result, after, before, breaches, list(_doubts(terms, objective, result, evidence)))


def _evidence(facts: _Facts, objective: Objective, *, excluding: bool) -> Evidence:
    terms = facts.terms
    grid = Grid.over(facts.measured, objective.interval, terms.origin)
    excluded_periods = terms.excluded_periods(objective) if excluding else []

    def by_interval(cells: Cells, counts: Counts) -> Counts:
        kept = kept_cells(terms, cells, objective) if excluding else slice(None)
        return Counts(*(grid.add_up(cells.at_us[kept], each[kept]) for each in (counts.good, counts.counted)))

    probes, nothing = facts.probes.get(objective.name), np.zeros(len(grid), np.int64)
    return Evidence(
        grid,
        requests=by_interval(facts.tally, facts.tally.counts[objective.name]),
        probes=by_interval(probes, probes.counts) if probes else Counts(nothing, nothing),
        unmonitored=grid.inside(facts.unmonitored),
        excluded=grid.inside(excluded_periods),
        downtime_us=grid.overlap_us(subtract(terms.downtime(objective), excluded_periods)),
    )


def _doubts(terms: Terms, objective: Objective, result: ObjectiveResult, evidence: Evidence) -> Iterator[str]:
    name = f"“{objective.name}”"
    if result.status is ObjectiveStatus.NO_DATA:
        too_few = f"no interval had {objective.min_requests:,} requests or more"
        yield f"{name} has no data: {too_few if result.after.counted else 'no request counted towards it'}."
    elif objective.measure is Promise.UPTIME and _rests_on_engines(terms, objective, result):
        unseen = (evidence.probes.good < evidence.probes.counted) & (evidence.requests.counted == 0)
        if not result.probes:
            yield f"{name} rests on engine spans with no probes, and an engine that is down sends no spans."
        elif objective.method is Method.REQUESTS and unseen.any():
            yield f"{name} counts engine spans, so it misses the times when probes failed and none came."


def _rests_on_engines(terms: Terms, objective: Objective, result: ObjectiveResult) -> bool:
    """Asking for the engine's layer drops what a gateway saw fail, even where the two are stitched."""
    asked = any(set(match.get("layer", ())) == {Layer.ENGINE} for match in (terms.match, objective.match))
    return asked or Layer.ENGINE in result.layers
