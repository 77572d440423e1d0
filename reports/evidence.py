"""The requests behind a statement, a piece at a time, each with how the terms judge it."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

import pyarrow as pa

from core.fields import DIMENSIONS, FLAGS, TOKENS, Kind, fields_of
from core.request import Layer, Measure
from core.selection import Selection
from core.spans import INSTANT
from core.time import Period, from_epoch_us
from sla.facts import ANY_UPTIME
from sla.objective import Objective, Promise
from sla.terms import Terms
from store.clickhouse import Store
from store.conditions import (
    SharedParams,
    booked_sql,
    counted_sql,
    eligible_sql,
    excluded_sql,
    passes_sql,
    selected_sql,
)
from store.sampling import SAMPLED_NOTE, sampled_condition
from store.sql import MEASURES, Params, match_sql
from store.stand_ins import PROBES, stand_in_conditions

# A piece is whole seconds of requests, so it can be larger by one second's worth.
ROWS_A_PIECE = 100_000
_SECOND = timedelta(seconds=1)
# Stands for the condition that finds the requests which a sampler chose.
_SAMPLED = "$sampled"


def _label(name: str) -> tuple[str, pa.DataType]:
    return f"nullIf(toString({name}), '')", pa.string()


# Named as `tailmark import` reads them, so that the other party can load the evidence and recompute.
_COLUMNS: dict[str, tuple[str, pa.DataType]] = {
    "id": ("lower(concat(hex(trace_id), '-', hex(span_id)))", pa.string()),
    "ended_at": ("ended_at", INSTANT),
    **{name: _label(name) for name in (*DIMENSIONS, "service", "layer", "outcome")},
    "status": ("status", pa.uint16()),
    **{each.spelling: (f"{each.column} / 1000", pa.float64()) for each in fields_of(Kind.DURATION)},
    "tps": (MEASURES[Measure.TPS], pa.float64()),
    **{name: (name, pa.uint32()) for name in TOKENS},
    **{name: _label(name) for name in ("cache", "fallback_tier", "error_type", "response_id", "request_id")},
    **{name: (name, pa.bool_()) for name in FLAGS},
    "received_at": ("received_at", INSTANT),
    "import": _label("import_id"),
    "emitter": _label("dialect"),
    "inner_layers": _label("arrayStringConcat(inner_layers, ' ')"),
    "notes": _label(
        f"arrayStringConcat(arrayDistinct(if({_SAMPLED}, arrayPushBack(notes, '{SAMPLED_NOTE}'), notes)), "
        f"' ')"
    ),
}


def evidence_schema(terms: Terms) -> pa.Schema:
    judgements = ["excluded_by", *(f"objective:{objective.name}" for objective in terms.objectives)]
    described = [(name, kind) for name, (_, kind) in _COLUMNS.items()]
    return pa.schema([*described, *((name, pa.string()) for name in judgements)])


class EvidenceRows:
    """The rows behind some terms: all that are stored, or those that had been received by some time."""

    def __init__(self, store: Store, terms: Terms, received_until: datetime | None = None) -> None:
        self._store, self._terms, self._received_until = store, terms, received_until
        self._sampled = sampled_condition(store, terms.match, terms.period)

    def read(self, period: Period) -> Iterator[pa.Table]:
        """What ended in `period`, in order of time: the contract's requests, and then its probes."""
        terms = self._terms
        for piece in _pieces(self._store, terms.selection, period):
            params = SharedParams()
            verdicts = {
                each.name: _verdict(terms, each, counted_sql(each, params), params)
                for each in terms.objectives
            }
            yield self._rows(
                terms, self._store.requests(terms.selection.during(piece), params), verdicts, params
            )
        # A contract that names the probe layer has had its probes as requests.
        if Layer.PROBE not in terms.match.get("layer", ()):
            yield from self._probes(period)

    def _probes(self, period: Period) -> Iterator[pa.Table]:
        """Those that stand in for missing traffic or end a silence, and those that an objective asks for."""
        store, terms, probes = self._store, self._terms, Selection().where(PROBES)
        uptimes = [each for each in terms.objectives if each.measure is Promise.UPTIME]
        asking = [each for each in terms.objectives if Layer.PROBE in each.match.get("layer", ())]
        of_any_size = terms.model_copy(
            update={"exclusions": tuple(each for each in terms.exclusions if not each.by_size)}
        )
        for piece in _pieces(store, probes, period):
            params = SharedParams()
            relevant = stand_in_conditions(store, terms, [*uptimes, ANY_UPTIME], terms.period, params)
            verdicts = {
                each.name: _verdict(
                    of_any_size, each, f"({stands_in} AND {eligible_sql(each, params)})", params
                )
                for each, stands_in in zip(uptimes, relevant, strict=False)
            }
            for each in asking:
                relevant.append(f"({match_sql(terms.match, params)} AND {selected_sql(each, params)})")
                direct = _verdict(terms, each, f"({relevant[-1]} AND {eligible_sql(each, params)})", params)
                verdicts[each.name] = f"coalesce({direct}, {verdicts.get(each.name, 'NULL')})"
            source = f"{store.requests(probes.during(piece), params)} AND ({' OR '.join(relevant)})"
            yield self._rows(of_any_size, source, verdicts, params)

    def _rows(self, terms: Terms, source: str, verdicts: Mapping[str, str], params: Params) -> pa.Table:
        """`verdicts` has an expression for each objective that counts any of these rows."""
        if self._received_until:
            source += f" AND received_at <= {params.instant(self._received_until)}"
        expressions = [sql.replace(_SAMPLED, self._sampled(params)) for sql, _ in _COLUMNS.values()]
        expressions.append(f"nullIf({booked_sql(terms.exclusions, params)}, '')")
        expressions += [
            f"CAST({verdicts.get(each.name, 'NULL')}, 'Nullable(String)')" for each in terms.objectives
        ]
        columns = ", ".join(f"{sql} AS column{index}" for index, sql in enumerate(expressions))
        order = "ended_at, trace_id, span_id, source"
        rows = self._store.table(f"SELECT {columns} FROM {source} ORDER BY {order}", params)
        schema = evidence_schema(terms)
        return rows.rename_columns(schema.names).cast(schema)


def _verdict(terms: Terms, objective: Objective, counted: str, params: Params) -> str:
    return (
        f"multiIf(NOT {counted}, NULL, {excluded_sql(terms.exclusions_of(objective), params)}, 'excluded', "
        f"{passes_sql(objective, params)}, 'good', 'bad')"
    )


def _pieces(store: Store, selection: Selection, period: Period) -> Iterator[Period]:
    params = Params()
    seconds = store.table(
        "SELECT toInt64(toUnixTimestamp(ended_at)) AS second, count() AS requests "
        f"FROM {store.requests(selection.during(period), params)} GROUP BY second ORDER BY second",
        params,
    )
    if not seconds.num_rows:
        return iter(())
    pieces = seconds["requests"].to_numpy().cumsum() // ROWS_A_PIECE
    last_seconds = seconds["second"].to_numpy()[:-1][pieces[1:] != pieces[:-1]]
    edges = [
        period.start,
        *(from_epoch_us(int(second) * 10**6) + _SECOND for second in last_seconds),
        period.end,
    ]
    return map(Period, edges, edges[1:])
