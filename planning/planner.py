"""Gives planning the recorded requests and the contracts that it asks about."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction

from core.caller import Caller
from core.errors import BadInput, Conflict, NotFound, TooLarge
from core.gateway_guidance import Stake
from core.ports import Stitching
from core.selection import Selection
from core.time import MICROSECOND, Period, duration_us, floor_time
from planning.documents import ReplayQuestion, RoutingPlan, SizePlan, SizePlanForLoad, SizeQuestion
from planning.fleet import Fleet
from planning.history import MINUTE, hourly_steps, worst_stretch
from planning.queries.workload import Extent, read_extent, read_minutes, read_workload
from planning.routes import Route, routes_by_trouble
from planning.settings import PlanningSettings
from planning.sizing import Load, Sizing, parse_load, size
from planning.study import Study
from planning.traffic import Traffic
from planning.workload import MAX_REQUESTS
from sla.contract import Contract
from sla.terms import Terms
from store.clickhouse import Store
from store.contracts import Contracts

# With no `from`, planning looks this far back from the last request.
RECENT = timedelta(days=62)
MAX_RANGE = timedelta(days=366)
MAX_CONTRACTS = 25
_NAME_AND_PRICES = {"name", "replica_cost", "input_price", "output_price"}


@dataclass(eq=False)
class Planner:
    store: Store
    contracts: Contracts
    stitching: Stitching
    settings: Callable[[], PlanningSettings]
    # The set-up of the gateway's route for this endpoint and these priorities, if there is one.
    gateway_fleet: Callable[[str, Collection[str]], Fleet | None] = lambda *_: None
    stakes: Callable[[], Sequence[Stake]] = tuple

    def __post_init__(self) -> None:
        self._replaying = threading.Lock()

    def routing(self, caller: Caller, selection: Selection, question: ReplayQuestion) -> RoutingPlan:
        with self._study(caller, selection, question) as study:
            return study.compare_policies()

    def size(self, caller: Caller, selection: Selection, question: SizeQuestion) -> SizePlan:
        if not (question.sizing or question.replay):
            raise BadInput("give `sizing`, `replay` or both")
        plan = self._size_for_load(selection, question, question.sizing) if question.sizing else SizePlan()
        if question.replay:
            with self._study(caller, selection, question.replay) as study:
                plan.replay = study.find_replicas()
        return plan

    def _size_for_load(self, selection: Selection, question: SizeQuestion, sizing: Sizing) -> SizePlanForLoad:
        share = None if question.batch_share is None else Fraction(question.batch_share)
        if question.load is not None:
            if sizing.spot_cost is not None and share is None:
                raise BadInput(
                    "to price spot replicas for a typed load, give the batch share (--batch-share)"
                )
            steps = parse_load(question.load, share or Fraction(0))
            load = Load(steps, True, question.input_tokens, question.output_tokens)
            return SizePlanForLoad(**dict(size(load, sizing)))
        period, extent = self._recorded(selection)
        minutes = read_minutes(self.store, selection.during(period), batch=question.batch)
        steps = hourly_steps(minutes)
        if share is not None:
            steps = [replace(step, batch_rps=step.rps * share) for step in steps]
        input_tokens = extent.input_tokens if question.input_tokens is None else question.input_tokens
        output_tokens = extent.output_tokens if question.output_tokens is None else question.output_tokens
        return SizePlanForLoad(
            **dict(size(Load(steps, False, input_tokens, output_tokens), sizing)),
            period=period,
            peak_minute_rps=max(minute.requests for minute in minutes) / 60,
        )

    def _recorded(self, selection: Selection) -> tuple[Period, Extent]:
        """The selection's range, cut to the whole minutes from its first request to its last."""
        self.stitching.wait()
        extent = read_extent(self.store, selection)
        if extent and not selection.start and extent.period.length > RECENT:
            selection = replace(selection, start=extent.period.end - RECENT)
            extent = read_extent(self.store, selection)
        if extent is None:
            raise NotFound("no recorded request matches: import some, or widen the range and the filters")
        if extent.period.length > MAX_RANGE:
            raise TooLarge(f"planning reads at most {MAX_RANGE.days} days at a time: give a shorter range")
        start, end = floor_time(extent.period.start, MINUTE), floor_time(extent.period.end, MINUTE) + MINUTE
        return Period(max(start, selection.start or start), min(end, selection.end or end)), extent

    @contextmanager
    def _study(self, caller: Caller, selection: Selection, question: ReplayQuestion) -> Iterator[Study]:
        if not self._replaying.acquire(blocking=False):
            raise Conflict("another replay is running, and the server takes one at a time: try again shortly")
        try:
            yield self._prepare(caller, selection, question)
        finally:
            self._replaying.release()

    def _prepare(self, caller: Caller, asked: Selection, question: ReplayQuestion) -> Study:
        store, notes = self.store, []
        # The configured fleet, with its prices, is not a tenant's to see.
        fleet = question.fleet or (Fleet() if caller.scope else self.settings().fleet)
        period = whole = self._recorded(asked)[0]
        if not (asked.start or asked.end):
            slow_us = duration_us(fleet.tuning.ttft_target)
            period = worst_stretch(read_minutes(store, asked.during(whole), slow_us=slow_us))
        if period != whole:
            notes.append("These are the worst recent hours. Choose others with --from and --to.")
        if asked.matches:
            notes.append(
                "Only the selected requests are replayed, though others may have shared their replicas."
            )
        table = read_workload(store, asked.during(period), MAX_REQUESTS)
        if question.deadline:
            deadlines_us = table["deadline_us"].fill_null(duration_us(question.deadline))
            table = table.set_column(table.column_names.index("deadline_us"), "deadline_us", deadlines_us)
        traffic = Traffic(table)
        named = [self.contracts.find(name, caller) for name in dict.fromkeys(question.contracts)]
        routes = self._routes(traffic, fleet, named, period)
        chosen = routes[0].name if len(routes) > 1 else ""
        if chosen:
            traffic = Traffic(traffic.table.filter(traffic.matching(routes[0].match)))
            notes.append(
                f"The gateway's routes are set up differently, so only {chosen} is replayed: it had the most "
                f"late or rejected requests{' of those that the contracts use' * bool(named)}. To replay "
                f"another, such as {routes[1].name}, choose its endpoint with --where endpoint=NAME."
            )
        if routes and not caller.scope:
            priorities = set(traffic.label("priority"))
            fleet = _completed(fleet, self.gateway_fleet(routes[0].endpoints[0], priorities))
        contracts = self._contracts(caller, named, traffic, period)
        if len(contracts) > MAX_CONTRACTS:
            notes.append(
                f"Only the {MAX_CONTRACTS} busiest contracts are judged. Name others with --contract."
            )
        study = Study(
            traffic,
            period,
            contracts[:MAX_CONTRACTS],
            question.model_copy(update={"fleet": fleet}),
            () if caller.scope else self.stakes(),
        )
        study.notes += notes
        study.route = chosen
        return study

    def _routes(
        self, traffic: Traffic, fleet: Fleet, named: Sequence[Contract], period: Period
    ) -> list[Route]:
        """The gateway's, the one to replay first. Pools that are described take every route's requests."""
        if not traffic.is_gateways:
            return []
        routes = routes_by_trouble(
            traffic,
            lambda endpoint: self.gateway_fleet(endpoint, ()),
            [each.amended_at(period.end - MICROSECOND).match for each in named],
            fleet.tuning.ttft_target.total_seconds(),
        )
        return [] if len(routes) > 1 and fleet.pools and not _only_prices(fleet) else routes

    def _contracts(
        self, caller: Caller, named: Sequence[Contract], traffic: Traffic, period: Period
    ) -> list[Terms]:
        """Those that are named, or else all that cover some of the requests, the busiest first."""
        last = period.end - MICROSECOND
        contracts = named or self.contracts.in_force_at(last, caller)
        requests = {each.name: int(traffic.matching(each.amended_at(last).match).sum()) for each in contracts}
        for contract in named:
            if not requests[contract.name]:
                raise BadInput(
                    f"the contract {contract.name!r} covers no request in the range: choose another"
                )
        covering = sorted(
            (each for each in contracts if requests[each.name]), key=lambda each: -requests[each.name]
        )
        return [self.contracts.range_terms(contract, period) for contract in covering[: MAX_CONTRACTS + 1]]


def _only_prices(fleet: Fleet) -> bool:
    return len(fleet.pools) == 1 and fleet.pools[0].model_fields_set <= _NAME_AND_PRICES


def _completed(fleet: Fleet, route: Fleet | None) -> Fleet:
    """With whatever it does not say from the gateway's route. A pool that gives only prices lends those."""
    if route is None:
        return fleet
    written = {name: getattr(fleet, name) for name in fleet.model_fields_set if getattr(fleet, name)}
    if len(route.pools) == 1 and _only_prices(fleet):
        written["pools"] = (route.pools[0].model_copy(update=fleet.pools[0].model_dump(exclude_unset=True)),)
    return route.model_copy(update=written)
