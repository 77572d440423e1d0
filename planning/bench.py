"""Replays one workload under any policy, and scores each replay alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from core.errors import TooLarge
from core.gateway_guidance import Stake
from core.request import Outcome
from planning.documents import PolicyResult
from planning.fidelity import distance
from planning.figures import Scorer, percentiles
from planning.fleet import Pool
from planning.simulator.replay import Conditions, replay
from planning.traffic import Column, Traffic
from planning.verdicts import judge_replay, ttft_targets_s
from planning.workload import Workload
from routing.policy import Policy, Tuning
from routing.router import Router
from sla.terms import Terms

# In requests replayed over a small fleet: a few minutes of one core.
MAX_WORK = 5_000_000


class Allowance:
    """Bounds the work that one question may cost the server."""

    def __init__(self) -> None:
        self._left: float = MAX_WORK

    def check(self, requests: int, pools: Sequence[Pool], replays: int) -> float:
        # A router looks at every replica for every request.
        replicas = sum(pool.replicas for pool in pools)
        work = requests * replays * (1 + replicas / 16)
        if work > self._left:
            raise TooLarge(
                f"replaying {requests:,} requests over {replicas:,} replicas so many times would take too "
                "long: give a shorter range, or name fewer policies with --policy"
            )
        return work

    def spend(self, requests: int, pools: Sequence[Pool]) -> None:
        self._left -= self.check(requests, pools, 1)


@dataclass(frozen=True)
class Trial:
    result: PolicyResult
    # From the record; see `planning.fidelity.distance`.
    distance: float


class Bench:
    def __init__(
        self,
        traffic: Traffic,
        crowded_out: Column,
        pools: Sequence[Pool],
        tuning: Tuning,
        contracts: Sequence[Terms],
        seed: int,
        allowance: Allowance,
        stakes: Sequence[Stake] = (),
    ) -> None:
        self.traffic = traffic
        self._contracts = contracts
        ttft_target_s = ttft_targets_s(contracts, traffic, tuning.ttft_target.total_seconds())
        self.workload = Workload(traffic, crowded_out, pools, tuning, ttft_target_s, seed)
        self.scorer = Scorer(traffic, self.workload.favoured, ttft_target_s)
        self._tuning, self._stakes = tuning, stakes
        self._allowance = allowance
        self._trials: dict[object, Trial] = {}

    def run(self, policy: Policy, pools: Sequence[Pool], conditions: Conditions) -> Trial:
        """`pools` may differ from those the bench was given only in their numbers of replicas."""
        key = (policy, conditions, *(pool.replicas for pool in pools))
        if key not in self._trials:
            self._allowance.spend(len(self.traffic), pools)
            self._trials[key] = self._replay(policy, pools, conditions)
        return self._trials[key]

    def _replay(self, policy: Policy, pools: Sequence[Pool], conditions: Conditions) -> Trial:
        router = Router(policy, self._tuning, conditions.seed)
        demands = self.workload.staked(self._stakes) if router.weighs_stakes else self.workload.demands
        jobs, totals = replay(demands, pools, router, conditions)
        served = self.workload.served(jobs)
        slots = sum(
            pool.member(each).slots for pool in pools if not pool.tier for each in range(pool.replicas)
        )
        useful_s = totals.busy_slot_s - totals.hedge_slot_s
        errors_s = [
            abs(job.e2e_s - job.predicted_s) for job in jobs if job.predicted_s and job.outcome is Outcome.OK
        ]
        result = PolicyResult(
            **dict(self.scorer.score(served, totals.duration_s, totals.cost)),
            policy=policy.name,
            contracts=judge_replay(self._contracts, self.traffic, served, self.workload.favoured),
            cost=totals.cost,
            utilisation=totals.primary_slot_s / slots / totals.duration_s if totals.duration_s else None,
            hedges=totals.hedges,
            extra_compute=totals.hedge_slot_s / useful_s if useful_s else None,
            preemptions=totals.preemptions,
            interruptions=totals.interruptions,
            fallbacks=sum(job.tier > 0 for job in jobs),
            prediction_error_ms=percentiles(np.array(errors_s)),
        )
        return Trial(result, distance(self.traffic.recorded, served, self.workload.favoured))
