import json
import random
import re
from datetime import timedelta

import pytest
import yaml

from collector.doctor.advice import how_to_send
from collector.doctor.queries import HAS
from store.spans import write_links, write_spans
from tailmark.config import Config
from tests.support.emitted import CAPTURES, capture, export, mapped, span
from tests.support.otlp import PROTOBUF
from tests.support.requests import put, request
from tests.support.samplers import SAMPLERS, sampled_ids

HEALTHY = {
    "ttft_ms": 200,
    "input_tokens": 9,
    "output_tokens": 50,
    "model": "m",
    "priority": "P0",
    "service": "chat",
}


@pytest.fixture
def arrive(store, clock):
    """Stores healthy requests that ended a second ago, with any changes."""

    def arrive(count=10, ago_s=1, **changes):
        ended_at = clock() - timedelta(seconds=ago_s)
        put(store, [request(ended_at, **HEALTHY | changes) for _ in range(count)])

    return arrive


@pytest.fixture
def send(store):
    def send(*exports):
        rows = mapped(*exports)
        write_spans(store, rows.spans)
        write_links(store, rows.links)

    return send


def diagnosis(api, **options):
    return api.get("/api/v1/doctor", **options).raise_for_status().json()


def findings(api, code=None, **options):
    found = diagnosis(api, **options)["findings"]
    return [each for each in found if (each["code"] == code if code else each["level"] != "info")]


def test_healthy_traffic_has_no_problem_and_shows_each_fields_share(api, arrive):
    arrive(9, tenant="acme")
    arrive(3, ttft_ms=None, streamed=False)
    arrive(6, outcome="error", ttft_ms=None, output_tokens=None)
    (source,) = diagnosis(api)["sources"]
    assert (source["requests"], source["outcomes"], source["spans"]) == (
        18,
        {"ok": 12, "error": 6},
        {"call": 18},
    )
    shares = {
        name: source["fields"][name] for name in ("ttft_ms", "output_tokens", "tenant", "queue_wait_ms")
    }
    assert shares == {"ttft_ms": 0.75, "output_tokens": 1, "tenant": 0.5, "queue_wait_ms": 0}
    assert findings(api) == []


def test_silence_and_unrecognised_spans_are_not_health(api, send):
    assert [each["code"] for each in findings(api)] == ["no_requests"]
    send(export(span({"latency": 3}), span(), scope="homemade"))
    assert [each["code"] for each in findings(api)] == ["no_requests", "not_recognised"]
    assert diagnosis(api)["ignored"] == [{"service": "chat", "scope": "homemade", "spans": 2}]


def test_ignored_attributes_are_counted_and_explained(api, send):
    wrong = {"tailmark.outcome": "ok", "tailmark.deadline_ms": "soon", "tailmark.tennant": "a"}
    send(export(span(wrong), span(wrong), span({"tailmark.ttft_ms": 1_124_000})))
    found = {each["code"]: each for each in findings(api)}
    unreadable, unknown, unit = (found[code] for code in ("unreadable", "unknown", "ttft_beyond_span"))
    assert "tailmark.deadline_ms was ignored in 2 spans" in unreadable["message"]
    assert "perhaps tailmark.tenant" in unknown["fix"]
    assert "unit" in unit["fix"]


def test_a_single_request_says_how_its_span_was_read(api, send):
    send(export(span({"tailmark.ttft_ms": 1_124_000}), span({"tailmark.ttft_ms": 1})))
    listed = api.get("/api/v1/requests").json()["requests"]
    read = {each["ttft_ms"]: (each["dialect"], each["ttft_source"], each["notes"]) for each in listed}
    assert read == {None: ("tailmark", None, ["ttft_beyond_span"]), 1: ("tailmark", "tailmark.ttft_ms", [])}
    assert "ttft_beyond_span" in api.get("/api/v1/requests.csv").text


def test_real_emitters_get_the_setting_that_mends_them(api, send):
    send(capture("litellm"), capture("openllmetry"))
    answer = diagnosis(api)
    report = json.dumps(answer)
    assert "LITELLM_OTEL_V2" in report
    assert "OTEL_SPAN_EVENT_COUNT_LIMIT" in report
    assert "CANARY" not in report
    assert {each["dialect"]: each["requests"] for each in answer["sources"]} == {
        "litellm": 20,
        "openllmetry": 18,
    }


def test_refused_spans_are_reported(api):
    api.post("/v1/traces", content=export(span(trace_id=b"")), headers=PROTOBUF).raise_for_status()
    (finding,) = findings(api, "refused")
    assert "Lost: 1 span" in finding["message"]


def test_clocks_that_are_ahead_and_spans_that_are_late(api, arrive, store, clock):
    arrive(service="ahead", ago_s=-90)
    arrive(service="behind", ago_s=600)
    write_spans(store, mapped(export(span({"tailmark.ttft_ms": 5}, at_ms=-(10**8)))).spans, import_id="file")
    (ahead,), (late,) = findings(api, "clock_skew"), findings(api, "late_spans")
    assert ahead["about"].startswith("ahead")
    assert "1m30s ahead" in ahead["message"]
    assert late["about"].startswith("behind")


def test_layers_are_flagged_only_when_they_are_not_linked(api, send):
    def pair(linked):
        outer = span({"tailmark.outcome": "ok", "tailmark.layer": "gateway"})
        inner = span({"gen_ai.latency.time_in_queue": 0.1}, parent=outer if linked else None)
        return export(outer), export(inner, service="vllm")

    send(*pair(linked=True))
    assert findings(api, "unlinked_layers") == []
    assert {(each["service"], each["requests"]) for each in diagnosis(api)["sources"]} == {
        ("chat", 1),
        ("vllm", 0),
    }
    send(*pair(linked=False))
    (finding,) = findings(api, "unlinked_layers")
    assert "2 at the gateway, 1 at the engine" in finding["message"]


def test_two_instrumentations_of_one_call(api, arrive):
    for dialect in ("openlit", "openllmetry"):
        arrive(1, dialect=dialect, response_id="chatcmpl-1")
    (finding,) = findings(api, "counted_twice")
    assert finding["about"] == "chat (openlit, gateway) and chat (openllmetry, gateway)"


def test_engines_alone_cannot_prove_uptime_until_they_are_probed(api, arrive):
    arrive(layer="engine")
    assert [each["code"] for each in findings(api)] == ["engine_only"]
    arrive(layer="probe", priority="unset")
    assert findings(api) == []


def test_sampling_shows_in_the_trace_state_or_in_the_ids(api, send):
    chance = random.Random(0)

    def traffic(service, ratio=1.0, **fields):
        ids = (chance.randbytes(8) + chance.randrange(int(ratio * 2**64)).to_bytes(8) for _ in range(300))
        return export(
            *(span({"tailmark.outcome": "ok"}, trace_id=id, **fields) for id in ids), service=service
        )

    counting = export(*(span({"tailmark.outcome": "ok"}) for _ in range(300)), service="counting")
    send(
        traffic("all", trace_state="ot=th:0"),
        traffic("tenth", 0.1),
        traffic("half", trace_state="a=1,ot=th:8"),
        counting,
    )
    found = {each["about"].split()[0]: each["message"] for each in findings(api, "sampled")}
    assert set(found) == {"tenth", "half"}
    assert "about 0.1 " in found["tenth"]


def test_a_buffering_proxy_is_told_from_a_long_queue(api, arrive):
    arrive(service="buffered", ttft_ms=2995)
    arrive(service="queued", ttft_ms=59_000, e2e_ms=60_000)
    arrive(service="classifier", ttft_ms=2995, output_tokens=1)
    assert [each["about"].split()[0] for each in findings(api, "buffered_stream")] == ["buffered"]


PROMISES = """
contracts:
  - name: acme
    match: {tenant: acme}
    objectives:
      - {name: up, measure: uptime, target: 99}
      - {name: queue, measure: queue_wait, at_most: 1s, target: 99}
      - {name: on-time, measure: deadline, target: 99}
      - {name: urgent, measure: ttft, at_most: 1s, target: 99, match: {team: search}}
  - name: globex
    match: {tenant: globex}
    objectives: [{name: up, measure: uptime, target: 99}]
alerts:
  rules:
    - {name: cold-cache, measure: cache_hit_rate, below: 10%}
    - {name: errors, measure: error_rate, above: 10%}
"""


def test_objectives_and_rules_that_the_data_cannot_measure(api, arrive, configure):
    configure(PROMISES)
    arrive(tenant="acme")
    arrive(2, tenant="acme", deadline_ms=5000)
    found = {each["about"]: each for each in findings(api)}
    assert {about: each["code"] for about, each in found.items()} == {
        "objective queue of acme": "unmeasurable",
        "objective on-time of acme": "partly_measured",
        "objective urgent of acme": "unmeasurable",
        "objective up of globex": "unmeasurable",
        "alert rule cold-cache": "unmeasurable",
    }
    assert "2 of 12 requests" in found["objective on-time of acme"]["message"]
    assert "tailmark.team" in found["objective urgent of acme"]["fix"]
    # The tenant may only have been idle, and the advice is also read on a page with no command line.
    assert "in this range" in found["objective up of globex"]["message"]
    assert "a longer range" in found["objective up of globex"]["fix"]
    assert findings(api, params={"where": "tenant=acme"}) == []


def test_a_named_priority_gives_the_default_rule_on_first_tokens_its_requests(api, arrive):
    arrive(priority="interactive")

    assert [each for each in findings(api) if "slow-first-token" in each["about"]] == []


def test_a_bound_token_learns_nothing_of_others(api, arrive, send, configure):
    token = "t" * 20
    configure(
        f"{PROMISES}access: {{tokens: [{{name: a, token: {token}, role: read, match: {{tenant: acme}}}}]}}"
    )
    arrive(tenant="acme")
    arrive(tenant="globex", service="globex-app", ago_s=-90)
    send(export(span(), service="globex-llm"))
    report = json.dumps(diagnosis(api, headers={"authorization": f"Bearer {token}"}))
    assert "objective queue of acme" in report
    assert "globex" not in report
    assert "cold-cache" not in report


def test_the_command_prints_sources_and_fixes(workplace):
    workplace.run("import", CAPTURES / "openllmetry" / "traces.json")
    printed = workplace.run("doctor").stdout
    assert "capture-app: openllmetry, layer client" in printed
    assert "Fix: Raise OTEL_SPAN_EVENT_COUNT_LIMIT" in printed


def test_it_names_the_attributes_that_may_hold_an_unknown_outcome(api, send):
    call = {"gen_ai.operation.name": "chat", "acme.upstream_status": 502, "acme.user": "CANARY"}
    send(export(span(call), span(call | {"gen_ai.usage.output_tokens": 3, "acme.error_budget": 1})))

    [finding] = findings(api, "unknown_outcome")

    assert finding["message"].startswith("1 of 2 requests")
    assert finding["message"].endswith("may be in acme.upstream_status.")


@pytest.mark.parametrize("language", SAMPLERS)
def test_each_languages_ratio_sampler_shows_in_the_ids(api, send, language):
    send(export(*(span({"tailmark.outcome": "ok"}, trace_id=id) for id in sampled_ids(language, 0.1, 2000))))

    assert "about 0.1 " in findings(api, "sampled")[0]["message"]


def test_a_fix_that_has_been_made_is_not_asked_for_again(api, arrive):
    arrive(ago_s=3600, ttft_ms=None, model="")
    arrive(model="")

    fixes = {each["message"].split()[0]: each["fix"] for each in findings(api, "missing_field")}

    assert fixes["ttft_ms"].startswith("This may be mended already, as it does not show in its latest 10 ")
    assert fixes["model"].startswith("Add gen_ai.request.model")


def test_the_configuration_that_is_advised_is_valid():
    advised = re.findall(r"mapping\.(\w+): `(.*?)`", " ".join(map(how_to_send, HAS)))

    assert len(advised) > 10
    for key, written in advised:
        entry = yaml.safe_load(written)
        assert Config.model_validate({"mapping": {key: [entry] if key == "rules" else entry}}) != Config()
