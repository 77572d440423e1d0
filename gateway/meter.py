"""What one request is charged, by its key and by its backends' quotas."""

import time

from gateway.bodies import RequestBody
from gateway.callers import KeyAccount
from gateway.exchange import Exchange
from gateway.routes import LiveAttempt


class Meter:
    def __init__(self, account: KeyAccount, body: RequestBody) -> None:
        """Refuses the request if its key is over a limit."""
        self._expected_input, self._expected_tokens = body.input_tokens, body.expected_tokens
        self._streams = body.streams
        self._account = account
        self._charge = account.admit(self._expected_tokens)

    def settle(self, attempt: LiveAttempt, exchange: Exchange) -> None:
        if attempt.charge and (quota := exchange.upstream.quota):
            quota.settle(attempt.charge, self._used_tokens(exchange), time.monotonic())

    def close(self, exchange: Exchange | None) -> None:
        """The key pays only for the attempt that was under way, not for those that failed it or lost."""
        self._account.release(self._charge, self._used_tokens(exchange))

    def _used_tokens(self, exchange: Exchange | None) -> int:
        """As reported, or else as nearly as was seen."""
        if not exchange or exchange.connected_s is None or (exchange.status or 200) >= 300:
            return 0
        answer = exchange.answer
        if not self._streams and answer.tokens.input is None:
            return self._expected_tokens
        output = answer.tokens.output or (answer.token_events if self._streams else 0)
        return (answer.tokens.input or self._expected_input) + output
