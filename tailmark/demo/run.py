"""Runs the server with the simulation beside it."""

import logging
import shlex
import shutil
import socket
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from importlib.resources import files

from tailmark.config import Config
from tailmark.demo.controls import DEFAULT_FOLDER, Controls
from tailmark.demo.history import DemoHistory, start_of_last_month
from tailmark.demo.live import LiveTraffic
from tailmark.folder import DataFolder, ServerNote
from tailmark.platform import Platform
from tailmark.serve_options import ServeOptions
from tailmark.server import serve

log = logging.getLogger(__name__)

_STEPS = """
Simulated callers now reach simulated engines through the gateway, first come, first served.
To see chat starve and recover, open a second terminal:

  export {variables}
  tailmark demo batch                          # start a batch job, and wait a minute
  tailmark stats --from now-1m --by priority   # chat (P0) waits behind it
  tailmark plan routing --from {started}
  tailmark demo policy PARTS                   # the policy that the plan recommends; wait 90 s
  tailmark stats --from now-1m --by priority   # chat is quick again, and the batch job goes on
  tailmark demo batch --stop
"""


def run_demo(options: ServeOptions) -> None:
    """Never reads ./tailmark.yaml unasked: that one may page real people and name a real store."""
    folder = DataFolder(options.data_dir or DEFAULT_FOLDER).path
    config_file = options.config_file or folder / "demo.yaml"
    if not options.config_file and not config_file.exists():
        config_file.write_bytes(files("tailmark.demo").joinpath("tailmark.yaml").read_bytes())
    print(f"Simulating last month's and this month's traffic in {folder} ...\n", flush=True)
    with socket.create_server(("127.0.0.1", 0)) as engines:
        live = LiveTraffic(Controls(folder), engines)
        options = replace(options, config_file=config_file, data_dir=folder, amend=partial(_simulated, live))
        serve(options, prepare=_prepare, companion=partial(_go_live, live, options))


def _simulated(live: LiveTraffic, config: Config) -> Config:
    """No simulated request may reach a real backend, or be taken for a real one."""
    if config.gateway.routes:
        log.warning("The demo runs a gateway of its own, and leaves out the one in the configuration")
    notice = config.notice or "Simulated traffic"
    return config.model_copy(update={"notice": notice, "gateway": live.gateway()})


def _prepare(platform: Platform) -> None:
    DemoHistory(platform).fill()
    month = f"{start_of_last_month(platform.clock()):%Y-%m}"
    for contract in platform.contracts.listed(month)[:1]:
        issued = platform.issuer.issued_files(platform.issuer.issue(contract, month, "demo"))
        path = platform.data_dir.resolve() / f"{issued.statement.file_stem}.pdf"
        path.write_bytes(issued.pdf)
        print(f"{'Last month:':16}{path}")


@contextmanager
def _go_live(live: LiveTraffic, options: ServeOptions, platform: Platform, _: ServerNote) -> Iterator[None]:
    variables = f"TAILMARK_DATA_DIR={shlex.quote(str(platform.data_dir.resolve()))}"
    if not shutil.which("tailmark"):
        variables += f' PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"'
    # Rounded up, so that the plan's range holds only the gateway's own requests, and none of the history.
    started = f"{platform.clock() + timedelta(seconds=1):%Y-%m-%dT%H:%M:%S}"
    with live.running(options.url(platform.config, options.gateway_port)):
        print(_STEPS.format(variables=variables, started=started))
        if platform.dashboard_url:
            print(f"Watch it at {platform.dashboard_url}/?from={started}&to=now&refresh=10s")
        print("Ctrl-C stops it all.", flush=True)
        yield
