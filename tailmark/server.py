"""`tailmark serve`: starts the parts, reloads on SIGHUP, and drains on SIGTERM or Ctrl-C."""

import asyncio
import gc
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from datetime import timedelta
from functools import partial
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import uvicorn

from collector.heartbeat import BEAT_EVERY, Heartbeat
from collector.stitching.worker import USUAL_LAG
from core.errors import BadInput, TailmarkError, Unavailable
from core.time import Period
from gateway.shipper import Destination
from gateway.supervisor import Supervisor, retire_orphan
from store.losses import Cause, Loss
from tailmark.api.app import create_app
from tailmark.api.authentication import Authenticator
from tailmark.api.connections import IDLE_S, ImpatientProtocol
from tailmark.api.otlp_grpc import serve_grpc
from tailmark.config import Config, load_config
from tailmark.dashboard_process import run_dashboard
from tailmark.folder import DEFAULT_DATA_DIR, DataFolder, ServerNote
from tailmark.gateway_role import gateway_settings, launch, with_proxy
from tailmark.jobs import Job
from tailmark.local import open_platform, recover
from tailmark.platform import Platform
from tailmark.roles import ProcessRole
from tailmark.schedule import Schedule
from tailmark.serve_options import ServeOptions, check_certificate
from tailmark.timetable import all_jobs

log = logging.getLogger(__name__)

# Long enough for a command that holds the folder to finish.
_LOCK_WAIT_S = 30
_DRAIN_S = 20
# Long enough for a page or a mail that is on its way, which would otherwise be sent again.
_JOBS_WAIT_S = 3
_NEED_A_RESTART = ("store", "collector", "data_dir", "access.tls")


# Runs beside the server for as long as it serves, and is told how to reach it.
Companion = Callable[[Platform, ServerNote], AbstractContextManager[object]]


def serve(
    options: ServeOptions,
    *,
    prepare: Callable[[Platform], None] = lambda _: None,
    companion: Companion = lambda *_: nullcontext(),
) -> None:
    config = _checked_config(options)
    routes = gateway_settings(options, config)
    with ExitStack() as stack:
        folder = stack.enter_context(_locked_folder(options, config))
        listener = stack.enter_context(options.listen(options.http_port, "--http-port"))
        platform = stack.enter_context(
            closing(open_platform(config, folder, keeps_ledger=ProcessRole.JOBS in options.roles))
        )
        _open_store(platform)
        if ProcessRole.JOBS in options.roles:
            recover(platform)
        url = options.url(config, listener.getsockname()[1])
        in_sight = stack.enter_context(ExitStack())
        if ProcessRole.DASHBOARD in options.roles:
            in_sight.enter_context(_dashboard(options, config, url))
            platform.dashboard_url = options.url(config, options.dashboard_port)
        prepare(platform)
        platform.stitcher.patience_s = USUAL_LAG.total_seconds()
        note = ServerNote(
            url=url,
            token=secrets.token_urlsafe(),
            pid=os.getpid(),
            config_file=str(options.config_file.resolve()) if options.config_file else None,
            certificate=str(config.access.tls.certificate) if config.access.tls else None,
        )
        gateway = None
        # Only now, as it has been serving while the store opened.
        retire_orphan(folder.gateway_folder)
        if routes:
            port = stack.enter_context(options.listen(options.gateway_port, "--gateway-port"))
            destination = Destination(url, note.token, is_local=True, certificate=note.certificate)
            gateway = Supervisor(
                launch(routes, config, folder.gateway_folder, destination),
                port,
                partial(_note_gateway_death, platform),
            )
        in_sight.enter_context(folder.announce(note))
        server = _Server(options, platform, note, gateway)
        _favour_short_waits()
        asyncio.run(server.run(listener, companion))
        in_sight.close()
        if server.unfinished_jobs:
            _exit_without(server.unfinished_jobs)


def _note_gateway_death(platform: Platform, detail: str) -> None:
    """For one that dies too early to report it. Losses that follow each other closely are joined."""
    now = platform.clock()
    platform.losses.record(
        Loss(Cause.GATEWAY, Period(now - timedelta(seconds=1), now), 0, "the gateway", detail)
    )


def _exit_without(jobs: list[str]) -> NoReturn:
    """Python would wait for their threads. The store stays open, and the folder locked, until the end."""
    log.info("Stopped without waiting for these jobs, which the next start takes up: %s", ", ".join(jobs))
    sys.stdout.flush()
    os._exit(0)


def _favour_short_waits() -> None:
    """Keeps acknowledgements quick while a job, such as stitching, runs plain Python."""
    # Mapping gives up Python's lock some hundred times a group, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0005)
    # A full collection stops every thread, for as long as it takes to visit all that was imported.
    gc.freeze()


def serve_dashboard_only(options: ServeOptions, api_url: str) -> None:
    config = _guarded_config(options)
    with _dashboard(options, config, api_url):
        print(f"Dashboards: {options.url(config, options.dashboard_port)}", flush=True)
        signal.pause()


class _Server:
    def __init__(
        self, options: ServeOptions, platform: Platform, note: ServerNote, gateway: Supervisor | None
    ) -> None:
        self._options = options
        self._gateway = gateway
        self._draining: asyncio.Task[None] | None = None
        self._platform = platform
        self._note = note
        self._heartbeat = Heartbeat(platform.store, platform.intake.account)
        self.unfinished_jobs: list[str] = []

    async def run(self, listener: socket.socket, companion: Companion) -> None:
        options, platform = self._options, self._platform
        authenticator = Authenticator(self._note.token)
        tls = platform.config.access.tls
        http = _HttpServer(
            uvicorn.Config(
                create_app(platform, authenticator, options.roles),
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                http=ImpatientProtocol,
                timeout_keep_alive=IDLE_S,
                timeout_graceful_shutdown=_DRAIN_S,
                ssl_certfile=tls.certificate if tls else None,
                ssl_keyfile=tls.key if tls else None,
            )
        )
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(stop, self._stop_listening, http)
        async with AsyncExitStack() as stack:
            schedule = Schedule(platform.job_health)
            stack.callback(self._stop_jobs, schedule)
            if ProcessRole.COLLECTOR in options.roles:
                await stack.enter_async_context(
                    serve_grpc(platform, authenticator, options.address(options.grpc_port))
                )
            schedule.replace_jobs(self._jobs())
            loop.add_signal_handler(signal.SIGHUP, self._reload, schedule)
            if self._gateway:
                await stack.enter_async_context(self._gateway)
            self._print_addresses()
            stack.enter_context(companion(platform, self._note))
            await http.serve([listener])

    def _jobs(self) -> list[Job]:
        jobs = all_jobs(self._platform) if ProcessRole.JOBS in self._options.roles else []
        if ProcessRole.COLLECTOR in self._options.roles:
            jobs.append(Job("heartbeat", BEAT_EVERY, self._heartbeat.beat))
        return jobs

    def _stop_listening(self, http: uvicorn.Server) -> None:
        self._heartbeat.stop_listening(self._platform.clock())
        self._draining = self._draining or asyncio.create_task(self._drain(http))

    async def _drain(self, http: uvicorn.Server) -> None:
        # The gateway's last spans need the collector.
        if self._gateway:
            await self._gateway.stop()
        http.should_exit = True

    def _stop_jobs(self, schedule: Schedule) -> None:
        if ProcessRole.COLLECTOR in self._options.roles:
            self._platform.intake.close()
            with suppress(TailmarkError):
                self._heartbeat.beat(self._platform.clock())
        self.unfinished_jobs = schedule.stop(_JOBS_WAIT_S)

    def _reload(self, schedule: Schedule) -> None:
        old = self._platform.config
        try:
            new = _checked_config(self._options)
            if any(attrgetter(key)(new) != attrgetter(key)(old) for key in _NEED_A_RESTART):
                raise BadInput(f"a change to any of {', '.join(_NEED_A_RESTART)} needs a restart")
            routes = gateway_settings(self._options, new)
            if bool(routes) != bool(self._gateway):
                raise BadInput("starting or stopping the gateway needs a restart")
        except TailmarkError as error:
            log.error("The configuration was not reloaded, and the old one stays in force: %s", error)
            return
        self._platform.config = new
        if self._gateway and routes:
            self._gateway.configure(routes)
        schedule.replace_jobs(self._jobs())
        log.info("The configuration was reloaded")

    def _print_addresses(self) -> None:
        lines = {"API": f"{self._note.url}/api/v1"} if ProcessRole.JOBS in self._options.roles else {}
        if ProcessRole.COLLECTOR in self._options.roles:
            lines["OTLP over HTTP"] = f"{self._note.url}/v1/traces"
            lines["OTLP over gRPC"] = self._options.address(self._options.grpc_port)
        if self._gateway:
            lines["Gateway"] = f"{self._options.url(self._platform.config, self._gateway.port)}/v1"
        if self._platform.dashboard_url:
            lines["Dashboards"] = self._platform.dashboard_url
        print("\n".join(f"{name + ':':16}{address}" for name, address in lines.items()), flush=True)


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again when it has stopped, before the other parts have drained."""
        yield


def _checked_config(options: ServeOptions) -> Config:
    config = _guarded_config(options)
    if not {ProcessRole.COLLECTOR, ProcessRole.JOBS} <= options.roles and not config.store.url:
        raise BadInput("embedded ClickHouse belongs to one process: separate roles need store.url")
    check_certificate(config.access.tls)
    return with_proxy(options, options.amend(config))


def _guarded_config(options: ServeOptions) -> Config:
    """Refuses a configuration that would let strangers in at this address."""
    config = load_config(options.config_file)
    if options.is_reachable_by_others and not config.access.tokens and not config.access.allow_anonymous:
        raise BadInput(
            f"other machines can reach {options.host}: list access.tokens in the configuration, or set "
            "access.allow_anonymous to true if something else keeps strangers out"
        )
    return config


@contextmanager
def _locked_folder(options: ServeOptions, config: Config) -> Iterator[DataFolder]:
    with ExitStack() as stack:
        if ProcessRole.JOBS in options.roles:
            folder = DataFolder(options.data_dir or config.data_dir or DEFAULT_DATA_DIR)
        else:
            # A collector alone keeps no state, so any number can share a configuration.
            folder = DataFolder(Path(stack.enter_context(TemporaryDirectory(prefix="tailmark-"))))
        if not folder.try_lock(wait_s=1) and (folder.server() or not folder.try_lock(_LOCK_WAIT_S)):
            raise folder.in_use()
        stack.callback(folder.unlock)
        yield folder


def _open_store(platform: Platform) -> None:
    try:
        platform.store.check_ready()
    except Unavailable as error:
        # Serve all the same: senders are told to retry, and the on-call engineer is paged.
        log.error("The store is not ready: %s", error)


def _dashboard(options: ServeOptions, config: Config, api_url: str) -> AbstractContextManager[None]:
    tls = config.access.tls
    return run_dashboard(
        api_url=api_url,
        host=options.host,
        port=options.dashboard_port,
        certificate=tls.certificate if tls else None,
        key=tls.key if tls else None,
        public_url=config.dashboard.public_url,
    )
