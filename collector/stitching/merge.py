"""Which span is believed about what, when several describe one request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from collector.mapping.notes import Note
from collector.relations import OVERHANG_US, Relation
from collector.stitching.tree import Node, Row, started_us
from core.fields import INHERITED, Believed, columns_believed
from core.outcomes import outcome_of_status
from core.request import CACHED_ANSWERS, GATEWAY_SERVICE, Outcome, Role
from core.spans import MAX_STAGES, SPAN_SCHEMA, blank

_BLANKS = {column.name: blank(column) for column in SPAN_SCHEMA}
OUTER_FIRST = columns_believed(Believed.OUTER, Believed.EITHER)
TRUE_IF_EITHER = columns_believed(Believed.EITHER)
INNER_FIRST = columns_believed(Believed.INNER)
_ATTEMPT_FACTS = ("model", "provider", "replica", "outcome", "status", "e2e_us")
# Requests that never reached the inner layer must share an endpoint with those that did.
OUTER_FIRST_ACROSS_LAYERS = tuple(name for name in OUTER_FIRST if name != "endpoint")
_MAX_ATTEMPTS = 32
# A call raises an HTTP error as soon as it has read the body.
_LONGEST_WAIT_AFTER_ERROR_US = 1_000_000
CLOCK_SKEW_NOTE = "clock_skew_between_layers"


@dataclass(frozen=True)
class Attempt:
    model: str
    provider: str
    replica: str
    outcome: str
    status: int | None
    started_us: int
    e2e_us: int | None


@dataclass(frozen=True)
class Request:
    # The span whose row the request takes.
    head: Node
    # What its spans stated. Defaults and configured rules are applied once, when all is merged.
    values: Row
    inner_layers: frozenset[str] = frozenset()
    # Empty when the request was its own only attempt.
    attempts: Sequence[Attempt] = ()
    # From when to when it was open with no model at work, in microseconds.
    idle_us: Sequence[tuple[int, int]] = ()
    # A tool made it, so it is no attempt of the call that the tool ran in.
    in_tool: bool = False
    # Another request made it on the side, so it is no attempt of any span around that one either.
    aside: bool = False

    @property
    def ok(self) -> bool:
        return bool(self.values["outcome"] == Outcome.OK)

    @property
    def failed(self) -> bool:
        return self.values["outcome"] not in (Outcome.OK, Outcome.UNKNOWN)

    def all_attempts(self) -> Sequence[Attempt]:
        facts = {name: self.values[name] for name in _ATTEMPT_FACTS}
        return self.attempts or [Attempt(started_us=started_us(self.values), **facts)]


def stated(row: Row) -> Row:
    return row | {name: _BLANKS[name] for name in (*row["derived"], "derived") if name in _BLANKS}


def lone_request(node: Node) -> Request:
    """The span with what its contexts hand down and its details hand up."""
    values = stated(node.row)
    for context in node.contexts:
        _fill(values, stated(context), INHERITED)
    waits_us = [detail["queue_wait_us"] for detail in node.details if detail["queue_wait_us"] is not None]
    if waits_us and values["queue_wait_us"] is None:
        values["queue_wait_us"] = sum(waits_us)
    for detail in node.details:
        _fill(values, detail, ("ttft_us", "ttft_source"))
        values["stages_us"] = _joined_stages(values, detail)
    if Relation.TTFT_AFTER_HEADERS in values["notes"]:
        _add_wait_for_headers(values, node.details)
    if Relation.STARTS_AT_HEADERS in values["notes"]:
        _start_at_request(values, node.details)
    _take_http_failure(values, node.details)
    return Request(node, values, idle_us=[(started_us(tool), tool["ended_at"]) for tool in node.tools])


def wrap(outer: Request, tries: Sequence[Request], final: Request) -> Request:
    """One request from an outer span and the attempts inside it, of which `final` gave the answer."""
    inner = final.values
    same_layer = inner["layer"] == outer.values["layer"]
    values = dict(outer.values)
    _fill(values, tries[0].values, ["model"])
    _fill(values, inner, OUTER_FIRST if same_layer else OUTER_FIRST_ACROSS_LAYERS)
    if outer.values["cache"] in CACHED_ANSWERS and final.failed:
        # A cache stood in for the attempts, so their backend did not answer.
        values |= {name: outer.values[name] for name in ("replica", "pool")}
    values |= {name: True for name in TRUE_IF_EITHER if inner[name]}
    values["stages_us"] = _joined_stages(values, inner)
    values["notes"] = list(dict.fromkeys(values["notes"] + inner["notes"]))
    if _inner_knows_better(outer.values, inner):
        values["outcome"], values["status"] = inner["outcome"], inner["status"] or values["status"]
    _take_measurements(values, final)
    attempts = _attempts(values, tries)
    if Relation.SHARED_SPAN in outer.values["notes"] and final.ok and outer.failed:
        # The failure that stayed on the span was only an attempt.
        values["outcome"], values["status"] = Outcome.OK.value, None
        attempts = [replace(outer.all_attempts()[0], e2e_us=None), *final.all_attempts()]
    _name_fallback(values, tries, final)
    layers = {layer for each in tries for layer in (each.values["layer"], *each.inner_layers)}
    idle_us = [*outer.idle_us, *final.idle_us]
    if Relation.OUTLASTS_TOOLS in outer.values["notes"] and same_layer:
        idle_us.append((inner["ended_at"], values["ended_at"]))
    return Request(outer.head, values, frozenset(layers - {values["layer"]}), attempts, idle_us)


def without_idle_time(request: Request) -> Request:
    """A call's times are the model's alone. An envelope's are what its caller waited, tools and all."""
    values = request.values
    if not request.idle_us or request.head.row["role"] != Role.CALL or values["dialect"] == "tailmark":
        return request

    def busy_us(elapsed_us: int) -> int:
        at_us, until_us = started_us(values), started_us(values) + elapsed_us
        for from_us, to_us in sorted(request.idle_us):
            elapsed_us -= max(0, min(to_us, until_us) - max(from_us, at_us))
            at_us = max(at_us, to_us)
        return elapsed_us

    shorter = {name: busy_us(values[name]) for name in ("ttft_us", "e2e_us") if values[name] is not None}
    return replace(request, values=values | shorter)


def retried(tries: Sequence[Request]) -> Request:
    """One request from attempts that follow each other, with no span around them."""
    first, final = tries[0], tries[-1]
    whole = final.values | {"role": Role.ENVELOPE, "model": first.values["model"], "ttft_us": None}
    whole["e2e_us"] = final.values["ended_at"] - started_us(first.values)
    return wrap(Request(final.head, whole), tries, final)


def handed_down(outer: Request, inner: Request) -> Request:
    """One of several requests inside a span that is therefore not a request itself."""
    values = dict(inner.values)
    if values["layer"] != outer.values["layer"]:
        values |= {name: outer.values[name] for name in ("layer", "service", "endpoint")}
    _fill(values, outer.values, INHERITED)
    layers = (inner.inner_layers | {inner.values["layer"]}) - {values["layer"]}
    return replace(inner, values=values, inner_layers=layers)


def _fill(values: Row, other: Row, names: Iterable[str]) -> None:
    for name in names:
        if values[name] == _BLANKS[name]:
            values[name] = other[name]


def _joined_stages(outer: Row, inner: Row) -> list[tuple[str, int]]:
    return list((dict(inner["stages_us"]) | dict(outer["stages_us"])).items())[:MAX_STAGES]


def _add_wait_for_headers(values: Row, details: Sequence[Row]) -> None:
    headers_us = [detail["ended_at"] for detail in details if Relation.ENDS_AT_HEADERS in detail["notes"]]
    stages_us = dict(values["stages_us"])
    if headers_us and "after_headers" in stages_us:
        ttft_us = max(headers_us) - started_us(values) + stages_us["after_headers"]
        if 0 <= ttft_us <= (values["e2e_us"] or 0):
            values["ttft_us"], values["ttft_source"] = ttft_us, "gen_ai.server.time_to_first_token"
            values["notes"] = [note for note in values["notes"] if note != Relation.TTFT_AFTER_HEADERS]


def _start_at_request(values: Row, details: Sequence[Row]) -> None:
    if starts_us := [started_us(each) for each in details if Relation.ENDS_AT_HEADERS in each["notes"]]:
        values["e2e_us"] = max(values["ended_at"] - min(starts_us), values["e2e_us"] or 0)
        values["notes"] = [note for note in values["notes"] if note != Relation.STARTS_AT_HEADERS]


def _take_http_failure(values: Row, details: Sequence[Row]) -> None:
    """A call that does not say why it failed takes the status of the HTTP request that it ended with."""
    if values["outcome"] not in (Outcome.ERROR, Outcome.UNKNOWN) or values["status"]:
        return
    failed = [each for each in details if Relation.FAILED_EXCHANGE in each["notes"] and each["status"]]
    last = max(failed, key=lambda each: each["ended_at"], default=None)
    if (
        last
        and values["dialect"] != "tailmark"
        and values["ended_at"] - last["ended_at"] <= _LONGEST_WAIT_AFTER_ERROR_US
    ):
        values["outcome"], values["status"] = outcome_of_status(last["status"]).value, last["status"]
        values["notes"] = [note for note in values["notes"] if note != Note.STATUS_HIDDEN]


def _inner_knows_better(outer: Row, inner: Row) -> bool:
    """The outermost span gives the outcome, except where it cannot have known."""
    if outer["outcome"] == Outcome.UNKNOWN:
        return True
    if {outer["outcome"], inner["outcome"]} == {Outcome.REJECTED, Outcome.THROTTLED}:
        # Only the span nearest to a 429 knows whose limit it was.
        return bool(outer["status"] == 429)
    if inner["outcome"] in (Outcome.OK, Outcome.UNKNOWN):
        return False
    if outer["outcome"] == Outcome.OK and Relation.BARE_OK in outer["notes"]:
        return True
    if outer["dialect"] == "tailmark":
        return False
    same_layer = outer["layer"] == inner["layer"]
    if outer["outcome"] == Outcome.OK:
        same_call = same_layer or outer["response_id"] == inner["response_id"] != ""
        # No time was left for an attempt that sent no span.
        to_the_end = abs(outer["ended_at"] - inner["ended_at"]) <= OVERHANG_US
        if same_call and to_the_end:
            return True
    if same_layer and (outer["outcome"], outer["status"]) == (Outcome.ERROR, None) and inner["status"]:
        return True
    # A server span sees only an HTTP status, which stays 200 when a stream breaks.
    return bool(outer["role"] == Role.ENVELOPE and same_layer)


def _take_measurements(values: Row, final: Request) -> None:
    inner = final.values
    if values["outcome"] == Outcome.OK and final.failed:
        # The answer may have come from an attempt that left no span, so the failure says nothing of it.
        _fill(values, inner, ("queue_wait_us", "input_tokens", "preemptions"))
        return
    own_wait_us = values["queue_wait_us"] if values["service"] == GATEWAY_SERVICE else None
    # The inner span may know only the visible part of the output.
    visible = (values["output_tokens"] or 0) - (values["reasoning_tokens"] or 0)
    kept = "output_tokens" if values["output_tokens"] and inner["output_tokens"] == visible else None
    values |= {name: inner[name] for name in INNER_FIRST if inner[name] is not None and name != kept}
    if own_wait_us and inner["queue_wait_us"] is not None:
        # Others may repeat the engine's wait, but our gateway's queue is known to be another one.
        values["queue_wait_us"] += own_wait_us
    if Relation.ENDED_EARLY in inner["notes"] and values["scope"] == inner["scope"]:
        values |= {name: inner[name] for name in ("e2e_us", "ttft_us", "ttft_source")}
    elif values["ttft_us"] is None and inner["ttft_us"] is not None:
        _take_first_token(values, inner)


def _take_first_token(values: Row, inner: Row) -> None:
    """Counts the inner span's TTFT from the request's start."""
    offset_us = started_us(inner) - started_us(values)
    spare_us = max(0, (values["e2e_us"] or 0) - (inner["e2e_us"] or 0))
    if not -OVERHANG_US <= offset_us <= spare_us + OVERHANG_US:
        # The two clocks disagree. Both spans end with the last token, which places the inner one.
        offset_us = spare_us
        values["notes"] = list(dict.fromkeys([*values["notes"], CLOCK_SKEW_NOTE]))
    ttft_us = max(0, offset_us) + inner["ttft_us"]
    if ttft_us <= (values["e2e_us"] or 0) + OVERHANG_US:
        values["ttft_us"], values["ttft_source"] = min(ttft_us, values["e2e_us"] or 0), inner["ttft_source"]


def _attempts(values: Row, tries: Sequence[Request]) -> Sequence[Attempt]:
    if len(tries) == 1 and values["role"] == Role.CALL:
        return tries[0].attempts
    attempts = [attempt for each in tries for attempt in each.all_attempts()]
    only = attempts[0]
    same_backend = only.model in ("", values["model"]) and only.provider in ("", values["provider"])
    if len(attempts) == 1 and same_backend and only.outcome == values["outcome"]:
        return ()
    return [
        replace(each, model=each.model or values["model"], provider=each.provider or values["provider"])
        for each in attempts[-_MAX_ATTEMPTS:]
    ]


def _name_fallback(values: Row, tries: Sequence[Request], final: Request) -> None:
    """Numbers the backend that answered, when the spans show others failing first and name no tier."""
    if len(tries) == 1:
        return
    backends = list(dict.fromkeys((each.values["model"], each.values["provider"]) for each in tries))
    tier = backends.index((final.values["model"], final.values["provider"]))
    if tier and final.ok and tries[0].failed and not values["fallback_tier"]:
        values["fallback_tier"] = str(tier)
