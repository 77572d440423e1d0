import re

import pytest

from gateway.cache.answers import KeptAnswer, KeptAnswers, Meaning
from tests.support.engine import (
    DONE,
    FORMATS,
    ROLE,
    STOP,
    TOKEN,
    answer,
    answer_when_told,
    chunk,
    event,
    refuse,
)
from tests.support.processes import eventually

KEYS = [
    {"key": "acme", "tenant": "acme"},
    {"key": "acme-2", "tenant": "acme"},
    {"key": "globex", "tenant": "globex"},
    {"key": "portal"},
    {"key": "other-portal"},
]


def layer(response):
    return response.headers.get("x-tailmark-cache")


def claiming(tenant):
    return {"x-tailmark-tenant": tenant}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", FORMATS)
def test_an_answer_is_replayed_byte_for_byte_but_for_its_id(cached, engines, path, stream):
    gateway = cached(engine := engines())
    stream &= path != "/v1/embeddings"

    first, second = gateway.ask(path, stream=stream), gateway.ask(path, stream=stream)

    assert (layer(first), layer(second), len(engine.calls)) == ("miss", "exact", 1)
    assert re.sub(rb"-tm[0-9a-f]{16}", b"", second.content) == first.content
    assert second.headers["content-type"] == first.headers["content-type"]
    assert "x-tailmark-backend" not in second.headers
    hit = gateway.records(2)[1]
    assert (hit["cache"], hit["outcome"], hit["fallback_tier"], hit["attempts"]) == ("exact", "ok", "0", [])
    assert (hit["input_tokens"], hit["output_tokens"], "replica" in hit) == (0, 0, False)
    assert ("ttft_ms" in hit) == stream


@pytest.mark.parametrize("path", list(FORMATS)[:4])
def test_the_official_clients_read_a_replayed_stream(cached, engines, path):
    gateway = cached(engine := engines())

    assert len(list(gateway.stream(path))) == len(list(gateway.stream(path))) > 3
    assert len(engine.calls) == 1


def test_each_replay_has_its_own_id_and_a_response_can_be_continued_from_it(cached, engines):
    gateway = cached(engine := engines())

    ids = [gateway.openai.responses.create(model="chat", input="CANARY").id for _ in range(3)]
    gateway.openai.responses.create(model="chat", input="CANARY", previous_response_id=ids[2])

    assert len(set(ids)) == 3
    assert [record["gen_ai.response.id"] for record in gateway.records(4)[:3]] == ids
    assert engine.calls[1].body["previous_response_id"] == "resp_1"


@pytest.mark.parametrize(
    "other",
    [
        {"temperature": 0},
        {"stream": False},
        {"user": "u"},
        {"stream_options": {"include_usage": True}},
        {"headers": {"anthropic-beta": "x"}},
        {"path": "/v1/messages"},
    ],
)
def test_a_request_that_differs_in_anything_is_another(cached, engines, other):
    gateway = cached(engines())
    gateway.ask()

    assert layer(gateway.ask(**other)) == "miss"


def test_a_turn_of_a_stored_conversation_always_reaches_the_backend(cached, engines):
    gateway = cached(engine := engines())

    for _ in range(2):
        gateway.ask("/v1/responses", conversation="conv_1")

    assert len(engine.calls) == 2


def test_no_key_reads_the_answers_of_another_tenant_or_of_one_that_it_only_claims(cached, engines):
    gateway = cached(engines(), keys=KEYS)

    assert [
        layer(gateway.ask(key=key, headers=claiming(tenant)))
        for key, tenant in [
            ("acme", "acme"),
            ("globex", "acme"),
            ("portal", "acme"),
            ("other-portal", "acme"),
            ("portal", "globex"),
            ("portal", "acme"),
            ("acme-2", "globex"),
        ]
    ] == ["miss"] * 5 + ["exact"] * 2


@pytest.mark.parametrize("tenants", [("z" * 200 + "a", "z" * 200 + "b"), (b"caf\xe9", b"caf\xe8")])
def test_tenants_whose_labels_come_out_alike_share_nothing(cached, engines, tenants):
    gateway = cached(engines())

    assert [layer(gateway.ask(headers=claiming(each))) for each in tenants * 2] == ["miss"] * 2 + [
        "exact"
    ] * 2


def test_an_answer_expires_and_a_caller_can_only_tighten_that(cached, engines):
    gateway = cached(engines())

    def ask(at_s, control=""):
        gateway.clock.now_s = at_s
        return gateway.ask(headers={"cache-control": control})

    assert layer(ask(0, "no-store")) is None
    assert layer(ask(0)) == "miss"
    assert ask(599).headers["age"] == "599"
    assert layer(ask(600, "max-age=9999, max-stale")) == "miss"
    assert layer(ask(660, "max-age=61")) == "exact"
    assert layer(ask(660, "max-age=59")) == "miss"
    assert layer(ask(670, "No-Cache")) == "miss"
    assert ask(675).headers["age"] == "5"
    assert layer(ask(675, "no-store")) is None


@pytest.mark.parametrize(
    "fail",
    [
        lambda call: (call.begin(ROLE, TOKEN), call.cut()),
        lambda call: (call.begin(ROLE, TOKEN), call.end(DONE)),
        lambda call: (call.begin(ROLE, chunk(content="")), call.end(DONE)),
        lambda call: (call.begin(ROLE, TOKEN), call.end(event({"error": {"message": "x"}}), DONE)),
        lambda call: (call.begin(ROLE, TOKEN), call.end(chunk("abort"), DONE)),
        lambda call: (call.begin(ROLE, TOKEN, STOP), call.cut()),
        lambda call: (call.begin(ROLE), call.end(STOP, DONE)),
        refuse(400),
        refuse(500),
    ],
)
def test_nothing_is_kept_of_an_answer_that_was_not_whole(cached, engines, fail):
    gateway = cached(engine := engines(fail), max_attempts=1)
    gateway.ask()
    gateway.records(1)
    engine.behave = answer

    assert (layer(gateway.ask()), len(engine.calls)) == ("miss", 2)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 3}, {"tokens_per_minute": 70}])
def test_a_keys_limits_count_cached_answers(cached, engines, limit):
    # Each answer has 14 tokens, and a request is first charged 30: a quarter of its 106 bytes, and 4.
    gateway = cached(engines(), keys=[{"key": "k", "max_concurrent": 1} | limit])

    assert [gateway.ask(key="k", max_tokens=4).status_code for _ in range(4)] == [200, 200, 200, 429]


def test_a_reload_keeps_answers_unless_their_model_key_or_caches_change(cached, engines, settings):
    usual = {"cache": {"exact": "10m"}, "keys": [{"name": "n", "key": "k", "tenant": "acme"}]}
    gateway = cached(engine := engines(), **usual)

    def after(key="k", **changes):
        gateway.configure(settings(engine, **usual))
        gateway.ask(key="k")
        gateway.configure(settings(engine, **usual | changes))
        return layer(gateway.ask(key=key))

    assert after(backend={"slots": 3}, max_attempts=2) == "exact"
    assert after(backend={"model": "newer"}) == "miss"
    assert after(keys=[{"name": "n", "key": "k", "tenant": "globex"}]) == "miss"
    assert after("new", keys=[{"name": "n", "key": "new", "tenant": "acme"}]) == "miss"
    assert after(cache={"exact": "10m", "templates": {"t": {"system": "s"}}}) == "miss"
    assert after(cache={}) is None


def test_an_answer_that_was_asked_for_before_a_reload_is_not_the_new_models(cached, engines, settings):
    gateway = cached(engine := engines(answer_when_told), cache={"exact": "10m"})
    asked = gateway.start()
    eventually(lambda: engine.calls)
    gateway.configure(settings(engine, cache={"exact": "10m"}, backend={"model": "newer"}))
    engine.behave = answer
    engine.calls[0].go_on.set()
    asked.result()
    gateway.records(1)

    assert layer(gateway.ask()) == "miss"


@pytest.mark.parametrize(
    ("path", "document", "outcome"),
    [
        ("chat/completions", {"choices": [{"message": {"content": "ha"}, "error": {"code": 502}}]}, "error"),
        ("responses", {"status": "in_progress", "output": [{"type": "message"}]}, "error"),
        (
            "chat/completions",
            {"choices": [{"message": {"content": ""}}], "usage": {"completion_tokens": 2}},
            "ok",
        ),
    ],
)
def test_a_document_that_failed_is_unfinished_or_is_empty_is_not_kept(
    cached, engines, path, document, outcome
):
    gateway = cached(engine := engines(lambda call: call.reply(200, document)), max_attempts=1)

    for _ in range(2):
        gateway.ask(f"/v1/{path}", stream=False)

    assert ([each["outcome"] for each in gateway.records(2)], len(engine.calls)) == ([outcome] * 2, 2)


@pytest.mark.parametrize(
    ("inputs", "statuses", "calls"),
    [("a", [200, 200], 1), ([1, 2], [200, 200], 1), (["a", "b"], [502, 502], 2), ([[1], [2]], [502, 502], 2)],
)
def test_one_vector_is_a_whole_answer_only_to_one_input(cached, engines, inputs, statuses, calls):
    gateway = cached(engine := engines(), max_attempts=1)

    found = [gateway.ask("/v1/embeddings", input=inputs, stream=False).status_code for _ in range(2)]

    assert (found, len(engine.calls)) == (statuses, calls)


def test_an_answer_goes_only_to_those_who_may_use_its_backend(cached, engines):
    gateway = cached([(engines(), {"match": {"team": "a"}}), (engines(), {"match": {"team": "b"}})])

    assert [layer(gateway.ask(headers={"x-tailmark-team": team})) for team in "aab"] == [
        "miss",
        "exact",
        "miss",
    ]


def test_a_fallbacks_answer_is_not_replayed_in_place_of_the_first_tiers(cached, engines):
    gateway = cached(first := engines(refuse(500)), engines())
    assert gateway.ask().headers["x-tailmark-tier"] == "1"
    first.behave = answer

    assert gateway.ask().headers["x-tailmark-backend"] == "a"


def test_the_last_tier_gives_an_old_answer_only_when_the_backends_give_none(cached, engines):
    gateway = cached(engine := engines(), cache={"last_tier": "1h"})
    assert [layer(gateway.ask()) for _ in range(2)] == ["miss", "miss"]
    engine.behave, gateway.clock.now_s = refuse(500), 3599

    stale = gateway.ask()

    assert (stale.status_code, layer(stale), stale.headers["x-tailmark-tier"]) == (
        200,
        "exact",
        "degraded-cache",
    )
    record = gateway.records(3)[2]
    assert (record["outcome"], record["fallback_tier"], "replica" in record) == (
        "ok",
        "degraded-cache",
        False,
    )
    assert {attempt["outcome"] for attempt in record["attempts"]} == {"error"}
    assert gateway.ask(headers={"cache-control": "no-cache"}).status_code == 502
    assert gateway.ask(temperature=0).status_code == 502
    engine.behave = refuse(400)
    assert gateway.ask().status_code == 400
    engine.behave, gateway.clock.now_s = refuse(500), 3600
    assert gateway.ask().status_code == 502


def test_an_answer_that_is_too_large_is_served_and_not_kept(cached, engines):
    def long(call):
        call.begin(ROLE, *[chunk(content="x" * 2**14)] * 9)
        call.end(STOP, DONE)

    gateway = cached(engines(long), cache={"exact": "10m", "max_mb": 1})

    assert [(layer(each), each.text.count("x" * 2**14)) for each in (gateway.ask(), gateway.ask())] == [
        ("miss", 9)
    ] * 2


def test_no_table_of_answers_outgrows_its_bound():
    answers = KeptAnswers(max_bytes=2**20, max_age_s=100)

    for number in range(20_000):
        key, kept = b"%d" % (number % 7000), KeptAnswer(None, b"x" * 3000, 0, kept_s=0)
        answers.keep(key, kept)
        answers.describe(key, kept, Meaning(b"%d" % number, "", b"v" * 72))

    # Each takes 4,096 bytes.
    assert (answers.size_bytes, len(answers._by_key), len(answers._by_group)) == (2**20, 256, 256)
    answers.trim(now_s=101)
    assert (answers.size_bytes, answers._by_key, answers._by_group) == (0, {}, {})
