"""Simulates a small fleet behind one first-come-first-served queue, a day at a time."""

import heapq
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from core.spans import INSTANT, SPAN_ID, TRACE_ID, conform
from core.time import epoch_us
from tailmark.demo.service import (
    CACHED_SHARE,
    DECODE_TOKENS_PER_S,
    INPUT_SPREAD,
    OUTPUT_SPREAD,
    OVERHEAD_S,
    POOLS,
    PREFILL_TOKENS_PER_S,
    PROMPT_HIT_RATE,
    REPLICAS,
    SLOTS_PER_REPLICA,
    STREAMS,
)
from tailmark.demo.story import StagedIncident, Trouble, incidents_on

SERVICE = "simulated-gateway"
# The gateway sheds a request that would wait longer.
_LONGEST_WAIT_S = 25
_DAY_S = 86_400
_BATCH_JOB_PER_MINUTE = 62
_NOISE_PER_MINUTE = 8

Column = NDArray[Any]


def simulate_day(day: date, extra: Sequence[StagedIncident] = ()) -> pa.Table:
    """The requests that arrive on a UTC day, as spans. The same arguments give the same rows."""
    return _Day(day, [*incidents_on(day), *extra]).spans()


class _Day:
    def __init__(self, day: date, incidents: Sequence[StagedIncident]) -> None:
        self._midnight = datetime.combine(day, time(), UTC)
        self._incidents = incidents
        self._rng = np.random.default_rng(day.toordinal())
        self._arrival_s, self._stream = self._arrivals()
        self._size = len(self._arrival_s)

    def spans(self) -> pa.Table:
        rng, size = self._rng, self._size
        input_tokens = self._input_tokens()
        output_tokens = np.maximum(
            2, self._of("output_tokens") * rng.lognormal(0, OUTPUT_SPREAD, size)
        ).astype(int)
        cache = rng.choice(["prompt", "template", "miss"], size, p=[PROMPT_HIT_RATE, 0.08, 0.5])
        cached_tokens = (
            input_tokens * np.select([cache == "prompt", cache == "template"], [CACHED_SHARE, 0.3])
        ).astype(int)
        auth_s, routing_s = rng.gamma(4, 0.002, size), rng.gamma(3, 0.004, size)
        cold_start = self._chance(0.001)
        prefill_s = OVERHEAD_S + (input_tokens - cached_tokens) / PREFILL_TOKENS_PER_S * rng.lognormal(
            0, 0.15, size
        )
        prefill_s += cold_start * rng.uniform(1.5, 4, size)
        decode_s = (output_tokens - 1) / DECODE_TOKENS_PER_S * rng.lognormal(0, 0.1, size)

        status = self._status_at_the_gateway()
        wait_s, replica, decode_s = self._queue(status == 200, prefill_s, decode_s)
        status[(status == 200) & (replica < 0)] = 503
        ok = status == 200
        wait_s += rng.gamma(2, 0.004, size)
        ttft_s = auth_s + routing_s + wait_s + prefill_s
        e2e_s = np.where(ok, ttft_s + decode_s, auth_s + routing_s + rng.gamma(2, 0.02, size))
        outcomes = {200: "ok", 400: "client_error", 429: "throttled", 500: "error", 503: "rejected"}

        def if_ok(values: Column) -> pa.Array:
            return pa.array(values, mask=~ok)

        labels = ("tenant", "team", "endpoint", "feature", "request_class", "priority", "model")
        constants = {"service": SERVICE, "role": "envelope", "layer": "gateway", "dialect": "simulated"}
        constants |= {"provider": "vllm", "region": "eu-west"}
        stages_us = _us(np.column_stack([auth_s, routing_s]).ravel())
        columns = {
            "ended_at": pa.array(epoch_us(self._midnight) + _us(self._arrival_s + e2e_s), INSTANT),
            "trace_id": self._ids(TRACE_ID),
            "span_id": self._ids(SPAN_ID),
            **{name: self._of(name) for name in labels},
            **{name: pa.repeat(value, size) for name, value in constants.items()},
            "replica": if_ok(np.array(REPLICAS)[replica]),
            "pool": if_ok(np.array(POOLS)[replica]),
            "outcome": [outcomes[code] for code in status.tolist()],
            "status": status,
            "queue_wait_us": if_ok(_us(wait_s)),
            "ttft_us": if_ok(_us(ttft_s)),
            "e2e_us": _us(e2e_s),
            "deadline_us": _us(self._of("deadline_s")),
            "input_tokens": input_tokens,
            "output_tokens": if_ok(output_tokens),
            "cached_tokens": if_ok(cached_tokens),
            "cache": if_ok(cache),
            "cost": if_ok(((input_tokens - 0.9 * cached_tokens) * 0.6 + output_tokens * 2.4) / 1e6),
            "fallback_tier": if_ok(np.where(self._chance(0.004), "1", "0")),
            "hedged": (self._of("priority") == "P0") & self._chance(0.02),
            "cold_start": if_ok(cold_start),
            "streamed": pa.repeat(True, size),
            "preemptions": if_ok(((wait_s > 1) & self._chance(0.1)).astype(int)),
            "stages_us": pa.MapArray.from_arrays(
                np.arange(size + 1) * 2, ["auth", "routing"] * size, stages_us
            ),
        }
        return conform(pa.table(columns))

    def _arrivals(self) -> tuple[Column, Column]:
        """Poisson arrivals in order, as seconds after midnight, and the stream of each."""
        minute_s = np.arange(0, _DAY_S, 60)
        daily = 1 - 0.55 * np.cos(2 * np.pi * (minute_s / _DAY_S - 0.08))
        weekly = 0.7 if self._midnight.weekday() >= 5 else 1.1
        times, streams = [], []
        for index, stream in enumerate(STREAMS):
            rate = stream.per_minute * daily * weekly
            if stream.request_class == "batch":
                rate += _BATCH_JOB_PER_MINUTE * self._during(Trouble.BATCH_JOB, minute_s)
            elif stream.tenant == "globex":
                rate += _NOISE_PER_MINUTE * self._during(Trouble.NOISY_TENANT, minute_s)
            minutes = np.repeat(minute_s, self._rng.poisson(rate))
            times.append(minutes + self._rng.uniform(0, 60, len(minutes)))
            streams.append(np.full(len(minutes), index))
        arrival_s = np.concatenate(times)
        order = np.argsort(arrival_s)
        return arrival_s[order], np.concatenate(streams)[order]

    def _input_tokens(self) -> Column:
        usual = self._of("input_tokens") * self._rng.lognormal(0, INPUT_SPREAD, self._size)
        very_long = self._rng.uniform(100_001, 128_000, self._size)
        return np.where(self._chance(0.002), very_long, usual).astype(int)

    def _status_at_the_gateway(self) -> Column:
        """200 for the requests that go on to the queue."""
        over_quota = (self._of("team") == "sales") & self._during(Trouble.NOISY_TENANT, self._arrival_s)
        causes = [
            (self._during(Trouble.MAINTENANCE, self._arrival_s), 503),
            (self._during(Trouble.OUTAGE, self._arrival_s) & self._chance(0.97), 500),
            (over_quota & self._chance(0.7), 429),
            (self._chance(0.0002), 500),
            (self._chance(0.003), 400),
        ]
        return np.select([happens for happens, _ in causes], [status for _, status in causes], 200)

    def _queue(self, admitted: Column, prefill_s: Column, decode_s: Column) -> tuple[Column, Column, Column]:
        """Each request's wait, its replica (-1 if it was shed) and its decode time on that replica."""
        wait_s, replica, decode_s = np.zeros(self._size), np.full(self._size, -1), decode_s.copy()
        slow = self._during(Trouble.SLOW_REPLICA, self._arrival_s)
        slots = [(0.0, number) for number in range(len(REPLICAS)) for _ in range(SLOTS_PER_REPLICA)]
        for index in np.flatnonzero(admitted).tolist():
            free_at_s, number = slots[0]
            waited_s = max(0.0, free_at_s - self._arrival_s[index])
            if waited_s > _LONGEST_WAIT_S:
                continue
            if slow[index] and number == 1:
                decode_s[index] *= 2.4
            wait_s[index], replica[index] = waited_s, number
            done_at_s = self._arrival_s[index] + waited_s + prefill_s[index] + decode_s[index]
            heapq.heapreplace(slots, (float(done_at_s), number))
        return wait_s, replica, decode_s

    def _during(self, trouble: Trouble, seconds: Column) -> Column:
        inside = np.zeros(len(seconds), bool)
        for incident in self._incidents:
            if incident.trouble is trouble:
                start_s = (incident.period.start - self._midnight).total_seconds()
                inside |= (seconds >= start_s) & (seconds < start_s + incident.period.length.total_seconds())
        return inside

    def _of(self, attribute: str) -> Column:
        return np.array([getattr(stream, attribute) for stream in STREAMS])[self._stream]

    def _chance(self, probability: float) -> Column:
        return self._rng.random(self._size) < probability

    def _ids(self, kind: pa.DataType) -> pa.Array:
        random_bytes = pa.py_buffer(self._rng.bytes(self._size * kind.byte_width))
        return pa.Array.from_buffers(kind, self._size, [None, random_bytes])


def _us(seconds: Column) -> Column:
    return np.rint(seconds * 1e6).astype(np.int64)
