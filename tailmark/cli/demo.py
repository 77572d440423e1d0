"""`tailmark demo`, and the commands that steer it."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option, Typer

from tailmark.cli.serve import DashboardPort, GrpcPort, Host, HttpPort, NoDashboard, behave_as_a_server
from tailmark.roles import ALL_ROLES, ProcessRole

commands = Typer()
demo = Typer(subcommand_metavar="[COMMAND]")
commands.add_typer(demo, name="demo")

DemoFolder = Annotated[
    Path | None, Option(envvar="TAILMARK_DATA_DIR", metavar="DIR", help="Default: ./tailmark-demo.")
]


@demo.callback(invoke_without_command=True)
def run(
    context: Context,
    config: Annotated[Path | None, Option(metavar="FILE", help="Default: the demo's own contracts.")] = None,
    data_dir: DemoFolder = None,
    host: Host = "127.0.0.1",
    http_port: HttpPort = 4318,
    grpc_port: GrpcPort = 4317,
    dashboard_port: DashboardPort = 8501,
    no_dashboard: NoDashboard = False,
    gateway_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="The gateway.")] = 4400,
) -> None:
    """Serve simulated history, and live traffic through the gateway."""
    if context.invoked_subcommand:
        sources = filter(None, map(context.get_parameter_source, context.params))
        if any(source.name == "COMMANDLINE" for source in sources):
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    behave_as_a_server()
    with suppress(KeyboardInterrupt):
        from tailmark.demo.run import run_demo
        from tailmark.serve_options import ServeOptions

        roles = ALL_ROLES - {ProcessRole.DASHBOARD} if no_dashboard else ALL_ROLES
        ports = (http_port, grpc_port, dashboard_port)
        run_demo(ServeOptions(config, data_dir, host, *ports, roles, gateway_port))


@demo.command()
def batch(
    stop: Annotated[bool, Option("--stop", help="Stop it.")] = False, data_dir: DemoFolder = None
) -> None:
    """Start a simulated batch job in the running demo."""
    from tailmark.demo.controls import Controls

    Controls.of_running_demo(data_dir).set_batch(is_on=not stop)
    if stop:
        print("The batch job sends no more requests. Those that it has sent will finish.")
    else:
        print("The batch job is running. `tailmark demo batch --stop` ends it.")


@demo.command()
def policy(
    parts: Annotated[str, Argument(metavar="PARTS", help="Such as fcfs, or priority+headroom.")],
    data_dir: DemoFolder = None,
) -> None:
    """Give the running demo's gateway another policy."""
    from tailmark.demo.controls import Controls

    controls = Controls.of_running_demo(data_dir)
    controls.set_policy(parts)
    print(f"Wrote the policy {parts} to {controls.gateway_file}, and told the demo to reload.")
