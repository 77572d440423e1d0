"""The method in plain words, generated from the terms that the month was judged under."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from core.caller import LOCAL_USER
from core.request import BLIND_TO_BROKEN_STREAMS, Outcome
from core.wording import count, exact, latency, length, listed, matching, money, share
from reports import incidents
from reports.figures import ContractTraffic
from sla.adjustments import Adjustment
from sla.contract import CreditRule, ExcludedTime, Termination
from sla.credits import fee_due
from sla.exclusion import Reach
from sla.methods import LONGEST_BRIDGE
from sla.objective import ALL_FALLBACKS, EmptyRule, Method, Objective, Promise
from sla.stretches import MIN_UNSERVED_REQUESTS, MIN_UNSERVED_TIME
from sla.terms import Terms

MEASURE_NAMES = {
    Promise.TTFT: "time to first token",
    Promise.QUEUE_WAIT: "queue wait",
    Promise.E2E: "time to last token",
    Promise.TPS: "generation speed",
    Promise.STALL: "longest wait between tokens",
}
_OUTCOMES = {
    Outcome.ERROR: "a server error",
    Outcome.TIMEOUT: "a timeout",
    Outcome.REJECTED: "a rejection for lack of capacity",
    Outcome.INCOMPLETE: "an answer that stopped short",
    Outcome.THROTTLED: "a refusal over the caller’s own quota",
    Outcome.CLIENT_ERROR: "a caller’s error",
    Outcome.CANCELLED: "a cancellation by the caller",
    Outcome.UNKNOWN: "no sign of an answer",
}
_RULES = {
    EmptyRule.GOOD: "counts as good",
    EmptyRule.SKIP: "is left out",
    EmptyRule.BAD: "counts as bad",
    EmptyRule.BRIDGE: (
        f"counts as good, unless it lies in a pause of at most {length(LONGEST_BRIDGE)} between two "
        "intervals in which everything failed"
    ),
}


def limit_of(objective: Objective) -> float | None:
    """The bound, in ms or tokens/s."""
    if objective.at_most is not None:
        return objective.at_most / timedelta(milliseconds=1)
    return None if objective.at_least is None else float(objective.at_least)


def promised_percentile(objective: Objective) -> Decimal:
    """The percentile that the bound is about."""
    by_interval = objective.method is Method.GOOD_INTERVALS
    return (objective.interval_target if by_interval else None) or objective.target


def measured(objective: Objective, value: float) -> str:
    return f"{exact(value)} tokens/s" if objective.measure is Promise.TPS else latency(value)


def promise(objective: Objective) -> str:
    """One line, such as `Time to first token at most 1.5 s, priority P0`."""
    if objective.measure is Promise.UPTIME:
        what = "Requests answered" if objective.method is Method.REQUESTS else "Time available"
    elif objective.measure is Promise.DEADLINE:
        what = "Answered within the deadline"
    else:
        what = f"{MEASURE_NAMES[objective.measure].capitalize()} {_bound(objective)}"
    return f"{what}, {_scope(objective)}" if objective.narrows else what


def recorder(entry: Adjustment) -> str:
    """Anyone can type a name, so it never stands without the token that was used."""
    used = (
        "on the provider’s own machine"
        if entry.token == LOCAL_USER.name
        else f"with the token “{entry.token}”"
    )
    return used if entry.author == entry.token else f"{used}, under the typed name “{entry.author}”"


def reach(exclusion: Reach) -> str:
    """Which requests an exclusion covers, its times aside."""
    conditions = [matching(exclusion.match)] if exclusion.match else []
    if exclusion.input_tokens_above is not None:
        conditions.append(f"more than {count(exclusion.input_tokens_above, 'input token')}")
    if exclusion.output_tokens_below is not None:
        conditions.append(f"a full answer of fewer than {count(exclusion.output_tokens_below, 'token')}")
    covered = f"Requests with {listed(conditions)}" if conditions else "All requests"
    return f"{covered}, for {listed(exclusion.objectives)} only" if exclusion.objectives else covered


def evidence_notes(terms: Terms, traffic: ContractTraffic) -> Iterator[str]:
    if traffic.degraded_answers:
        yield (
            f"{count(traffic.degraded_answers, 'request')} got an old answer from the gateway’s cache, as "
            "the backends failed. The traffic figures and percentiles show such a request as answered, but "
            "it is not good for any objective."
        )
    if any(objective.measure is Promise.UPTIME for objective in terms.objectives):
        for dialect, answers in traffic.unconfirmed_answers.items():
            yield (
                f"For {count(answers, 'answer')}, uptime rests on the word of "
                f"{BLIND_TO_BROKEN_STREAMS[dialect]} alone, which can record a stream that broke off as a "
                "success. The true figure may be lower."
            )


def general_method(terms: Terms) -> list[tuple[str, str]]:
    scope = f"the requests with {matching(terms.match)}" if terms.match else "all requests"
    entries = [
        (
            "Scope",
            f"The contract covers {scope}. A request belongs to the moment at which it ended, and "
            f"counts once however often it was retried. Days and times are those of {terms.timezone}.",
        ),
        (
            "Verdict",
            "An objective is met when its attainment reaches its target even at worst, and unproven when it "
            "does so only as counted. The arithmetic is exact, and the attainments shown are cut off, never "
            f"rounded up. The {terms.period_length} is breached if any objective is. Otherwise it is "
            f"incomplete if an "
            f"objective is unproven or has no data, if less than {exact(terms.min_coverage)}% of the time "
            "was monitored, if uptime rests on an engine’s own reports with no probes, or if one request may "
            "have been counted in several layers.",
        ),
        ("At worst", _doubts(terms)),
        (
            "Percentiles",
            "P99 is the value that 99% of the requests reached or bettered. It is exact: the value at rank "
            "0.99 × n, rounded up, counting from the best.",
        ),
        ("Credit", _credit(terms)),
        (
            "Incidents",
            f"An incident is a stretch in which an objective spent its budget at least "
            f"{incidents.MIN_BURN_RATE} times as fast as its target allows, with no pause longer than "
            f"{length(incidents.MAX_GAP)}, at a cost of at least {incidents.MIN_BUDGET_PERCENT}% of the "
            f"budget, or of all that was spent if that is more. "
            f"Fewer than {incidents.MIN_BAD_REQUESTS} bad requests make none. Incidents explain the "
            "figures, and change none of them.",
        ),
    ]
    if terms.termination:
        entries.insert(5, ("Termination", _termination(terms, terms.termination)))
    if any(not each.off_hours for each in terms.exclusions):
        entries.insert(4, ("Exclusions", _exclusions(terms)))
    if terms.hours:
        judged = (
            f"Only the time from {terms.hours} is judged. Other time counts neither way, and spends no cap."
        )
        entries.insert(1, ("Hours", judged))
    return entries


def objective_method(objective: Objective, terms: Terms) -> str:
    sentences = [
        _counting(objective),
        _fallbacks(objective),
        _attainment(objective, terms),
        _tiers(objective, terms),
    ]
    return " ".join(filter(None, sentences))


def _bound(objective: Objective) -> str:
    words = ("at least", "above") if objective.measure is Promise.TPS else ("at most", "under")
    return f"{words[objective.strict]} {measured(objective, limit_of(objective) or 0)}"


def _scope(objective: Objective) -> str:
    conditions = [matching(objective.match)] if objective.match else []
    if objective.input_tokens_above is not None:
        conditions.append(f"more than {count(objective.input_tokens_above, 'input token')}")
    if objective.input_tokens_at_most is not None:
        unknown = " or an unknown number" if objective.input_tokens_above is None else ""
        conditions.append(f"up to {count(objective.input_tokens_at_most, 'input token')}{unknown}")
    return listed(conditions)


def _counting(objective: Objective) -> str:
    scope = f"Of the requests with {_scope(objective)}, it" if objective.narrows else "It"
    failures = listed((_OUTCOMES[outcome] for outcome in objective.failures), "or")
    if objective.failure_statuses:
        failures += f" with HTTP status {listed(map(str, objective.failure_statuses), 'or')}"
    if objective.measure is Promise.UPTIME:
        return f"{scope} counts those answered in full, which are good, and those that ended in {failures}."
    if objective.measure is Promise.DEADLINE:
        return (
            f"{scope} counts those that had a deadline, except callers’ errors and refusals over the "
            "caller’s own quota. One is good when it was answered in full within its deadline."
        )
    name = MEASURE_NAMES[objective.measure]
    also = f" Those that ended in {failures} count as bad." if objective.count_failures else ""
    if objective.measure is Promise.TTFT and objective.count_abandoned:
        also += " A stream that was cancelled or timed out after that, with no token yet, counts as bad."
    return (
        f"{scope} counts those answered in full whose {name} was measured. One is good when that was "
        f"{_bound(objective)}.{also}"
    )


def _fallbacks(objective: Objective) -> str:
    tiers = objective.degraded_fallbacks
    if not tiers:
        return ""
    source = "any fallback" if ALL_FALLBACKS in tiers else f"the fallback {listed(tiers, 'or')}"
    return f"An answer from {source} is not good."


def _attainment(objective: Objective, terms: Terms) -> str:
    target = f"must reach {exact(objective.target)}%"
    if objective.method is Method.REQUESTS:
        is_bad = terms.assumes_failures(objective)
        unobserved = " Time that nobody observed adds bad ones at the mean rate, as agreed." if is_bad else ""
        return f"The good share of the {terms.period_length}’s requests {target}.{unobserved}"
    intervals = f"intervals of {length(objective.interval)}"
    if objective.method is Method.INTERVAL_MEAN:
        rule = (
            f"The {terms.period_length} is cut into {intervals}, and the mean of their good shares {target}."
        )
    else:
        run = f", in an unbroken run of at least {length(objective.min_run)}" if objective.min_run else ""
        rule = (
            f"The {terms.period_length} is cut into {intervals}. One is down when its good share is under "
            f"{exact(objective.interval_target or 0)}%{run}. The share that is not down {target}."
        )
    few = "no requests" if objective.min_requests == 1 else f"fewer than {objective.min_requests:,} requests"
    probes = "is judged by probes, and without those " if objective.measure is Promise.UPTIME else ""
    agreed = terms.agreed_unmonitored(objective)
    unobserved = f" One that nobody observed {_RULES[agreed]}, as agreed." if agreed else ""
    return f"{rule} An interval with {few} {probes}{_RULES[objective.empty_intervals]}.{unobserved}"


def _doubts(terms: Terms) -> str:
    return (
        "The figure at worst counts every doubt against the objective. Time with no complete record counts "
        f"as down, or as bad requests at the {terms.period_length}’s mean rate, unless the contract says "
        f"how to count it. So "
        f"does a silence of more than {length(terms.max_silence)}. Callers’ errors and cancellations count "
        f"as bad when {MIN_UNSERVED_REQUESTS} or more come over {length(MIN_UNSERVED_TIME)} or more, with no "
        "answer between them. So do requests whose outcome is unknown. An exclusion or recorded downtime "
        "settles a doubt. An objective that rests on sampled traffic is unproven, and earns no credit."
    )


def _tiers(objective: Objective, terms: Terms) -> str:
    tiers = sorted(objective.credits, key=lambda tier: tier.below, reverse=True)
    earned = [
        f"{f'{exact(tier.percent or 0)}%' if tier.amount is None else money(tier.amount, terms.currency)} "
        f"below {exact(tier.below)}%"
        for tier in tiers
    ]
    return f"The credit is {listed(earned)}." if tiers else ""


def _exclusions(terms: Terms) -> str:
    excluded = "counts as good" if terms.excluded_time is ExcludedTime.GOOD else "leaves the count"
    text = (
        "An exclusion removes the requests it covers, each booked to the first exclusion that covers it. "
        f"An interval wholly inside excluded time {excluded}."
    )
    if terms.maintenance_cap is not None:
        text += (
            f" Maintenance beyond {length(terms.maintenance_cap)} a {terms.period_length} is judged like "
            f"any other time."
        )
    return text


def _termination(terms: Terms, term: Termination) -> str:
    return (
        f"The customer may terminate once {term.breaches} of {count(term.within, terms.period_length)} in a "
        "row are breached. Each earlier one counts as it was last issued, or else as it stands today."
    )


def _credit(terms: Terms) -> str:
    if not any(objective.credits for objective in terms.objectives):
        return "The contract sets no credits."
    rule = "The credits are added up" if terms.credit_rule is CreditRule.SUM else "The largest credit applies"
    due = fee_due(terms)
    fee = "the fee" if due is None else f"the {terms.period_length}’s fee of {money(due, terms.currency)}"
    text = (
        "An objective earns the credit of the lowest tier that its attainment is strictly below. "
        f"{rule}, up to {exact(terms.credit_cap)}% of {fee}. The amount is rounded once, half up."
    )
    if terms.fee is not None and terms.fee_share < 1:
        text += (
            f" That fee is {money(terms.fee, terms.currency)} reduced pro rata, as the contract was in force "
            f"for {share(float(terms.fee_share), 1)} of the {terms.period_length}."
        )
    if terms.credit_floor:
        text += f" An amount of {money(terms.credit_floor, terms.currency)} or less is not owed."
    return text
