import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.chart_traffic import START, measured_ms, nearest_rank, varied_requests
from tests.support.processes import eventually
from tests.support.requests import put, request

AT = START + timedelta(minutes=30)
RANGE = {"from": START.isoformat(), "to": (START + timedelta(days=3)).isoformat()}
CONTRACTS = """
access:
  tokens:
    - {name: all, token: token-for-everything, role: read}
    - {name: acme, token: token-for-acme-only, role: read, match: {tenant: acme}}
contracts:
  - name: acme
    match: {tenant: acme}
    objectives: [{name: quick, measure: ttft, at_most: 1.5s, target: 90, match: {priority: P0}}]
    exclusions: [{name: upgrade, start: 2026-12-12T04:00, duration: 1h}]
  - name: globex
    match: {tenant: globex}
    objectives: [{name: fast, measure: tps, at_least: 40, target: 95}]
    exclusions: [{name: move, start: 2026-12-13T04:00, duration: 1h}]
"""


def get(api, path, **params):
    response = api.get(f"/api/v1/{path}", params=RANGE | params)
    assert response.is_success, response.text
    return response.json()


def standings(api, **params):
    def ready():
        found = get(api, "charts/standings", **params)["standings"]
        return not any(each["renewing"] for each in found) and found

    return eventually(ready)


def test_a_small_range_has_the_exact_figures_of_stats(api, store):
    put(store, varied_requests())
    chart = get(
        api, "charts/figures", by="tenant,priority", measures="ttft,queue_wait,e2e,tps", over_time=True
    )
    stats = {str(group["key"]): group for group in get(api, "stats", by="tenant,priority")["groups"]}

    assert chart["exact"]
    assert len(chart["groups"]) == len(stats) == 6
    for group in chart["groups"]:
        figures, expected = group["figures"], stats[str(group["key"])]
        for name in ("requests", "outcomes", "error_rate", "cache_hit_rate", "output_tokens", "cost"):
            assert figures[name] == expected[name]
        for measure, taken in figures["measures"].items():
            assert taken == expected[measure if measure == "tps" else f"{measure}_ms"]
        assert sum(point["requests"] for point in group["points"] if point) == figures["requests"]


def test_many_groups_collapse_into_other_with_totals_intact(api, store):
    rows = [request(AT, tenant=f"t{size}", ttft_ms=size) for size in range(1, 21) for _ in range(size)]
    put(store, rows)
    chart = get(api, "charts/figures", by="tenant", measures="ttft", groups=3)

    *named, other = chart["groups"]
    assert [group["key"]["tenant"] for group in named] == ["t20", "t19", "t18"]
    assert other["other"]
    assert other["figures"]["requests"] == len(rows) - 57
    pooled = [value for value in measured_ms(rows, "ttft_us") if value < 18]
    assert other["figures"]["measures"]["ttft"]["p50"] == nearest_rank(pooled, 50)
    assert sum(group["share"] for group in chart["groups"]) == pytest.approx(1)


def test_gaps_stay_gaps_and_what_is_unknown_stays_null(api, store):
    empty = get(api, "charts/figures", by="model", measures="ttft", over_time=True)
    assert (empty["groups"], set(empty["total"]["points"]), empty["total"]["figures"]["error_rate"]) == (
        [],
        {None},
        None,
    )

    put(store, [request(AT)])
    first, *rest = get(api, "charts/figures", measures="ttft", over_time=True)["total"]["points"]
    assert set(rest) == {None}
    assert first["measures"]["ttft"] == {"count": 0, "p50": None, "p95": None, "p99": None}
    assert [first[name] for name in ("cost", "cache_hit_rate", "output_tokens_per_s", "preempted_share")] == [
        None
    ] * 4


def test_a_rate_uses_only_the_part_of_an_interval_that_is_in_range(api, store):
    put(store, [request(START + timedelta(minutes=50), output_tokens=600) for _ in range(30)])
    late_start = {"from": (START + timedelta(minutes=45)).isoformat()}
    first = get(api, "charts/figures", over_time=True, **late_start)["total"]["points"][0]
    assert (first["requests_per_minute"], first["output_tokens_per_s"]) == (2, 20)


def test_shed_requests_stay_in_the_deadline_shares_and_their_cost_is_borne_by_those_on_time(api, store):
    fates = (
        [("ok", 1000)] * 4 + [("ok", 1001)] + [("rejected", 5)] * 3 + [("timeout", 2000), ("cancelled", 9)]
    )
    rows = [request(AT, outcome=outcome, e2e_ms=ms, deadline_ms=1000, cost=1.0) for outcome, ms in fates]
    put(store, [*rows, request(AT, outcome="throttled", deadline_ms=1000, cost=50.0), request(AT, cost=50.0)])
    assert get(api, "charts/figures")["total"]["figures"]["deadlines"] == {
        "counted": 10,
        "on_time_share": 0.4,
        "late_share": 0.1,
        "rejected_share": 0.3,
        "failed_share": 0.2,
        "cost_per_on_time": 2.5,
        "costed": 10,
    }


def test_a_period_is_compared_with_the_one_before_and_a_cache_with_its_misses(api, store):
    before = [request(START - timedelta(days=3), ttft_ms=1000) for _ in range(4)]
    put(store, [*before, request(AT, ttft_ms=500, cache="miss"), request(AT, ttft_ms=120, cache="prompt")])
    changes = get(api, "charts/comparison")["changes"]
    assert changes == {"requests": -0.5, "error_rate": None, "ttft_p99": -0.5, "e2e_p99": 0}
    groups = get(api, "charts/figures", by="cache", measures="ttft", baseline="miss")["groups"]
    assert {group["key"]["cache"]: group["ttft_saved_ms"] for group in groups} == {
        "miss": None,
        "prompt": 380,
    }


def test_only_a_cache_that_skips_the_queue_is_credited_with_the_queue_wait(api, store, platform, configure):
    times_ms = {
        "miss": [(3300, 3000), (5400, 5000), (900, 400), (4600, 4000)],
        "prompt": [(250, 50)],
        "template": [(9100, 9000)],
        "exact": [(5, None)],
    }
    put(
        store,
        [
            request(AT, cache=cache, ttft_ms=ttft, **({"queue_wait_ms": wait} if wait else {}))
            for cache, pairs in times_ms.items()
            for ttft, wait in pairs
        ],
    )

    def saved():
        groups = get(api, "charts/figures", by="cache", measures="ttft", baseline="miss")["groups"]
        return {group["key"]["cache"]: group["ttft_saved_ms"] for group in groups}

    assert saved() == {"miss": None, "prompt": 400 - 200, "template": 400 - 100, "exact": 3300 - 5}
    configure("dashboard: {exact_up_to: 0}")
    platform.rollups.catch_up()
    assert saved() == {"miss": None, "prompt": None, "template": None, "exact": pytest.approx(3295, rel=0.01)}


def test_the_backends_caches_are_unknown_until_one_reports_on_them(api, store):
    def seen(tenant):
        figures = get(api, "charts/figures", where=f"tenant={tenant}")["total"]["figures"]
        return figures["cache_layer_rates"]["prompt"], figures["cached_tokens"]

    stored_answer = request(AT, tenant="silent", cache="exact", cached_tokens=0)
    put(store, [stored_answer, request(AT, tenant="silent", cache="miss")])
    put(store, [request(AT, tenant="reporting", cache="miss", cached_tokens=0)])

    assert (seen("silent"), seen("reporting")) == ((None, None), (0, 0))


def test_each_request_is_in_the_heatmap_band_that_holds_its_value(api, store):
    rows = varied_requests(500)
    put(store, rows)
    heat, values = get(api, "charts/heatmap"), measured_ms(rows, "ttft_us")
    assert heat["count"] == len(values)
    for low, high, band in zip(heat["edges"], heat["edges"][1:], heat["counts"], strict=False):
        assert sum(filter(None, band)) == sum(low < value <= high for value in values)


def retried_request(**fields):
    """A gateway's request whose first call gets a 429, and whose second starts 700 ms in."""
    envelope = request(
        AT, role="envelope", model="large", e2e_ms=3000, stages_us=[("auth", 50_000)], **fields
    )
    child = {"trace_id": envelope["trace_id"], "parent_id": envelope["span_id"]}
    refused = {"model": "large", "provider": "a", "outcome": "rejected", "status": 429, "e2e_ms": 450}
    answered = {"model": "small", "provider": "b", "e2e_ms": 2300, "ttft_ms": 300, "queue_wait_ms": 100}
    return [
        envelope,
        request(AT - timedelta(seconds=2.5), **child, **refused),
        request(AT, **child, **answered),
    ]


def test_the_hops_of_a_request_add_up_and_meet_their_allotments(api, platform, configure):
    configure("dashboard: {latency_budget: {auth: 40ms, queue: 200ms, rerank: 1s}}")
    put(platform.store, retried_request())
    platform.stitcher.catch_up()
    budget = get(api, "charts/budget")
    assert [(hop["name"], hop["mean_ms"], hop["used_share"], hop["over"]) for hop in budget["hops"]] == [
        ("auth", 50, 1.25, True),
        ("retries", 650, None, False),
        ("queue", 100, 0.5, False),
        ("prefill", 200, None, False),
        ("generation", 2000, None, False),
    ]
    assert budget["unreported"] == ["rerank"]
    (listed,) = get(api, "requests")["requests"]
    assert [hop["offset_ms"] for hop in listed["timeline"]] == [0, 50, 700, 800, 1000]
    assert [(each["status"], each["offset_ms"]) for each in listed["attempts"]] == [(429, 50), (None, 700)]


def test_attempts_show_the_429s_that_a_retry_hid(api, platform):
    put(platform.store, [*retried_request(), request(AT, model="large", provider="a")])
    platform.stitcher.catch_up()
    assert get(api, "charts/figures")["total"]["figures"]["status_429"] == 0
    groups = get(api, "charts/attempts")["groups"]
    assert [
        (*group["key"].values(), group["figures"]["requests"], group["figures"]["status_429"])
        for group in groups
    ] == [
        ("large", "a", 2, 1),
        ("small", "b", 1, 0),
    ]


def test_starvation_is_found_in_one_interval_and_needs_more_than_an_outlier(api, store):
    kinds = {
        "waits": (10, {"queue_wait_ms": 6000}),
        "shed": (10, {"outcome": "rejected"}),
        "lone": (1, {"queue_wait_ms": 9e4}),
    }
    rows = [
        request(AT, tenant=name, **fields) for name, (count, fields) in kinds.items() for _ in range(count)
    ]
    calm = [
        request(AT + timedelta(days=1), tenant=name, queue_wait_ms=1) for name in kinds for _ in range(300)
    ]
    put(store, rows + calm)
    groups = get(api, "charts/starvation", by="tenant")["groups"]
    assert {group["key"]["tenant"]: (group["intervals"], group["worst_wait_ms"]) for group in groups} == {
        "waits": (1, 6000),
        "shed": (1, None),
    }


def test_a_short_range_finds_a_small_starved_group_and_names_those_that_it_cannot_judge(api, store):
    def every(seconds, tenant, **fields):
        return [request(AT + timedelta(seconds=at), tenant=tenant, **fields) for at in range(0, 600, seconds)]

    put(store, every(15, "chat", queue_wait_ms=13_000) + every(15, "well", queue_wait_ms=1))
    put(store, every(100, "rare", queue_wait_ms=1) + every(15, "gave-up", outcome="cancelled"))
    put(store, every(15, "ends-badly", queue_wait_ms=1))
    put(store, [request(AT + timedelta(minutes=11), tenant="ends-badly", queue_wait_ms=13_000)])
    short = {"from": AT.isoformat(), "to": (AT + timedelta(minutes=15)).isoformat()}

    found = get(api, "charts/starvation", by="tenant", **short)

    assert [(each["key"]["tenant"], each["intervals"]) for each in found["groups"]] == [("chat", 2)]
    assert {each["key"]["tenant"] for each in found["unjudged"]} == {"rare", "gave-up", "ends-badly"}


def test_imbalance_compares_only_the_replicas_of_one_model(api, store):
    output = [("large", "a", 300), ("large", "b", 100), ("small", "c", 9000), ("large", "", 5000)]
    put(
        store,
        [
            request(AT, model=model, replica=replica, output_tokens=tokens)
            for model, replica, tokens in output
        ],
    )
    alone, silent = AT + timedelta(hours=1), AT + timedelta(hours=2)
    put(store, [request(alone, model="large", replica="d", output_tokens=7)])
    put(store, [request(silent, model="large", replica=name, outcome="error") for name in "ab"])
    fleet = AT + timedelta(hours=3)
    put(store, [request(fleet, model="large", replica=f"r{n}", output_tokens=n) for n in range(1, 200)])

    (model,) = get(api, "charts/imbalance")["models"]
    assert (model["model"], model["replicas"]) == ("large", 202)
    assert model["points"][:5] == [1.5, None, None, 199 / 100, None]


def test_the_slowest_are_right_even_when_resends_crowd_the_top(api, store):
    rows = varied_requests(300)
    put(store, rows)
    for _ in range(5):
        put(store, [max(rows, key=lambda row: row["e2e_us"])])
    for order in ("e2e", "ttft"):
        expected = sorted((row[f"{order}_us"] / 1000 for row in rows if row[f"{order}_us"]), reverse=True)
        assert [
            each[f"{order}_ms"] for each in get(api, "requests", order=order, limit=3)["requests"]
        ] == expected[:3]
    failed = sorted(
        (row for row in rows if row["outcome"] in ("error", "rejected")), key=lambda row: row["ended_at"]
    )
    latest = get(api, "requests", only="failed", limit=2)["requests"]
    assert [each["trace_id"] for each in latest] == [row["trace_id"].hex() for row in failed[:-3:-1]]


def test_a_trace_is_found_by_its_id_and_links_to_the_tracing_tool(api, store, configure):
    configure("dashboard: {trace_url: 'https://traces.example/{trace_id}?q={}&span={span_id}'}")
    wanted = request(AT)
    put(store, [wanted, request(AT)])
    trace, span = wanted["trace_id"].hex(), wanted["span_id"].hex()
    (found,) = get(api, "requests", trace_id=trace.upper())["requests"]
    assert found["trace_url"] == f"https://traces.example/{trace}?q={{}}&span={span}"


def test_the_csv_keeps_names_from_running_as_formulas(api, store):
    put(store, [request(AT, tenant="=1+1", model='a,"b"', ttft_ms=1.5)])
    (row,) = csv.DictReader(io.StringIO(api.get("/api/v1/requests.csv", params=RANGE).text))
    assert (row["tenant"], row["model"], row["ttft_ms"], row["cost"]) == ("'=1+1", 'a,"b"', "1.5", "")


def test_the_context_follows_the_zone_and_the_filters(api, configure):
    configure(CONTRACTS)
    api.headers["Authorization"] = "Bearer token-for-everything"
    context = get(api, "charts/context", tz="Europe/Paris", where="tenant=globex", **{"from": "2026-12-12"})
    assert datetime.fromisoformat(context["from"]) == datetime(2026, 12, 11, 23, tzinfo=UTC)
    assert context["sla_lines"] == [{"measure": "tps", "value": 40, "label": "SLA ≥ 40 tok/s: globex P5"}]
    assert context["shades"] == [
        {"kind": "maintenance", "start": "2026-12-13T04:00:00Z", "end": "2026-12-13T05:00:00Z"}
    ]


def test_a_standing_says_its_age_and_follows_new_requests_and_new_terms(api, store, configure, clock):
    configure(CONTRACTS)
    api.headers["Authorization"] = "Bearer token-for-everything"

    def state():
        (standing,) = standings(api, contract="acme")
        assert datetime.fromisoformat(standing["computed_at"]) == clock.now
        return standing["report"]["objectives"][0]["state"]

    # One request, in a month that nobody watched.
    put(store, [request(AT, tenant="acme", priority="P0", ttft_ms=100)])
    assert state() == "unproven"
    put(store, [request(AT, tenant="acme", priority="P0", ttft_ms=2000)])
    clock.advance(hours=1)
    assert state() == "breached"
    configure(CONTRACTS.replace("1.5s", "2s"))
    assert state() == "unproven"


def test_the_evaluation_for_budget_tickets_renews_a_standing(api, platform, configure):
    configure(CONTRACTS)
    api.headers["Authorization"] = "Bearer token-for-everything"
    put(platform.store, [request(AT, tenant="acme", priority="P0", ttft_ms=100)])
    assert standings(api, contract="acme")[0]["report"]["requests"] == 1
    put(platform.store, [request(AT, tenant="acme", priority="P0", ttft_ms=2000)])
    platform.standings.refresh(platform.clock())
    assert standings(api, contract="acme")[0]["report"]["requests"] == 2


def test_a_bound_token_sees_nothing_of_another_tenant_in_any_route(api, platform, configure):
    configure(CONTRACTS + "dashboard: {exact_up_to: 0}")
    secret = dict.fromkeys(("tenant", "model", "provider", "replica", "feature"), "globex")
    theirs = [
        request(AT + timedelta(hours=1), **secret, ttft_ms=9, queue_wait_ms=9e4, stages_us=[("globex", 1)])
        for _ in range(20)
    ]
    put(platform.store, [request(AT, tenant="acme", ttft_ms=5), *theirs])
    platform.rollups.catch_up()
    api.headers["Authorization"] = "Bearer token-for-everything"
    assert len(standings(api)) == 2

    api.headers["Authorization"] = "Bearer token-for-acme-only"
    routes = [
        path
        for path in api.get("/api/v1/openapi.json").json()["paths"]
        if path.startswith(("/api/v1/charts", "/api/v1/requests"))
    ]
    for path in routes:
        response = api.get(path, params=RANGE | {"by": "tenant", "spans": 5})
        assert response.is_success
        assert "globex" not in response.text, path
        assert api.get(path, headers={"Authorization": ""}).status_code == 401
    assert get(api, "charts/heatmap")["count"] == get(api, "charts/comparison")["current"]["requests"] == 1
    assert datetime.fromisoformat(get(api, "charts/latest")["ended_at"]) == AT
    assert get(api, "charts/recent", spans=5)["from"] is None
    assert get(api, "charts/figures", where="tenant=globex")["total"]["figures"]["requests"] == 0
    assert api.get("/api/v1/charts/standings", params={"contract": "globex"}).status_code == 404


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("charts/figures?by=tennant", "did you mean 'tenant'"),
        ("charts/figures?measures=tfft", "did you mean 'ttft'"),
        ("charts/figures?groups=101", "groups"),
        ("charts/figures?from=0001-01-01", "between the years"),
        ("charts/context?from=2030-01-01", "before it starts"),
        ("charts/context?tz=Mars", "not a time zone"),
        ("requests?trace_id=zz", "hexadecimal"),
    ],
)
def test_a_bad_question_is_told_why(api, path, cause):
    response = api.get(f"/api/v1/{path}")
    assert response.status_code == 400
    assert cause in response.json()["detail"]
