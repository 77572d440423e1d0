"""The files in the data folder by which commands steer a running demo."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError

from core.errors import BadInput, NotFound
from gateway.settings import GatewaySettings
from tailmark.config import load_config
from tailmark.folder import DataFolder

DEFAULT_FOLDER = Path("tailmark-demo")
_HEADING = "# The demo's gateway, in front of simulated engines. Each start of the demo writes it anew.\n"


class Controls:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.gateway_file = folder / "gateway.yaml"
        self._batch_file = folder / "batch-job"

    @classmethod
    def of_running_demo(cls, folder: Path | None) -> Self:
        folder = folder or DEFAULT_FOLDER
        controls = cls(folder)
        if controls.gateway_file.exists():
            data_folder = DataFolder(folder)
            if not data_folder.try_lock(wait_s=0):
                return controls
            data_folder.unlock()
        raise NotFound(f"no demo is running in {folder}: start `tailmark demo`, or give its --data-dir")

    @contextmanager
    def offered(self, gateway: dict[str, Any]) -> Iterator[None]:
        """For the demo itself, which starts with no batch job, whatever a killed one has left."""
        self.set_batch(is_on=False)
        self._write({"gateway": gateway})
        try:
            yield
        finally:
            self.gateway_file.unlink(missing_ok=True)
            self.set_batch(is_on=False)

    def batch_is_on(self) -> bool:
        return self._batch_file.exists()

    def set_batch(self, *, is_on: bool) -> None:
        if is_on:
            self._batch_file.touch()
        else:
            self._batch_file.unlink(missing_ok=True)

    def gateway(self) -> GatewaySettings:
        return load_config(self.gateway_file).gateway

    def set_policy(self, parts: str) -> None:
        """Gives it to every route, and has the server reload."""
        server = DataFolder(self._folder).server()
        if not (server and self.gateway().routes):
            raise NotFound(f"the demo in {self._folder} has no route running: start it again")
        document = yaml.safe_load(self.gateway_file.read_bytes())
        for route in document["gateway"]["routes"]:
            route["policy"] = parts
        try:
            GatewaySettings.model_validate(document["gateway"])
        except ValidationError as invalid:
            raise BadInput(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None
        self._write(document)
        os.kill(server.pid, signal.SIGHUP)

    def _write(self, document: dict[str, Any]) -> None:
        draft = self.gateway_file.with_suffix(".new")
        text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=200)
        draft.write_text(_HEADING + text, encoding="utf-8")
        draft.replace(self.gateway_file)
