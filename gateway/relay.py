"""One request, from its first byte to its record."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web

from core.request import MAX_LABEL_CHARS, Outcome
from gateway.apis import Refused, RelayedApi
from gateway.attempts import Admitted, Attempts
from gateway.bodies import RequestBody
from gateway.cache.caches import Caches
from gateway.cache.flights import Flight
from gateway.cache.lookup import Lookup
from gateway.cache.replay import Replay
from gateway.cache.templates import TEMPLATE_HEADER
from gateway.callers import KeyAccount
from gateway.exchange import Downstream, Exchange, SlowReader
from gateway.fleet import LiveFleet
from gateway.meter import Meter
from gateway.record import RequestRecord
from gateway.routes import LiveJob
from gateway.settings import GatewaySettings
from gateway.time_limit import DEADLINE_HEADER, TimeLimit, read_deadline_s
from gateway.uploads import Upload, WaitingBodies

_PASSED_BACK = (b"content-type", b"x-request-id", b"request-id")
_CALLER_LEFT = 499


class Shared:
    """What all requests have in common."""

    def __init__(
        self, settings: GatewaySettings, fleet: LiveFleet, keep_record: Callable[[bytes], None]
    ) -> None:
        self.fleet, self.keep_record = fleet, keep_record
        self.waiting = WaitingBodies()
        self.caches = Caches.empty()
        self.settings = settings

    @property
    def settings(self) -> GatewaySettings:
        return self._settings

    @settings.setter
    def settings(self, settings: GatewaySettings) -> None:
        self._settings, self.caches = settings, self.caches.under(settings)


def refusal_response(refused: Refused) -> web.Response:
    return web.Response(
        status=refused.status, body=refused.body(), headers=refused.headers(), content_type="application/json"
    )


class Relay:
    def __init__(
        self, shared: Shared, account: KeyAccount, api: RelayedApi, request: web.BaseRequest
    ) -> None:
        self._shared, self._fleet = shared, shared.fleet
        self._account, self._api, self._request = account, api, request
        headers = request.headers
        self.record = RequestRecord(api, account.labels(headers), headers.get("traceparent", ""))
        self.time_limit = TimeLimit()
        self._upload = Upload(shared.waiting, shared.settings)
        # As they were when its key was checked.
        self._owners = shared.caches.owners
        self._job: LiveJob | None = None
        self._meter: Meter | None = None
        self._lookup: Lookup | None = None
        self._attempts: Attempts | None = None
        self._stream: tuple[web.StreamResponse, Downstream] | None = None

    @property
    def _exchange(self) -> Exchange | None:
        return self._attempts.exchange if self._attempts else None

    async def run(self) -> web.StreamResponse:
        record, finished = self.record, None
        try:
            try:
                async with self.time_limit.timeout:
                    return await self._serve()
            except TimeoutError:
                if self._exchange and self._exchange.awaits_caller and not self.time_limit.is_cut_off:
                    raise SlowReader from None
                raise self.time_limit.overdue from None
        except Refused as refused:
            return self._refuse(refused)
        except (asyncio.CancelledError, ConnectionError, SlowReader) as leaving:
            exchange = self._exchange
            # Clients hang up as soon as they have read the last event.
            finished = exchange if exchange and self._stream and exchange.answer.is_whole else None
            record.outcome = finished.answer.outcome() if finished else Outcome.CANCELLED
            if self._lookup and self._lookup.replay and self._lookup.replay.is_whole:
                record.outcome = Outcome.OK
            record.status = record.status if self._stream else _CALLER_LEFT
            if self._request.transport:
                self._request.transport.abort()
            if isinstance(leaving, asyncio.CancelledError):
                raise
            return self._stream[0] if self._stream else web.Response(status=_CALLER_LEFT)
        finally:
            if self._lookup and self._lookup.goes_on_for_followers(then=self._end_after_followers):
                record.ended_s = time.monotonic()
            else:
                await self._end(finished)

    def leave_queue_if_revoked(self) -> None:
        if self._account.is_revoked and self._job and self._job.wake and not self._job.wake.done():
            self._fleet.dispatcher.end(self._job, Outcome.CLIENT_ERROR)

    async def _serve(self) -> web.StreamResponse:
        found = await self._first_content()
        self._upload.release()
        return await (self._answer(found) if isinstance(found, Exchange) else self._replay(found))

    async def _first_content(self) -> Exchange | Replay:
        """A call of its own, so that the body is not kept for as long as the answer takes."""
        body = RequestBody(self._api, await self._upload.read(self._request))
        admitted = self._admit(body)
        if cache := self._shared.caches.routes.get(admitted.route.settings.name):
            owner = self._owners.of(self._account.name, self._account.tenant(self._request.headers))
            control = self._request.headers.getall("cache-control", ())
            self._lookup = Lookup(cache, self._fleet, admitted, owner, control)
            if replay := await self._lookup.find(body):
                return replay
        self._attempts = Attempts(self._fleet, admitted)
        try:
            return await self._ask_backends(self._attempts, body)
        except Refused as refused:
            if not (self._lookup and (replay := self._lookup.last_tier(refused))):
                raise
            # To the dispatcher it remains a request that was not served.
            self.record.outcome = refused.outcome
            self._release()
            for attempt in self.record.attempts:
                attempt.outcome = attempt.outcome or refused.outcome
                attempt.exchange.close()
            self._attempts = self._meter = None
            return replay

    async def _ask_backends(self, attempts: Attempts, body: RequestBody) -> Exchange:
        if not self._lookup or (patience_s := self._lookup.patience_s()) is None:
            return await attempts.first_content(body)
        try:
            async with asyncio.timeout(patience_s):
                return await attempts.first_content(body)
        except TimeoutError:
            raise self.time_limit.overdue from None

    def _admit(self, body: RequestBody) -> Admitted:
        record, labels, protocol = self.record, self.record.labels, self._api.protocol
        record.model = labels["endpoint"] = body.model[:MAX_LABEL_CHARS]
        record.streamed, record.read_s = body.streams, time.monotonic() - record.arrived_s
        route = self._fleet.route_for(body.model)
        if not route:
            raise Refused(404, "model_not_found", "no route has the name of this model: see /v1/models")
        tiers = route.open_to(labels, protocol)
        if not tiers:
            if any(protocol in upstream.settings.protocols for upstream in route.tier_of):
                raise Refused(
                    503, "no_backend", "no backend of this route takes such requests", is_final=True
                )
            raise Refused(404, "api_not_served", f"no backend of this route speaks the {protocol} API")
        record.model = tiers[0][0].settings.model or record.model
        headers, settings = self._request.headers, route.settings
        if (template := headers.get(TEMPLATE_HEADER)) is not None:
            self._shared.caches.template(settings.name, template).apply(self._api.path, body)
        asked_s = read_deadline_s(headers.get(DEADLINE_HEADER), settings.min_deadline.total_seconds())
        usual = self._account.deadline or settings.deadline
        record.deadline_s = asked_s or (usual.total_seconds() if usual else None)
        self.time_limit.allow(record.arrived_s, settings.total_timeout.total_seconds(), record.deadline_s)
        job = self._job = self._fleet.new_job(route, body, record, self._account.name)
        self._upload.require_room(urgent=job.ticket.favoured)
        meter = self._meter = Meter(self._account, body)
        query = self._request.rel_url.raw_query_string
        return Admitted(route, job, self._account, meter, record, self.time_limit, headers, query)

    async def _answer(self, exchange: Exchange) -> web.StreamResponse:
        record, answer, upstream = self.record, exchange.answer, exchange.upstream
        record.status = exchange.status or 200
        headers = self._own_headers() | {
            name.decode(): value.decode("ascii", "ignore")
            for name in _PASSED_BACK
            if (value := exchange.headers.get(name))
        }
        if exchange.blames_caller:
            record.outcome, content = Outcome.CLIENT_ERROR, exchange.take_held()
            if answer.error:
                record.status, content = answer.error.status or 400, answer.error.document
                headers["content-type"] = "application/json"
            return web.Response(status=record.status, body=upstream.without_secrets(content), headers=headers)
        if not record.streamed:
            self._fleet.answered(upstream)
            record.outcome, content = answer.outcome(), exchange.take_held()
            if self._lookup:
                self._lookup.copy_whole(exchange, content)
            return web.Response(status=record.status, body=content, headers=headers)
        response, caller = await self._open_stream(headers)
        await exchange.relay(self._lookup.copying(exchange, caller) if self._lookup else caller)
        if fault := exchange.fault:
            self._fleet.failed(upstream, fault)
            record.attempts[-1].error_name = fault.name
            words = f"the stream broke off ({upstream.name}: {fault.words})"
            raise Refused(
                504 if fault.outcome is Outcome.TIMEOUT else 502, "stream_broken", words, fault.outcome
            )
        self._fleet.answered(upstream)
        record.outcome = answer.outcome()
        return response

    async def _replay(self, replay: Replay) -> web.StreamResponse:
        record, headers = self.record, self._own_headers() | replay.headers
        record.status = 200
        if isinstance(replay.source, Flight):
            response, caller = await self._open_stream(headers)
            record.outcome = await replay.follow(caller)
            return response
        record.outcome = Outcome.OK
        return web.Response(body=replay.whole(streamed=bool(record.streamed)), headers=headers)

    async def _open_stream(self, headers: dict[str, str]) -> tuple[web.StreamResponse, Downstream]:
        # So that nginx and its like pass each event on at once.
        response = web.StreamResponse(
            headers=headers | {"cache-control": "no-cache", "x-accel-buffering": "no"}
        )
        await response.prepare(self._request)
        if not self._request.transport:
            raise ConnectionResetError
        self._stream = response, Downstream(self._request, self._request.transport)
        return self._stream

    def _refuse(self, refused: Refused) -> web.StreamResponse:
        record = self.record
        if self._stream and self._exchange and self._exchange.answer.is_delivered:
            record.outcome = self._exchange.answer.outcome()
            return self._stream[0]
        record.outcome, record.error_name = refused.outcome, refused.code
        if self._stream:
            # It is too late for it to be the caller's fault, or a refusal.
            if record.outcome not in (Outcome.TIMEOUT, Outcome.INCOMPLETE):
                record.outcome = Outcome.ERROR
            self._stream[1].write(refused.event(self._api))
            return self._stream[0]
        record.status = refused.status
        response = refusal_response(refused)
        response.headers.update(self._own_headers())
        return response

    def _own_headers(self) -> dict[str, str]:
        record = self.record
        headers = {"x-tailmark-trace-id": record.trace_id.hex()}
        if record.queue_wait_s is not None:
            headers["x-tailmark-queue-wait-ms"] = str(round(1000 * record.queue_wait_s))
        if record.predicted_s is not None:
            headers["x-tailmark-predicted-ms"] = str(round(1000 * record.predicted_s))
        if record.cache:
            headers["x-tailmark-cache"] = record.cache
        if record.replay:
            headers["x-tailmark-tier"] = record.replay.tier
        elif record.attempts:
            headers["x-tailmark-backend"] = record.attempts[-1].exchange.upstream.name
            headers["x-tailmark-tier"] = str(record.attempts[-1].tier)
        return headers

    async def _end(self, finished: Exchange | None) -> None:
        # First, so that the caller's next request does not meet this one in its limits.
        self._release()
        try:
            if finished:
                await finished.read_usage()
        finally:
            self._close()

    def _end_after_followers(self) -> None:
        if (exchange := self._exchange) and exchange.fault:
            self._fleet.failed(exchange.upstream, exchange.fault)
        self._release()
        self._close()

    def _release(self) -> None:
        """The one way out, however the request ended."""
        self._upload.release()
        if self._attempts:
            self._attempts.release()
        elif self._meter:
            self._meter.close(None)

    def _close(self) -> None:
        if self._exchange:
            self._exchange.close()
        if self._lookup:
            self._lookup.close(self._exchange)
        # After the caller's last bytes have gone out.
        asyncio.get_running_loop().call_soon(lambda: self._shared.keep_record(self.record.spans()))
