"""The demo's tenants, calling the real gateway."""

import asyncio
import random
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

import aiohttp

from tailmark.demo.engines import TOKEN
from tailmark.demo.service import INPUT_SPREAD, OUTPUT_SPREAD, STREAMS, Stream

# Times the history's mean rate, so that one minute holds enough requests to show a change.
_BUSIER = 4
# Twice the fleet's slots, so that the queue is about ten seconds long and grows no further.
_BATCH_WORKERS = 18
_BATCH = next(stream for stream in STREAMS if stream.request_class == "batch")
_POLL_S = 0.25


class Callers:
    def __init__(self, url: str, keys: Mapping[str, str], batch_is_on: Callable[[], bool]) -> None:
        """`keys` has one for each team."""
        self._url, self._keys, self._batch_is_on = url, keys, batch_is_on

    async def run(self, stop: threading.Event) -> None:
        """Hangs up as soon as the gateway drains, which would otherwise wait for the whole queue."""
        # The address is this demo's own, and its certificate, if any, names another.
        connector = aiohttp.TCPConnector(limit=0, force_close=True, ssl=False)
        async with aiohttp.ClientSession(self._url, connector=connector) as self._session:
            while not stop.is_set():
                if await self._gateway_is_ready():
                    await self._call_while_ready(stop)
                await asyncio.sleep(_POLL_S)

    async def _call_while_ready(self, stop: threading.Event) -> None:
        work = [*map(self._arrive, STREAMS), *(self._work_on_batch() for _ in range(_BATCH_WORKERS))]
        everyone = asyncio.gather(*work)
        while not stop.is_set() and not everyone.done() and await self._gateway_is_ready():
            await asyncio.sleep(_POLL_S)
        everyone.cancel()
        with suppress(asyncio.CancelledError):
            await everyone

    async def _gateway_is_ready(self) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get("/readyz") as response:
                return response.ok
        return False

    async def _arrive(self, stream: Stream) -> None:
        async with asyncio.TaskGroup() as calls:
            while True:
                calls.create_task(self._call(stream))
                await asyncio.sleep(random.expovariate(stream.per_minute * _BUSIER / 60))

    async def _work_on_batch(self) -> None:
        while True:
            await asyncio.sleep(random.uniform(0, 2 * _POLL_S))
            if self._batch_is_on():
                await self._call(_BATCH)

    async def _call(self, stream: Stream) -> None:
        prompt = TOKEN * round(stream.input_tokens * random.lognormvariate(0, INPUT_SPREAD))
        body = {
            "model": stream.endpoint,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": round(stream.output_tokens * random.lognormvariate(0, OUTPUT_SPREAD)),
            "stream": True,
        }
        headers = {"authorization": f"Bearer {self._keys[stream.team]}"}
        # The gateway records how it went.
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.post("/v1/chat/completions", json=body, headers=headers) as response:
                await response.read()
