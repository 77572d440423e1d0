"""The gateway as a process: it serves until SIGTERM or Ctrl-C, and then drains."""

import asyncio
import gc
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop

from core.time import system_clock
from gateway.link import ServerLink
from gateway.reports import GatewayReport
from gateway.server import Gateway
from gateway.settings import MB, GatewaySettings
from gateway.shipper import Destination, Shipper
from gateway.spool import Spool
from gateway.status import StatusReader
from gateway.warm_up import WarmUp

_LAST_SPANS_S = 5
_LAST_REPORT_S = 1
_LOOP_ANSWERS_S = 10

Configure = Callable[[GatewaySettings], None]


@dataclass(frozen=True)
class Launch:
    settings: GatewaySettings
    spool_folder: Path
    destination: Destination
    # The certificate and its key.
    tls: tuple[Path, Path] | None = None
    # The server with the jobs role, where that is not the one that takes the spans.
    jobs_server: Destination | None = None


def run_gateway(
    launch: Launch,
    listener: socket.socket,
    on_ready: Callable[[Configure], None],
    on_closed: Callable[[], None] = lambda: None,
) -> None:
    """`on_ready` runs in the event loop, and is given the way to change the settings."""
    _prepare_process()
    spool = Spool(launch.spool_folder, launch.settings.max_spool_mb * MB)
    shipper = Shipper(spool, launch.destination)

    async def serve() -> None:
        gateway, stopping = Gateway(launch.settings, spool.append), asyncio.Event()

        def configure(settings: GatewaySettings) -> None:
            spool.max_bytes = settings.max_spool_mb * MB
            gateway.configure(settings)

        loop = asyncio.get_running_loop()
        name = f"{socket.gethostname()}:{listener.getsockname()[1]}"
        status = StatusReader(gateway.fleet, spool.run, name)

        async def read_report() -> GatewayReport:
            return status.read()

        link = ServerLink(
            launch.jobs_server or launch.destination,
            lambda: asyncio.run_coroutine_threadsafe(read_report(), loop).result(_LOOP_ANSWERS_S),
            lambda guidance: loop.call_soon_threadsafe(gateway.fleet.advise, guidance),
        )
        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, stopping.set)
        await gateway.listen(listener, _tls_context(launch))
        on_ready(configure)
        link.start()
        warming = asyncio.create_task(WarmUp(gateway.fleet, system_clock).run())
        await stopping.wait()
        warming.cancel()
        gateway.stop_listening()
        on_closed()
        await gateway.drain()
        await asyncio.to_thread(link.stop, status.read(), _LAST_REPORT_S)

    shipper.start()
    uvloop.run(serve())
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    # Not in a `finally`: a crash must leave the spool as one.
    shipper.stop(_LAST_SPANS_S)


def _tls_context(launch: Launch) -> ssl.SSLContext | None:
    if not launch.tls:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*launch.tls)
    return context


def _prepare_process() -> None:
    # Each stream takes two sockets, and a usual limit is 1,024.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in (10_240, 2**20):
        with suppress(ValueError, OSError):
            soft = max(
                resource.getrlimit(resource.RLIMIT_NOFILE)[0], wanted if most < 0 else min(wanted, most)
            )
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, most))
    # The shipper's thread must not hold a token up for Python's usual 5 ms.
    sys.setswitchinterval(0.0005)
    gc.freeze()
