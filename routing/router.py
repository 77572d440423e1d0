"""One policy's parts, put together."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from routing.affinity import is_worth_it
from routing.forecast import Forecast
from routing.hedging import Hedges
from routing.order import DEFERRED, FairPriority, FairWithinPriority, FirstComeFirstServed, Priority
from routing.placement import (
    DeadlineAware,
    LatencyAware,
    LeastLoaded,
    Placement,
    Question,
    Random,
    RoundRobin,
)
from routing.policy import Policy, Tuning
from routing.view import Backend

if TYPE_CHECKING:
    from routing.jobs import RoutedJob

Tiers = Sequence[Sequence[Backend]]

# More slack than this counts as this much, so that a request with no target is not passed for ever.
_LONGEST_SLACK_S = 60


class Router:
    def __init__(self, policy: Policy, tuning: Tuning, seed: int, forecast: Forecast | None = None) -> None:
        """With a `forecast`, every request is predicted, whether or not the policy needs that."""
        orders = {
            "fcfs": FirstComeFirstServed(),
            "priority": Priority(),
            "aging": Priority(tuning.aging.total_seconds()),
            "fair": FairPriority(),
            "priority+fair": FairWithinPriority(Priority()),
            "aging+fair": FairWithinPriority(Priority(tuning.aging.total_seconds())),
        }
        placements: dict[str, Placement] = {
            "shared-queue": LeastLoaded(),
            "round-robin": RoundRobin(),
            "random": Random(seed),
            "least-loaded": LeastLoaded(),
            "latency-aware": LatencyAware(),
            "deadline-aware": DeadlineAware(tuning.margin.total_seconds()),
            "deadline-defer": DeadlineAware(tuning.margin.total_seconds()),
        }
        self.order = orders[policy.order]
        self.forecast = forecast or Forecast()
        self.shares_queue = policy.placement == "shared-queue"
        self.preempts = "preempt" in policy.extras
        self.falls_back = "fallback" in policy.extras
        self.weighs_stakes = "budget-aware" in policy.extras
        self.reserved_share = tuning.reserved_share if policy.extras & {"reserve", "headroom"} else 0.0
        self.keeps_headroom = "headroom" in policy.extras
        self.hedges = Hedges(tuning) if "hedge" in policy.extras else None
        self._placement = placements[policy.placement]
        self.rejects = policy.placement == "deadline-aware"
        self.heeds_deadlines = isinstance(self._placement, DeadlineAware)
        self._has_targets = isinstance(self._placement, LatencyAware | DeadlineAware)
        self.by_load = self._has_targets or isinstance(self._placement, LeastLoaded)
        self.uses_forecast = bool(forecast or self._has_targets or self.falls_back or self.hedges)
        self._fallback_after_s = tuning.fallback_after.total_seconds()

    def question(self, job: "RoutedJob", now_s: float) -> Question:
        return Question(job.ticket, job.place, self.forecast.about(job.ticket, job.forecast_error), now_s)

    def route(self, job: "RoutedJob", tiers: Tiers, now_s: float) -> Backend | None:
        """Where a job with no attempt goes, or None if it would miss its deadline everywhere."""
        if not self.uses_forecast and len(tiers[0]) == 1:
            return tiers[0][0]
        question = self.question(job, now_s)
        if self._has_targets and job.place.turn_s is None and job.place is not DEFERRED:
            slack_s = self._placement.slack_s(question, tiers[0][0]) + now_s - job.ticket.arrived_s
            job.place = job.place._replace(turn_s=job.ticket.arrived_s + min(slack_s, _LONGEST_SLACK_S))
            question = question._replace(place=job.place)
        backend, choices = self._first_that_will_do(question, self._open_tiers(job, tiers))
        if self._has_targets and (doubted := self._worth_a_recheck(job, question, tiers[0], backend)):
            job.is_trial = job.is_settled = True
            return doubted
        if backend:
            return self._or_holder(job, question, backend)
        if not self.must_be_in_time(job):
            return min(choices, key=lambda backend: question.estimate(backend).first_token_s)
        free = [each for each in tiers[0] if each.active < each.slots and not question.estimate(each).queue_s]
        if free and self.forecast.wants_trial(job.ticket, now_s):
            job.is_trial = job.is_settled = True
            return min(free, key=lambda backend: question.estimate(backend).total_s)
        # It may yet get in, where those who wait cost most beside it, if one of them gives way.
        return max(
            (
                backend
                for backend in tiers[0]
                if self._placement.slack_s(question, backend) > backend.least_quota_wait_s(job.ticket, now_s)
            ),
            key=lambda backend: (
                backend.mean_work_s(job.place.level) / (question.prediction.work_s(backend) or 1)
            ),
            default=None,
        )

    def patience_s(self, job: "RoutedJob", backend: Backend, now_s: float) -> float:
        """How much longer a job may wait there before `move` is asked."""
        if job.is_settled or not (self._has_targets or self.falls_back):
            return math.inf
        question = self.question(job, now_s)
        slack_s = self._placement.slack_s(question, backend)
        if slack_s < math.inf or not self.falls_back:
            return slack_s
        return job.ticket.arrived_s + self._overflow_after_s(question) - now_s

    def is_too_late(self, job: "RoutedJob", backend: Backend, now_s: float) -> bool:
        """Asked as its turn comes, since more may be known than when it joined the queue."""
        return self.must_be_in_time(job) and self._placement.slack_s(self.question(job, now_s), backend) <= 0

    def move(self, job: "RoutedJob", here: Backend, tiers: Tiers, now_s: float) -> Backend | None:
        """For a job that has waited too long: another backend, this one, or None as `route` gives it."""
        job.left_behind = (*job.left_behind, here.name)
        others = [
            [backend for backend in tier if backend.name not in job.left_behind]
            for tier in self._open_tiers(job, tiers)
        ]
        backend, _ = self._first_that_will_do(self.question(job, now_s), [tier for tier in others if tier])
        if backend or self.must_be_in_time(job):
            return backend
        job.is_settled = True
        return here

    def hedge_choices(self, job: "RoutedJob", first: Backend, tiers: Tiers) -> list[Backend]:
        """A later tier only with `fallback`, or where the first has no other replica."""
        elsewhere = [
            sorted((each for each in tier if each.replicas > (each.name == first.name)), key=Backend.load)
            for tier in tiers
        ]
        allowed = self._open_tiers(job, [tier for tier in elsewhere if tier])
        return [backend for tier in allowed for backend in tier]

    def _open_tiers(self, job: "RoutedJob", tiers: Tiers) -> Tiers:
        if not self.falls_back:
            return tiers[:1]
        if not job.ticket.yields:
            return tiers
        # Half of each fallback is kept for those with more at stake.
        later = ([backend for backend in tier if backend.load() < 0.5] for tier in tiers[1:])
        return [*tiers[:1], *filter(None, later)]

    def _first_that_will_do(self, question: Question, tiers: Tiers) -> tuple[Backend | None, list[Backend]]:
        """Also gives the best of each tier that will not."""
        choices: list[Backend] = []
        for backends in tiers:
            # With every replica down, the request waits for one.
            reachable = [backend for backend in backends if backend.slots] or backends
            backend, feasible = self._placement.choose(question, reachable)
            # A request that has a target overflows only for that.
            if feasible and (
                not self.falls_back
                or self._placement.slack_s(question, backend) < math.inf
                or question.estimate(backend).wait_s <= self._overflow_after_s(question)
            ):
                return backend, choices
            choices.append(backend)
        return None, choices

    def _worth_a_recheck(
        self, job: "RoutedJob", question: Question, first_tier: Sequence[Backend], chosen: Backend | None
    ) -> Backend | None:
        """One that was slow, and has stood idle since, while requests wait or go to a later tier."""
        doubted = next(
            (each for each in first_tier if each.recheck_s <= question.now_s and not each.load()), None
        )
        if (
            not doubted
            or job.is_settled
            or (chosen and chosen in first_tier and not question.estimate(chosen).queue_s)
        ):
            return None
        return doubted

    def _overflow_after_s(self, question: Question) -> float:
        return self._fallback_after_s * (1 - question.ticket.stake / 2)

    def must_be_in_time(self, job: "RoutedJob") -> bool:
        return self.heeds_deadlines and job.ticket.deadline_s < math.inf and not job.is_settled

    def _or_holder(self, job: "RoutedJob", question: Question, usual: Backend) -> Backend:
        holder = job.holder
        if holder is None or holder is usual or holder.tier != usual.tier:
            return usual
        wait_s = question.estimate(holder).wait_s
        # Those who wait in a shared queue wait for the holder too.
        extra_wait_s = wait_s if self.shares_queue else wait_s - question.estimate(usual).wait_s
        is_in_time = wait_s < self._placement.slack_s(question, holder)
        steps = question.prediction.usual_steps
        return (
            holder
            if is_in_time and is_worth_it(holder, usual, job.held_tokens, steps, extra_wait_s)
            else usual
        )
