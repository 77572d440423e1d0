"""Simulated engines that speak OpenAI's chat API. They take their time, and compute nothing."""

import asyncio
import json
import random
import socket
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from tailmark.demo import service

# The engines' only word. Any text counts as a token for every so many characters.
TOKEN = "sim "
# Few events keep the demo light on the CPU.
_TOKENS_PER_EVENT = 16


class _Message(BaseModel):
    content: object = ""


class _Question(BaseModel):
    model: str
    messages: list[_Message]
    # Every answer is this long.
    max_tokens: int = Field(100, ge=1, le=100_000)
    stream: bool = False


class _Answer:
    def __init__(self, question: _Question) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = question.model
        self._input_tokens = sum(len(str(each.content)) for each in question.messages) // len(TOKEN)
        is_hit = random.random() < service.PROMPT_HIT_RATE
        self._cached_tokens = int(self._input_tokens * service.CACHED_SHARE * is_hit)
        self._output_tokens = question.max_tokens

    async def pieces(self) -> AsyncIterator[str]:
        uncached = self._input_tokens - self._cached_tokens
        await asyncio.sleep(service.OVERHEAD_S + uncached / service.PREFILL_TOKENS_PER_S)
        first_token_s, sent = time.monotonic(), 1
        yield TOKEN
        while count := min(_TOKENS_PER_EVENT, self._output_tokens - sent):
            sent += count
            await asyncio.sleep(first_token_s + (sent - 1) / service.DECODE_TOKENS_PER_S - time.monotonic())
            yield TOKEN * count

    def event(self, text: str) -> bytes:
        return self._event([{"index": 0, "delta": {"content": text}, "finish_reason": None}])

    def last_events(self) -> bytes:
        finish = self._event([{"index": 0, "delta": {}, "finish_reason": "stop"}])
        return finish + self._event([], usage=self._usage()) + b"data: [DONE]\n\n"

    def whole(self, text: str) -> dict[str, object]:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": self._usage()}

    def _event(self, choices: list[object], **more: object) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", "choices": choices, **more}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    def _usage(self) -> dict[str, object]:
        return {
            "prompt_tokens": self._input_tokens,
            "completion_tokens": self._output_tokens,
            "total_tokens": self._input_tokens + self._output_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }


class _Engine:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(service.SLOTS_PER_REPLICA)

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": service.MODEL, "object": "model"}]})

    async def chat(self, request: web.Request) -> web.StreamResponse:
        try:
            question = _Question.model_validate_json(await request.read())
        except ValidationError as invalid:
            mistake = invalid.errors()[0]
            message = f"{'.'.join(map(str, mistake['loc']))}: {mistake['msg']}"
            return web.json_response({"error": {"message": message}}, status=400)
        answer = _Answer(question)
        async with self._slots:
            if not question.stream:
                return web.json_response(answer.whole("".join([text async for text in answer.pieces()])))
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            with suppress(ConnectionError):
                await response.prepare(request)
                async for text in answer.pieces():
                    await response.write(answer.event(text))
                await response.write_eof(answer.last_events())
            return response


def engine_url(listener: socket.socket, replica: str) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}/{replica}/v1"


@asynccontextmanager
async def run_engines(listener: socket.socket) -> AsyncIterator[None]:
    """One engine for each replica, all on one port."""
    app = web.Application()
    for replica in service.REPLICAS:
        engine = _Engine()
        app.router.add_get(f"/{replica}/v1/models", engine.models)
        app.router.add_post(f"/{replica}/v1/chat/completions", engine.chat)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
