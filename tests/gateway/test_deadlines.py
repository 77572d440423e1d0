"""Live prediction. A backend's speed comes from the server's guidance, so that no test waits for one."""

import time

import pytest

from core.gateway_guidance import BackendAdvice, FirstTokenTarget, Guidance, Stake
from tests.support.engine import answer, answer_when_told
from tests.support.processes import eventually

DEADLINE = "x-tailmark-deadline-ms"


def advise(gateway, **guidance):
    async def take():
        gateway.gateway.shared.fleet.advise(Guidance(**guidance))

    gateway.run(take())


def first_tokens(**seconds):
    return {name: BackendAdvice(first_token_s=each) for name, each in seconds.items()}


def test_a_deadline_comes_from_the_header_or_else_the_key_or_else_the_route(serve, engines):
    engine = engines()
    gateway = serve(engine, deadline="30s", keys=[{"key": "own", "deadline": "20s"}, {"key": "none"}])

    gateway.ask(key="own", headers={DEADLINE: "10000"})
    gateway.ask(key="own")
    gateway.ask(key="none")

    assert [record["deadline_ms"] for record in gateway.records(3)] == [10_000, 20_000, 30_000]
    assert [-(-int(call.headers[DEADLINE]) // 10_000) for call in engine.calls] == [1, 2, 3]


def test_a_request_that_cannot_make_it_is_refused_at_once_after_one_trial(serve, engines):
    engine = engines(answer_when_told)
    gateway = serve(engine, policy="deadline-aware")
    advise(gateway, backends=first_tokens(a=5))

    trial, refused = (gateway.ask(headers={DEADLINE: "300"}) for _ in range(2))

    assert (trial.status_code, refused.status_code, len(engine.calls)) == (504, 503, 1)
    assert refused.json()["error"]["code"] == "deadline_unreachable"
    assert gateway.outcomes(2) == ["timeout", "rejected"]
    eventually(engine.calls[0].left.is_set)


def test_a_wrong_profile_is_found_out_and_each_prediction_is_reported(serve, engines):
    gateway = serve(engines(), policy="deadline-aware")
    advise(gateway, backends=first_tokens(a=60))

    answers = [gateway.ask(headers={DEADLINE: "20000"}) for _ in range(10)]

    assert {each.status_code for each in answers} == {200}
    predicted_ms = [int(each.headers["x-tailmark-predicted-ms"]) for each in answers]
    assert predicted_ms[0] >= 60_000 > 20_000 > predicted_ms[-1]
    assert [round(record["predicted_ms"]) for record in gateway.records(10)] == predicted_ms


def test_a_backend_that_was_slow_is_tried_again_though_the_fallback_can_serve(serve, engines):
    gateway = serve(engines(), engines(), policy="deadline-aware+fallback")
    advise(gateway, backends=first_tokens(a=50, b=1))

    def tiers():
        return [gateway.ask(headers={DEADLINE: "20000"}).headers["x-tailmark-tier"] for _ in range(3)]

    assert tiers() == ["1"] * 3
    first = gateway.gateway.shared.fleet.upstreams["a"]
    first.was_tried(time.monotonic() - 11, failed_trial=False)
    first.adopt_speed()

    assert tiers() == ["0"] * 3


def test_the_fallback_takes_what_the_first_tier_would_make_late(serve, engines):
    gateway = serve(engines(), engines(), policy="deadline-aware+fallback")
    advise(gateway, backends=first_tokens(a=50, b=1))

    tiers = [gateway.ask(headers={DEADLINE: ms}).headers["x-tailmark-tier"] for ms in ("20000", "90000")]

    assert tiers == ["1", "0"]


@pytest.mark.parametrize("limit", [{"slots": 1}, {"requests_per_minute": 1}])
def test_with_fallback_a_request_overflows_a_full_tier_or_a_spent_quota(serve, engines, limit):
    busy = engines(answer_when_told)
    gateway = serve((busy, limit), engines(), policy="fallback", tuning={"fallback_after": "50ms"})
    gateway.start()

    assert gateway.ask().headers["x-tailmark-backend"] == "b"
    assert len(busy.calls) == 1


def test_latency_aware_takes_its_target_from_the_contract(serve, engines):
    gateway = serve(engines(), engines(), policy="latency-aware+fallback")
    targets = [FirstTokenTarget(match={"tenant": ("patient",)}, at_most_s=90)]
    advise(gateway, backends=first_tokens(a=50, b=1), targets=targets)

    asked = (gateway.ask(headers={"x-tailmark-tenant": tenant}) for tenant in ("other", "patient"))

    assert [each.headers["x-tailmark-backend"] for each in asked] == ["b", "a"]


@pytest.mark.parametrize("load", [{"waiting": 40, "running": 4}, {"running": 1, "kv_cache_usage": 0.99}])
def test_an_engines_own_load_steers_requests_away(serve, engines, load):
    gateway = serve([engines(), engines()], policy="deadline-aware")
    advise(gateway, backends=first_tokens(b=1.5) | {"a": BackendAdvice(first_token_s=1, **load)})

    assert gateway.ask().headers["x-tailmark-backend"] == "b"


@pytest.mark.parametrize(("age_s", "order"), [(0, ["near", "far"]), (61, ["far", "near"])])
def test_a_stake_gets_the_next_slot_only_while_the_standings_are_fresh(serve, engines, age_s, order):
    engine = engines(answer_when_told)
    gateway = serve(engine, backend={"slots": 1}, policy="budget-aware")
    fleet = gateway.gateway.shared.fleet
    now_s, fleet.now_s = fleet.now_s, lambda: now_s() - age_s
    advise(gateway, stakes=[Stake(match={"tenant": ("near",)}, weight=1)])
    fleet.now_s = now_s
    for tenant in ("first", "far", "near"):
        gateway.start(headers={"x-tailmark-tenant": tenant}, user=tenant)

    for number in range(3):
        eventually(lambda number=number: engine.calls[number:])[0].go_on.set()

    assert [call.body["user"] for call in engine.calls[1:]] == order


@pytest.mark.parametrize(("behave", "is_wasted"), [(answer_when_told, True), (answer, False)])
def test_the_attempt_that_a_deadline_cuts_off_is_wasted(serve, engines, behave, is_wasted):
    running = serve(engines(behave))

    running.ask(headers={"x-tailmark-deadline-ms": "200" if is_wasted else "50000"})

    (record,) = running.records()
    span = record["attempts"][0]["span"]
    took_ms = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6
    assert record.get("wasted_ms") == (pytest.approx(took_ms, abs=0.01) if is_wasted else None)
