"""The pages, in Chromium. The API's clock stands at noon on 15 December 2026."""

import csv
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

from tests.support.chart_traffic import START, varied_requests
from tests.support.requests import put, request

AT = START + timedelta(days=3, hours=6)
CONFIGURATION = """
notice: Simulated traffic
dashboard: {trace_url: "https://traces.example/{trace_id}", latency_budget: {queue: 100ms}}
contracts:
  - name: acme
    match: {tenant: acme}
    objectives:
      - {name: uptime, measure: uptime, target: 99.9, method: requests}
      - {name: first-token, measure: ttft, at_most: 60s, target: 99}
    exclusions: [{name: upgrade, start: 2026-12-13T04:00, duration: 1h}]
"""
# What each page or tab must show when the requests have every field.
EXPECTED = {
    "Overview": "breached",
    "Latency": "Exact percentiles",
    "Latency: Heatmap": "Each column covers 2 hours",
    "Latency: Latency budget": "generation",
    "Latency: Cold starts and prompt size": "4k–16k",
    "Priority and queues": "Set tailmark.preemptions",
    "Priority and queues: Batch against interactive": "Volume by class",
    "Priority and queues: Deadlines and cost": "Cost per on-time completion",
    "Priority and queues: Starvation": "Starved",
    "Priority and queues: Live load and quotas": "Engines now",
    "Throughput and cache": "gpu-b",
    "Throughput and cache: Cache": "Saved at the median",
    "Throughput and cache: 429s and attempts": "large / (not set)",
    "Throughput and cache: Fallbacks, hedges and pools": "on-demand",
    "Gateway": "No gateway’s status is known",
    "Gateway: Refusals": "failed with no cause on record",
    "Gateway: Retries, tiers and hedges": "Slot time wasted",
    "Gateway: Cache": "Saved at the median",
    "Gateway: Predictions": "None of these requests had a predicted time",
    "Requests": "Open the trace",
    "Requests: Failed": "✕ ",
    "Alerts": "not been evaluated",
    "Alerts: History": "No alert fired",
    "Alerts: Deliveries": "Nothing has been sent",
    "Alerts: Silences": "No silence",
    "Alerts: Rehearse a threshold": "Nothing is sent",
    "Compliance": "Period by period",
    "Planning: Replicas and cost": "Fewest replicas",
    "Sources": "Findings",
}
# Keeps the page's ten-second timer for the test to fire.
HELD_REFRESH = """
const every = window.setInterval;
window.setInterval = (tick, ms) => every(ms === 10000 ? (window.refresh = tick, () => {}) : tick, ms);
"""


def visit_all(visitor, **options):
    """The text of every page and tab, none of which may fail."""
    texts = {}
    for name, open_it in visitor.tour(**options):
        open_it()
        texts[name] = visitor.text()
        assert not visitor.main.locator('[data-testid="stException"], .tm-notice.tm-bad').count(), texts[name]
    return texts


def parameters(visitor):
    return parse_qs(urlsplit(visitor.page.url).query)


def test_every_page_is_drawn_and_keeps_the_view_and_contacts_nobody_else(visitor, store, configure):
    configure(CONFIGURATION)
    put(store, varied_requests())
    hosts = set()
    visitor.page.on("request", lambda asked: hosts.add(urlsplit(asked.url).hostname))
    visitor.open("?from=now-7d&tz=Asia/Tokyo&tenant=acme")

    texts = visit_all(visitor)

    for name, expected in EXPECTED.items():
        assert expected in texts[name], name
    for text in texts.values():
        assert "2026-12-08 21:00 to 2026-12-15 21:00, Asia/Tokyo · tenant=acme" in text
        assert "Simulated traffic" in text
    assert parameters(visitor).items() >= {"from": ["now-7d"], "tenant": ["acme"]}.items()
    assert hosts - {None, "127.0.0.1"} == set()


def test_an_empty_store_shows_how_to_send_the_first_span_and_write_a_contract(visitor, configure):
    visitor.url = visitor.url.replace("127.0.0.1", "localhost")
    visitor.open()
    texts = visit_all(visitor, lists=False)
    for name in (
        "Overview",
        "Latency: Heatmap",
        "Priority and queues",
        "Throughput and cache",
        "Requests",
        "Sources",
    ):
        assert "OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:" in texts[name], name
    example = texts["Compliance"][texts["Compliance"].index("contracts:") :]
    assert [contract.name for contract in configure(example).contracts] == ["acme"]


def test_an_approximate_percentile_says_so_and_a_priority_keeps_its_colour(
    visitor, platform, configure, main_facet_only
):
    configure(CONFIGURATION.replace("dashboard: {", "dashboard: {exact_up_to: 0, "))
    put(platform.store, varied_requests(length=timedelta(days=2)))
    platform.rollups.catch_up()
    visitor.open("latency?from=now-7d")
    assert "Approximate percentiles (within 1%)" in visitor.text()
    assert visitor.table()[0]["P99"].startswith("≈")
    traces = visitor.chart()
    assert traces["SLA ≤ 1m: acme P99"]["y"] == [60_000, 60_000]
    assert traces["P2"]["y"][-1] is None
    shapes = visitor.main.locator(".js-plotly-plot").first.evaluate("chart => chart.layout.shapes")
    assert [shape["x0"] for shape in shapes if shape["name"] == "maintenance"] == ["2026-12-13 04:00:00"]
    # Clear of the marks, whose colours it would change.
    strip, plot = (
        visitor.main.locator(each).first.bounding_box() for each in (".shapelayer path", ".nsewdrag")
    )
    assert strip["y"] + strip["height"] / 2 < plot["y"]

    visitor.open("queues?from=now-7d&priority=P2")
    assert (
        visitor.chart()["P2"]["line"]["color"]
        == traces["P2"]["line"]["color"]
        != traces["P0"]["line"]["color"]
    )


def test_one_click_on_a_spike_shows_the_guilty_request_and_its_list_downloads(visitor, store, configure):
    configure(CONFIGURATION)
    guilty = request(AT, priority="P1", ttft_ms=9000, e2e_ms=9500)
    before = [request(AT - timedelta(minutes=ago), priority="P1", ttft_ms=20_000) for ago in (10, 25, 40)]
    put(store, [guilty, *before, request(AT, priority="P0", ttft_ms=10)])
    visitor.open()
    traces = visitor.chart()
    # The line can be clicked, though it has no markers.
    assert traces["P1"]["marker"]["size"] == 1

    visitor.click_point("2026-12-15 06:07:30", 9000)

    assert urlsplit(visitor.page.url).path == "/requests"
    assert parameters(visitor)["priority"] == ["P1"]
    link = visitor.page.get_by_role("link", name="Open the trace").get_attribute("href")
    assert link == f"https://traces.example/{guilty['trace_id'].hex()}"
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("button", name="Download all as CSV").click()
    assert [row["ttft_ms"] for row in csv.DictReader(download.value.path().read_text().splitlines())] == [
        "9000"
    ]


def test_requests_that_all_failed_get_no_advice_to_set_attributes(visitor, store):
    put(store, [request(AT, outcome="error", output_tokens=None)])
    for path in ("throughput", "throughput?throughput=Cache"):
        visitor.open(path)
        assert ("None of these requests succeeded" in visitor.text(), "Set " in visitor.text()) == (
            True,
            False,
        )


def test_names_from_spans_stay_text(visitor, store):
    name = "<b>x</b> **y** [z](/z) $a$ :red[w]"
    labels = dict.fromkeys(("model", "tenant", "service", "replica"), name)
    put(store, [request(AT, **labels, ttft_ms=5, stages_us=[(name, 1000)])])
    visitor.open("latency?by=Model")
    assert visitor.table()[0]["Model"] == name
    assert visitor.main.locator(".legendtext").first.text_content() == name
    for page in ("Requests", "Sources"):
        visitor.go(page)
        assert name in visitor.text()
        assert not visitor.main.locator("a[href$='/z'], strong, .katex, b:text-is('x')").count()


def test_a_range_with_no_requests_leads_to_the_latest_and_a_bad_time_is_a_sentence(visitor, store):
    put(store, [request(START - timedelta(days=40))])
    visitor.open("latency")
    visitor.press("Show its last 24 hours")
    assert visitor.table()[0]["Requests"] == "1"
    assert "Set tailmark.ttft_ms on their spans" in visitor.text()

    with visitor.redrawing():
        visitor.sidebar.get_by_role("textbox", name="From").fill("tuesday")
        visitor.page.keyboard.press("Enter")
    assert "'tuesday' is not a time" in visitor.text()
    visitor.open("?from=2026-12-02T00:00:00.5&to=2026-12-01")
    assert "ends (2026-12-01 00:00:00 UTC) before it starts (2026-12-02 00:00:00 UTC)." in visitor.text()
    visitor.open("?outcome=eror")
    assert visitor.text().strip().endswith("did you mean 'error'?")


def test_a_silence_is_added_and_a_threshold_rehearsed(visitor, api, store):
    put(store, [request(AT + timedelta(seconds=2 * second), ttft_ms=3000) for second in range(300)])
    visitor.open("alerts?alerts=Silences")
    visitor.main.get_by_role("combobox").fill("endpoint=chat")
    visitor.page.get_by_role("option").first.click()
    visitor.page.keyboard.press("Escape")
    visitor.main.get_by_role("textbox", name="Reason").fill("known issue")
    visitor.press("Add the silence")
    (silence,) = api.get("/api/v1/alerts/silences").json()["silences"]
    assert (silence["match"], silence["reason"]) == ({"endpoint": ["chat"]}, "known issue")
    visitor.press("End it now")
    assert api.get("/api/v1/alerts/silences").json()["silences"] == []

    visitor.tab("Rehearse a threshold")
    visitor.press("Rehearse")
    assert "It would have paged 1 time" in visitor.text()


def test_the_history_lists_each_alert_of_an_episode_and_follows_the_filters(
    visitor, platform, configure, clock
):
    configure(
        "alerts: {rules: [{name: failing, measure: error_rate, above: 5%, for: 0s, by: [endpoint, tenant]}]}"
    )
    ended = clock.now - timedelta(seconds=45)
    put(platform.store, [request(ended, tenant=name, outcome="error") for name in ("acme", "globex") * 20])
    platform.alerts.run(clock.now)
    clock.advance(minutes=1)

    visitor.open("alerts?alerts=History")
    assert [(row["Severity"], row["Labels"][-4:], row["Resolved"]) for row in visitor.table()] == [
        ("✕ page", "acme", "still open"),
        ("also", "obex", ""),
    ]
    visitor.open("alerts?alerts=History&tenant=globex")
    assert [(row["Severity"], row["Labels"][-6:]) for row in visitor.table()] == [("✕ page", "globex")]


def test_compliance_has_the_figures_of_the_statement_and_gives_its_pdf(visitor, api, store, configure):
    configure(CONFIGURATION)
    november = START - timedelta(days=20)
    put(store, [request(november, tenant="acme", outcome=outcome) for outcome in ("ok", "ok", "ok", "error")])
    visitor.open("compliance?month=2026-11")
    visitor.main.get_by_text("Objectives in 2026-11").wait_for()

    uptime = api.get("/api/v1/statements/acme/2026-11").json()["objectives"][0]
    assert uptime["attainment"] == 75
    assert (visitor.table(1)[0]["Attained"], visitor.table(1)[0]["State"]) == ("75.000%", "✕ breached")
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("button", name="Download a draft PDF").click()
    assert download.value.suggested_filename == "acme-2026-11-draft.pdf"
    assert download.value.path().read_bytes().startswith(b"%PDF")


def test_a_live_page_shows_the_first_span_without_being_touched(visitor, store):
    visitor.page.add_init_script(HELD_REFRESH)
    visitor.open("latency?refresh=10s")
    assert "No requests yet" in visitor.text()
    put(store, [request(AT)])
    visitor.page.evaluate("window.refresh()")
    visitor.main.locator(".tm-table").wait_for()
    assert visitor.table()[0]["Requests"] == "1"
