"""Cached answers under the real `tailmark serve`, as stats, a contract and a probe see them."""

import time
from datetime import UTC, datetime

import openai

from collector.probes.send import send_probe
from collector.probes.settings import Probe
from tests.support import otlp
from tests.support.engine import DONE, STOP, TOKEN, USAGE, event, refuse
from tests.support.processes import eventually, free_port

CONFIGURATION = """
store: {{attempt_grace: 0}}
mapping:
  prices: [{{match: {{model: m}}, input_per_million: 1000000, output_per_million: 1000000}}]
gateway:
  backends: [{{name: gpu, url: "{0.url}", model: m, pool: spot}}]
  routes:
    - {{name: chat, tiers: [[gpu]], cache: {{exact: 10m}}}}
    - {{name: help, tiers: [[gpu]], cache: {{last_tier: 1h}}}}
contracts:
  - name: all
    objectives:
      - {{name: plain, measure: uptime, target: 99}}
      - {{name: strict, measure: uptime, target: 99, degraded_fallbacks: [2]}}
      - {{name: strictest, measure: uptime, target: 99, degraded_fallbacks: all}}
"""


def test_a_probe_bypasses_every_cache(cached, engines):
    gateway = cached(engine := engines(), cache={"exact": "1h", "last_tier": "1h", "prompt": True})
    # The same request each time.
    same = '{"messages": [{"role": "user", "content": "Hi"}]}'
    probe = Probe(name="p", url=f"{gateway.url}/v1", model="chat", extra_body=same)

    def outcome():
        return send_probe(probe, lambda: datetime.now(UTC)).outcome

    assert outcome() == "ok"
    assert gateway.cache.answers.size_bytes == 0
    asked = {"content": engine.calls[0].written, "url": "/v1/chat/completions"}
    assert [gateway.http.post(**asked).headers["x-tailmark-cache"] for _ in range(2)] == ["miss", "exact"]
    engine.behave = refuse(500)
    assert outcome() == "error"


def test_stats_and_contracts_count_each_cached_answer_once_and_as_what_it_is(workplace, engines):
    def answer_with_a_long_id(call):
        usage = event({"choices": [], "usage": USAGE | {"prompt_tokens_details": None}})
        call.begin(*[TOKEN.replace(b"chatcmpl-1", b"chatcmpl-" + b"1" * 30)] * 3)
        call.end(STOP, usage, DONE)

    engine, port = engines(answer_with_a_long_id), free_port()
    workplace.configure(CONFIGURATION.format(engine))
    server = workplace.serve(f"--gateway-port={port}")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="any", max_retries=0, timeout=90)

    def ask(route):
        """Its caller reports it too, with the usage that it read, and linked only by the response's id."""
        span = otlp.span(ttft_ms=0.001, region="eu")
        span.start_time_unix_nano = time.time_ns()
        stream = client.chat.completions.create(model=route, messages=[], stream=True)
        first, *_ = stream
        seen = {"gen_ai.response.id": first.id, "gen_ai.usage.output_tokens": 3}
        span.end_time_unix_nano = time.time_ns()
        span.attributes.extend(otlp.attributes(seen))
        otlp.send(server.http, [span])

    def groups(**params):
        return server.http.get("/api/v1/stats", params=params).json()["groups"]

    for route in ("chat", "chat", "chat", "help"):
        ask(route)
    engine.behave = refuse(500)
    ask("help")

    # The region is the caller's word, and the model the gateway's.
    eventually(lambda: sum(each["requests"] for each in groups(where=["region=eu", "model=m"])) == 5)
    found = {
        tuple(each["key"].values()): each for each in groups(by="cache,fallback_tier,replica,pool,outcome")
    }
    assert {key: (each["requests"], each["output_tokens"], each["cost"]) for key, each in found.items()} == {
        ("miss", "0", "gpu", "spot", "ok"): (2, 6, 28),
        ("exact", "0", None, None, "ok"): (2, 0, 0),
        ("exact", "degraded-cache", None, None, "ok"): (1, 0, 0),
    }
    assert groups(where="cache=exact")[0]["tps"]["count"] == 0
    assert groups()[0]["cache_hit_rate"] == 3 / 5
    budget = server.http.get("/api/v1/contracts/all/budget").json()
    counts = {
        each["name"]: (each["after"]["good"], each["after"]["counted"]) for each in budget["objectives"]
    }
    assert counts == {"plain": (4, 5), "strict": (4, 5), "strictest": (4, 5)}
    (note,) = server.http.get(f"/api/v1/statements/all/{budget['month']}").json()["notes"]
    assert note.startswith("1 request got an old answer")
