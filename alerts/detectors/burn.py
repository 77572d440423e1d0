"""An objective that spends its budget too fast: a page while the harm goes on, and a ticket for longer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from alerts.cohorts import Roster, Subject
from alerts.detectors.base import RuleSeries, Survey, judge
from alerts.detectors.ongoing import Endpoints, Ongoing, looked_at_closely
from alerts.detectors.screening import Live, admitted, may_burn
from alerts.detectors.workbook import HOUR, LATELY, LOOK_BACK, MIN_BAD_LATELY, WINDOWS
from alerts.machine import Judgement, RulePolicy
from alerts.minutes import Minutes
from alerts.objectives import MINUTE, Watched
from alerts.records import AlertFinding, Severity
from alerts.rules import BURN_RULE, BurnRate
from alerts.spending import Spending, WindowCounts, lag_of
from alerts.tally import Integers
from core.periods import subtract
from core.time import Period, duration_us, epoch_us, format_duration, from_epoch_us
from sla.counts import Counts, Flags
from sla.grid import during

_MINUTE_US = duration_us(MINUTE)
# A ticket waits longer, so that a sudden outage is a page and not a ticket first.
_PENDING_FOR = {Severity.PAGE: 2 * MINUTE, Severity.TICKET: 15 * MINUTE}
# Where evaluations come more often than this, those waits shrink in proportion.
_USUAL_PACE = timedelta(seconds=15)
_MIN_REQUESTS = 10
_MOSTLY_BAD = 0.5
_STATES = {
    Judgement.CLEAR: "is not burning its budget fast",
    Judgement.MENDED: "burned its budget fast, but not in its latest requests",
    Judgement.TOO_FEW: "has too few requests that count towards it",
    Judgement.VOID: "does not apply at this time",
}


@dataclass(frozen=True)
class _Signs:
    """What an objective's page and ticket have in common, at each minute that is judged."""

    watched: Watched
    spending: Spending
    ongoing: Ongoing
    enough: Flags
    # Requests are being answered well right now. Without that, empty windows would pass for recovery.
    well: Flags

    @classmethod
    def of(cls, watched: Watched, minutes: Counts, period: Period, ends_us: Integers) -> "_Signs":
        """`minutes` may begin before `period`, and ends with it."""
        promised = during(
            np.arange(epoch_us(period.start), epoch_us(period.end), _MINUTE_US), watched.in_force
        )
        minutes = Counts(*(each[-len(promised) :] * promised for each in (minutes.good, minutes.counted)))
        spending = Spending.of(watched, minutes, period, ends_us)
        last = spending.last_requests(_MIN_REQUESTS, within=6 * HOUR)
        lately = spending.over(LATELY[Severity.PAGE])
        well = ((last.bad <= 1) | (last.ratio <= 2 * watched.allowed)) & (lately.counted > lately.bad)
        ongoing = Ongoing.of(watched, minutes, period, ends_us)
        return cls(watched, spending, ongoing, last.counted >= _MIN_REQUESTS, well)


class Burn:
    name = BURN_RULE
    counts_failures = True

    def __init__(
        self,
        settings: BurnRate,
        evaluate_every: timedelta,
        roster: Roster,
        minutes: Minutes,
        live: Live | None,
    ) -> None:
        """Without `live`, as in replay, every tenant is judged."""
        self._settings = settings
        self._evaluate_every = evaluate_every
        self._roster = roster
        self._minutes = minutes
        self._live = live
        # An alert that gets no reading is waiting for its turn, and stays as it is.
        self.policies: list[RulePolicy] = []

    def series(self, survey: Survey) -> Iterator[RuleSeries]:
        ends_us, places = np.unique(survey.until_us // _MINUTE_US * _MINUTE_US, return_inverse=True)
        endpoints, breached_pages = Endpoints(survey, ends_us, places), []
        for subject, severity, signs in self._signs(ends_us, survey.max_groups):
            is_active = self._live is not None and subject in self._live.subjects(BURN_RULE, severity)
            series = self._judge(signs, severity, survey.until_us, places, is_active or not self._live)
            is_breached = (series.verdicts == Judgement.BREACHED).any()
            if severity is Severity.PAGE and (is_active or is_breached):
                series = replace(series, verdicts_on=endpoints.verdicts_on(signs.ongoing, series.policy))
            if severity is Severity.PAGE and is_breached:
                breached_pages.append((signs.ongoing, series))
            elif is_breached or is_active or not subject.tenant:
                yield series
            # A replay's series are large, so none waits for others to share a query with.
            if not self._live:
                yield from looked_at_closely(breached_pages, self._minutes, survey.until_us)
                breached_pages = []
        yield from looked_at_closely(breached_pages, self._minutes, survey.until_us)

    def _signs(self, ends_us: Integers, max_groups: int) -> Iterator[tuple[Subject, Severity, _Signs]]:
        first, last = from_epoch_us(int(ends_us[0])), from_epoch_us(int(ends_us[-1]))
        period = Period(first - LOOK_BACK, last)
        self._minutes.update(self._roster, period)
        chosen = {severity: self._chosen(severity, period, max_groups) for severity in Severity}
        subjects = sorted(set().union(*chosen.values()))
        for subject, counts in zip(subjects, self._minutes.counts(subjects), strict=True):
            watched, severities = (
                self._roster.watched(subject),
                [each for each in Severity if subject in chosen[each]],
            )
            longest = max(WINDOWS[each][-1].long for each in severities) + HOUR + lag_of(watched.objective)
            needed = Period(first - min(longest // MINUTE * MINUTE, LOOK_BACK), last)
            signs = _Signs.of(watched, counts, needed, ends_us)
            yield from ((subject, severity, signs) for severity in severities)

    def _chosen(self, severity: Severity, period: Period, max_groups: int) -> set[Subject]:
        roster, minutes, min_bad = self._roster, self._minutes, self._settings.min_bad
        if not self._live:
            bad, _ = minutes.totals(period.length)
            return {*roster.singles(), *(minutes.subjects[at] for at in np.flatnonzero(bad >= min_bad))}
        worst_first = (
            (subject, severity is Severity.PAGE and share >= _MOSTLY_BAD)
            for subject, share in may_burn(roster, minutes, severity, min_bad)
        )
        tenants = admitted(roster, worst_first, self._live.subjects(BURN_RULE, severity), max_groups)
        return {*roster.singles(), *self._live.turns.take(severity, tenants)}

    def _policy(self, watched: Watched, severity: Severity) -> RulePolicy:
        settings = self._settings
        default = _PENDING_FOR[severity] * min(self._evaluate_every / _USUAL_PACE, 1)
        pending_for = default if settings.for_ is None or severity is Severity.TICKET else settings.for_
        return RulePolicy(
            BURN_RULE,
            watched.origin(f"burn {severity}"),
            severity,
            pending_for,
            default,
            settings.notify if severity is Severity.PAGE else settings.notify_tickets,
            settings.runbook,
            "At this rate the objective will be missed. Mend the cause, or record an agreed exclusion.",
        )

    def _judge(
        self, signs: _Signs, severity: Severity, until_us: Integers, places: Integers, may_be_active: bool
    ) -> RuleSeries:
        watched, spending, min_bad = signs.watched, signs.spending, self._settings.min_bad
        lately = spending.over(LATELY[severity])
        going_on = (lately.bad >= min(MIN_BAD_LATELY, min_bad)) & (lately.ratio > watched.allowed)
        # For each minute, the shortest pair of windows that holds, counted from 1.
        holding = np.zeros(len(going_on), np.int64)
        # Otherwise the long windows can change nothing, and most objectives are well most of the time.
        if may_be_active or going_on.any():
            for number, windows in enumerate(WINDOWS[severity], 1):
                if not holding.all():
                    holding[
                        (holding == 0) & windows.hold(spending, watched.allowed, watched.month, min_bad)
                    ] = number
        verdicts = judge(signs.enough, (holding > 0) & going_on, (holding == 0) & signs.well)
        promised = watched.in_force
        if severity is Severity.PAGE:
            promised = subtract(promised, watched.terms.excluded_periods(watched.objective))
            if may_be_active or holding.any():
                verdicts = signs.ongoing.correct(verdicts, signs.well & (lately.bad == 0))
        verdicts = np.where(during(until_us - 1, promised), verdicts[places], Judgement.VOID)

        def describe(index: int) -> AlertFinding:
            place, verdict = int(places[index]), verdicts[index]
            if verdict in _STATES or not holding[place]:
                return AlertFinding(
                    summary=f"Objective {watched.title} {_STATES.get(verdict, _STATES[Judgement.CLEAR])}"
                )
            length = WINDOWS[severity][holding[place] - 1].long
            window = spending.at(place).over(length)
            return AlertFinding(
                summary=_summary(watched, window, length, goes_on=verdict == Judgement.BREACHED)
            )

        policy, labels, where = self._policy(watched, severity), watched.labels, watched.where
        tolerated = signs.ongoing.harmless
        return RuleSeries(
            policy, labels, where, verdicts, describe, watched.suspects, locates=True, tolerated=tolerated
        )


def _summary(watched: Watched, window: WindowCounts, length: timedelta, *, goes_on: bool) -> str:
    burns, misses = ("burns", "misses") if goes_on else ("burned", "missed")
    target = f"its target of {watched.objective.target.normalize():f}%"
    pace = (
        f"{burns} {window.ratio[0] / watched.allowed:,.1f} times what {target} allows"
        if watched.allowed
        else f"{misses} {target}"
    )
    return (
        f"Objective {watched.title} {pace}: {window.bad[0]:,} of {window.counted[0]:,} requests "
        f"counted against it in the last {format_duration(length)}"
    )
