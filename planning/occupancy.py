"""What the record shows of a pool's slots and queue."""

from dataclasses import dataclass

import numpy as np

from core.request import PRIMARY_TIERS, Outcome
from planning.traffic import Column, Traffic, open_at

# A shorter wait is the scheduler's own delay, not a sign that the slots were full.
_REAL_WAIT_S = 0.1
# Fewer requests than this show no limit.
_EVIDENCE = 5


@dataclass(frozen=True)
class Limits:
    """The requests that were turned away for lack of room, and the limits that would turn them away."""

    crowded_out: Column
    max_waiting: float | None = None
    queue_timeout_s: float | None = None


class Occupancy:
    """When each request among `members` held a slot, and on which replica."""

    def __init__(self, traffic: Traffic, members: Column) -> None:
        self._traffic, self._members = traffic, members
        recorded = traffic.recorded
        # One that was cut at its deadline held its slot until then.
        held = recorded.ok | (traffic.is_cut_off & (traffic.label("replica") != ""))
        timed = members & held & (recorded.e2e_s > 0) & traffic.needs_replica
        primary = timed & traffic.matching({"fallback_tier": PRIMARY_TIERS})
        self.rows: Column = np.flatnonzero(primary if primary.any() else timed)
        self.arrived_s = traffic.arrived_s[self.rows]
        self.ended_s = self.arrived_s + recorded.e2e_s[self.rows]
        self.waited_s = np.fmin(np.nan_to_num(recorded.queue_wait_s), recorded.e2e_s)[self.rows]
        self.started_s = self.arrived_s + self.waited_s
        names = traffic.label("replica")[self.rows]
        self.names_replicas = bool(len(names)) and np.mean(names != "") > 0.5
        replica = np.unique(names, return_inverse=True)[1] if self.names_replicas else np.zeros(len(names))
        known = np.flatnonzero(names != "") if self.names_replicas else np.arange(len(names))
        known = known[np.argsort(replica[known], kind="stable")]
        self._by_replica = np.split(known, np.flatnonzero(np.diff(replica[known])) + 1)

    def replicas(self) -> int:
        """The most that were at work at once, as a restarted replica often comes back under a new name."""
        firsts_s = np.array([self.arrived_s[rows].min() for rows in self._by_replica])
        lasts_s = np.array([self.ended_s[rows].max() for rows in self._by_replica])
        return max(1, int(open_at(firsts_s, lasts_s, firsts_s).max()))

    def slots(self) -> tuple[int, bool]:
        """A replica's slots, and whether requests were seen to queue for them. If not, it may have more."""
        # Counted a little way into each stay, since a span's edges take in time outside the slot.
        inside_s = self.started_s + np.minimum((self.ended_s - self.started_s) / 2, 0.5)
        batch = np.zeros(len(self.rows))
        for rows in self._by_replica:
            batch[rows] = open_at(self.started_s[rows], self.ended_s[rows], inside_s[rows])
        after_waiting = batch[(self.waited_s > _REAL_WAIT_S) & (batch > 0)]
        if len(after_waiting) >= _EVIDENCE and np.median(after_waiting) >= 0.8 * np.quantile(batch, 0.99):
            return round(np.median(after_waiting)), True
        return max(1, int(batch.max())), False

    def mean_batch(self) -> Column:
        """The mean number of requests on each one's replica during its stay; NaN if that is not known."""
        means = np.full(len(self.rows), np.nan)
        # After the last recorded start, the requests that took the freed slots are missing from the record.
        horizon_s = self.started_s.max()
        for rows in self._by_replica:
            starts_s, ends_s = self.started_s[rows], self.ended_s[rows]
            changes_s = np.sort(np.concatenate([starts_s, ends_s]))
            area = np.cumsum([0, *(open_at(starts_s, ends_s, changes_s[:-1]) * np.diff(changes_s))])
            until_s = np.minimum(ends_s, horizon_s)
            stay_area = np.interp(until_s, changes_s, area) - np.interp(starts_s, changes_s, area)
            means[rows] = stay_area / np.where(until_s > starts_s, until_s - starts_s, np.nan)
        return means

    def limits(self) -> Limits:
        traffic, recorded = self._traffic, self._traffic.recorded
        if not len(self.rows):
            return Limits(np.zeros(len(traffic), bool))
        active = open_at(self.started_s, self.ended_s, traffic.arrived_s)
        waiting = open_at(self.arrived_s, self.started_s, traffic.arrived_s)
        busy = self._members & (active >= max(1, 0.75 * np.quantile(active[self._members], 0.99)))
        at_ease = self._members & ~busy & (active > 0)
        rejected = _from_load(recorded.ended(Outcome.REJECTED), busy, at_ease)
        timed_out = _from_load(recorded.ended(Outcome.TIMEOUT) & np.isnan(recorded.ttft_s), busy, at_ease)
        out_of_time = _from_load(traffic.is_cut_off, busy, at_ease)
        if traffic.is_gateways:
            # The gateway's own refusals are for lack of room or time, and it says so by naming no backend.
            is_own = recorded.ended(Outcome.REJECTED) & (traffic.label("replica") == "")
            out_of_time |= self._members & (is_own | traffic.is_cut_off & (active > 0))
        return Limits(
            rejected | timed_out | out_of_time,
            max_waiting=_ceiling(waiting[rejected], waiting[self._members]),
            queue_timeout_s=_ceiling(recorded.e2e_s[timed_out & ~traffic.is_cut_off], self.waited_s),
        )


def _from_load(failed: Column, busy: Column, at_ease: Column) -> Column:
    """The failures on a busy pool, if they are clearly more common there. An outage is not a lack of room."""
    usual_share = failed[at_ease].mean() if at_ease.any() else 0
    explained = (failed & busy).sum() >= _EVIDENCE and failed[busy].mean() > 2 * usual_share
    return failed & busy if explained else np.zeros(len(failed), bool)


def _ceiling(at_failures: Column, seen: Column) -> float | None:
    """The typical value at which requests failed, unless others went far beyond it."""
    at_failures = at_failures[np.isfinite(at_failures)]
    if len(at_failures) and np.median(at_failures) >= 0.5 * np.quantile(seen, 0.99):
        return float(np.median(at_failures))
    return None
