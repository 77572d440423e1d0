"""One request's use of its route's caches: what it may be given, and what it leaves for others."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterable
from datetime import timedelta

from core.request import CACHE_MISS, DEGRADED_TIER, Outcome
from gateway.apis import Refused
from gateway.attempts import Admitted
from gateway.bodies import RequestBody
from gateway.cache.answers import KeptAnswer, Meaning, Origin
from gateway.cache.caches import RouteCache
from gateway.cache.flights import Ending, Flight
from gateway.cache.keys import fields_digest, is_same_model, request_scope
from gateway.cache.prefixes import Prefix, prefixes_of
from gateway.cache.questions import question_in
from gateway.cache.replay import Replay
from gateway.cache.templates import TEMPLATE_HEADER
from gateway.exchange import Exchange, Sink
from gateway.fleet import LiveFleet
from gateway.record import ReplayRecord
from gateway.upstream import Upstream
from routing.limits import Charge

_MAX_AGE = re.compile(r'max-age="?(\d{1,10})')
# Of the time that a request has left, what it may spend on waiting for its embedding.
_EMBEDDING_SHARE = 0.1
# How long before its time is up a request that lost time to a leader settles for the last tier.
_LAST_TIER_LEAD_S = 0.05
# The queue's timer for a deadline may be this early.
_EARLY_S = 0.005


class Lookup:
    def __init__(
        self, cache: RouteCache, fleet: LiveFleet, admitted: Admitted, owner: bytes, control: Iterable[str]
    ) -> None:
        """`control` holds the request's Cache-Control headers, which can only tighten."""
        self.replay: Replay | None = None
        self._cache, self._fleet, self._admitted = cache, fleet, admitted
        self._record = admitted.record
        self._scope = request_scope(owner, self._record.api.path, admitted.headers, admitted.query)
        asked = ",".join(control).lower()
        self._takes_part = "no-store" not in asked
        self._max_age_s = (
            -1 if "no-cache" in asked else min(map(int, _MAX_AGE.findall(asked)), default=math.inf)
        )
        self._key = b""
        self._prefixes: list[Prefix] = []
        self._embedding: asyncio.Task[Meaning | None] | None = None
        self._led: Flight | None = None
        self._followed: Flight | None = None
        # Of the last leader that left it no answer.
        self._leaders_ending: Ending | None = None
        self._refused: Refused | None = None

    async def find(self, body: RequestBody) -> Replay | None:
        """None if the request has to go to a backend."""
        cache, api = self._cache, self._record.api
        if not self._takes_part:
            return None
        # An answer in a stored conversation depends on more than the request, and adds to it.
        if cache.settings.keeps_answers_s and "conversation" not in body.fields:
            self._key, self._record.cache = fields_digest(self._scope, body.fields), CACHE_MISS
            cache.answers.trim(cache.clock())
            if await self._find_answer(body):
                return self.replay
            self._led = Flight(cache.flights, self._key, self._record, *self._standing())
        if cache.settings.prompt and api.answer.generates:
            self._prefixes = prefixes_of(self._scope, body)
            backends = [upstream.settings for tier in self._tiers() for upstream in tier]
            self._admitted.job.held_prefix = cache.prefixes.longest(self._prefixes, backends, cache.clock())
        return None

    def last_tier(self, refused: Refused) -> Replay | None:
        """For a request that the backends have failed, or had no room for."""
        self._refused = refused
        if self._key and refused.status >= 500:
            self._take_last_tier()
        return self.replay

    def patience_s(self) -> float | None:
        """How long the backends may take, so that following does not cost a request the last tier."""
        if self._leaders_ending and self._last_tier_answer():
            return self._admitted.time_limit.left_s() - _LAST_TIER_LEAD_S
        return None

    def copying(self, exchange: Exchange, caller: Sink) -> Sink:
        """Where to write the stream."""
        if self._led:
            self._led.begin(exchange, caller)
        return self._led or caller

    def copy_whole(self, exchange: Exchange, content: bytes) -> None:
        if self._led:
            self._led.begin(exchange, None)
            self._led.copy(content)

    def goes_on_for_followers(self, then: Callable[[], None]) -> bool:
        return bool(self._led and self._led.go_on_without_leader(then))

    def close(self, exchange: Exchange | None) -> None:
        """However the request ended."""
        record, cache = self._record, self._cache
        self._stop_following()
        if self.replay:
            # Its first charge has been given back in full, as it used no backend.
            self._admitted.account.limit.settle(Charge(0, 0), self._replayed_tokens(), time.monotonic())
            if record.outcome is not Outcome.OK:
                # A follower that got no whole answer was neither a hit nor a miss.
                record.cache = None
        elif exchange and exchange.answer.tokens.cached:
            record.cache = "template" if TEMPLATE_HEADER in self._admitted.headers else "prompt"
        if exchange and record.outcome is Outcome.OK:
            cache.prefixes.remember(self._prefixes, exchange.backend, cache.clock())
        if self._led:
            self._led.end(self._keep(self._led), self._ending())

    def _ending(self) -> Ending:
        time_limit, refused = self._admitted.time_limit, self._refused
        is_overdue = refused is time_limit.overdue or time_limit.timeout.expired()
        lacks_time = self._admitted.job.is_out_of_time or time_limit.left_s() <= _EARLY_S
        if is_overdue or lacks_time or self._record.outcome is Outcome.CANCELLED:
            return Ending.WITHDREW
        return Ending.UNSERVED if refused and refused.status >= 500 else Ending.OTHER

    async def _find_answer(self, body: RequestBody) -> bool:
        settings = self._cache.settings
        if self._take_fresh("exact", settings.exact) or await self._join():
            return True
        waited = await self._embed(body)
        if settings.semantic and self._take_fresh("semantic", settings.semantic.ttl):
            return True
        # An identical request may have gone ahead meanwhile.
        if waited and (self._take_fresh("exact", settings.exact) or await self._join()):
            return True
        patience_s = self.patience_s()
        is_hopeless = patience_s is not None and (patience_s <= 0 or self._leaders_ending is Ending.UNSERVED)
        return is_hopeless and self._take_last_tier()

    async def _join(self) -> bool:
        cache, record = self._cache, self._record
        # After a failure each tries for itself, or they would fail one after the other.
        while (
            cache.settings.exact and self._max_age_s > 0 and self._leaders_ending in (None, Ending.WITHDREW)
        ):
            flight, since_s = cache.flights.joinable.get(self._key), time.monotonic()
            if not flight or not flight.suits(*self._standing()):
                break
            self._followed = flight
            flight.followers += 1
            try:
                while not (flight.is_over or (record.streamed and flight.content)):
                    await flight.change()
            finally:
                queued_s = flight.queued_since(since_s)
                record.queue_wait_s = (record.queue_wait_s or 0) + queued_s
            source = flight.kept if flight.is_over else flight
            if source and self._take(source, "exact"):
                return True
            self._stop_following()
            self._leaders_ending = flight.ending or Ending.OTHER
            record.followed_s = (record.followed_s or 0) + time.monotonic() - since_s - queued_s
        return False

    async def _embed(self, body: RequestBody) -> bool:
        """Waits only if there is something to compare with, and says whether it did."""
        search = self._cache.semantic
        question = search and question_in(self._scope, self._record.api.path, body.fields)
        started = search and question and search.start(question, self._record.labels, self._fleet.upstreams)
        if not search or not started:
            return False
        group, self._embedding = started
        if self._max_age_s <= 0 or not self._cache.answers.in_group(group):
            return False
        spare_s = _EMBEDDING_SHARE * self._admitted.time_limit.left_s()
        await asyncio.wait([self._embedding], timeout=min(search.settings.timeout.total_seconds(), spare_s))
        return True

    def _take_fresh(self, layer: str, oldest: timedelta | None) -> bool:
        # A fallback's answer is not given out while the first tier may have a better one.
        kept = self._kept(layer, oldest, self._tiers()[:1])
        return bool(kept and self._take(kept, layer))

    def _take_last_tier(self) -> bool:
        found = self._last_tier_answer()
        return bool(found and self._take(*found, is_last_tier=True))

    def _last_tier_answer(self) -> tuple[KeptAnswer, str] | None:
        for layer in ("exact", "semantic"):
            if kept := self._kept(layer, self._cache.settings.last_tier, self._tiers()):
                return kept, layer
        return None

    def _kept(self, layer: str, oldest: timedelta | None, tiers: list[list[Upstream]]) -> KeptAnswer | None:
        if not oldest:
            return None
        answers = self._exact(oldest) if layer == "exact" else self._alike(oldest)
        return next((kept for kept in answers if _author(kept.origin, tiers)), None)

    def _exact(self, oldest: timedelta) -> Iterable[KeptAnswer]:
        kept = self._cache.answers.get(self._key)
        return [kept] if kept and self._is_fresh(kept, oldest) else []

    def _alike(self, oldest: timedelta) -> Iterable[KeptAnswer]:
        search, embedding = self._cache.semantic, self._embedding
        if not (search and embedding and embedding.done() and (meaning := embedding.result())):
            return []
        group = self._cache.answers.in_group(meaning.group)
        return search.alike(meaning, [each for each in group if self._is_fresh(each[0], oldest)])

    def _is_fresh(self, kept: KeptAnswer, oldest: timedelta) -> bool:
        return self._cache.clock() - kept.kept_s < min(oldest.total_seconds(), self._max_age_s)

    def _take(self, source: KeptAnswer | Flight, layer: str, *, is_last_tier: bool = False) -> bool:
        record, route = self._record, self._fleet.route_for(self._admitted.job.model)
        assert source.origin
        self._admitted.account.require_valid()
        backend, upstream = source.origin.backend, _author(source.origin, self._tiers())
        if not route or not upstream:
            return False
        record.replay = ReplayRecord(DEGRADED_TIER if is_last_tier else str(route.tier_of[upstream]))
        record.cache, record.model = layer, backend.model or record.labels["endpoint"]
        record.queue_wait_s, record.predicted_s = record.queue_wait_s or 0.0, None
        age_s = self._cache.clock() - source.kept_s if isinstance(source, KeptAnswer) else 0
        self.replay = Replay(source, record.replay, age_s, route.settings.stall_timeout.total_seconds())
        return True

    def _keep(self, flight: Flight) -> KeptAnswer | None:
        exchange, answers = flight.exchange, self._cache.answers
        if exchange:
            # What came after the caller had left at the finish reason.
            flight.copy(exchange.take_held())
        if not (exchange and flight.origin and flight.content and exchange.has_ended_well):
            return None
        if not exchange.answer.token_events:
            # A caller that got nothing will ask again.
            return None
        kept = KeptAnswer(
            flight.origin, bytes(flight.content), self._tokens_of(exchange), self._cache.clock()
        )
        answers.keep(key := self._key, kept)

        def describe(embedding: asyncio.Task[Meaning | None]) -> None:
            if not embedding.cancelled() and (meaning := embedding.result()):
                answers.describe(key, kept, meaning)

        if self._embedding:
            self._embedding.add_done_callback(describe)
        return kept

    def _replayed_tokens(self) -> int:
        source = self.replay.source if self.replay else None
        if isinstance(source, KeptAnswer):
            return source.tokens
        return self._tokens_of(source.exchange) if source and source.exchange else 0

    def _tokens_of(self, exchange: Exchange) -> int:
        tokens = exchange.answer.tokens
        return (
            self._admitted.job.ticket.expected_tokens
            if tokens.input is None
            else tokens.input + (tokens.output or 0)
        )

    def _stop_following(self) -> None:
        if self._followed:
            self._followed.leave()
            self._followed = None

    def _standing(self) -> tuple[int, float, object]:
        due_s = time.monotonic() + self._admitted.time_limit.left_s()
        return self._admitted.job.ticket.urgency, due_s, self._tiers()

    def _tiers(self) -> list[list[Upstream]]:
        """Those that are open to the request now, as a reload may have come while it waited."""
        job = self._admitted.job
        route = self._fleet.route_for(job.model)
        return route.open_to(job.labels, job.protocol) if route else []


def _author(origin: Origin, tiers: list[list[Upstream]]) -> Upstream | None:
    """The backend that gave an answer, if it is one of these as they are configured now."""
    return next(
        (each for tier in tiers for each in tier if is_same_model(each.settings, origin.backend)), None
    )
