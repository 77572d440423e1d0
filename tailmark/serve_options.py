"""What `tailmark serve` was asked for, and the checks of a configuration against that."""

import os
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from core.errors import BadInput, Conflict
from core.loopback import is_loopback
from tailmark.access import Tls
from tailmark.config import Config
from tailmark.roles import ProcessRole

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class ServeOptions:
    config_file: Path | None
    data_dir: Path | None
    host: str
    http_port: int
    grpc_port: int
    dashboard_port: int
    roles: frozenset[ProcessRole]
    gateway_port: int = 4400
    # The one backend of a gateway that has no routes in the configuration, and its slots.
    proxy: str | None = None
    proxy_slots: int | None = None
    # Changes the configuration each time it is read, as the demo does to add its own gateway.
    amend: Callable[[Config], Config] = lambda config: config

    def address(self, port: int, *, to_reach: bool = False) -> str:
        host = _ANY_ADDRESS.get(self.host, self.host) if to_reach else self.host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def url(self, config: Config, port: int) -> str:
        return f"{'https' if config.access.tls else 'http'}://{self.address(port, to_reach=True)}"

    def listen(self, port: int, flag: str) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, port), family=family, backlog=2048)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
            raise Conflict(
                f"cannot listen on {self.address(port)}: {cause}. Choose another with {flag}"
            ) from None
        # Connections inherit it. Without it, each answer on a reused connection waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    @property
    def is_reachable_by_others(self) -> bool:
        return not is_loopback(self.host)


def check_certificate(tls: Tls | None) -> None:
    if tls:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
        except OSError as error:
            raise BadInput(f"access.tls: cannot use {tls.certificate} with {tls.key}: {error}") from None
