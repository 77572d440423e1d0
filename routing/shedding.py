"""Who gives way when not all can be on time: the costliest, as in Moore and Hodgson's algorithm."""

import itertools
from bisect import bisect_left, insort
from typing import Generic

from routing.jobs import AnyJob, AnyServer, JobAttempt, RoutedJob
from routing.view import Backend

# Among requests of nearly one size, the one that would be late goes, and not one that has waited.
_COSTLIER = 1.1
# This bounds the work for each arrival. Those further back are looked at as they move up.
_LOOKED_AT = 200


class Shedding(Generic[AnyJob, AnyServer]):
    """A station's waiting attempts that must start in time, in the order of their turns."""

    def __init__(self) -> None:
        self._peers: dict[object, list[tuple[float, int, JobAttempt[AnyJob, AnyServer]]]] = {}
        self._serials: dict[JobAttempt[AnyJob, AnyServer], int] = {}
        self._serial = itertools.count()

    def add(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        job = attempt.job
        if job.router.must_be_in_time(job):
            serial = self._serials[attempt] = next(self._serial)
            insort(self._peers.setdefault(_peers_of(job), []), (job.place.turn, serial, attempt))

    def remove(self, attempt: JobAttempt[AnyJob, AnyServer]) -> None:
        if (serial := self._serials.pop(attempt, None)) is not None:
            key = _peers_of(attempt.job)
            del self._peers[key][bisect_left(self._peers[key], (attempt.job.place.turn, serial))]
            if not self._peers[key]:
                del self._peers[key]

    def who_gives_way(
        self, newcomer: JobAttempt[AnyJob, AnyServer], backend: Backend, now_s: float
    ) -> JobAttempt[AnyJob, AnyServer] | None:
        """If the newcomer, or one whom it has passed, would start too late."""
        if newcomer not in self._serials:
            return None
        job = newcomer.job
        peers = [attempt for *_, attempt in self._peers[_peers_of(job)][:_LOOKED_AT]]
        if newcomer not in peers:
            return (
                newcomer if now_s + backend.queue_s(job.ticket, job.place, 1) >= newcomer.start_by_s else None
            )
        own = peers.index(newcomer)
        wait_s = backend.queue_s(job.ticket, job.place, own + 1)
        for number, attempt in enumerate(peers):
            if number >= own and now_s + wait_s * job.forecast_error >= attempt.start_by_s:
                costliest = max(peers[: number + 1], key=lambda each: each.work_s)
                return costliest if costliest.work_s > _COSTLIER * newcomer.work_s else newcomer
            wait_s += attempt.work_s / (backend.active or 1)
        return None


def _peers_of(job: RoutedJob) -> object:
    """Nobody gives way to another priority or stake, nor under `fair` to another user."""
    return job.place.level, job.place.flow, job.ticket.stake
