"""The server's memory of each gateway's latest report. Nothing is stored, so a quiet server stays quiet."""

import threading
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from core.errors import TooLarge
from core.time import Clock
from gateway.reports import REPORT_EVERY_S, GatewayReport

STALE = timedelta(seconds=4 * REPORT_EVERY_S)
# A gateway that was killed never says so, and one that is cut off may still be serving.
_GIVEN_UP = timedelta(hours=1)
_MAX_GATEWAYS = 1000


@dataclass(frozen=True)
class Heard:
    report: GatewayReport
    at: datetime

    @property
    def started_at(self) -> datetime:
        return self.at - timedelta(seconds=self.report.started_s_ago)


@dataclass(frozen=True)
class RollCall:
    """The gateways at one instant. The names differ from each other."""

    reporting: dict[str, Heard]
    silent: dict[str, Heard]
    # How many send their spans and no report, for lack of a `gateway` token or of the API's address.
    unreported: int

    @property
    def gaps(self) -> list[str]:
        """Why the reports may not tell of all traffic."""
        gaps = [f"The gateway {name} has stopped reporting." for name in self.silent]
        if self.unreported:
            who = "A gateway sends" if self.unreported == 1 else f"{self.unreported} gateways send"
            gaps.append(f"{who} spans but no status, which needs a gateway token and the API’s address.")
        return gaps or ([] if self.reporting else ["No gateway is reporting."])


class Roster:
    """Safe to share between threads."""

    def __init__(self, clock: Clock, beating: Callable[[], Collection[str]]) -> None:
        """`beating` gives the runs that the collectors have lately heard from."""
        self._clock, self._beating = clock, beating
        self._lock = threading.Lock()
        self._heard: dict[str, Heard] = {}

    def hear(self, report: GatewayReport) -> None:
        with self._lock:
            now = self._clock()
            self._forget(now)
            if report.run not in self._heard and len(self._heard) >= _MAX_GATEWAYS:
                raise TooLarge(f"a server takes the reports of at most {_MAX_GATEWAYS:,} gateways")
            self._heard[report.run] = Heard(report, now)

    def roll_call(self) -> RollCall:
        with self._lock:
            now = self._clock()
            self._forget(now)
            unreported = len(set(self._beating()) - self._heard.keys())
            running = [each for each in self._heard.values() if not each.report.stopped]
        namesakes = Counter(each.report.name for each in running)
        call = RollCall({}, {}, unreported)
        for each in sorted(running, key=lambda each: (each.report.name, each.report.run)):
            name = each.report.name + (f" ({each.report.run[:8]})" if namesakes[each.report.name] > 1 else "")
            (call.reporting if now - each.at <= STALE else call.silent)[name] = each
        return call

    def _forget(self, now: datetime) -> None:
        """The last gateways are never forgotten, or their silence would look like a server without any."""
        fresh = [each for each in self._heard.values() if now - each.at <= STALE]
        started = {each.report.name: each.started_at for each in sorted(fresh, key=lambda e: e.started_at)}
        for run, each in list(self._heard.items()):
            is_replaced = each.report.name in started and started[each.report.name] > each.at
            is_old = now - each.at > _GIVEN_UP and (fresh or each.report.stopped)
            # One that has stopped is kept for as long as its last beat may make it seem to be running.
            if is_old or (is_replaced and now - each.at > STALE and run not in self._beating()):
                del self._heard[run]
