"""How long each page takes to be drawn in Chromium, for the last 30 days of a large store.

python -m benchmarks.dashboards [--requests 30000000] [--data-dir DIR] [--link-rounds 5] [--tour-rounds 3]
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import median

from playwright.sync_api import BrowserContext

from benchmarks.dashboard_traffic import fill
from benchmarks.harness import apart, report, scratch, seconds
from core.time import Period, system_clock
from dashboards.frame import PAGES
from store.spans import has_spans
from tailmark.config import Config
from tailmark.folder import DataFolder
from tailmark.local import open_platform
from tests.support.browser import POLLING_MS, Visitor, chromium, wait_until_served
from tests.support.processes import environment, eventually, free_port

CONFIGURATION = """
notice: Simulated traffic
dashboard: {latency_budget: {auth: 20ms, routing: 30ms, queue: 200ms, prefill: 800ms}}
contracts:
  - name: standard
    tenants: [tenant-0, tenant-1]
    objectives:
      - {name: uptime, measure: uptime, target: 99.9}
      - {name: first-token, measure: ttft, at_most: 1.5s, target: 99, match: {priority: P0}}
      - {name: on-time, measure: deadline, target: 99}
    exclusions: [{name: maintenance, start: 2024-01-07T02:00, duration: 30m, rrule: FREQ=WEEKLY}]
gateway:
  backends: [{name: gpu, url: "http://127.0.0.1:BACKEND_PORT/v1", slots: 16}]
  routes: [{name: chat, tiers: [[gpu]]}]
"""
RANGE = "from=now-30d"
BARE_TEXT = "One line of text"
_SHOWS_TEXT = "text => document.querySelector('[data-testid=stText]')?.textContent === text"


def prepare(folder: Path, requests: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with closing(open_platform(Config(), DataFolder(folder))) as platform:
        if not has_spans(platform.store):
            now = system_clock()
            took = seconds(lambda: fill(platform.store, Period(now - timedelta(days=30), now), requests))
            report(f"Generating {requests:,} simulated requests, s", f"{took:.0f}")
        before = time.process_time()
        took = seconds(lambda: platform.rollups.catch_up())
        report("Building the roll-ups, s (CPU s)", f"{took:.0f} ({time.process_time() - before:.0f})")


@contextmanager
def bare_streamlit(folder: Path) -> Iterator[str]:
    """Serves one line of text with the dashboards' own options, and gives its URL."""
    script, port = folder / "bare.py", free_port()
    script.write_text(f"import streamlit as st\nst.text({BARE_TEXT!r})\n", encoding="utf-8")
    launch = f"from pathlib import Path; from dashboards.launcher import run; run(Path({str(script)!r}))"
    command = [sys.executable, "-c", launch, "--server.address=127.0.0.1", f"--server.port={port}"]
    # It ends when its standard input closes.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment()):
        url = f"http://127.0.0.1:{port}"
        wait_until_served(url)
        yield url


def seconds_to_bare_page(browser: BrowserContext, url: str) -> float:
    with closing(Visitor(browser, url)) as visitor:

        def open_it() -> None:
            visitor.page.goto(url)
            visitor.page.wait_for_function(_SHOWS_TEXT, arg=BARE_TEXT, polling=POLLING_MS)

        return seconds(open_it)


def seconds_to_page(browser: BrowserContext, url: str, path: str) -> float:
    with closing(Visitor(browser, url)) as visitor:
        took = seconds(lambda: visitor.open(f"{path}?{RANGE}"))
        require_no_error(visitor)
        return took


def require_no_error(visitor: Visitor) -> None:
    assert not visitor.main.locator('[data-testid="stException"], .tm-notice.tm-bad').count(), visitor.text()


def time_links(browser: BrowserContext, url: str, bare_url: str, rounds: int) -> None:
    """Each in a new tab, straight after the bare page, so that both meet the same load on the machine."""
    pairs = defaultdict(list)
    for _ in range(1 + rounds):
        for path, (title, *_) in PAGES.items():
            pairs[title].append(
                (seconds_to_bare_page(browser, bare_url), seconds_to_page(browser, url, path))
            )
    bare, took = pairs["Overview"][0]
    report(
        "First visit, with an empty browser cache, s",
        f"{took:.2f} (bare {bare:.2f}, {took / bare:.1f} times)",
    )
    # The first round fills the browser's cache.
    for title, (_, *warm) in pairs.items():
        bare, took = map(median, zip(*warm, strict=True))
        ratios = [page_s / bare_s for bare_s, page_s in warm]
        spread = f"{median(ratios):.1f} times, from {min(ratios):.1f} to {max(ratios):.1f}"
        report(f"{title}, from a link, s", f"{took:.2f} (bare {bare:.2f}, {spread})")


def time_clicks(browser: BrowserContext, url: str, rounds: int) -> None:
    times = defaultdict(list)
    for _ in range(rounds):
        with closing(Visitor(browser, url)) as visitor:
            visitor.open(f"?{RANGE}")
            for name, open_it in visitor.tour():
                times[name].append(seconds(open_it))
                require_no_error(visitor)
    for name, taken in times.items():
        report(f"{name}, s", f"{median(taken):.2f} (slowest of {rounds}: {max(taken):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=30_000_000)
    parser.add_argument("--data-dir", type=Path, help="keep the store here, and reuse it if it is filled")
    parser.add_argument(
        "--link-rounds", type=int, default=5, help="how often each page is opened from a link"
    )
    parser.add_argument("--tour-rounds", type=int, default=3, help="how often each click is timed")
    arguments = parser.parse_args()
    with scratch() as place:
        folder = (arguments.data_dir or place.folder / "data").resolve()
        apart(prepare, folder, arguments.requests)
        # The gateway is there for its page to show. It gets no requests, so no backend listens.
        place.configure(CONFIGURATION.replace("BACKEND_PORT", str(free_port())))
        server = place.serve("--data-dir", folder, "--gateway-port", free_port(), dashboard=True)

        def verdicts_are_ready() -> bool:
            standings = server.http.get("/api/v1/charts/standings?months=2").json()["standings"]
            return all(each["report"] for each in standings)

        took = seconds(lambda: eventually(verdicts_are_ready, timeout_s=600))
        report("From the server's start until its verdicts are ready, s", f"{took:.1f}")
        wait_until_served(server.dashboard_url)
        with bare_streamlit(place.folder) as bare_url, chromium() as browser:
            time_links(browser, server.dashboard_url, bare_url, arguments.link_rounds)
            time_clicks(browser, server.dashboard_url, arguments.tour_rounds)


if __name__ == "__main__":
    main()
