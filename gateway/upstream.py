"""One backend as the gateway runs it: its slots, its connections and its health."""

import asyncio
import itertools
import json
import math
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway.connections import Connections
from gateway.settings import ApiFamily, BackendKind, BackendSettings
from routing.jobs import ModelServer
from routing.limits import RateLimit
from routing.recent import Recent
from routing.speeds import STALE_S, SpeedFit

if TYPE_CHECKING:
    from gateway.exchange import Exchange

_UNLIMITED = 10**9
# What a backend with no `slots` counts as having, when loads are compared.
_ASSUMED_SLOTS = 64
_ANTHROPIC_VERSION = "2023-06-01"
_MAX_REPLY_BYTES = 2**22
_LIST_TIMEOUT_S = 10
_LATEST_RECHECK_S = 300
_turns = itertools.count(1)


class Upstream(ModelServer):
    def __init__(self, settings: BackendSettings) -> None:
        super().__init__(0)
        self.connections = Connections(settings.url.get_secret_value())
        self.speed_fit = SpeedFit()
        self.tokens_per_event = Recent()
        self._recheck_after_s: float = STALE_S
        # In a row.
        self.failures = 0
        # How often it has been taken out since it last gave a whole answer.
        self.outages = 0
        # Runs while it is out, and lets it back.
        self.recovery: asyncio.Task[None] | None = None
        # When it last gave anybody a token or a whole answer. Headers and keep-alives outlive a hung engine.
        self.heard_s = -math.inf
        # The attempts since then that were given up before it had answered them.
        self.abandoned = 0
        # The attempts that wait for their first content.
        self.unanswered: set[Exchange] = set()
        # Runs while it is suspected of hanging.
        self.trial: asyncio.Task[None] | None = None
        self.last_turn = 0
        self.configure(settings)

    def configure(self, settings: BackendSettings) -> None:
        self.settings, self.name = settings, settings.name
        self.slots = settings.slots or _UNLIMITED
        if settings.requests_per_minute or settings.tokens_per_minute:
            self.quota = self.quota or RateLimit()
            self.quota.requests_per_minute = settings.requests_per_minute
            self.quota.tokens_per_minute = settings.tokens_per_minute
        else:
            self.quota = None

    def load(self) -> tuple[float, int]:
        """Equal loads take turns."""
        return self.active / (self.settings.slots or _ASSUMED_SLOTS), self.last_turn

    def was_tried(self, now_s: float, *, failed_trial: bool) -> None:
        """Each trial that it fails costs a request, so the next comes twice as late."""
        self._recheck_after_s = min(2 * self._recheck_after_s, _LATEST_RECHECK_S) if failed_trial else STALE_S
        self.recheck_s = now_s + self._recheck_after_s

    def adopt_speed(self) -> None:
        self.speed = self.speed_fit.speed
        for station in self.stations:
            station.read_speeds()

    def take_turn(self) -> None:
        self.last_turn = next(_turns)

    def heard(self, now_s: float) -> None:
        self.heard_s, self.abandoned = now_s, 0

    def stop_watching(self) -> None:
        for task in (self.recovery, self.trial):
            if task:
                task.cancel()

    def own_headers(self, protocol: ApiFamily) -> dict[str, str]:
        headers = {"anthropic-version": _ANTHROPIC_VERSION} if protocol == "anthropic" else {}
        if key := self.settings.api_key and self.settings.api_key.get_secret_value():
            if self.settings.kind is BackendKind.ANTHROPIC:
                headers["x-api-key"] = key
            else:
                headers["authorization"] = f"Bearer {key}"
        return headers

    def without_secrets(self, content: bytes) -> bytes:
        """For an error of the backend's, which may quote the request's headers."""
        key = self.settings.api_key.get_secret_value() if self.settings.api_key else ""
        for secret in sorted(filter(None, (key, *self.connections.secrets)), key=len, reverse=True):
            in_json = json.dumps(secret)[1:-1]
            for form in (in_json.replace("/", "\\/"), in_json, secret):
                content = content.replace(form.encode(), b"***")
        return content

    async def is_reachable(self) -> bool:
        return 0 < (await self.list_models())[0] < 500

    async def list_models(self) -> tuple[int, bytes]:
        return await self.ask("GET", "/models", self.settings.protocols[0], b"", _LIST_TIMEOUT_S)

    async def ask(
        self, method: str, path: str, protocol: ApiFamily, body: bytes, timeout_s: float
    ) -> tuple[int, bytes]:
        """For the gateway's own requests. Gives the status, which is 0 with no answer, and the body."""
        headers = self.own_headers(protocol)
        if body:
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        with suppress(OSError):
            async with asyncio.timeout(timeout_s):
                connection, reply = await self.connections.open(), _Reply()
                try:
                    connection.send(self.connections.head(method, path, headers) + body, reply)
                    await reply.over.wait()
                finally:
                    connection.release(finished=False)
                return reply.status, bytes(reply.body)
        return 0, b""


class _Reply:
    def __init__(self) -> None:
        self.status, self.body, self.over = 0, bytearray(), asyncio.Event()

    def on_head(self, status: int, headers: dict[bytes, bytes]) -> None:
        self.status = status

    def on_data(self, data: bytes) -> None:
        self.body += data
        if len(self.body) > _MAX_REPLY_BYTES:
            self.on_end(complete=False)

    def on_end(self, *, complete: bool) -> None:
        self.status *= complete
        self.over.set()
