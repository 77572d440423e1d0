"""Works out which span lies inside which, by parent ids and by response ids."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sla.relations import Relation
from sla.request import Layer, Outcome, Role
from sla.spans import MAX_CLOCK_SKEW, NO_PARENT
from sla.time import duration_us

# A row of SPAN_SCHEMA, with `ended_at` in microseconds, and its `position` in the table.
Row = dict[str, Any]
# Source, trace id and span id.
SpanKey = tuple[str, bytes, bytes]

_DEPTH_OF_LAYER = {layer: depth for depth, layer in enumerate(map(str, Layer))}
_SKEW_US = duration_us(MAX_CLOCK_SKEW)
# A response id that more spans share is a constant, as mock servers send, and identifies nothing.
_MAX_SHARING_AN_ID = 256
_MAX_ANCESTORS = 1000


@dataclass(eq=False)
class Node:
    """A call or an envelope."""

    row: Row
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)
    # The context spans between it and its parent, nearest first, and the detail spans inside it.
    contexts: list[Row] = field(default_factory=list)
    details: list[Row] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return _DEPTH_OF_LAYER.get(self.row["layer"], 0)

    def adopt(self, child: "Node") -> None:
        if child.parent:
            child.parent.children.remove(child)
        child.parent = self
        self.children.append(child)

    def subtree(self) -> list["Node"]:
        """Itself and all inside it, each parent before its children."""
        nodes = [self]
        for node in nodes:
            nodes.extend(node.children)
        return nodes

    def lies_inside(self, other: "Node") -> bool:
        node: Node | None = self
        while node and node is not other:
            node = node.parent
        return node is other


def started_us(row: Row) -> int:
    return int(row["ended_at"] - (row["e2e_us"] or 0))


def span_key(row: Row) -> SpanKey:
    return row["source"], row["trace_id"], row["span_id"]


def build_trees(rows: Sequence[Row], links: Iterable[Row]) -> list[Node]:
    """The outermost calls and envelopes."""
    parent_ids = {span_key(row): row["parent_id"] for row in (*links, *rows)}
    contexts = {span_key(row): row for row in rows if row["role"] == Role.CONTEXT}
    nodes = [Node(row) for row in rows if row["role"] in (Role.CALL, Role.ENVELOPE)]
    by_key = {span_key(node.row): node for node in nodes}
    for node in nodes:
        for key in _ancestors(node.row, parent_ids):
            if outer := by_key.get(key):
                if not outer.lies_inside(node):
                    outer.adopt(node)
                break
            if key in contexts:
                node.contexts.append(contexts[key])
    for row in rows:
        if row["role"] == Role.DETAIL:
            owner = next((by_key[key] for key in _ancestors(row, parent_ids) if key in by_key), None)
            if owner:
                owner.details.append(row)
    nodes += [answer for node in nodes for answer in _promote_answers(node)]
    _link_by_response_id(nodes)
    return [node for node in nodes if node.parent is None]


def _ancestors(row: Row, parent_ids: Mapping[SpanKey, bytes]) -> Iterator[SpanKey]:
    parent_id = row["parent_id"]
    for _ in range(_MAX_ANCESTORS):
        if parent_id == NO_PARENT:
            return
        key = (row["source"], row["trace_id"], parent_id)
        yield key
        parent_id = parent_ids.get(key, NO_PARENT)


def _promote_answers(node: Node) -> list[Node]:
    """Takes as calls the traces of those that a shared span no longer shows."""
    answers = [detail for detail in node.details if Relation.ANSWER in detail["notes"]]
    node.details = [detail for detail in node.details if Relation.ANSWER not in detail["notes"]]
    shown = 1 if node.row["outcome"] == Outcome.OK else 0
    if Relation.SHARED_SPAN not in node.row["notes"] or len(answers) <= shown:
        return []
    promoted = [Node(answer | {"layer": node.row["layer"]}) for answer in answers]
    for answer in promoted:
        node.adopt(answer)
    return promoted


def _link_by_response_id(nodes: Sequence[Node]) -> None:
    """Hangs what one layer saw of a request under what the next layer out saw of it."""
    sharing = defaultdict(list)
    for node in nodes:
        if node.row["response_id"]:
            sharing[node.row["source"], node.row["response_id"]].append(node)
    for group in sharing.values():
        if len(group) > _MAX_SHARING_AN_ID:
            continue
        for node in group:
            top = _top_of_layer(node)
            candidates = [outer for outer in group if _may_hold(outer, top)]
            if candidates and _answers_once(top):
                min(candidates, key=partial(_distance, top)).adopt(top)


def _top_of_layer(node: Node) -> Node:
    while node.parent and node.parent.depth == node.depth:
        node = node.parent
    return node


def _answers_once(top: Node) -> bool:
    answers = {node.row["response_id"] for node in top.subtree() if node.row["outcome"] == Outcome.OK}
    return len(answers - {""}) <= 1


def _may_hold(outer: Node, inner: Node) -> bool:
    # A gateway that passes `traceparent` on unchanged leaves the engine's span under the client's.
    nearer_than_parent = inner.parent is None or outer.depth > inner.parent.depth
    return (
        outer.depth < inner.depth
        and nearer_than_parent
        and started_us(inner.row) - _SKEW_US <= outer.row["ended_at"]
        and started_us(outer.row) - _SKEW_US <= inner.row["ended_at"]
        and not outer.lies_inside(inner)
    )


def _distance(inner: Node, outer: Node) -> tuple[int, bool, int]:
    """Prefers the next layer out, in it a span with nothing inside yet, and then the nearest in time."""
    return -outer.depth, bool(outer.children), abs(outer.row["ended_at"] - inner.row["ended_at"])
