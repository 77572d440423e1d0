"""Turns recorded requests into a replay's demands, and its jobs back into columns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pyarrow as pa

from core.errors import BadInput, TooLarge
from core.gateway_guidance import Stake
from core.priorities import rank
from core.request import Outcome, urgency
from core.selection import Match
from planning.fleet import Pool
from planning.lengths import answer_lengths, prompt_lengths
from planning.simulator.jobs import Demand, ReplayedJob
from planning.traffic import Column, Served, Traffic
from routing.forecast import KIND_LABELS
from routing.policy import Tuning
from routing.view import Ticket

MAX_REQUESTS = 250_000
_KIND = ("model", *KIND_LABELS)
_STATUSES: dict[Outcome | None, str] = {
    Outcome.OK: "200",
    Outcome.ERROR: "502",
    Outcome.REJECTED: "503",
    Outcome.TIMEOUT: "504",
}


def default_urgent(traffic: Traffic) -> Match:
    """The most urgent numbered priority; failing that, whatever is not batch. Empty if nothing stands out."""
    priorities = set(traffic.label("priority"))
    if traffic.is_gateways:
        ranks = set(map(rank, priorities))
        # As the gateway ranks them, for which a request with no priority is urgent.
        return {"priority": tuple(sorted(each for each in priorities if rank(each) == min(ranks)))}
    numbered = {priority: number for priority in priorities if (number := urgency(priority)) is not None}
    if numbered and len(priorities) > 1:
        return {"priority": (min(numbered, key=numbered.__getitem__),)}
    classes = set(traffic.label("request_class"))
    return {"request_class": tuple(sorted(classes - {"batch"}))} if {"batch"} < classes else {}


class Workload:
    """The same requests for every policy.

    Answered requests and those that were crowded out are replayed. Any other keeps its recorded fate, as no
    router would have changed it, and holds a slot only if it produced tokens.
    """

    def __init__(
        self,
        traffic: Traffic,
        crowded_out: Column,
        pools: Sequence[Pool],
        tuning: Tuning,
        ttft_target_s: Column,
        seed: int,
    ) -> None:
        self.traffic = traffic
        self.favoured = traffic.matching(tuning.urgent) & bool(tuning.urgent)
        on_a_replica = traffic.needs_replica
        self.replayed = (traffic.recorded.ok & on_a_replica) | crowded_out
        pool_sets, placed = _pool_sets(traffic, pools)
        if homeless := int((self.replayed & ~placed).sum()):
            raise BadInput(
                f"{homeless:,} requests match no pool of tier 0: add one, or leave them out with --where"
            )
        self._rows = np.flatnonzero(self.replayed | (placed & on_a_replica & (traffic.output_tokens > 0)))
        kinds = traffic.groups(_KIND)
        random = np.random.default_rng(seed)
        luck = random.standard_normal((3, len(traffic)))
        input_tokens = _filled(
            prompt_lengths(traffic, kinds, crowded_out, random), kinds, traffic.recorded.ok, 0
        )
        cached = traffic.numbers("cached_tokens")
        uncached = input_tokens - np.where(crowded_out, _filled(cached, kinds, ~crowded_out, 0), cached)
        output_tokens = answer_lengths(traffic, kinds, crowded_out, random)
        self._output_tokens = _filled(output_tokens, kinds, traffic.recorded.ok, 1).clip(1)
        tickets = map(
            Ticket,
            *self._lists(
                traffic.arrived_s,
                input_tokens,
                _urgencies(traffic, self.favoured),
                self.favoured,
                traffic.label(tuning.user),
                kinds,
                traffic.arrived_s + np.nan_to_num(traffic.deadline_s, nan=math.inf),
                traffic.arrived_s + ttft_target_s,
            ),
        )
        uncached = np.where(np.isnan(uncached), input_tokens, uncached).clip(0).astype(int)
        self.demands = list(
            map(Demand, tickets, *self._lists(uncached, self._output_tokens, pool_sets, *luck))
        )

    def staked(self, stakes: Sequence[Stake]) -> list[Demand]:
        """The demands as `budget-aware` sees them."""
        weights = np.zeros(len(self.traffic))
        for stake in stakes:
            weights = np.maximum(weights, stake.weight * self.traffic.matching(stake.match))
        return [
            demand._replace(ticket=replace(demand.ticket, stake=weight, yields=bool(stakes) and not weight))
            for demand, weight in zip(self.demands, *self._lists(weights), strict=True)
        ]

    def served(self, jobs: Sequence[ReplayedJob]) -> Served:
        recorded = self.traffic.recorded
        replayed = self.replayed[self._rows]

        def merged(column: Column, values: Iterable[object]) -> Column:
            column = column.copy()
            column[self._rows[replayed]] = np.fromiter(values, column.dtype, len(jobs))[replayed]
            return column

        served = Served(
            outcome=merged(recorded.outcome, (job.outcome for job in jobs)),
            status=merged(recorded.status, (_STATUSES[job.outcome] for job in jobs)),
            fallback_tier=merged(recorded.fallback_tier, (str(job.tier) for job in jobs)),
            queue_wait_s=merged(recorded.queue_wait_s, (job.queue_wait_s for job in jobs)),
            ttft_s=merged(recorded.ttft_s, (job.ttft_s for job in jobs)),
            e2e_s=merged(recorded.e2e_s, (job.e2e_s for job in jobs)),
            output_tokens=np.where(recorded.ok, recorded.output_tokens, self._output_tokens),
        )
        # An answer that was not streamed has no first token in a replay either.
        streams = np.isfinite(recorded.ttft_s).any()
        served.ttft_s[recorded.ended(Outcome.OK) & np.isnan(recorded.ttft_s) & streams] = np.nan
        return served

    def _lists(self, *columns: Column) -> list[list[object]]:
        return [column[self._rows].tolist() for column in columns]


def _pool_sets(traffic: Traffic, pools: Sequence[Pool]) -> tuple[Column, Column]:
    """The pools that can serve each request, and whether a primary one is among them."""
    matches = [traffic.matching(pool.match) for pool in pools]
    codes, which = np.unique(
        sum(found.astype(np.int64) << bit for bit, found in enumerate(matches)), False, True
    )
    sets = np.fromiter((tuple(i for i in range(len(pools)) if code >> i & 1) for code in codes), object)
    primary = [found for found, pool in zip(matches, pools, strict=True) if not pool.tier]
    return sets[which], np.logical_or.reduce(primary)


def _filled(tokens: Column, kinds: Column, trusted: Column, fallback: int) -> Column:
    """Unknown counts become the mean of their kind, or else of all."""
    known = trusted & np.isfinite(tokens)
    counts = np.bincount(kinds, known)
    means = np.bincount(kinds, np.where(known, tokens, 0)) / counts.clip(1)
    means[counts == 0] = tokens[known].mean() if known.any() else fallback
    return np.where(np.isfinite(tokens), tokens, means[kinds]).round().astype(int)


def _urgencies(traffic: Traffic, favoured: Column) -> Column:
    """0 for the favoured, then a level for each numbered priority, then the named ones."""
    priorities = traffic.label("priority")
    numbers = {name: math.inf if (number := urgency(name)) is None else number for name in set(priorities)}
    levels = np.zeros(len(traffic), int)
    levels[~favoured] = (
        np.unique([numbers[name] for name in priorities[~favoured]], return_inverse=True)[1] + 1
    )
    return levels


def with_burst(traffic: Traffic, factor: Fraction, length: timedelta, seed: int) -> tuple[Traffic, Column]:
    """Multiplies the arrivals of the busiest stretch. Also gives the recorded row behind each request."""
    if factor < 1:
        raise BadInput("a burst multiplies the traffic by 1 or more, such as 3x10m")
    arrived_s = traffic.arrived_s
    length_s = min(length.total_seconds(), float(arrived_s[-1]))
    reaches = np.searchsorted(arrived_s, arrived_s + length_s, "right")
    first = int(np.argmax(reaches - np.arange(len(traffic))))
    extra = round((factor - 1) * int(reaches[first] - first))
    if len(traffic) + extra > MAX_REQUESTS:
        raise TooLarge(f"the burst makes more than {MAX_REQUESTS:,} requests: ask for a smaller one")
    random = np.random.default_rng(seed)
    copies = random.integers(first, reaches[first], extra)
    shift_s = arrived_s[first] + random.uniform(0, length_s, extra) - arrived_s[copies]
    rows = np.concatenate([np.arange(len(traffic)), copies])
    table = traffic.table.take(rows)
    ended_us = table["ended_at"].cast(pa.int64()).to_numpy() + np.pad(
        shift_s * 1e6, (len(traffic), 0)
    ).astype(int)
    position = table.column_names.index("ended_at")
    burst = Traffic(table.set_column(position, "ended_at", pa.array(ended_us, table["ended_at"].type)))
    return burst, rows[burst.order]
