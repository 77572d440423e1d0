"""The live traffic: simulated callers, the real gateway, and simulated engines behind it."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gateway.settings import CALLER_LABELS, GatewaySettings
from tailmark.demo.callers import Callers
from tailmark.demo.controls import Controls
from tailmark.demo.engines import engine_url, run_engines
from tailmark.demo.service import MODEL, POOLS, REPLICAS, SLOTS_PER_REPLICA, STREAMS


class LiveTraffic:
    def __init__(self, controls: Controls, engines: socket.socket) -> None:
        self._controls, self._engines = controls, engines
        self._keys = {stream.team: f"demo-{secrets.token_hex(12)}" for stream in STREAMS}
        self._is_running = False

    def gateway(self) -> GatewaySettings:
        """Until this demo runs, the file in the folder can only be another one's."""
        if self._is_running:
            return self._controls.gateway()
        return GatewaySettings.model_validate(self._first_gateway())

    @contextmanager
    def running(self, gateway_url: str) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=asyncio.run, args=[self._run(gateway_url, stop)], daemon=True)
        with self._controls.offered(self._first_gateway()):
            self._is_running = True
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()

    async def _run(self, gateway_url: str, stop: threading.Event) -> None:
        async with run_engines(self._engines):
            await Callers(gateway_url, self._keys, self._controls.batch_is_on).run(stop)

    def _first_gateway(self) -> dict[str, Any]:
        backends = [
            {"name": name, "url": engine_url(self._engines, name), "model": MODEL}
            | {"slots": SLOTS_PER_REPLICA, "pool": pool}
            for name, pool in zip(REPLICAS, POOLS, strict=True)
        ]
        routes = [
            {"name": name, "tiers": [list(REPLICAS)], "policy": "fcfs"}
            for name in sorted({stream.endpoint for stream in STREAMS})
        ]
        keys = [
            {"name": stream.team, "key": self._keys[stream.team]}
            | {label: getattr(stream, label) for label in (*CALLER_LABELS, "priority")}
            | {"deadline": f"{stream.deadline_s:g}s"}
            for stream in STREAMS
        ]
        return {"backends": backends, "routes": routes, "keys": keys}
