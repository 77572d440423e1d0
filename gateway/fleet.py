"""Drives the dispatcher with asyncio: which backends a request may wait for, and which are out."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from core.gateway_guidance import Guidance
from core.priorities import rank
from core.request import Outcome
from gateway.advice import Advice
from gateway.apis import Refused, RelayedApi
from gateway.bodies import RequestBody
from gateway.demand import DemandMeter
from gateway.faults import NO_FIRST_TOKEN, AttemptFault
from gateway.record import RequestRecord
from gateway.routes import LiveJob, LiveRoute, LiveStation
from gateway.settings import ANY_MODEL, BackendSettings, GatewaySettings
from gateway.silence import is_suspect, shows_life
from gateway.upstream import Upstream
from routing.dispatcher import Dispatcher
from routing.forecast import KIND_LABELS, Forecast
from routing.jobs import JobAttempt
from routing.retries import RetryBudget, back_off_s, untried
from routing.view import Backend

log = logging.getLogger(__name__)

_FAILURES_TO_TAKE_OUT = 3
_PROBE_EVERY_S = 1
_LONGEST_OUT_S = 30
# For a refusal without Retry-After, and the most that one with it can ask for.
_USUAL_REST_S, _LONGEST_REST_S = 1, 300
# A request is not kept for longer than this by the Retry-After of its only backend.
_LONGEST_RETRY_WAIT_S = 10

# Whether a backend that is out may come back.
HealthCheck = Callable[[], Awaitable[bool]]


class LiveFleet:
    def __init__(self, settings: GatewaySettings) -> None:
        self.dispatcher: Dispatcher[LiveJob, Upstream] = Dispatcher(self)
        self.routes: dict[str, LiveRoute] = {}
        self.upstreams: dict[str, Upstream] = {}
        self._stations: dict[Backend, LiveStation] = {}
        self._budget = RetryBudget()
        self.demand = DemandMeter(self.route_for, self.now_s)
        self._forecast = Forecast()
        self._advice = Advice()
        self._random = random.Random()
        self.configure(settings)

    def configure(self, settings: GatewaySettings) -> None:
        """Slots in use, quotas and health carry over, and those who wait keep their places."""
        old_stations, old, self.upstreams = list(self._stations.values()), self.upstreams, {}
        # Several backends may share a URL, so those that kept their names choose first.
        for backend in sorted(settings.backends, key=lambda each: not _is_unmoved(each, old)):
            same_url = (name for name, each in old.items() if each.settings.url == backend.url)
            if former := backend.name if _is_unmoved(backend, old) else next(same_url, None):
                self.upstreams[backend.name] = old.pop(former)
                self.upstreams[backend.name].configure(backend)
            else:
                self.upstreams[backend.name] = Upstream(backend)
        for gone in old.values():
            gone.stop_watching()
        top_rank = rank(settings.top_priority)
        self.routes = {
            route.name: LiveRoute(route, self.upstreams, top_rank, self._forecast)
            for route in settings.routes
        }
        self._stations = {each.backend: each for route in self.routes.values() for each in route.stations()}
        for upstream in self.upstreams.values():
            if upstream.recovery:
                self.dispatcher.take_out(upstream, self._usual_stations(upstream), gone=False)
        self.dispatcher.close(old_stations, lambda job: (self.route_for(job.model) or job).router)

    def route_for(self, model: str) -> LiveRoute | None:
        return self.routes.get(model) or self.routes.get(ANY_MODEL)

    def advise(self, guidance: Guidance) -> None:
        self._advice.take(guidance, self.now_s())
        for name, upstream in self.upstreams.items():
            if (told := guidance.backends.get(name)) and (told.first_token_s or told.tokens_per_s):
                upstream.speed_fit.start_from(told.first_token_s or 0, 1 / (told.tokens_per_s or math.inf))
                if upstream.recheck_s == math.inf:
                    # A stored speed may be out of date too.
                    upstream.was_tried(self.now_s(), failed_trial=False)
                upstream.adopt_speed()

    def new_job(self, route: LiveRoute, body: RequestBody, record: RequestRecord, key_name: str) -> LiveJob:
        labels, limit = record.labels, body.output_limit
        ticket = route.ticket(labels, key_name, record.arrived_s)
        ticket.input_tokens, ticket.expected_tokens = body.input_tokens, body.expected_tokens
        ticket.output_limit = math.inf if limit is None else limit
        # Limits within a factor of two are one kind.
        ticket.kind = (*map(labels.get, KIND_LABELS), record.api.path, limit and limit.bit_length())
        ticket.deadline_s = record.arrived_s + (record.deadline_s or math.inf)
        self._advice.mark(ticket, labels, route)
        return LiveJob(
            ticket,
            route.router,
            streams=body.streams or not record.api.answer.generates,
            # Only its own backend knows an earlier response.
            may_be_hedged=ticket.favoured and route.router.hedges is not None and not body.continues,
            model=body.model,
            labels=labels,
            protocol=record.api.protocol,
            attempts_left=route.settings.max_attempts,
        )

    def arrive(self, job: LiveJob) -> None:
        self.demand.arrived(job.model)
        self._budget.earn()
        self.dispatcher.arrive(job)

    def answered(self, upstream: Upstream) -> None:
        if upstream.recovery and upstream.failures >= _FAILURES_TO_TAKE_OUT:
            upstream.recovery.cancel()
            self._let_back(upstream)
        upstream.failures = upstream.outages = 0

    def failed(self, upstream: Upstream, fault: AttemptFault, *, is_repeat: bool = False) -> None:
        # One request that a backend cannot digest must not take it out.
        upstream.failures += fault.shows_ill_health and not is_repeat
        if upstream.recovery or self.upstreams.get(upstream.name) is not upstream:
            return
        if fault.lacks_capacity:
            rest_s = min(fault.retry_after_s or _USUAL_REST_S, _LONGEST_REST_S)
            self._take_out(upstream, rest_s, None)
        elif fault.shows_ill_health and upstream.failures >= _FAILURES_TO_TAKE_OUT:
            self._take_out_as_ill(upstream, fault.words, upstream.is_reachable)

    def abandoned(self, upstream: Upstream, job: LiveJob, api: RelayedApi) -> None:
        """The job's deadline passed, or its caller left, before this backend had answered."""
        upstream.abandoned += 1
        route = self.route_for(job.model)
        if not route or upstream not in route.tier_of or upstream.trial or upstream.recovery:
            return
        has_others = sum(map(len, route.open_to(job.labels, job.protocol))) > 1
        if has_others and is_suspect(upstream):
            longest_s = route.settings.first_token_timeout.total_seconds()
            check = partial(shows_life, upstream, api, job.model, longest_s)
            upstream.trial = asyncio.create_task(self._take_out_if_hung(upstream, check))

    def retry_wait_s(self, job: LiveJob, failed: Upstream, failures: int) -> float | None:
        """How long until the next attempt, or None if there is to be none."""
        now_s, route = self.now_s(), self.route_for(job.model)
        choices = self._last_choices(job, route) if route and job.attempts_left else []
        if not choices:
            return None
        wait_s = job.tried.get(choices[0], now_s) - now_s
        # A move from a backend that is out to one that is in adds no load that new requests would not.
        is_free = failed.recovery and not choices[0].recovery and choices[0] not in job.tried
        if wait_s > _LONGEST_RETRY_WAIT_S or not (is_free or self._budget.spend(now_s)):
            return None
        return max(wait_s, 0) + back_off_s(failures, self._random)

    def refusal(self, job: LiveJob) -> Refused:
        """Why the dispatcher has ended a job that had no slot."""
        stations = [self.station(backend) for tier in self.tiers(job) for backend in tier]
        if not stations:
            return Refused(503, "no_backend", "a reload left no backend for this request", is_final=True)
        if job.is_out_of_time:
            words = "no backend is expected to finish this request by its deadline"
            return Refused(503, "deadline_unreachable", words, is_final=True)
        if job.outcome is not Outcome.TIMEOUT:
            return Refused(503, "queue_full", "the queue is full", None, 1)
        lacks_quota = any(station.lacks_quota(job, self.now_s()) for station in stations)
        words = "the backend's quota had no room in time" if lacks_quota else "no slot came free in time"
        return Refused(504, "queue_timeout", words, is_final=True)

    def now_s(self) -> float:
        return time.monotonic()

    def after(self, delay_s: float, action: Callable[[Any], None], subject: object) -> Callable[[], None]:
        return asyncio.get_running_loop().call_later(delay_s, action, subject).cancel

    def tiers(self, job: LiveJob) -> list[list[Backend]]:
        if not (route := self.route_for(job.model)):
            return []
        job.holder = None
        if not job.tried and (tiers := self._usual_tiers(job, route)):
            return tiers
        choices = sorted(self._last_choices(job, route), key=Upstream.load)
        return [[route.direct[upstream].backend for upstream in choices]] if choices else []

    def station(self, backend: Backend) -> LiveStation:
        return self._stations[backend]

    def start(self, attempt: JobAttempt[LiveJob, Upstream], server: Upstream) -> None:
        server.take_turn()
        job = attempt.job
        _wake(job.wake if attempt is job.attempts[0] else job.copied)

    def stop(self, attempt: JobAttempt[LiveJob, Upstream], server: Upstream) -> None:
        """No live policy stops an attempt, so this follows only what the request itself has done."""

    def end(self, job: LiveJob) -> None:
        _wake(job.wake)

    def _usual_tiers(self, job: LiveJob, route: LiveRoute) -> list[list[Backend]]:
        tiers, now_s = [], self.now_s()
        for tier in route.open_to(job.labels, job.protocol):
            if working := [upstream for upstream in tier if not upstream.recovery]:
                if route.router.by_load:
                    working.sort(key=Upstream.load)
                stations = dict.fromkeys(route.usual[upstream] for upstream in working)
                for station in stations:
                    station.backend.engine_backlog = self._advice.engine_backlog(station.servers, now_s)
                tiers.append([station.backend for station in stations])
                if job.held_prefix and (holder := self.upstreams.get(job.held_prefix.backend)) in working:
                    own = route.direct if route.router.shares_queue else route.usual
                    job.holder, job.held_tokens = own[holder].backend, job.held_prefix.tokens
        return tiers

    def _last_choices(self, job: LiveJob, route: LiveRoute) -> list[Upstream]:
        """Backends that are in and have not failed this job, else those that are out, else one that has."""
        tiers = route.open_to(job.labels, job.protocol)
        working = [[upstream for upstream in tier if not upstream.recovery] for tier in tiers]
        last = job.attempts_left == 1
        again = sorted(
            (each for tier in tiers for each in tier if each in job.tried), key=job.tried.__getitem__
        )
        return untried(working, job.tried, last=last) or untried(tiers, job.tried, last=last) or again[:1]

    def _usual_stations(self, upstream: Upstream) -> list[LiveStation]:
        return [route.usual[upstream] for route in self.routes.values() if upstream in route.usual]

    async def _take_out_if_hung(self, upstream: Upstream, check: HealthCheck) -> None:
        try:
            if not await check() and not upstream.recovery:
                upstream.failures = max(upstream.failures, _FAILURES_TO_TAKE_OUT)
                self._take_out_as_ill(upstream, "it answers nobody", check)
                for exchange in list(upstream.unanswered):
                    exchange.close(NO_FIRST_TOKEN)
        finally:
            upstream.trial = None

    def _take_out_as_ill(self, upstream: Upstream, words: str, check: HealthCheck) -> None:
        log.warning("The gateway took the backend %s out: %s", upstream.name, words)
        # One that passes the check but cannot answer is let back ever less often.
        self._take_out(upstream, min(2**upstream.outages, _LONGEST_OUT_S), check)
        upstream.outages = min(upstream.outages + 1, _LONGEST_OUT_S)

    def _take_out(self, upstream: Upstream, wait_s: float, check: HealthCheck | None) -> None:
        upstream.recovery = asyncio.create_task(self._recover(upstream, wait_s, check))
        self.dispatcher.take_out(upstream, self._usual_stations(upstream), gone=False)

    async def _recover(self, upstream: Upstream, wait_s: float, check: HealthCheck | None) -> None:
        await asyncio.sleep(wait_s)
        while check and not await check():
            await asyncio.sleep(_PROBE_EVERY_S)
        self._let_back(upstream)

    def _let_back(self, upstream: Upstream) -> None:
        if upstream.failures >= _FAILURES_TO_TAKE_OUT:
            log.info("The gateway let the backend %s back", upstream.name)
        upstream.recovery = None
        self.dispatcher.let_back(upstream, self._usual_stations(upstream))


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter and not waiter.done():
        waiter.set_result(None)


def _is_unmoved(backend: BackendSettings, old: dict[str, Upstream]) -> bool:
    return backend.name in old and old[backend.name].settings.url == backend.url
