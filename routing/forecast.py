"""Predicts how long a request would take on a backend, from the requests before it."""

import math
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field

from routing.recent import Recent
from routing.view import Backend, Estimate, Place, Ticket

# Requests that agree in these labels are taken to have answers of like length.
KIND_LABELS = ("endpoint", "tenant", "feature", "request_class", "priority")
# Beyond this many, the kind that was seen longest ago is forgotten.
_MAX_KINDS = 5_000
# No request is refused for the length of fewer answers than this.
_EVIDENCE = 3
# A wait may cost a request a fifth of its chance to finish.
_SURE = 0.8
# Of the requests that only the forecast keeps from a free slot, one in so many is tried all the same: fewer
# as trials fail. So is the first after this long with nothing new.
_FIRST_TRIAL_EVERY, _LAST_TRIAL_EVERY, _TRIAL_AFTER_S = 5, 20, 10
# An answer that was cut off beyond every known length is taken to have been this much longer.
_LONGER = 1.25


@dataclass(slots=True)
class _Habits:
    lengths: Recent = field(default_factory=Recent)
    finished_lengths: Recent = field(default_factory=Recent)
    uncached_shares: Recent = field(default_factory=Recent)
    checked_s: float = -math.inf
    refusals: int = 0
    trial_every: int = _FIRST_TRIAL_EVERY


class Forecast:
    """It starts with no guess, and so refuses nothing until it has seen a reason."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Habits] = {}
        self._all = _Habits()

    def learn(self, ticket: Ticket, output_tokens: float, uncached_share: float, now_s: float) -> None:
        for habits in (self._own(ticket), self._all):
            habits.lengths.add(output_tokens)
            habits.finished_lengths.add(output_tokens)
            habits.uncached_shares.add(uncached_share)
            habits.checked_s = now_s

    def learn_from_cut_off(self, ticket: Ticket, output_tokens: float, now_s: float) -> None:
        """It stands for the median of the finished answers that were longer, much as in Kaplan-Meier."""
        habits = self._own(ticket)
        finished = habits.finished_lengths.ordered
        if output_tokens:
            longer = finished[bisect_right(finished, output_tokens) :]
            habits.lengths.add(longer[len(longer) // 2] if longer else _LONGER * output_tokens)
            habits.checked_s = now_s

    def wants_trial(self, ticket: Ticket, now_s: float) -> bool:
        """Asked before a refusal beside a free slot. A forecast that is never tried stays wrong for ever."""
        habits = self._own(ticket)
        habits.refusals += 1
        if habits.refusals >= habits.trial_every or now_s - habits.checked_s > _TRIAL_AFTER_S:
            habits.refusals, habits.checked_s = 0, now_s
        return not habits.refusals

    def note_trial(self, ticket: Ticket, *, in_time: bool) -> None:
        habits = self._own(ticket)
        fewer = min(max(2 * habits.trial_every, _FIRST_TRIAL_EVERY), _LAST_TRIAL_EVERY)
        habits.trial_every = 1 if in_time else fewer

    def about(self, ticket: Ticket, error: float = 1) -> "Prediction":
        own = self._kinds.get(ticket.kind)
        has_evidence = own is not None and len(own.lengths.ordered) >= _EVIDENCE
        return Prediction(ticket, own or self._all, has_evidence, error)

    def _own(self, ticket: Ticket) -> _Habits:
        known = self._kinds.pop(ticket.kind, None)
        habits = self._kinds[ticket.kind] = known or _Habits()
        if len(self._kinds) > _MAX_KINDS:
            del self._kinds[next(iter(self._kinds))]
        return habits


class Prediction:
    """For one request, which a router asks about on many backends. `error` multiplies every time."""

    def __init__(self, ticket: Ticket, habits: _Habits, has_evidence: bool, error: float) -> None:
        self._ticket, self._error = ticket, error
        self._lengths = habits.lengths
        self._has_evidence = has_evidence
        self._prompt_tokens = ticket.input_tokens * habits.uncached_shares.mean(1)
        self.usual_steps = self._steps(habits.lengths.quantile(0.5))

    def on(self, backend: Backend, place: Place, now_s: float) -> Estimate:
        queue_s = max(
            backend.queue_s(self._ticket, place) * self._error, backend.quota_wait_s(self._ticket, now_s)
        )
        prefill_s, decode_s = self.prefill_s(backend), self.usual_steps * self._step_s(backend)
        return Estimate(queue_s, prefill_s, decode_s, backend.engine_backlog * (prefill_s + decode_s))

    def prefill_s(self, backend: Backend) -> float:
        return backend.speed.prefill_s(self._prompt_tokens) * self._error

    def work_s(self, backend: Backend) -> float:
        """How long it holds a slot on average, which is what those behind it wait for."""
        work_s = self.prefill_s(backend) + self._steps(self._lengths.mean(0)) * self._step_s(backend)
        return min(work_s, self._ticket.deadline_s - self._ticket.arrived_s)

    def long_decode_s(self, backend: Backend) -> float:
        return self._steps(self._lengths.quantile(0.9)) * self._step_s(backend)

    def needed_s(self, backend: Backend, margin_s: float) -> float:
        """What must be left when it starts: enough for a usual answer, and for most that can fit."""
        prefill_s, step_s = self.prefill_s(backend) + margin_s, self._step_s(backend)
        if not self._has_evidence or not step_s:
            return prefill_s
        lengths, allowed_s = self._lengths.ordered, self._ticket.deadline_s - self._ticket.arrived_s
        # The margin counts twice, so that an answer which only just fits does not forbid every wait.
        fitting = bisect_right(lengths, 1 + (allowed_s - prefill_s - margin_s) / step_s)
        most_steps = self._steps(lengths[math.ceil(_SURE * fitting) - 1]) if fitting else 0
        return prefill_s + max(self.usual_steps, most_steps) * step_s

    def _steps(self, output_tokens: float) -> float:
        return max(0, min(output_tokens, self._ticket.output_limit) - 1)

    def _step_s(self, backend: Backend) -> float:
        return backend.newcomer_step_s() * self._error
