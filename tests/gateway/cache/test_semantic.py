import asyncio

import pytest
from pydantic import ValidationError

from benchmarks.semantic_cache import DEFAULT, PAIRS, hits, read_pairs, score
from gateway.cache.guards import may_mean_the_same
from gateway.cache.settings import CacheSettings
from tests.support.engine import answer, answer_when_told, refuse
from tests.support.processes import eventually

FIRST, ALIKE = "How do I reset my password?", "How can I reset my password?"


def all_alike(call):
    call.reply(200, {"data": [{"embedding": [3, 4]}]})


def said(text, *before):
    return [*before, {"role": "user", "content": text}]


def ask(gateway, text, *arguments, **options):
    response = gateway.ask(*arguments, **{"messages": said(text)} | options)
    assert response.status_code == 200
    return response.headers["x-tailmark-cache"]


def settle(gateway):
    eventually(lambda: not gateway.cache.semantic._under_way)
    gateway.run(asyncio.sleep(0))


@pytest.fixture
def semantic(cached, engines):
    """A gateway that has answered FIRST. Unless told otherwise, all texts get one embedding."""

    def start(embed=all_alike, *, timeout="1m", cache=(), first=(), **more):
        engine, embedder = engines(), engines(all_alike)
        backends = [{"name": "a", "url": engine.url, "kind": "vllm"}, {"name": "e", "url": embedder.url}]
        cache = {"semantic": {"backend": "e", "timeout": timeout}} | dict(cache)
        gateway = cached(engine, cache=cache, top={"backends": backends}, **more)
        ask(gateway, FIRST, **dict(first))
        settle(gateway)
        gateway.engine, gateway.embedder, embedder.behave = engine, embedder, embed
        return gateway

    return start


def test_a_question_that_means_the_same_gets_the_answer_until_it_expires(semantic):
    gateway = semantic()

    assert (ask(gateway, ALIKE), len(gateway.engine.calls)) == ("semantic", 1)
    assert [call.body for call in gateway.embedder.calls] == [{"input": FIRST}, {"input": ALIKE}]
    assert gateway.records(2)[1]["cache"] == "semantic"
    gateway.clock.now_s = 600
    assert ask(gateway, ALIKE) == "miss"


@pytest.mark.parametrize(("vector", "layer"), [([4, 3], "semantic"), ([1, 0], "miss"), ([3, 4, 0], "miss")])
def test_the_score_must_reach_the_threshold(semantic, vector, layer):
    # Against (3, 4), the cosines are 0.96 and 0.6.
    gateway = semantic(lambda call: call.reply(200, {"data": [{"embedding": vector}]}))

    assert ask(gateway, ALIKE) == layer


def test_another_owner_never_hits_however_near_its_question(semantic):
    gateway = semantic(keys=[{"key": "k", "tenant": "acme"}, {"key": "other"}], first={"key": "k"})

    assert ask(gateway, FIRST, key="other", headers={"x-tailmark-tenant": "acme"}) == "miss"


@pytest.mark.parametrize(
    "other",
    [
        {"messages": said(ALIKE, {"role": "system", "content": "In French."})},
        {"temperature": 0},
        {"user": "another"},
        {"headers": {"cache-control": "no-cache"}},
    ],
)
def test_all_but_the_last_user_text_must_match_exactly(semantic, other):
    assert ask(semantic(), ALIKE, **other) == "miss"


@pytest.mark.parametrize(
    "turn",
    [
        {"tools": [{"type": "function"}]},
        {"messages": said(FIRST, {"role": "tool", "content": "1"})},
        {"messages": said(FIRST, {"role": "assistant", "content": "", "tool_calls": [{}]})},
        {"messages": said([{"type": "tool_result"}, {"type": "text", "text": FIRST}])},
        {"messages": [*said(FIRST), {"role": "assistant", "content": "So"}]},
        {"messages": said("long " * 100)},
        {"messages": [[], {"role": []}]},
        {"messages": said([])},
    ],
)
def test_tool_turns_and_long_texts_are_not_even_embedded(semantic, turn):
    gateway = semantic(first=turn)

    assert (ask(gateway, FIRST, **turn), gateway.embedder.calls) == ("miss", [])


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("/v1/responses", lambda text: {"input": text, "messages": None}),
        ("/v1/messages", lambda text: {"messages": said([{"type": "text", "text": text}])}),
    ],
)
def test_the_other_apis_questions_are_read_too(semantic, path, shape):
    gateway = semantic(first={"path": path} | shape(FIRST))

    assert ask(gateway, ALIKE, path, **shape(ALIKE)) == "semantic"


@pytest.mark.parametrize(
    "fail",
    [refuse(500), answer_when_told, lambda call: call.reply(200, {"data": [{"embedding": [0, 0]}]})],
)
def test_an_embedder_that_fails_or_hangs_costs_only_the_hit(semantic, fail):
    assert ask(semantic(fail, timeout="10ms"), ALIKE) == "miss"


def test_an_embedder_that_has_failed_is_left_alone_for_a_while(semantic):
    gateway = semantic(refuse(500))
    assert [ask(gateway, ALIKE) for _ in range(3)] == ["miss"] * 3
    assert len(gateway.embedder.calls) == 2

    gateway.embedder.behave, gateway.clock.now_s = all_alike, 5

    assert ask(gateway, ALIKE) == "semantic"


def test_the_last_tier_may_answer_a_question_that_means_the_same(semantic):
    gateway = semantic(cache={"last_tier": "1h"})
    gateway.engine.behave, gateway.clock.now_s = refuse(500), 3000

    assert (ask(gateway, ALIKE), gateway.records(2)[1]["fallback_tier"]) == ("semantic", "degraded-cache")


def test_the_guards_part_every_known_pair_with_different_answers():
    pairs = [texts for kind, *texts in read_pairs(PAIRS / "tuning.txt") if kind != "same"]

    assert len(pairs) > 100
    assert [texts for texts in pairs if may_mean_the_same(*texts)] == []


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Hi, how can I pay? Thanks!", "How to pay", True),
        ("What’s a bond?", "what is a bond", True),
        ("Could you please explain why it doesn't run?", "Explain why it does not run.", True),
        ("Translate: no, thanks", "Translate: no", False),
        ("Spell 'I can't'", "Spell 'I cannot'", False),
        ("Explain git add .", "Explain git add", False),
        ("Tell me the capital of France.", "Which is the capital of france?", True),
        ("Is it safe in pregnancy?", "Is it safe for pregnancy?", False),
        ("What does rm -rf /tmp/x do?", "What does rm -rf / tmp/x do?", False),
        ("MW in watts", "mW in watts", False),
        ("if a\n  b", "if a\nb", False),
    ],
)
def test_only_empty_words_may_differ_and_none_is_empty_in_a_quotation(one, other, is_same):
    assert may_mean_the_same(one, other) is is_same


@pytest.mark.parametrize("written", [{}, {"backend": "e", "model_folder": "."}, {"model_folder": "nowhere"}])
def test_the_settings_need_one_usable_embedder(written):
    with pytest.raises(ValidationError, match=r"needs either|must hold tokenizer\.json"):
        CacheSettings.model_validate({"semantic": written})


def test_a_real_model_finds_a_paraphrase_and_skips_words_that_it_does_not_know(cached, engines, model_folder):
    gateway = cached(engines(answer), cache={"semantic": {"model_folder": model_folder, "timeout": "1m"}})

    def asked(text):
        settle(gateway)
        return ask(gateway, text)

    texts = [FIRST, ALIKE, "How do I reset my router password?", "What is 🙂", "what is 🙂?"]
    assert list(map(asked, texts)) == ["miss", "semantic", "miss", "miss", "miss"]


def test_the_published_rates_hold(model_folder):
    scored, _ = asyncio.run(score(model_folder, read_pairs(PAIRS / "held_out.txt")))
    kinds = [kind for kind, *_ in hits(scored, DEFAULT)]

    # Processors round a quantised model's sums differently.
    assert kinds.count("same") == pytest.approx(25, abs=1)
    assert len(kinds) - kinds.count("same") == pytest.approx(7, abs=2)
