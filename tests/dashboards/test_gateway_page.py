"""The Gateway page, in Chromium."""

from urllib.parse import parse_qs, urlsplit

from tests.support.gateway_reports import report
from tests.support.gateway_traffic import hedged, relayed, retried, ship
from tests.support.requests import put, request


def test_now_shows_queues_backends_and_replicas_and_silence_as_unknown(visitor, platform, clock):
    platform.gateways.hear(report(waiting=3, scaling={"requests_per_second": 4}, demand={"arrivals": 600}))
    visitor.open("gateway")

    assert visitor.table(0) == [
        {"Route": "chat", "Priority": "P0", "Waiting": "3", "Longest wait": "2,000 ms"}
    ]
    assert [visitor.table(1)[0][name] for name in ("Health", "Slots in use")] == ["✓ In", "2 of 8"]
    assert "3 replicas chat 0 requests refused for lack of capacity" in visitor.text()
    visitor.open("gateway?priority=P1")
    assert [visitor.table(0)[0][name] for name in ("Priority", "Waiting")] == ["P1", "0"]

    clock.advance(minutes=1)
    visitor.open("gateway")

    assert "has stopped reporting" in visitor.text()
    assert (visitor.table(0)[0]["Waiting"], visitor.table(1)[0]["Health"]) == ("! Unknown", "! Unknown")
    assert "3 replicas chat" in visitor.text()


def test_the_tabs_show_the_gateways_requests_in_view_and_a_click_opens_them(visitor, api, store, clock):
    refused = [relayed(1, outcome="rejected", cause="queue_full", tenant=name) for name in ("a", "a", "b")]
    timed = [relayed(predicted_ms=900.0, cache="exact"), relayed(predicted_ms=500.0, outcome="timeout")]
    ship(api, *refused, *timed, hedged(), retried(), relayed(cache="miss"))
    put(store, [request(clock().replace(hour=11), layer="engine", outcome="error")])
    visitor.open("gateway?from=now-1h&gateway=Refusals")

    (row,) = visitor.table()
    assert (row["Cause"], row["Requests"], row["Share of all"]) == ("queue_full", "3", "37.50%")
    assert "1 request failed with no cause on record" in visitor.text()
    visitor.tab("Retries, tiers and hedges")
    rows = {each["Kind"]: (each["Requests"], each["Slot time wasted"]) for each in visitor.table()}
    assert (rows["Retried"], rows["Hedged"], rows["All"]) == (
        ("1", "250 ms"),
        ("1", "600 ms"),
        ("8", "850 ms"),
    )
    visitor.tab("Cache")
    assert max(filter(None, visitor.chart()["exact"]["y"])) == 0.5
    visitor.tab("Predictions")
    assert [visitor.table()[-1][name] for name in ("Cut off", "Error P50", "Error P95")] == [
        "50.00%",
        "100 ms",
        "cut off",
    ]

    visitor.open("gateway?from=now-1h&gateway=Refusals&tenant=a")
    visitor.click_point("2026-12-15 11:30:30", 1)

    assert parse_qs(urlsplit(visitor.page.url).query)["error_type"] == ["queue_full"]
    assert "2 of 2" in visitor.text()

    visitor.open("gateway?from=now-1h&gateway=Cache")
    visitor.click_point("2026-12-15 11:30:30", 0.25)

    opened = parse_qs(urlsplit(visitor.page.url).query)
    assert (opened["cache"], opened["layer"]) == (["exact"], ["gateway"])


def test_an_error_rate_stands_beside_the_requests_that_it_does_not_count(visitor, api):
    ship(api, retried(), *(relayed(outcome=each) for each in ("rejected", "throttled", "throttled")))

    visitor.open("gateway?gateway=Retries,+tiers+and+hedges")

    columns = ("Tier", "Requests", "Errors", "Not counted", "Error rate")
    assert [[row[name] for name in columns] for row in visitor.table(1)[1:]] == [
        ["(not set)", "3", "1", "2", "100.00%"],
        ["All", "4", "1", "2", "50.00%"],
    ]
    assert "Not counted: throttled (2)." in visitor.text()
