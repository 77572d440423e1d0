"""A contract's terms as SQL conditions over requests. None of them is ever NULL.

They apply within `store.requests(terms.selection, params)`, which holds the contract's own match.
"""

from collections.abc import Sequence
from fractions import Fraction

from core.periods import merge
from core.request import DEGRADED_TIER, PRIMARY_TIERS, Layer, Measure
from core.selection import Match, Selection
from core.time import Period, duration_us, epoch_us
from sla.objective import ALL_FALLBACKS, Objective, Promise
from sla.terms import AppliedExclusion, Terms
from store.sql import HAS_DEADLINE, HAS_TPS, IS_ABANDONED, IS_OK, MEASURES, TIMED_TOKENS, Params, match_sql

ENDED_US = "toUnixTimestamp64Micro(ended_at)"
# Under an hour, so that each hour is looked at, and prime, so that no timetable keeps step with it.
SPOT_CHECK_EVERY = 59


class SharedParams(Params):
    """Gives equal values one placeholder, so that equal conditions are equal text and are computed once."""

    def __init__(self) -> None:
        super().__init__()
        self._placeholders: dict[tuple[str, str], str] = {}

    def bind(self, value: object, kind: str) -> str:
        key = (repr(value), kind)
        if key not in self._placeholders:
            self._placeholders[key] = super().bind(value, kind)
        return self._placeholders[key]


def with_probes(terms: Terms, period: Period) -> Selection:
    """The contract's requests, and the probes that an objective may ask for. `traffic_sql` parts them."""
    return terms.selection.during(period).where({"layer": tuple(Layer)})


def spot_check_sql(period: Period, params: Params) -> str:
    """One minute in `SPOT_CHECK_EVERY`. The index finds these, so a busy month is hardly read."""
    first_s, end_s = int(period.start.timestamp()) // 60 * 60, int(period.end.timestamp())
    minutes_s = params.integers(range(first_s, end_s, 60 * SPOT_CHECK_EVERY))
    return f"toUInt32(toStartOfMinute(ended_at)) IN {minutes_s}"


def traffic_sql(*matches: Match) -> str:
    """Leaves probes out, unless one of these matches says which layers it wants."""
    return "1" if any("layer" in match for match in matches) else "layer != 'probe'"


def selected_sql(objective: Objective, params: Params) -> str:
    """The requests that the objective is about: by their labels, and by the size of their prompts."""
    conditions = [match_sql(objective.match, params)]
    if objective.input_tokens_above is not None:
        conditions.append(_prompt_above_sql(objective.input_tokens_above, params))
    if objective.input_tokens_at_most is not None:
        conditions.append(f"NOT {_prompt_above_sql(objective.input_tokens_at_most, params)}")
    return _all_of(*conditions)


def _prompt_above_sql(tokens: int, params: Params) -> str:
    return f"ifNull(input_tokens > {params.integer(tokens)}, 0)"


def counted_sql(objective: Objective, params: Params) -> str:
    """The requests that the objective counts, before exclusions."""
    return _all_of(selected_sql(objective, params), eligible_sql(objective, params))


def good_sql(objective: Objective, params: Params) -> str:
    """Those of them that are good."""
    return _all_of(selected_sql(objective, params), passes_sql(objective, params))


def countable_sql(objective: Objective, params: Params) -> str:
    """The requests that the objective could count, whatever their outcome."""
    needs = "deadline_us IS NOT NULL" if objective.measure is Promise.DEADLINE else "1"
    return _all_of(selected_sql(objective, params), needs)


def judged_sql(terms: Terms, objective: Objective, params: Params) -> str:
    """The requests that the objective counts, after exclusions. It also applies within `with_probes`."""
    excluded = excluded_sql(terms.exclusions_of(objective), params)
    return _all_of(
        traffic_sql(terms.match, objective.match), counted_sql(objective, params), f"NOT {excluded}"
    )


def excluded_sql(exclusions: Sequence[AppliedExclusion], params: Params) -> str:
    maintenance = merge(period for each in exclusions if each.is_maintenance for period in each.periods or ())
    conditions = [covers_sql(each, params) for each in exclusions if not each.is_maintenance]
    if maintenance:
        conditions.append(_during_sql(maintenance, params))
    return f"({' OR '.join(conditions) or '0'})"


def booked_sql(exclusions: Sequence[AppliedExclusion], params: Params) -> str:
    """The name of the first of these exclusions that covers a request, or the empty string."""
    cases = [f"{covers_sql(each, params)}, {params.text(each.name)}" for each in exclusions]
    return f"multiIf({', '.join(cases)}, '')" if cases else "''"


def covers_sql(exclusion: AppliedExclusion, params: Params) -> str:
    conditions = [match_sql(exclusion.match, params)]
    if exclusion.periods is not None:
        conditions.append(_during_sql(exclusion.periods, params))
    if exclusion.input_tokens_above is not None:
        conditions.append(_prompt_above_sql(exclusion.input_tokens_above, params))
    if exclusion.output_tokens_below is not None:
        limit = params.integer(exclusion.output_tokens_below)
        conditions.append(f"{IS_OK} AND ifNull(output_tokens < {limit}, 0)")
    return _all_of(*conditions)


def eligible_sql(objective: Objective, params: Params) -> str:
    """What the objective's measure counts, whatever its `match`."""
    if objective.measure is Promise.DEADLINE:
        return HAS_DEADLINE
    failed = f"outcome IN {params.texts(objective.failures)}"
    if objective.failure_statuses:
        failed += f" AND toInt64(ifNull(status, 0)) IN {params.integers(objective.failure_statuses)}"
    if objective.bounded is None:
        return f"({IS_OK} OR ({failed}))"
    measured = has_value_sql(objective.bounded)
    if objective.measure is Promise.TTFT and objective.count_abandoned and objective.at_most is not None:
        too_late = (
            f"e2e_us {'>=' if objective.strict else '>'} {params.integer(duration_us(objective.at_most))}"
        )
        measured = f"({measured} OR ({IS_ABANDONED} AND ifNull({too_late}, 0)))"
    return f"({measured} OR ({failed}))" if objective.count_failures else measured


def has_value_sql(measure: Measure) -> str:
    return f"({IS_OK} AND {HAS_TPS if measure is Measure.TPS else f'{MEASURES[measure]} IS NOT NULL'})"


def passes_sql(objective: Objective, params: Params) -> str:
    """What the objective's measure calls good, whatever its `match`. Each such request is also eligible."""
    conditions = [IS_OK, _within_bound_sql(objective, params)]
    if ALL_FALLBACKS in objective.degraded_fallbacks:
        conditions.append(f"fallback_tier IN {params.texts(PRIMARY_TIERS)}")
    else:
        degraded = (DEGRADED_TIER, *objective.degraded_fallbacks)
        conditions.append(f"fallback_tier NOT IN {params.texts(degraded)}")
    return _all_of(*conditions)


def _within_bound_sql(objective: Objective, params: Params) -> str:
    within = "<" if objective.strict else "<="
    if objective.at_least is not None:
        # In whole numbers, so that a speed exactly at the bound is not lost to rounding. The product fits
        # 64 bits, as a bound has at most three decimals.
        per_us = Fraction(objective.at_least) / 1_000_000
        scaled = f"({TIMED_TOKENS} - 1) * {params.integer(per_us.denominator)} - {int(objective.strict)}"
        longest_us = f"intDiv({scaled}, {params.integer(per_us.numerator)})"
        return f"{HAS_TPS} AND ifNull(e2e_us - ttft_us <= {longest_us}, 0)"
    if objective.bounded and objective.at_most is not None:
        bound_us = params.integer(duration_us(objective.at_most))
        return f"ifNull({MEASURES[objective.bounded]} {within} {bound_us}, 0)"
    return f"ifNull(e2e_us {within} deadline_us, 0)" if objective.measure is Promise.DEADLINE else "1"


def _during_sql(periods: Sequence[Period], params: Params) -> str:
    """A time lies in a period when the last edge at or before it is a start."""
    if not periods:
        return "0"
    edges_us = [epoch_us(edge) for period in periods for edge in (period.start, period.end)]
    return f"roundDown({ENDED_US}, {params.integers([-1, *edges_us])}) IN {params.integers(edges_us[::2])}"


def _all_of(*conditions: str) -> str:
    """Without those that always hold, which ClickHouse would still compute for each row."""
    return f"({' AND '.join(each for each in conditions if each.strip('()') != '1') or '1'})"
