"""The gateway's port: who gets in, which paths there are, and how it drains."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from gateway.apis import APIS, Refused
from gateway.callers import Accounts
from gateway.fleet import LiveFleet
from gateway.relay import Relay, Shared, refusal_response
from gateway.settings import ANY_MODEL, GatewaySettings

# Longer than clients and load balancers keep a connection, which would otherwise race the closing.
IDLE_S: float = 75
# Load generators and balancers ask for these.
_HEALTH_PATHS = ("/readyz", "/healthz", "/health")
_MODELS = "/v1/models"
# A caller that takes no bytes for this long is dropped by the system, also once its answer is complete.
_UNREAD_MS = 300_000
_LAST_WRITES_S = 1

_http_log = logging.getLogger("gateway.http")
# What the parser says of a malformed request quotes it, and so may quote a key.
_http_log.addFilter(
    lambda entry: (
        not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError | web.RequestPayloadError))
    )
)


class Gateway:
    def __init__(self, settings: GatewaySettings, keep_record: Callable[[bytes], None]) -> None:
        self.fleet = LiveFleet(settings)
        self.shared = Shared(settings, self.fleet, keep_record)
        self.accounts = Accounts(settings.keys)
        self._relays: set[Relay] = set()
        self._idle = asyncio.Event()
        self._draining = False
        self._http = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            logger=_http_log,
            keepalive_timeout=IDLE_S,
        )

    def configure(self, settings: GatewaySettings) -> None:
        self.shared.settings = settings
        self.accounts.configure(settings.keys)
        for relay in self._relays:
            relay.leave_queue_if_revoked()
        self.shared.fleet.configure(settings)

    async def listen(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MS)
        loop = asyncio.get_running_loop()
        self._listening = await loop.create_server(self._http, sock=listener, ssl=tls, backlog=4096)

    def stop_listening(self) -> None:
        self._draining = True
        self._listening.close()

    async def drain(self) -> None:
        """Lets the requests in flight finish, and ends the rest with an error."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.shared.settings.drain_timeout.total_seconds()):
                await self._until_idle()
        # From here no connection takes a further request.
        self._http.pre_shutdown()
        for relay in self._relays:
            relay.time_limit.cut_off()
        await self._until_idle()
        await self._http.shutdown(_LAST_WRITES_S)
        for upstream in self.shared.fleet.upstreams.values():
            upstream.stop_watching()

    async def _until_idle(self) -> None:
        while self._relays:
            self._idle.clear()
            await self._idle.wait()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            response = await self._respond(request)
        except Refused as refused:
            response = refusal_response(refused)
        if self._draining:
            response.force_close()
        return response

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        if path in _HEALTH_PATHS:
            return (
                web.Response(status=503, text="draining\n") if self._draining else web.Response(text="ok\n")
            )
        account = self.accounts.identify(request.headers)
        # A base URL without its /v1 is a common slip, and a harmless one.
        api = APIS.get(path) or APIS.get(f"/v1{path}")
        if api and request.method == "POST":
            relay = Relay(self.shared, account, api, request)
            self._relays.add(relay)
            try:
                with self.fleet.demand.watching(relay.record):
                    return await relay.run()
            finally:
                self._relays.remove(relay)
                if not self._relays:
                    self._idle.set()
        if request.method == "GET" and f"{path}/".startswith(f"{_MODELS}/"):
            return await self._models(path.removeprefix(_MODELS).strip("/"))
        served = ", ".join([*(f"POST {path}" for path in APIS), f"GET {_MODELS}"])
        raise Refused(405 if api else 404, "unknown_path", f"the gateway serves {served}")

    async def _models(self, wanted: str) -> web.Response:
        routes = self.shared.fleet.routes
        models: dict[str, Any] = await self._backends_models() if ANY_MODEL in routes else {}
        for name in routes.keys() - {ANY_MODEL}:
            # With the fields of both OpenAI's list and Anthropic's.
            models[name] = {"id": name, "object": "model", "created": 0, "owned_by": "tailmark"}
            models[name] |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        if wanted and wanted not in models:
            raise Refused(404, "model_not_found", "no route has the name of this model")
        listing = {"object": "list", "data": [models[name] for name in sorted(models)], "has_more": False}
        body = msgspec.json.encode(models[wanted] if wanted else listing)
        return web.Response(body=body, content_type="application/json")

    async def _backends_models(self) -> dict[str, Any]:
        for upstream in self.shared.fleet.routes[ANY_MODEL].tier_of:
            status, body = await upstream.list_models()
            with suppress(ValueError, KeyError, TypeError):
                if status == 200:
                    return {str(model["id"]): model for model in msgspec.json.decode(body)["data"]}
        raise Refused(502, "backend_failed", "no backend listed its models")
