"""Starts the gateway: beside the server, or alone with `--role gateway`."""

import asyncio
import logging
import os
import signal
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from core.errors import BadInput, TailmarkError
from core.settings import check_web_url
from gateway.process import Configure, Launch, run_gateway
from gateway.settings import GatewaySettings
from gateway.shipper import Destination
from tailmark.config import Config, load_config
from tailmark.folder import DEFAULT_DATA_DIR, DataFolder
from tailmark.roles import ProcessRole
from tailmark.serve_options import ServeOptions, check_certificate

log = logging.getLogger(__name__)


def with_proxy(options: ServeOptions, config: Config) -> Config:
    """With the backend and the route that `--proxy` stands for."""
    if options.proxy is None:
        return config
    if config.gateway.routes:
        raise BadInput("the configuration has gateway.routes already: leave out --proxy")
    try:
        key = os.environ.get("TAILMARK_PROXY_KEY")
        return config.model_copy(
            update={"gateway": config.gateway.in_front_of(options.proxy, options.proxy_slots, key)}
        )
    except ValidationError as invalid:
        mistake = invalid.errors()[0]
        source = "--proxy" if mistake["loc"] == ("url",) else "TAILMARK_PROXY_KEY"
        raise BadInput(f"{source} {mistake['msg'].removeprefix('Value error, ')}") from None


def gateway_settings(options: ServeOptions, config: Config) -> GatewaySettings | None:
    """None if this process runs no gateway."""
    settings = config.gateway
    if ProcessRole.GATEWAY not in options.roles or not settings.routes:
        return None
    if options.is_reachable_by_others and not settings.keys:
        raise BadInput(f"other machines can reach {options.host}: list gateway.keys in the configuration")
    return settings


def launch(settings: GatewaySettings, config: Config, folder: Path, destination: Destination) -> Launch:
    tls = config.access.tls
    files = (tls.certificate.resolve(), tls.key.resolve()) if tls else None
    return Launch(settings, folder.resolve(), destination, files)


def serve_gateway_only(options: ServeOptions, server_url: str, jobs_server_url: str | None) -> None:
    def load() -> tuple[Config, GatewaySettings]:
        config = with_proxy(options, load_config(options.config_file))
        check_certificate(config.access.tls)
        if not (settings := gateway_settings(options, config)):
            raise BadInput(
                "the gateway has no routes: list gateway.routes in the configuration, or give --proxy"
            )
        return config, settings

    def reload(configure: Configure) -> None:
        try:
            new, new_settings = load()
            if new.access.tls != config.access.tls:
                raise BadInput("a change to access.tls needs a restart")
        except TailmarkError as error:
            log.error("The configuration was not reloaded, and the old one stays in force: %s", error)
        else:
            configure(new_settings)
            log.info("The configuration was reloaded")

    def on_ready(configure: Configure) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload, configure)
        print(f"Gateway: {url}/v1", flush=True)

    destination = _destination("--server", server_url)
    jobs_server = _destination("--jobs-server", jobs_server_url) if jobs_server_url else None
    config, settings = load()
    # Not locked: gateways can share a data folder, with each other and with a server.
    folder = DataFolder(options.data_dir or config.data_dir or DEFAULT_DATA_DIR)
    listener = options.listen(options.gateway_port, "--gateway-port")
    url = options.url(config, listener.getsockname()[1])
    alone = replace(launch(settings, config, folder.gateway_folder, destination), jobs_server=jobs_server)
    run_gateway(alone, listener, on_ready)


def _destination(flag: str, url: str) -> Destination:
    try:
        return Destination(check_web_url(url), os.environ.get("TAILMARK_TOKEN"))
    except BadInput as error:
        raise BadInput(f"{flag} {error}") from None
