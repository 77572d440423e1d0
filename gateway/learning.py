"""What each attempt teaches of its backend's speed, and of the length of such answers."""

import time

from gateway.exchange import Exchange
from gateway.routes import LiveAttempt

# Content that had not come would have come later still, by at least this much.
_LATER = 1.25


def learn_from(attempt: LiveAttempt, exchange: Exchange, *, is_cut_at_deadline: bool) -> None:
    answer, upstream, job, now_s = exchange.answer, exchange.upstream, attempt.job, time.monotonic()
    # A failure teaches nothing, as a backend that refuses at once is not a quick one.
    has_failed = answer.first_token_s is None and not answer.is_whole and exchange.ended_s is not None
    if not has_failed:
        tokens = answer.tokens
        uncached_share = max(0, 1 - (tokens.cached or 0) / tokens.input) if tokens.input else 1
        written = _learn_speed(attempt, exchange, uncached_share, now_s, is_cut=is_cut_at_deadline)
        if answer.is_whole:
            job.router.forecast.learn(job.ticket, written, uncached_share, now_s)
        elif is_cut_at_deadline:
            job.router.forecast.learn_from_cut_off(job.ticket, written, now_s)
    upstream.was_tried(now_s, failed_trial=job.is_trial and not answer.is_whole)
    upstream.adopt_speed()


def _learn_speed(
    attempt: LiveAttempt, exchange: Exchange, uncached_share: float, now_s: float, *, is_cut: bool
) -> float:
    """Gives the tokens that were written, as nearly as is known."""
    answer, upstream, job = exchange.answer, exchange.upstream, attempt.job
    fit, prompt_tokens = upstream.speed_fit, job.ticket.input_tokens * uncached_share
    took_s = (exchange.ended_s or now_s) - exchange.started_s
    neighbours = (attempt.neighbours + upstream.active - 1) / 2
    counted = answer.tokens.output if answer.is_whole else None
    if answer.first_token_s is not None:
        # An event may hold several tokens, and only a whole answer says how many there were.
        if counted and answer.token_events > 1:
            upstream.tokens_per_event.add((counted - 1) / (answer.token_events - 1))
        written = counted or 1 + (answer.token_events - 1) * upstream.tokens_per_event.mean(1)
        fit.observe(now_s, answer.first_token_s - exchange.started_s, prompt_tokens, 0, 0)
        # A caller that reads slowly says nothing of the backend.
        if written > 1 and not exchange.awaits_caller:
            fit.observe(now_s, answer.last_token_s - answer.first_token_s, None, written - 1, neighbours)
        return written
    if answer.is_whole:
        fit.observe(now_s, took_s, prompt_tokens, (counted or 1) - 1, neighbours)
        return counted or 1
    if not job.streams and (step_s := upstream.speed.step_s(neighbours + 1)):
        return max(0, took_s - attempt.prefill_s) / step_s
    if took_s > attempt.prefill_s and (job.streams or is_cut):
        fit.observe(now_s, _LATER * took_s, prompt_tokens, 0, 0)
    return 0
