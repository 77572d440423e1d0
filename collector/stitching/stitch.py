"""Decides how many requests a tree of spans holds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from collector.otlp.values import Mask, Places
from collector.relations import LONGEST_PAUSE_BEFORE_RETRY, Relation
from collector.stitching.asides import answered_by_itself, is_chat, of_another_operation, operations_differ
from collector.stitching.graph import Graph
from collector.stitching.merge import (
    Request,
    handed_down,
    lone_request,
    retried,
    stated,
    without_idle_time,
    wrap,
)
from collector.stitching.pairs import find_pairs, wrap_pairs
from collector.stitching.parts import join_parts
from collector.stitching.steps import is_one_answer, joined_steps, with_asides
from collector.stitching.tree import Node, Row, build_trees, family, started_us
from core.fields import USAGE
from core.request import Layer, Outcome, Role
from core.spans import STITCHED_SCHEMA, conform
from core.time import duration_us

_LONGEST_PAUSE_BEFORE_RETRY_US = duration_us(LONGEST_PAUSE_BEFORE_RETRY)
_OVERLAP_BEFORE_RETRY_US = 100_000
# Calls that a server fans out start closer together than a client's timeout and back-off allow.
_SHORTEST_WAIT_BEFORE_RESEND_US = 250_000
_SDK_SCOPE = "tailmark_sdk"

# Applies the defaults and the configured rules.
Fill = Callable[[pa.Table], pa.Table]


def stitch(graph: Graph, members: Mask, fill: Fill) -> pa.Table:
    """Gives each member of some whole groups its row of STITCHED_SCHEMA. Those `counted` are the requests."""
    outer, inner = find_pairs(graph, members)
    sizes = np.bincount(graph.group[members], minlength=len(members))
    lone = members & graph.is_node & ~graph.has_context & (sizes[graph.group] == 1)
    rest = members & ~lone
    rest[outer] = rest[inner] = False
    parts = [_as_observed(graph, np.flatnonzero(lone), counted=True, changed=False)]
    if len(outer):
        pairs = wrap_pairs(graph.spans.take(outer), graph.spans.take(inner))
        parts.append(fill(_marked(pairs, outer, counted=True, changed=True)))
        parts.append(_as_observed(graph, inner, counted=False, changed=True))
    if rest.any():
        parts.append(stitch_by_row(graph, rest, fill))
    return pa.concat_tables(parts)


def stitch_by_row(graph: Graph, members: Mask, fill: Fill) -> pa.Table:
    """The rules for every shape. `stitch` gives the same, faster for the common ones."""
    roots = build_trees(graph, np.flatnonzero(members))
    merged, untouched = [], []
    requests = _fold_retries(join_parts([each for root in roots for each in _resolve(root)]))
    for request in map(without_idle_time, requests):
        if _differs(request):
            merged.append(request)
        else:
            untouched.append(request.head.row["place"])
    others = members.copy()
    others[[*untouched, *(request.head.row["place"] for request in merged)]] = False
    return pa.concat_tables(
        [
            fill(_merged_table(merged)),
            _as_observed(graph, np.array(untouched, np.intp), counted=True, changed=False),
            _as_observed(graph, np.flatnonzero(others & graph.is_node), counted=False, changed=True),
            _as_observed(graph, np.flatnonzero(others & ~graph.is_node), counted=False, changed=False),
        ]
    )


def _resolve(root: Node) -> list[Request]:
    resolved: dict[Node, list[Request]] = {}
    for node in reversed(root.subtree()):
        inside = [request for child in node.children for request in resolved.pop(child)]
        outer, is_call = lone_request(node), node.row["role"] == Role.CALL
        own = [each for each in inside if not (is_call and each.in_tool)]
        requests = _requests_within(outer, join_parts(own))
        if any(context["role"] == Role.TOOL for context in node.contexts):
            requests = [replace(each, in_tool=True) for each in requests]
        resolved[node] = requests + [handed_down(outer, each) for each in inside if is_call and each.in_tool]
    return resolved[root]


def _requests_within(outer: Request, inside: list[Request]) -> list[Request]:
    if not inside:
        return [outer]
    inside.sort(key=lambda request: started_us(request.values))
    own, asides = _set_aside(outer, inside)
    requests = _requests_of(outer, own)
    if not asides:
        return requests
    if own and len(requests) == 1 and is_one_answer(outer, requests):
        return [with_asides(outer, requests[0], asides)]
    if own and outer.failed and any(each.failed for each in asides) and not any(each.failed for each in own):
        # The failure that the caller saw is counted with the call that had it.
        requests = [handed_down(outer, each) for each in own]
    return requests + [replace(handed_down(outer, each), aside=True) for each in asides]


def _set_aside(outer: Request, inside: list[Request]) -> tuple[list[Request], list[Request]]:
    """The calls that may be the span's attempts or views of it, and the others."""
    if Relation.ONE_REQUEST in outer.values["notes"]:
        return inside, []
    chats = [each.values for each in inside if is_chat(each.values) and not each.aside]
    apart = {
        each.head for each in inside if each.aside or of_another_operation(outer.values, each.values, chats)
    }
    answers = [each for each in inside if each.head not in apart and not each.failed]
    if answered_by_itself(outer.values, [each.values for each in answers]):
        apart |= {each.head for each in answers}
    return [each for each in inside if each.head not in apart], [
        each for each in inside if each.head in apart
    ]


def _requests_of(outer: Request, inside: list[Request]) -> list[Request]:
    """`inside` is in order of the starts."""
    if not inside:
        return [outer]
    answers = [request for request in inside if not request.failed]
    if final := _final_attempt(outer, inside, answers):
        return [wrap(outer, inside, final)]
    if Relation.STEPS in outer.values["notes"] and (whole := joined_steps(outer, inside)):
        return [whole]
    requests = [handed_down(outer, request) for request in _fold_retries(inside)]
    if outer.failed and len(answers) == len(inside):
        # No call shows the failure that its caller saw. The calls already hold the tokens.
        spent = dict.fromkeys(USAGE)
        requests.append(replace(outer, values=outer.values | spent))
    return requests


def _final_attempt(outer: Request, inside: list[Request], answers: list[Request]) -> Request | None:
    """The call that gave the request its answer, or None if the calls are several requests."""
    if Relation.ONE_REQUEST in outer.values["notes"]:
        return max(answers or inside, key=_ended_us)
    hedged = any(request.values["hedged"] for request in (outer, *inside))
    if not hedged and _is_batch(outer, inside):
        return None
    if not answers:
        return max(inside, key=_ended_us)
    if not hedged and _was_sent_again(outer, inside, answers):
        return inside[-1]
    first_answer = min(answers, key=_ended_us)
    if started_us(inside[-1].values) >= _ended_us(first_answer) and inside[-1] is not first_answer:
        return None
    return first_answer if hedged or len(answers) == 1 else None


def _was_sent_again(outer: Request, inside: list[Request], answers: list[Request]) -> bool:
    """Whether a client's call gave up on its prompt and sent it again, while a server finished it unheard."""
    values, last = outer.values, inside[-1].values
    return (
        (values["role"], values["layer"]) == (Role.CALL, Layer.CLIENT)
        and all(each.values["layer"] != Layer.CLIENT for each in inside)
        and len({each.values["input_tokens"] for each in (*answers, inside[-1])} - {None}) == 1
        and all(each.values["input_tokens"] for each in answers)
        and values["output_tokens"] in (None, 0, last["output_tokens"])
        and all(
            started_us(later.values) - started_us(earlier.values) >= _SHORTEST_WAIT_BEFORE_RESEND_US
            for earlier, later in pairwise(inside)
        )
    )


def _is_batch(outer: Request, inside: list[Request]) -> bool:
    """Whether an application ran calls side by side. A server's span is one request, whatever it tries."""
    values = outer.values
    is_marked = Relation.STEPS in values["notes"] and values["ttft_us"] is not None
    if values["layer"] != Layer.CLIENT or is_marked:
        return False
    calls = [
        each
        for each in inside
        # The loser of a hedge is cancelled, and a server may work on at what a call has since sent again.
        if each.values["outcome"] != Outcome.CANCELLED
        and (values["role"] != Role.CALL or each.values["layer"] == Layer.CLIENT)
    ]
    return any(_overlap(earlier, later) for earlier, later in pairwise(calls))


def _overlap(earlier: Request, later: Request) -> bool:
    """Instrumentation may close a failed call's span just after its retry began. Our own never does."""
    shared_us = _ended_us(earlier) - started_us(later.values)
    if earlier.values["scope"] == later.values["scope"] == _SDK_SCOPE:
        return shared_us > 0
    return shared_us > min(_OVERLAP_BEFORE_RETRY_US, (earlier.values["e2e_us"] or 0) // 2)


def _fold_retries(requests: list[Request]) -> list[Request]:
    chains: list[list[Request]] = []
    latest: dict[object, list[Request]] = {}
    for request in sorted(requests, key=lambda request: started_us(request.values)):
        siblings = (family(request.head.row), request.head.row["dialect"])
        chain = latest.get(siblings)
        if chain and siblings[0] and _is_retry(chain[-1], request):
            chain.append(request)
        else:
            chains.append([request])
            latest[siblings] = chains[-1]
    return [retried(chain) if len(chain) > 1 else chain[0] for chain in chains]


def _is_retry(failed: Request, following: Request) -> bool:
    pause_us = started_us(following.values) - _ended_us(failed)
    return (
        Relation.RETRIED_BESIDE in failed.head.row["notes"]
        and failed.values["outcome"] not in (Outcome.OK, Outcome.UNKNOWN, Outcome.CANCELLED)
        and pause_us <= _LONGEST_PAUSE_BEFORE_RETRY_US
        and not (_overlap(failed, following) or operations_differ(failed.values, following.values))
    )


def _ended_us(request: Request) -> int:
    return int(request.values["ended_at"])


def _differs(request: Request) -> bool:
    row = request.head.row
    return bool(
        request.attempts
        or request.inner_layers
        or row["role"] == Role.DETAIL
        or request.values != stated(row)
    )


def _merged_table(requests: Sequence[Request]) -> pa.Table:
    rows = [
        request.values
        | {
            "role": request.head.row["role"],
            "place": request.head.row["place"],
            "counted": True,
            "changed": True,
            "inner_layers": sorted(request.inner_layers),
            "attempts": _attempt_rows(request),
        }
        for request in requests
    ]
    return pa.Table.from_pylist(rows, schema=STITCHED_SCHEMA)


def _attempt_rows(request: Request) -> list[Row]:
    start_us = started_us(request.values)
    return [vars(each) | {"offset_us": max(0, each.started_us - start_us)} for each in request.attempts]


def _as_observed(graph: Graph, places: Places, **flags: bool) -> pa.Table:
    return _marked(graph.spans.take(places), places, **flags)


def _marked(rows: pa.Table, places: Places, **flags: bool) -> pa.Table:
    for name, flag in flags.items():
        rows = rows.append_column(name, pa.repeat(flag, len(places)))
    return conform(rows.append_column("place", pa.array(places, pa.int64())), STITCHED_SCHEMA)
