"""Owns each request from its arrival to its end. It is told events, and gives its driver commands."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol

from core.request import Outcome
from routing.jobs import AnyJob, AnyServer, JobAttempt
from routing.order import DEFERRED
from routing.router import Router
from routing.station import Station
from routing.view import Backend

# A request fails when it loses this many servers.
MAX_INTERRUPTIONS = 5
# Quotas are counted in whole seconds.
_QUOTA_CHECK_S = 1
# A copy that found no room is asked for again after as long as its request has waited, or at least this.
_HEDGE_AGAIN_S = 0.05


class Driver(Protocol[AnyJob, AnyServer]):
    """A command must not call the dispatcher back before it returns."""

    def now_s(self) -> float: ...

    def after(
        self, delay_s: float, action: Callable[[Any], None], subject: object
    ) -> Callable[[], object] | None:
        """Sets a timer for `action(subject)`. It may give a way to cancel it."""

    def tiers(self, job: AnyJob) -> Sequence[Sequence[Backend]]:
        """What is known of the stations that the job may go to now, by tier. With none, it is turned away."""

    def station(self, backend: Backend) -> Station[AnyJob, AnyServer]: ...

    def start(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer) -> None:
        """The attempt has a slot."""

    def stop(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer) -> None:
        """It has given its slot up, for whatever reason."""

    def end(self, job: AnyJob) -> None:
        """The job has its outcome. This is called once for each."""


@dataclass
class Interventions:
    hedges: int = 0
    hedge_slot_s: float = 0.0
    preemptions: int = 0
    interruptions: int = 0


class Dispatcher(Generic[AnyJob, AnyServer]):
    def __init__(self, driver: Driver[AnyJob, AnyServer]) -> None:
        self.interventions = Interventions()
        self._driver = driver
        self._awaiting_quota: set[Station[AnyJob, AnyServer]] = set()

    def arrive(self, job: AnyJob) -> None:
        job.place = job.router.order.admit(job.ticket)
        if job.router.hedges:
            job.router.hedges.earn()
        self.route(job)

    def route(self, job: AnyJob) -> None:
        """Sends a job that has no attempt to a station. After `fail`, that is a retry."""
        tiers, now_s = self._driver.tiers(job), self._driver.now_s()
        if not tiers:
            self._reject(job)
        elif backend := job.router.route(job, tiers, now_s):
            self._send_or_reject(job, backend)
        else:
            self._out_of_time(job, min(tiers[0], key=Backend.load))

    def first_token(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        job, now_s = attempt.job, self._driver.now_s()
        job.has_first_token = True
        if job.router.hedges and job.streams and attempt.server:
            attempt.server.first_tokens.add(now_s - attempt.started_s, attempt.prefill_s)
        if len(job.attempts) > 1:
            loser = job.attempts[job.attempts[0] is attempt]
            if loser.server:
                self.interventions.hedge_slot_s += now_s - loser.started_s
            self.fail(loser)

    def fail(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        """Ends an attempt but not its job, which keeps its rank."""
        self._leave(attempt)
        self._refill(attempt)

    def end(self, job: AnyJob, outcome: Outcome) -> None:
        """For every ending, at any stage. Only the first counts."""
        if job.outcome:
            return
        attempts = job.attempts[:]
        for attempt in attempts:
            self._leave(attempt)
        job.outcome = outcome
        job.router.order.release(job.ticket)
        if job.is_trial:
            in_time = outcome is Outcome.OK and self._driver.now_s() <= job.ticket.deadline_s
            job.router.forecast.note_trial(job.ticket, in_time=in_time)
        self._driver.end(job)
        for attempt in attempts:
            self._refill(attempt)

    def take_out(
        self, server: AnyServer, stations: Sequence[Station[AnyJob, AnyServer]], *, gone: bool
    ) -> None:
        """These stations stop feeding it. Its active attempts go on unless it is `gone`."""
        for station in stations:
            station.switch(server, up=False)
        lost = [attempt for station in stations for attempt in station.active_on(server)] if gone else []
        stranded = [
            each for station in stations if not station.backend.replicas for each in station.line.everyone()
        ]
        self._reroute([*lost, *stranded])

    def let_back(self, server: AnyServer, stations: Sequence[Station[AnyJob, AnyServer]]) -> None:
        for station in stations:
            station.switch(server, up=True)
        self._fill(stations)

    def close(
        self, stations: Sequence[Station[AnyJob, AnyServer]], router_for: Callable[[AnyJob], Router]
    ) -> None:
        """For stations that the driver no longer offers. Those who wait go to their new router."""
        for station in stations:
            for server in station.servers:
                station.switch(server, up=False)
        waiting = [attempt for station in stations for attempt in station.line.everyone()]
        for attempt in waiting:
            self._leave(attempt)
        jobs = sorted((attempt.job for attempt in waiting), key=lambda job: job.ticket.arrived_s)
        for job in jobs:
            job.router.order.release(job.ticket)
            job.router, job.is_settled, job.left_behind = router_for(job), False, ()
            job.place = job.router.order.admit(job.ticket)
        for job in sorted(jobs, key=lambda job: job.place.rank):
            self.route(job)

    def _reroute(self, attempts: Sequence[JobAttempt[AnyJob, AnyServer]]) -> None:
        for attempt in attempts:
            self._leave(attempt)
            if attempt.server:
                attempt.job.interruptions += 1
                self.interventions.interruptions += 1
        for job in dict.fromkeys(attempt.job for attempt in attempts if not attempt.job.attempts):
            if job.interruptions < MAX_INTERRUPTIONS:
                self.route(job)
            else:
                self.end(job, Outcome.ERROR)

    def _out_of_time(self, job: AnyJob, backend: Backend) -> None:
        if job.router.rejects:
            job.is_out_of_time = True
            self._reject(job)
        else:
            job.place, job.is_settled = DEFERRED, True
            self._send_or_reject(job, backend)

    def _reject(self, job: AnyJob) -> None:
        self.end(job, Outcome.ERROR if job.interruptions else Outcome.REJECTED)

    def _send_or_reject(self, job: AnyJob, backend: Backend) -> None:
        if job.router.uses_forecast and job.predicted_s is None and backend.is_measured:
            now_s = self._driver.now_s()
            job.predicted_s = (
                now_s - job.ticket.arrived_s + job.router.question(job, now_s).estimate(backend).total_s
            )
        if not self._send(job, self._driver.station(backend)):
            self._reject(job)

    def _send(self, job: AnyJob, station: Station[AnyJob, AnyServer]) -> bool:
        """False if the queue is full."""
        if job.router.preempts and (victim := station.victim(job)):
            self.interventions.preemptions += 1
            self._leave(victim)
            station.join(self._attempt(victim.job, station))
        attempt = self._attempt(job, station)
        if server := station.start_at_once(attempt, self._driver.now_s()):
            self._start(attempt, server)
            return True
        station.join(attempt)
        self._fill([station])
        if attempt.server or attempt.over:
            return True
        if station.overflows(attempt):
            self._leave(attempt)
            return False
        if station.rules.timeout_s:
            self._set_timer(attempt, station.rules.timeout_s, self._give_up)
        now_s = self._driver.now_s()
        if (patience_s := job.router.patience_s(job, station.backend, now_s)) < math.inf:
            attempt.start_by_s = now_s + patience_s
            self._set_timer(attempt, max(0, patience_s), self._reconsider)
        while shed := station.shedding.who_gives_way(attempt, station.backend, now_s):
            self._move(shed)
        return True

    def _attempt(self, job: AnyJob, station: Station[AnyJob, AnyServer]) -> JobAttempt[AnyJob, AnyServer]:
        attempt = JobAttempt(job, station)
        if job.router.uses_forecast:
            prediction = job.router.forecast.about(job.ticket)
            attempt.work_s = prediction.work_s(station.backend)
            attempt.prefill_s = prediction.prefill_s(station.backend)
        job.attempts.append(attempt)
        return attempt

    def _start(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer) -> None:
        self._driver.start(attempt, server)
        job = attempt.job
        if job.may_be_hedged and job.router.hedges:
            prediction = job.router.forecast.about(job.ticket)
            unseen_s = 0 if job.streams else prediction.long_decode_s(attempt.station.backend)
            late_s = job.router.hedges.after_s(server.first_tokens, attempt.prefill_s, unseen_s)
            self._set_timer(attempt, late_s, self._hedge)

    def _set_timer(
        self, attempt: JobAttempt[AnyJob, AnyServer], delay_s: float, action: Callable[[Any], None]
    ) -> None:
        if cancel := self._driver.after(delay_s, action, attempt):
            attempt.cancel_timers.append(cancel)

    def _leave(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        attempt.station.leave(attempt)
        if attempt.server:
            self._driver.stop(attempt, attempt.server)

    def _refill(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        self._fill(attempt.server.stations if attempt.server else [attempt.station])

    def _fill(self, stations: Iterable[Station[AnyJob, AnyServer]]) -> None:
        """Starts whoever can start, the lowest rank first, also where several stations share a server."""
        if not (stations := [station for station in stations if station.backend.waiting]):
            return
        now_s, too_late = self._driver.now_s(), []
        while starts := [start for station in stations if (start := station.next_start(now_s))]:
            attempt, server = (
                min(starts, key=lambda start: start[0].job.place.rank) if starts[1:] else starts[0]
            )
            if attempt.job.router.is_too_late(attempt.job, attempt.station.backend, now_s):
                self._leave(attempt)
                too_late.append(attempt)
            else:
                attempt.station.start(attempt, server, now_s)
                self._start(attempt, server)
        for attempt in too_late:
            self._move(attempt)
        for station in stations:
            if station.may_wait_for_quota():
                if not self._awaiting_quota:
                    self._driver.after(_QUOTA_CHECK_S, self._check_quotas, None)
                self._awaiting_quota.add(station)

    def _check_quotas(self, _: None) -> None:
        stations, self._awaiting_quota = self._awaiting_quota, set()
        self._fill(stations)

    def _give_up(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        if not attempt.over and attempt.server is None:
            self.fail(attempt)
            if not attempt.job.attempts:
                self.end(attempt.job, Outcome.TIMEOUT)

    def _reconsider(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        if not attempt.over and attempt.server is None:
            self._move(attempt)

    def _move(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        """It has waited for as long as its policy allows, and may have left the line already."""
        job, here = attempt.job, attempt.station.backend
        backend = job.router.move(job, here, self._driver.tiers(job), self._driver.now_s())
        if backend is here:
            return
        if not attempt.over:
            self._leave(attempt)
        if backend:
            self._send_or_reject(job, backend)
        else:
            self._out_of_time(job, here)

    def _hedge(self, first: JobAttempt[AnyJob, AnyServer]) -> None:
        job, now_s, hedges = first.job, self._driver.now_s(), first.job.router.hedges
        if first.over or job.has_first_token or not hedges:
            return
        for backend in job.router.hedge_choices(job, first.station.backend, self._driver.tiers(job)):
            station = self._driver.station(backend)
            if server := station.server_for_copy(job, now_s):
                if not hedges.spend(yields=job.ticket.yields):
                    break
                self.interventions.hedges += 1
                job.may_be_hedged, copy = False, self._attempt(job, station)
                station.occupy(copy, server, now_s)
                self._start(copy, server)
                return
        self._set_timer(first, max(now_s - first.started_s, _HEDGE_AGAIN_S), self._hedge)
