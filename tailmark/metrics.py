"""Tailmark's figures in Prometheus's terms. One that is unknown is left out, and never given as 0."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from prometheus_client.core import Metric

from alerts.ledger import read_alerts
from alerts.outbox import Outbox
from analytics.stats import GroupStats, read_stats
from core.caller import Caller
from core.errors import TailmarkError, Unavailable
from core.percentiles import DEFAULT_PERCENTILES, percentile_name
from core.request import Measure
from core.selection import Selection
from gateway.overview import overview_of
from gateway.reports import Health
from store.losses import Cause
from tailmark.platform import Platform

RECENT = timedelta(minutes=5)
# For each measure: its metric, its field in `GroupStats`, and how many of that field's units make one.
_PERCENTILES = {
    Measure.TTFT: ("ttft_seconds", "ttft_ms", 1000),
    Measure.QUEUE_WAIT: ("queue_wait_seconds", "queue_wait_ms", 1000),
    Measure.E2E: ("e2e_seconds", "e2e_ms", 1000),
    Measure.TPS: ("tokens_per_second", "tps", 1),
}

_Sample = tuple[Mapping[str, str], float | Decimal | None]


def _metric(name: str, meaning: str, samples: Iterable[_Sample]) -> Metric:
    """A counter if its name ends in `_total`, and otherwise a gauge."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"tailmark_{name.removesuffix('_total')}", meaning, kind)
    for labels, value in samples:
        if value is not None:
            metric.add_sample(f"tailmark_{name}", dict(labels), float(value))
    return metric


@dataclass(frozen=True)
class ProcessMetrics:
    """What this process has done, for one scrape by prometheus_client. Reads neither store nor ledger."""

    platform: Platform
    caller: Caller

    def collect(self) -> Iterator[Metric]:
        if not self.caller.scope:
            yield from self._ingest()
            yield from self._losses()
            yield from self._jobs()

    def _ingest(self) -> Iterator[Metric]:
        counters = self.platform.intake.counters
        for unit, results in (
            ("exports", ("accepted", "undecodable", "deferred")),
            ("spans", ("accepted", "rejected")),
        ):
            samples = [({"result": result}, getattr(counters, f"{unit}_{result}")) for result in results]
            yield _metric(f"ingest_{unit}_total", f"OTLP {unit} since this process started", samples)
        yield _metric("ingest_waiting_bytes", "Exports not yet on disk", [({}, counters.waiting_bytes)])

    def _losses(self) -> Iterator[Metric]:
        recorder = self.platform.losses
        for name, meaning, counts in (
            ("losses_total", "Losses that this process has seen", recorder.losses),
            ("lost_spans_total", "The spans in them, where they could be counted", recorder.spans),
        ):
            yield _metric(name, meaning, [({"cause": cause.value}, counts[cause]) for cause in Cause])

    def _jobs(self) -> Iterator[Metric]:
        jobs = [({"name": name}, job) for name, job in self.platform.job_health.records.copy().items()]
        yield _metric("job_runs_total", "Runs of each job", ((labels, job.runs) for labels, job in jobs))
        yield _metric(
            "job_failures_total", "Runs that failed", ((labels, job.failures) for labels, job in jobs)
        )
        yield _metric(
            "job_last_success_timestamp_seconds",
            "When the last run that succeeded began",
            ((labels, job.last_success_at.timestamp()) for labels, job in jobs if job.last_success_at),
        )


class Metrics(ProcessMetrics):
    """With the figures that only the jobs role has."""

    def collect(self) -> Iterator[Metric]:
        yield from super().collect()
        if not self.caller.scope:
            yield from self._deliveries()
            yield from self._gateways()
        yield from self._alerts()
        yield from self._objectives()
        yield from self._recent()

    def _deliveries(self) -> Iterator[Metric]:
        now = self.platform.clock()
        totals = Outbox(self.platform.ledger).totals(self.platform.config.alerts.receivers)
        queues = [({"receiver": each.receiver}, each) for each in totals]
        yield _metric(
            "deliveries_total",
            "Notifications that were sent, or given up on",
            (
                (labels | {"status": status}, getattr(each, status))
                for labels, each in queues
                for status in ("sent", "failed")
            ),
        )
        yield _metric(
            "delivery_failed_attempts_total",
            "Attempts that a receiver did not accept",
            ((labels, each.failed_attempts) for labels, each in queues),
        )
        yield _metric(
            "deliveries_waiting",
            "Notifications in the outbox",
            ((labels, each.waiting) for labels, each in queues),
        )
        yield _metric(
            "delivery_oldest_waiting_seconds",
            "How long the oldest one has waited",
            ((labels, (now - (each.oldest_waiting_at or now)).total_seconds()) for labels, each in queues),
        )

    def _gateways(self) -> Iterator[Metric]:
        routes = self.platform.scaler.decide().routes.items()
        yield _metric(
            "desired_replicas",
            "What each route should have",
            (({"route": name}, route.desired_replicas) for name, route in routes),
        )
        gateways = overview_of(self.platform.gateways.roll_call(), {}).gateways
        yield _metric(
            "gateway_reporting",
            "Whether the gateway has lately reported its status",
            (({"gateway": each.name}, each.reporting) for each in gateways),
        )
        yield _metric(
            "gateway_waiting_requests",
            "The requests in a gateway's queues",
            (
                (
                    {"gateway": each.name, "route": queue.route, "priority": queue.priority or ""},
                    queue.waiting,
                )
                for each in gateways
                for queue in each.queues
            ),
        )
        backends = [
            ({"gateway": each.name, "backend": backend.name}, backend)
            for each in gateways
            if each.reporting
            for backend in each.backends
        ]
        for name, meaning, samples in (
            ("slots", "A backend's slots", [(labels, each.slots) for labels, each in backends]),
            (
                "active_requests",
                "The requests that it has",
                [(labels, each.active) for labels, each in backends],
            ),
            (
                "in",
                "0 while it rests or is out",
                [(labels, each.health == Health.IN) for labels, each in backends],
            ),
        ):
            yield _metric(f"gateway_backend_{name}", meaning, samples)

    def _alerts(self) -> Iterator[Metric]:
        counts = Counter(
            (alert.rule, alert.severity.value, alert.progress.state.value)
            for alert in read_alerts(self.platform.ledger).values()
            if self.caller.owns(alert.labels)
        )
        samples = [
            (dict(zip(("rule", "severity", "state"), key, strict=True)), n) for key, n in counts.items()
        ]
        yield _metric("alerts", "Groups of requests in each state of each rule", samples)

    def _objectives(self) -> Iterator[Metric]:
        own = [
            ({"contract": contract, "objective": objective}, standing)
            for (contract, objective), standing in self.platform.budgets.standings.items()
            if self.caller.owns(standing.watched.terms.match)
        ]
        results = [(labels, standing.result) for labels, standing in own]
        budgets = [(labels, result.budget) for labels, result in results if result.budget]
        figures: dict[str, tuple[str, Iterable[_Sample]]] = {
            "target_ratio": ("The target", [(labels, each.target / 100) for labels, each in results]),
            "attainment_ratio": (
                "The month so far, after exclusions",
                [(labels, each.after.attainment and each.after.attainment / 100) for labels, each in results],
            ),
            "attainment_at_worst_ratio": (
                "The same, with every doubt counted against it",
                [
                    (labels, each.attainment_at_worst and each.attainment_at_worst / 100)
                    for labels, each in results
                ],
            ),
            "budget_left_at_worst": (
                "The error budget that is left with every doubt counted against it, in its unit",
                [(labels | {"unit": each.unit}, each.left_at_worst) for labels, each in budgets],
            ),
            "budget_left_ratio": (
                "The share of the error budget that is left; negative when overspent",
                [(labels, each.left_share) for labels, each in budgets],
            ),
            "budget_left": (
                "The error budget that is left, in its unit",
                [(labels | {"unit": each.unit}, each.left) for labels, each in budgets],
            ),
            "burn_rate": (
                "Over the last 24 hours; 1 spends what the target allows",
                [(labels, each.burn_rate) for labels, each in budgets],
            ),
            "evaluated_timestamp_seconds": (
                "The time up to which these figures were measured",
                [(labels, each.measured.end.timestamp()) for labels, each in own],
            ),
        }
        for name, (meaning, samples) in figures.items():
            yield _metric(f"objective_{name}", meaning, samples)

    def _recent(self) -> Iterator[Metric]:
        platform, now = self.platform, self.platform.clock()
        groups: list[GroupStats] = []
        store_up = True
        try:
            selection = self.caller.narrow(Selection(now - RECENT, now))
            groups = read_stats(platform.store, selection, ["endpoint", "priority"]).groups
        except TailmarkError as error:
            store_up = not isinstance(error, Unavailable)
        lag_s = platform.stitcher.lag.total_seconds()
        yield _metric(
            "stitching_lag_seconds", "How long the oldest span has awaited stitching", [({}, lag_s)]
        )
        yield _metric("store_up", "Whether ClickHouse answered this scrape", [({}, store_up)])
        named = [({name: value or "" for name, value in group.key.items()}, group) for group in groups]
        yield _metric(
            "recent_requests",
            "Requests in the last five minutes",
            (
                (labels | {"outcome": name}, n)
                for labels, group in named
                for name, n in group.outcomes.items()
            ),
        )
        for measure, (name, field, per_unit) in _PERCENTILES.items():
            samples = [
                (labels | {"quantile": f"{level / 100}"}, value / per_unit)
                for labels, group in named
                for level in DEFAULT_PERCENTILES
                if (value := getattr(group, field)[percentile_name(level)]) is not None
            ]
            yield _metric(
                f"recent_{name}", f"Exact {measure} of ok requests in the last five minutes", samples
            )
