"""What matters is in sight, on a laptop and on a phone."""

from datetime import timedelta

import pytest

from tests.dashboards.test_pages import AT, CONFIGURATION
from tests.support.requests import put, request

PHONE = {"width": 390, "height": 800}


def hidden_px(visitor):
    """The most that any table keeps beyond its edges."""
    return visitor.main.locator(".tm-table").evaluate_all(
        "all => Math.max(...all.flatMap("
        "box => [box.scrollHeight - box.clientHeight, box.scrollWidth - box.clientWidth]))"
    )


@pytest.mark.parametrize(("breached", "shown", "folded"), [(1, 12, "3 more"), (14, 14, "1 more")])
def test_every_breach_is_in_sight_and_first(visitor, store, configure, breached, shown, folded):
    limits = ["9s"] * (15 - breached) + ["1ms"] * breached
    objectives = [
        f"{{name: o{n}, measure: e2e, at_most: {each}, target: 99}}" for n, each in enumerate(limits)
    ]
    configure(f"contracts: [{{name: acme, objectives: [{', '.join(objectives)}]}}]")
    put(store, [request(AT, e2e_ms=500)])
    visitor.page.set_viewport_size(PHONE)

    visitor.open()

    visitor.main.get_by_text(f"{folded}: {15 - shown} unproven").wait_for()
    states = [row["State"] for row in visitor.table()]
    assert states == ["✕ breached"] * breached + ["! unproven"] * (shown - breached)
    assert hidden_px(visitor) == 0


def test_a_long_legend_is_whole_and_leaves_the_plot_its_height(visitor, store, configure):
    configure(CONFIGURATION)
    put(store, [request(AT, replica=f"replica-{n:02}", ttft_ms=100) for n in range(12)])
    visitor.page.set_viewport_size(PHONE)

    visitor.open("latency?by=replica")

    plot = visitor.main.locator(".nsewdrag").first.bounding_box()
    last = visitor.main.locator(".legend").first.locator(".legendtext").last.bounding_box()
    assert plot["height"] >= 120
    assert last["y"] + last["height"] < plot["y"]


def test_the_first_requests_are_plainly_visible_and_their_interval_is_as_long_as_it_says(
    visitor, store, clock
):
    clock.advance(minutes=2)
    put(store, [request(clock.now - timedelta(seconds=30), ttft_ms=60)])

    visitor.open()

    plot = visitor.main.locator(".nsewdrag").first.bounding_box()
    dot = visitor.main.locator(".scatterlayer .point").first.bounding_box()
    assert dot["width"] >= 6
    assert dot["x"] + dot["width"] < plot["x"] + plot["width"]
    assert (
        max(visitor.main.locator(".barlayer .point").evaluate_all("all => all.map(e => e.getBBox().width)"))
        >= 2.5
    )
    assert visitor.chart()["unset"]["hovertext"][-1].endswith("2 min from 2026-12-15 12:00:00")


def test_the_key_to_the_strips_is_shown_only_with_a_chart(visitor, store, configure):
    configure(CONFIGURATION)
    put(store, [request(AT, ttft_ms=60)])

    for page, is_shown in (("latency", True), ("gateway", False)):
        visitor.open(f"{page}?from=now-7d")
        assert ("maintenance" in visitor.text()) == is_shown
