"""Tells a backend that hangs from one whose callers are only impatient.

An attempt that its caller gave up proves nothing, as the caller chose both the work and the time for it.
So such attempts only raise a suspicion, and a request of the gateway's own for one token decides.
"""

import asyncio
import time

from gateway.apis import LEAST_REQUEST_TOKENS, RelayedApi
from gateway.upstream import Upstream

_ATTEMPTS_TO_SUSPECT = 3
_QUIET_S: float = 5
_PATIENCE_S: float = 10


def is_suspect(upstream: Upstream) -> bool:
    return upstream.abandoned >= _ATTEMPTS_TO_SUSPECT and time.monotonic() - upstream.heard_s >= _QUIET_S


async def shows_life(upstream: Upstream, api: RelayedApi, model: str, longest_s: float) -> bool:
    """Whether it answers the least that can be asked of it, or meanwhile anybody else."""
    started_s, ahead = time.monotonic(), set(upstream.unanswered)
    if upstream.quota:
        # It does not wait for room, which the callers of a hung backend could keep from it for ever.
        upstream.quota.charge(LEAST_REQUEST_TOKENS, started_s)
    body = api.least_body(upstream.settings.model or model)
    trial = asyncio.create_task(upstream.ask("POST", api.path, api.protocol, body, longest_s))
    try:
        await asyncio.wait([trial], timeout=_PATIENCE_S)
        # It may be busy with a long prompt, or a long answer that is not streamed.
        while not trial.done() and upstream.heard_s < started_s and ahead & upstream.unanswered:
            await asyncio.wait([trial], timeout=_PATIENCE_S)
        # Any status will do, as a caller may have chosen an API or a model that it refuses.
        if trial.done() and trial.result()[0]:
            upstream.heard(time.monotonic())
    finally:
        trial.cancel()
    return upstream.heard_s >= started_s
