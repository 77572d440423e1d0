"""The prompt cache's index, and templates."""

import json

import pytest

from gateway.apis import APIS
from gateway.bodies import RequestBody
from gateway.cache.prefixes import PrefixIndex, prefixes_of
from gateway.settings import BackendSettings
from tests.support.engine import USAGE, answer, refuse

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
TOOL = {"name": "find", "description": "Finds an order"}
TEMPLATES = {
    "templates": {"help": {"system": 'Be "kind".', "tools": [TOOL | {"parameters": json.dumps(SCHEMA)}]}}
}
HELP = {"x-tailmark-template": "help"}
USER = {"role": "user", "content": "CANARY"}


def talk(system, question):
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def held_prefixes(gateway):
    fleet, held = gateway.gateway.shared.fleet, []
    arrive = fleet.arrive
    fleet.arrive = lambda job: (held.append(job.held_prefix), arrive(job))
    return held


def test_a_request_learns_which_backend_has_read_the_start_of_its_own_tenants_prompt(cached, engines):
    gateway = cached([engines(), engines()], cache={"prompt": True}, keys=[{"key": "k"}, {"key": "other"}])
    held, system = held_prefixes(gateway), "s" * 4100

    reader = gateway.ask(key="k", messages=talk(system, "one")).headers["x-tailmark-backend"]
    gateway.ask(key="other", messages=talk(system, "two"))
    gateway.ask(key="k", messages=talk("t" + system, "two"))
    gateway.ask(key="k", messages=talk(system, "two"), headers={"cache-control": "no-store"})
    gateway.ask(key="k", messages=talk(system, "two"))
    gateway.clock.now_s = 601
    gateway.ask(key="k", messages=talk(system, "two"))

    # 16 whole blocks of 256 bytes, at 4 bytes a token.
    assert held == [None] * 4 + [(reader, pytest.approx(1024, abs=1)), None]


def test_a_backend_that_failed_is_not_taken_to_hold_the_prompt(cached, engines):
    gateway = cached(engines(refuse(400)), cache={"prompt": True})
    held = held_prefixes(gateway)

    for _ in range(2):
        gateway.ask(messages=talk("s" * 999, "one"))

    assert held == [None, None]


def test_the_index_stays_bounded_and_keeps_what_is_in_use():
    index, backend = PrefixIndex(most_blocks=100), BackendSettings(name="a", url="http://localhost")

    def prefixes(prompt):
        return prefixes_of(b"", RequestBody(APIS["/v1/completions"], json.dumps({"prompt": prompt}).encode()))

    for number in range(5000):
        index.remember(prefixes("s" * 600 + f"{number:600}"[::-1]), backend, 0)

    assert len(index) == 100
    assert index.longest(prefixes("s" * 600 + "new" * 200), [backend], 0) == ("a", 127)
    assert len(prefixes("x" * 2**22)) < 150


@pytest.mark.parametrize(
    ("path", "asked", "sent"),
    [
        (
            "/v1/chat/completions",
            {"messages": [USER], "tools": [{"type": "own"}]},
            {
                "messages": [{"role": "system", "content": 'Be "kind".'}, USER],
                "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}, {"type": "own"}],
            },
        ),
        (
            "/v1/chat/completions",
            {"messages": talk("Own", "q")},
            {"messages": talk('Be "kind".\n\nOwn', "q")},
        ),
        (
            "/v1/responses",
            {"instructions": "Own"},
            {
                "instructions": 'Be "kind".\n\nOwn',
                "tools": [TOOL | {"type": "function", "parameters": SCHEMA, "strict": False}],
            },
        ),
        (
            "/v1/messages",
            {"system": "Own"},
            {
                "system": [
                    {"type": "text", "text": 'Be "kind".', "cache_control": {"type": "ephemeral"}},
                    {"type": "text", "text": "Own"},
                ],
                "tools": [TOOL | {"input_schema": SCHEMA}],
            },
        ),
        (
            "/v1/messages",
            {"system": [{"cache_control": {}}]},
            {"system": [{"type": "text", "text": 'Be "kind".'}, {"cache_control": {}}]},
        ),
    ],
)
def test_a_template_is_put_first_in_each_apis_own_shape(cached, engines, path, asked, sent):
    gateway = cached(engine := engines(), cache=TEMPLATES)

    assert gateway.ask(path, headers=HELP, **asked).status_code == 200
    assert {name: engine.calls[0].body[name] for name in sent} == sent


def test_a_template_that_cannot_be_used_is_the_callers_error(cached, serve, engines):
    gateway = cached(engine := engines(), cache=TEMPLATES)

    refused = [
        gateway.ask(headers={"x-tailmark-template": "other"}),
        serve(engine).ask(headers=HELP),
        gateway.ask("/v1/embeddings", headers=HELP),
        gateway.ask(headers=HELP, messages="text"),
        gateway.ask("/v1/responses", headers=HELP, instructions=1),
    ]

    codes = ["template_not_found"] * 2 + ["template_not_served"] + ["invalid_body"] * 2
    assert [(each.status_code, each.json()["error"]["code"]) for each in refused] == [(400, c) for c in codes]
    assert engine.calls == []


def test_only_a_backends_own_count_makes_a_prompt_or_template_hit(cached, engines):
    gateway = cached(engine := engines(answer), cache=TEMPLATES | {"exact": "1m"})
    gateway.ask()
    gateway.ask(headers=HELP)
    gateway.ask(headers=HELP)
    engine.behave = lambda call: call.reply(
        200, call.whole | {"usage": USAGE | {"prompt_tokens_details": None}}
    )
    gateway.ask(headers=HELP, stream=False)

    assert [each["cache"] for each in gateway.records(4)] == ["prompt", "template", "exact", "miss"]
