"""Filling gaps by configuration."""

import re
from pathlib import Path

import pytest

from collector.mapping.fill import fill_gaps
from collector.mapping.settings import MappingSettings
from core.errors import BadInput
from tests.support.emitted import export, picked, requests, row_of, span
from tests.support.requests import request, span_table

CHAT = {"gen_ai.operation.name": "chat"}


def filled(rows, **settings):
    settings = MappingSettings(**settings)
    once = fill_gaps(span_table(rows), settings)
    assert fill_gaps(once, settings).equals(once)
    return once.to_pylist()


def test_any_attribute_can_fill_a_field_in_its_own_unit():
    attributes = {
        "priority": ["missing", {"name": "app.plan", "values": {"gold": "0"}}],
        "deadline": {"name": "app.timeout", "unit": "s"},
        "ttft": {"name": "app.first", "unit": "us"},
        "outcome": {"name": "app.result", "values": {"shed": "rejected"}},
        "model": "app.model",
        "team": "k8s.namespace.name",
        "stage.retrieval": {"name": "app.search", "unit": "ns"},
    }
    values = {
        "app.plan": "gold",
        "app.timeout": "1.5",
        "app.first": 250_000,
        "app.search": 4e6,
        "app.model": "own",
    }
    values |= {"app.result": "shed", "gen_ai.request.model": "standard"}
    row = row_of(values, resource={"k8s.namespace.name": "search"}, settings={"attributes": attributes})
    assert picked(row, "role", "priority", "deadline_us", "ttft_us") == ("envelope", "P0", 1_500_000, 250_000)
    assert picked(row, "outcome", "model", "team", "ttft_source") == (
        "rejected",
        "own",
        "search",
        "app.first",
    )
    assert row["stages_us"] == [("retrieval", 4000)]


def test_a_configured_attribute_may_stand_on_an_enclosing_span_and_outranks_a_rule():
    outer = span({"customer.id": 42})
    (row,) = requests(
        export(outer, span(CHAT, parent=outer)),
        attributes={"tenant": "customer.id"},
        rules=[
            {"match": {"tenant": "42"}, "set": {"priority": "0"}},
            {"set": {"tenant": "anon", "team": "all"}},
        ],
    )
    assert picked(row, "tenant", "priority", "team") == ("42", "P0", "all")


def test_rules_fill_only_gaps_and_the_first_wins():
    rules = [
        {"match": {"priority": "P0"}, "set": {"deadline": "2s"}},
        {"match": {"service_tier": "priority"}, "set": {"priority": "p0"}},
        {"match": {"endpoint": "batch-*"}, "set": {"priority": 2, "endpoint": "batch"}},
        {"set": {"priority": "unset"}},
    ]
    rows = [
        request(service_tier="priority", service="batch-1", endpoint=""),
        request(service_tier="priority", priority="P1"),
        request(service="batch-1", endpoint=""),
        request(service="web", endpoint="", derived=["team"], team="a"),
    ]
    assert [
        picked(row, "priority", "deadline_us", "endpoint", "derived") for row in filled(rows, rules=rules)
    ] == [
        ("P0", 2_000_000, "batch", ["deadline_us", "endpoint", "priority"]),
        ("P1", None, "chat", []),
        ("P2", None, "batch", ["endpoint", "priority"]),
        ("unset", None, "web", ["team", "endpoint"]),
    ]


def test_rules_match_statuses_and_flags():
    rules = [{"match": {"status": "429", "streamed": "true"}, "set": {"feature": "hit"}}]
    rows = [request(status=429, streamed=True), request(status=429), request(streamed=True)]
    assert [row["feature"] for row in filled(rows, rules=rules)] == ["hit", "", ""]


def test_aliases_come_before_rules_and_only_the_star_is_special():
    aliases = {"gpt-4o-*": "gpt-4o", "gpt-4o-mini": "mini", "a[1]?": "odd"}
    rows = [request(model=model) for model in ("gpt-4o-2024", "gpt-4o-mini", "a[1]?", "a1x", "")]
    result = filled(rows, model_aliases=aliases, rules=[{"match": {"model": "gpt-4o"}, "set": {"team": "t"}}])
    assert [picked(row, "model", "team") for row in result] == [
        ("gpt-4o", "t"), ("mini", ""), ("odd", ""), ("a1x", ""), ("", "")
    ]  # fmt: skip


def test_the_cache_defaults_from_the_cached_tokens():
    rows = [
        request(cached_tokens=5),
        request(cached_tokens=0),
        request(),
        request(cached_tokens=0, cache="semantic"),
    ]
    assert [row["cache"] for row in filled(rows)] == ["prompt", "miss", "", "semantic"]


def test_prices_charge_cached_tokens_once_and_leave_the_unknown_unknown():
    prices = [
        {
            "match": {"model": "api"},
            "input_per_million": 2,
            "cached_per_million": 0.5,
            "output_per_million": 10,
        },
        {"per_replica_hour": 7.2, "concurrency": 10},
    ]
    rows = [
        request(model="api", input_tokens=1000, cached_tokens=400, output_tokens=100),
        request(model="api", input_tokens=1000, output_tokens=100),
        request(model="api", input_tokens=1000),
        request(model="api", input_tokens=1000, output_tokens=100, cost=9.0),
        request(model="own", e2e_ms=6000, queue_wait_ms=1000),
        request(model="own", e2e_ms=6000, cache="exact"),
    ]
    assert [row["cost"] for row in filled(rows, prices=prices)] == pytest.approx(
        [0.0024, 0.003, None, 9, 0.001, 0]
    )


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("attributes: {priorty: a}", "did you mean 'priority'"),
        ("attributes: {deadline: a}", "needs a unit"),
        ("attributes: {team: {name: a, unit: s}}", "takes no unit"),
        ("model_aliases: {a: b, b: c}", "and that into 'c'"),
        ("rules: [{set: {}}]", "at least one field"),
        ("rules: [{set: {deadline: 31d}}]", "30d at most"),
        ("rules: [{match: {tennant: a}, set: {team: b}}]", "did you mean 'tenant'"),
        ("prices: [{input_per_million: 1}]", "either"),
        ("prices: [{input_per_million: nan, output_per_million: 1}]", "input_per_million"),
    ],
)
def test_a_wrong_setting_is_named(configure, section, message):
    with pytest.raises(BadInput, match=message):
        configure(f"mapping:\n  {section}")


def test_the_manuals_examples_are_valid(configure):
    manual = (Path(__file__).parents[3] / "docs" / "mapping.md").read_text(encoding="utf-8")
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert len(examples) >= 4
    assert all(configure(example).mapping != MappingSettings() for example in examples)


@pytest.mark.parametrize(("word", "outcome"), [("done", "ok"), ("down", "error"), ("odd", "unknown")])
def test_a_named_outcome_that_is_not_translated_is_no_success(word, outcome):
    named = {"outcome": {"name": "result", "values": {"done": "ok", "down": "error"}}}
    named |= {"input_tokens": "in", "output_tokens": "out"}
    values = {"result": word, "http.status": 200, "in": 0, "out": 0}
    row = row_of(values, settings={"attributes": named})
    assert (row["outcome"], row["input_tokens"], row["output_tokens"]) == (outcome, None, None)
