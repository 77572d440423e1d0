"""`tailmark serve`."""

import logging
import signal
import sys
from contextlib import suppress
from typing import Annotated

from typer import BadParameter, Option, Typer

from tailmark.cli.options import ConfigFile, DataDir
from tailmark.roles import ALL_ROLES, ProcessRole

commands = Typer()

Host = Annotated[str, Option(metavar="ADDRESS", help="Any but a loopback address needs access.tokens.")]
HttpPort = Annotated[int, Option(min=0, max=65535, metavar="PORT", help="OTLP over HTTP, and the API.")]
GrpcPort = Annotated[int, Option(min=0, max=65535, metavar="PORT", help="OTLP over gRPC.")]
DashboardPort = Annotated[int, Option(min=1, max=65535, metavar="PORT", help="The dashboards.")]
NoDashboard = Annotated[bool, Option("--no-dashboard", help="Leave the dashboards out.")]


def behave_as_a_server() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for own in ("tailmark", "gateway"):
        logging.getLogger(own).setLevel(logging.INFO)
    # It warns of each run that it skips while the last is still going, which is how jobs are meant to work.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    # Tailmark reports the store's failures itself, once, and without the address.
    for chatty in ("clickhouse_connect", "urllib3"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    # Until the server takes over these signals, they unwind whatever has started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGINT, signal.default_int_handler)


@commands.command()
def serve(
    config: ConfigFile = None,
    data_dir: DataDir = None,
    host: Host = "127.0.0.1",
    http_port: HttpPort = 4318,
    grpc_port: GrpcPort = 4317,
    dashboard_port: DashboardPort = 8501,
    no_dashboard: NoDashboard = False,
    gateway_port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="The gateway.")] = 4400,
    proxy: Annotated[
        str | None, Option(metavar="URL", help="Run the gateway in front of this one backend.")
    ] = None,
    slots: Annotated[
        int | None,
        Option(min=1, max=10**6, metavar="N", help="How many requests that backend serves at once."),
    ] = None,
    role: Annotated[list[ProcessRole] | None, Option(help="Run only this part. May be repeated.")] = None,
    server: Annotated[
        str | None, Option(metavar="URL", help="With --role dashboard or gateway: the server to use.")
    ] = None,
    jobs_server: Annotated[
        str | None, Option(metavar="URL", help="With --role gateway: the API, if --server only collects.")
    ] = None,
) -> None:
    """Run the collector, the API, the jobs, the dashboards and the gateway."""
    roles = frozenset(role or ALL_ROLES) - ({ProcessRole.DASHBOARD} if no_dashboard else set())
    if bool(server) != (roles in ({ProcessRole.DASHBOARD}, {ProcessRole.GATEWAY})):
        raise BadParameter("--server goes with --role dashboard or --role gateway alone, and each needs it")
    if jobs_server and roles != {ProcessRole.GATEWAY}:
        raise BadParameter("--jobs-server goes with --role gateway alone")
    if not roles or (ProcessRole.DASHBOARD in roles and ProcessRole.JOBS not in roles and not server):
        raise BadParameter("run the dashboard role with the jobs role, which has the API, or alone")
    if ProcessRole.GATEWAY in roles and not server and not {ProcessRole.COLLECTOR, ProcessRole.JOBS} <= roles:
        raise BadParameter("run the gateway role with both the collector and the jobs roles, or alone")
    if (proxy is not None and ProcessRole.GATEWAY not in roles) or (slots and proxy is None):
        raise BadParameter("--slots goes with --proxy, and --proxy with the gateway role")
    behave_as_a_server()
    with suppress(KeyboardInterrupt):
        from tailmark.folder import find_config
        from tailmark.serve_options import ServeOptions

        ports = (http_port, grpc_port, dashboard_port)
        options = ServeOptions(find_config(config), data_dir, host, *ports, roles, gateway_port, proxy, slots)
        if server and ProcessRole.GATEWAY in roles:
            from tailmark.gateway_role import serve_gateway_only

            serve_gateway_only(options, server, jobs_server)
            return
        from tailmark import server as running

        if server:
            running.serve_dashboard_only(options, server)
        else:
            running.serve(options)
