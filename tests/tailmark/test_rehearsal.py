"""What the server tells the gateway, and planning, of each other."""

from datetime import timedelta

import pytest

from core.caller import Caller, TokenRole
from core.request import GATEWAY_SERVICE
from core.selection import Selection
from planning.documents import ReplayQuestion
from tailmark.config import Config
from tailmark.guidance import guidance_for_gateways
from tests.support.requests import put, request

TTFT = {"name": "ttft", "measure": "ttft", "at_most": "1500ms", "target": 99, "match": {"priority": "P0"}}
CREDITS = {"credits": [{"below": 99, "percent": 10}]}
URL = "http://127.0.0.1:1/v1"
CONFIG = {
    "contracts": [
        {
            "name": name,
            "match": {"tenant": name},
            "fee": 100,
            "currency": "EUR",
            "objectives": [TTFT | CREDITS],
        }
        for name in ("near", "far")
    ],
    "gateway": {
        "backends": [{"name": "quick", "url": URL, "slots": 3}, {"name": "slow", "url": URL, "slots": 5}],
        "routes": [{"name": "chat", "tiers": [["quick", "slow"]], "policy": "least-loaded"}],
    },
}


@pytest.fixture
def served(platform):
    """100 tokens at 100 a second on one backend, and at 25 on the other. `near` has one miss in 200."""
    platform.config = Config.model_validate(CONFIG)
    usual = {
        "service": GATEWAY_SERVICE,
        "role": "envelope",
        "priority": "P0",
        "queue_wait_ms": 0,
        "input_tokens": 9,
        "output_tokens": 101,
    }
    rows = []
    for number in range(400):
        replica, decode_ms = [("quick", 1000), ("slow", 4000)][number % 2]
        ttft_ms, ended_at = 200 if number else 2000, platform.clock() - timedelta(seconds=5 * number + 60)
        tenant = "near" if number < 200 else "far"
        rows.append(
            request(
                ended_at, tenant=tenant, replica=replica, ttft_ms=ttft_ms, e2e_ms=ttft_ms + decode_ms, **usual
            )
        )
    put(platform.store, rows)
    platform.standings.refresh(platform.clock())
    return platform


def test_a_gateway_is_told_the_targets_the_stakes_and_the_backends_speeds(served):
    guidance = guidance_for_gateways(served.budgets, served.backends, served.clock())

    assert [(each.match, each.weight) for each in guidance.stakes] == [
        ({"tenant": ("near",), "priority": ("P0",)}, 1)
    ]
    assert [each.at_most_s for each in guidance.targets] == [1.5, 1.5]
    speeds = {name: (each.first_token_s, each.tokens_per_s) for name, each in guidance.backends.items()}
    assert speeds == {"quick": (0.2, 100), "slow": (0.2, 25)}


def test_an_old_standing_puts_nothing_at_stake(served, clock):
    clock.advance(minutes=31)

    assert guidance_for_gateways(served.budgets, served.backends, served.clock()).stakes == []


def test_the_gateways_traffic_is_replayed_on_its_own_route_with_each_backend_at_its_own_speed(served):
    question = ReplayQuestion(policies=("round-robin", "deadline-aware", "budget-aware"))

    plan = served.planner.routing(Caller("ops", TokenRole.ADMIN), Selection(), question)

    assert (plan.policies[0].policy, plan.pools[0].backends) == ("fcfs+least-loaded", {"quick": 3, "slow": 5})
    in_turn, quickest = (each.overall.e2e_ms for each in plan.policies[1:3])
    assert (in_turn.p95, quickest.p50) == pytest.approx((4200, 1200), rel=0.15)
    assert "For budget-aware, each contract has the stake that it has now." in plan.notes


def gateway_request(platform, at_s, *, wait_s=0, decode_s=1, **labels):
    """Its first token takes 100 ms, and the rest come at 100 a second."""
    ttft_ms = 1000 * wait_s + 100
    e2e_ms = ttft_ms + 1000 * decode_s
    return request(
        platform.clock() - timedelta(minutes=30) + timedelta(seconds=at_s, milliseconds=e2e_ms),
        service=GATEWAY_SERVICE,
        role="envelope",
        queue_wait_ms=1000 * wait_s,
        ttft_ms=ttft_ms,
        e2e_ms=e2e_ms,
        input_tokens=9,
        output_tokens=round(1 + 100 * decode_s),
        **labels,
    )


def plan_for(platform, selection=None, **question):
    caller = Caller("ops", TokenRole.ADMIN)
    return platform.planner.routing(caller, selection or Selection(), ReplayQuestion(**question))


def configure_routes(platform, *routes):
    backends = [{"name": name, "url": URL, "slots": slots} for name, slots in {"a": 1, "b": 4}.items()]
    platform.config = Config.model_validate(CONFIG | {"gateway": {"backends": backends, "routes": routes}})


@pytest.fixture
def two_routes(platform):
    """40 requests queue for the one slot of `chat`, and 60 find `idle` free."""
    chat = {"name": "chat", "tiers": [["a"]], "policy": "round-robin"}
    configure_routes(platform, chat, {"name": "idle", "tiers": [["b"]], "policy": "deadline-aware"})
    queued = [
        gateway_request(
            platform, 0.6 * number, wait_s=0.5 * number, endpoint="chat", replica="a", tenant="near"
        )
        for number in range(40)
    ]
    free = [gateway_request(platform, n, endpoint="idle", replica="b", tenant="far") for n in range(60)]
    put(platform.store, queued + free)
    return platform


def test_of_routes_that_differ_the_one_in_most_trouble_is_replayed_as_it_runs(two_routes):
    plan = plan_for(two_routes)

    assert (plan.route, plan.requests, plan.pools[0].backends) == ("'chat'", 40, {"a": 1})
    assert (plan.policies[0].policy, plan.fidelity.close) == ("fcfs+round-robin", True)
    assert any("'idle'" in note and "--where endpoint=NAME" in note for note in plan.notes)
    assert any("only on the requests of 'chat'" in each for each in plan.recommendation.reasons)


def test_a_filter_or_a_contract_chooses_another_route(two_routes):
    filtered = plan_for(two_routes, Selection().where({"endpoint": ("idle",)}))

    for plan in (filtered, plan_for(two_routes, contracts=["far"])):
        assert (plan.requests, plan.policies[0].policy) == (60, "fcfs+deadline-aware")


def test_a_removed_route_is_not_replayed_on_the_backends_of_another(two_routes):
    configure_routes(two_routes, {"name": "idle", "tiers": [["b"]]})

    plan = plan_for(two_routes)

    assert (plan.route, plan.requests, plan.pools[0].slots) == ("'chat'", 40, 1)


def test_routes_with_one_set_up_are_replayed_together(two_routes):
    configure_routes(two_routes, *({"name": name, "tiers": [["a", "b"]]} for name in ("chat", "idle")))

    plan = plan_for(two_routes)

    assert (plan.route, plan.requests) == ("", 100)


@pytest.mark.parametrize(
    ("batch_s", "advised"), [(1.45, "priority+shared-queue+headroom"), (0.45, "priority+shared-queue")]
)
def test_a_bound_that_is_only_just_kept_loses_to_one_that_is_kept_with_room(platform, batch_s, advised):
    """Every 20 s, 24 batch requests fill four slots, and an urgent one comes 0.1 s later.

    With priorities alone its first token takes `batch_s`, against a bound of 1.5 s; with headroom, 0.1 s.
    """
    configure_routes(platform, {"name": "chat", "tiers": [["b"]], "policy": "fcfs"})
    usual = {"endpoint": "chat", "replica": "b", "tenant": "near"}
    rows = []
    for at_s in range(0, 320, 20):
        batch = {"priority": "P2", "decode_s": batch_s - 0.1}
        rows += [
            gateway_request(platform, at_s, wait_s=n // 4 * batch_s, **batch, **usual) for n in range(24)
        ]
        rows.append(gateway_request(platform, at_s + 0.1, wait_s=6 * batch_s - 0.1, priority="P0", **usual))
    put(platform.store, rows)

    plan = plan_for(platform, policies=["priority", "priority+headroom"])

    assert [each.breached for each in plan.policies] == [{"near ttft"}, set(), set()]
    assert plan.recommendation.policy == advised
