import ssl
import threading
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest
import trustme

from collector.probes.result import to_spans
from collector.probes.send import send_probe
from collector.probes.settings import Probe
from collector.probes.stream import Chunk, Progress
from core.errors import BadInput, Unavailable
from store.ledger import Ledger
from tailmark.jobs import JobHealth
from tailmark.platform import Platform
from tailmark.schedule import Schedule
from tailmark.timetable import probe_jobs
from tests.support.llm_server import TRUTHS, LlmServer, shows_tokens
from tests.support.processes import eventually, free_port
from tests.support.requests import put, request


@pytest.fixture
def llm():
    with closing(LlmServer()) as server:
        yield server


def probe(url, model="stream_ok", **more):
    return Probe(name="chat", url=url, model=model, **more)


def run_jobs(platform):
    health = JobHealth(platform.clock)
    for job in probe_jobs(platform):
        health.run(job)
    return health.records


def probe_groups(api, by="endpoint"):
    return api.get("/api/v1/stats", params={"where": "layer=probe", "by": by}).json()["groups"]


@pytest.mark.parametrize("scenario", [name for name in TRUTHS if name != "client_abort"])
def test_each_scenario_gives_the_truth(llm, clock, scenario):
    url = f"http://127.0.0.1:{free_port()}/v1" if scenario == "connection_refused" else llm.url
    timeout = "100ms" if scenario == "client_timeout" else None

    result = send_probe(probe(url, scenario, timeout=timeout), clock)

    assert (result.outcome, result.status, result.output_tokens) == TRUTHS[scenario]
    assert "CANARY" not in result.model_dump_json()
    if shows_tokens(scenario):
        # The role chunk and the headers come before the server's pause.
        assert llm.first_token_s * 1e6 <= result.ttft_us <= result.e2e_us
    else:
        assert result.ttft_us is None


def test_an_answer_ends_at_its_last_token_and_not_at_the_end_of_its_stream(llm, clock, monkeypatch):
    take = Progress.take
    tokens_at_us = []

    def noting(progress, chunk, elapsed_us):
        tokens_at_us.extend(elapsed_us for each in chunk.choices or () if each.delta and each.delta.content)
        take(progress, chunk, elapsed_us)

    monkeypatch.setattr(Progress, "take", noting)

    assert send_probe(probe(llm.url), clock).e2e_us == tokens_at_us[-1]


def test_the_timeout_covers_a_stream_that_keeps_trickling(llm, clock):
    result = send_probe(probe(llm.url, "stream_trickle", timeout="500ms"), clock)

    assert (result.outcome, result.cause) == ("timeout", "no whole answer within 500ms")


@pytest.mark.parametrize("model", ["http_302", "stream_web_page"])
def test_a_maintenance_page_is_no_answer(llm, clock, model):
    assert send_probe(probe(llm.url, model), clock).outcome == "error"


def test_an_odd_token_count_is_unknown_and_no_outage():
    usage = Chunk.model_validate({"usage": {"prompt_tokens": -1, "completion_tokens": 3}}).usage

    assert (usage.prompt_tokens, usage.completion_tokens) == (None, 3)


def test_what_a_probe_sends(llm, clock):
    settings = probe(
        f"{llm.url}/chat/completions/?api-version=1",
        api_key="secret\n",
        headers={"X-Team": "sre"},
        extra_body='{"max_tokens": null, "max_completion_tokens": 5}',
    )

    result, _ = send_probe(settings, clock), send_probe(settings, clock)

    first, second = llm.exchanges
    assert first.path == "/v1/chat/completions?api-version=1"
    assert (first.headers["authorization"], first.headers["x-team"]) == ("Bearer secret", "sre")
    assert first.body.keys() == {"model", "messages", "stream", "stream_options", "max_completion_tokens"}
    assert first.body["messages"] != second.body["messages"]
    (row,) = to_spans([result]).to_pylist()
    assert first.headers["traceparent"] == f"00-{row['trace_id'].hex()}-{row['span_id'].hex()}-01"
    assert (row["response_id"], row["layer"], row["role"]) == (first.id, "probe", "call")


def test_a_private_certificate_is_trusted_only_when_named(clock, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    with closing(LlmServer(tls=tls)) as llm:
        refused = send_probe(probe(llm.url), clock)
        assert ("SSLCertVerificationError" in refused.cause, refused.failure) == (True, "tls_error")
        assert send_probe(probe(llm.url, ca_file=tmp_path / "ca.pem"), clock).outcome == "ok"
        with pytest.raises(BadInput, match="cannot read certificates"):
            send_probe(probe(llm.url, ca_file=tmp_path / "missing.pem"), clock)


def test_a_refused_connection_is_noted_for_the_page(llm, clock):
    llm.close()

    assert to_spans([send_probe(probe(llm.url), clock)])["notes"].to_pylist() == [
        ["failure:connection_refused"]
    ]


def test_a_dead_endpoint_shows_as_down_but_not_as_traffic(llm, platform, configure, api, clock, caplog):
    configure(f"""
        probes:
          - name: chat-eu
            endpoint: chat
            url: {llm.url}?key=hidden
            model: small
            labels: {{priority: 0}}
        mapping:
          rules: [{{match: {{endpoint: chat}}, set: {{team: search}}}}]
    """)
    run_jobs(platform)
    llm.close()
    run_jobs(platform)
    run_jobs(platform)

    (group,) = probe_groups(api, "endpoint,priority,team")
    assert group["key"] == {"endpoint": "chat", "priority": "P0", "team": "search"}
    assert (group["outcomes"], group["ttft_ms"]["count"]) == ({"ok": 1, "error": 2}, 1)
    assert api.get("/api/v1/stats").json()["groups"][0]["requests"] == 0
    assert caplog.text.count("Probe chat-eu: the connection failed (ConnectionRefusedError)") == 1
    assert "hidden" not in caplog.text


def test_results_wait_out_a_store_that_is_down_and_a_restart(
    llm, platform, configure, api, clock, monkeypatch
):
    def refuse(*_):
        raise Unavailable("ClickHouse cannot be reached")

    configure(f"probes: [{{name: chat, url: '{llm.url}', model: http_503}}]")
    taken_at = clock()
    with monkeypatch.context() as outage:
        outage.setattr(platform.store, "append", refuse)
        run_jobs(platform)
        records = run_jobs(platform)
    assert (records["probe:chat"].failures, records["probe-results"].failures) == (0, 1)
    clock.advance(hours=1)

    with closing(Ledger(platform.data_dir / "ledger.sqlite")) as ledger:
        restarted = Platform(configure(""), platform.data_dir, platform.store, ledger, clock)
        run_jobs(restarted)
        run_jobs(restarted)

    then = {"where": "layer=probe", "to": (taken_at + timedelta(seconds=1)).isoformat()}
    assert api.get("/api/v1/stats", params=then).json()["groups"][0]["outcomes"] == {"rejected": 2}


def test_the_engines_span_for_a_probe_is_not_traffic(llm, platform, configure, api, clock):
    configure(f"probes: [{{name: chat, url: '{llm.url}', model: small}}]")
    run_jobs(platform)
    _, trace_id, parent_id, _ = llm.exchanges[0].headers["traceparent"].split("-")
    ids = {"trace_id": bytes.fromhex(trace_id), "parent_id": bytes.fromhex(parent_id)}
    put(platform.store, [request(clock(), layer="engine", e2e_ms=20, queue_wait_ms=5, **ids)])

    (group,) = probe_groups(api)
    assert (group["requests"], group["queue_wait_ms"]["p50"]) == (1, 5)
    for where in ({}, {"where": "layer=engine"}):
        assert api.get("/api/v1/stats", params=where).json()["groups"][0]["requests"] == 0


def test_a_gateways_span_is_not_traffic_while_its_probes_result_waits(llm, platform, configure, api, clock):
    configure(f"probes: [{{name: chat, url: '{llm.url}', model: http_503}}]")
    platform.probing.probe(platform.config.probes[0], clock())
    _, trace_id, parent_id, _ = llm.exchanges[0].headers["traceparent"].split("-")
    ids = {"trace_id": bytes.fromhex(trace_id), "parent_id": bytes.fromhex(parent_id)}
    put(platform.store, [request(clock(), layer="gateway", outcome="rejected", e2e_ms=1, **ids)])

    assert api.get("/api/v1/stats").json()["groups"][0]["requests"] == 0
    assert probe_groups(api)[0]["requests"] == 1


def test_a_probe_with_a_wrong_key_fails_its_job(llm, platform, configure, api):
    configure(f"probes: [{{name: chat, url: '{llm.url}', model: http_401}}]")

    assert "HTTP 401: check its url, model and api_key" in run_jobs(platform)["probe:chat"].last_error
    assert probe_groups(api)[0]["outcomes"] == {"client_error": 1}


def test_neither_a_hung_endpoint_nor_a_hung_store_delays_another_probe(llm, platform, configure, monkeypatch):
    configure(f"""
        probes:
          - {{name: hung, url: "{llm.url}", model: client_timeout, every: 1h, timeout: 30m}}
          - {{name: well, url: "{llm.url}", model: stream_ok, every: 200ms}}
    """)
    released = threading.Event()
    monkeypatch.setattr(platform.store, "append", lambda *_: released.wait())
    health = JobHealth(platform.clock)
    schedule = Schedule(health)
    try:
        *probes, storing = probe_jobs(platform)
        schedule.replace_jobs([*probes, replace(storing, every=timedelta(milliseconds=50))])
        eventually(lambda: sum(sent.body["model"] == "stream_ok" for sent in llm.exchanges) >= 3)
        assert health.records["probe:hung"].last_success_at is None
    finally:
        released.set()
        llm.close()
        schedule.stop(wait_s=60)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("url: 'vllm:8000/hidden'", r"probes\[0\].url: must be a URL"),
        ("api_key: hiddén", "api_key: must be ASCII text"),
        ("headers: {'a b': hidden}", "'a b' is not the name of a header"),
        ("labels: {regoin: eu}", "did you mean 'region'"),
        ("timeout: 30s", r"timeout must be shorter than every \(30s\)"),
        ("extra_body: '{hidden'", "extra_body: Invalid JSON"),
        ("extra_body: {temperature: 0}", "extra_body: write JSON in quotes"),
    ],
)
def test_a_mistake_is_named_and_shows_no_secret(configure, setting, message):
    url = "" if setting.startswith("url") else "url: 'http://127.0.0.1:1/v1', "

    with pytest.raises(BadInput, match=message) as mistake:
        configure(f"probes: [{{name: chat, model: small, {url}{setting}}}]")

    assert "hidd" not in str(mistake.value)


def test_the_longest_stall_runs_between_tokens_and_thinking_is_an_answer():
    progress = Progress()
    deltas = {
        100: {"role": "assistant"},
        900: {"reasoning": "a"},
        950: {"content": ""},
        1200: {"content": "b"},
    }
    for at_us, delta in deltas.items():
        progress.take(Chunk(choices=[{"delta": delta}]), at_us)
    assert (progress.ttft_us, progress.longest_stall_us, progress.reasoning_streamed) == (900, 300, True)

    silent = Progress()
    silent.take(Chunk(choices=[{"finish_reason": "length"}], usage={"completion_tokens": 0}), 500)
    assert silent.verdict() == ("ok", "")
