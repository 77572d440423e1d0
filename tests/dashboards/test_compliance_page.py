"""The Compliance page shows the money that was issued."""

from datetime import UTC, datetime, timedelta

import pytest

from analytics.standings import Standings
from core.time import Period
from store.coverage import record_coverage
from store.retention import delete_requests_before
from tests.dashboards.test_layout import hidden_px
from tests.support.requests import put, request

NOVEMBER = Period(datetime(2026, 11, 1, tzinfo=UTC), datetime(2026, 12, 1, tzinfo=UTC))
OUTAGE = datetime(2026, 11, 12, 9, tzinfo=UTC)
CONTRACT = """
contracts:
  - name: acme
    match: {tenant: acme}
    fee: 20000
    currency: EUR
    max_silence: 40d
    objectives:
      - {name: t, measure: e2e, at_most: 9s, target: 99, for_each: {priority: [unset, a, b, c, d, e]}}
      - {name: uptime, measure: uptime, method: requests, target: 99, credits: [{below: 99, percent: 10}]}
"""


@pytest.fixture
def november(store, configure, monkeypatch):
    monkeypatch.setattr("reports.pdf.render.render_pdf", lambda *_: b"%PDF-")
    configure(CONTRACT)
    put(store, [request(OUTAGE, tenant="acme", outcome="error")])
    put(
        store,
        [request(OUTAGE + timedelta(days=1), tenant="acme", priority=each) for each in ("unset", *"abcde")],
    )


def opened(visitor, more=""):
    visitor.open(f"compliance?month=2026-11{more}")
    visitor.main.get_by_text("Objectives in 2026-11").wait_for()
    visitor.main.get_by_text("still being computed").wait_for(state="hidden")
    return next(row for row in visitor.table() if row["Period"] == "2026-11")


def test_an_issued_period_keeps_its_figures_and_is_flagged_when_todays_differ(
    visitor, api, store, november, configure
):
    record_coverage(store, "test", NOVEMBER)
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    entry = {"from": "2026-11-12", "to": "2026-11-13", "reason": "theirs"}
    api.post("/api/v1/contracts/acme/exclusions", json=entry).raise_for_status()

    row = opened(visitor)
    assert (row["Credit"], row["Statement"], row["Objectives"].split(" ✓")[0]) == (
        "2,000.00 EUR",
        "! revision 1; differs today",
        "✕ uptime 85.714%",
    )
    assert "Earned by uptime" in visitor.text()
    assert "since the statement" in visitor.text()

    visitor.page.get_by_role("button", name="Issue a revision").click()
    visitor.press("Issue it now")
    visitor.main.get_by_text("As issued in revision 2").wait_for()
    with visitor.page.expect_download() as download:
        visitor.main.locator(".st-key-card-revision-1").get_by_role("button", name="PDF").click()
    assert download.value.suggested_filename == "acme-2026-11-revision-1.pdf"

    configure("contracts: [{name: other, objectives: [{name: up, measure: uptime, target: 99}]}]")
    assert opened(visitor, "&contract=acme")["Credit"] == "0.00 EUR"
    visitor.open("compliance?contract=globex")
    assert ("No contract is named 'globex'" in visitor.text(), "Period by period" in visitor.text()) == (
        True,
        False,
    )


def test_an_admin_settles_a_doubt_and_approves(visitor, api, store, november):
    record_coverage(store, "test", Period(NOVEMBER.start + timedelta(days=2), NOVEMBER.end))
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    opened(visitor)

    visitor.press("Approve and send")
    visitor.main.get_by_text("Settle a doubt").click()
    # 28 of November's 30 days.
    visitor.main.get_by_text("held until you approve it: 93.333% of the period was monitored").wait_for()
    visitor.main.get_by_text("Exclude it").click()
    visitor.main.get_by_role("textbox", name="Reason").fill("before go-live")
    visitor.press("Record it")

    (entry,) = api.get("/api/v1/adjustments").json()["adjustments"]
    assert (entry["kind"], entry["start"], entry["end"]) == (
        "exclusion",
        "2026-11-01T00:00:00Z",
        "2026-11-03T00:00:00Z",
    )
    assert api.get("/api/v1/statements").json()["statements"][0]["approved_by"]


def test_a_tenant_is_not_offered_a_held_statement(visitor, api, november, configure):
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    configure(
        CONTRACT
        + "access: {tokens: [{name: ana, token: token-for-acme-only, role: read, match: {tenant: acme}}]}"
    )
    visitor.open("compliance?month=2026-11")

    visitor.page.get_by_role("textbox", name="Token").fill("token-for-acme-only")
    visitor.press("Sign in")

    visitor.main.get_by_text("Not issued. From the requests").wait_for()
    assert "Revision 1" not in visitor.text()
    assert "Signed in as ana (read, for tenant acme)" in visitor.sidebar.inner_text()


@pytest.mark.parametrize("cutoff", [OUTAGE + timedelta(hours=15), NOVEMBER.end])
def test_an_issued_period_whose_requests_expired_says_so_and_offers_no_change(
    visitor, api, store, november, cutoff
):
    record_coverage(store, "test", NOVEMBER)
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    delete_requests_before(store, cutoff)

    row = opened(visitor)

    assert (row["Statement"], row["Credit"]) == ("revision 1; requests expired", "2,000.00 EUR")
    assert f"The requests from before {cutoff:%Y-%m-%d} 00:00 have expired" in visitor.text()
    for absent in ("differ", "Settle a doubt", "Issue a revision", "draft PDF"):
        assert absent not in visitor.text()


@pytest.mark.parametrize("width", [390, 1366])
def test_no_row_or_column_is_out_of_sight(visitor, november, width):
    visitor.page.set_viewport_size({"width": width, "height": 800})
    opened(visitor)

    edges = visitor.main.locator("td").evaluate_all("all => all.map(td => td.getBoundingClientRect().right)")

    assert 0 < max(edges) <= width
    assert hidden_px(visitor) == 0


def test_the_ticket_of_a_held_statement_opens_its_month(visitor, api, november):
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    visitor.open("alerts")

    assert "contract=acme, month=2026-11 · since" in visitor.text()
    assert ("`" in visitor.text(), "ticket=" in visitor.text()) == (False, False)
    visitor.press("Its statement")

    assert "Objectives in 2026-11" in visitor.text()
    assert "Approve and send" in visitor.text()


def test_an_issued_month_says_that_only_the_comparison_is_pending(visitor, api, november, monkeypatch):
    api.post("/api/v1/statements/acme/2026-11/issue").raise_for_status()
    monkeypatch.setattr(Standings, "_compute", lambda *_: None)

    visitor.open("compliance")

    assert "The figures of 2026-12 are still being computed" in visitor.text()
    assert "For 2026-11, the issued figures are shown. Whether today’s" in visitor.text()
