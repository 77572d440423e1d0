"""A request's way to its first content: the queue, retries and a hedged copy."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from core.request import Outcome
from gateway.bodies import RequestBody
from gateway.callers import KeyAccount
from gateway.exchange import Exchange, Patience
from gateway.faults import AttemptFault, fault_of_status, giving_up
from gateway.fleet import LiveFleet
from gateway.learning import learn_from
from gateway.meter import Meter
from gateway.record import AttemptRecord, RequestRecord
from gateway.routes import LiveAttempt, LiveJob, LiveRoute
from gateway.settings import ANY_MODEL
from gateway.time_limit import DEADLINE_HEADER, TimeLimit

# No other header of a caller's reaches a backend, so neither its key nor a priority of its own can.
_PASSED_ON = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "x-request-id")
# The event loop's timers are only as fine as a millisecond.
_EARLY_S = 0.005


@dataclass(slots=True)
class Admitted:
    """A request that may go to a backend."""

    route: LiveRoute
    job: LiveJob
    account: KeyAccount
    meter: Meter
    record: RequestRecord
    time_limit: TimeLimit
    headers: Mapping[str, str]
    query: str


class Attempts:
    def __init__(self, fleet: LiveFleet, admitted: Admitted) -> None:
        self._fleet, self._admitted = fleet, admitted
        self._job, self._record = admitted.job, admitted.record
        # Those that are under way: two while the request is hedged, and after the first content one.
        self._open: dict[LiveAttempt, AttemptRecord] = {}
        self._faults: list[tuple[str, AttemptFault]] = []
        self._retry_wait_s: float | None = None

    @property
    def exchange(self) -> Exchange | None:
        """The one that is answering, or else the first that is under way."""
        return next((each.exchange for each in self._open.values()), None)

    async def first_content(self, body: RequestBody) -> Exchange:
        """Gives the exchange whose answer is for the caller, and makes it the record's last attempt."""
        job = self._job
        self._fleet.arrive(job)
        while True:
            await self._wait_for_slot()
            if job.may_be_hedged or job.attempts[1:]:
                winner = await self._race(body)
            else:
                attempt = job.attempts[0]
                exchange, request = self._prepare(attempt, body)
                await exchange.begin(request)
                winner = attempt if self._has_won(attempt, body) else None
            if winner:
                return self._commit(winner)
            if self._retry_wait_s is None or self._retry_wait_s >= self._admitted.time_limit.left_s():
                raise giving_up(self._faults)
            await asyncio.sleep(self._retry_wait_s)
            self._fleet.dispatcher.route(job)

    def release(self) -> None:
        """Frees the slots and settles the limits, however the request ended."""
        first = self.exchange
        for attempt in list(self._open):
            if self._open[attempt].exchange is first:
                self._settle(attempt)
            else:
                self._give_up(attempt)
        self._admitted.meter.close(first)
        self._fleet.dispatcher.end(self._job, self._record.outcome)

    async def _wait_for_slot(self) -> None:
        job, record, since_s = self._job, self._record, time.monotonic()
        record.queue_wait_s, record.predicted_s = record.queue_wait_s or 0.0, job.predicted_s
        if not job.outcome and not job.attempts[0].server:
            job.wake = asyncio.get_running_loop().create_future()
            try:
                await job.wake
            finally:
                record.queue_wait_s += time.monotonic() - since_s
        self._admitted.account.require_valid()
        if job.outcome:
            raise self._fleet.refusal(job)

    async def _race(self, body: RequestBody) -> LiveAttempt | None:
        """Runs the attempt, and the copy that the dispatcher may add. None if all of them fail."""
        job, running = self._job, dict[LiveAttempt, asyncio.Task[None]]()
        try:
            while job.attempts:
                for attempt in job.attempts:
                    if attempt not in running:
                        exchange, request = self._prepare(attempt, body)
                        running[attempt] = asyncio.create_task(exchange.begin(request))
                job.copied = asyncio.get_running_loop().create_future()
                await asyncio.wait([job.copied, *running.values()], return_when=asyncio.FIRST_COMPLETED)
                for attempt in [attempt for attempt, task in running.items() if task.done()]:
                    running.pop(attempt).result()
                    if self._has_won(attempt, body):
                        return attempt
            return None
        finally:
            for task in running.values():
                task.cancel()

    def _prepare(self, attempt: LiveAttempt, body: RequestBody) -> tuple[Exchange, bytes]:
        job, record, route, upstream = self._job, self._record, self._admitted.route, attempt.server
        assert upstream
        api, backend, given = record.api, upstream.settings, self._admitted.headers
        job.attempts_left -= not self._open
        record.hedged |= bool(self._open)
        # An answer that is not streamed has no first token, and may take as long as it needs.
        first_token_s = route.settings.first_token_timeout.total_seconds() if job.streams else math.inf
        patience = Patience(first_token_s, route.settings.stall_timeout.total_seconds())
        answer = api.answer(
            hide_usage=body.adds_usage(backend), usage_is_asked=body.asks_usage, inputs=body.inputs
        )
        exchange = Exchange(upstream, answer, patience, streams=body.streams)
        # A reload may have moved the request to a backend that its first route did not have.
        tier_of = (self._fleet.route_for(job.model) or route).tier_of
        self._open[attempt] = AttemptRecord(exchange, backend.model or body.model, tier_of.get(upstream, 0))
        record.attempts.append(self._open[attempt])
        content = body.for_backend(backend, job.place.engine_priority)
        headers = upstream.own_headers(api.protocol) | {
            name: given[name] for name in _PASSED_ON if name in given
        }
        headers["content-type"], headers["content-length"] = "application/json", str(len(content))
        headers["traceparent"] = record.traceparent(self._open[attempt])
        if record.deadline_s is not None:
            left_s = record.arrived_s + record.deadline_s - time.monotonic()
            headers[DEADLINE_HEADER] = str(max(1, int(1000 * left_s)))
        query = "beta=true" if "beta=true" in self._admitted.query else ""
        return exchange, upstream.connections.head("POST", api.path, headers, query) + content

    def _has_won(self, attempt: LiveAttempt, body: RequestBody) -> bool:
        """Ends an attempt that has come back with nothing for the caller."""
        job, record, exchange = self._job, self._open[attempt], self._open[attempt].exchange
        fault, upstream = self._fault_before_content(exchange, body), exchange.upstream
        if fault is None:
            # A copy may meet a smaller model, whose complaint must not beat the first's answer.
            if exchange is self.exchange or not exchange.blames_caller:
                return True
            record.outcome = Outcome.CLIENT_ERROR
        else:
            self._faults.append((upstream.name, fault))
            record.outcome, record.error_name = fault.outcome, fault.name
            # First, so that the slot which this frees is not given out on a backend that is now out.
            self._fleet.failed(upstream, fault, is_repeat=upstream in job.tried)
            job.tried[upstream] = time.monotonic() + fault.wait_before_repeat_s
        self._give_up(attempt)
        self._fleet.dispatcher.fail(attempt)
        if not job.attempts:
            self._retry_wait_s = self._fleet.retry_wait_s(job, upstream, len(self._faults))
        return False

    def _fault_before_content(self, exchange: Exchange, body: RequestBody) -> AttemptFault | None:
        """None if what has come is for the caller."""
        if exchange.status and exchange.status >= 300:
            # It is the caller who named the model, or the earlier response, that was not found.
            named = self._admitted.route.settings.name == ANY_MODEL and not exchange.backend.model
            callers_404 = named or body.continues
            return (
                fault_of_status(exchange.status, exchange.headers, callers_404=callers_404) or exchange.fault
            )
        if exchange.answer.first_token_s is not None:
            return None
        fault = exchange.fault
        return None if fault and fault.outcome is Outcome.CLIENT_ERROR else fault

    def _commit(self, winner: LiveAttempt) -> Exchange:
        for loser in [attempt for attempt in self._open if attempt is not winner]:
            self._give_up(loser)
        self._fleet.dispatcher.first_token(winner)
        return self._open[winner].exchange

    def _give_up(self, attempt: LiveAttempt) -> None:
        self._settle(attempt)
        record, attempts = self._open.pop(attempt), self._record.attempts
        record.outcome = record.outcome or Outcome.CANCELLED
        record.exchange.close()
        # One that goes on stands last, as the request is known by its last attempt.
        attempts.sort(key=lambda each: each.outcome is None)

    def _settle(self, attempt: LiveAttempt) -> None:
        exchange = self._open[attempt].exchange
        if exchange.is_unanswered:
            self._fleet.abandoned(exchange.upstream, self._job, self._record.api)
        is_cut = (
            self._record.outcome is Outcome.TIMEOUT
            and time.monotonic() >= self._job.ticket.deadline_s - _EARLY_S
        )
        learn_from(attempt, exchange, is_cut_at_deadline=is_cut)
        self._admitted.meter.settle(attempt, exchange)
