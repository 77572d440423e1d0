"""What routes ask for in their signatures. Every route takes a `Reader`, a `Writer` or the like."""

import asyncio
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Query, Request

from core.caller import Caller, TokenRole
from core.selection import Selection, parse_match
from core.time import parse_instant
from tailmark.api.authentication import Authenticator
from tailmark.platform import Platform


async def _platform(request: Request) -> Platform:
    platform: Platform = request.app.state.platform
    return platform


# For routes that read no requests, and so work while ClickHouse is down.
Running = Annotated[Platform, Depends(_platform)]


def admit(request: Request, role: TokenRole) -> Caller:
    authenticator: Authenticator = request.app.state.authenticator
    headers = request.headers
    access = request.app.state.platform.config.access
    caller = authenticator.admit(
        access, headers.get("authorization", ""), headers.get("host", ""), headers.get("origin")
    )
    caller.require(role)
    return caller


async def _reader(request: Request) -> Caller:
    return admit(request, TokenRole.READ)


async def _writer(request: Request) -> Caller:
    return admit(request, TokenRole.INGEST)


async def _gateway(request: Request) -> Caller:
    caller = admit(request, TokenRole.GATEWAY)
    caller.require_unbound()
    return caller


async def _admin(request: Request) -> Caller:
    return admit(request, TokenRole.ADMIN)


Reader = Annotated[Caller, Depends(_reader)]
Writer = Annotated[Caller, Depends(_writer)]
Gateway = Annotated[Caller, Depends(_gateway)]
Admin = Annotated[Caller, Depends(_admin)]


async def stitched(platform: Running, _: Reader) -> Platform:
    return await _after_stitching(platform, platform.stitcher.patience_s)


async def _fresh(platform: Running, _: Reader) -> Platform:
    if platform.stitcher.lag > _GLANCE:
        return platform
    return await _after_stitching(platform, _GLANCE.total_seconds())


async def _after_stitching(platform: Platform, at_most_s: float | None) -> Platform:
    # Waits without a thread, of which a backlog and a few dozen readers would leave none for other routes.
    done = asyncio.wrap_future(platform.stitcher.next_pass())
    # The stitching job reports a failed pass, and asyncio would log it again for each reader.
    done.add_done_callback(lambda future: future.cancelled() or future.exception())
    await asyncio.wait([done], timeout=at_most_s)
    return platform


# For routes whose figures must be exact. Afterwards `Stitcher.warnings` tells if the wait was enough.
Stitched = Annotated[Platform, Depends(stitched)]
# For charts and lists, which wait for the last few seconds' spans, and never for a backlog.
_GLANCE = timedelta(seconds=0.5)
Fresh = Annotated[Platform, Depends(_fresh)]


async def _selection(
    platform: Running,
    caller: Reader,
    start: Annotated[str | None, Query(alias="from", description="ISO 8601, `now` or `now-2h`")] = None,
    end: Annotated[str | None, Query(alias="to", description="The range stops just before this")] = None,
    where: Annotated[list[str] | None, Query(description="`field=value`; may be repeated")] = None,
) -> Selection:
    now = platform.clock()
    asked = Selection(parse_instant(start, now) if start else None, parse_instant(end, now) if end else None)
    return caller.narrow(asked.where(parse_match(where or [])))


# `?from=&to=&where=`, already narrowed to what the caller's token may see.
Selected = Annotated[Selection, Depends(_selection)]
