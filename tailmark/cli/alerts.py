"""`tailmark alerts`."""

import getpass
from collections import Counter
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from typer import Argument, BadParameter, Option, Typer

from core.time import format_duration
from tailmark.cli.options import AsJson, From, To, with_api
from tailmark.cli.output import UNKNOWN, print_json, print_table, printable, warn

if TYPE_CHECKING:
    from core.api_client import Api

commands = Typer()
alerts = Typer(no_args_is_help=True, help="Alert states and history, acknowledgements, silences, and replay.")
silence = Typer(no_args_is_help=True, help="Mute alerts for a while. No SLA figure changes.")
commands.add_typer(alerts, name="alerts")
alerts.add_typer(silence, name="silence")

Author = Annotated[str | None, Option(metavar="NAME", help="Default: your login name.")]
_MAX_MATCHES_SHOWN = 10


def _time(instant: str | None) -> str:
    return f"{datetime.fromisoformat(instant):%Y-%m-%d %H:%M:%S}" if instant else UNKNOWN


def _pairs(labels: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value if isinstance(value, str) else ','.join(value)}" for name, value in labels.items()
    )


def _acknowledged(each: dict[str, Any]) -> str | None:
    if not each["acknowledged_at"]:
        return None
    return f"acknowledged by {each['acknowledged_by']} at {_time(each['acknowledged_at'])}"


def _state(alert: dict[str, Any]) -> str:
    notes = ["too few requests" if alert["too_few_since"] else None, alert["muted_by"], _acknowledged(alert)]
    return "; ".join([alert["state"].replace("_", " "), *filter(None, notes)])


@alerts.command("list")
@with_api
def list_alerts(
    api: "Api",
    everything: Annotated[bool, Option("--all", help="Those that are ok too. JSON always has them.")] = False,
    as_json: AsJson = False,
) -> None:
    """What is firing, pending, or has too few requests to judge."""
    answer = api.get("/alerts")
    if as_json:
        print_json(answer)
        return
    shown = [alert for alert in answer["alerts"] if everything or alert["state"] != "ok"]
    if shown:
        rows = [
            [_state(a), a["severity"], a["rule"], _time(a["since"]), a["summary"], a["episode_id"] or ""]
            for a in shown
        ]
        print_table(
            ["state", "severity", "rule", "since (UTC)", "summary", "episode"], rows, numeric=["episode"]
        )
        print()
    if answer["evaluated_at"]:
        fine = sum(alert["state"] == "ok" for alert in answer["alerts"])
        print(f"{fine} of {len(answer['alerts'])} ok, as of {_time(answer['evaluated_at'])} UTC.")
    else:
        print("No evaluation has succeeded yet. Alerts are evaluated while `tailmark serve` runs.")
    if any(not alert["receivers"] for alert in shown if alert["state"] == "firing"):
        warn("Warning: no receiver takes some of the firing alerts, so nobody was told of them.")


def _lasted(episode: dict[str, Any]) -> str:
    if not episode["resolved_at"]:
        return "still open"
    length = datetime.fromisoformat(episode["resolved_at"]) - datetime.fromisoformat(episode["fired_at"])
    ending = "" if episode["ending"] == "recovered" else f" ({episode['ending'].replace('_', ' ')})"
    return format_duration(timedelta(seconds=round(length.total_seconds()))) + ending


def _told(episode: dict[str, Any]) -> str:
    muted = episode["muted_by"] and f"muted by {episode['muted_by']}"
    return "; ".join(
        filter(None, [", ".join(episode["delivered_to"]) or "nobody", muted, _acknowledged(episode)])
    )


def _print_episodes(episodes: list[dict[str, Any]], *, with_receivers: bool) -> None:
    headers = [
        "fired (UTC)",
        "lasted",
        "severity",
        "rules",
        "summary",
        *(["told", "episode"] if with_receivers else []),
    ]
    rows = [
        [
            _time(episode["fired_at"]),
            _lasted(episode),
            episode["severity"],
            ", ".join(dict.fromkeys(member["rule"] for member in episode["alerts"])),
            episode["summary"],
            _told(episode),
            episode["id"],
        ][: len(headers)]
        for episode in episodes
    ]
    print_table(headers, rows, numeric=["episode"])


@alerts.command()
@with_api
def history(api: "Api", start: From = None, end: To = None, as_json: AsJson = False) -> None:
    """The episodes that fired, and who was told."""
    answer = api.get("/alerts/episodes", {"from": start, "to": end})
    if as_json:
        print_json(answer)
    elif answer["episodes"]:
        _print_episodes(answer["episodes"], with_receivers=True)
    else:
        print("No episodes.")
    if answer["truncated"]:
        warn("Warning: these are only the latest episodes. Use --from and --to for earlier ones.")


@alerts.command()
@with_api
def ack(
    api: "Api",
    episode: Annotated[str, Argument(metavar="EPISODE", help="Its id, from the page or from `alerts list`.")],
    author: Author = None,
    as_json: AsJson = False,
) -> None:
    """Acknowledge a page, so that it stops repeating and does not escalate."""
    seen = api.post(
        f"/alerts/episodes/{quote(episode, safe='')}/ack", {"author": author or getpass.getuser()}
    )
    if as_json:
        print_json(seen)
    else:
        print(
            printable(
                f"{seen['summary']}\nIt was {_acknowledged(seen)} UTC, and will not repeat or escalate."
            )
        )


@alerts.command()
@with_api
def deliveries(api: "Api", limit: Annotated[int, Option(min=1)] = 50, as_json: AsJson = False) -> None:
    """The latest notifications: sent, waiting or failed."""
    answer = api.get("/alerts/deliveries", {"limit": limit})
    if as_json:
        print_json(answer)
        return
    rows = [
        [
            _time(each["queued_at"]),
            each["receiver"] + (f" (for {each['in_place_of']})" if each["in_place_of"] else ""),
            each["action"],
            each["message"]["labels"]["alertname"],
            each["status"],
            str(each["attempts"]),
            each["error"] or "",
        ]
        for each in answer["deliveries"]
    ]
    print_table(
        ["queued (UTC)", "receiver", "action", "rule", "status", "tries", "error"], rows, numeric=["tries"]
    )


@alerts.command()
@with_api
def test(api: "Api", receiver: Annotated[str, Argument(metavar="RECEIVER")], as_json: AsJson = False) -> None:
    """Send a test page and its resolve, to prove a route."""
    answer = api.post(f"/alerts/receivers/{quote(receiver, safe='')}/test")
    if as_json:
        print_json(answer)
    else:
        print(printable(f"{receiver} took a test page and its resolve."))


@alerts.command()
@with_api
def replay(
    api: "Api",
    start: Annotated[str, Option("--from", metavar="TIME", help="ISO 8601 (UTC by default), or now-7d.")],
    end: To = None,
    rule: Annotated[list[str] | None, Option(metavar="NAME", help="Only this rule. May be repeated.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show when the rules would have paged over stored history. Nothing is sent."""
    answer = api.post("/alerts/replay", {"from": start, "to": end or "now", "only": rule or []})
    if as_json:
        print_json(answer)
        return
    if not answer["episodes"]:
        print("Nothing would have been sent.")
        return
    _print_episodes(answer["episodes"], with_receivers=False)
    print()
    counts = Counter((episode["rule"], episode["severity"]) for episode in answer["episodes"])
    rows = [[name, severity, str(count)] for (name, severity), count in counts.most_common()]
    print_table(["opened by", "severity", "episodes"], rows, numeric=["episodes"])


@silence.command("add")
@with_api
def add_silence(
    api: "Api",
    reason: Annotated[str, Option(metavar="TEXT")],
    match: Annotated[
        list[str] | None, Argument(metavar="LABEL=VALUE...", help="Such as endpoint=chat or rule=burn-rate.")
    ] = None,
    duration: Annotated[str | None, Option("--for", metavar="DURATION", help="Such as 2h.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="In place of --for.")] = None,
    start: From = None,
    author: Author = None,
    everything: Annotated[bool, Option("--all", help="Mute every alert.")] = False,
    as_json: AsJson = False,
) -> None:
    """Hold back new notifications of the alerts that match."""
    if bool(match) == everything:
        raise BadParameter("give labels to match, such as endpoint=chat, or else --all")
    labels: dict[str, list[str]] = {}
    for name, equals, value in (condition.partition("=") for condition in match or []):
        if not equals:
            raise BadParameter(f"{name!r} is not LABEL=VALUE")
        labels.setdefault(name, []).append(value)
    times = {"starts_at": start or "now", "ends_at": until, "duration": duration}
    body = {"match": labels, "reason": reason, "author": author or getpass.getuser(), **times}
    made = api.post("/alerts/silences", body)
    if as_json:
        print_json(made)
    else:
        print(f"Silence {made['id']} lasts from {_time(made['starts_at'])} to {_time(made['ends_at'])} UTC.")
        _print_matches(made)
    for warning in made["warnings"]:
        warn(f"Warning: the silence may match nothing: {warning}")


def _effect(made: dict[str, Any], alert: dict[str, Any]) -> str:
    if not made["in_force"]:
        return "none until the silence begins"
    if alert["muted"]:
        return "muted"
    return (
        "NOT muted, as other requests may be harmed too"
        if alert["state"] == "firing"
        else "muted if it fires for these requests alone"
    )


def _print_matches(made: dict[str, Any]) -> None:
    shown = made["matches"][:_MAX_MATCHES_SHOWN]
    if not shown:
        print("It matches no alert now.")
        return
    rows = [[a["rule"], _pairs(a["labels"]), a["state"].replace("_", " "), _effect(made, a)] for a in shown]
    print_table(["rule", "labels", "state", "effect"], rows)
    if more := made["match_count"] - len(shown):
        print(f"and {more:,} more")


def _muting_now(made: dict[str, Any]) -> str:
    if not made["in_force"]:
        return "not in force"
    rules = (each["rule"] for each in made["matches"] if each["muted"] and each["state"] == "firing")
    return ", ".join(dict.fromkeys(rules)) or (
        "nothing that fires" if made["matches"] else "matches no alert"
    )


@silence.command("list")
@with_api
def list_silences(
    api: "Api",
    expired: Annotated[bool, Option("--all", help="Expired ones too.")] = False,
    as_json: AsJson = False,
) -> None:
    """The silences in force or yet to start."""
    answer = api.get("/alerts/silences", {"expired": expired})
    if as_json:
        print_json(answer)
        return
    rows = [
        [
            s["id"],
            _pairs(s["match"]) or "all",
            _time(s["starts_at"]),
            _time(s["ends_at"]),
            s["author"],
            s["reason"],
            _muting_now(s),
        ]
        for s in answer["silences"]
    ]
    print_table(["id", "alerts", "from (UTC)", "until (UTC)", "author", "reason", "mutes now"], rows)


@silence.command("end")
@with_api
def end_silence(
    api: "Api", silence_id: Annotated[str, Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """End a silence now."""
    over = api.request("DELETE", f"/alerts/silences/{quote(silence_id, safe='')}").json()
    if as_json:
        print_json(over)
    else:
        print(f"Silence {over['id']} ended at {_time(over['ends_at'])} UTC.")
