"""The view is the URL, one action is one step of history, and a click opens what it promised."""

from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

from tests.dashboards.test_pages import AT, HELD_REFRESH
from tests.support.requests import put, request


def where(visitor):
    address = urlsplit(visitor.page.url)
    return address.path, {name: ",".join(values) for name, values in parse_qs(address.query).items()}


def go_back(visitor):
    with visitor.redrawing():
        visitor.page.go_back()


def test_back_undoes_one_click_and_a_link_holds_all_of_the_view(visitor, store):
    put(store, [request(AT, replica="a", e2e_ms=9000), request(AT, replica="b", e2e_ms=10)])
    visitor.open("latency?by=replica&tz=UTC")
    visitor.choose("End-to-end time")
    before = where(visitor)

    visitor.click_point("2026-12-15 06:07:30", 9000)

    clicked = {"from": "2026-12-15T06:00:00Z", "to": "2026-12-15T06:15:00Z", "replica": "a", "tz": "UTC"}
    assert where(visitor) == ("/requests", clicked | {"list": "e2e"})
    link = visitor.sidebar.get_by_role("link", name="Sources").get_attribute("href")
    assert parse_qs(urlsplit(link).query) == {name: [value] for name, value in clicked.items()}
    go_back(visitor)
    assert where(visitor) == before == ("/latency", {"by": "replica", "tz": "UTC", "measure": "e2e"})
    assert [row["Replica"] for row in visitor.table()] == ["a", "b", "All"]

    visitor.sidebar.get_by_role("combobox").first.click()
    visitor.click(visitor.page.get_by_role("option", name="Last hour"))
    assert "None in this range" in visitor.text()
    go_back(visitor)
    visitor.tab("Heatmap")
    visitor.go("Overview")
    go_back(visitor)
    assert "Each column covers" in visitor.text()
    go_back(visitor)
    assert (where(visitor), visitor.table()[-1]["Requests"]) == (before, "2")


def test_a_ticked_row_stays_open_while_requests_arrive(visitor, store, clock):
    put(store, rows := [request(AT, ttft_ms=ms) for ms in (30, 20, 10)])
    visitor.page.add_init_script(HELD_REFRESH)
    visitor.open("requests?refresh=10s")
    put(store, [request(AT, ttft_ms=99)])
    clock.advance(seconds=5)

    with visitor.redrawing():
        visitor.main.get_by_test_id("stDataFrame").click(position={"x": 15, "y": 80})
    with visitor.redrawing():
        visitor.page.evaluate("window.refresh()")

    assert f"Trace {rows[1]['trace_id'].hex()}" in visitor.text()
    visitor.press("Update the list")
    assert "4 of 4" in visitor.text()


def test_the_late_bar_opens_the_late_and_a_list_clears_the_trace(visitor, store):
    late, failed = request(AT, deadline_ms=1000), request(AT, outcome="error")
    put(store, [late, failed, request(AT, e2e_ms=60_000), request(AT, deadline_ms=9000)])
    visitor.open("queues?queues=Deadlines+and+cost")

    visitor.click_point("2026-12-15 06:07:30", 0.25)
    assert (f"Trace {late['trace_id'].hex()}" in visitor.text(), " of " in visitor.text()) == (True, False)

    visitor.open(f"requests?trace={late['trace_id'].hex()}")
    visitor.choose("Failed")
    assert where(visitor) == ("/requests", {"list": "failed"})
    assert f"Trace {failed['trace_id'].hex()}" in visitor.text()


def test_a_csv_that_cannot_hold_the_list_says_so(visitor, store):
    put(store, [request(AT + index * timedelta(seconds=1)) for index in range(10_001)])

    visitor.open("requests?list=latest")

    assert "50 of over 10,000" in visitor.text()
    assert "Download only the first 10,000" in visitor.text()


def test_a_slow_replica_with_little_traffic_has_its_own_line(visitor, store):
    busy = [request(AT, replica=f"r{n:02}", ttft_ms=100) for n in range(11) for _ in range(20)]
    put(store, busy + [request(AT, replica="tired", ttft_ms=4000) for _ in range(5)])

    visitor.open("latency?by=replica")

    assert {row["Replica"]: row["Requests"] for row in visitor.table()}.items() >= {
        "tired": "5",
        "(other)": "60",
    }.items()


def test_no_attribute_is_asked_for_when_every_request_failed(visitor, store):
    put(store, [request(AT, outcome="error")])

    visitor.open("latency")

    assert "None of these requests succeeded" in visitor.text()
    assert "tailmark.ttft_ms" not in visitor.text()


def test_a_link_carries_the_ticked_request_though_it_has_left_the_list(visitor, store):
    put(store, rows := [request(AT, ttft_ms=ms) for ms in (30, 20, 10)])
    first, second = (f"Trace {row['trace_id'].hex()}" for row in rows[:2])
    visitor.open("requests")
    with visitor.redrawing():
        visitor.main.get_by_test_id("stDataFrame").click(position={"x": 15, "y": 80})
    link = visitor.page.url.removeprefix(f"{visitor.url}/")
    go_back(visitor)
    assert first in visitor.text()

    visitor.open(link)
    assert (second in visitor.text(), "not among these rows" in visitor.text()) == (True, False)
    put(store, [request(AT, ttft_ms=99) for _ in range(50)])
    visitor.open(link)
    assert (second in visitor.text(), "not among these rows" in visitor.text()) == (True, True)
    with visitor.redrawing():
        visitor.main.get_by_test_id("stDataFrame").click(position={"x": 15, "y": 80})
    assert (second in visitor.text(), "that was ticked" in visitor.text()) == (False, False)


def test_the_overviews_link_opens_it_in_a_new_tab(visitor):
    visitor.open("gateway?tenant=acme")

    link = visitor.sidebar.get_by_role("link", name="Overview").evaluate("link => link.href")
    visitor.open(link.removeprefix(f"{visitor.url}/"))

    assert (visitor.main.locator("h1").inner_text(), where(visitor)[1]) == ("Overview", {"tenant": "acme"})
