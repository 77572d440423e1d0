"""Answers a what-if question about one range of recorded traffic."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from core.errors import BadInput, TooLarge
from core.gateway_guidance import Stake
from core.request import BAD_OUTCOMES
from core.selection import suggestion
from core.time import Period, format_duration
from planning.advice import best_placement, best_policy, doubts, has_trouble, recommend, side_effects
from planning.bench import Allowance, Bench, Trial
from planning.capacity import fewest_replicas, resized
from planning.documents import (
    Capacity,
    Judged,
    PolicyResult,
    Replayed,
    ReplayQuestion,
    ReplicaSearch,
    RoutingPlan,
)
from planning.fidelity import fidelity
from planning.fit import fit_fleet
from planning.fleet import Fleet, Pool
from planning.simulator.replay import Conditions
from planning.sizing import parse_multiple
from planning.traffic import Traffic
from planning.verdicts import judge
from planning.workload import default_urgent, with_burst
from routing.policy import EXTRAS, ORDERS, PLACEMENTS, Policy
from sla.terms import Terms

# How much closer to the record a policy must come to be taken for today's, over a plainer one.
_CLEARLY_CLOSER = 0.1
_GUESSES = 4


class Study:
    def __init__(
        self,
        traffic: Traffic,
        period: Period,
        contracts: Sequence[Terms],
        question: ReplayQuestion,
        stakes: Sequence[Stake] = (),
    ) -> None:
        self._period, self._question = period, question
        self._fleet = question.fleet or Fleet()
        urgent = question.urgent or self._fleet.tuning.urgent or default_urgent(traffic)
        self._tuning = self._fleet.tuning.model_copy(update={"urgent": urgent})
        fit = fit_fleet(traffic, self._fleet.pools)
        self.notes = fit.notes
        self.route = ""
        self._recorded_pools = [_priced(pool, question.replica_cost) for pool in fit.pools]
        self._pool = _pool_to_resize(traffic, fit.pools, question.pool)
        self._pools = self._recorded_pools
        if question.replicas:
            self._pools = resized(self._pools, self._pool, question.replicas)
        self._conditions = Conditions(
            question.seed, question.prediction_error, question.stale.total_seconds(), traffic.is_gateways
        )
        # A deadline that the question has added did not cut the record.
        ran_late = (traffic.recorded.ok & (traffic.recorded.e2e_s > 1.01 * traffic.deadline_s)).any()
        self._recorded_conditions = Conditions(
            question.seed, cuts_at_deadline=traffic.is_gateways and not ran_late
        )
        self._stakes = [stake for stake in stakes if traffic.matching(stake.match).any()]
        self._allowance = Allowance()

        shared = (fit.pools, self._tuning, contracts, question.seed, self._allowance, self._stakes)
        self._bench = self._as_recorded = Bench(traffic, fit.crowded_out, *shared)
        if question.burst:
            burst, rows = with_burst(traffic, *parse_multiple(question.burst, "3x10m"), question.seed)
            self._bench = Bench(burst, fit.crowded_out[rows], *shared)
        recorded = self._as_recorded.scorer.score(traffic.recorded, traffic.length_s, None)
        if not recorded.overall.requests or not self._bench.workload.replayed.any():
            raise BadInput("no request in the range reached a replica, so there is nothing to replay")
        self._recorded = Judged(**dict(recorded), contracts=judge(contracts, traffic, traffic.recorded))
        self._note_what_is_assumed()

    def compare_policies(self) -> RoutingPlan:
        changes = self._question.policies or self._changes_that_matter()
        today = self._today(replays_to_follow=len(changes) + 3)
        policies = [today, *map(today.changed, changes)]
        if not self._question.policies:
            policies += self._combinations(today, changes)
        results = [self._run(policy, self._pools, today) for policy in dict.fromkeys(policies)]
        capacity = None
        try:
            capacity = self._fewest(today, today) if has_trouble(results[0]) else None
        except TooLarge:
            self.notes.append("The range is too large to search for a number of replicas as well.")
        basis = self._basis(today)
        recommendation = recommend(results, capacity, self._tuning.urgent, basis.fidelity, basis.what_if)
        if self.route and self._recorded.contracts:
            recommendation.reasons.append(
                f"Objectives are judged only on the requests of {self.route}. A contract that covers other "
                "routes too may still be breached."
            )
        recommendation.reasons += doubts(
            self._recorded,
            self._unstressed(today).result,
            basis.fidelity,
            is_gateways=self._bench.traffic.is_gateways,
        )
        return RoutingPlan(
            **dict(basis),
            recommendation=recommendation,
            recorded=self._recorded,
            policies=results,
            capacity=capacity,
        )

    def find_replicas(self) -> ReplicaSearch:
        today = self._today(replays_to_follow=4 * (len(self._question.policies) + 1))
        policies = dict.fromkeys([today, *map(today.changed, self._question.policies)])
        capacities = [self._fewest(policy, today) for policy in policies]
        self.notes += side_effects(self._run(today, self._pools, today), capacities)
        return ReplicaSearch(**dict(self._basis(today)), capacity=capacities)

    def _run(self, policy: Policy, pools: Sequence[Pool], today: Policy) -> PolicyResult:
        result = self._bench.run(policy, pools, self._conditions).result
        # A new order is named whole, since `aging` after `aging+fair` has no new part.
        kept = set(today.parts) - set(ORDERS if policy.order != today.order else ())
        changes = "+".join(part for part in policy.parts if part not in kept)
        return result.model_copy(update={"label": changes or "today"})

    def _fewest(self, policy: Policy, today: Policy) -> Capacity:
        return fewest_replicas(self._pools, self._pool, lambda pools: self._run(policy, pools, today))

    def _today(self, replays_to_follow: int) -> Policy:
        """The policy that was named, or else the plain one whose replay is most like the record."""
        self._allowance.check(len(self._bench.traffic), self._pools, replays_to_follow + _GUESSES)
        today = Policy().changed(self._fleet.today or "fcfs")
        if self._fleet.today or not self._recorded.overall.e2e_ms.count:
            return today
        guesses = ["least-loaded", "round-robin"] * self._has_choice() + ["priority"] * self._has_classes()
        for guess in guesses:
            gain = self._unstressed(today).distance - self._unstressed(today.changed(guess)).distance
            if gain > _CLEARLY_CLOSER:
                today = today.changed(guess)
        self.notes.append(
            f"Today's policy is taken to be {today.name}, the plain one whose replay is closest to the "
            "record. Name another with `today` in the fleet."
        )
        return today

    def _changes_that_matter(self) -> list[str]:
        """The simplest first, since a near tie goes to the earlier."""
        traffic = self._bench.traffic
        placements = [name for name in PLACEMENTS if not name.startswith("deadline")]
        return [
            *["priority", "aging", "reserve"] * self._has_classes(),
            # The gateway cannot preempt, but it can keep slots free.
            *["priority+headroom" if traffic.is_gateways else "preempt"] * self._has_classes(),
            *["fair"] * (len(set(traffic.label(self._tuning.user))) > 1),
            *placements * self._has_choice(),
            *["deadline-aware", "deadline-defer"] * bool(np.isfinite(traffic.deadline_s).any()),
            *["hedge"] * (self._has_choice() and bool(self._bench.workload.favoured.any())),
            *["budget-aware"] * bool(self._stakes),
            *["fallback"] * any(pool.tier for pool in self._pools),
        ]

    def _combinations(self, today: Policy, changes: Sequence[str]) -> list[Policy]:
        """The best order with the best placement, and those with the best extra."""

        def best(kind: Collection[str], choose: Callable[[Sequence[PolicyResult]], PolicyResult]) -> Policy:
            rivals = [today, *(today.changed(each) for each in changes if each.split("+")[-1] in kind)]
            return Policy().changed(choose([self._run(each, self._pools, today) for each in rivals]).policy)

        paired = replace(best(ORDERS, best_policy), placement=best(PLACEMENTS, best_placement).placement)
        extras = best(EXTRAS, best_policy).extras - today.extras
        return [paired, *map(paired.changed, extras)]

    def _has_choice(self) -> bool:
        return sum(pool.replicas for pool in self._pools if not pool.tier) > 1

    def _has_classes(self) -> bool:
        return bool(self._recorded.urgent and self._recorded.others)

    def _unstressed(self, policy: Policy) -> Trial:
        """For comparing with the record: no burst, no added error and no other number of replicas."""
        return self._as_recorded.run(policy, self._recorded_pools, self._recorded_conditions)

    def _basis(self, today: Policy) -> Replayed:
        replayed = self._unstressed(today).result
        return Replayed(
            period=self._period,
            requests=len(self._bench.traffic),
            route=self.route,
            pools=[pool.described() for pool in self._pools],
            tuning=self._tuning,
            seed=self._question.seed,
            fidelity=fidelity(today.name, self._recorded.overall, replayed.overall),
            notes=self.notes,
            what_if=self._what_if(),
        )

    def _what_if(self) -> str:
        question = self._question
        stress = {
            f"{question.replicas} replicas of {self._pool!r}": question.replicas,
            f"a burst of {question.burst}": question.burst,
            f"a prediction error of {question.prediction_error:g}": question.prediction_error,
            f"queue information up to {format_duration(question.stale)} old": question.stale,
        }
        return " and ".join(words for words, asked in stress.items() if asked)

    def _note_what_is_assumed(self) -> None:
        traffic, overall = self._as_recorded.traffic, self._recorded.overall
        if overall.e2e_ms.count and not overall.queue_wait_ms.count:
            self.notes.append(
                "No queue wait was recorded, so any time in a queue was fitted as service time."
            )
        if kept := int((traffic.recorded.ended(*BAD_OUTCOMES) & ~self._as_recorded.workload.replayed).sum()):
            self.notes.append(f"Failures that load does not explain ({kept:,}) fail in every replay.")
        if not np.isfinite(traffic.deadline_s).any():
            self.notes.append(
                "No request has a deadline, so each answer is on time. Give one with --deadline."
            )
        if not self._has_classes():
            self.notes.append("No class of request is more urgent than the rest. Name one with --urgent.")
        if len(layers := sorted(set(traffic.label("layer")))) > 1:
            self.notes.append(
                f"The requests come from layers that are not linked ({', '.join(layers)}), so some may be "
                f"replayed twice. Choose one, such as --where layer={layers[0]}."
            )
        if what_if := self._what_if():
            self.notes.append(f"Every policy has {what_if}; the check against the record does not.")
        question = self._question
        if any("budget-aware" in policy for policy in (*question.policies, self._fleet.today or "")):
            self.notes.append(
                "For budget-aware, each contract has the stake that it has now."
                if self._stakes
                else "None of these contracts is near a credit tier now, so budget-aware is plain priority."
            )
        if self._recorded.contracts:
            self.notes.append("Objectives are judged over this range alone, not over the month.")


def _priced(pool: Pool, replica_cost: float | None) -> Pool:
    unpriced = not pool.tier and pool.cost(0, 0, 0) is None
    return replace(pool, replica_cost=replica_cost) if unpriced else pool


def _pool_to_resize(traffic: Traffic, pools: Sequence[Pool], name: str | None) -> str:
    primary = {pool.name: traffic.matching(pool.match) for pool in pools if not pool.tier}
    if name is None:
        waits_s = np.nan_to_num(traffic.recorded.queue_wait_s)
        return max(primary, key=lambda each: (waits_s[primary[each]].sum(), primary[each].sum()))
    if name not in primary:
        raise BadInput(f"no pool of tier 0 is named {name!r}; {suggestion(name, primary)}")
    return name
