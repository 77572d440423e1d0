"""Fills what no emitter said: from the configuration's aliases, rules and prices, then from defaults."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from collector.mapping.settings import MappingSettings, Price, Rule, fits
from collector.mapping.table import code_lists
from collector.otlp.values import Mask, Words
from core.request import CACHE_MISS, CACHED_ANSWERS
from core.selection import Match
from core.spans import SPAN_SCHEMA, blank
from core.time import duration_us

_HOUR_US = 3_600_000_000


def fill_gaps(spans: pa.Table, settings: MappingSettings) -> pa.Table:
    """Fills only what is unknown, and adds the name of each column it filled to `derived`. Idempotent.

    An aliased model is not marked: it is the model that was stated, under another name.
    """
    if not spans.num_rows:
        return spans
    table = _Filling(spans)
    table["mapping"] = pa.repeat(settings.fingerprint, spans.num_rows)
    _alias_models(table, settings)
    cached_tokens = table["cached_tokens"]
    if cached_tokens.null_count < len(cached_tokens):
        is_hit = pc.greater(cached_tokens, 0)
        table.fill("cache", pc.if_else(is_hit, "prompt", CACHE_MISS), _mask(cached_tokens.is_valid()))
    # One rule's result may be what an earlier rule matches on.
    while [rule for rule in settings.rules if _apply(table, rule, settings)]:
        pass
    table.fill("endpoint", table["service"], ~table.unknown("service"))
    unpriced = np.ones(spans.num_rows, bool)
    for price in settings.prices:
        chosen = unpriced & table.matching(price.match)
        unpriced &= ~chosen
        if chosen.any():
            costs = _costs(table, price)
            table.fill("cost", pa.array(costs), chosen & ~np.isnan(costs))
    return table.finished()


class _Filling:
    def __init__(self, spans: pa.Table) -> None:
        self._spans = spans
        self._changed: dict[str, pa.Array] = {}
        self._filled: dict[str, Mask] = {}
        self._words: dict[str, Words] = {}

    def __getitem__(self, name: str) -> pa.Array:
        return self._changed[name] if name in self._changed else self._spans[name].combine_chunks()

    def __setitem__(self, name: str, column: pa.Array) -> None:
        self._changed[name] = column
        self._words.clear()

    def unknown(self, name: str) -> Mask:
        field = SPAN_SCHEMA.field(name)
        if field.nullable:
            return _mask(self[name].is_null())
        return _mask(pc.equal(self[name], pa.scalar(blank(field), field.type)))

    def fill(self, name: str, value: object, where: Mask) -> bool:
        """Says whether there was anything to fill."""
        gaps = where & self.unknown(name)
        if not gaps.any():
            return False
        self[name] = pc.if_else(pa.array(gaps), value, self[name])
        self._filled[name] = self._filled.get(name, False) | gaps
        return True

    def words(self, name: str) -> Words:
        if name not in self._words:
            labels = self[name].cast(pa.string()).fill_null("")
            if name == "endpoint":
                # Its default comes after the rules, so that they can set it, but they match on it too.
                labels = pc.if_else(pc.equal(labels, ""), self["service"], labels)
            self._words[name] = Words.of(labels, str)
        return self._words[name]

    def matching(self, match: Match) -> Mask:
        mask = np.ones(self._spans.num_rows, bool)
        for name, patterns in match.items():
            words = self.words(name)
            mask &= np.array([any(fits(word, one) for one in patterns) for word in words.distinct])[
                words.codes
            ]
        return mask

    def finished(self) -> pa.Table:
        spans = self._spans
        if self._filled:
            self["derived"] = code_lists(self._filled, spans.num_rows, self["derived"])
        for name, column in self._changed.items():
            spans = spans.set_column(spans.schema.get_field_index(name), spans.schema.field(name), column)
        return spans


def _alias_models(table: _Filling, settings: MappingSettings) -> None:
    if settings.model_aliases:
        table["model"] = pa.array(table.words("model").map(settings.alias), pa.string())


def _apply(table: _Filling, rule: Rule, settings: MappingSettings) -> bool:
    chosen = table.matching(rule.match)
    if not chosen.any():
        return False
    values: dict[str, object] = rule.set.model_dump(exclude_none=True, exclude={"deadline"})
    if rule.set.model:
        values["model"] = settings.alias(rule.set.model)
    if rule.set.deadline:
        values["deadline_us"] = duration_us(rule.set.deadline)
    # A value that itself means "unknown" would leave its gap open for ever.
    filled = [
        table.fill(name, value, chosen)
        for name, value in values.items()
        if value != blank(SPAN_SCHEMA.field(name))
    ]
    return any(filled)


def _costs(table: _Filling, price: Price) -> NDArray[np.float64]:
    """NaN where something that the price needs is unknown."""

    def numbers(name: str) -> NDArray[Any]:
        return np.asarray(table[name].to_numpy(zero_copy_only=False), float)

    if price.per_replica_hour is not None and price.concurrency:
        # A request takes no part of a replica while it waits, or when a cache answers it.
        busy_us = np.maximum(numbers("e2e_us") - np.nan_to_num(numbers("queue_wait_us")), 0)
        busy_us[table.matching({"cache": CACHED_ANSWERS})] = 0
        return np.asarray(busy_us * price.per_replica_hour / (_HOUR_US * price.concurrency))
    input_price, output_price = price.input_per_million or 0, price.output_per_million or 0
    cached_price = input_price if price.cached_per_million is None else price.cached_per_million
    cached = np.minimum(np.nan_to_num(numbers("cached_tokens")), numbers("input_tokens"))
    fresh = numbers("input_tokens") - cached
    return np.asarray(
        (fresh * input_price + cached * cached_price + numbers("output_tokens") * output_price) / 1e6
    )


def _mask(column: pa.Array) -> Mask:
    mask: Mask = column.to_numpy(zero_copy_only=False)
    return mask
