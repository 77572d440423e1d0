"""Exact nearest-rank percentiles of any number of requests, in little memory.

One scan brackets each percentile with a coarse histogram. The next counts the values under the bracket, and
tallies only those inside it.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil
from typing import Any

import numpy as np

from sla.objective import Objective
from sla.request import Measure
from sla.terms import Terms
from sla.time import Period
from store.clickhouse import Store
from store.conditions import SharedParams, has_value_sql, judged_sql, with_probes
from store.sql import MEASURES, Params

# A bfloat16 keeps 8 significant bits, so a value lies less than 1/128 above its bucket's.
_MARGIN = 1 / 120
# Keeps the bracket around the rank, whichever way the histogram rounds it.
_SLACK = 1e-9


def observed_values(
    store: Store, terms: Terms, objectives: Sequence[Objective], period: Period
) -> dict[str, float]:
    """See `sla.counts.CountSource.observed`."""
    found: dict[str, float] = {}
    margin, pending = _MARGIN, list(objectives)
    # Spans that arrive between the two scans can move a rank out of its bracket.
    while pending:
        brackets = _brackets(store, terms, pending, period, margin)
        pending = [each for each in pending if each.name in brackets]
        found |= _pick(store, terms, pending, period, brackets) if pending else {}
        margin, pending = margin * 8, [each for each in pending if each.name not in found]
    return found


def _brackets(
    store: Store, terms: Terms, objectives: Sequence[Objective], period: Period, margin: float
) -> dict[str, tuple[float, float]]:
    params = SharedParams()
    columns = []
    for index, objective in enumerate(objectives):
        value, condition = _value_and_condition(terms, objective, params)
        level = float(100 - objective.target if objective.at_least else objective.target) / 100
        levels = f"{max(level - _SLACK, 0):.12f}, {min(level + _SLACK, 1):.12f}"
        columns.append(f"countIf({condition}) AS n{index}")
        columns.append(f"quantilesBFloat16If({levels})({value}, {condition}) AS near{index}")
    row = _aggregate(store, terms, period, columns, params)
    return {
        objective.name: (row[f"near{index}"][0] * (1 - margin), row[f"near{index}"][1] * (1 + margin))
        for index, objective in enumerate(objectives)
        if row[f"n{index}"]
    }


def _pick(
    store: Store,
    terms: Terms,
    objectives: Sequence[Objective],
    period: Period,
    brackets: dict[str, tuple[float, float]],
) -> dict[str, float]:
    params = SharedParams()
    columns = []
    for index, objective in enumerate(objectives):
        value, condition = _value_and_condition(terms, objective, params)
        low, high = map(params.number, brackets[objective.name])
        inside = f"sumMapIf([{value}], [toInt64(1)], {condition} AND {value} BETWEEN {low} AND {high})"
        columns += [
            f"countIf({condition}) AS n{index}",
            f"countIf({condition} AND {value} < {low}) AS b{index}",
        ]
        columns += [f"{inside}.1 AS values{index}", f"{inside}.2 AS times{index}"]
    row = _aggregate(store, terms, period, columns, params)
    found = {}
    for index, objective in enumerate(objectives):
        count, below, values = row[f"n{index}"], row[f"b{index}"], row[f"values{index}"]
        rank = ceil(Fraction(objective.target) * count / 100)
        ascending = count + 1 - rank if objective.at_least else rank
        place = int(np.searchsorted(np.cumsum(row[f"times{index}"]), ascending - below))
        if below < ascending and place < len(values):
            found[objective.name] = values[place] / (1 if objective.at_least else 1000)
    return found


def _value_and_condition(terms: Terms, objective: Objective, params: Params) -> tuple[str, str]:
    measure = Measure(objective.measure)
    condition = f"({has_value_sql(measure)} AND {judged_sql(terms, objective, params)})"
    return f"toFloat64(ifNull({MEASURES[measure]}, 0))", condition


def _aggregate(
    store: Store, terms: Terms, period: Period, columns: list[str], params: Params
) -> dict[str, Any]:
    requests = store.requests(with_probes(terms, period), params)
    return store.rows(f"SELECT {', '.join(columns)} FROM {requests}", params)[0]
