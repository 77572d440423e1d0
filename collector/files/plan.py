"""Decides which column gives each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collector.files.batch import find_column
from collector.files.fields import ColumnKind, Name, kind_of, recognise, require_field, spelling
from collector.files.findings import quoted
from collector.files.numerals import unit_named
from collector.files.options import ReadOptions
from core.errors import BadInput
from core.selection import suggestion

_MAX_LISTED = 30


@dataclass(frozen=True)
class ColumnSource:
    column: str
    unit: str | None = None
    # Read where `column` is empty.
    fallbacks: tuple[str, ...] = ()
    # Read as well as `column`, since any of them may be the one that shows a failure.
    others: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column, *self.fallbacks, *self.others)


def plan_columns(
    headers: Sequence[str], known: Mapping[str, str], options: ReadOptions
) -> dict[str, ColumnSource]:
    """`--map` outranks a known layout's columns, and those outrank names that explain themselves."""
    mapped = {}
    for written, column in options.columns.items():
        name = require_field(written)
        mapped[name.field] = _mapped(name, column, headers) if column else None
    plan = {}
    for written, choices in known.items():
        name = require_field(written)
        found = [header for column in choices.split(" | ") if (header := find_column(column, headers))]
        if found:
            plan[name.field] = ColumnSource(found[0], name.unit, tuple(found[1:]))
        elif not choices:
            mapped.setdefault(name.field, None)
    constants = {require_field(written).field for written in options.constants}
    taken = {source.column for source in (*plan.values(), *mapped.values()) if source}
    taken |= {column for source in mapped.values() if source for column in source.others}
    # A known layout is read as a whole, so a synonym in it means nothing.
    names = {
        header: meaning
        for header in headers
        if (meaning := recognise(header)) and not (meaning.rank and (known or header in taken))
    }
    for field in {name.field for name in names.values()} - {*plan, *mapped, *constants}:
        plan[field] = _best(field, names)
    # Which column gives `id` is as frozen as the hash that it goes into.
    if "request_id" in mapped:
        mapped.setdefault("id", mapped["request_id"])
    elif not known and "request_id" in plan and plan["request_id"].column not in taken:
        own = plan["request_id"]
        if not names[own.column].rank:
            plan.setdefault("id", own)
    chosen = {field: source for field, source in (plan | mapped).items() if source and field not in constants}
    for column in (column for source in chosen.values() for column in source.columns):
        if headers.count(column) > 1:
            raise BadInput(f"two columns are named {quoted(column)}: rename one")
    return dict(sorted(chosen.items(), key=lambda item: headers.index(item[1].column)))


def listed(headers: Sequence[str]) -> str:
    return ", ".join(map(quoted, headers[:_MAX_LISTED])) + ", ..." * (len(headers) > _MAX_LISTED)


def _mapped(name: Name, column: str, headers: Sequence[str]) -> ColumnSource:
    found = find_column(column, headers)
    if column not in headers and "+" in column and kind_of(name.field) is ColumnKind.VERDICT:
        first, *others = (_mapped(name, each.strip(), headers).column for each in column.split("+"))
        return ColumnSource(first, others=tuple(others))
    if not found:
        nearest = suggestion(column, headers[: 10 * _MAX_LISTED])
        raise BadInput(f"--map names the column {column!r}, which the file lacks; {nearest}")
    stated = unit_named(found) if kind_of(name.field) is ColumnKind.DURATION else None
    # `ttft_ms` is the field's name whatever its column holds, so only another unit is a claim.
    if stated and name.unit not in (None, "ms", stated):
        raise BadInput(f"--map says that {found!r} is in {name.unit}, but its name says {stated}")
    return ColumnSource(found, stated or name.unit)


def _best(field: str, names: Mapping[str, Name]) -> ColumnSource:
    if kind_of(field) is ColumnKind.VERDICT:
        first, *others = sorted((h for h in names if names[h].field == field), key=lambda h: names[h].rank)
        return ColumnSource(first, others=tuple(others))
    rank = min(name.rank for name in names.values() if name.field == field)
    best, *rivals = (header for header, name in names.items() if (name.field, name.rank) == (field, rank))
    if rivals:
        raise BadInput(
            f"the columns {listed([best, *rivals])} all give {spelling(field)}: choose one, as in "
            f"--map '{spelling(field)}={best}'"
        )
    return ColumnSource(best, names[best].unit)
