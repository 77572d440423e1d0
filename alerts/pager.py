"""Takes verdicts through the state machine, and stores the new states and what is to be sent, together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from alerts.grouping import muted_episodes, regroup, subject_of
from alerts.labels import digest
from alerts.ledger import open_episodes, read_alerts, write_alerts, write_episodes
from alerts.machine import Judgement, RulePolicy, advance, ending_of
from alerts.muting import Mutes
from alerts.notifier import Notifier
from alerts.outbox import Outbox
from alerts.records import Alert, AlertEnding, AlertFinding, AlertProgress, Harm, Labels, State
from alerts.settings import AlertSettings
from core.selection import Match
from store.ledger import Ledger

_MAX_CONFINED = 100
# These readings sound like an all-clear, but do not end a wait.
_LULLS = (Judgement.MENDED, Judgement.NO_NEWS)
_STILL_PENDING = "It stays pending because the trouble was recent, and fires if that resumes"


def alert_key(policy: RulePolicy, labels: Labels) -> str:
    return digest(policy.origin, labels)


@dataclass(frozen=True)
class RuleReading:
    """One evaluation of one rule for one group of requests."""

    policy: RulePolicy
    labels: Labels
    where: Match
    verdict: Judgement
    finding: AlertFinding
    harm: Harm | None = None

    @cached_property
    def key(self) -> str:
        return alert_key(self.policy, self.labels)

    def alert(
        self,
        before: Alert | None,
        progress: AlertProgress,
        settings: AlertSettings,
        now: datetime | None = None,
    ) -> Alert:
        policy, finding, subject = self.policy, self.finding, ""
        if before and before.progress.state is State.FIRING and progress.state is State.FIRING:
            # A notification that was held back should still say what is wrong.
            latest = finding if self.verdict is Judgement.BREACHED else before.finding
            kept = {"endpoint": before.finding.endpoint, "causes": finding.causes or before.finding.causes}
            finding, subject = latest.model_copy(update=kept), before.subject
        if progress.state is State.PENDING and self.verdict in _LULLS:
            finding = finding.model_copy(update={"summary": f"{finding.summary}. {_STILL_PENDING}"})
        alert = Alert(
            key=self.key,
            rule=policy.name,
            origin=policy.origin,
            severity=policy.severity,
            labels=self.labels,
            where=self.where,
            notify=policy.notify,
            runbook=policy.runbook,
            advice=policy.advice,
            progress=progress,
            finding=finding,
        )
        alert.subject = subject or subject_of(alert, settings)
        if progress.state is State.PENDING:
            alert.harm = self.harm
        if progress.state is State.FIRING:
            alert.harm, alert.read_at = self.harm, now
            if before and before.progress.state is State.FIRING:
                alert.harm, alert.confined_to = self.harm or before.harm, before.confined_to
                if self.verdict is not Judgement.BREACHED:
                    alert.read_at = before.read_at or before.progress.fired_at
        return alert


@dataclass(frozen=True)
class Pager:
    """Keeps nothing in memory, so a process may be killed at any point. It works while ClickHouse is down."""

    ledger: Ledger
    settings: AlertSettings
    mutes: Mutes
    dashboard_url: str | None

    def record(
        self, readings: Sequence[RuleReading], now: datetime, complete: Sequence[RulePolicy] = ()
    ) -> None:
        """`complete` lists the rules that were read in full: their other groups have no requests."""
        confined = {}
        if self.mutes.confine and self.mutes.silences:
            foreseen, _ = self._advanced(read_alerts(self.ledger), readings, now, complete)
            confined = self._confined(foreseen, now)
        with self.ledger.transaction():
            stored = read_alerts(self.ledger)
            alerts, endings = self._advanced(stored, readings, now, complete)
            self._commit(stored, alerts | _with_confinement(alerts, confined), endings, now)

    def apply_silences(self, now: datetime) -> None:
        """Lets a new silence take hold without waiting for the next evaluation."""
        confined = self._confined(read_alerts(self.ledger), now)
        with self.ledger.transaction():
            changed = _with_confinement(read_alerts(self.ledger), confined)
            write_alerts(self.ledger, changed.values(), removed=())

    def remove(self, unwanted: Callable[[Alert], bool], ending: AlertEnding, now: datetime) -> None:
        with self.ledger.transaction():
            stored = read_alerts(self.ledger)
            if keys := [key for key, alert in stored.items() if unwanted(alert)]:
                self._commit(stored, stored | dict.fromkeys(keys), dict.fromkeys(keys, ending), now)

    def _advanced(
        self,
        stored: Mapping[str, Alert],
        readings: Sequence[RuleReading],
        now: datetime,
        complete: Sequence[RulePolicy],
    ) -> tuple[dict[str, Alert | None], dict[str, AlertEnding]]:
        """The alerts after these readings, with None for one to forget, and why some stopped firing."""
        alerts: dict[str, Alert | None] = dict(stored)
        endings = {}
        vanished = {reading.key: reading for reading in _without_requests(stored, readings, complete)}
        for reading in (*readings, *vanished.values()):
            key = reading.key
            before = stored[key].progress if key in stored else None
            after = advance(before, reading.verdict, reading.policy, now, self.settings.close_after)
            if ending := ending_of(before, after):
                endings[key] = ending
            forgotten = after.state is State.TOO_FEW and now - after.since >= self.settings.close_after
            gone = key in vanished and forgotten
            alerts[key] = None if gone else reading.alert(stored.get(key), after, self.settings, now)
        return alerts, endings

    def _confined(self, alerts: Mapping[str, Alert | None], now: datetime) -> dict[str, tuple[str, ...]]:
        """By key. Each costs a query, so the widest alerts go first, and those left over are not muted."""
        if not (confine := self.mutes.confine):
            return {}
        firing = [alert for alert in alerts.values() if alert and alert.progress.state is State.FIRING]
        firing.sort(key=lambda alert: (alert.severity, len(alert.labels), alert.key))
        undecided = [(alert, silences) for alert in firing if (silences := self.mutes.undecided(alert, now))]
        return {
            alert.key: confine(alert, silences, now) if place < _MAX_CONFINED else ()
            for place, (alert, silences) in enumerate(undecided)
        }

    def _commit(
        self,
        stored: Mapping[str, Alert],
        alerts: Mapping[str, Alert | None],
        endings: Mapping[str, AlertEnding],
        now: datetime,
    ) -> None:
        kept = [alert for alert in alerts.values() if alert]
        changed = [alert for alert in kept if alert != stored.get(alert.key)]
        write_alerts(self.ledger, changed, removed=[key for key, alert in alerts.items() if not alert])
        firing = [alert for alert in kept if alert.progress.state is State.FIRING]
        before = {episode.id: episode for episode in open_episodes(self.ledger, with_muted=True)}
        sent = [each for each in before.values() if not each.muted_by]
        muted = [each for each in before.values() if each.muted_by]
        # No query may run inside the transaction.
        mutes = replace(self.mutes, confine=None)
        groups = regroup(sent, kept, endings, self.settings, mutes, now)
        episodes = [group.episode for group in groups]
        episodes += muted_episodes(muted, firing, groups, endings, self.settings, mutes, now)
        write_episodes(self.ledger, [each for each in episodes if each is not before.get(each.id)])
        Notifier(Outbox(self.ledger), self.settings, self.dashboard_url, now).notify(groups, endings)


def _with_confinement(
    alerts: Mapping[str, Alert | None], confined: Mapping[str, tuple[str, ...]]
) -> dict[str, Alert]:
    return {
        key: alert.model_copy(update={"confined_to": ids})
        for key, ids in confined.items()
        if (alert := alerts.get(key))
    }


def _without_requests(
    stored: Mapping[str, Alert], readings: Sequence[RuleReading], complete: Sequence[RulePolicy]
) -> list[RuleReading]:
    policies = {policy.origin: policy for policy in complete}
    read = {reading.key for reading in readings}
    return [
        RuleReading(
            policies[alert.origin],
            alert.labels,
            alert.where,
            Judgement.TOO_FEW,
            AlertFinding(summary="No requests"),
        )
        for key, alert in stored.items()
        if alert.origin in policies and key not in read
    ]
