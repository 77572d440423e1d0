"""Decides how many requests a tree of spans holds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from collector.stitching.merge import (
    Request,
    handed_down,
    lone_request,
    pooled_samples,
    retried,
    stated,
    wrap,
)
from collector.stitching.tree import Node, Row, build_trees, started_us
from sla.cells import cells
from sla.relations import Relation
from sla.request import Layer, Outcome, Role
from sla.spans import NO_PARENT, SPAN_SCHEMA, STITCHED_SCHEMA, conform

_LONGEST_PAUSE_BEFORE_RETRY_US = 10_000_000
_OVERLAP_BEFORE_RETRY_US = 100_000


def stitch(spans: pa.Table, links: pa.Table, fill: Callable[[pa.Table], pa.Table]) -> pa.Table:
    """Gives each call and envelope its row of STITCHED_SCHEMA, whatever the order of the spans.

    The rows that are `counted` are the requests. `fill` applies the defaults and the configured rules.
    """
    spans = spans.select(SPAN_SCHEMA.names).sort_by([(name, "ascending") for name in SPAN_SCHEMA.names[:4]])
    roots = build_trees(_rows(spans), _rows(links))
    requests = {
        request.head: request for request in _fold_siblings([r for root in roots for r in _resolve(root)])
    }
    merged, absorbed, untouched = [], [], []
    for node in (node for root in roots for node in root.subtree()):
        if node not in requests:
            absorbed.append(node)
        elif _differs(requests[node]):
            merged.append(requests[node])
        else:
            untouched.append(node)
    return pa.concat_tables(
        [
            _merged_table(merged, fill),
            _as_observed(spans, absorbed, counted=False, changed=True),
            _as_observed(spans, untouched, counted=True, changed=False),
        ]
    )


def _rows(table: pa.Table) -> list[Row]:
    names = ("position", *table.column_names)
    rows = zip(range(table.num_rows), *map(cells, table.columns), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _resolve(root: Node) -> list[Request]:
    resolved: dict[Node, list[Request]] = {}
    for node in reversed(root.subtree()):
        inside = [request for child in node.children for request in resolved.pop(child)]
        resolved[node] = _requests_of(lone_request(node), _pool_samples(inside))
    return resolved[root]


def _requests_of(outer: Request, inside: list[Request]) -> list[Request]:
    if not inside:
        return [outer]
    inside.sort(key=lambda request: started_us(request.values))
    answers = [request for request in inside if request.ok]
    if final := _final_attempt(outer, inside, answers):
        return [wrap(outer, inside, final)]
    requests = [handed_down(outer, request) for request in _fold_retries(inside)]
    if not outer.ok and len(answers) == len(inside):
        # No call shows the failure that its caller saw. The calls already hold the tokens.
        spent = dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens", "cost"))
        requests.append(replace(outer, values=outer.values | spent))
    return requests


def _final_attempt(outer: Request, inside: list[Request], answers: list[Request]) -> Request | None:
    """The call that gave the request its answer, or None if the calls are several requests."""
    if not answers or Relation.ONE_REQUEST in outer.values["notes"]:
        return max(answers or inside, key=_ended_us)
    first_answer = min(answers, key=_ended_us)
    if started_us(inside[-1].values) >= _ended_us(first_answer) and inside[-1] is not first_answer:
        return None
    hedged = any(request.values["hedged"] for request in (outer, *inside))
    return first_answer if hedged or len(answers) == 1 else None


def _fold_siblings(requests: list[Request]) -> list[Request]:
    return _fold_retries(_pool_samples(requests))


def _pool_samples(requests: list[Request]) -> list[Request]:
    groups: dict[object, list[Request]] = defaultdict(list)
    for request in requests:
        row, parent = request.head.row, request.head.parent
        is_sample = row["layer"] == Layer.ENGINE and row["response_id"] and request.ok
        family = parent or ((row["source"],) if Relation.ONE_OF_SAMPLES in row["notes"] else _family(row))
        groups[(family, row["response_id"]) if is_sample and family else request.head].append(request)
    pooled = []
    for group in groups.values():
        together = len(group) > 1 and _overlap(group)
        pooled += [pooled_samples(sorted(group, key=_ended_us))] if together else group
    return pooled


def _fold_retries(requests: list[Request]) -> list[Request]:
    chains: list[list[Request]] = []
    latest: dict[object, list[Request]] = {}
    for request in sorted(requests, key=lambda request: started_us(request.values)):
        family = (_family(request.head.row), request.head.row["dialect"])
        chain = latest.get(family)
        if chain and family[0] and _is_retry(chain[-1], request):
            chain.append(request)
        else:
            chains.append([request])
            latest[family] = chains[-1]
    return [retried(chain) if len(chain) > 1 else chain[0] for chain in chains]


def _is_retry(failed: Request, following: Request) -> bool:
    pause_us = started_us(following.values) - _ended_us(failed)
    return (
        Relation.RETRIED_BESIDE in failed.head.row["notes"]
        and failed.values["outcome"] not in (Outcome.OK, Outcome.CANCELLED)
        and -_OVERLAP_BEFORE_RETRY_US <= pause_us <= _LONGEST_PAUSE_BEFORE_RETRY_US
    )


def _family(row: Row) -> tuple[str, bytes, bytes] | None:
    """What siblings share."""
    return None if row["parent_id"] == NO_PARENT else (row["source"], row["trace_id"], row["parent_id"])


def _ended_us(request: Request) -> int:
    return int(request.values["ended_at"])


def _overlap(requests: Sequence[Request]) -> bool:
    return max(started_us(request.values) for request in requests) < min(map(_ended_us, requests))


def _differs(request: Request) -> bool:
    row = request.head.row
    return bool(
        request.attempts
        or request.inner_layers
        or row["role"] == Role.DETAIL
        or request.values != stated(row)
    )


def _merged_table(requests: Sequence[Request], fill: Callable[[pa.Table], pa.Table]) -> pa.Table:
    values = [request.values | {"role": request.head.row["role"]} for request in requests]
    filled = fill(pa.Table.from_pylist(values, schema=SPAN_SCHEMA))
    added = {
        "counted": [True] * len(requests),
        "changed": [True] * len(requests),
        "inner_layers": [sorted(request.inner_layers) for request in requests],
        "attempts": [_attempt_rows(request) for request in requests],
    }
    return pa.table(dict(zip(filled.column_names, filled.columns, strict=True)) | added, STITCHED_SCHEMA)


def _attempt_rows(request: Request) -> list[Row]:
    start_us = started_us(request.values)
    return [vars(each) | {"offset_us": max(0, each.started_us - start_us)} for each in request.attempts]


def _as_observed(spans: pa.Table, nodes: Sequence[Node], **flags: bool) -> pa.Table:
    rows = spans.take(pa.array([node.row["position"] for node in nodes], pa.int64()))
    for name, flag in flags.items():
        rows = rows.append_column(name, pa.repeat(flag, len(nodes)))
    return conform(rows, STITCHED_SCHEMA)
