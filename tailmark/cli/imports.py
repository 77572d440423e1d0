"""`tailmark import`."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option, Typer

from core.errors import BadInput, NotFound, TailmarkError
from tailmark.cli.options import AsJson, with_api
from tailmark.cli.output import number, print_json, print_table, printable, warn

if TYPE_CHECKING:
    from core.api_client import Api

commands = Typer()

_CHUNK_BYTES = 2**20

Import = dict[str, Any]

# How to read a file. `tailmark reconcile` takes these too.
Columns = Annotated[
    list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="Read a field from this column.")
]
Constants = Annotated[
    list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Give every request this value.")
]
Zone = Annotated[str, Option(metavar="ZONE", help="The zone of times that name none.")]
SkipInvalid = Annotated[bool, Option("--skip-invalid", help="Leave bad rows out.")]
Decimals = Annotated[Literal["point", "comma"] | None, Option(help="The mark before decimals.")]
Dates = Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read 01/02/2026.")]
Encoding = Annotated[str, Option(metavar="NAME", help="Of text with no byte-order mark.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]


@commands.command("import")
@with_api
def import_files(
    api: "Api",
    files: Annotated[list[Path] | None, Argument(metavar="FILE...", show_default=False)] = None,
    columns: Columns = None,
    constants: Constants = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="When the requests ended, if the file has no times.")
    ] = None,
    timezone: Zone = "UTC",
    covers: Annotated[
        str | None, Option(metavar="FROM/TO", help="The time that the files are complete for.")
    ] = None,
    skip_invalid: SkipInvalid = False,
    replace: Annotated[bool, Option("--replace", help="Correct the earlier import of this file.")] = False,
    keep_both: Annotated[
        bool, Option("--keep-both", help="Store the rows as other requests than any stored before.")
    ] = False,
    count_once: Annotated[
        bool, Option("--count-once", help="Take rows that match an earlier import's for the same requests.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the files, but store nothing.")] = False,
    undo: Annotated[bool, Option("--undo", help="Remove the imports of these files or ids.")] = False,
    show: Annotated[bool, Option("--list", help="List the imports.")] = False,
    decimal: Decimals = None,
    date_order: Dates = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """History from files: tables, benchmark results, gateway logs and OTLP exports."""
    ways = {"replace": replace, "keep-both": keep_both, "count-once": count_once}
    if sum(ways.values()) + undo + show > 1:
        raise BadParameter("give only one of --replace, --keep-both, --count-once, --undo and --list")
    if dry_run and undo:
        raise BadParameter("--dry-run is for importing, not for --undo")
    if show == bool(files):
        raise BadParameter("give either files or --list")
    if not files:
        done = api.get("/imports")["imports"]
        if not as_json:
            _print_list(done)
    elif undo:
        done = _undo(api, files, quiet=as_json)
    else:
        options = {
            "map": columns,
            "set": constants,
            "at": at,
            "timezone": timezone,
            "covers": covers,
            "skip_invalid": skip_invalid,
            "if_imported": next((way for way, asked in ways.items() if asked), None),
            "decimal": decimal,
            "date_order": date_order,
            "encoding": encoding,
            "sheet": sheet,
            "dry_run": dry_run,
        }
        done = import_all(api, files, options, quiet=as_json)
    if as_json:
        print_json({"imports": done})


def import_all(api: "Api", files: Sequence[Path], options: dict[str, Any], quiet: bool) -> list[Import]:
    for path in files:
        if not path.exists():
            raise BadInput(f"{path}: there is no such file")
    if not options["dry_run"]:
        # So that a fault in any file stores nothing. A pipe can be read only once.
        for path in filter(Path.is_file, files[1:]):
            _upload(api, path, options | {"dry_run": True})
    done: list[Import] = []
    for path in files:
        # Only all the files together are complete, so the last one says so.
        stored = [each["id"] for each in done if each["state"] != "checked"]
        stating = {"together_with": stored} if len(done) == len(files) - 1 else {"covers": None}
        done.append(_upload(api, path, options | stating))
        if not quiet:
            stated = bool((options | stating)["covers"]) and not options["dry_run"]
            _print_result(path, done[-1], stated=stated)
    return done


def _upload(api: "Api", path: Path, options: dict[str, Any]) -> Import:
    try:
        return _send(api, path, options)
    except TailmarkError as error:
        raise TailmarkError(f"{path}: {error}") from None


def _send(api: "Api", path: Path, options: dict[str, Any]) -> Import:
    with _opened(path) as file, _progress_bar(path) as show:
        size = os.fstat(file.fileno()).st_size

        def chunks() -> Iterator[bytes]:
            while chunk := file.read(_CHUNK_BYTES):
                show("sending", file.tell() / size if size and file.seekable() else 0)
                yield chunk

        question = options | {"name": _name(path)}
        accept = {"Accept": "application/x-ndjson"}
        with api.stream("POST", "/imports", question, content=chunks(), headers=accept) as response:
            for event in map(json.loads, response.iter_lines()):
                if "detail" in event:
                    raise TailmarkError(event["detail"])
                if "result" in event:
                    return dict(event["result"])
                show(event["step"], event["done"])
    raise TailmarkError("the server stopped before the import was complete")


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise BadInput(f"cannot open the file: {error.strerror}") from None


def _name(path: Path) -> str:
    return os.fsencode(path.resolve() if path.is_file() else path.absolute()).decode(errors="replace")


@contextmanager
def _progress_bar(path: Path) -> Iterator[Callable[[str, float], None]]:
    """Drawn on standard error, and only when that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        # Each step runs to 100% in turn, and a task that has reached its total would stop the clock.
        task = bar.add_task("", total=1.001)
        name = printable(path.name)
        yield lambda step, done: bar.update(task, description=f"{name}: {step}", completed=done)


def _undo(api: "Api", named: Sequence[Path], quiet: bool) -> list[Import]:
    imports = api.get("/imports")["imports"]
    chosen = {_find(imports, path)["id"]: None for path in named}
    done = [api.request("DELETE", f"/imports/{import_id}").json() for import_id in chosen]
    for each in [] if quiet else done:
        print(printable(f"Undid {each['id']}: {number(each['rows'])} rows of {each['name']}."))
    return done


def _checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with _opened(path) as file:
        return str(hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]


def _find(imports: Sequence[Import], path: Path) -> Import:
    """By id, else by the file's content, else by its path."""
    for key, wanted in (("id", str(path)), ("checksum", _checksum(path)), ("name", _name(path))):
        found = [each for each in imports if each[key] == wanted]
        if len(found) > 1:
            raise BadInput(
                f"{path} has several imports: give an id, from {', '.join(e['id'] for e in found)}"
            )
        if found:
            return found[0]
    raise NotFound(f"no import is of {path}: `tailmark import --list` shows them, with their ids")


def _time(instant: str) -> str:
    return instant[:19].replace("T", " ")


def _print_result(path: Path, result: Import, *, stated: bool) -> None:
    covers = result["covers"]
    vouches = (
        [f"It vouches for the time from {_time(covers['start'])} up to {_time(covers['end'])} UTC."]
        if stated
        else []
    )
    if result["unchanged"]:
        same = "so no request was added" if vouches else "so nothing changed"
        lines = [f"{path}: already imported as {result['id']}, {same}.", *vouches]
        if result["columns"] and result["name"] != _name(path) and result["checksum"] != _checksum(path):
            lines.append(
                f"It reads the same as {result['name']}. If it holds other requests, add --keep-both."
            )
        print(printable("\n  ".join(lines)))
        return
    verb = "would import" if result["state"] == "checked" else "imported"
    noun = ("row" if result["columns"] else "span") + "s" * (result["rows"] != 1)
    read = {
        field: "+".join([column, *result["further_columns"].get(field, ())])
        for field, column in result["columns"].items()
    }
    renamed = [f"{field}={columns}" for field, columns in read.items() if field != columns]
    lines = [
        f"{path}: {verb} {number(result['rows'])} {noun} ({result['format']}) as {result['id']}, "
        f"from {_time(result['since'])} to {_time(result['until'])} UTC."
    ]
    for title, items in (
        ("Replaces", result["replaces"]),
        ("Read", renamed),
        ("Ignored columns", result["ignored_columns"]),
    ):
        if items:
            lines.append(f"{title}: {', '.join(items)}")
    if result["already_stored"]:
        lines.append(f"Rows that were already stored, and count once: {number(result['already_stored'])}")
    print(printable("\n  ".join([*lines, *vouches, *result["notes"]])), flush=True)
    if result["skipped"]:
        warn("\n  ".join([f"Bad rows skipped: {number(result['skipped'])}", *result["bad_rows"]]))


def _print_list(imports: Sequence[Import]) -> None:
    if not imports:
        print("Nothing has been imported.")
        return
    rows = [
        [
            *(each["id"], each["state"], each["format"], number(each["rows"])),
            *(_time(each[name]) for name in ("since", "until", "imported_at")),
            each["name"],
        ]
        for each in imports
    ]
    headers = ["id", "state", "format", "rows", "from (UTC)", "to", "imported", "file"]
    print_table(headers, rows, numeric=["rows"])
