"""Makes token counts mean one thing: input includes the cache, and output includes reasoning."""

import numpy as np

from collector.mapping.rows import Rows
from collector.otlp.values import Mask, Numbers
from core.fields import TOKENS
from core.request import CACHED_ANSWERS
from core.spans import MAX_TOKENS


def settle_tokens(rows: Rows) -> None:
    """A part lies outside its count if the total needs it, or if it is larger than that count."""
    if rows.columns.keys() & {"cached_tokens", "cache_written_tokens", "reasoning_tokens"}:
        cache, reasoning = _cache(rows), np.nan_to_num(rows["reasoning_tokens"])
        rest = rows["total_tokens"] - rows["input_tokens"] - rows["output_tokens"]
        cache_outside, reasoning_outside = outside_counts(rest, cache, reasoning)
        add_cache_to_input(rows, cache_outside | (cache > rows["input_tokens"]))
        add_reasoning_to_output(rows, reasoning_outside | (reasoning > rows["output_tokens"]))
    clear_unreported(rows)


def outside_counts(rest: Numbers, cache: Numbers, reasoning: Numbers) -> tuple[Mask, Mask]:
    """Where the cache, and where reasoning, explains what the total has beyond input and output."""
    both = rest == cache + reasoning
    return both | (rest == cache), both | (rest == reasoning)


def clear_unreported(rows: Rows) -> None:
    """Zeros are what some emitters write when the server sent no usage. Of a cached answer, they are true."""
    zeros = rows.equals("input_tokens", 0) & ~(rows["output_tokens"] > 0)
    for layer in CACHED_ANSWERS:
        zeros &= ~rows.equals("cache", layer)
    rows.clear(*TOKENS, where=zeros)


def add_cache_to_input(rows: Rows, where: Mask) -> None:
    rows.put("input_tokens", np.minimum(rows["input_tokens"] + _cache(rows), MAX_TOKENS), where)


def add_reasoning_to_output(rows: Rows, where: Mask) -> None:
    whole = rows["output_tokens"] + np.nan_to_num(rows["reasoning_tokens"])
    rows.put("output_tokens", np.minimum(whole, MAX_TOKENS), where)


def fill_cache_miss(rows: Rows, where: Mask) -> None:
    """For emitters that give cached tokens only when there are some."""
    rows.fill("cached_tokens", 0, where & rows.has("input_tokens"))


def _cache(rows: Rows) -> Numbers:
    tokens: Numbers = np.nan_to_num(rows["cached_tokens"]) + np.nan_to_num(rows["cache_written_tokens"])
    return tokens
