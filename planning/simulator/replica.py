"""One replica with continuous batching: every decode step gives each request a token."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any

import simpy

from planning.fleet import Member, Pool
from planning.simulator.jobs import ReplayedJob
from routing.jobs import JobAttempt, ModelServer

Stay = JobAttempt[ReplayedJob, "Replica"]
Report = Callable[[Stay], None]


def after(env: simpy.Environment, delay_s: float, action: Callable[[Any], None], subject: object) -> None:
    """A timeout with a callback, which costs a fraction of what a SimPy process does."""
    simpy.Timeout(env, delay_s).callbacks.append(lambda _: action(subject))


def luck_factor(spread: float, rng: float) -> float:
    """Log-normal with a mean of 1."""
    return math.exp(spread * (rng - spread / 2)) if spread else 1.0


class Replica(ModelServer):
    """Counts decode steps, not each request's tokens, so a change of pace costs the same for any batch."""

    def __init__(
        self, env: simpy.Environment, pool: Pool, member: Member, first_token: Report, last_token: Report
    ) -> None:
        super().__init__(member.slots, member.speed)
        self.pool = pool
        self._env = env
        self._batch = 0
        # On the count of steps: where each attempt began to decode, and how many steps a token takes it.
        self._decoding: dict[Stay, tuple[float, float]] = {}
        self._first_token = first_token
        self._last_token = last_token
        self._steps = 0.0
        self._counted_at_s = 0.0
        self._step_s = 1.0
        self._endings: list[tuple[float, int, Stay]] = []
        self._serial = itertools.count()
        self._alarm_s = math.inf

    def start(self, attempt: Stay) -> None:
        self._change_batch(+1)
        job, pool = attempt.job, self.pool
        prefill_s = self.speed.prefill_s(job.demand.uncached_tokens + job.generated_tokens)
        prefill_s *= luck_factor(pool.prefill_spread, job.demand.prefill_luck)
        after(self._env, prefill_s, self._decode, attempt)

    def stop(self, attempt: Stay) -> None:
        self._change_batch(-1)
        self._set_alarm()
        if attempt in self._decoding:
            first_step, steps_per_token = self._decoding.pop(attempt)
            attempt.job.generated_tokens += (self._steps - first_step) / steps_per_token

    def _change_batch(self, change: int) -> None:
        self._count_steps()
        self._batch += change
        # Never zero, which a fleet fitted from one-token answers would give.
        self._step_s = max(self.speed.step_s(self._batch or 1), 1e-7)

    def _count_steps(self) -> None:
        now_s = self._env.now
        self._steps = self._steps + (now_s - self._counted_at_s) / self._step_s if self._batch else 0.0
        self._counted_at_s = now_s

    def _decode(self, attempt: Stay) -> None:
        if attempt.over:
            return
        self._first_token(attempt)
        self._count_steps()
        job = attempt.job
        job.generated_tokens = job.generated_tokens or 1.0
        steps_per_token = luck_factor(self.pool.decode_spread, job.demand.decode_luck)
        self._decoding[attempt] = self._steps, steps_per_token
        steps_left = max(0.0, job.demand.output_tokens - job.generated_tokens) * steps_per_token
        heapq.heappush(self._endings, (self._steps + steps_left, next(self._serial), attempt))
        self._set_alarm()

    def _next_ending_s(self) -> float:
        endings = self._endings
        while endings and endings[0][2].over:
            heapq.heappop(endings)
        return self._counted_at_s + (endings[0][0] - self._steps) * self._step_s if endings else math.inf

    def _set_alarm(self) -> None:
        """An alarm that rings early sets the next, so only an ending that has come nearer needs a new one."""
        ending_s = self._next_ending_s()
        if ending_s < self._alarm_s:
            self._alarm_s = ending_s
            after(self._env, max(0.0, ending_s - self._env.now), self._ring, ending_s)

    def _ring(self, set_for_s: float) -> None:
        if set_for_s != self._alarm_s:
            return
        # Not the clock, which rounding may have left just short of it.
        while self._next_ending_s() <= set_for_s:
            self._last_token(heapq.heappop(self._endings)[2])
        self._alarm_s = math.inf
        self._set_alarm()
