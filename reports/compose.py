"""Puts a statement together from an evaluated month and the figures that describe it."""

from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np

from core.request import Measure
from core.time import Period, epoch_us
from reports.figures import (
    DailyPercentiles,
    PercentileQuestion,
    read_affected,
    read_daily_percentiles,
    read_traffic,
)
from reports.incidents import find_incidents
from reports.method import evidence_notes, promised_percentile
from reports.statement import Daily, ObjectiveReport, Sources, Statement, StatementCredit
from reports.summary import verdict_sentence
from sla.evaluation import Basis, Credit, Evaluation, ObjectiveResult, Series
from sla.months import to_utc
from sla.objective import Objective
from sla.terms import Terms
from store.clickhouse import Store

_TAIL = (Decimal(95), Decimal(99))


def compose(store: Store, terms: Terms, evaluation: Evaluation) -> Statement:
    """A draft of all that follows from the requests and the terms."""
    verdict = evaluation.verdict
    days = _days(terms)
    traffic, by_import = read_traffic(store, terms, evaluation, days)
    bounded = {
        each.name: PercentileQuestion(each.bounded, _percentiles(each), each)
        for each, result in zip(terms.objectives, verdict.objectives, strict=True)
        if each.bounded and result.after.attainment is not None
    }
    overall = [PercentileQuestion(measure, _TAIL) for measure in (Measure.QUEUE_WAIT, Measure.TTFT)]
    requests_by_day = {day: counts.requests for day, counts in zip(days, traffic.daily, strict=True)}
    traffic.queue_wait_ms, traffic.ttft_ms, *answers = read_daily_percentiles(
        store, terms, verdict.period, requests_by_day, [*overall, *bounded.values()]
    )
    percentiles = dict(zip(bounded, answers, strict=True))
    incidents = find_incidents(evaluation)
    stretches = {each.period: [cost.objective for cost in each.costs] for each in incidents}
    for incident, affected in zip(incidents, read_affected(store, terms, stretches), strict=True):
        incident.requests_affected, incident.endpoints = affected.requests, affected.endpoints
    statement = Statement(
        contract=verdict.contract,
        month=verdict.month,
        status=verdict.status,
        period=verdict.period,
        in_progress=verdict.in_progress,
        doubts=verdict.doubts,
        notes=list(evidence_notes(terms, traffic)),
        requests=verdict.requests,
        credit=_credit(verdict.credit),
        credit_at_worst=_credit(verdict.credit_at_worst),
        objectives=[
            _report(result, evaluation, days, percentiles.get(result.name, {}))
            for result in verdict.objectives
        ],
        exclusions=verdict.exclusions,
        coverage=verdict.coverage,
        incidents=incidents,
        days=[day.start.astimezone(ZoneInfo(terms.timezone)).date() for day in days],
        traffic=traffic,
        sources=Sources(live=by_import.pop("", 0), imported=dict(sorted(by_import.items()))),
        terms=terms,
    )
    statement.summary = verdict_sentence(statement)
    return statement


def _credit(owed: Credit) -> StatementCredit:
    amount = None if owed.amount is None else f"{owed.amount:f}"
    return StatementCredit(percent=float(owed.percent), amount=amount, currency=owed.currency)


def _percentiles(objective: Objective) -> list[Decimal]:
    return sorted({*_TAIL, promised_percentile(objective)})


def _days(terms: Terms) -> list[Period]:
    """Every day of the whole period, from midnight to midnight in the contract's zone."""
    month = terms.whole_period
    first = datetime.combine(month.start.astimezone(ZoneInfo(terms.timezone)), time())
    midnights = (
        to_utc(first + timedelta(days=offset), terms.timezone) for offset in range(month.length.days + 3)
    )
    return [Period(start, end) for start, end in pairwise(midnights) if start < month.end]


def _report(
    result: ObjectiveResult, evaluation: Evaluation, days: list[Period], percentiles: DailyPercentiles
) -> ObjectiveReport:
    series, worst = evaluation.series[result.name], evaluation.series_at_worst[result.name]
    # An interval belongs to the day on which it starts.
    cuts = np.searchsorted(
        series.edges_us[:-1], [epoch_us(day.start) for day in days] + [epoch_us(days[-1].end)]
    )
    slices = [slice(start, stop) for start, stop in pairwise(cuts)]
    return ObjectiveReport(
        name=result.name,
        status=result.status,
        target=float(result.target),
        attainment=result.after.attainment,
        attainment_before_exclusions=result.before.attainment,
        attainment_at_worst=result.attainment_at_worst,
        doubts=result.doubts,
        observed=result.observed,
        credit_percent=float(result.credit_percent),
        credit_amount=None if result.credit_amount is None else f"{result.credit_amount:f}",
        counts=result.after,
        counts_before_exclusions=result.before,
        budget=result.budget,
        daily_attainment=[_attainment(series, day) for day in slices],
        daily_attainment_at_worst=[_attainment(worst, day) for day in slices] if result.doubts else [],
        daily_budget_left=_budget_left(result, series, slices),
        daily_percentiles=percentiles,
    )


def _attainment(series: Series, day: slice) -> float | None:
    """A day of which nothing is known has none, even where the contract counts its silence as good."""
    weight, spent = int(series.weight[day].sum()), float(series.spent[day].sum())
    seen = series.counted[day].any() or (series.basis[day] == Basis.PROBES).any()
    return 100 * (weight - spent) / weight if weight and (seen or spent) else None


def _budget_left(result: ObjectiveResult, series: Series, days: list[slice]) -> Daily:
    budget = result.budget
    if not budget or not budget.allowed:
        return [None] * len(days)
    return [
        100 - 100 * float(series.spent[: day.stop].sum()) * budget.per_weight / budget.allowed
        if day.start < day.stop
        else None
        for day in days
    ]
