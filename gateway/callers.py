"""Who is calling, how urgent that is, and what its key still allows."""

import time
from collections.abc import Mapping
from hashlib import sha256

from core.errors import Forbidden
from core.loopback import refuse_web_pages
from core.priorities import rank
from core.request import MAX_LABEL_CHARS, UNSET_PRIORITY, Outcome, normalise_priority
from gateway.apis import Refused
from gateway.settings import CALLER_LABELS, KeySettings
from routing.limits import Charge, RateLimit

Headers = Mapping[str, str]

_LABEL_HEADERS = {name: f"x-tailmark-{name.replace('_', '-')}" for name in CALLER_LABELS}


class KeyAccount:
    """One key, or with none all callers."""

    def __init__(self, key: KeySettings | None) -> None:
        self.limit = RateLimit()
        self.in_flight = 0
        self.is_revoked = False
        self.configure(key)

    def configure(self, key: KeySettings | None) -> None:
        self.name = key.name if key else ""
        self.limit.requests_per_minute = key.requests_per_minute if key else None
        self.limit.tokens_per_minute = key.tokens_per_minute if key else None
        self._max_concurrent = key.max_concurrent if key else None
        self.deadline = key.deadline if key else None
        self._priority = key.priority if key else UNSET_PRIORITY
        self._labels = {name: value for name in CALLER_LABELS if (value := getattr(key, name, None))}

    def labels(self, headers: Headers) -> dict[str, str]:
        labels = {
            name: _label(headers[header]) for name, header in _LABEL_HEADERS.items() if header in headers
        }
        priority = self._priority
        if written := headers.get("x-tailmark-priority"):
            asked = normalise_priority(_label(written))
            if rank(asked) > rank(priority) or (priority == UNSET_PRIORITY and rank(asked) == rank(priority)):
                priority = asked
        return labels | self._labels | {"priority": priority}

    def tenant(self, headers: Headers) -> str:
        """Exactly as written. As a label it is cut and decoded, which can make one of two."""
        return self._labels.get("tenant") or headers.get(_LABEL_HEADERS["tenant"], "")

    def require_valid(self) -> None:
        if self.is_revoked:
            raise Refused(401, "invalid_api_key", "a reload has revoked this caller's access")

    def admit(self, tokens: int) -> Charge:
        """Charges every limit, or refuses and charges none."""
        now_s = time.monotonic()
        if wait_s := self.limit.wait_s(tokens, now_s):
            words = "this key is over its limit of requests or tokens a minute"
            raise Refused(429, "rate_limit_exceeded", words, Outcome.THROTTLED, wait_s)
        if self._max_concurrent and self.in_flight >= self._max_concurrent:
            words = f"this key already has {self.in_flight:,} requests in flight, which is its limit"
            raise Refused(429, "concurrency_limit_exceeded", words, Outcome.THROTTLED, 1)
        self.in_flight += 1
        return self.limit.charge(tokens, now_s)

    def release(self, charge: Charge, tokens: int) -> None:
        self.in_flight -= 1
        self.limit.settle(charge, tokens, time.monotonic())


class Accounts:
    def __init__(self, keys: tuple[KeySettings, ...]) -> None:
        self._anyone = KeyAccount(None)
        # By digest, so that the time a look-up takes tells nothing about a key.
        self._by_digest: dict[bytes, KeyAccount] = {}
        self.configure(keys)

    def configure(self, keys: tuple[KeySettings, ...]) -> None:
        """What a key has used stays with its name."""
        by_name, self._by_digest = {account.name: account for account in self._by_digest.values()}, {}
        for key in keys:
            account = by_name.pop(key.name, None) or KeyAccount(key)
            account.configure(key)
            self._by_digest[_digest(key.key.get_secret_value())] = account
        for account in by_name.values():
            account.is_revoked = True
        self._anyone.is_revoked = bool(keys)

    def identify(self, headers: Headers) -> KeyAccount:
        if not self._by_digest:
            try:
                refuse_web_pages(headers.get("host", ""), headers.get("origin"), lacking="keys")
            except Forbidden as error:
                raise Refused(403, "forbidden", str(error)) from None
            return self._anyone
        for secret in (headers.get("authorization", "").partition(" ")[2], headers.get("x-api-key", "")):
            if account := self._by_digest.get(_digest(secret.strip())):
                return account
        raise Refused(401, "invalid_api_key", "this gateway needs one of its keys: Authorization: Bearer KEY")


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()


def _label(header: str) -> str:
    return header.encode(errors="surrogateescape").decode(errors="replace").strip()[:MAX_LABEL_CHARS]
