"""Identical requests in flight."""

import pytest

from gateway.cache.lookup import Lookup
from tests.support.engine import answer, answer_when_told, pause_after_a_token, refuse
from tests.support.processes import eventually


def calls(engine, count):
    eventually(lambda: len(engine.calls) >= count)
    return engine.calls


def read_until(caller, wanted):
    read = b""
    while wanted not in read:
        read += (part := caller.recv(2**16))
        assert part


def deadline(ms):
    return {"x-tailmark-deadline-ms": str(ms)}


def time_out_leader(gateway):
    async def let_the_deadline_pass():
        (leader,) = (each for each in gateway.gateway._relays if each.record.attempts)
        leader.time_limit.timeout.reschedule(0)

    gateway.run(let_the_deadline_pass())


def fail_when_told(call):
    call.hold()
    refuse(500)(call)


@pytest.fixture
def stale(cached, engines):
    """A gateway and its engine, with an answer that only the last tier may give."""

    def start(behave):
        gateway = cached(engine := engines(), cache={"exact": "1s", "last_tier": "1h"}, max_attempts=1)
        gateway.ask()
        gateway.records(1)
        engine.behave, gateway.clock.now_s = behave, 60
        return gateway, engine

    return start


@pytest.mark.parametrize("stream", [True, False])
def test_identical_requests_make_one_call(cached, engines, follow, stream):
    gateway = cached(engine := engines(answer_when_told))
    asked = [gateway.start(stream=stream), *(follow(gateway, stream=stream) for _ in range(5))]

    calls(engine, 1)[0].go_on.set()

    assert [each.result().headers["x-tailmark-cache"] for each in asked] == ["miss"] + ["exact"] * 5
    assert len({each.result().text.count("\\u00e9") for each in asked} - {0}) == 1
    assert (len(engine.calls), gateway.outcomes(6)) == (1, ["ok"] * 6)


def test_a_follower_gets_tokens_as_they_come_and_the_rest_after_the_leader_has_left(cached, engines):
    gateway = cached(engine := engines(pause_after_a_token))
    read_until(leader := gateway.connect(), b"u00e9")
    events = gateway.stream("/v1/chat/completions")
    assert [next(events).choices[0].delta.content for _ in range(2)] == ["", "é "]

    leader.close()
    eventually(lambda: len(gateway.gateway._relays) == 1)
    engine.calls[0].go_on.set()

    assert [each.choices[0].delta.content for each in events] == ["é ", "é ", None]
    assert sorted((each["outcome"], each["output_tokens"]) for each in gateway.records(2)) == [
        ("cancelled", 3),
        ("ok", 0),
    ]
    assert (gateway.ask().headers["x-tailmark-cache"], len(engine.calls)) == ("exact", 1)


def test_the_backend_is_let_go_when_the_last_follower_has_left_too(cached, engines):
    gateway = cached(engine := engines(pause_after_a_token))
    read_until(leader := gateway.connect(), b"u00e9")
    read_until(follower := gateway.connect(), b"u00e9")

    leader.close()
    eventually(lambda: len(gateway.gateway._relays) == 1)
    follower.close()

    assert gateway.outcomes(2) == ["cancelled"] * 2
    eventually(engine.calls[0].left.is_set)


def test_a_follower_takes_over_from_a_leader_that_leaves_before_any_content(cached, engines):
    gateway = cached(engine := engines(answer_when_told))
    leader = gateway.connect()
    calls(engine, 1)
    followers = [gateway.connect() for _ in range(3)]
    eventually(lambda: next(iter(gateway.cache.flights.joinable.values())).followers == 3)

    leader.close()
    calls(engine, 2)[1].go_on.set()

    for each in followers:
        read_until(each, b"[DONE]")
    assert (len(engine.calls), gateway.outcomes(4)) == (2, ["cancelled", "ok", "ok", "ok"])


def test_when_the_leader_fails_each_follower_tries_for_itself(cached, engines, follow):
    gateway = cached(engine := engines(fail_when_told), max_attempts=1)
    asked = [gateway.start(), follow(gateway), follow(gateway)]
    first = calls(engine, 1)[0]

    engine.behave = answer
    first.go_on.set()

    assert [each.result().status_code for each in asked] == [502, 200, 200]
    # The route has no queue.
    assert [(each["queue_wait_ms"], "stage.follow_ms" in each) for each in gateway.records(3)] == [
        (0, False),
        (0, True),
        (0, True),
    ]


def test_a_follower_shares_its_leaders_wait_for_a_slot(cached, engines, follow):
    gateway = cached(engine := engines(answer_when_told), backend={"slots": 1})
    gateway.start(temperature=0)
    gateway.start()
    follow(gateway)

    calls(engine, 1)[0].go_on.set()
    calls(engine, 2)[1].go_on.set()

    records = gateway.records(3)
    (follower,) = (each for each in records if each["cache"] == "exact")
    assert 0 < follower["queue_wait_ms"] < follower["ttft_ms"]


def test_one_follower_takes_over_when_the_leaders_deadline_passes_before_any_content(cached, engines, follow):
    gateway = cached(engine := engines(answer_when_told))
    leader = gateway.start(headers=deadline(50_000))
    calls(engine, 1)
    followers = [follow(gateway) for _ in range(5)]

    time_out_leader(gateway)
    calls(engine, 2)[1].go_on.set()

    assert [each.result().status_code for each in (leader, *followers)] == [504] + [200] * 5
    assert len(engine.calls) == 2


@pytest.mark.parametrize(("leaders", "status"), [({}, 200), ({"cache-control": "no-cache"}, 502)])
def test_followers_get_the_last_tier_as_soon_as_the_backends_fail_their_leader(
    stale, follow, leaders, status
):
    gateway, engine = stale(fail_when_told)
    leader = gateway.start(headers=leaders)
    followers = [follow(gateway) for _ in range(3)]

    calls(engine, 2)[1].go_on.set()

    assert [each.result().headers["x-tailmark-tier"] for each in followers] == ["degraded-cache"] * 3
    assert (leader.result().status_code, len(engine.calls)) == (status, 2)


def test_a_follower_that_took_over_gets_the_last_tier_before_its_time_is_up(stale, follow, monkeypatch):
    # As if its time were nearly up.
    patience_s = Lookup.patience_s
    monkeypatch.setattr(Lookup, "patience_s", lambda lookup: patience_s(lookup) and 0.001)
    gateway, engine = stale(answer_when_told)
    leader = gateway.start(headers=deadline(50_000))
    calls(engine, 2)
    follower = follow(gateway, headers=deadline(60_000))

    time_out_leader(gateway)

    assert (leader.result().status_code, follower.result().headers["x-tailmark-tier"]) == (
        504,
        "degraded-cache",
    )
    assert [each["outcome"] for each in gateway.records(3)[2]["attempts"]] == ["timeout"]


def test_a_last_tier_answer_shows_its_failed_attempt_as_a_retry(stale):
    gateway, _ = stale(refuse(500))

    gateway.ask()

    record = gateway.records(2)[1]
    assert record["wasted_ms"] <= record["stage.retries_ms"] <= record["ttft_ms"]
    assert "stage.connect_ms" not in record


def test_a_stream_that_breaks_is_a_failure_for_its_followers_too(cached, engines, follow):
    gateway = cached(engine := engines(lambda call: (call.begin(call.token), call.hold(), call.cut())))
    leader = gateway.start()
    eventually(lambda: gateway.cache.flights.size_bytes)
    follower = follow(gateway)

    engine.calls[0].go_on.set()

    assert all("stream_broken" in each.result().text for each in (leader, follower))
    assert [(each["outcome"], each.get("cache")) for each in gateway.records(2)] == [
        ("error", "miss"),
        ("error", None),
    ]


@pytest.mark.parametrize(
    ("leaders", "others"), [({"x-tailmark-priority": "batch"}, {}), ({}, deadline(50_000))]
)
def test_nobody_waits_behind_a_request_that_is_less_urgent(cached, engines, leaders, others):
    gateway = cached(engine := engines(answer_when_told))
    asked = [gateway.start(headers=leaders), gateway.start(headers=others)]

    for call in calls(engine, 2):
        call.go_on.set()

    assert [each.result().headers["x-tailmark-cache"] for each in asked] == ["miss", "miss"]


def test_a_followers_own_deadline_holds(cached, engines):
    gateway = cached(engine := engines(pause_after_a_token))
    leader = gateway.start()
    eventually(lambda: gateway.cache.flights.size_bytes)

    assert "deadline_exceeded" in gateway.ask(headers=deadline(200)).text

    engine.calls[0].go_on.set()
    assert leader.result().text.endswith("[DONE]\n\n")
    assert (len(engine.calls), gateway.outcomes(2)) == (1, ["timeout", "ok"])


def test_the_leaders_deadline_does_not_end_its_followers_stream(cached, engines, follow):
    gateway = cached(engine := engines(pause_after_a_token))
    leader = gateway.start(headers=deadline(50_000))
    eventually(lambda: gateway.cache.flights.size_bytes)
    follower = follow(gateway)

    time_out_leader(gateway)
    assert "deadline_exceeded" in leader.result().text
    engine.calls[0].go_on.set()

    assert follower.result().text.endswith("[DONE]\n\n")
    assert sorted(gateway.outcomes(2)) == ["ok", "timeout"]


def test_a_follower_whose_key_was_revoked_meanwhile_gets_nothing(cached, engines, follow, settings):
    keys = [{"key": key, "tenant": "acme"} for key in "ab"]
    gateway = cached(engine := engines(answer_when_told), keys=keys)
    leader, follower = gateway.start(key="a"), follow(gateway, key="b")

    gateway.configure(settings(engine, cache={"exact": "10m"}, keys=keys[:1]))
    calls(engine, 1)[0].go_on.set()

    assert (leader.result().status_code, follower.result().status_code) == (200, 401)
