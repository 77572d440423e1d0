"""What the gateway's policies gain, live, on the arrivals and sizes of the Azure trace.

python -m benchmarks.gateway_policies [--azure-trace FILE] [deadlines noise one_deadline hedging budgets]
"""

import argparse
import asyncio
import csv
import json
import os
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import httpx2
import numpy as np
import uvloop

from benchmarks import gateway_peers as peers
from benchmarks.gateway_peers import Proxy, Streamed, stream
from benchmarks.harness import report, scratch
from tests.support.processes import Workplace, eventually

_REQUESTS = 2400
_SLOWDOWNS, _SLOTS = (1, 2, 4), 2
# Of the quickest backend: 25,000 tokens a second in, and 250 out.
_OVERHEAD_S, _PREFILL_TOKEN_S, _GAP_S = 0.01, 0.00004, 0.004
_OVERLOAD = 1.3
_LONG_PROMPT_TOKENS, _LONG_ANSWER_TOKENS = 4000, 50
_POLICIES = ("round-robin", "least-loaded", "shared-queue", "deadline-aware")


class Call(NamedTuple):
    at_s: float
    input_tokens: int
    output_tokens: int
    headers: str = ""
    # The caller then hangs up, so that no backend works on for an answer that is late.
    patience_s: float | None = None


def _calls(trace: Path, load: float, slots: int = _SLOTS) -> list[Call]:
    """The trace's first requests, sped up until they ask for `load` times what the backends can do."""
    with trace.open() as lines:
        rows = list(csv.DictReader(lines))[:_REQUESTS]
    times = [datetime.fromisoformat(row["TIMESTAMP"]) for row in rows]
    sizes = [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in rows]
    work_s = sum(_OVERHEAD_S + _PREFILL_TOKEN_S * read + _GAP_S * (written - 1) for read, written in sizes)
    length_s = work_s / sum(slots / slowdown for slowdown in _SLOWDOWNS) / load
    shares = [(each - times[0]) / (times[-1] - times[0]) for each in times]
    return [Call(length_s * share, *size) for share, size in zip(shares, sizes, strict=True)]


def _play(proxy: Proxy, calls: Sequence[Call]) -> list[Streamed]:
    async def ask(call: Call) -> Streamed:
        with suppress(TimeoutError):
            async with asyncio.timeout(call.patience_s):
                tokens = call.output_tokens
                return await stream(proxy.port, tokens, _GAP_S, call.headers, prompt_tokens=call.input_tokens)
        return Streamed()

    async def arrivals() -> list[Streamed]:
        started_s, asked = time.monotonic(), []
        for call in calls:
            await asyncio.sleep(started_s + call.at_s - time.monotonic())
            asked.append(asyncio.create_task(ask(call)))
        return await asyncio.gather(*asked)

    return uvloop.run(arrivals())


@contextmanager
def _engines(slots: int = _SLOTS, **pace: float) -> Iterator[list[Proxy]]:
    with ExitStack() as stack:
        usual = {"prefill_token_s": _PREFILL_TOKEN_S, **pace}
        yield [
            stack.enter_context(peers.engine(slots, _OVERHEAD_S, slowdown=slowdown, seed=seed, **usual))
            for seed, slowdown in enumerate(_SLOWDOWNS)
        ]


def _configure(place: Workplace, engines: Sequence[Proxy], policy: str, slots: int = _SLOTS, **more) -> None:
    backends = [
        {"name": f"b{number}", "url": f"http://127.0.0.1:{engine.port}", "slots": slots}
        for number, engine in enumerate(engines)
    ]
    route = {
        "name": "m",
        "tiers": [[each["name"] for each in backends]],
        "policy": policy,
        "max_queue": 10**4,
    }
    place.configure(json.dumps({"gateway": {"backends": backends, "routes": [route]}, **more}))


def _ttft_ms(results: Sequence[Streamed], level: int) -> float:
    return 1000 * np.percentile(
        [each.ttft_s for each in results if each.is_whole], level, method="inverted_cdf"
    )


def _stored(place: Workplace, *flags: str) -> int:
    return place.json("stats", *flags)["groups"][0]["requests"]


def _report_on_time(what: str, calls: Sequence[Call], results: Sequence[Streamed]) -> None:
    on_time = np.array([each.is_whole for each in results])
    prompts = on_time[[call.input_tokens >= _LONG_PROMPT_TOKENS for call in calls]]
    answers = on_time[[call.output_tokens >= _LONG_ANSWER_TOKENS for call in calls]]
    long = f"long: in {prompts.mean():.1%} of {len(prompts)}, out {answers.mean():.1%} of {len(answers)}"
    report(f"on time: {what}", f"{on_time.mean():.1%}; {long}; P95 TTFT {_ttft_ms(results, 95):,.0f} ms")


def _report_plan(what: str, place: Workplace, *flags: str) -> None:
    eventually(lambda: _stored(place) > _REQUESTS)
    plan = place.json("plan", "routing", *(f"--policy={policy}" for policy in _POLICIES), *flags)
    for result in plan["policies"]:
        overall = result["overall"]
        figures = f"{overall['on_time']:.1%}; P95 TTFT {overall['ttft_ms']['p95']:,.0f} ms"
        report(f"  predicted {what}: {result['policy']}", figures)


def _compare(
    trace: Path,
    deadlines_s: Sequence[float],
    policies: Sequence[str],
    spread: float = 0,
    *,
    with_smg: bool = True,
) -> None:
    rng = random.Random(0)
    due = [call._replace(patience_s=rng.choice(deadlines_s)) for call in _calls(trace, _OVERLOAD)]
    report(f"{len(due):,} requests in {due[-1].at_s:.0f} s", f"deadlines of {deadlines_s} s, spread {spread}")
    # The gateway itself ends them at their deadlines.
    told = [
        call._replace(headers=f"x-tailmark-deadline-ms: {1000 * call.patience_s}\r\n", patience_s=None)
        for call in due
    ]
    for policy in policies:
        with scratch() as place, _engines(spread=spread) as engines:
            _configure(place, engines, policy)
            _report_on_time(policy, told, _play(peers.tailmark(None, place), told))
            if policy == "round-robin" and not spread:
                _report_plan("from that run", place)
                _report_plan("with error 0.5", place, "--prediction-error=0.5")
    if with_smg and peers.SMG:
        with (
            _engines(spread=spread) as (first, *others),
            peers.smg(first, others=others, policy="least_load") as smg,
        ):
            _report_on_time("SMG least_load", due, _play(smg, due))


def deadlines(trace: Path) -> None:
    _compare(trace, (0.5, 2, 8), _POLICIES)


def noise(trace: Path) -> None:
    """Each call is quicker or slower by a factor that nobody can foresee."""
    _compare(trace, (0.5, 2, 8), ("round-robin", "least-loaded", "deadline-aware"), spread=0.5)


def one_deadline(trace: Path) -> None:
    _compare(trace, (2,), ("round-robin", "deadline-aware"), with_smg=False)


def hedging(trace: Path) -> None:
    """With slots to spare, as a full fleet is not hedged."""
    slots = 32
    calls = _calls(trace, 0.08, slots)
    for policy in ("shared-queue", "shared-queue+hedge"):
        with scratch() as place, _engines(slots, stalled_share=0.02, stall_s=5) as engines:
            _configure(place, engines, policy, slots)
            results = _play(peers.tailmark(None, place), calls)
            busy_s = sum(
                httpx2.get(f"http://127.0.0.1:{e.port}/busy_s", trust_env=False).json() for e in engines
            )
            eventually(lambda place=place: _stored(place) > _REQUESTS)
            stored = _stored(place) - 1
            hedged = _stored(place, "--where=hedged=true")
            times = f"P50 {_ttft_ms(results, 50):,.0f} ms, P99 {_ttft_ms(results, 99):,.0f} ms"
            answered = sum(each.is_whole for each in results)
            work = f"{busy_s:,.0f} slot-seconds, {hedged} copies; {answered} answered, {stored} stored"
            report(f"TTFT: {policy}", f"{times}; {work}")


def budgets(trace: Path) -> None:
    """Both promise 95% of first tokens in 2 s. Of 100,000 so far, `near` has missed 4,950 and `far` 500."""
    rng, missed = random.Random(0), {"near": 4950, "far": 500}
    calls = [
        call._replace(headers=f"x-tailmark-tenant: {rng.choice(['near', *['far'] * 9])}\r\n")
        for call in _calls(trace, _OVERLOAD)
    ]
    credits = [{"below": 95, "percent": 10}, {"below": 90, "percent": 25}]
    objective = {"name": "ttft", "measure": "ttft", "at_most": "2s", "target": 95, "credits": credits}
    terms = {"fee": 10_000, "currency": "EUR", "objectives": [objective]}
    contracts = [{"name": name, "match": {"tenant": name}, **terms} for name in missed]
    for policy in ("priority", "priority+budget-aware"):
        with scratch() as place, _engines() as engines:
            _configure(place, engines, policy, contracts=contracts)
            ended = datetime.now(UTC) - timedelta(minutes=1)
            lines = ["ended_at,tenant,outcome,ttft_ms,e2e_ms"] + [
                f"{ended - timedelta(milliseconds=number)},{name},ok,{3000 if number < late else 100},4000"
                for name, late in missed.items()
                for number in range(100_000)
            ]
            (place.folder / "month.csv").write_text("\n".join(lines))
            place.run("import", "month.csv")
            proxy = peers.tailmark(None, place)
            # For the standings to reach the gateway.
            time.sleep(12)
            _play(proxy, calls)
            eventually(lambda place=place: _stored(place) > 200_000 + _REQUESTS)
            for name in missed:
                month = proxy.server.http.get(f"/api/v1/contracts/{name}/budget").json()
                attainment = month["objectives"][0]["after"]["attainment"]
                report(f"{policy}: {name}", f"{attainment:.2f}%, credit {month['credit']['amount']} EUR")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (deadlines, noise, one_deadline, hedging, budgets)}
    usual = Path(os.environ.get("TAILMARK_PUBLIC_DATA", ""), "azure-llm-2023/AzureLLMInferenceTrace_code.csv")
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--azure-trace", type=Path, default=usual)
    arguments = parser.parse_args()
    if not arguments.azure_trace.exists():
        sys.exit(print("Skipped: give AzureLLMInferenceTrace_code.csv with --azure-trace"))
    for name in arguments.parts or parts:
        parts[name](arguments.azure_trace)
