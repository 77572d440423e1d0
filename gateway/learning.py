"""What each attempt teaches of its backend's speed, and of the length of such answers."""

import time

from gateway.exchange import Exchange
from gateway.routes import LiveAttempt


def learn_from(attempt: LiveAttempt, exchange: Exchange, *, is_cut_at_deadline: bool) -> None:
    """A failure teaches nothing, as a backend that refuses at once is not a quick one."""
    answer, upstream, job, now_s = exchange.answer, exchange.upstream, attempt.job, time.monotonic()
    if answer.first_token_s is None and not answer.is_whole and exchange.ended_s is not None:
        return
    tokens, forecast, fit = answer.tokens, job.router.forecast, upstream.speed_fit
    uncached_share = max(0, 1 - (tokens.cached or 0) / tokens.input) if tokens.input else 1
    prompt_tokens, took_s = (
        job.ticket.input_tokens * uncached_share,
        (exchange.ended_s or now_s) - exchange.started_s,
    )
    neighbours = (attempt.neighbours + upstream.active - 1) / 2
    written: float = (answer.is_whole and tokens.output) or answer.token_events
    if answer.first_token_s is not None:
        fit.observe(answer.first_token_s - exchange.started_s, prompt_tokens, 0, 0)
        # A caller that reads slowly says nothing of the backend.
        if written > 1 and not exchange.awaits_caller:
            fit.observe(answer.last_token_s - answer.first_token_s, None, written - 1, neighbours)
    elif answer.is_whole:
        fit.observe(took_s, prompt_tokens, max(0, written - 1), neighbours)
    elif not job.streams and (step_s := upstream.speed.step_s(neighbours + 1)):
        written = max(0, took_s - attempt.prefill_s) / step_s
    elif took_s > attempt.prefill_s and (job.streams or is_cut_at_deadline):
        # Its content would have come later still.
        fit.observe(took_s, prompt_tokens, 0, 0)
    upstream.adopt_speed()
    if answer.is_whole:
        forecast.learn(job.ticket, written, uncached_share, now_s)
    elif is_cut_at_deadline:
        forecast.learn_from_cut_off(job.ticket, written, now_s)
