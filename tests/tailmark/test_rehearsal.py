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
