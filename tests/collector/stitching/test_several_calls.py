"""Which calls inside one span are its attempts, and which are other requests."""

import pytest

from collector.stitching.graph import Graph
from collector.stitching.stitch import stitch
from tests.support.traces import Trace, tables

SDK = {"layer": "client", "scope": "tailmark_sdk", "dialect": "tailmark"}
BLOCK = SDK | {"role": "envelope", "notes": ["steps"]}
CHAT = SDK | {"model": "big"}
USED = {"input_tokens": 100, "output_tokens": 20}
EMBEDDING = SDK | {"model": "embedder", "input_tokens": 8, "notes": ["not_chat"]}
GUARD = SDK | {"model": "guard", "input_tokens": 8, "output_tokens": 1}
FAILED = {"outcome": "error"}


def requests(spans, names):
    graph = Graph(*tables(spans))
    rows = stitch(graph, graph.is_member, lambda table: table).to_pylist()
    counted = sorted((row for row in rows if row["counted"]), key=lambda row: row["ended_at"])
    return [tuple(row[name] for name in names.split()) for row in counted]


def within(outer, *calls, names="model outcome input_tokens output_tokens"):
    """`outer` lasts 10 s. Each call is its start, its end and its fields."""
    trace = Trace()
    inner = [trace.span(f"c{n}", *times, "outer", **fields) for n, (*times, fields) in enumerate(calls)]
    return requests([trace.span("outer", 0, 10_000, **outer), *inner], names)


@pytest.mark.parametrize("scope", ["tailmark_sdk", "another"])
@pytest.mark.parametrize(("failures", "answers"), [(10, 2), (10, 1), (10, 0), (3, 1), (2, 0)])
def test_calls_side_by_side_are_a_request_each_however_many_fail(failures, answers, scope):
    outcomes = ["error"] * failures + ["ok"] * answers
    # A pool of four, whose calls take 50 ms.
    calls = [
        (n // 4 * 51, n // 4 * 51 + 50, CHAT | {"outcome": each, "scope": scope})
        for n, each in enumerate(outcomes)
    ]

    found = within(BLOCK | {"outcome": outcomes[-1]}, *calls, names="outcome")

    assert sorted(outcome for (outcome,) in found) == outcomes


@pytest.mark.parametrize(
    ("outer", "first", "layer"),
    [
        (BLOCK, "cancelled", "client"),
        (BLOCK | {"hedged": True}, "error", "client"),
        (BLOCK | {"ttft_ms": 700}, "error", "client"),
        ({"role": "envelope", "layer": "gateway"}, "timeout", "gateway"),
        (CHAT, "error", "engine"),
    ],
)
def test_hedges_and_a_servers_attempts_are_one_request_though_they_overlap(outer, first, layer):
    calls = (0, 900, {"outcome": first, "layer": layer}), (300, 800, {"layer": layer})

    [(outcome, attempts)] = within(outer, *calls, names="outcome attempts")

    assert (outcome, [each["outcome"] for each in attempts]) == ("ok", [first, "ok"])


@pytest.mark.parametrize("first_ends_ms", [5_200, 8_000])
@pytest.mark.parametrize(
    ("outer", "outcome"), [(USED, "ok"), ({}, "ok"), ({"outcome": "timeout"}, "timeout")]
)
def test_an_answer_that_its_caller_gave_up_on_and_asked_for_again_is_an_attempt(
    outer, outcome, first_ends_ms
):
    engine = {"layer": "engine", "input_tokens": 100}
    calls = (0, first_ends_ms, engine | {"output_tokens": 90}), (5_500, 10_000, engine | USED)

    [(*found, attempts)] = within(CHAT | outer, *calls, names="outcome e2e_us output_tokens attempts")

    assert (*found, len(attempts)) == (outcome, 10_000_000, 20, 2)


@pytest.mark.parametrize(
    ("outer", "second_starts_ms", "second_prompt"),
    [(CHAT, 5_500, 140), (CHAT, 10, 100), (CHAT | {"output_tokens": 40}, 5_500, 100), (BLOCK, 5_500, 100)],
)
def test_answers_that_the_caller_may_all_have_read_are_a_request_each(outer, second_starts_ms, second_prompt):
    engine = {"layer": "engine"} | USED
    calls = (0, 5_000, engine), (second_starts_ms, 10_000, engine | {"input_tokens": second_prompt})

    assert within(outer, *calls, names="outcome") == [("ok",), ("ok",)]


def test_a_failure_whose_span_closes_just_after_its_retry_began_is_an_attempt():
    call = {"layer": "client", "scope": "another"}

    assert within(BLOCK, (0, 520, call | FAILED), (500, 900, call), names="outcome") == [("ok",)]


@pytest.mark.parametrize("model", ["embedder", "big"])
def test_an_embedding_is_no_retry_of_a_chat(model):
    found = within(BLOCK | FAILED, (0, 500, CHAT | FAILED), (600, 700, EMBEDDING | {"model": model}))

    assert found == [(model, "ok", 8, None), ("big", "error", None, None)]


def test_an_embedding_is_no_retry_for_dialects_that_retry_beside_the_failure():
    trace = Trace()
    failed = trace.span("a", 0, 500, "app", **CHAT | FAILED, notes=["retried_beside"])

    assert requests([failed, trace.span("b", 510, 600, "app", **EMBEDDING)], "outcome") == [
        ("error",),
        ("ok",),
    ]


def test_an_embedding_is_the_retry_of_an_embedding():
    found = within(BLOCK, (0, 500, EMBEDDING | FAILED), (600, 700, EMBEDDING))

    assert found == [("embedder", "ok", 8, None)]


@pytest.mark.parametrize("at_ms", [0, 2000])
@pytest.mark.parametrize(("of_chat", "of_embedding"), [("incomplete", "ok"), ("ok", "error"), ("ok", "ok")])
def test_an_embedding_adds_only_its_tokens_to_a_streamed_answer(of_chat, of_embedding, at_ms):
    chat = 500, 1500, CHAT | USED | {"outcome": of_chat, "streamed": True, "ttft_ms": 200}
    embedding = at_ms, at_ms + 100, EMBEDDING | {"outcome": of_embedding}

    found = within(
        BLOCK | {"outcome": of_chat}, chat, embedding, names="model outcome input_tokens ttft_us attempts"
    )

    assert found == [("big", of_chat, 108, 700_000, [])]


def test_a_failed_embedding_that_leaves_the_block_is_one_failure():
    found = within(
        BLOCK | FAILED, (0, 500, CHAT | USED), (600, 700, EMBEDDING | FAILED), names="model outcome"
    )

    assert found == [("big", "ok"), ("embedder", "error")]


def test_an_embedding_inside_a_silent_chat_is_no_sign_of_its_answer():
    found = within(CHAT | {"outcome": "unknown"}, (100, 300, EMBEDDING | {"scope": "another"}))

    assert found == [("embedder", "ok", 8, None), ("big", "unknown", None, None)]


@pytest.mark.parametrize("outer", [CHAT, BLOCK | {"model": "big"}, BLOCK | {"model": "big", "ttft_ms": 900}])
@pytest.mark.parametrize(("inner", "output"), [(EMBEDDING, None), (GUARD, 1)])
def test_a_call_to_another_model_leaves_the_outer_spans_tokens_alone(outer, inner, output):
    found = within(outer | USED, (100, 300, inner))

    assert found == [(inner["model"], "ok", 8, output), ("big", "ok", 100, 20)]


def test_a_guard_inside_a_broken_call_is_no_answer_to_the_envelope_around_both():
    trace = Trace()
    spans = [
        trace.span("env", 0, 1000, role="envelope", layer="client", outcome="unknown"),
        trace.span("chat", 0, 990, "env", **CHAT | USED, outcome="incomplete"),
        trace.span("guard", 10, 100, "chat", **GUARD),
    ]

    assert requests(spans, "model outcome e2e_us") == [("guard", "ok", 90_000), ("big", "incomplete", 10**6)]


@pytest.mark.parametrize(
    ("end_ms", "inner"),
    [(300, USED), (300, {"input_tokens": 90, "output_tokens": 20}), (9990, {}), (300, {"layer": "engine"})],
)
def test_a_model_under_an_alias_is_the_same_call(end_ms, inner):
    assert within(CHAT | USED, (5, end_ms, GUARD | inner), names="model") == [("big",)]


def test_an_embedding_that_only_one_layer_calls_so_is_one_request():
    engine = EMBEDDING | {"layer": "engine"}

    assert len(within({"model": "alias"}, (5, 9990, engine))) == 1
    assert len(within(EMBEDDING, (5, 9990, engine | {"notes": [], "model": "served"}))) == 1


@pytest.mark.parametrize("scopes", ["ab", "abc"])
@pytest.mark.parametrize("lengths_ms", [[2000, 1000], [500, 310, 420, 280, 600]])
def test_parallel_calls_that_look_alike_each_keep_their_own_views(lengths_ms, scopes):
    trace = Trace()
    spans = [
        trace.span(f"{scope}{n}", 10 * n + inset, 10 * n + length - inset, "app", scope=scope, **USED)
        for n, length in enumerate(lengths_ms)
        for inset, scope in enumerate(scopes)
    ]

    assert sorted(requests(spans, "e2e_us")) == [(length * 1000,) for length in sorted(lengths_ms)]
