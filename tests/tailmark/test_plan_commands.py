import json
from datetime import date, timedelta

import pytest

from planning import bench, planner
from store.spans import write_spans
from tailmark.cli.planning_output import print_routing, print_size
from tailmark.demo.traffic import simulate_day
from tests.support.outside import public_data
from tests.support.processes import ROOT
from tests.support.requests import NOON, put, request

# The simulated batch job runs from 13:30 to 16:30, on three replicas of three slots.
STARVED = {"from": "2026-10-09T14:00", "to": "2026-10-09T14:30"}
TENANTS = """
access: {tokens: [{name: acme, token: acme-acme-acme-acme, role: read, match: {tenant: acme}}]}
planning: {fleet: {pools: [{name: confidential}]}}
contracts:
  - {name: acme, match: {tenant: acme}, objectives: [{name: up, measure: uptime, target: 99}]}
  - {name: globex, match: {tenant: globex}, objectives: [{name: up, measure: uptime, target: 99}]}
"""


@pytest.fixture
def demo(store, configure):
    write_spans(store, simulate_day(date(2026, 10, 9)))
    configure((ROOT / "tailmark/demo/tailmark.yaml").read_text(encoding="utf-8"))


def ask(api, kind, params=None, **question):
    response = api.post(f"/api/v1/plans/{kind}", params=params, json=question)
    assert response.is_success, response.text
    return response.json()


def refusal(api, kind, params=None, **question):
    response = api.post(f"/api/v1/plans/{kind}", params=params, json=question)
    return response.status_code, response.json()["detail"]


def statuses(result):
    return {(each["contract"], each["objective"]): each["status"] for each in result["contracts"]}


def test_a_typed_load_needs_no_data(workplace):
    plan = workplace.json("plan", "size", "--load", "30x10h,5x14h", "--replica-rps", 10, "--min-replicas", 1)

    assert (plan["peak_replicas"], plan["replica_hours"]) == (3, {"autoscaled": 44, "fixed": 72})


def test_the_recorded_load_is_sized_by_the_hour(api, store, capsys):
    sizes = {"input_tokens": 900, "output_tokens": 100}
    put(store, [request(NOON + timedelta(seconds=5 * n), **sizes) for n in range(2 * 720)])
    put(store, [request(NOON + timedelta(seconds=5 * n), request_class="batch", **sizes) for n in range(720)])
    put(store, [request(NOON, outcome="throttled")])
    prices = {"replica_cost": 2, "spot_cost": 1, "input_price": 10, "output_price": 10}

    plan = ask(api, "size", sizing={"replica_rps": 0.1, **prices})

    assert (plan["peak_replicas"], plan["replica_hours"]) == (4, {"autoscaled": 6, "fixed": 8})
    assert plan["cost"]["with_spot"] == {"on_demand_hours": 4, "spot_hours": 2, "cost": 10}
    assert plan["cost"]["per_token"]["cost"] == pytest.approx(21.6)
    print_size(plan)
    assert "6 autoscaled against 8 fixed, 25% fewer" in capsys.readouterr().out


def test_the_demos_starved_chat_gets_a_plain_recommendation(api, demo, capsys):
    plan = ask(api, "routing", STARVED)

    today, advised = (
        next(result for result in plan["policies"] if result["policy"] == name)
        for name in ("fcfs+shared-queue", plan["recommendation"]["policy"])
    )
    assert (plan["pools"][0]["replicas"], plan["pools"][0]["slots"], plan["fidelity"]["close"]) == (
        3,
        3,
        True,
    )
    assert (
        statuses(plan["recorded"])["acme", "first-token"]
        == statuses(today)["acme", "first-token"]
        == "breached"
    )
    assert statuses(advised)["acme", "first-token"] == "met"
    assert plan["capacity"]["replicas"] > 3
    for result in plan["policies"]:
        overall = result["overall"]
        assert overall["on_time"] + overall["missed"] + overall["rejected"] == pytest.approx(1)
        for groups in result["by"].values():
            assert (
                sum(group["requests"] for group in groups.values()) == plan["recorded"]["overall"]["requests"]
            )
    print_routing(plan, ["priority"])
    printed = capsys.readouterr().out
    assert "Recommendation: Serve the most urgent requests first" in printed
    assert all(f"\n{result['policy']} " in printed for result in plan["policies"])
    assert "gateway cannot run preempt. The best that it can is priority+" in " ".join(printed.split())


def test_a_narrow_terminal_gets_whole_policies_and_every_column(api, demo, capsys, monkeypatch):
    plan = ask(api, "routing", STARVED, policies=["headroom"], fleet={"today": "priority+least-loaded"})
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)

    print_routing(plan, [])

    printed = capsys.readouterr().out
    assert printed.count("\npriority+least-loaded+headroom ") == 2
    assert all(column in printed for column in ("rejected", "fairness", "objectives"))


def test_with_no_range_the_worst_hours_are_replayed(api, demo):
    period = ask(api, "routing", policies=["fcfs"], fleet={"today": "fcfs"}, replicas=9)["period"]

    assert period["start"] < "2026-10-09T14:00" < "2026-10-09T16:00" < period["end"]


def test_one_replica_fewer_than_the_fewest_breaches_the_contract(api, demo, capsys):
    question = {"contracts": ["acme"], "fleet": {"today": "fcfs"}}
    plan = ask(api, "size", STARVED, replay=question)
    fewest = plan["replay"]["capacity"][0]["replicas"]

    enough, too_few = (
        ask(api, "routing", STARVED, **question, policies=["fcfs"], replicas=replicas)["policies"][0]
        for replicas in (fewest, fewest - 1)
    )

    assert set(statuses(enough).values()) == {"met"}
    assert "breached" in statuses(too_few).values()
    print_size(plan)
    assert f"{fewest} (now 3)" in capsys.readouterr().out


def test_a_fleet_that_keeps_one_contract_by_failing_the_others_says_so(api, demo):
    question = {"contracts": ["acme"], "fleet": {"today": "fcfs"}, "policies": ["preempt"]}

    search = ask(api, "size", {"from": "2026-10-09T14:00", "to": "2026-10-09T14:10"}, replay=question)

    as_today, preempting = search["replay"]["capacity"]
    assert preempting["replicas"] < 3 < as_today["replicas"]
    (warning,) = (note for note in search["replay"]["notes"] if "all requests falls" in note)
    assert "preempt" in warning


def test_no_policy_or_replica_is_said_to_cure_an_outage(api, store, demo):
    write_spans(store, simulate_day(date(2026, 10, 12)))

    plan = ask(api, "routing", {"from": "2026-10-12T09:00", "to": "2026-10-12T11:00"})

    assert plan["recommendation"]["action"] == "keep"
    assert "acme uptime" in plan["capacity"]["out_of_reach"]


def test_a_burst_adds_requests_and_leaves_the_check_against_the_record_alone(api, demo):
    quiet = {"from": "2026-10-09T08:00", "to": "2026-10-09T09:00"}

    plain, burst = (ask(api, "routing", quiet, policies=["priority"], burst=each) for each in (None, "3x2h"))

    assert burst["requests"] == 3 * plain["requests"]
    assert burst["fidelity"] == plain["fidelity"]


def test_a_fleet_that_is_unlike_the_record_is_flagged(api, demo, capsys):
    plan = ask(api, "routing", STARVED, policies=["priority"], fleet={"pools": [{"name": "a", "slots": 30}]})

    print_routing(plan, [])
    assert plan["fidelity"]["close"] is False
    said = " ".join(capsys.readouterr().out.split())
    assert "Recommendation: The replay does not explain the record" in said
    assert "Keep today's policy" not in said
    assert "Breached in the record but not in a replay" in said


def test_what_cannot_be_replayed_is_refused_with_the_cause(api, demo, monkeypatch):
    assert refusal(api, "routing", {"to": "2020-01-01"})[0] == 404
    assert "did you mean 'acme'" in refusal(api, "routing", STARVED, contracts=["acne"])[1]
    assert "did you mean 'hedge'" in refusal(api, "routing", STARVED, policies=["hege"])[1]
    fleet = {"pools": [{"name": "a", "match": {"model": "qwen-32b"}}]}
    assert "match no pool" in refusal(api, "routing", STARVED, fleet=fleet)[1]
    assert refusal(api, "routing", STARVED, burst="9999x1h")[0] == 413
    monkeypatch.setattr(bench, "MAX_WORK", 20_000)
    assert "fewer policies" in refusal(api, "routing", STARVED)[1]
    monkeypatch.setattr(planner, "MAX_REQUESTS", 1000)
    assert "at most 1,000" in refusal(api, "routing", STARVED)[1]


def test_a_bound_token_plans_only_with_what_is_its_own(api, demo, configure):
    configure(TENANTS)
    api.headers["Authorization"] = "Bearer acme-acme-acme-acme"

    text = json.dumps(ask(api, "routing", STARVED, policies=["priority"]))

    assert "globex" not in text
    assert "confidential" not in text
    assert refusal(api, "routing", STARVED, contracts=["globex"])[0] == 404
    assert refusal(api, "size", {"where": "tenant=globex"}, sizing={"replica_rps": 1})[0] == 404


def test_the_example_fleet_serves_the_azure_traces_real_arrivals(workplace):
    workplace.run("import", public_data("azure-llm-2023", "AzureLLMInferenceTrace_code.csv"))

    plan = workplace.json("plan", "routing", "--fleet", ROOT / "examples/fleet.yaml", "--policy", "fallback")

    today, overflowing = plan["policies"]
    assert (plan["requests"], plan["fidelity"]["close"]) == (8819, None)
    assert today["fallbacks"] == 0 < overflowing["fallbacks"]
    assert today["cost"] < overflowing["cost"]
    assert today["overall"]["ttft_ms"]["p99"] > overflowing["overall"]["ttft_ms"]["p99"]


def test_an_empty_fleet_file_does_not_silently_replace_the_configured_fleet(api, workplace):
    (workplace.folder / "fleet.yaml").write_text("# to do\n")

    done = workplace.run("plan", "routing", "--fleet", "fleet.yaml", "--server", api.base_url, expect=1)

    assert "fleet.yaml is empty" in done.stderr
