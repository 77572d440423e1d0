"""What the gateway states about a request, from its spans to the charts."""

import pytest

from tests.support.gateway_traffic import hedged, relayed, retried, ship


def get(api, path, **params):
    return api.get(f"/api/v1{path}", params=params).raise_for_status().json()


def listed(api, **params):
    return get(api, "/requests", **params)["requests"]


@pytest.mark.parametrize("loser", ["cancelled", "error"])
def test_a_hedged_request_is_one_request_and_no_retry(api, loser):
    ship(api, hedged(loser))

    kinds = get(api, "/charts/extra-work")["total"]["kinds"]

    assert [kinds[kind]["requests"] for kind in ("all", "hedged", "retried")] == [1, 1, 0]
    assert (kinds["all"]["retries"], kinds["all"]["hedged_copies"], kinds["all"]["wasted_ms"]) == (0, 1, 600)
    (request,) = listed(api)
    assert (request["outcome"], request["labels"]["error_type"]) == ("ok", None)
    hops = {hop["name"]: hop["duration_ms"] for hop in request["timeline"]}
    assert hops == {"hedge": 400, "queue": 100, "prefill": 200, "generation": 300}


def test_a_timeline_has_the_gateways_hops_in_the_order_in_which_they_happened(api):
    stages = {"read_request": 10, "connect": 20}
    ship(api, relayed(queue_wait_ms=100.0, ttft_ms=700.0, stages=stages))

    (request,) = listed(api)

    starts_ms = [(hop["name"], hop["offset_ms"]) for hop in request["timeline"]]
    assert starts_ms == [
        ("read_request", 0),
        ("queue", 10),
        ("connect", 110),
        ("prefill", 130),
        ("generation", 700),
    ]


def test_a_request_that_reached_no_backend_made_no_attempt(api, platform):
    ship(api, relayed(100, outcome="rejected"), relayed(200, cache="exact"), relayed(300, replica="gpu"))

    assert sorted((each["e2e_ms"], len(each["attempts"])) for each in listed(api)) == [
        (100, 0),
        (200, 0),
        (300, 1),
    ]
    assert get(api, "/charts/attempts")["total"]["figures"]["requests"] == 1
    stored = platform.store.rows("SELECT attempts FROM requests ORDER BY e2e_ms")
    assert [row["attempts"] for row in stored] == [0, 0, 1]


def test_retries_and_fallbacks_are_counted_with_what_they_cost(api):
    lost = relayed(attempts=[("error", 0, 40), ("error", 90, 910)], outcome="error", wasted_ms=950.0)
    ship(api, retried(), lost, hedged(), relayed(attempts=[("ok", 0, 1000)]), relayed())

    chart = get(api, "/charts/extra-work")

    kinds = chart["total"]["kinds"]
    assert kinds["retried"] == {
        **{"requests": 2, "share": 0.4, "answered_share": 0.5},
        **{"retries": 3, "hedged_copies": 0, "wasted_ms": 1200, "cost": 0.5},
    }
    assert (kinds["fell_back"]["requests"], kinds["all"]["wasted_ms"], kinds["hedged"]["cost"]) == (
        1,
        1800,
        None,
    )
    assert [point for point in chart["points"] if point] == [chart["total"]]
    assert [len(listed(api, only=kind)) for kind in ("retried", "hedged", "fell_back")] == [2, 1, 1]


def test_requests_that_were_cut_off_do_not_flatter_the_predictions(api, store):
    answered = [relayed(ms, predicted_ms=1000.0, replica="a") for ms in (799, 800, 1000, 1100, 1250, 1251)]
    others = [
        relayed(ms, predicted_ms=1000.0, replica="b", outcome=outcome)
        for outcome, ms in (("timeout", 1050), ("cancelled", 3000), ("cancelled", 10), ("rejected", 1))
    ]
    ship(api, *answered, *others, relayed(outcome="timeout"))

    chart = get(api, "/charts/predictions")

    total = chart["total"]
    assert (total["requests"], total["left_out"]) == (8, 2)
    assert total["shares"] == {"sooner": 1 / 8, "as_predicted": 4 / 8, "later": 1 / 8, "cut_off": 2 / 8}
    assert (total["error_ms"], total["actual_ms"]["p50"]) == ({"p50": 100, "p95": None}, 1100)
    assert {each["replica"]: each["error_ms"]["p95"] for each in chart["replicas"]} == {"a": 251, "b": None}
    assert [point for point in chart["points"] if point] == [total]
    assert [len(listed(api, only=fate)) for fate in total["shares"]] == [1, 4, 1, 2]
    for rows in (listed(api), store.rows("SELECT prediction_error_ms FROM requests")):
        errors_ms = sorted(
            row["prediction_error_ms"] for row in rows if row["prediction_error_ms"] is not None
        )
        assert errors_ms == [-201, -200, 0, 50, 100, 250, 251, 2000]


def test_no_requests_give_no_figures_and_not_zeros(api):
    predictions, work = (get(api, f"/charts/{name}")["total"] for name in ("predictions", "extra-work"))

    assert (predictions["error_ms"]["p50"], predictions["shares"]["later"]) == (None, None)
    assert (work["kinds"]["all"]["share"], work["kinds"]["all"]["wasted_ms"]) == (None, None)


def test_only_the_gateways_own_error_type_is_kept(api):
    ship(api, relayed(outcome="rejected", cause="queue_full"))
    ship(api, relayed(outcome="error", cause="CANARY quoted a prompt"), scope="other")

    groups = get(api, "/stats", by="error_type")["groups"]

    assert {each["key"]["error_type"]: each["requests"] for each in groups} == {"queue_full": 1, None: 1}


def test_an_exact_hit_counts_the_same_from_the_roll_ups(api, platform, clock, configure):
    ship(api, relayed(cache="exact"), *(relayed(cache="miss") for _ in range(3)))
    configure("dashboard: {exact_up_to: 0}")
    clock.advance(hours=2)
    platform.rollups.catch_up()

    chart = get(api, "/charts/figures")

    assert (chart["exact"], chart["total"]["figures"]["cache_layer_rates"]["exact"]) == (False, 0.25)


def test_a_files_column_of_predictions_is_not_taken_for_the_gateways(api):
    rows = "timestamp,e2e_ms,status,predicted\n2026-12-15T10:00:00Z,100,200,cat\n"

    api.post("/api/v1/imports", params={"name": "a.csv"}, content=rows).raise_for_status()

    assert [each["predicted_ms"] for each in listed(api)] == [None]
