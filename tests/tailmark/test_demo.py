import asyncio
import json
import math
import re
import shlex
import signal
import socket
from datetime import UTC, date, datetime, timedelta

import httpx2
import openai
import psutil
import pyarrow.compute as pc
import pytest
from pypdf import PdfReader

from analytics.stats import read_stats
from core.errors import Conflict
from core.selection import Selection
from tailmark.demo.engines import engine_url, run_engines
from tailmark.demo.history import DemoHistory
from tailmark.demo.traffic import simulate_day
from tests.support.otlp import total
from tests.support.processes import eventually, free_port
from tests.support.requests import put, request

LIVE = "service=tailmark-gateway"


def start_demo(workplace, *arguments, **options):
    return workplace.serve(f"--gateway-port={free_port()}", *arguments, command="demo", **options)


def live(demo, *where, since="now-1h"):
    return total(demo.http, params={"where": [LIVE, *where], "from": since})


def test_the_demo_prints_a_dashboard_and_a_pdf_goes_on_live_and_leaves_nothing_running(workplace):
    workplace.configure("this is: [not the demo's configuration")
    demo = start_demo(workplace, dashboard=True, forked=False)

    pdf = PdfReader(re.search(r"\S+\.pdf", demo.output())[0])
    assert "simulated" in pdf.pages[0].extract_text().lower()
    assert demo.dashboard_url in demo.output()
    eventually(lambda: live(demo)["ttft_ms"]["count"])
    assert httpx2.get(demo.dashboard_url, trust_env=False).is_success
    children = psutil.Process(demo.process.pid).children(recursive=True)

    assert demo.stop(signal.SIGINT) == 0
    assert children and not any(child.is_running() for child in children)
    assert "Traceback" not in demo.output()


def test_chat_starves_beside_the_batch_job_and_recovers_under_the_advised_policy(workplace):
    def run(*arguments):
        return workplace.run(*arguments, TAILMARK_DATA_DIR="tailmark-demo").stdout

    def median_wait_s(priority, since):
        waits = live(demo, f"priority={priority}", since=since)["queue_wait_ms"]
        return waits["p50"] / 1000 if waits["count"] >= 6 else math.nan

    demo = start_demo(workplace)
    plan = shlex.split(re.search(r"tailmark (plan routing .*)", demo.output())[1])

    run("demo", "batch")
    eventually(lambda: median_wait_s("P0", "now-1h") > 3, timeout_s=120)
    advice = json.loads(run(*plan, "--json"))["recommendation"]
    assert advice["action"] == "change_policy"
    run("demo", "policy", advice["policy"])
    changed = datetime.now(UTC).isoformat()
    eventually(lambda: median_wait_s("P0", changed) < 1.5 and median_wait_s("P2", changed) > 3, timeout_s=120)

    # Stopped with a full queue, whose callers hang up, so that the gateway fails none of them.
    assert demo.stop(signal.SIGINT) == 0
    demo.start()
    assert set(live(demo)["outcomes"]) <= {"ok", "timeout", "cancelled"}
    assert not (workplace.folder / "tailmark-demo/batch-job").exists()
    findings = demo.http.get("/api/v1/doctor", params={"from": "now-1h"}).json()["findings"]
    assert not {"gap", "gateway", "dropped", "abandoned"} & {each["code"] for each in findings}
    assert "Traceback" not in demo.output()


def test_your_own_configuration_keeps_its_text_and_its_backends_get_no_simulated_request(workplace):
    own = f"""
gateway:
  backends: [{{name: mine, url: "http://127.0.0.1:{free_port()}"}}]
  routes: [{{name: chat, tiers: [[mine]]}}]
"""
    workplace.configure(own)
    demo = start_demo(workplace, "--config=tailmark.yaml")

    assert "cannot run preempt" in workplace.run("demo", "policy", "preempt", expect=1).stderr
    workplace.run("demo", "policy", "priority")
    eventually(lambda: "was reloaded" in demo.output() and live(demo, "outcome=ok")["requests"])

    assert live(demo, "replica=mine")["requests"] == 0
    assert (workplace.folder / "tailmark.yaml").read_text() == own
    demo.stop()
    assert "no demo is running" in workplace.run("demo", "batch", expect=1).stderr


def test_an_engine_answers_the_official_client_also_beyond_its_slots():
    async def ask(client):
        messages = [{"role": "user", "content": "x" * 400}]
        stream = await client.chat.completions.create(
            model="m", messages=messages, max_tokens=33, stream=True
        )
        chunks = [chunk async for chunk in stream]
        words = "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]).split()
        return len(words), chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens

    async def ask_four():
        listener = socket.create_server(("127.0.0.1", 0))
        client = openai.AsyncOpenAI(base_url=engine_url(listener, "gpu-a"), api_key="none")
        async with run_engines(listener), client:
            return await asyncio.gather(*(ask(client) for _ in range(4)))

    assert asyncio.run(ask_four()) == [(33, 100, 33)] * 4


def test_a_batch_job_starves_chat():
    def longest_chat_wait_s(day):
        chat = simulate_day(day).filter(pc.field("priority") == "P0")
        return pc.quantile(chat["queue_wait_us"], 0.95)[0].as_py() / 1e6

    assert longest_chat_wait_s(date(2026, 11, 9)) > 2 > 0.1 > longest_chat_wait_s(date(2026, 11, 10))


def test_a_later_run_fills_in_just_the_time_between(platform, api, clock):
    def stored(start):
        return read_stats(platform.store, Selection(start), measures=[]).groups[0].requests

    first_run = clock.now = datetime(2027, 3, 1, 12, tzinfo=UTC)
    DemoHistory(platform).fill()
    before = stored(None)
    clock.now += timedelta(days=1)
    DemoHistory(platform).fill()

    assert stored(first_run) == stored(None) - before > 5000
    assert stored(clock.now) == 0
    assert api.get("/api/v1/doctor", params={"from": "now-1h"}).json()["findings"] == []


def test_a_later_run_adds_nothing_to_the_time_that_live_traffic_has_filled(platform, clock):
    def stored(start, end):
        return read_stats(platform.store, Selection(start, end), measures=[]).groups[0].requests

    first_run = clock.now = datetime(2027, 3, 1, 12, tzinfo=UTC)
    DemoHistory(platform).fill()
    stopped = first_run + timedelta(hours=1)
    put(platform.store, [request(stopped - timedelta(seconds=1))])
    clock.now += timedelta(hours=2)
    DemoHistory(platform).fill()

    assert stored(first_run, stopped - timedelta(seconds=1)) == 0
    assert stored(stopped, clock.now) > 100


def test_the_demo_keeps_out_of_a_store_with_real_requests(platform):
    put(platform.store, [request()])

    with pytest.raises(Conflict, match="real requests"):
        DemoHistory(platform)
