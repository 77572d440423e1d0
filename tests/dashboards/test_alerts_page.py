"""Alerts in Chromium: no false all-clear, and controls that act once."""

from datetime import timedelta

import pytest

from alerts.silencer import Silencer
from tests.dashboards.test_pages import AT
from tests.dashboards.test_view import where
from tests.support.requests import put, request

RULE = "{name: slow, measure: e2e, above: 1s, for: 0s, match: {priority: [P0, P1]}, by: [endpoint]}"


@pytest.fixture
def firing(platform, configure, clock):
    configure(f"alerts: {{rules: [{RULE}]}}")
    ended = clock.now - timedelta(seconds=45)
    rows = [
        request(ended, endpoint=f"e{n:02}", priority=each) for n in range(12) for each in ("P0", "P2") * 12
    ]
    put(platform.store, rows)
    platform.alerts.run(clock.now)


def test_a_card_says_that_nobody_was_told_and_opens_the_rules_own_requests(visitor, firing):
    visitor.open("alerts?endpoint=other")
    assert ("The filters hide 12" in visitor.text(), "Nothing was firing" in visitor.text()) == (True, False)

    visitor.open("alerts?endpoint=e03&tenant=acme")
    assert "Nobody was told: no receiver takes it" in visitor.text()
    visitor.press("Its requests since 11:55")

    path, shown = where(visitor)
    assert (path, shown["priority"], shown["list"], "tenant" in shown) == ("/requests", "P0,P1", "e2e", False)
    assert shown["from"] == "2026-12-15T11:55:00Z"
    assert "12 of 12" in visitor.text()


def test_any_card_can_be_acknowledged_and_silenced_once(visitor, api, firing):
    visitor.open()
    assert "These are the first 3 of 12 firing or pending alerts" in visitor.text()
    visitor.press("Show more")
    visitor.press("Show more")
    card = visitor.main.locator("[class*='st-key-card-']").filter(has_text="endpoint=e11")

    visitor.click(card.get_by_role("button", name="Acknowledge"))
    card.get_by_role("button", name="Silence").click()
    form = visitor.page.get_by_test_id("stPopoverBody")
    form.get_by_role("textbox", name="Reason").fill("known")
    with visitor.redrawing():
        form.get_by_role("button", name="Silence this alert").dblclick()

    card.get_by_text("It is muted").wait_for()
    assert "acknowledged by" in card.inner_text()
    silences = api.get("/api/v1/alerts/silences").json()["silences"]
    assert [each["match"] for each in silences] == [{"alertname": ["slow"], "endpoint": ["e11"]}]


def test_a_silence_that_is_still_to_come_is_not_in_force(visitor, api):
    later = {"match": {}, "reason": "upgrade", "starts_at": "2026-12-17T12:00:00Z", "duration": "1h"}
    api.post("/api/v1/alerts/silences", json=later).raise_for_status()

    visitor.open("alerts?alerts=Silences")

    assert "No silence is in force" in visitor.text()
    assert "not yet in force" in visitor.text()


def test_a_rehearsal_that_pages_nobody_says_why(visitor, store):
    put(store, [request(AT + timedelta(minutes=n), e2e_ms=50_000 if n < 2 else 9) for n in range(20)])
    visitor.open("alerts?alerts=Rehearse+a+threshold&rehearse=e2e")
    visitor.fill("For", "0s")

    visitor.press("Rehearse")
    assert "paged 0 times" in visitor.text()
    assert "by too few requests" in visitor.text()

    visitor.choose("Queue wait")
    assert "would have paged" not in visitor.text()
    visitor.press("Rehearse")
    assert "None of these requests has that measure" in visitor.text()


def test_a_silence_is_in_force_as_soon_as_it_is_added(visitor, clock):
    visitor.open("alerts?alerts=Silences")
    visitor.main.get_by_role("combobox").fill("endpoint=chat")
    visitor.page.get_by_role("option", name="endpoint=chat").click()
    visitor.page.keyboard.press("Escape")
    visitor.main.get_by_role("textbox", name="Reason").fill("known")
    # Time passes between the start of the drawing and the adding.
    with pytest.MonkeyPatch.context() as patch:
        add = Silencer.add
        patch.setattr(Silencer, "add", lambda *given: (clock.advance(seconds=1), add(*given))[1])
        visitor.press("Add the silence")

    assert "silenced endpoint=chat" in visitor.text()
    assert "in force" not in visitor.text()


def test_a_mistake_in_a_rehearsal_is_named_by_its_control(visitor):
    visitor.open("alerts?alerts=Rehearse+a+threshold")
    visitor.fill("Window", "banana")
    visitor.press("Rehearse")

    assert "“Window”: 'banana'" in visitor.text()
