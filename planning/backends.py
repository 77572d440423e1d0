"""Scrapes the configured engines, and joins their live load to what their requests show."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from core.caller import Caller
from core.errors import TooLarge, Unavailable
from core.gateway_guidance import BackendAdvice
from core.selection import Selection
from core.time import EPOCH, Clock, Period
from planning.profiles import BackendProfiles, EngineLoad, LoadLog, profile
from planning.queries.backends import BackendFigures, read_backends
from planning.queries.workload import read_minutes
from planning.quotas import QuotaUse, quota_use
from planning.scrape import TIMEOUT_S, scrape
from planning.settings import PlanningSettings
from store.clickhouse import Store

MAX_BACKENDS = 500
MAX_WINDOW = timedelta(days=7)
MAX_QUOTA_RANGE = timedelta(days=93)
_HISTORY_POINTS = 240
_SPEEDS_WINDOW, _SPEEDS_LAST = timedelta(hours=1), timedelta(minutes=1)


@dataclass(eq=False)
class Backends:
    """Live load is held in memory only. It concerns every tenant, so a bound token is shown none of it."""

    store: Store
    clock: Clock
    settings: Callable[[], PlanningSettings]

    def __post_init__(self) -> None:
        self._logs: dict[str, LoadLog] = {}
        self._speeds: dict[str, BackendFigures] = {}
        self._speeds_read_at = EPOCH
        self._lock = threading.Lock()

    def scrape(self, now: datetime) -> None:
        readings = scrape(self.settings().engines)
        with self._lock:
            self._logs = {name: self._logs.get(name, LoadLog()) for name in readings}
            for name, reading in readings.items():
                self._logs[name].record(reading, now)

    def profiles(self, caller: Caller, selection: Selection, window: timedelta) -> BackendProfiles:
        if window > MAX_WINDOW:
            raise TooLarge(f"a profile looks back over at most {MAX_WINDOW.days} days")
        now = self.clock()
        engines = {each.name: each for each in self.settings().engines if not caller.scope}
        named = {name: engine.own_requests for name, engine in engines.items()}
        recent = Selection(now - window, None, selection.matches)
        figures = read_backends(self.store, recent, named, MAX_BACKENDS + 1)
        with self._lock:
            logs = {name: log for name, log in self._logs.items() if name in engines}
            profiles = {
                name: profile(
                    figures.get(name), engines.get(name), logs.get(name, LoadLog()), now, self._fresh()
                )
                for name in sorted({*engines, *list(figures)[:MAX_BACKENDS]})
            }
        return BackendProfiles(
            backend_profiles=profiles,
            generated_at=now,
            window_s=window.total_seconds(),
            truncated=len(figures) > MAX_BACKENDS,
        )

    def advice(self) -> dict[str, BackendAdvice]:
        """For gateways. Speeds are only where they start from, so they are read seldom."""
        now = self.clock()
        if now - self._speeds_read_at > _SPEEDS_LAST:
            self._speeds_read_at = now
            with suppress(Unavailable):
                self._speeds = read_backends(self.store, Selection(now - _SPEEDS_WINDOW), {}, MAX_BACKENDS)
        advice = {
            name: BackendAdvice(
                first_token_s=figures.base_latency_p50_ms and figures.base_latency_p50_ms / 1000,
                tokens_per_s=figures.tokens_per_second,
            )
            for name, figures in self._speeds.items()
        }
        with self._lock:
            loads = {name: log.current(self._fresh()) for name, log in self._logs.items()}
        for name, load in loads.items():
            told = advice.setdefault(name, BackendAdvice())
            told.waiting, told.running = load.queue_depth, load.active_requests
            told.kv_cache_usage = load.kv_cache_usage
        return advice

    def loads(self, caller: Caller) -> list[EngineLoad]:
        engines = [each for each in self.settings().engines if each.metrics_url]
        with self._lock:
            logs = {each.name: self._logs.get(each.name, LoadLog()) for each in engines if not caller.scope}
            return [
                EngineLoad(
                    name=name,
                    current_load=log.current(self._fresh()),
                    scrape_error=log.error,
                    history=list(log.history)[:: -(len(log.history) // _HISTORY_POINTS + 1)][::-1],
                )
                for name, log in logs.items()
            ]

    def _fresh(self) -> datetime:
        every = self.settings().scrape_every
        return self.clock() - 2 * every - timedelta(seconds=TIMEOUT_S)

    def quota_uses(self, caller: Caller, selection: Selection) -> list[QuotaUse]:
        """Only the selection's range is used: a quota is on all of the traffic."""
        quotas = [quota for quota in self.settings().quotas if caller.owns(quota.match)]
        end = selection.end or self.clock()
        period = Period(selection.start or end - timedelta(hours=1), end)
        if quotas and period.length > MAX_QUOTA_RANGE:
            raise TooLarge(f"traffic is set against quotas for at most {MAX_QUOTA_RANGE.days} days at a time")
        during = Selection().during(period)
        return [
            use
            for quota in quotas
            for use in quota_use(quota, read_minutes(self.store, during.where(quota.match)), period)
        ]
