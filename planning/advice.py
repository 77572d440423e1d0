"""Picks one change from the replays, and says in plain words what it would do."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from core.priorities import rank
from core.selection import Match
from core.wording import count
from planning.documents import Capacity, Judged, PolicyResult, Recommendation
from planning.fidelity import Fidelity
from planning.figures import OTHERS, ReplayFigures
from planning.verdicts import ObjectiveVerdict
from routing.policy import PARTS, Policy

# A gain in merit of less than this is not worth a change.
MATERIAL = 0.01
_CLEARLY = 0.1
_MAX_NAMED = 6
_FIGURES = {
    "on_time": "the on-time share",
    "rejected": "the rejected share",
    "ttft_ms.p95": "P95 TTFT",
    "e2e_ms.p95": "P95 end-to-end time",
}


def merit(result: PolicyResult) -> float:
    """The on-time share of all requests, plus the share of urgent ones whose first token came in time."""
    return (result.overall.on_time or 0) + ((result.urgent or result.overall).first_token_on_time or 0)


def best_policy(results: Sequence[PolicyResult]) -> PolicyResult:
    """Of those that breach nothing that today's, the first, keeps: the fewest breaches, then the fewest
    objectives that are only narrowly met, then the most merit.

    A near tie goes to one that serves the middle priorities clearly better, and else to the earlier, which is
    the simpler.
    """
    harmless = [result for result in results if result.breached <= results[0].breached]
    risks = [(len(result.breached), len(result.narrow)) for result in harmless]
    leaders = [result for result, risk in zip(harmless, risks, strict=True) if risk == min(risks)]
    tied = [result for result in leaders if merit(result) > max(map(merit, leaders)) - MATERIAL]
    return next(result for result in tied if _middle_share(result) > max(map(_middle_share, tied)) - _CLEARLY)


def best_placement(results: Sequence[PolicyResult]) -> PolicyResult:
    """The one that gets the most done in time, for whomever: an order can then give that to the urgent."""
    most = max(result.overall.on_time or 0 for result in results)
    tied = [result for result in results if (result.overall.on_time or 0) > most - MATERIAL]
    return best_policy(tied)


def _middle(result: PolicyResult) -> dict[str, ReplayFigures]:
    """The priorities that are neither the first nor the last."""
    groups = {name: figures for name, figures in result.by["priority"].items() if name != OTHERS}
    ranks = sorted({rank(name) for name in groups})[1:-1]
    return {name: figures for name, figures in groups.items() if rank(name) in ranks}


def _middle_share(result: PolicyResult) -> float:
    return fmean([figures.first_token_on_time or 0 for figures in _middle(result).values()] or [0])


def has_trouble(result: PolicyResult) -> bool:
    first_token = (result.urgent or result.overall).first_token_on_time
    shares = (share for share in (result.overall.on_time, first_token) if share is not None)
    return bool(result.breached) if result.contracts else min(shares, default=1) < 1 - MATERIAL


def recommend(
    results: Sequence[PolicyResult],
    capacity: Capacity | None,
    urgent: Match,
    fidelity: Fidelity,
    what_if: str,
) -> Recommendation:
    advice = _choose(results, capacity, urgent)
    gap = fidelity.unexplained
    if gap and advice.action == "keep":
        # A replay that lacks the trouble can show no cure for it, and is no all-clear.
        advice.headline, advice.reasons = "No policy can be advised from this replay.", []
    if what_if:
        advice.headline = f"With {what_if}, {advice.headline[0].lower()}{advice.headline[1:]}"
    if gap:
        show = _duration if "_ms" in gap.figure else _share
        advice.headline = (
            f"The replay does not explain the record: {_FIGURES[gap.figure]} was {show(gap.recorded)}, "
            f"and replays as {show(gap.replayed)}. {advice.headline}"
        )
    return advice


def _choose(results: Sequence[PolicyResult], capacity: Capacity | None, urgent: Match) -> Recommendation:
    today, best = results[0], best_policy(results)
    more = capacity if capacity and capacity.replicas > capacity.replicas_now else None
    # A policy that only softens the breaches gives way to replicas that would end some.
    if more and best.breached == today.breached and more.result.breached < today.breached:
        best = today
    if best is not today:
        advice = ", and ".join(PARTS[part] for part in best.label.split("+"))
        reasons = list(_effects(today, best, urgent))
        if more:
            reasons.append(f"With today's policy it would take {_replicas(more)}{_kept(today, more.result)}.")
        reasons += _for_the_gateway(results, best, urgent)
        headline = f"{advice[0].upper()}{advice[1:]} (policy {best.policy})."
        return Recommendation(action="change_policy", policy=best.policy, headline=headline, reasons=reasons)
    if more:
        headline = f"Run {_replicas(more)}. No policy that was replayed does as well."
        reasons = list(_effects(today, more.result, urgent))
        return Recommendation(action="add_replicas", policy=today.policy, headline=headline, reasons=reasons)
    reasons = [_standing(today.overall)]
    if today.breached:
        beyond = "even with more replicas" if capacity else "under today's policy"
        reasons.append(f"Breached {beyond}: {_listed(today, today.breached)}.")
    elif any(verdict.status == "met" for verdict in today.contracts):
        reasons.append("Every objective with requests in this range is met in the replay.")
    reasons += _close_calls(today)
    headline = "Keep today's policy. No policy that was replayed does clearly better."
    return Recommendation(action="keep", policy=today.policy, headline=headline, reasons=reasons)


def doubts(recorded: Judged, today: PolicyResult, fidelity: Fidelity, *, is_gateways: bool) -> Iterator[str]:
    """Why the advice may not apply to what really happened. `today` is today's set-up, with no stress."""
    changed = "the route may have changed since, or " if is_gateways else ""
    if missed := recorded.breached - today.breached:
        yield (
            f"Breached in the record but not in a replay of today's set-up, so {changed}the cause may be "
            f"something other than queueing: {_listed(recorded, missed)}."
        )
    if fidelity.close is False:
        yield "The replay of today's set-up is far from the record, so take this as a hint only."


def side_effects(today: PolicyResult, capacities: Sequence[Capacity]) -> Iterator[str]:
    """A small fleet may keep a contract only by failing the requests that it does not cover."""
    for capacity in capacities:
        before, after = today.overall.on_time or 0, capacity.result.overall.on_time or 0
        if after < before - MATERIAL:
            yield (
                f"With {capacity.policy} and {capacity.replicas} of {capacity.pool!r}, the on-time share "
                f"of all requests falls from {_share(before)} to {_share(after)}. To protect the others, "
                "name their contracts too."
            )


def _for_the_gateway(results: Sequence[PolicyResult], best: PolicyResult, urgent: Match) -> Iterator[str]:
    """The best policy that can be pasted into a route, where the recommended one cannot."""
    today = results[0]
    if lacking := Policy().changed(best.policy).replay_only:
        live = best_policy(
            [today, *(each for each in results[1:] if not Policy().changed(each.policy).replay_only)]
        )
        instead = (
            ""
            if live is today
            else f" The best that it can is {live.policy}. {next(_effects(today, live, urgent))}"
        )
        yield f"Tailmark's gateway cannot run {' or '.join(lacking)}.{instead}"


def _effects(today: PolicyResult, changed: PolicyResult, urgent: Match) -> Iterator[str]:
    if today.urgent and changed.urgent and today.others and changed.others:
        who = ", ".join(f"{name} {' or '.join(values)}" for name, values in urgent.items())
        yield f"Urgent requests ({who}): {_change(today.urgent, changed.urgent)}."
        yield f"The others: {_change(today.others, changed.others)}."
        for name, figures in list(_middle(changed).items())[:_MAX_NAMED]:
            yield f"Of those, {name}: {_change(today.by['priority'][name], figures)}."
    else:
        yield f"All requests: {_change(today.overall, changed.overall)}."
    if saved := today.breached - changed.breached:
        yield f"No longer breached: {_listed(changed, saved, today)}."
    if changed.breached:
        yield f"Still breached: {_listed(changed, changed.breached, today)}."
    if safer := today.narrow - changed.narrow - changed.breached:
        yield f"Met with room, where today's policy only just meets it: {_listed(changed, safer)}."
    yield from _close_calls(changed)
    if changed.hedges:
        yield f"Hedging takes {changed.extra_compute or 0:.1%} more compute."
    if today.cost and changed.cost and abs(changed.cost / today.cost - 1) > MATERIAL:
        was, now = f"{today.cost:,.2f}", f"{changed.cost:,.2f}"
        if was != now:
            yield f"The cost over this range goes from {was} to {now}."


def _close_calls(result: PolicyResult) -> Iterator[str]:
    if result.narrow:
        yield f"Met only within the replay's own error: {_listed(result, result.narrow)}."


def _change(before: ReplayFigures, after: ReplayFigures) -> str:
    name, measure = ("TTFT", "ttft_ms") if before.ttft_ms.count else ("end-to-end time", "e2e_ms")
    figures = {
        f"P99 {name}": [_duration(getattr(each, measure).p99) for each in (before, after)],
        "the on-time share": [_share(before.on_time), _share(after.on_time)],
        "the rejected share": [_share(before.rejected), _share(after.rejected)],
    }
    changes = [f"{figure} from {was} to {now}" for figure, (was, now) in figures.items() if was != now]
    return ", ".join(changes).replace(" from ", " goes from ", 1) or "no change"


def _standing(figures: ReplayFigures) -> str:
    return f"{_share(figures.on_time)} of requests are on time; P99 TTFT is {_duration(figures.ttft_ms.p99)}."


def _listed(result: Judged, labels: set[str], before: PolicyResult | None = None) -> str:
    earlier = {verdict.label: _attained(verdict) for verdict in before.contracts} if before else {}
    named = []
    for verdict in (each for each in result.contracts if each.label in labels):
        now = _attained(verdict)
        change = now if (was := earlier.get(verdict.label, now)) == now else f"from {was} to {now}"
        named.append(f"{verdict.label} ({change}, target {verdict.target:g}%)")
    rest = f"; and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return "; ".join(named[:_MAX_NAMED]) + rest


def _attained(verdict: ObjectiveVerdict) -> str:
    # Cut, not rounded, so that a breach never reads as its own target.
    return "no data" if verdict.attainment is None else f"{int(verdict.attainment * 100 + 1e-9) / 100:g}%"


def _kept(today: PolicyResult, result: PolicyResult) -> str:
    if not today.breached:
        return f" to have {_share(result.overall.on_time)} of the requests on time"
    return " to keep every objective" + (" that more replicas can keep" if result.breached else "")


def _replicas(capacity: Capacity) -> str:
    return f"{count(capacity.replicas, 'replica')} of {capacity.pool!r} in place of {capacity.replicas_now}"


def _share(share: float | None) -> str:
    """It reads 0% or 100% only when it is exactly that."""
    if share is None:
        return "unknown"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.0001), 0.9999):.2%}"


def _duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "unknown"
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"
