"""Sends one probe."""

import asyncio
import secrets
import ssl
import time
from collections.abc import Callable
from typing import Any

import httpx2
from pydantic import ValidationError

from collector.probes.result import ProbeResult
from collector.probes.settings import Probe
from collector.probes.stream import Chunk, Progress
from core.errors import BadInput
from core.failures import Failure, failure_in
from core.outcomes import Signs, classify
from core.request import Outcome
from core.time import Clock, format_duration

_ERROR_IN_STREAM = "the stream held an error"


def send_probe(probe: Probe, clock: Clock) -> ProbeResult:
    """Whatever the endpoint does is a result. It raises only for faults on our side, which are no outage."""
    return asyncio.run(_send(probe, clock))


async def _send(probe: Probe, clock: Clock) -> ProbeResult:
    trace_id, span_id = secrets.token_hex(16), secrets.token_hex(8)
    progress, failure = Progress(), None
    # A new connection each time: one kept open would hide a broken listener, name or certificate.
    async with httpx2.AsyncClient(verify=_trusted(probe), timeout=None) as client:
        request = client.build_request(
            "POST", _url(probe), json=_body(probe), headers=_headers(probe, f"00-{trace_id}-{span_id}-01")
        )
        began_ns = time.perf_counter_ns()

        def elapsed_us() -> int:
            return (time.perf_counter_ns() - began_ns) // 1000

        try:
            # For the whole request, as a stream that trickles never meets a read timeout.
            async with asyncio.timeout(probe.time_allowed.total_seconds()):
                outcome, cause = await _exchange(client, request, progress, elapsed_us)
            failure = Failure.IN_STREAM if cause == _ERROR_IN_STREAM else None
        except TimeoutError:
            outcome, cause = Outcome.TIMEOUT, f"no whole answer within {format_duration(probe.time_allowed)}"
        except (httpx2.SSEError, ValidationError):
            outcome, cause = Outcome.ERROR, "the answer is not a stream of chat completion chunks"
            failure = Failure.NOT_A_STREAM
        except (httpx2.RequestError, OSError) as error:
            root = _root_cause(error)
            # Only the class's name is kept: a message may quote the URL or the answer.
            outcome, cause = Outcome.ERROR, f"the connection failed ({type(root).__name__})"
            failure = failure_in(f"{type(root).__name__}: {root}") or Failure.NO_CONNECTION
        return ProbeResult(
            probe=probe.name,
            dimensions=probe.dimensions,
            trace_id=trace_id,
            span_id=span_id,
            ended_at=clock(),
            outcome=outcome,
            cause=cause,
            failure=failure,
            status=progress.status,
            response_id=progress.response_id,
            ttft_us=progress.ttft_us,
            e2e_us=(outcome is Outcome.OK and progress.last_token_us) or elapsed_us(),
            longest_stall_us=progress.longest_stall_us,
            reasoning_streamed=progress.reasoning_streamed,
            **progress.counts(),
        )


async def _exchange(
    client: httpx2.AsyncClient, request: httpx2.Request, progress: Progress, elapsed_us: Callable[[], int]
) -> tuple[Outcome, str]:
    """Closing the client closes the response."""
    response = await client.send(request, stream=True)
    status = progress.status = response.status_code
    if not response.is_success:
        # A redirect, as to a maintenance page, is no answer either.
        return classify(Signs(status, failed=True)).outcome, f"HTTP {status}"
    async for event in httpx2.EventSource(response):
        if event.data.startswith("[DONE]"):
            break
        if event.data.strip():
            chunk = Chunk.model_validate_json(event.data)
            if chunk.error:
                return Outcome.ERROR, _ERROR_IN_STREAM
            progress.take(chunk, elapsed_us())
    return progress.verdict()


def _url(probe: Probe) -> httpx2.URL:
    base = httpx2.URL(probe.url.get_secret_value())
    return base.copy_with(path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")


def _headers(probe: Probe, traceparent: str) -> dict[str, str]:
    # The endpoint's own spans join this trace, which keeps them out of the figures for real traffic.
    headers = {"user-agent": "tailmark-probe", "traceparent": traceparent}
    if probe.api_key:
        headers["authorization"] = f"Bearer {probe.api_key.get_secret_value()}"
    headers |= {name: value.get_secret_value() for name, value in probe.headers.items()}
    # A cache would answer for a dead model.
    return headers | {"cache-control": "no-cache, no-store"}


def _body(probe: Probe) -> dict[str, Any]:
    body = {
        "model": probe.model,
        # Never the same twice, or a gateway's cache would answer for a dead model.
        "messages": [{"role": "user", "content": f"{probe.prompt}\n(check {secrets.token_hex(4)})"}],
        "max_tokens": probe.max_tokens,
        "stream_options": {"include_usage": True},
    }
    return {name: value for name, value in (body | probe.extra_body).items() if value is not None} | {
        "stream": True
    }


def _trusted(probe: Probe) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=probe.ca_file) if probe.ca_file else True
    except OSError as error:
        raise BadInput(f"cannot read certificates from {probe.ca_file}: {error.strerror}") from None


def _root_cause(error: BaseException) -> BaseException:
    """Of the failures at a name's several addresses, the first."""
    while (
        inner := error.exceptions[0]
        if isinstance(error, BaseExceptionGroup)
        else error.__cause__ or error.__context__
    ):
        error = inner
    return error
