"""Why a month is not simply met, in sentences that a stakeholder can act on."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from core import wording
from core.time import MICROSECOND, Period, floor_time
from sla.evaluation import Credit, Doubt, DoubtKind, ObjectiveResult, ObjectiveStatus
from sla.terms import Terms

_NAMED_OBJECTIVES = 3


def breach(result: ObjectiveResult) -> str:
    reached = _percent(result.after.attainment, result)
    return f"“{result.name}” reached {reached}, under its target of {wording.exact(result.target)}%."


def doubt_sentences(
    terms: Terms, results: Sequence[ObjectiveResult], owed: Credit, at_worst: Credit
) -> list[str]:
    """What is in doubt and what would settle it, and then how far it could move the figures.

    Doubts that can change no verdict and no credit are left out.
    """
    dearer = at_worst.exceeds(owed)
    at_stake = [
        each
        for each in results
        if each.status is ObjectiveStatus.UNPROVEN
        or (
            dearer
            and (each.credit_percent_at_worst, each.credit_amount_at_worst)
            != (each.credit_percent, each.credit_amount)
        )
    ]
    doubts = widest_of_each_kind(doubt for each in at_stake for doubt in each.doubts)
    sentences = [f"{describe(doubt, terms)} {_remedy(doubt.kind)}" for doubt in doubts]
    return [*sentences, " ".join(_effects(at_stake, at_worst if dearer else None))] if at_stake else []


def widest_of_each_kind(doubts: Iterable[Doubt]) -> list[Doubt]:
    """Objectives share their doubts, less what is settled for each."""
    widest = {each.kind: each for each in sorted(doubts, key=lambda each: (each.minutes, each.requests))}
    return [widest[kind] for kind in DoubtKind if kind in widest]


def describe(doubt: Doubt, terms: Terms) -> str:
    lasted, requests = wording.minutes(doubt.minutes), wording.count(doubt.requests, "request")
    when = wording.stretch(whole_seconds(max(doubt.periods, key=lambda each: each.length)), terms.timezone)
    if doubt.stretches > 1:
        when = f"in {doubt.stretches:,} stretches, the longest {when}"
    match doubt.kind:
        case DoubtKind.UNMONITORED:
            return f"There is no complete record of the requests for {lasted} ({when})."
        case DoubtKind.LOST:
            return f"Records of requests were refused, dropped or damaged for {lasted} ({when})."
        case DoubtKind.SILENCE if doubt.minutes < 1:
            # No contract doubts so short a silence for its own sake.
            return (
                f"No request of this contract was seen for {lasted} ({when}), as part of a longer silence. "
                "The rest of it has no complete record, or is outside the service hours."
            )
        case DoubtKind.SILENCE:
            return (
                f"No request of this contract was seen for {lasted} ({when}). A dead service, or missing "
                "data, would look like that."
            )
        case DoubtKind.NOTHING_SERVED:
            return (
                f"For {lasted} ({when}) nothing was served: {requests} ended as a caller’s error or were "
                "cancelled. A bad deploy, or a service that hangs, would look like that."
            )
        case DoubtKind.UNKNOWN:
            return f"The records of {requests} ({when}) show neither an answer nor a failure."
        case DoubtKind.FAILURES_HIDDEN:
            return f"The log of {requests} ({when}) has no column that could show a failure."
        case DoubtKind.SAMPLED:
            return (
                f"A sampler kept {requests} ({when}) and dropped an unknown number of others. A sample "
                "proves neither that a target was met nor that it was missed."
            )


def whole_seconds(period: Period) -> Period:
    """Rounded outwards, so that a ruling over the printed time leaves nothing of it."""
    second = timedelta(seconds=1)
    return Period(floor_time(period.start, second), floor_time(period.end - MICROSECOND, second) + second)


def _remedy(kind: DoubtKind) -> str:
    match kind:
        case DoubtKind.UNMONITORED | DoubtKind.LOST:
            return (
                "A complete log of that time would settle it, or recording the time as down or as excluded."
            )
        case DoubtKind.SILENCE:
            return "The missing requests would settle it, or recording the time as down or as excluded."
        case DoubtKind.NOTHING_SERVED:
            return "Recording the time as down would settle it, or excluding it if the callers were at fault."
        case DoubtKind.UNKNOWN:
            return "Their outcomes would settle it, or recording the time as down or as excluded."
        case DoubtKind.FAILURES_HIDDEN:
            return "A log with outcomes would settle it, or importing this one as all successful, if it was."
        case DoubtKind.SAMPLED:
            return "Only counting a complete log in place of the sample can prove that time."


def _effects(results: Sequence[ObjectiveResult], credit: Credit | None) -> Iterator[str]:
    moves = [
        f"“{each.name}” falls from {_percent(each.after.attainment, each)} to "
        f"{_percent(each.attainment_at_worst, each)} (target {wording.exact(each.target)}%)"
        for each in results[:_NAMED_OBJECTIVES]
    ]
    if len(results) > _NAMED_OBJECTIVES:
        more = len(results) - _NAMED_OBJECTIVES
        moves.append(f"so {'does' if more == 1 else 'do'} {more} more")
    yield f"At worst, {wording.listed(moves)}."
    if credit:
        yield f"The credit would then be {wording.credit(credit.percent, credit.amount, credit.currency)}."


def _percent(attainment: float | None, result: ObjectiveResult) -> str:
    return wording.cut_percent(attainment, float(result.target))
