"""Figures as people read them. What is unknown is a dash, never a zero."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal

from core import wording
from core.api_client import Json
from dashboards import palette

UNKNOWN = "–"
MEASURES = {"ttft": "Time to first token", "tps": "Tokens per second", "e2e": "End-to-end time"}
MEASURES |= {"queue_wait": "Queue wait", "stall": "Longest stall"}
# What requests lack when a measure's chart is empty, and the attributes that would give it.
MEASURE_SOURCES = {
    "ttft": ("succeeded with a time to first token", "tailmark.ttft_ms"),
    "queue_wait": ("succeeded with a queue wait", "tailmark.queue_wait_ms"),
    "tps": (
        "succeeded with a first-token time and two or more tokens",
        "tailmark.ttft_ms and gen_ai.usage.output_tokens",
    ),
    "stall": ("succeeded with a longest wait between tokens", "tailmark.longest_stall_ms"),
    "e2e": ("succeeded with a duration", "a start and an end time"),
}
_FLAG_WORDS = {
    ("cold_start", "true"): "cold",
    ("cold_start", "false"): "warm",
    ("hedged", "true"): "hedged",
    ("hedged", "false"): "not hedged",
}
_SPANS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def count(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def number(value: float | None) -> str:
    """At least three significant digits."""
    if value is None:
        return UNKNOWN
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{Decimal(f'{value:.3g}'):f}"


def milliseconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{number(value)} ms"


def total_time(value_ms: float | None) -> str:
    is_long = value_ms is not None and value_ms >= 60_000
    return wording.length(timedelta(milliseconds=value_ms or 0)) if is_long else milliseconds(value_ms)


def measured(measure: str, value: float | None) -> str:
    return f"{number(value)} tok/s" if measure == "tps" and value is not None else milliseconds(value)


def share(value: float | None) -> str:
    """A fraction of one. It reads 0% or 100% only when it is exactly that."""
    if value is None:
        return UNKNOWN
    if 0 < value < 0.0001:
        return "<0.01%"
    return ">99.99%" if 0.9999 < value < 1 else f"{value:.2%}"


def moment(instant: str | None, zone: tzinfo, *, seconds: bool = False) -> str:
    if instant is None:
        return UNKNOWN
    return f"{datetime.fromisoformat(instant).astimezone(zone):%Y-%m-%d %H:%M{':%S' if seconds else ''}}"


def labels(pairs: dict[str, str]) -> str:
    """An alert's. `ticket` is only the key by which it is closed."""
    return ", ".join(f"{name}={value}" for name, value in pairs.items() if name != "ticket")


def quoted(text: str) -> str:
    """The API sets commands and keys in backticks, which pages do not read as Markdown."""
    return re.sub(r"`([^`]+)`", r"“\1”", text)


def with_full_stop(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def requests(number: int, kind: str = "") -> str:
    return f"{count(number)} {kind}request{'' if number == 1 else 's'}"


def span(seconds: int) -> str:
    unit = next(unit for unit, length in _SPANS.items() if not seconds % length)
    number = seconds // _SPANS[unit]
    return f"{number} {unit}{'' if number == 1 else 's'}"


def instant(at: datetime) -> str:
    """As it is written in a URL."""
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def exactness(exact: bool) -> str:
    return "Exact percentiles" if exact else "Approximate percentiles (within 1%)"


def percentile(figures: Json, measure: str, level: str, exact: bool) -> str:
    value = figures["measures"][measure][level]
    return ("" if exact or value is None else "≈ ") + measured(measure, value)


def group(entry: Json) -> str:
    if entry["other"]:
        return palette.OTHER
    named = (_FLAG_WORDS.get(pair, pair[1]) for pair in entry["key"].items())
    return " / ".join(value or palette.NOT_SET for value in named)


def field(name: str) -> str:
    return name.replace("_", " ").capitalize()


def without_flags(advice: str) -> str:
    """The API words its advice for the command line and for JSON. Here the same things are controls."""
    advice = re.sub(
        r"(^|; )rule(?:\.(\w+))?: ", lambda at: f"{at[1]}“{field(at[2])}”: " if at[2] else at[1], advice
    )
    advice = re.sub(r"--where(?: \w+=[\w-]+)?", "a filter", advice).replace(
        "--from and --to", "the time range"
    )
    return re.sub(r"(?<= )--([a-z-]+)", lambda flag: f"“{field(flag[1].replace('-', ' '))}”", advice)
