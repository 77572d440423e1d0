"""Silences and acknowledgements through the API, over stored requests and the default rules."""

import pytest

from alerts.ledger import read_episodes
from core.time import Period
from tailmark.access import AccessSettings

ALERTS = "/api/v1/alerts"
PAGED = [("firing", "high-error-rate")]


@pytest.fixture
def silence(api):
    def add(duration="2h", **match):
        return api.post(
            f"{ALERTS}/silences", json={"match": match, "reason": "load test", "duration": duration}
        )

    return add


def firing(api):
    return [each for each in api.get(ALERTS).json()["alerts"] if each["state"] == "firing"]


def run(live, minutes):
    live.tick(minutes // 2, minutes=2)


@pytest.mark.parametrize(
    "match",
    [{"priority": "p0"}, {"tenant": "acme"}, {"rule": "slow-first-token"}, {"endpoint": "chat"}],
    ids=str,
)
def test_the_natural_silence_mutes_and_the_alert_is_in_the_history(live, services, api, silence, match):
    live.traffic(8, ttft_ms=2500, priority="P0", tenant="acme")
    live.traffic(8, ttft_ms=300, tenant="globex")
    made = silence(**match).json()
    run(live, 8)

    assert (made["warnings"], services.heard()) == ([], [])
    (episode,) = api.get(f"{ALERTS}/episodes").json()["episodes"]
    assert (episode["rule"], episode["muted_by"]) == ("slow-first-token", f"silence {made['id']}")
    assert read_episodes(live.platform.ledger, Period(live.began, live.clock.now)) == live.replay(9) == []


@pytest.mark.parametrize(
    ("others", "others_failing", "heard"),
    [(100, 2, []), (100, 20, PAGED), (0.5, 0.5, PAGED)],
    ids=["their usual few errors", "beyond the limit", "one tiny tenant"],
)
def test_a_tenants_silence_hides_no_outage_of_the_others(
    live, services, silence, others, others_failing, heard
):
    live.traffic(8, per_minute=100, outcome="error", tenant="acme")
    live.traffic(8, per_minute=others_failing, outcome="error", tenant="globex")
    if others > others_failing:
        live.traffic(8, per_minute=others - others_failing, tenant="globex")
    silence(tenant="acme")
    run(live, 8)

    assert services.heard() == heard


def test_harm_that_spreads_beyond_a_silence_pages_live_and_in_replay(live, services, api, silence):
    live.traffic(12, outcome="error", tenant="acme")
    live.traffic(8, tenant="globex")
    live.traffic(4, start=8, outcome="error", tenant="globex")
    silence(tenant="acme")
    live.tick(8)
    live.restart()
    live.job("alert-watchdog").run(live.clock.now)
    assert services.heard() == []
    live.tick(2)

    muted, paged = api.get(f"{ALERTS}/episodes").json()["episodes"]
    assert (muted["ending"], muted["delivered_to"], paged["delivered_to"]) == ("unmuted", [], ["hook"])
    assert "on tenant acme" not in services.bodies("hook")[0]["commonAnnotations"]["description"]
    assert [(each.id, live.minute(each.fired_at)) for each in live.replay(11)] == [(paged["id"], 9)]


def test_a_load_test_that_stops_stays_muted_live_and_in_replay(live, services, silence):
    live.traffic(8, outcome="error", tenant="acme")
    silence(tenant="acme")
    run(live, 8)
    live.tick(2, minutes=10)

    assert services.heard() == live.replay(30) == []


def test_two_silences_hold_an_alert_between_them_and_say_so_at_once(live, api, silence):
    for tenant in ("acme", "globex"):
        live.traffic(8, outcome="error", tenant=tenant)
    run(live, 8)

    first, second = (silence(tenant=tenant).json()["matches"][0] for tenant in ("acme", "globex"))

    assert (first["rule"], first["muted"], second["muted"]) == ("high-error-rate", False, True)
    assert firing(api)[0]["muted_by"]
    assert [each["matches"][0]["muted"] for each in api.get(f"{ALERTS}/silences").json()["silences"]] == [
        True
    ] * 2


def test_a_silence_that_is_still_to_come_mutes_nothing(live, api):
    live.traffic(8, outcome="error")
    run(live, 8)
    later = {"match": {}, "reason": "upgrade", "starts_at": "2030-01-01", "duration": "1h"}

    made = api.post(f"{ALERTS}/silences", json=later).json()

    assert (made["in_force"], made["matches"][0]["state"]) == (False, "firing")
    assert not any(each["muted"] for each in made["matches"])


def test_a_silence_that_can_match_nothing_is_refused_or_warned_of(live, silence):
    gold = {"name": "gold", "objectives": [{"name": "uptime", "measure": "uptime", "target": 99}]}
    ended, theirs = (
        {"name": "ended", "effective_until": "2026-01-01"},
        {"name": "theirs", "match": {"tenant": "b"}},
    )
    live.configure([gold, gold | ended, gold | theirs])
    live.traffic(1, tenant="acme", priority="P0")
    live.traffic(1, tenant="acme", priority="P2")
    live.tick()

    assert {each["rule"]: each["muted"] for each in silence(tenant="acme").json()["matches"]}[
        "high-error-rate"
    ] is False
    for match, complaint in [
        ({"rule": "slow-first-tokn"}, "did you mean 'slow-first-token'?"),
        ({"contract": "golde"}, "did you mean 'gold'?"),
    ]:
        answer = silence(**match)
        assert (answer.status_code, complaint in answer.json()["detail"]) == (400, True)
    for match, warning in [
        ({"rule": "disk"}, "no rule is named 'disk'"),
        ({"tenant": "acne"}, "has the tenant 'acne'; did you mean 'acme'?"),
        ({"endpoint": "chta"}, "did you mean 'chat'?"),
        ({"rule": "slow-first-token", "priority": "P2"}, "does not watch requests with priority P2"),
        ({"rule": "high-error-rate", "objective": "uptime"}, "high-error-rate belong to no objective"),
        ({"contract": "ended"}, "the contract ended is not in force"),
        ({"contract": "theirs", "tenant": "acme"}, "theirs covers no requests with tenant acme"),
    ]:
        assert warning in " ".join(silence(**match).json()["warnings"])


def test_a_page_is_acknowledged_once_and_that_outlives_a_restart(live, services, api):
    live.traffic(8, outcome="error")
    run(live, 8)
    (episode_id,) = (each["episode_id"] for each in firing(api))
    for author in ("ana", "bo"):
        api.post(f"{ALERTS}/episodes/{episode_id}/ack", json={"author": author}).raise_for_status()
    live.restart()
    live.tick(minutes=40)

    assert services.heard() == PAGED
    (alert,), (episode,) = firing(api), api.get(f"{ALERTS}/episodes").json()["episodes"]
    for each in (alert, episode):
        assert (each["acknowledged_by"], each["acknowledged_at"]) == ("ana", "2026-12-15T12:08:00Z")
    assert (alert["stale"], alert["read_at"]) == (True, "2026-12-15T12:08:00Z")
    assert alert["summary"].endswith("in the last 1m (as of 40m ago; too few requests since)")

    live.traffic(6, start=48)
    run(live, 6)
    assert api.post(f"{ALERTS}/episodes/{episode_id}/ack").status_code == 409
    assert api.post(f"{ALERTS}/episodes/0000/ack").status_code == 404


def test_a_bound_token_acknowledges_only_what_is_wholly_its_own(live, services, api):
    slow = {"name": "slow", "measure": "ttft", "above": "2s", "for": "0s", "by": ["endpoint", "tenant"]}
    live.configure(rules=[slow])
    for endpoint, tenant in (("own", "acme"), ("shared", "acme"), ("shared", "globex"), ("theirs", "globex")):
        live.traffic(1, ttft_ms=2500, endpoint=endpoint, tenant=tenant)
    live.tick()
    ids = {body["commonLabels"]["endpoint"]: body["groupKey"] for body in services.bodies("hook")}
    tokens = [
        {"name": role, "token": role * 4, "role": role, "match": {"tenant": "acme"}}
        for role in ("admin", "read")
    ]
    live.platform.config = live.platform.config.model_copy(update={"access": AccessSettings(tokens=tokens)})

    def status(endpoint, role):
        headers = {"Authorization": f"Bearer {role * 4}"}
        return api.post(f"{ALERTS}/episodes/{ids[endpoint]}/ack", headers=headers).status_code

    assert status("own", "read") == 403
    assert [status(endpoint, "admin") for endpoint in ("own", "shared", "theirs")] == [200, 403, 404]


def test_a_dead_primary_is_a_ticket_though_a_page_about_slowness_is_open(live, services):
    live.configure(built_in={"fallbacks": {}})
    live.traffic(10, ttft_ms=2500, fallback_tier="1")
    run(live, 10)

    assert services.heard() == [("firing", "slow-first-token"), ("firing", "primary-failing")]
