"""The options that commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

ConfigFile = Annotated[
    Path | None,
    Option(
        "--config", envvar="TAILMARK_CONFIG", metavar="FILE", help="Default: ./tailmark.yaml, if present."
    ),
]
DataDir = Annotated[
    Path | None,
    Option("--data-dir", envvar="TAILMARK_DATA_DIR", metavar="DIR", help="Default: ./tailmark-data."),
]
Server = Annotated[
    str | None,
    Option("--server", metavar="URL", help="Ask a remote server, with the token in TAILMARK_TOKEN."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
From = Annotated[str | None, Option("--from", metavar="TIME", help="ISO 8601 (UTC by default), or now-2h.")]
To = Annotated[str | None, Option("--to", metavar="TIME", help="The range stops just before this.")]
Where = Annotated[
    list[str] | None, Option("--where", metavar="FIELD=VALUE", help="Only these requests. May be repeated.")
]


def with_api(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--config`, `--data-dir` and `--server`, and passes the `Api` they lead to as first argument."""

    @functools.wraps(command)
    def connected(*, config: Path | None, data_dir: Path | None, server: str | None, **options: Any) -> None:
        from tailmark.cli.client import connect

        with connect(config, data_dir, server) as api:
            command(api, **options)

    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in (("config", ConfigFile), ("data_dir", DataDir), ("server", Server))
    ]
    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared]
    connected.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    connected.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return connected
