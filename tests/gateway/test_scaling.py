"""Desired replicas: what a gateway counts, what the server makes of it, and the warm-up."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from core.errors import BadInput
from core.request import Outcome
from gateway.demand import DemandMeter
from gateway.record import AttemptRecord, RequestRecord
from gateway.warm_up import WarmUp
from tests.gateway.test_link import TOKENS
from tests.gateway.test_status import report_of, tell
from tests.support.engine import answer, answer_when_told, refuse
from tests.support.gateway_reports import report
from tests.support.platforms import restarted
from tests.support.processes import ROOT, eventually, free_port

ROUTE = (
    "gateway: {{backends: [{{name: gpu, url: 'http://gpu'}}], routes: [{{name: chat, tiers: [[gpu]], {}}}]}}"
)
RATE = {"requests_per_second": 4}
TARGET = RATE | {"p95_ttft": "1s", "max_replicas": 12}
# The tests' clock starts at noon on a Tuesday, which is 13:00 in Paris.
BUSY = {
    "timezone": "Europe/Paris",
    "busy_times": [{"days": "tue", "from": "13:30", "to": "14:00", "replicas": 3}],
}


@pytest.fixture
def run(platform, clock):
    """Lets some seconds pass with a report every five, and gives the number at their end."""

    def passing(seconds, scaling=RATE, *, server=platform, waiting=0, slots=8, **demand):
        for step in range(seconds // 5 + 1):
            clock.advance(seconds=5 * bool(step))
            server.gateways.hear(report(scaling=scaling, demand=demand, waiting=waiting, slots=slots))
            found = server.scaler.decide().routes["chat"]
        return found.desired_replicas

    return passing


def scaling_of(api):
    return api.get("/api/v1/scaling").raise_for_status().json()["routes"]


def test_a_route_with_no_scaling_key_and_no_report_has_a_number_and_a_reason(api, configure):
    assert scaling_of(api) == {}
    configure(ROUTE.format(""))

    chat = scaling_of(api)["chat"]

    assert (chat["desired_replicas"], chat["held"], chat["requests_per_second"]) == (1, True, None)
    assert chat["reasons"][0] == "No gateway is reporting."


@pytest.mark.parametrize(
    ("scaling", "load", "replicas"),
    [
        (RATE, {"arrivals": 480}, 2),
        (RATE, {"arrivals": 481}, 3),
        (RATE, {"arrivals": 480, "waiting": 300}, 4),
        (RATE, {"arrivals": 120, "window_s": 10}, 3),
        ({"requests_per_second": 0.3}, {"arrivals": 126}, 7),
        (RATE | {"max_replicas": 5}, {"arrivals": 9000}, 5),
        (RATE | {"min_replicas": 3}, {}, 3),
        # 10 a second of 3 s each fill 30 slots, and a replica is filled to 6 of its 8.
        ({}, {"arrivals": 600, "answer_s": 3}, 5),
        # The same in an outage, by the last known time.
        ({}, {"arrivals": 600, "refused": 600, "answer_s": 3}, 5),
        # With no answer yet, a queue that has stood for 2 s counts as a thirtieth of its length.
        ({}, {"arrivals": 308, "running": 8, "waiting": 300}, 3),
        ({}, {"arrivals": 9000, "running": 8, "waiting": 9000}, 4),
        ({}, {"arrivals": 9000, "slots": None}, 1),
    ],
)
def test_the_number_follows_the_load(run, scaling, load, replicas):
    assert run(0, scaling, **load) == replicas


@pytest.mark.parametrize(
    ("load", "replicas", "reason"),
    [
        (
            {"demand": {"arrivals": 3, "answer_s": 2, "running": 1}},
            1,
            "0.05 requests a second at 2 seconds each fill 0.1 slots. "
            "That needs 1 replica of 1 slot, filled to 75% at most.",
        ),
        (
            {"demand": {"arrivals": 3, "running": 1}, "waiting": 2},
            1,
            "The first tier has 1 request now. That needs 1 replica of 1 slot.",
        ),
        (
            {"demand": {"arrivals": 6, "answer_s": 1, "running": 5}},
            5,
            "The first tier has 5 requests now. That needs 5 replicas of 1 slot.",
        ),
    ],
)
def test_a_slot_in_use_asks_for_no_spare_and_the_reason_adds_up(api, load, replicas, reason):
    tell(api, report(slots=1, **load))

    chat = scaling_of(api)["chat"]

    assert (chat["desired_replicas"], chat["reasons"][-1]) == (replicas, reason)


def test_the_number_does_not_fall_while_requests_come_that_nothing_has_timed(run):
    run(0, {}, arrivals=600, answer_s=3)

    assert (run(900, {}, arrivals=600), run(305, {})) == (5, 1)


def test_a_gateway_that_has_just_started_gives_no_rate_and_no_flood(api):
    tell(api, report(scaling=RATE, demand={"arrivals": 30, "window_s": 1}))

    chat = scaling_of(api)["chat"]

    assert (chat["desired_replicas"], chat["requests_per_second"]) == (1, None)


def test_the_load_of_several_gateways_adds_up(api):
    for number in (1, 2, 3):
        tell(api, report(number, scaling=RATE, demand={"arrivals": 180}, waiting=20))

    chat = scaling_of(api)["chat"]

    assert (chat["desired_replicas"], chat["requests_per_second"], chat["waiting"]) == (3, 9, 60)
    assert chat["reasons"] == [
        "9 requests a second, and 1 more for the 60 waiting, need 3 replicas, at 4 a second for each."
    ]


def test_an_idle_gateways_slots_do_not_hide_that_another_is_full(api):
    tell(api, report(1, demand={"arrivals": 600, "answer_s": 3}))
    tell(api, report(2))

    assert scaling_of(api)["chat"]["desired_replicas"] == 5


def test_it_falls_only_after_300_seconds_and_then_to_the_most_that_those_needed(run):
    assert run(400, arrivals=2400) == 10
    assert run(100, arrivals=1200) == 10
    assert run(195, arrivals=240) == 10
    assert run(5, arrivals=240) == 5
    assert run(100, arrivals=240) == 1


def test_it_does_not_fall_while_nothing_is_heard_nor_soon_after(run, platform, clock):
    run(400, arrivals=2400)
    clock.advance(days=2)

    assert platform.scaler.decide().routes["chat"].desired_replicas == 10
    assert (run(295), run(5)) == (10, 1)


def test_a_gap_that_nobody_asked_in_is_missing_data_too(run, clock):
    run(400, arrivals=2400)
    clock.advance(minutes=10)

    assert (run(295), run(5)) == (10, 1)


def test_with_one_gateway_silent_it_rises_but_does_not_fall(run, platform):
    platform.gateways.hear(report(2, "other", scaling=RATE, demand={"arrivals": 1200}))

    assert run(0, arrivals=1200) == 10
    assert run(1800, arrivals=1200) == 10
    assert run(0, arrivals=2880) == 12


@pytest.mark.parametrize(("delay", "held_s"), [("300s", 300), ("0", 60)])
def test_a_restart_keeps_the_number_even_of_a_route_that_only_a_gateway_knows(run, platform, delay, held_s):
    scaling = RATE | {"scale_down_delay": delay}
    run(0, scaling, arrivals=2400)

    with closing(restarted(platform)) as again:
        assert again.scaler.decide().routes["chat"].desired_replicas == 10
        assert (run(held_s - 5, scaling, server=again), run(5, scaling, server=again)) == (10, 1)


def test_a_steady_number_writes_nothing(run, ledger):
    def writes():
        with ledger.transaction() as db:
            return db.total_changes

    run(0)
    before = writes()
    run(600)

    assert writes() == before


def test_a_route_that_is_gone_is_dropped(run, platform, clock):
    run(0)
    for _ in range(125):
        clock.advance(seconds=5)
        platform.gateways.hear(report().model_copy(update={"routes": []}))
        routes = platform.scaler.decide().routes

    assert routes == {}


def test_it_scales_to_zero_after_an_idle_hour_if_allowed_and_wakes_for_one_request(run, platform):
    sleeps = RATE | {"min_replicas": 0}
    run(0, sleeps, arrivals=1)

    assert (run(3590, sleeps), run(10, sleeps)) == (1, 0)
    with closing(restarted(platform)) as again:
        assert run(30, sleeps, server=again) == 0
        assert run(0, sleeps, server=again, arrivals=1) == 1


def test_the_idle_timeout_runs_from_the_last_request_and_not_from_the_end_of_its_minute(run, clock):
    sleeps = RATE | {"min_replicas": 0, "idle_timeout": "20s", "scale_down_delay": "10s"}
    run(120, sleeps, arrivals=1, idle_s=0)
    found = []
    for idle_s in range(5, 35, 5):
        clock.advance(seconds=5)
        found.append(run(0, sleeps, arrivals=1, idle_s=idle_s))

    assert found == [1, 1, 1, 0, 0, 0]


def test_a_long_answer_keeps_a_route_awake_and_no_route_sleeps_unless_allowed(run):
    assert run(4000, RATE | {"min_replicas": 0}, running=1) == 1
    assert run(4000) == 1


def test_a_missed_target_adds_a_quarter_at_a_time_up_to_the_maximum(run):
    assert run(0, TARGET, arrivals=960, timed=960, late=48) == 4
    assert run(0, TARGET, arrivals=960, timed=19, late=19) == 4
    slow = {"arrivals": 960, "timed": 960, "late": 49}

    assert [run(seconds, TARGET, **slow) for seconds in (0, 355, 5, 360, 360, 360)] == [5, 5, 7, 9, 12, 12]


def test_replicas_for_a_target_go_a_quarter_at_a_time_once_it_is_met(run):
    run(1440, TARGET, arrivals=960, timed=960, late=500)

    # Four are for the load, and eight were added.
    assert [run(300, TARGET, arrivals=960, timed=960) for _ in range(7)] == [12, 10, 8, 7, 6, 5, 4]


def test_replicas_are_asked_for_ahead_of_a_busy_time_even_from_zero(run):
    scaling = RATE | BUSY | {"min_replicas": 0, "idle_timeout": "1m"}

    # At 13:24:55, 13:25, 14:04:50 and 14:05.
    assert [run(seconds, scaling) for seconds in (1495, 5, 2390, 10)] == [0, 3, 3, 0]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("min_replicas: 3, max_replicas: 2", "above max_replicas"),
        ("p95_ttft: 1s", "needs max_replicas"),
        ("max_replicas: 2, busy_times: [{replicas: 3}]", "more than max_replicas"),
        ("requests_per_second: 0", "requests_per_second"),
        ("requests_per_second: nan", "requests_per_second"),
        ("match: {priority: P0}", "add p95_ttft"),
        ("p95_e2e: 9s, max_replicas: 2, match: {region: eu}", "cannot choose by region"),
    ],
)
def test_settings_that_cannot_work_are_refused(configure, written, message):
    with pytest.raises(BadInput, match=message):
        configure(ROUTE.format(f"scaling: {{{written}}}"))


def test_the_examples_for_kubernetes_lead_to_the_number(api):
    tell(api, report(scaling=RATE, demand={"arrivals": 1200}))
    _, scaled = yaml.safe_load_all((ROOT / "deploy/keda.yaml").read_text())
    trigger = scaled["spec"]["triggers"][0]["metadata"]
    metric = yaml.safe_load((ROOT / "deploy/hpa.yaml").read_text())["spec"]["metrics"][0]["external"][
        "metric"
    ]

    value = api.get(trigger["url"].partition(":4318")[2]).json()
    for name in trigger["valueLocation"].split("."):
        value = value[name]
    families = {each.name: each for each in text_string_to_metric_families(api.get("/metrics").text)}
    (sample,) = families[metric["name"]].samples

    assert (value, sample.value, sample.labels) == (5, 5, metric["selector"]["matchLabels"])


def test_metrics_leave_out_a_silent_gateways_figures_and_a_bound_token_gets_none(api, configure, clock):
    def names(token):
        text = api.get("/metrics", headers={"authorization": f"Bearer {token}"}).text
        found = (each.name for family in text_string_to_metric_families(text) for each in family.samples)
        return {name.removeprefix("tailmark_") for name in found if "gateway" in name or "replicas" in name}

    configure(TOKENS)
    tell(api, report(waiting=1))

    assert (len(names("read-01234567890")), names("acme-admin-01234")) == (6, set())
    assert api.get("/api/v1/scaling", headers={"authorization": "Bearer acme-admin-01234"}).status_code == 403
    clock.advance(minutes=1)
    assert names("read-01234567890") == {"desired_replicas", "gateway_reporting"}


def test_refused_and_waiting_requests_are_demand_and_a_key_over_its_limit_is_not(serve, engines):
    engine = engines(answer)
    keys = [{"key": "free"}, {"key": "tight", "requests_per_minute": 1}]
    scaling = {"p95_ttft": "1m", "max_replicas": 9}
    running = serve(engine, backend={"slots": 1}, max_queue=1, keys=keys, scaling=scaling)
    assert [running.ask(key="tight").status_code for _ in range(3)] == [200, 429, 429]
    running.records(3)
    engine.behave = answer_when_told
    running.start(key="free")
    running.start(key="free")
    assert [running.ask(key="free").status_code for _ in range(2)] == [503, 503]
    assert running.ask(key="free", model="other").status_code == 404

    demand = report_of(running).routes[0].demand

    counts = {"arrivals": 5, "refused": 2, "running": 1, "timed": 3, "late": 2}
    assert demand.model_dump(include=set(counts)) == counts


def test_a_request_is_late_by_its_own_target_and_only_if_it_matches(serve, engines):
    running = serve(engines(), scaling={"p95_ttft": "1us", "max_replicas": 9, "match": {"priority": "P0"}})
    for priority, stream in (("P0", True), ("P0", False), ("P2", True)):
        running.ask(headers={"x-tailmark-priority": priority}, stream=stream)
    running.records(3)

    demand = report_of(running).routes[0].demand

    assert (bool(demand.answer_s), demand.timed, demand.late) == (True, 1, 1)


def test_demand_is_of_the_last_minute_and_an_answer_that_needed_no_backend_is_none(serve, engines):
    now_s = [1000.0]
    meter = DemandMeter(serve(engines()).gateway.fleet.route_for, lambda: now_s[0])
    for now_s[0] in (1000, 1030, 1065):
        meter.arrived("chat")
    now_s[0] = 1070
    cached = RequestRecord(None, {"endpoint": "chat"}, "")
    with meter.watching(cached):
        cached.outcome = "ok"

    demand = meter.read(["chat"])["chat"]

    assert (demand.arrivals, demand.window_s, demand.idle_s, demand.answer_s) == (2, 60, 5, None)


def test_answers_that_time_out_or_fail_do_not_make_the_work_look_smaller(serve, engines):
    now_s = [1000.0]
    meter = DemandMeter(serve(engines()).gateway.fleet.route_for, lambda: now_s[0])

    def answer_s_after(*attempts):
        now_s[0] += 100
        for outcome, took_s in attempts:
            record = RequestRecord(None, {"endpoint": "chat"}, "")
            exchange = SimpleNamespace(started_s=now_s[0] - took_s, ended_s=None)
            with meter.watching(record):
                record.outcome, record.attempts = outcome, [AttemptRecord(exchange, "m", 0)]
        return meter.read(["chat"])["chat"].answer_s

    assert answer_s_after((Outcome.ERROR, 1)) is None
    assert answer_s_after((Outcome.OK, 1), (Outcome.OK, 3)) == 2
    assert answer_s_after((Outcome.ERROR, 0.1), (Outcome.TIMEOUT, 0.5)) == 2
    assert answer_s_after((Outcome.OK, 1), (Outcome.TIMEOUT, 2)) == 1.5
    assert answer_s_after((Outcome.TIMEOUT, 120)) == 2


def warm(running, *times):
    now = [None]
    warm_up = WarmUp(running.gateway.fleet, lambda: now[0])

    async def rounds():
        for hour, minute in times:
            now[0] = datetime(2026, 12, 15, hour, minute, tzinfo=UTC)
            await asyncio.gather(*warm_up.start_round())

    running.run(rounds())


def test_the_first_tier_is_asked_for_a_token_only_ahead_of_a_busy_time(serve, engines):
    first, fallback = engines(), engines()
    running = serve(first, fallback, scaling=BUSY)

    warm(running, (12, 24), (12, 26), (12, 30), (12, 45))

    assert [(call.body["model"], call.body["max_tokens"]) for call in first.calls] == [("chat", 1)] * 3
    assert (fallback.calls, running.spans, report_of(running).routes[0].demand.arrivals) == ([], [], 0)


def test_an_embedding_model_is_warmed_too_and_a_backend_that_stays_cold_is_logged(serve, engines, caplog):
    embeds = engines(lambda call: (answer if "input" in call.body else refuse(400))(call))
    running = serve([embeds, engines(refuse(503))], scaling=BUSY)

    warm(running, (12, 26), (12, 27), (12, 30), (12, 31))

    assert caplog.messages == ["Ahead of a busy time of chat, the backend b answered no warm-up request"]


def test_under_the_real_server_failing_requests_raise_the_number(workplace):
    port, backend = free_port(), f"http://127.0.0.1:{free_port()}"
    written = ROUTE.format("max_attempts: 1, scaling: {requests_per_second: 0.001, max_replicas: 7}")
    workplace.configure(written.replace("http://gpu", backend))
    server = workplace.serve(f"--gateway-port={port}")
    assert scaling_of(server.http)["chat"]["desired_replicas"] == 1

    reply = server.http.post(f"http://127.0.0.1:{port}/v1/chat/completions", json={"model": "chat"})

    assert reply.status_code == 502
    eventually(lambda: scaling_of(server.http)["chat"]["desired_replicas"] == 7)
