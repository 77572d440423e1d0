"""Turns a table's rows into spans, one for each request."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from collector.files.batch import Mask, Numbers, RowBatch, find_column, mask, squash
from collector.files.fields import STAGE, ColumnKind, kind_of, require_field, spelling
from collector.files.findings import Findings
from collector.files.hints import Hints, Suspect, refuse_doubtful
from collector.files.identity import Copies, row_keys
from collector.files.layouts import PLAIN, layout_of
from collector.files.layouts.layout import TableLayout
from collector.files.options import ReadOptions
from collector.files.outcomes import VERDICTS, expects_tokens, read_outcomes, said_to_succeed
from collector.files.plan import ColumnSource, listed, plan_columns
from collector.files.records import embedded_cells
from collector.files.values import ValueReader, Values, first_known, read_constants
from collector.files.words import ERROR_LEVELS, FAILING_LEVELS
from collector.mapping.tokens import outside_counts
from core.errors import BadInput
from core.fields import TOKENS
from core.outcomes import status_written
from core.request import MAX_LABEL_CHARS, Outcome, Role
from core.spans import (
    EARLIEST_END,
    MAX_CLOCK_AHEAD,
    MAX_DURATION,
    MAX_STAGES,
    MAX_TOKENS,
    SPAN_SCHEMA,
    conform,
)
from core.time import duration_us, epoch_us

# Two durations that were each rounded to a millisecond may be this far out of order.
_ROUNDING_US = 1000
_MAX_IGNORED = 200
_TIMES = ("started_at", "ended_at")
# A logger puts these on every line, whatever it is about.
_ON_ANY_LINE = {*_TIMES, "request_id", "level", "service", "replica", "region", "pool"}
_MAY_HOLD_FAILURE = re.compile(r"(?i)err|fail|exception")


def table_spans(batches: Iterable[RowBatch], options: ReadOptions, copies: Copies) -> Iterator[pa.Table]:
    """The good rows of each batch. Their `trace_id` is their key; `span_id` is left for later."""
    reader, constants = ValueReader(options), read_constants(options)
    mapped = {require_field(name).field for name in options.columns}
    hints = Hints({*mapped, *constants.texts})
    # Records may bring new columns at any point.
    seen: dict[str, None] = {}
    layout = None
    for batch in batches:
        _join_date_and_time(batch, options)
        _open_log_events(batch)
        first = layout is None
        layout = layout or layout_of(batch.cells.column_names)
        batch = _requests_in(batch, layout, options)
        own = batch.cells.column_names
        headers = [*own, *(header for header in seen if header not in own)]
        seen = dict.fromkeys([*seen, *own])
        plan = plan_columns(headers, layout.columns, options)
        # A known layout is read as a whole, and any other table may hold its failures anywhere.
        suspects = hints.extend(plan, batch) if layout is PLAIN else []
        if first:
            # A column of HTTP statuses shows that the rows are requests, even before it is settled.
            texts = (text for each in suspects for text in each.failures.values())
            if layout is PLAIN and not any(map(status_written, texts)):
                _require_requests(plan, headers, mapped)
            batch.findings.timed = any(name in plan for name in _TIMES)
        _describe(batch.findings, layout, plan, headers)
        shown = not set(plan).isdisjoint(VERDICTS) if layout.shows_failures is None else layout.shows_failures
        batch.findings.shows_failures |= shown or "outcome" in {*constants.texts, *mapped}
        if layout is PLAIN and batch.records:
            batch = _without_other_lines(batch, plan)
        if len(batch):
            values = reader.read(batch, plan)
            _correct(values, layout, mapped, constants)
            yield _spans(values, layout, plan, suspects, copies, options.now)


def _open_log_events(batch: RowBatch) -> None:
    """CloudWatch hands each record of a known log out as the text of a `message`."""
    column = find_column("message", batch.cells.column_names)
    if not column or not batch.matches(column, r"^\{").all():
        return
    if layout_of(embedded_cells(batch.text(column)[:1])[0].column_names) is not PLAIN:
        batch.cells = _opened(batch, column)


def _opened(batch: RowBatch, column: str, prefix: str = "") -> pa.Table:
    inner, broken = embedded_cells(batch.text(column), prefix)
    batch.reject_cells(broken, column, "which is not valid JSON")
    return inner


def _requests_in(batch: RowBatch, layout: TableLayout, options: ReadOptions) -> RowBatch:
    if layout.others:
        others = layout.others(batch)
        batch.note(others, "Left out, as warm-ups or not requests to a model: {rows}.")
        batch = batch.without(others)
    for name in layout.embedded:
        if column := find_column(name, batch.cells.column_names):
            inner = _opened(batch, column, f"{column}.")
            for header, cells in zip(inner.column_names, inner.columns, strict=True):
                # Other rows of the batch may have had it nested already.
                if header in batch.cells.column_names:
                    cells = pc.coalesce(cells, batch.cells[header])
                    batch.cells = batch.cells.drop_columns(header)
                batch.cells = batch.cells.append_column(header, cells)
    layout.prepare(batch, options)
    return batch


def _without_other_lines(batch: RowBatch, plan: Mapping[str, ColumnSource]) -> RowBatch:
    """An application's log also holds lines that are about no request. One that may be a failure stays."""
    keys = [column for name, source in plan.items() if name not in _ON_ANY_LINE for column in source.columns]
    if not keys:
        return batch
    others = batch.lacks([*keys, *filter(_MAY_HOLD_FAILURE.search, batch.cells.column_names)])
    if "level" in plan:
        others &= ~batch.matches(plan["level"].column, FAILING_LEVELS)
    batch.note(others, "Left out, as lines with none of a request's keys: {rows}.")
    return batch.without(others) if others.any() else batch


def _join_date_and_time(batch: RowBatch, options: ReadOptions) -> None:
    headers = batch.cells.column_names
    parts = [header for name in ("date", "time") for header in headers if squash(header) == name]
    if len(parts) == 2 and not {"date", "time"} & set(map(squash, options.columns.values())):
        joined = pc.binary_join_element_wise(*map(batch.text, parts), " ")
        batch.cells = batch.cells.drop_columns(parts).append_column(" + ".join(parts), joined)


def _require_requests(plan: Mapping[str, ColumnSource], headers: Sequence[str], mapped: set[str]) -> None:
    if not mapped and all(find_column(name, headers) for name in ("metric_name", "metric_value")):
        raise BadInput(
            "each row is one metric, as in k6's output, so a request would count several times. Keep one row "
            "for each request, such as those of http_req_duration, and add --map e2e_ms=metric_value"
        )
    if mapped & set(plan) or any(
        kind_of(name) in (ColumnKind.DURATION, ColumnKind.COUNT, ColumnKind.VERDICT)
        or squash(source.column) == "startedat"
        for name, source in plan.items()
    ):
        return
    raise BadInput(
        f"no column holds a request's durations, tokens or outcome. The columns are {listed(headers)}. If "
        "each row is one request, name them with --map, as in --map ttft_ms=COLUMN --map started_at=COLUMN "
        "--map status=COLUMN"
    )


def _describe(
    findings: Findings, layout: TableLayout, plan: Mapping[str, ColumnSource], headers: Sequence[str]
) -> None:
    findings.format = layout.name
    findings.columns = {spelling(name): source.column for name, source in plan.items()}
    findings.further_columns = {
        spelling(name): list(source.columns[1:]) for name, source in plan.items() if source.columns[1:]
    }
    read = [column for source in plan.values() for column in source.columns]
    used = {squash(column) for column in (*read, *layout.consults)}
    # A nested column is named by its outermost key, unless some of that is used.
    roots = {squash(column.partition(".")[0]) for column in read}
    ignored = (
        header if squash(root := header.partition(".")[0]) in roots or " " in header else root
        for header in headers
    )
    names = dict.fromkeys(name[:MAX_LABEL_CHARS] for name in ignored if name and squash(name) not in used)
    findings.ignored_columns = list(names)[:_MAX_IGNORED]


def _correct(values: Values, layout: TableLayout, mapped: set[str], constants: Values) -> None:
    """What the user says outranks what is known of the layout."""
    texts, numbers = dict(values.texts), dict(values.numbers)
    layout.correct(values)
    values.texts |= {name: texts[name] for name in mapped & set(texts)}
    values.numbers |= {name: numbers[name] for name in mapped & set(numbers)}
    count = len(values.batch)
    values.texts |= {name: pa.repeat(text[0], count) for name, text in constants.texts.items()}
    values.numbers |= {name: np.repeat(number, count) for name, number in constants.numbers.items()}


def _spans(
    values: Values,
    layout: TableLayout,
    plan: Mapping[str, ColumnSource],
    suspects: Sequence[Suspect],
    copies: Copies,
    now: datetime,
) -> pa.Table:
    batch = values.batch
    _durations_from_instants(values)
    counts = {name: values.number(name) for name in TOKENS}
    unreported = (counts["input_tokens"] == 0) & (counts["output_tokens"] == 0)
    values.forget(unreported, *TOKENS)
    _settle_tokens(values)
    outcome, status = read_outcomes(values, plan)
    ok = mask(pc.equal(outcome, Outcome.OK.value))
    _check_order(values, ok)
    started_at, ended_at = _place(values, now)
    undeclared = ~batch.bad & mask(values.text("outcome").is_null())
    doubts = [(each, undeclared & _ok_but_for(each, ok, values, plan)) for each in suspects]
    refuse_doubtful(doubts, plan, batch)
    if batch.bad.all():
        return SPAN_SCHEMA.empty_table()
    columns = {name: texts for name, texts in values.texts.items() if name in SPAN_SCHEMA.names}
    for name, numbers in values.numbers.items():
        column = f"{name}_us" if kind_of(name) is ColumnKind.DURATION else name
        if column in SPAN_SCHEMA.names:
            columns[column] = _arrow(numbers, batch, "double" if name == "cost" else "int64")
    source = batch.findings.columns.get("ttft_ms") or batch.findings.columns.get("first_token_at")
    count = len(batch)
    columns |= {
        "ended_at": _arrow(ended_at, batch),
        "trace_id": pa.repeat(bytes(16), count),
        "span_id": pa.repeat(bytes(8), count),
        "request_id": _cut(values.texts.get("request_id", values.text("id"))),
        "response_id": _cut(values.text("response_id")),
        "role": pa.repeat(Role.CALL.value, count),
        "layer": values.text("layer").fill_null(layout.layer.value),
        "outcome": outcome,
        "status": _arrow(status, batch),
        "stages_us": _stages(values),
        "dialect": pa.repeat("file" if layout is PLAIN else layout.name, count),
        "ttft_source": pc.if_else(np.isnan(values.number("ttft")), "", (source or "")[:MAX_LABEL_CHARS]),
    }
    good = pa.array(~batch.bad)
    ids = values.text("id").filter(good)
    spans = conform(pa.table(columns).filter(good))
    started_ms = _arrow(np.round(started_at / 1000), batch).filter(good)
    # The frozen hash dates from before 0 tokens could mean "not reported", and before `unknown`.
    hashed = {name: _arrow(count, batch) for name, count in counts.items()}
    hashed["outcome"] = pc.if_else(pc.equal(outcome, Outcome.UNKNOWN.value), Outcome.OK.value, outcome)
    keys = row_keys(conform(pa.table(columns | hashed).filter(good)), ids, started_ms)
    spans = spans.set_column(SPAN_SCHEMA.get_field_index("trace_id"), SPAN_SCHEMA.field("trace_id"), keys)
    timed = ~(np.isnan(started_at) & np.isnan(values.number("e2e")))[~batch.bad]
    copied = copies.to_leave_out(
        batch.cells.filter(good), [ids, values.text("request_id").filter(good)], timed
    )
    return spans.filter(~copied) if copied.any() else spans


def _ok_but_for(suspect: Suspect, ok: Mask, values: Values, plan: Mapping[str, ColumnSource]) -> Mask:
    """A suspect that is read is believed, unless it alone speaks against a request that got its answer."""
    source = plan.get(suspect.field)
    if not source or suspect.column not in source.columns:
        return ok
    rest = values.without(suspect.field, source.columns.index(suspect.column))
    answered = mask(pc.equal(read_outcomes(rest, plan)[0], Outcome.OK.value)) & (
        rest.number("output_tokens") > 0
    )
    # With no word of success beside it, a logged error is the likely end of a stream that broke.
    if suspect.field == "level":
        answered &= said_to_succeed(rest) | ~values.batch.matches(suspect.column, ERROR_LEVELS)
    return answered


def _settle_tokens(values: Values) -> None:
    """As for spans: input includes the cache, and output includes reasoning."""
    offered, made, total = (values.number(f"{name}_tokens") for name in ("input", "output", "total"))
    cache, reasoning = (np.nan_to_num(values.number(f"{name}_tokens")) for name in ("cached", "reasoning"))
    cache_outside, reasoning_outside = outside_counts(total - offered - made, cache, reasoning)
    offered = first_known(offered, np.where(expects_tokens(values) | (total == 0), np.nan, total))
    values.numbers["input_tokens"] = offered + cache * cache_outside
    made = made + reasoning * (reasoning_outside | (reasoning > made))
    values.numbers["output_tokens"] = np.minimum(made, MAX_TOKENS)


def _cut(ids: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(ids, 0, MAX_LABEL_CHARS)


def _arrow(numbers: Numbers, batch: RowBatch, kind: str = "int64") -> pa.Array:
    return pa.array(numbers, mask=np.isnan(numbers) | batch.bad).cast(kind)


def _durations_from_instants(values: Values) -> None:
    batch = values.batch
    for duration, instant in (("e2e", "ended_at"), ("ttft", "first_token_at")):
        elapsed = values.number(instant) - values.number("started_at")
        column = batch.findings.columns.get(instant, "")
        batch.reject_cells(elapsed < 0, column, "which is before the request's start")
        batch.reject_cells(elapsed > duration_us(MAX_DURATION), column, "too long after the start to be true")
        values.numbers[duration] = first_known(values.number(duration), elapsed)


def _check_order(values: Values, ok: Mask) -> None:
    batch = values.batch
    queue_wait, ttft, e2e = (values.number(name) for name in ("queue_wait", "ttft", "e2e"))
    late = ttft > e2e + _ROUNDING_US
    batch.reject(
        late & ok,
        lambda row: (
            f"its TTFT, {ttft[row] / 1000:,.10g} ms, is longer than the whole request, "
            f"{e2e[row] / 1000:,.10g} ms. Are the units right?"
        ),
    )
    values.forget(late, "ttft")
    cached, offered = values.number("cached_tokens"), values.number("input_tokens")
    batch.reject(
        cached > offered,
        lambda row: (
            f"it has {cached[row]:,.0f} cached tokens but {offered[row]:,.0f} input tokens, "
            "which must include them"
        ),
    )
    batch.note(
        ok & (queue_wait > first_known(ttft, e2e) + _ROUNDING_US),
        "{rows} had a queue wait longer than the TTFT or the whole time, both of which should include it.",
    )
    batch.note(ok & (ttft == 0), "{rows} had a TTFT of 0, which counts. Leave an unmeasured one empty.")


def _place(values: Values, now: datetime) -> tuple[Numbers, Numbers]:
    """When each request started and ended. In a file with no times the start is unknown, and the end 0."""
    batch = values.batch
    started_at, ended_at = (values.number(name) for name in _TIMES)
    lasted = np.nan_to_num(first_known(*(values.number(name) for name in ("e2e", "ttft", "queue_wait"))))
    ended_at = first_known(ended_at, started_at + lasted)
    if not batch.findings.timed:
        batch.reject(~np.isnan(ended_at), lambda _: "it has a time, and the rows before it have none")
        return started_at, np.zeros(len(batch))
    column = batch.findings.columns.get("ended_at") or batch.findings.columns["started_at"]
    batch.reject_cells(np.isnan(ended_at), column, "so the request has no time")
    batch.reject_cells(ended_at < epoch_us(EARLIEST_END), column, f"which is before {EARLIEST_END.year}")
    batch.reject_cells(
        ended_at > epoch_us(now + MAX_CLOCK_AHEAD), column, "so the request ends in the future"
    )
    return first_known(started_at, ended_at - lasted), ended_at


def _stages(values: Values) -> pa.Array:
    names = [name for name in values.numbers if name.startswith(STAGE)]
    if len(names) > MAX_STAGES:
        raise BadInput(f"{len(names)} columns are stages, and a request holds at most {MAX_STAGES}")
    grid = np.array([values.numbers[name] for name in names]).reshape(len(names), len(values.batch)).T
    known = ~np.isnan(grid)
    offsets = np.concatenate([[0], known.sum(axis=1).cumsum()])
    keys = pa.array([name.removeprefix(STAGE)[:MAX_LABEL_CHARS] for name in names], pa.string())
    items = pa.array(grid[known].astype(np.int64))
    return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys.take(np.nonzero(known)[1]), items)
