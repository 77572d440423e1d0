"""Colours that the colour-blind can tell apart, on a light and on a dark page. Based on Okabe and Ito's."""

from collections.abc import Iterable
from itertools import cycle
from zlib import crc32

BLUE, ORANGE, GREEN, PINK = "#2B8CCB", "#E69F00", "#009E73", "#CC79A7"
RED, SKY, VIOLET, OLIVE = "#D55E00", "#7CC7F2", "#7B62D6", "#A39B2A"
GREY, PALE_GREY = "#7D8590", "#B4BAC2"
PALE_BLUE = "rgba(43, 140, 203, 0.22)"
SHADES = {"incident": "rgba(220, 60, 30, 0.26)", "maintenance": "rgba(128, 136, 150, 0.28)"}
NOT_SET, OTHER = "(not set)", "(other)"

_ANY = (BLUE, ORANGE, GREEN, PINK, VIOLET, SKY, RED, OLIVE)
_PRIORITIES = {"P0": BLUE, "P1": ORANGE, "P2": PINK, "P3": GREEN, "P4": VIOLET, "P5": SKY, "unset": GREY}
_PRIORITIES |= {"critical": RED, "high": BLUE, "normal": ORANGE, "medium": ORANGE, "low": PINK}


def of_priority(name: str) -> str:
    """The same whatever else is on the chart."""
    return _PRIORITIES.get(name) or _ANY[crc32(name.encode()) % len(_ANY)]


def colours(names: Iterable[str], field: str = "") -> dict[str, str]:
    """A colour for each value of a field."""
    named = sorted(set(names) - {NOT_SET, OTHER})
    chosen = map(of_priority, named) if field == "priority" else cycle(_ANY)
    return dict(zip(named, chosen, strict=False)) | {NOT_SET: GREY, OTHER: PALE_GREY}
