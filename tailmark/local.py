"""The API inside a command's own process, for when no server holds the data folder."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import uvicorn
from fastapi import FastAPI

from core.errors import Unavailable
from core.time import system_clock
from store.clickhouse import Store
from store.ledger import Ledger
from store.ledger_guard import open_ledger
from tailmark.api.app import create_app
from tailmark.api.authentication import Authenticator
from tailmark.config import Config
from tailmark.folder import DataFolder, ServerNote
from tailmark.platform import Platform


def open_platform(config: Config, folder: DataFolder, *, keeps_ledger: bool = True) -> Platform:
    """The caller holds the folder's lock. A collector alone keeps no ledger, and gets a blank one."""
    # ClickHouse and SQLite make their own files, and all of them hold data.
    os.umask(0o077)
    store = Store.open(config.store, folder.path, system_clock)
    ledger = open_ledger(folder.ledger_file, store) if keeps_ledger else Ledger(folder.ledger_file)
    return Platform(config, folder.path, store, ledger, system_clock)


def recover(platform: Platform) -> None:
    """Before anything is read, records detached parts and takes back an import that was killed halfway.

    A job tries each again later.
    """
    with suppress(Unavailable):
        platform.damage.record_detached()
    with suppress(Unavailable):
        platform.imports.recover()


@contextmanager
def serve_in_thread(app: FastAPI) -> Iterator[str]:
    """Serves on a free loopback port, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_locally(platform: Platform) -> Iterator[ServerNote]:
    authenticator = Authenticator(secrets.token_urlsafe(), open_without_tokens=False)
    with serve_in_thread(create_app(platform, authenticator)) as url:
        yield ServerNote(url, authenticator.local_token, os.getpid())


@contextmanager
def local_api(config: Config, folder: DataFolder) -> Iterator[ServerNote]:
    with closing(open_platform(config, folder)) as platform, serve_locally(platform) as note:
        recover(platform)
        yield note
