"""The gateways' live status, from the running fleet to the API."""

import pytest

from core.gateway_beat import BEAT_PATH, REPORT_PATH
from gateway.status import StatusReader
from tests.gateway.test_link import TOKENS
from tests.gateway.test_serving import gateway_alone
from tests.support.engine import answer, answer_when_told, refuse
from tests.support.gateway_reports import report
from tests.support.processes import eventually, free_port


def report_of(running):
    async def read():
        return StatusReader(running.gateway.fleet, "0" * 32, "edge:4400").read()

    return running.run(read())


def tell(api, sent, token="gateway-01234567"):
    headers = {"authorization": f"Bearer {token}"}
    return api.post(REPORT_PATH, json=sent.model_dump(mode="json"), headers=headers).status_code


def status(api, *where):
    return api.get("/api/v1/gateways", params={"where": where}).raise_for_status().json()


def test_a_report_has_the_queue_of_each_priority_and_the_slots_in_use(serve, engines):
    engine = engines(answer_when_told)
    running = serve(engine, backend={"slots": 1})
    for priority in ("P0", "batch", "P1", "batch"):
        running.start(headers={"x-tailmark-priority": priority})

    sent = report_of(running)

    assert [(each.priority, each.waiting) for each in sent.routes[0].queues] == [("P1", 1), ("batch", 2)]
    (backend,) = sent.backends
    assert (backend.slots, backend.active, backend.health, backend.answered_s_ago) == (1, 1, "in", None)


def test_made_up_priorities_do_not_swell_a_report(serve, engines):
    running = serve(engines(answer_when_told), backend={"slots": 1})
    for number in range(26):
        running.start(headers={"x-tailmark-priority": f"P{number}"})

    queues = report_of(running).routes[0].queues

    assert (len(queues), queues[-1].priority, queues[-1].waiting) == (21, "(other)", 5)


def test_a_backend_that_is_full_rests_and_one_that_fails_is_out(serve, engines):
    broken = engines(refuse(500))
    broken.listing_status = 500
    running = serve(engines(refuse(429, retry_after=200)), broken, engines(answer))
    for _ in range(3):
        running.ask()

    backends = report_of(running).backends

    assert [each.health for each in backends] == ["resting", "out", "in"]
    assert [each.answered_s_ago is not None for each in backends] == [False, False, True]


def test_a_stale_report_shows_as_unknown_and_never_as_empty_or_healthy(api, clock):
    assert status(api) == {"gateways": [], "gaps": ["No gateway is reporting."]}
    tell(api, report())
    clock.advance(seconds=20)
    fresh = status(api)
    clock.advance(seconds=1)
    stale = status(api)
    clock.advance(days=3)

    def facts(answer):
        (each,) = answer["gateways"]
        return each["queues"][0]["waiting"], each["backends"][0]["health"], each["backends"][0]["used_share"]

    assert (facts(fresh), fresh["gaps"]) == ((0, "in", 0.25), [])
    assert (facts(stale), len(stale["gaps"])) == ((None, "unknown", None), 1)
    assert status(api) == stale


def test_a_gateway_leaves_the_list_when_it_stops_is_replaced_or_has_long_been_silent(api, clock):
    for run, name in enumerate(("stops", "killed", "cut-off", "stays")):
        tell(api, report(run, name))
    tell(api, report(0, "stops", stopped=True))

    def listed_after(**wait):
        clock.advance(**wait)
        tell(api, report(3, "stays"))
        tell(api, report(9, "killed", started_s_ago=5))
        return {each["name"]: each["reporting"] for each in status(api)["gateways"]}

    assert listed_after(seconds=30) == {"stays": True, "killed": True, "cut-off": False}
    assert listed_after(hours=1) == {"stays": True, "killed": True}


def test_two_gateways_of_one_name_are_both_listed(api):
    tell(api, report(1, waiting=3))
    tell(api, report(2, waiting=4))

    found = {each["name"]: each["queues"][0]["waiting"] for each in status(api)["gateways"]}

    assert found == {"edge:4400 (00000001)": 3, "edge:4400 (00000002)": 4}


@pytest.mark.parametrize(("token", "gaps"), [("ingest-012345678", 1), ("acme-admin-01234", 0)])
def test_a_gateway_that_only_sends_spans_is_a_gap_unless_its_token_is_bound(
    api, platform, configure, clock, token, gaps
):
    configure(TOKENS)
    tell(api, report())
    beat = {"run": "f" * 32, "started_s_ago": 9, "complete_s_ago": 0}
    api.post(BEAT_PATH, json=beat, headers={"authorization": f"Bearer {token}"}).raise_for_status()
    platform.gateway_watch.review(clock())

    assert len(platform.gateways.roll_call().gaps) == gaps


def test_only_a_gateway_can_report_and_no_bound_token_can_look(api, configure):
    configure(TOKENS)
    others = ("ingest-012345678", "read-01234567890", "acme-admin-01234")

    assert [tell(api, report(), token) for token in others] == [403] * 3
    looks = [api.get("/api/v1/gateways", headers={"authorization": f"Bearer {each}"}) for each in others]
    assert [each.status_code for each in looks] == [403, 200, 403]
    assert looks[1].json()["gateways"] == []


def test_the_filters_narrow_queues_and_backends(api):
    tell(api, report(waiting=3))

    def seen(*where):
        (each,) = status(api, *where)["gateways"]
        return [queue["waiting"] for queue in each["queues"]], len(each["backends"])

    assert seen("priority=0", "tenant=acme") == ([3], 1)
    assert seen("priority=P1", "replica=other") == ([0], 0)
    assert seen("endpoint=other") == ([], 0)


def test_a_priority_that_is_asked_for_has_its_own_row_and_is_unknown_if_it_may_be_among_the_rest(api):
    def seen(*where):
        return [(each["priority"], each["waiting"]) for each in status(api, *where)["gateways"][0]["queues"]]

    tell(api, report(waiting=3))
    assert seen("priority=P0", "priority=P1") == [("P0", 3), ("P1", 0)]

    tell(api, report(queues=[{"priority": "(other)", "waiting": 5, "longest_wait_s": 1}]))
    assert seen("priority=P1") == [("P1", None)]


def test_the_servers_own_gateway_and_one_beside_it_both_report(workplace, engines):
    own, other, engine = free_port(), free_port(), engines()
    server = workplace.serve("--proxy", engine.url, f"--gateway-port={own}")

    def ports():
        return {int(each["name"].rpartition(":")[2]) for each in status(server.http)["gateways"]}

    with gateway_alone(workplace, server.url, other, "--proxy", engine.url):
        eventually(lambda: ports() == {own, other})

    assert (ports(), status(server.http)["gaps"]) == ({own}, [])
