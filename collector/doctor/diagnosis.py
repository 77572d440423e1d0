"""Examines the stored spans against the contracts and alert rules that depend on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from collector.doctor.losses import examine_losses
from collector.doctor.needs import Check, examine_check
from collector.doctor.queries import (
    HAS,
    MAX_SOURCES,
    Need,
    SourceCounts,
    count_duplicates,
    count_ignored,
    count_sources,
    count_supply,
)
from collector.doctor.report import Diagnosis, Finding, Ignored, Level, counted
from collector.doctor.slots import examine_slots
from collector.doctor.sources import CLOCK_TOLERANCE, describe, examine_source
from collector.doctor.traffic import (
    ALL_TRAFFIC,
    examine_duplicates,
    examine_ignored,
    examine_layers,
)
from core.caller import Caller
from core.ports import Stitching
from core.request import GATEWAY_SERVICE
from core.selection import Match, Selection
from core.time import Period
from sla.contract import Contract
from store.clickhouse import Store, UnreadablePart
from store.contracts import Contracts
from store.coverage import gaps_between_runs
from store.damage import Damage
from store.loss_recorder import LossRecorder
from store.losses import ALL_TIME, Loss, losses_during, losses_noted

# The field that each measure rests on, where the two differ in name.
_FIELDS = {
    "ttft": "ttft_ms",
    "queue_wait": "queue_wait_ms",
    "e2e": "e2e_ms",
    "stall": "longest_stall_ms",
    "deadline": "deadline_ms",
    "deadline_miss_rate": "deadline_ms",
    "cache_hit_rate": "cache",
    "fallback_rate": "fallback_tier",
    "cold_start_rate": "cold_start",
}
_LATELY = timedelta(minutes=5)
_NO_REQUESTS = Finding(
    level=Level.PROBLEM,
    code="no_requests",
    about=ALL_TRAFFIC,
    message="There are no requests in this range.",
    fix="Point an emitter's OTEL_EXPORTER_OTLP_ENDPOINT at this server, or run `tailmark import`.",
)
_TOO_MANY_SOURCES = Finding(
    level=Level.WARNING,
    code="too_many_sources",
    about=ALL_TRAFFIC,
    message=f"Only the {MAX_SOURCES} largest sources were examined.",
    fix="Keep ids out of service.name, or filter by service to examine the rest.",
)


@dataclass(frozen=True)
class AlertRule:
    name: str
    match: Match
    measure: str
    is_built_in: bool
    is_written: bool


@dataclass(frozen=True)
class Doctor:
    store: Store
    contracts: Contracts
    stitching: Stitching
    losses: LossRecorder
    damage: Damage
    rules: Callable[[], Iterable[AlertRule]]
    alert_delay: Callable[[], timedelta]
    # By the name of each of the gateway's backends.
    slots: Callable[[], Mapping[str, int | None]]

    def diagnose(self, selection: Selection, caller: Caller) -> Diagnosis:
        try:
            self.stitching.wait()
            return self._diagnose(selection, caller)
        except UnreadablePart:
            if selection.matches or not self.damage.check()[1]:
                raise
        # The spans cannot be examined until the damaged part is set aside, which is the thing to say.
        return Diagnosis(sources=[], ignored=[], findings=list(examine_losses(self._losses_in(Selection()))))

    def _losses_in(self, selection: Selection) -> list[Loss]:
        """Those that concern the selection's range, or were found in it."""
        store, within = self.store, Period(selection.start or ALL_TIME.start, selection.end or ALL_TIME.end)
        self.losses.try_flush()
        return list(
            {*losses_during(store, within), *losses_noted(store, within), *gaps_between_runs(store, within)}
        )

    def _diagnose(self, selection: Selection, caller: Caller) -> Diagnosis:
        store, delay = self.store, self.alert_delay()
        sources = count_sources(store, selection, late=delay, early=CLOCK_TOLERANCE)
        findings = [_TOO_MANY_SOURCES] if len(sources) > MAX_SOURCES else []
        sources = sources[:MAX_SOURCES]
        # Ignored spans have no labels, so nothing says whether they belong to a narrower selection.
        ignored = [] if selection.matches else count_ignored(store, selection)
        findings += examine_ignored(ignored, sources)
        findings += self._examine_sources(selection, sources)
        if not selection.matches:
            findings += examine_losses(self._losses_in(selection))
        if any(source.requests for source in sources):
            last_at = max(source.last_at for source in sources)
            findings += examine_layers(sources)
            # A part of the traffic says nothing of a backend's load.
            if not selection.matches and any(source.service == GATEWAY_SERVICE for source in sources):
                findings += examine_slots(store, selection, self.slots())
            findings += examine_duplicates(count_duplicates(store, selection, last_at))
            findings += self._examine_checks(selection, caller, sources, last_at)
        else:
            findings.append(_NO_REQUESTS)
        return Diagnosis(
            sources=[describe(source) for source in sources if not source.only_details],
            ignored=[Ignored(**asdict(each)) for each in ignored],
            findings=sorted(findings, key=lambda finding: list(Level).index(finding.level)),
        )

    def _examine_sources(self, selection: Selection, sources: list[SourceCounts]) -> Iterator[Finding]:
        """A fix changes only the spans that come after it, so the latest ones are also examined alone."""
        if not sources:
            return
        delay, since = self.alert_delay(), max(source.last_at for source in sources) - _LATELY
        lately = replace(selection, start=max(since, selection.start or since))
        counts = count_sources(self.store, lately, late=delay, early=CLOCK_TOLERANCE)
        latest = {(each.service, each.dialect, each.layer): each for each in counts}
        for source in sources:
            recent = latest.get((source.service, source.dialect, source.layer))
            lasting = {(each.code, each.fix) for each in examine_source(recent or source, delay)}
            for finding in examine_source(source, delay):
                if recent and recent.requests and (finding.code, finding.fix) not in lasting:
                    finding.fix = (
                        f"This may be mended already, as it does not show in its latest "
                        f"{counted(recent.requests, 'request')}. Older ones stay as they are. If it "
                        f"returns: {finding.fix}"
                    )
                yield finding

    def _examine_checks(
        self, selection: Selection, caller: Caller, sources: list[SourceCounts], last_at: datetime
    ) -> Iterator[Finding]:
        # Another's objective would look unmeasurable among the requests that `where` leaves.
        if selection.matches != caller.narrow(Selection()).matches:
            return
        checks = [
            check
            for check in self._checks(last_at)
            if any(caller.owns(match) for match in check.need.matches)
        ]
        supplies = count_supply(self.store, selection, [check.need for check in checks])
        for check, supply in zip(checks, supplies, strict=True):
            yield from examine_check(check, supply, sources)

    def _checks(self, last_at: datetime) -> Iterator[Check]:
        for contract in self.contracts.written():
            for applied in _applied(contract):
                terms = applied.amended_at(last_at)
                for objective in terms.objectives:
                    need = Need((terms.match, objective.match), _field(objective.measure))
                    yield Check(f"objective {objective.name} of {applied.name}", need, Level.PROBLEM)
        for rule in self.rules():
            need = Need((rule.match,), _field(rule.measure))
            if not rule.is_built_in:
                # A rule that the user never wrote matters less.
                yield Check(
                    f"alert rule {rule.name}", need, Level.PROBLEM if rule.is_written else Level.WARNING
                )
            elif need.field:
                yield Check(f"built-in alert rule {rule.name}", need, Level.INFO)


def _applied(contract: Contract) -> list[Contract]:
    listed = [contract.for_tenant(tenant) for tenant in contract.tenants]
    return listed if listed and not contract.all_tenants else [contract, *listed]


def _field(measure: str) -> str | None:
    return _FIELDS.get(measure, str(measure) if measure in HAS else None)
