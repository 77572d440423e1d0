"""What the first page of an outage says."""

from datetime import timedelta

import pyarrow as pa
import pytest

from core.failures import Failure
from core.spans import STITCHED_SCHEMA
from tests.alerts.outages import FIRST_TOKEN, UPTIME
from tests.support.requests import request, span_table

AT_ONCE = {"burn_rate": {"for": "0s"}, "budget": {"enabled": False}}
ERRORS = {"name": "errors", "measure": "error_rate", "above": "5%", "for": "0s"}


def first_page(services):
    annotations = services.bodies("hook")[0]["commonAnnotations"]
    return f"{annotations['summary']}\n{annotations['description']}"


@pytest.mark.parametrize(
    ("began", "cause"),
    [
        (-2, "P2 traffic from tenant globex is up 10-fold on the hour before"),
        (-40, "P2 traffic from tenant globex is up 10-fold on the hour before"),
        (-130, "P2 traffic from tenant globex takes 71% of the time spent on requests"),
    ],
)
def test_a_burn_rate_page_for_starvation_names_the_endpoint_and_the_batch_job(live, services, began, cause):
    live.configure([{"name": "acme", "match": {"tenant": "acme"}, "objectives": [FIRST_TOKEN]}], AT_ONCE)
    live.traffic(130 + began, per_minute=5, start=-130, priority="P2", tenant="globex")
    live.traffic(12 - began, per_minute=50, start=began, priority="P2", tenant="globex")
    live.traffic(130, start=-130, priority="P0", tenant="acme", ttft_ms=300)
    live.traffic(12, priority="P0", tenant="acme", ttft_ms=2500)

    live.tick(minutes=12)

    assert services.heard() == [("firing", "burn-rate")]
    assert "The trouble is on endpoint chat" in first_page(services)
    assert f"Where: {cause}" in first_page(services)


@pytest.mark.parametrize(("tenant", "quoted"), [("acme", "uptime of contract plan@acme"), ("unbound", None)])
def test_only_a_contract_with_requests_on_the_endpoint_has_its_budget_quoted(live, services, tenant, quoted):
    plan = {"name": "plan", "tenants": ["acme", "stranger"], "objectives": [UPTIME]}
    live.configure([plan], {name: {"enabled": False} for name in AT_ONCE}, rules=[ERRORS])
    live.traffic(60, per_minute=1, start=-120, tenant="stranger", endpoint="search", outcome="error")
    live.traffic(1, tenant="stranger", endpoint="search")
    live.traffic(1, tenant=tenant, outcome="error")

    live.tick()

    budgets = [line.split(": ")[1] for line in first_page(services).splitlines() if line.startswith("Budget")]
    assert budgets == ([quoted] if quoted else [])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"outcome": "client_error", "status": 404}, "all failed requests ended with HTTP 404"),
        ({"outcome": "cancelled", "status": 200}, "all failed requests ended with the caller giving up"),
        ({"outcome": "error", "notes": [Failure.REFUSED.note]}, "all errors ended with connection refused"),
        (
            {"outcome": "error", "layer": "probe", "notes": [Failure.TLS.note]},
            "all errors ended with a TLS or certificate error",
        ),
    ],
)
def test_a_page_says_how_the_requests_ended(live, services, fields, words):
    live.configure(built_in={"nothing_succeeds": {}, "failing_probes": {}})
    live.traffic(1, start=-1)
    live.traffic(8, per_minute=2 if "layer" in fields else 20, **fields)

    live.tick()
    live.tick(minutes=6)

    assert f"Where: {words}" in first_page(services)


def test_requests_that_do_not_count_are_not_called_too_few(live, api):
    live.traffic(1, per_minute=456, outcome="client_error")

    live.tick()

    summaries = {each["rule"]: each["summary"] for each in api.get("/api/v1/alerts").json()["alerts"]}
    assert summaries["high-error-rate"] == (
        "Cannot judge the error rate for endpoint chat: of 456 requests in 15m, 456 do not count towards it"
    )


def test_a_new_cause_is_told_once_though_the_first_rule_no_longer_sees_it(live, services):
    live.configure(built_in={"nothing_succeeds": {}})
    live.traffic(1, start=-1)
    live.traffic(7, outcome="error", status=500)
    live.traffic(12, start=7, outcome="client_error", status=404)

    live.tick(18)

    told = [body["commonAnnotations"]["description"] for body in services.bodies("hook")]
    assert ["New cause" in each and "HTTP 404" in each for each in told] == [False, True]


def test_a_failing_primary_is_named_with_its_errors(live, services):
    live.configure(built_in={"fallbacks": {}})
    times = [live.began + timedelta(seconds=3 * index) for index in range(200)]
    rows = span_table(request(at, provider="spare", fallback_tier="1") for at in times)
    attempts = [
        {"provider": "azure", "model": "big", "outcome": "rejected", "status": 503},
        {"outcome": "ok"},
    ]
    blank = {"model": "", "provider": "", "replica": "", "offset_us": 0}
    tried = pa.array([[blank | each for each in attempts]] * 200, STITCHED_SCHEMA.field("attempts").type)
    live.platform.store.insert("spans", rows.append_column("attempts", tried))

    live.tick(10)

    assert "all failed attempts ended with HTTP 503 on azure big" in first_page(services)


def test_an_alert_that_is_pending_after_the_cure_says_why(live, api):
    live.configure([{"name": "acme", "objectives": [FIRST_TOKEN]}], AT_ONCE | {"burn_rate": {"for": "10m"}})
    live.traffic(5, start=-5, ttft_ms=300)
    live.traffic(4, ttft_ms=2500)
    live.traffic(6, start=4, ttft_ms=300)

    live.tick(4, minutes=2)

    alerts = api.get("/api/v1/alerts").json()["alerts"]
    (page,) = (each for each in alerts if (each["rule"], each["severity"]) == ("burn-rate", "page"))
    assert page["state"] == "pending"
    assert "but not in its latest requests. It stays pending" in page["summary"]
