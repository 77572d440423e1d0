"""An endpoint on which nothing succeeds, whoever is said to be at fault.

A wrong route answers 404 to everyone, and callers give up on a server that hangs. Both look like callers'
own mistakes, which no error rate counts.
"""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from alerts.detectors.base import RuleSeries, Survey, common_step, labels_of, where_of
from alerts.labels import digest, spell
from alerts.machine import Judgement, RulePolicy
from alerts.queries.counts import Counter, CountQuestion
from alerts.records import AlertFinding, Share
from alerts.rules import NOTHING_SUCCEEDS, NothingSucceeds
from alerts.tally import GroupTally, Integers
from core.time import MICROSECOND, duration_us, format_duration
from sla.counts import Flags

_DAY = timedelta(days=1)
_UNANSWERED = Counter("unanswered")
_COUNTERS = (_UNANSWERED, Counter("throttle_rate"), Counter("error_rate"))
# In windows: how far back a quiet endpoint's requests are gathered.
_REACH = 12
# In parts of a window: the slices, and how fresh the latest request must be.
_SLICES, _FRESH = 20, 5
# An answer now and then among failures is no recovery.
_ANSWERED_TO_RECOVER = 0.1


class Unanswered:
    counts_failures = True

    def __init__(self, settings: NothingSucceeds) -> None:
        self._settings = settings
        self._policy = RulePolicy(
            NOTHING_SUCCEEDS,
            digest(NOTHING_SUCCEEDS),
            settings.severity,
            keep_firing_for=2 * settings.window / _FRESH,
            notify=settings.notify,
            runbook=settings.runbook,
            advice="Check the route, the model's name and the keys, and whether the endpoint hangs.",
        )
        self.name, self.policies = self._policy.name, [self._policy]

    def series(self, survey: Survey) -> Iterator[RuleSeries]:
        window = self._settings.window
        step = common_step(window / _SLICES, window / _FRESH, window)
        question = CountQuestion({}, ("endpoint",), _COUNTERS, step)
        ends_us = survey.ends_us(question)
        daily = CountQuestion({}, question.by, (_UNANSWERED,), timedelta(minutes=5), skips_maintenance=False)
        days = {each.group["endpoint"]: each for each in survey.tallies(daily, _DAY, self._policy)}
        days_end_us = survey.ends_us(daily)
        for tally in survey.tallies(question, _REACH * window, self._policy):
            answered_before = np.zeros(len(ends_us), np.bool_)
            if day := days.get(tally.group["endpoint"]):
                requests, unanswered = day.between(days_end_us - duration_us(_DAY), days_end_us)
                answered_before = requests > unanswered
            yield self._judge(tally, ends_us, answered_before)

    def _judge(self, tally: GroupTally, ends_us: Integers, answered_before: Flags) -> RuleSeries:
        settings, window_us = self._settings, duration_us(self._settings.window)
        earliest_us = ends_us - _REACH * window_us
        answers = GroupTally({}, tally.starts_us, tally.totals[:1] - tally.totals[1:2])
        last_answer_us = ends_us - answers.reach(ends_us, 1)
        answered_before = answered_before | (last_answer_us >= earliest_us)
        # The run of requests since the last slice that had an answer.
        since_us = np.maximum(last_answer_us + 1, earliest_us)
        run, _, _, throttled, *_ = tally.between(since_us, ends_us)
        first_us = np.append(tally.starts_us, 2**62)[np.searchsorted(tally.starts_us, since_us)]
        lasted_us = ends_us - tally.reach(ends_us, 1) - first_us
        fresh, fresh_unanswered, _, fresh_throttled, *_ = tally.between(
            ends_us - window_us // _FRESH, ends_us
        )
        breached = (
            answered_before & (run >= settings.min_requests) & (run > throttled) & (lasted_us >= window_us)
        )
        answered = fresh - fresh_unanswered
        recovered = answered > _ANSWERED_TO_RECOVER * (fresh - fresh_throttled)
        in_window = tally.between(ends_us - window_us, ends_us)
        collapsed = self._has_collapsed(tally, ends_us, in_window) & ~recovered
        verdicts = np.select(
            [
                (breached | collapsed) & (fresh > 0),
                recovered,
                tally.between(earliest_us, ends_us)[0] == 0,
            ],
            [Judgement.BREACHED, Judgement.CLEAR, Judgement.TOO_FEW],
            Judgement.NO_NEWS,
        )
        labels = labels_of({}, tally.group)

        def describe(index: int) -> AlertFinding:
            if verdicts[index] != Judgement.BREACHED:
                return AlertFinding(
                    summary=f"{answered[index]:,} of {fresh[index]:,} requests succeeded for {spell(labels)} "
                    f"in the last {format_duration(settings.window / _FRESH)}"
                )
            if not breached[index]:
                requests, unanswered = map(int, in_window[:2, index])
                return AlertFinding(
                    summary=f"Almost nothing succeeds for {spell(labels)}: {requests - unanswered:,} of "
                    f"{requests:,} requests in the last {format_duration(settings.window)} were answered",
                    share=Share(unanswered, requests, settings.window),
                )
            length = int(ends_us[index] - first_us[index]) * MICROSECOND
            return AlertFinding(
                summary=f"Nothing succeeds for {spell(labels)}: none of {run[index]:,} requests "
                f"in the last {format_duration(length)} was answered",
                share=Share(int(run[index]), int(run[index]), length),
            )

        where, tolerated = where_of({}, tally.group), 1 - _ANSWERED_TO_RECOVER
        return RuleSeries(
            self._policy, labels, where, verdicts, describe, (_UNANSWERED,), tolerated=tolerated
        )

    def _has_collapsed(self, tally: GroupTally, ends_us: Integers, in_window: Integers) -> Flags:
        """The answers have dwindled, as they do not under a caller's flood, and no error rate shows it."""
        window_us = duration_us(self._settings.window)
        starts_us = ends_us - window_us
        requests, unanswered, _, throttled, _, errors = in_window
        before, unanswered_before, *_ = tally.between(ends_us - _REACH * window_us, starts_us)
        _, unanswered_at_first, *_ = tally.between(starts_us, starts_us + window_us // _SLICES)
        answered, tried = requests - unanswered, requests - throttled
        usual = (before - unanswered_before) / (_REACH - 1)
        is_few = (answered > 0) & (answered < _ANSWERED_TO_RECOVER * np.minimum(tried, usual))
        has_lasted = (tried >= self._settings.min_requests) & (unanswered_at_first > 0)
        collapsed: Flags = is_few & has_lasted & (errors < _ANSWERED_TO_RECOVER * tried)
        return collapsed
