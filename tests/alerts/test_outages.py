"""With the default settings, each outage is one page, which fires while it lasts and resolves soon after."""

from itertools import cycle

import numpy as np
import pytest

from alerts.ledger import read_episodes
from core.time import Period
from tests.alerts.conftest import OPTIONAL
from tests.alerts.outages import (
    OBJECTIVES,
    UPTIME,
    Story,
    contracts_of,
    faults,
    pages_by_endpoint,
    write_stories,
)

# The rates that the manual promises this for: requests a minute, and the share that an outage harms.
PROMISED = [(3, 1), (12, 1), (10, 0.5), (40, 0.3), (300, 1)]


@pytest.fixture
def defaults(live, monkeypatch):
    """Configures what a user has who wrote only contracts and these settings."""
    for budget in ("_CAUSES_BUDGET_S", "_FIRST_CAUSES_BUDGET_S"):
        monkeypatch.setattr(f"alerts.explaining.{budget}", -1)

    def configure(contracts=(), **alerts):
        settings = {"evaluate_every": "15s", "delay": "15s"} | alerts
        live.configure(contracts, {name: {} for name in OPTIONAL}, **settings)

    return configure


def replayed_faults(live, stories, minutes, seed=0):
    write_stories(live, stories, minutes, np.random.default_rng(seed))
    pages = pages_by_endpoint(live, live.replay(minutes))
    assert pages.keys() <= {story.name for story in stories}
    return {story.name: found for story in stories if (found := faults(story, pages.get(story.name, [])))}


def random_outages(random, until):
    outages, start = [], random.uniform(15, 30)
    while (end := start + random.choice([10, random.uniform(10, 30)])) < until:
        outages.append((start, end))
        start = end + random.choice([10, random.uniform(10, 40)])
    return outages


@pytest.mark.parametrize("seed", [1, 2])
def test_each_outage_of_ten_minutes_after_ten_healthy_ones_is_one_page_and_one_resolve(live, defaults, seed):
    random = np.random.default_rng(seed)
    stories = []
    for (per_minute, share), method in zip(
        PROMISED * 2, cycle(random.permutation(list(OBJECTIVES)).tolist())
    ):
        harms = ["error", "timeout", "slow", *(["client_error", "cancelled"] if share == 1 else [])]
        outages = random_outages(random, until=120)
        stories.append(
            Story(f"e{len(stories)}", per_minute, str(random.choice(harms)), share, outages, method)
        )
    defaults(contracts_of(stories))

    assert min(len(story.outages) for story in stories) >= 2
    assert replayed_faults(live, stories, 135, seed) == {}


def test_an_endpoint_with_a_request_every_minute_or_two_pages_for_each_outage(live, defaults):
    outages = [(30, 40), (50, 70), (80, 90)]
    stories = [
        Story(f"{harm} {rate} {method}", rate, harm, 1, outages, method, at_random=False, mistakes=0)
        for rate in (0.5, 1)
        for harm, method in (("error", "none"), ("error", "interval_mean"), ("slow", "none"))
    ]
    defaults(contracts_of(stories))

    assert replayed_faults(live, stories, 105) == {}


def test_no_page_fires_after_the_harm_has_ended(live, defaults):
    """Each is nearly long enough for some rule, whose window still holds it when the wait is over."""
    stories = [
        Story(f"{minutes} {method}", 100, "error", 1, [(30.4, 30.4 + minutes)], method, background=0.003)
        for minutes, method in ((0.7, "requests"), (1.8, "interval_mean"), (2, "requests"), (4.5, "none"))
    ]
    defaults(contracts_of(stories))

    assert replayed_faults(live, stories, 70) == {story.name: ["0 pages"] for story in stories}


def test_flapping_is_one_page_and_what_lingers_is_a_ticket(live, defaults):
    story = Story("chat", 60, "error", 1, [(20, 30), (31.5, 33), (34.5, 40)], "interval_mean")
    defaults(contracts_of([story]))
    write_stories(live, [story], 80, np.random.default_rng(0))

    episodes = live.replay(80, "burn-rate", "high-error-rate", "nothing-succeeds")

    (page,), (ticket,) = ([each for each in episodes if each.severity == kind] for kind in ("page", "ticket"))
    assert 40 < live.minute(page.resolved_at) < 45
    assert ticket.resolved_at is None


def test_a_quiet_week_pages_nobody(live, defaults):
    stories = [
        Story(f"{rate} {method}", rate, "error", 0, [], method, background=0.001, mistakes=0.1)
        for rate, method in ((0.3, "interval_mean"), (2, "requests"), (8, "none"))
    ]
    defaults(contracts_of(stories))

    assert replayed_faults(live, stories, 7 * 1440) == {}


def test_two_outages_in_a_row_are_two_pages_live_and_in_replay(live, services):
    story = Story("chat", 30, "error", 1, [(2, 12), (22, 32)], "interval_mean")
    live.configure(contracts_of([story]), {"budget": {"enabled": False}}, evaluate_every="2m")
    write_stories(live, [story], 40, np.random.default_rng(0))

    live.tick(9)
    live.restart()
    live.tick(10)

    pages = [body for body in services.bodies("hook") if body["commonLabels"]["severity"] == "page"]
    assert list(dict.fromkeys((body["groupKey"], body["status"]) for body in pages)) == [
        (key, status)
        for key in (pages[0]["groupKey"], pages[-1]["groupKey"])
        for status in ("firing", "resolved")
    ]
    paged = pages_by_endpoint(live, read_episodes(live.platform.ledger, Period(live.began, live.clock.now)))
    assert faults(story, paged["chat"]) == []
    assert pages_by_endpoint(live, live.replay(39)) == paged


def test_an_outage_that_turns_from_errors_to_slowness_is_one_page_live_and_in_replay(live, services):
    live.traffic(7, outcome="error")
    live.traffic(8, start=7, ttft_ms=6000)
    live.traffic(6, start=15, ttft_ms=300)

    live.tick(20)

    assert [status for status, _ in services.heard()] == ["firing", "firing", "resolved"]
    assert "New: slow-first-token" in services.bodies("hook")[1]["commonAnnotations"]["description"]
    paged = read_episodes(live.platform.ledger, Period(live.began, live.clock.now))
    assert live.outline(live.replay(21)) == live.outline(paged) != []


def test_business_hours_mute_no_page_at_night_and_spend_no_budget_then(live):
    night_shift = {"name": "c", "hours": {"from": "20:00", "to": "04:00"}, "objectives": [UPTIME]}
    live.configure([night_shift])
    live.traffic(10, outcome="error")

    assert [member.rule for each in live.replay(10) for member in each.alerts] == ["high-error-rate"]


def count_pages(live, minutes, *only):
    return sum(each.severity == "page" for each in live.replay(minutes, *only))


@pytest.mark.parametrize(
    ("priority", "pages"),
    [("interactive", 1), ("low-latency", 1), ("workflow", 1), ("P1", 0), ("batch", 0), ("low_priority", 0)],
)
def test_slow_first_tokens_page_for_any_priority_that_is_not_background_work(live, priority, pages):
    live.traffic(10, priority=priority, ttft_ms=6000)

    assert count_pages(live, 10) == pages


def test_a_rule_of_ones_own_leaves_the_page_for_errors(live):
    live.configure(
        rules=[{"name": "cold-cache", "measure": "cache_hit_rate", "below": "30%", "severity": "ticket"}]
    )
    live.traffic(10, outcome="error")

    assert [each.rule for each in live.replay(10)] == ["high-error-rate"]


@pytest.mark.parametrize(
    ("answered_ago", "minutes", "per_minute", "outcomes", "pages"),
    [
        pytest.param(1, 18, 20, ["client_error"], 1, id="all 404"),
        pytest.param(1, 18, 20, ["cancelled"], 1, id="every caller gives up"),
        pytest.param(1, 18, 20, ["throttled"], 0, id="all throttled"),
        pytest.param(1, 18, 20, ["throttled", "cancelled"], 1, id="not all throttled"),
        pytest.param(1, 4.5, 200, ["client_error"], 0, id="under five minutes"),
        pytest.param(1, 18, 0.5, ["client_error"], 0, id="nine requests"),
        pytest.param(1, 20, 0.5, ["client_error"], 1, id="ten requests"),
        pytest.param(23 * 60, 18, 20, ["client_error"], 1, id="answered within a day"),
        pytest.param(25 * 60, 18, 20, ["client_error"], 0, id="not answered for a day"),
    ],
)
def test_when_nothing_succeeds(live, defaults, answered_ago, minutes, per_minute, outcomes, pages):
    defaults()
    live.traffic(1, start=-answered_ago)
    for outcome in outcomes:
        live.traffic(minutes, per_minute, outcome=outcome)

    assert count_pages(live, 30, "nothing-succeeds") == pages


@pytest.mark.parametrize(
    ("minutes", "answers_per_minute", "others_per_minute", "outcome", "pages"),
    [
        pytest.param(18, 5, 95, "client_error", 1, id="95% are 404"),
        pytest.param(18, 2, 98, "cancelled", 1, id="98% give up"),
        pytest.param(18, 2, 98, "error", 0, id="98% are errors, for which another rule pages"),
        pytest.param(18, 2, 98, "throttled", 0, id="98% are throttled"),
        pytest.param(4, 2, 98, "client_error", 0, id="under five minutes"),
        pytest.param(18, 100, 2000, "client_error", 0, id="a flood of bad requests beside the usual answers"),
    ],
)
def test_when_almost_nothing_succeeds(
    live, defaults, minutes, answers_per_minute, others_per_minute, outcome, pages
):
    defaults()
    live.traffic(60, 100, start=-60)
    live.traffic(minutes, answers_per_minute)
    live.traffic(minutes, others_per_minute, outcome=outcome)
    live.traffic(30 - minutes, 100, start=minutes)

    paged = [each for each in live.replay(30) if each.severity == "page" and not each.muted_by]

    assert [each.rule for each in paged].count("nothing-succeeds") == pages
    assert len(paged) == (outcome == "error") + pages


NIGHTS = {"name": "nights", "start": "2026-01-01T11:00", "duration": "15h", "rrule": "FREQ=DAILY"}


@pytest.mark.parametrize(
    ("terms", "paged"),
    [
        pytest.param({"match": {"tenant": "a"}}, "b", id="in force"),
        pytest.param({"match": {"tenant": "a"}, "effective_until": "2026-11-01"}, "ab", id="ended"),
        pytest.param(
            {"match": {"tenant": "a"}, "effective_until": "2026-12-15T11:30"}, "ab", id="ended in it"
        ),
        pytest.param({"match": {"tenant": "a"}, "effective_from": "2027-01-01"}, "ab", id="not begun"),
        pytest.param({"all_tenants": True}, "", id="a plan"),
        pytest.param({"tenants": {"a": {"effective_until": "2026-11-01"}, "b": {}}}, "a", id="a tenant left"),
        pytest.param(
            {"all_tenants": True, "tenants": {"a": {"effective_from": "2026-12-20"}}}, "a", id="one not begun"
        ),
        pytest.param(
            {"all_tenants": True, "tenants": {"b": {"timezone": "America/Denver"}}}, "b", id="a zone"
        ),
    ],
)
def test_maintenance_mutes_only_those_whose_contract_is_in_force(live, defaults, terms, paged):
    defaults([{"name": "c", "objectives": [UPTIME], "exclusions": [NIGHTS], **terms}])
    for tenant in "ab":
        live.traffic(10, tenant=tenant, endpoint=tenant, outcome="error")

    episodes = [each for each in live.replay(10) if each.severity == "page"]

    assert "".join(sorted(each.labels["endpoint"] for each in episodes)) == paged


def test_a_page_resolves_on_the_healthy_requests_of_a_maintenance_window(live, services):
    window = {"name": "work", "start": "2026-12-15T12:08", "duration": "15h"}
    live.configure([{"name": "c", "match": {"tenant": "a"}, "objectives": [UPTIME], "exclusions": [window]}])
    live.traffic(10, tenant="a", outcome="error")
    live.traffic(10, start=10, tenant="a")

    live.tick(5, minutes=2)
    assert "resolved" not in dict(services.heard())
    live.tick(4)

    (page,) = (
        each
        for each in read_episodes(live.platform.ledger, Period(live.began, live.clock.now))
        if each.severity == "page"
    )
    assert (live.minute(page.resolved_at), page.ending) == (13, "recovered")


def test_the_page_of_a_contract_that_ends_does_not_outlive_it(live):
    terms = {"name": "c", "objectives": [UPTIME], "effective_until": "2026-12-15T12:08"}
    live.configure([terms], rules=[])
    live.traffic(20, outcome="error")

    (episode,) = live.replay(20, "burn-rate")

    assert (live.minute(episode.resolved_at), episode.ending) == (9, "no_data")
