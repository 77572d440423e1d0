"""A stand-in engine that costs little itself: `python -m benchmarks.gateway_engine PORT [PACE]`.

It serves first come, first served. A prompt opens with the answer's tokens, and the seconds between them.
PACE is the fields of `Pace`, in JSON.
"""

import asyncio
import json
import random
import sys
import time
import uuid
from collections import deque
from dataclasses import dataclass

import httptools
import uvloop

_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LIST = {"object": "list", "data": [{"id": "m", "object": "model"}]}


@dataclass(frozen=True)
class Pace:
    slots: int = 10**6
    prefill_s: float = 0
    # For each four bytes of the prompt.
    prefill_token_s: float = 0
    # Multiplies every time.
    slowdown: float = 1
    # Each call's times are also multiplied by a log-normal factor of this spread, whose mean is 1.
    spread: float = 0
    stalled_share: float = 0
    stall_s: float = 0
    seed: int = 0


class _Slots:
    def __init__(self, pace: Pace) -> None:
        self.count, self.free, self.pace = pace.slots, pace.slots, pace
        self.random = random.Random(pace.seed)
        self.busy_s = 0.0
        self.waiting: deque[_Caller] = deque()
        self.generating = 0

    def fill(self) -> None:
        while self.free and self.waiting:
            if not (caller := self.waiting.popleft()).transport.is_closing():
                caller.start()


class _Caller(asyncio.Protocol):
    def __init__(self, slots: _Slots) -> None:
        self._slots, self._body, self._active = slots, bytearray(), False
        self.on_body = self._body.extend
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, _: Exception | None) -> None:
        self._release()

    def on_url(self, url: bytes) -> None:
        self._url = url

    def on_message_complete(self) -> None:
        if not self._body:
            # SMG learns the slots from /server_info, as it would from SGLang.
            pages = {b"/health": {}, b"/v1/models": _LIST, b"/generating": self._slots.generating}
            pages[b"/busy_s"] = self._slots.busy_s
            pages[b"/server_info"] = {"max_running_requests": min(self._slots.count, 4096)}
            body, known = json.dumps(pages.get(self._url)).encode(), self._url in pages
            head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            self.transport.write(head % (200 if known else 404, len(body)) + body)
            return
        asked = json.loads(self._body)
        self._body.clear()
        tokens, gap_s, prompt = asked["messages"][0]["content"].split(" ", 2)
        self._tokens = self._left = int(tokens)
        self._prompt_tokens = len(prompt) // 4
        self._gap_s, self._with_usage = float(gap_s), "stream_options" in asked
        self._shape = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
        }
        # LiteLLM breaks off a stream that repeats one chunk a hundred times.
        self._words = [self._chunk({"content": f"{mark} token"}) for mark in ",."]
        self.transport.write(_STREAM + self._chunk({"role": "assistant", "content": ""}))
        self._slots.waiting.append(self)
        self._slots.fill()

    def start(self) -> None:
        self._active = True
        self._slots.free -= 1
        self._slots.generating += 1
        pace, luck = self._slots.pace, self._slots.random
        factor = pace.slowdown * luck.lognormvariate(-(pace.spread**2) / 2, pace.spread)
        self._gap_s *= factor
        prefill_s = factor * (pace.prefill_s + pace.prefill_token_s * self._prompt_tokens)
        prefill_s += pace.stall_s * (luck.random() < pace.stalled_share)
        self._started_s = time.monotonic()
        asyncio.get_running_loop().call_later(prefill_s, self._write) if prefill_s else self._write()

    def _write(self) -> None:
        while self._left and not self.transport.is_closing():
            self.transport.write(self._words[self._left % 2])
            self._left -= 1
            if self._gap_s and self._left:
                asyncio.get_running_loop().call_later(self._gap_s, self._write)
                return
        if not self.transport.is_closing():
            usage = {
                "prompt_tokens": self._prompt_tokens,
                "completion_tokens": self._tokens,
                "total_tokens": self._prompt_tokens + self._tokens,
            }
            counted = self._event(choices=[], usage=usage) if self._with_usage else b""
            self.transport.write(
                self._chunk({}, "length") + counted + _framed(b"data: [DONE]\n\n") + _framed(b"")
            )
        self._release()

    def _release(self) -> None:
        if self._active:
            self._active = False
            self._slots.free += 1
            self._slots.generating -= 1
            self._slots.busy_s += time.monotonic() - self._started_s
            self._slots.fill()

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> bytes:
        return self._event(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    def _event(self, **fields: object) -> bytes:
        return _framed(b"data: %b\n\n" % json.dumps(self._shape | fields, separators=(",", ":")).encode())


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def _serve(port: int, slots: _Slots) -> None:
    server = await asyncio.get_running_loop().create_server(
        lambda: _Caller(slots), "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    fields = json.loads(sys.argv[2]) if sys.argv[2:] else {}
    uvloop.run(_serve(int(sys.argv[1]), _Slots(Pace(**fields))))
