"""The sizes of the requests that were turned away or cut off, which no backend has counted."""

import numpy as np

from planning.traffic import Column, Traffic

# One that was cut off beyond every known length of its kind is taken to have been half way.
_LONGER = 2
_KIND_APART = 2.0**34


def prompt_lengths(traffic: Traffic, kinds: Column, unknown: Column, random: np.random.Generator) -> Column:
    tokens = traffic.input_tokens.copy()
    known, wanted = (
        traffic.recorded.ok & traffic.needs_replica & np.isfinite(tokens),
        unknown & np.isnan(tokens),
    )
    tokens[wanted] = _draw(tokens, kinds, known, wanted, np.full(len(tokens), -1), random)
    return tokens


def answer_lengths(traffic: Traffic, kinds: Column, unknown: Column, random: np.random.Generator) -> Column:
    """Each is drawn from those of its kind. Their mean would make all of them fit a deadline, or none."""
    tokens = np.where(unknown, np.nan, traffic.output_tokens)
    known = traffic.recorded.ok & traffic.needs_replica & np.isfinite(tokens)
    written = _written(traffic, known)
    cut = unknown & (written > 0)
    drawn = _draw(tokens, kinds, known, cut, written, random)
    tokens[cut] = np.where(np.isnan(drawn), _LONGER * written[cut], drawn)
    rest = unknown & ~cut
    tokens[rest] = _draw(tokens, kinds, known | cut, rest, written, random)
    return tokens


def _written(traffic: Traffic, known: Column) -> Column:
    """By the time that each was seen to write for, at its replica's usual speed."""
    recorded, replicas = traffic.recorded, traffic.label("replica")
    # A stream with no first token wrote nothing.
    began_s = np.where(
        traffic.matching({"streamed": ("false",)}), np.nan_to_num(recorded.queue_wait_s), recorded.ttft_s
    )
    writing_s, written = recorded.e2e_s - began_s, np.zeros(len(traffic))
    for replica in set(replicas[traffic.is_cut_off]):
        own = (replicas == replica) & (writing_s > 0)
        if (timed := own & known & (traffic.output_tokens > 1)).any():
            step_s = np.median(writing_s[timed] / (traffic.output_tokens[timed] - 1))
            written[own & traffic.is_cut_off] = 1 + writing_s[own & traffic.is_cut_off] / step_s
    return written.clip(max=_KIND_APART / 4)


def _draw(
    tokens: Column, kinds: Column, known: Column, wanted: Column, above: Column, random: np.random.Generator
) -> Column:
    """For each wanted row, a known length of its kind that is greater than `above`, or NaN."""
    ordered, own = np.sort((kinds * _KIND_APART + tokens)[known]), kinds[wanted] * _KIND_APART
    firsts, ends = (
        np.searchsorted(ordered, own + above[wanted], "right"),
        np.searchsorted(ordered, own + _KIND_APART),
    )
    drawn, some = np.full(len(own), np.nan), ends > firsts
    drawn[some] = ordered[random.integers(firsts[some], ends[some])] - own[some]
    return drawn
