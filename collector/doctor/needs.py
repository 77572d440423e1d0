"""Findings about objectives and alert rules that the data cannot measure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from collector.doctor.advice import how_to_send
from collector.doctor.queries import HAS, Need, SourceCounts, Supply
from collector.doctor.report import Finding, Level, counted, share_of
from collector.doctor.sources import ENOUGH_COVERAGE

_IDLE_OR_MISSPELT = (
    "If it was only idle, examine a longer range. "
    "Otherwise compare its match with the labels that requests have."
)


@dataclass(frozen=True)
class Check:
    """An objective or an alert rule."""

    about: str
    need: Need
    # How much it matters when it cannot be measured.
    level: Level


def examine_check(check: Check, supply: Supply, sources: Sequence[SourceCounts]) -> Iterator[Finding]:
    def finding(level: Level, code: str, message: str, fix: str) -> Finding:
        return Finding(level=level, code=code, about=check.about, message=message, fix=fix)

    field = check.need.field
    if not supply.matching:
        wanted = [(name, values) for match in check.need.matches for name, values in match.items()]
        absent = [
            name for name, _ in wanted if name in HAS and not any(each.having[name] for each in sources)
        ]
        conditions = ", ".join(f"{name}={'|'.join(values)}" for name, values in wanted) or "it"
        yield finding(
            check.level,
            "unmeasurable",
            f"No request in this range matches {conditions}, so it cannot be measured here."
            + "".join(f" No request has a {name}." for name in absent),
            how_to_send(absent[0]) if absent else _IDLE_OR_MISSPELT,
        )
    elif field and not supply.measurable:
        requests = counted(supply.matching, "request")
        message = f"None of its {requests} in this range has {field}, so it cannot be measured here."
        yield finding(check.level, "unmeasurable", message, how_to_send(field))
    elif field and check.level != Level.INFO and supply.measurable < ENOUGH_COVERAGE * supply.eligible:
        message = (
            f"It rests on the {share_of(supply.measurable, supply.eligible, 'request')} that have {field}."
        )
        yield finding(Level.WARNING, "partly_measured", message, how_to_send(field))
    if len(supply.layers) > 1 and check.level == Level.PROBLEM:
        yield finding(
            Level.WARNING,
            "unlinked_layers",
            f"It mixes layers that are not linked ({', '.join(supply.layers)}), so a request may be "
            "counted twice.",
            f"Add `layer: {supply.layers[0]}` to its match.",
        )
