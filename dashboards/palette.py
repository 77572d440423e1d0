"""Colours that the colour-blind can tell apart, on a light and on a dark page. Based on Okabe and Ito's."""

from collections.abc import Iterable
from zlib import crc32

BLUE, ORANGE, GREEN, PINK = "#2B8CCB", "#E69F00", "#009E73", "#CC79A7"
RED, SKY, VIOLET, OLIVE = "#D55E00", "#7CC7F2", "#7B62D6", "#A39B2A"
BROWN, GREY, PALE_GREY = "#8C5A3C", "#7D8590", "#B4BAC2"
PALE_BLUE = "rgba(43, 140, 203, 0.22)"
SHADES = {"incident": "#DC3C1E", "maintenance": "#808896"}
NOT_SET, OTHER = "(not set)", "(other)"

# Red is kept for limits and failures.
_ANY = (BLUE, ORANGE, GREEN, PINK, VIOLET, SKY, OLIVE, BROWN)
_MEANINGS = {"interactive": BLUE, "batch": PINK, "ok": GREEN, "error": RED, "cold": ORANGE, "warm": BLUE}
_PRIORITIES = {"P0": BLUE, "P1": ORANGE, "P2": PINK, "P3": GREEN, "P4": VIOLET, "P5": SKY, "unset": GREY}
_PRIORITIES |= {"critical": RED, "high": BLUE, "normal": ORANGE, "medium": ORANGE, "low": PINK}


def colours(names: Iterable[str], field: str = "") -> dict[str, str]:
    """A value has the same colour on every chart, unless another on this one has taken it."""
    chosen = {NOT_SET: GREY, OTHER: PALE_GREY}
    meant = _PRIORITIES if field == "priority" else _MEANINGS
    for name in sorted(set(names) - chosen.keys(), key=lambda name: (name not in meant, name)):
        first = crc32(name.encode()) % len(_ANY)
        ranked = _ANY[first:] + _ANY[:first]
        chosen[name] = meant.get(name) or min(ranked, key=list(chosen.values()).count)
    return chosen
