"""Takes each request through a router and a fleet."""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import simpy

from core.errors import TooLarge
from core.request import Outcome
from planning.fleet import Pool, Spot
from planning.simulator.jobs import Demand, ReplayedJob
from planning.simulator.replica import Replica, Stay, after, luck_factor
from routing.dispatcher import Dispatcher
from routing.router import Router
from routing.station import QueueRules, Station
from routing.view import Backend

# A sound replay takes under ten events a request. The rest is room for spot replicas to come and go.
_EVENTS_PER_REQUEST, _SPARE_EVENTS = 30, 500_000

Process = Generator[simpy.Event, None, None]
_Queue = Station[ReplayedJob, Replica]


@dataclass(frozen=True)
class Conditions:
    seed: int = 0
    # The spread of a log-normal factor on each request's predictions.
    prediction_error: float = 0.0
    # The router's view of the queues is refreshed this often.
    stale_s: float = 0.0
    # As in the gateway, a request ends at its deadline. It always does under `deadline-aware`.
    cuts_at_deadline: bool = False


@dataclass
class Totals:
    duration_s: float = 0.0
    # None unless every pool that has a part in it has a price.
    cost: float | None = None
    busy_slot_s: float = 0.0
    primary_slot_s: float = 0.0
    hedges: int = 0
    hedge_slot_s: float = 0.0
    preemptions: int = 0
    interruptions: int = 0


def replay(
    demands: Sequence[Demand], pools: Sequence[Pool], router: Router, conditions: Conditions
) -> tuple[list[ReplayedJob], Totals]:
    """`demands` are in order of arrival, and so are the jobs that come back."""
    return _Replay(pools, router, conditions).run(demands)


@dataclass(slots=True)
class _Use:
    """What one station's replicas have done."""

    pool: Pool
    busy_slot_s: float = 0.0
    down_replica_s: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


class _Replay:
    """Drives the dispatcher, on SimPy's clock."""

    def __init__(self, pools: Sequence[Pool], router: Router, conditions: Conditions) -> None:
        self._env = simpy.Environment()
        self._router = router
        self._conditions = conditions
        self._dispatcher: Dispatcher[ReplayedJob, Replica] = Dispatcher(self)
        self._jobs: list[ReplayedJob] = []
        self._ended = 0
        self._uses: dict[_Queue, _Use] = {}
        self._pools = [self._build(index, pool) for index, pool in enumerate(pools)]
        self._stations = {station.backend.name: station for station in self._uses}
        self._down_since_s: dict[Replica, float] = {}
        # What the router sees: by station, and in tiers for each set of pools that a request may use.
        self._seen = {name: station.backend for name, station in self._stations.items()}
        self._seen_at_s = -math.inf
        self._tiers: dict[tuple[int, ...], list[list[Backend]]] = {}

    def run(self, demands: Sequence[Demand]) -> tuple[list[ReplayedJob], Totals]:
        self._env.process(self._arrivals(demands))
        requests = len(demands)
        for _ in range(_SPARE_EVENTS + _EVENTS_PER_REQUEST * requests):
            if self._ended == requests:
                return self._jobs, self._add_up()
            self._env.step()
        raise TooLarge("spot replicas are reclaimed too often to replay so long a time: raise reclaim_every")

    def now_s(self) -> float:
        return self._env.now

    def after(self, delay_s: float, action: Callable[[Any], None], subject: object) -> None:
        after(self._env, delay_s, action, subject)

    def tiers(self, job: ReplayedJob) -> list[list[Backend]]:
        stale_s = self._conditions.stale_s
        if stale_s and self._env.now - self._seen_at_s >= stale_s:
            self._seen = {name: station.backend.snapshot() for name, station in self._stations.items()}
            self._seen_at_s = self._env.now
            self._tiers.clear()
        pools = job.demand.pools
        if pools not in self._tiers:
            seen = [self._seen[station.backend.name] for pool in pools for station in self._pools[pool]]
            numbers = sorted({backend.tier for backend in seen})
            self._tiers[pools] = [[backend for backend in seen if backend.tier == tier] for tier in numbers]
        return self._tiers[pools]

    def station(self, backend: Backend) -> _Queue:
        return self._stations[backend.name]

    def start(self, attempt: Stay, server: Replica) -> None:
        self._uses[attempt.station].input_tokens += attempt.job.ticket.input_tokens
        server.start(attempt)

    def stop(self, attempt: Stay, server: Replica) -> None:
        server.stop(attempt)
        self._uses[attempt.station].busy_slot_s += self._env.now - attempt.started_s

    def end(self, job: ReplayedJob) -> None:
        job.e2e_s = max(0.0, self._env.now - job.ticket.arrived_s)
        self._ended += 1

    def _build(self, index: int, pool: Pool) -> list[_Queue]:
        replicas = [
            Replica(self._env, pool, pool.member(number), self._first_token, self._last_token)
            for number in range(pool.replicas)
        ]
        groups = [replicas] if self._router.shares_queue else [[replica] for replica in replicas]
        max_queue = None if pool.max_queue is None else pool.max_queue * len(groups[0])
        router = self._router
        rules = QueueRules(router.reserved_share, max_queue, pool.queue_timeout_s, router.keeps_headroom)
        stations: list[_Queue] = [
            Station(f"{index}/{number}", group, rules, pool.tier) for number, group in enumerate(groups)
        ]
        self._uses |= {station: _Use(pool) for station in stations}
        if pool.spot:
            homes = [(station, replica) for station in stations for replica in station.servers]
            for number, (station, replica) in enumerate(homes):
                # A stream of its own, so that each policy loses the same replicas at the same times.
                rng = random.Random(f"{self._conditions.seed}/{index}/{number}")
                self._env.process(self._reclaims(station, replica, pool.spot, rng))
        return stations

    def _arrivals(self, demands: Sequence[Demand]) -> Process:
        for demand in demands:
            yield simpy.Timeout(self._env, max(0.0, demand.ticket.arrived_s - self._env.now))
            error = luck_factor(self._conditions.prediction_error, demand.forecast_luck)
            job = ReplayedJob(demand.ticket, self._router, forecast_error=error, demand=demand)
            job.may_be_hedged = demand.ticket.favoured
            self._jobs.append(job)
            self._dispatcher.arrive(job)
            cuts = self._conditions.cuts_at_deadline or self._router.rejects
            if cuts and not job.outcome and job.ticket.deadline_s < math.inf:
                self.after(max(0.0, job.ticket.deadline_s - self._env.now), self._cut_off, job)

    def _cut_off(self, job: ReplayedJob) -> None:
        if not job.outcome:
            self._dispatcher.end(job, Outcome.TIMEOUT)
            self._router.forecast.learn_from_cut_off(job.ticket, job.generated_tokens, self._env.now)

    def _first_token(self, attempt: Stay) -> None:
        job = attempt.job
        if not job.has_first_token:
            job.queue_wait_s = max(0.0, attempt.started_s - job.ticket.arrived_s)
            job.ttft_s = self._env.now - job.ticket.arrived_s
            self._dispatcher.first_token(attempt)

    def _last_token(self, attempt: Stay) -> None:
        job, use = attempt.job, self._uses[attempt.station]
        use.output_tokens += job.demand.output_tokens
        job.tier = use.pool.tier
        if self._router.uses_forecast:
            uncached_share = job.demand.uncached_tokens / (job.ticket.input_tokens or 1)
            self._router.forecast.learn(job.ticket, job.demand.output_tokens, uncached_share, self._env.now)
        self._dispatcher.end(job, Outcome.OK)

    def _reclaims(self, station: _Queue, replica: Replica, spot: Spot, rng: random.Random) -> Process:
        while True:
            yield self._env.timeout(rng.expovariate(1 / spot.reclaim_every.total_seconds()))
            self._down_since_s[replica] = self._env.now
            self._dispatcher.take_out(replica, [station], gone=True)
            yield self._env.timeout(spot.restart_after.total_seconds())
            self._uses[station].down_replica_s += self._env.now - self._down_since_s.pop(replica)
            self._dispatcher.let_back(replica, [station])

    def _add_up(self) -> Totals:
        now_s = self._env.now
        totals = Totals(**asdict(self._dispatcher.interventions), duration_s=now_s)
        costs = []
        for station, use in self._uses.items():
            up_s = sum(self._down_since_s.get(replica, now_s) for replica in station.servers)
            cost = use.pool.cost(up_s - use.down_replica_s, use.input_tokens, use.output_tokens)
            if cost is not None or use.busy_slot_s or not use.pool.tier:
                costs.append(cost)
            totals.busy_slot_s += use.busy_slot_s
            totals.primary_slot_s += 0 if use.pool.tier else use.busy_slot_s
        totals.cost = None if None in costs else sum(filter(None, costs))
        return totals
