"""Alerts as the API shows them."""

from collections.abc import Callable, Iterable
from datetime import datetime

from pydantic import BaseModel, Field

from alerts.machine import RulePolicy
from alerts.muting import Mutes, SilenceReach, cover
from alerts.records import Alert, Episode, Labels, Severity, Silence, State
from alerts.settings import AlertSettings
from alerts.staleness import age_if_stale, dated_summary, read_at
from core.selection import Match
from core.time import format_duration

_MAX_LISTED = 100


class AlertView(BaseModel):
    rule: str
    severity: Severity
    labels: Labels
    # The requests that it is about, and what it holds against the bad ones, such as `error_rate` or `ttft`.
    where: Match
    measure: str | None
    state: State
    since: datetime
    fired_at: datetime | None
    # Set on a firing alert whose requests have become too few to show a recovery.
    too_few_since: datetime | None
    # When its figures were taken. If they are stale, the summary says their age.
    read_at: datetime | None
    stale: bool
    summary: str
    causes: list[str]
    budget: str | None
    muted_by: str | None
    receivers: list[str]
    # Those that have taken its episode's notification.
    delivered_to: list[str]
    # Of the open episode that a firing alert is in.
    episode_id: str | None
    acknowledged_at: datetime | None
    acknowledged_by: str | None

    @classmethod
    def of(
        cls,
        alert: Alert,
        episode: Episode | None,
        settings: AlertSettings,
        mutes: Mutes,
        evaluated_at: datetime | None,
        now: datetime,
    ) -> "AlertView":
        age = age_if_stale(alert, evaluated_at, now, settings)
        episode = episode if alert.progress.state is State.FIRING else None
        seen = episode if episode and episode.acknowledges(alert.labels) else None
        routed = settings.route(alert)
        fallbacks = [settings.receivers[name].fallback for name in routed if name in settings.receivers]
        return cls(
            rule=alert.rule,
            severity=alert.severity,
            labels=alert.labels,
            where=alert.where,
            measure=alert.harm.counters[0].measure if alert.harm and alert.harm.counters else None,
            state=alert.progress.state,
            since=alert.progress.since,
            fired_at=alert.progress.fired_at,
            too_few_since=alert.progress.too_few_since,
            read_at=read_at(alert, evaluated_at),
            stale=age is not None,
            summary=dated_summary(alert, age),
            causes=alert.finding.causes,
            budget=alert.finding.budget,
            muted_by=mutes.reason(alert, now),
            receivers=routed,
            delivered_to=[name for name in episode.delivered_to if name in (*routed, *fallbacks)]
            if episode
            else [],
            episode_id=episode.id if episode else None,
            acknowledged_at=seen.acknowledged_at if seen else None,
            acknowledged_by=seen.acknowledged_by if seen else None,
        )


class MatchedAlert(BaseModel):
    rule: str
    labels: Labels
    state: State
    # False before the silence begins. False too if it is about other requests as well: then it is muted only
    # while it fires for the silenced ones alone.
    muted: bool


class SilenceView(Silence):
    in_force: bool
    # The most pressing of the alerts that it bears on now, and how many there are.
    matches: list[MatchedAlert]
    match_count: int
    # Only in the answer to adding it.
    warnings: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, silence: Silence, alerts: Iterable[Alert], mutes: Mutes, now: datetime) -> "SilenceView":
        in_force = silence.starts_at <= now < silence.ends_at
        matches = [
            MatchedAlert(
                rule=alert.rule,
                labels=alert.labels,
                state=alert.progress.state,
                muted=in_force and (covered is SilenceReach.ALL or silence.id in mutes.silencing(alert, now)),
            )
            for alert in alerts
            if now < silence.ends_at and (covered := cover(silence, alert))
        ]
        matches.sort(key=lambda each: (list(State).index(each.state), not each.muted, each.rule))
        return cls(
            **dict(silence), in_force=in_force, matches=matches[:_MAX_LISTED], match_count=len(matches)
        )


class RuleView(BaseModel):
    name: str
    severity: Severity
    pending_for: str
    keep_firing_for: str
    notify: tuple[str, ...]

    @classmethod
    def of(cls, policy: RulePolicy) -> "RuleView":
        return cls(
            name=policy.name,
            severity=policy.severity,
            pending_for=format_duration(policy.pending_for),
            keep_firing_for=format_duration(policy.keep_firing_for),
            notify=policy.notify,
        )


def own_part(episode: Episode, is_own: Callable[[Labels], bool]) -> Episode | None:
    """The episode as one tenant or team may see it: their own alerts, and nothing of anyone else's."""
    members = [member for member in episode.alerts if is_own(member.labels)]
    if not members:
        return None
    lead = members[0].model_dump(include={"rule", "labels", "summary"})
    routed = {name for member in members for name in member.receivers}
    own = {
        "alerts": members,
        "causes": [],
        "fired_at": max(episode.fired_at, members[0].fired_at),
        "delivered_to": [name for name in episode.delivered_to if name in routed],
    }
    if episode.acknowledged_for and not any(episode.acknowledges(member.labels) for member in members):
        own |= {
            "acknowledged_at": None,
            "acknowledged_by": None,
            "acknowledged_with": None,
            "acknowledged_for": {},
        }
    return episode.model_copy(update=lead | own)
