"""From decoded exports to the rows that are stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

import numpy as np
import pyarrow as pa

from collector.dialects import DIALECTS
from collector.dialects.dialect import Dialect
from collector.dialects.genai import CONVENTIONS, expects_tokens
from collector.dialects.sdk import TAILMARK
from collector.dialects.steps import HTTP, read_failed_exchange
from collector.mapping.checks import check, span_durations_us
from collector.mapping.failure import note_failures
from collector.mapping.fill import fill_gaps
from collector.mapping.identity import Refusal, find_faults, identity_columns, refusal
from collector.mapping.notes import Note
from collector.mapping.outcome import fail, judge, note_possible_results
from collector.mapping.read import read_fields
from collector.mapping.rows import Rows
from collector.mapping.settings import MappingSettings
from collector.mapping.stated import Stated
from collector.mapping.table import columns_of
from collector.mapping.tokens import clear_unreported, settle_tokens
from collector.otlp.decode import Export
from collector.otlp.spans import Batch, Spans
from collector.otlp.values import Places
from core.fields import DIMENSIONS
from core.request import Layer, Outcome, Role
from core.spans import LINK_SCHEMA, SPAN_SCHEMA, conform

__all__ = ["Mapped", "Refusal", "map_exports"]

_NO_SPANS = SPAN_SCHEMA.empty_table()
_NO_LINKS = LINK_SCHEMA.empty_table()


@dataclass(frozen=True)
class Mapped:
    spans: pa.Table
    # The spans that have no role.
    links: pa.Table
    # One for each export.
    refusals: list[Refusal]


def map_exports(exports: Sequence[Export], settings: MappingSettings, now: datetime) -> Mapped:
    """A span's row depends on that span alone, never on what else came with it. Rows keep their order."""
    counts = [export.span_count for export in exports]
    if not sum(counts):
        return Mapped(_NO_SPANS, _NO_LINKS, [Refusal(0, "")] * len(exports))
    batch = Batch(exports)
    faults = find_faults(batch, now)
    placed = Spans(batch, np.flatnonzero(~np.logical_or.reduce(list(faults.values()))))
    stated = Stated(batch, settings)
    groups = list(_recognise(placed, stated))
    has_role = np.zeros(len(batch), bool)
    for _, _, spans in groups:
        has_role[spans.rows] = True
    return Mapped(
        fill_gaps(_span_table(Spans(batch, np.flatnonzero(has_role)), groups, stated), settings),
        _link_table(placed[~has_role[placed.rows]]),
        [
            refusal(batch, faults, first, count)
            for first, count in zip(accumulate([0, *counts]), counts, strict=False)
        ],
    )


Group = tuple[Dialect, Role, Spans]


def _recognise(spans: Spans, stated: Stated) -> Iterator[Group]:
    claims = [(dialect, dialect.roles) for dialect in DIALECTS]
    for dialect, roles in (*claims, (TAILMARK, stated.roles), (HTTP, HTTP.roles)):
        if not len(spans):
            return
        free = np.ones(len(spans), bool)
        for role, claimed in roles(spans).items():
            if not claimed.any():
                continue
            if role in (Role.DETAIL, Role.TOOL):
                claimed = claimed & ~stated.marks_request(spans)
            if (claimed := claimed & free).any():
                if role:
                    yield dialect, role, spans[claimed]
                free &= ~claimed
        spans = spans[free]


def _span_table(spans: Spans, groups: list[Group], stated: Stated) -> pa.Table:
    if not groups:
        return _NO_SPANS
    if len(groups) == 1:
        rows = _read(*groups[0], stated)
    else:
        rows = Rows(len(spans))
        for dialect, role, members in groups:
            places: Places = np.searchsorted(spans.rows, members.rows)
            rows.scatter(_read(dialect, role, members, stated), places)
    return conform(pa.table(identity_columns(spans) | columns_of(rows)))


def _read(dialect: Dialect, role: Role, spans: Spans, stated: Stated) -> Rows:
    said = stated.read(spans)
    rows = Rows(len(spans))
    rows.notes, rows.stages = said.notes, said.stages
    rows.overlay(said)
    rows.fill("e2e_us", span_durations_us(spans))
    if role is Role.DETAIL:
        dialect.refine_detail(spans, rows)
        read_failed_exchange(spans, rows)
    elif role is Role.CONTEXT:
        read_fields(spans, {name: CONVENTIONS[name] for name in DIMENSIONS if name in CONVENTIONS}, rows)
    elif role is not Role.TOOL:
        read_fields(spans, CONVENTIONS, rows)
        read_fields(spans, dialect.attributes, rows)
    for sources in (stated.sources, CONVENTIONS):
        read_fields(spans, sources, rows, on_resource=True)
    if role in (Role.CALL, Role.ENVELOPE):
        if "cache" in said.columns:
            # It says what zero tokens mean.
            rows.put("cache", said["cache"], said.has("cache"))
        _settle(dialect, spans, rows)
        note_failures(spans, rows)
    rows.overlay(said)
    if role in (Role.CALL, Role.ENVELOPE):
        if "input_tokens" in said.columns:
            clear_unreported(rows)
        # A result that the configuration names, and does not translate, may be a failure.
        unread = stated.misstates_outcome(said) & ~said.has("outcome")
        if unread.any():
            rows.put("outcome", str(Outcome.UNKNOWN), unread & rows.equals("outcome", Outcome.OK))
        note_possible_results(spans, rows)
    rows.fill("layer", str(dialect.layer))
    rows.fill("role", str(role))
    rows.fill("dialect", TAILMARK.name, said.has("outcome"))
    rows.fill("dialect", dialect.name)
    check(spans, rows)
    return rows


def _settle(dialect: Dialect, spans: Spans, rows: Rows) -> None:
    dialect.prepare(spans, rows)
    if (only_total := rows.has("total_tokens") & ~rows.has("input_tokens")).any():
        # With no output, the total is all input.
        rows.put("input_tokens", rows["total_tokens"], only_total & ~expects_tokens(spans))
    settle_tokens(rows)
    judge(spans, rows, expects_tokens)
    dialect.refine(spans, rows)
    if (misstated := rows.notes.get(f"{Note.UNREADABLE}:tailmark.outcome")) is not None:
        # The sender had something to say about the outcome, so its silence elsewhere is no sign of success.
        fail(rows, Outcome.INCOMPLETE, misstated)
    rows.clear("ttft_us", where=rows.equals("output_tokens", 0))
    rows.fill(
        "reasoning_streamed", "true", rows.has("reasoning_tokens") & rows.equals("provider", "deepseek")
    )
    for key in filter(spans.entries, ("gen_ai.request.choice.count", "gen_ai.request.n")):
        rows.fill("several_choices", "true", spans.matches(key, r"^([2-9]|\d\d)"))
    if dialect.layer is Layer.ENGINE:
        # An engine's first token is the first that it made, whatever its kind.
        rows.fill("reasoning_streamed", "true", rows.has("ttft_us"))


def _link_table(spans: Spans) -> pa.Table:
    if not len(spans):
        return _NO_LINKS
    rows = Rows(len(spans))
    rows.fill("e2e_us", span_durations_us(spans))
    return conform(pa.table(identity_columns(spans) | columns_of(rows)), LINK_SCHEMA)
