from datetime import date, timedelta

from store.spans import write_spans
from tailmark.demo.traffic import simulate_day
from tests.support.requests import put, request


def test_a_replay_of_the_range_in_view_gives_its_recommendation(visitor, store):
    write_spans(store, simulate_day(date(2026, 10, 9)))
    visitor.open("planning?from=2026-10-09T14:00&to=2026-10-09T14:20")

    visitor.click(visitor.main.get_by_text("The range in view"))
    with visitor.redrawing():
        visitor.main.get_by_role("button", name="Replay").dblclick()
    visitor.main.get_by_text("How far to trust it").wait_for()

    assert "Serve the most urgent requests first" in visitor.text()
    assert "Close to the record" in visitor.text()
    assert [row["Policy"] for row in visitor.table()][:2] == [
        "fcfs+shared-queue (today)",
        "priority+shared-queue",
    ]
    assert " --" not in visitor.text()

    visitor.main.get_by_text("Policies, replicas and stress").click()
    visitor.fill("Replicas", "6")
    assert "Recommendation" not in visitor.text()
    visitor.press("Replay")
    assert visitor.table()[0]["Policy"] == "fcfs+shared-queue (today), with 6 replicas"


def test_a_typed_load_is_carried_by_a_link_and_sized(visitor):
    visitor.open("planning")
    visitor.tab("Replicas and cost")

    visitor.fill("Load", "30x10h,5x14h")
    visitor.fill("Requests/s for a replica", "10")
    visitor.open(visitor.page.url.removeprefix(f"{visitor.url}/") + "&batch_share=7&min_replicas=x")
    visitor.press("Estimate")

    assert [text.strip() for text in visitor.main.locator(".tm-value").all_inner_texts()] == ["3", "72", "44"]
    visitor.fill("Contract to keep", "acme")
    assert "clear it or the typed traffic" in visitor.text()


def test_the_queue_page_shows_quotas_with_their_names_as_text(visitor, store, configure, clock):
    configure("planning: {quotas: [{name: '<b>*all*</b>', requests_per_minute: 2}]}")
    put(store, [request(clock.now - timedelta(minutes=5)) for _ in range(3)])
    visitor.open("queues")

    visitor.tab("Live load and quotas")

    (row,) = visitor.table()
    assert (row["Quota"], row["Busiest minute"]) == ("<b>*all*</b>", "3")
