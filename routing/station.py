"""One queue and the servers that it feeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Generic

from routing.jobs import AnyJob, AnyServer, JobAttempt, RoutedJob
from routing.line import WaitingLine
from routing.order import DEFERRED
from routing.shedding import Shedding
from routing.view import UNMEASURED, Backend, Ticket, mean_speed

_LOAD = methodcaller("load")


@dataclass(frozen=True)
class QueueRules:
    # Of the slots and of each server's quota, for favoured requests alone.
    reserved_share: float = 0.0
    # How many may wait ahead of a newcomer, itself included.
    max_queue: float | None = None
    timeout_s: float | None = None
    # The reserved slots are kept free, on top of those that favoured requests already hold.
    keeps_headroom: bool = False


class Station(Generic[AnyJob, AnyServer]):
    def __init__(
        self,
        name: str,
        servers: Sequence[AnyServer],
        rules: QueueRules,
        tier: int = 0,
    ) -> None:
        self.servers = servers
        self.rules = rules
        self.backend = Backend(name, UNMEASURED, 0, 0, tier)
        self.line: WaitingLine[JobAttempt[AnyJob, AnyServer]] = WaitingLine()
        self.shedding: Shedding[AnyJob, AnyServer] = Shedding()
        self._up: list[AnyServer] = []
        # By level, each in the order they started.
        self._active: defaultdict[int, dict[JobAttempt[AnyJob, AnyServer], None]] = defaultdict(dict)
        self._others_active = 0
        for server in servers:
            self.switch(server, up=True)
        self.read_speeds()
        if any(server.quota for server in servers):
            self.backend.quota_wait_s = self._quota_wait_s
            self.backend.least_quota_wait_s = self._least_quota_wait_s

    def read_speeds(self) -> None:
        self.backend.speed = mean_speed([server.speed for server in self.servers])
        self.backend.recheck_s = min(server.recheck_s for server in self.servers)

    def switch(self, server: AnyServer, *, up: bool) -> None:
        """Takes a server away or gives it back, with the slots that are in use on it."""
        if up == (server in self._up):
            return
        (self._up.append if up else self._up.remove)(server)
        (server.stations.append if up else server.stations.remove)(self)
        change = 1 if up else -1
        self.backend.replicas += change
        self.backend.slots += change * server.slots
        self.backend.active += change * server.active
        self.backend.active_work_s += change * server.active_work_s
        self._others_active += change * server.others_active

    def active_on(self, server: AnyServer) -> list[JobAttempt[AnyJob, AnyServer]]:
        return [each for attempts in self._active.values() for each in attempts if each.server is server]

    def overflows(self, attempt: JobAttempt[AnyJob, AnyServer]) -> bool:
        """Whether the queue is too long for an attempt that has just joined it."""
        if self.rules.max_queue is None:
            return False
        excess = self.backend.waiting_ahead(attempt.job.place.level) - self.rules.max_queue
        return excess > 0 and excess > self.line.behind(attempt)

    def victim(self, job: RoutedJob) -> JobAttempt[AnyJob, AnyServer] | None:
        """Who gives way to `job` when every slot is busy: of the least urgent, the last to have started."""
        if self.backend.active < self.backend.slots:
            return None
        level = max((level for level, attempts in self._active.items() if attempts), default=-1)
        if level <= job.place.level:
            return None
        latest = next(reversed(self._active[level]))
        return latest if latest.job.place.rank > job.place.rank else None

    def next_start(self, now_s: float) -> tuple[JobAttempt[AnyJob, AnyServer], AnyServer] | None:
        if self.backend.waiting and self.backend.active < self.backend.slots:
            for entry in self.line.heads(others_too=self._is_open_to_others()):
                if server := self._server_for(entry.item.job, now_s):
                    return entry.item, server
        return None

    def start_at_once(self, attempt: JobAttempt[AnyJob, AnyServer], now_s: float) -> AnyServer | None:
        """Spares the line a request that would not wait in it. A flow's turns are counted there, though."""
        job = attempt.job
        if self.backend.waiting or job.place.flow is not None or self.backend.active >= self.backend.slots:
            return None
        server = self._server_for(job, now_s) if job.ticket.favoured or self._is_open_to_others() else None
        if server:
            self.occupy(attempt, server, now_s)
        return server

    def server_for_copy(self, job: RoutedJob, now_s: float) -> AnyServer | None:
        """A copy never waits, and takes no slot for which an urgent request does."""
        return None if self.line.heads(others_too=False) else self._server_for(job, now_s)

    def may_wait_for_quota(self) -> bool:
        backend = self.backend
        return bool(
            backend.waiting and backend.active < backend.slots and any(each.quota for each in self._up)
        )

    def lacks_quota(self, job: RoutedJob, now_s: float) -> bool:
        """Whether a free slot is closed to the job by its server's quota."""
        return any(
            each.active < each.slots and self._quota_wait_on(each, job.ticket, now_s) for each in self._up
        )

    def join(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        self.line.join(attempt, attempt.job.ticket, attempt.job.place)
        self.shedding.add(attempt)
        self._count_waiting(attempt, +1)

    def start(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer, now_s: float) -> None:
        self._stop_waiting(attempt, served=True)
        self.occupy(attempt, server, now_s)

    def leave(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        """Ends the attempt, waiting or active."""
        attempt.over = True
        attempt.job.attempts.remove(attempt)
        if attempt.server is None:
            self._stop_waiting(attempt, served=False)
        else:
            del self._active[attempt.job.place.level][attempt]
            self._count_active(attempt, attempt.server, -1)
            _cancel_timers(attempt)

    def _is_open_to_others(self) -> bool:
        slots, others = self.backend.slots, self._others_active
        taken = self.backend.active if self.rules.keeps_headroom else others
        # At least one slot stays open to them, or they would wait for ever.
        return not others or taken < slots - math.ceil(slots * self.rules.reserved_share)

    def _server_for(self, job: RoutedJob, now_s: float) -> AnyServer | None:
        free = [
            server
            for server in self._up
            # One that is expected to be late leaves half of the slots to those who can be in time.
            if server.active < (max(1, server.slots // 2) if job.place is DEFERRED else server.slots)
            and not (server.quota and self._quota_wait_on(server, job.ticket, now_s))
            and server is not job.attempts[0].server
        ]
        return min(free, key=_LOAD) if free else None

    def _quota_wait_s(self, ticket: Ticket, now_s: float) -> float:
        return min((self._quota_wait_on(server, ticket, now_s) for server in self._up), default=0)

    def _least_quota_wait_s(self, ticket: Ticket, now_s: float) -> float:
        waits_s = (
            server.quota.wait_for_a_request_s(now_s, self._quota_share(ticket))
            if server.quota and server.active
            else self._quota_wait_on(server, ticket, now_s)
            for server in self._up
        )
        return min(waits_s, default=0)

    def _quota_wait_on(self, server: AnyServer, ticket: Ticket, now_s: float) -> float:
        quota = server.quota
        return quota.wait_s(ticket.expected_tokens, now_s, self._quota_share(ticket)) if quota else 0

    def _quota_share(self, ticket: Ticket) -> float:
        return 1 if ticket.favoured else 1 - self.rules.reserved_share

    def occupy(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer, now_s: float) -> None:
        attempt.server, attempt.started_s, attempt.neighbours = server, now_s, server.active
        if server.quota:
            attempt.charge = server.quota.charge(attempt.job.ticket.expected_tokens, now_s)
        self._active[attempt.job.place.level][attempt] = None
        self._count_active(attempt, server, +1)

    def _stop_waiting(self, attempt: JobAttempt[AnyJob, AnyServer], *, served: bool) -> None:
        self.line.remove(attempt, served=served)
        self.shedding.remove(attempt)
        self._count_waiting(attempt, -1)
        _cancel_timers(attempt)

    def _count_waiting(self, attempt: JobAttempt[AnyJob, AnyServer], change: int) -> None:
        backend, level = self.backend, attempt.job.place.level
        backend.waiting += change
        backend.waiting_by_level[level] = backend.waiting_by_level.get(level, 0) + change
        backend.work_by_level_s[level] = backend.work_by_level_s.get(level, 0) + change * attempt.work_s
        if attempt.job.router.uses_forecast:
            (backend.add_turn if change > 0 else backend.remove_turn)(attempt.job.ticket, attempt.job.place)

    def _count_active(self, attempt: JobAttempt[AnyJob, AnyServer], server: AnyServer, change: int) -> None:
        work_s = change * attempt.work_s
        others = 0 if attempt.job.ticket.favoured else change
        server.active += change
        server.others_active += others
        server.active_work_s += work_s
        for station in server.stations:
            station.backend.active_work_s += work_s
            station.backend.active += change
            station._others_active += others


def _cancel_timers(attempt: JobAttempt[AnyJob, AnyServer]) -> None:
    while attempt.cancel_timers:
        attempt.cancel_timers.pop()()
