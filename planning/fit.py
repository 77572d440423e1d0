"""Completes a fleet's description from recorded requests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from core.errors import BadInput, TooLarge
from core.request import MAX_LABEL_CHARS, PRIMARY_TIERS
from planning.fleet import MAX_POOLS, MAX_REPLICAS, Member, Pool, PoolSettings
from planning.occupancy import Limits, Occupancy
from planning.traffic import Column, Traffic
from routing.view import Speed, mean_speed

_MAX_SPREAD = 1.5


@dataclass(frozen=True)
class Fit:
    pools: list[Pool]
    # The rejected and timed-out requests that more room might have saved.
    crowded_out: Column
    notes: list[str]


@dataclass(frozen=True)
class _Pace:
    speed: Speed
    prefill_spread: float = 0.0
    decode_spread: float = 0.0


def fit_fleet(traffic: Traffic, described: Sequence[PoolSettings] = ()) -> Fit:
    """With nothing described, there is a pool for each set of models that share replicas."""
    pools, notes = [], list[str]()
    crowded_out = np.zeros(len(traffic), bool)
    for settings in described or _recorded_pools(traffic):
        occupancy = Occupancy(traffic, traffic.matching(settings.match))
        limits = occupancy.limits()
        crowded_out |= limits.crowded_out
        fitted = _pool_of_unequals if settings.backends else _pool
        pools.append(fitted(settings, traffic, occupancy, limits, notes))
    if (total := sum(pool.replicas for pool in pools)) > MAX_REPLICAS:
        raise TooLarge(f"the fleet has {total:,} replicas, and a replay takes at most {MAX_REPLICAS}")
    return Fit(pools, crowded_out, notes)


def _pool(
    settings: PoolSettings, traffic: Traffic, occupancy: Occupancy, limits: Limits, notes: list[str]
) -> Pool:
    replicas, slots, scale = _capacity(settings, occupancy, notes)
    pace = _pace(settings, traffic, occupancy, slots, scale)
    fields: dict[str, Any] = {"prefill_spread": pace.prefill_spread, "decode_spread": pace.decode_spread}
    if not settings.tier:
        fields["queue_timeout_s"] = limits.queue_timeout_s
        if limits.max_waiting is not None:
            fields["max_queue"] = limits.max_waiting / (occupancy.replicas() * scale)
    fields |= {name: value for name, value in settings if value is not None and name in Pool.__annotations__}
    if settings.queue_timeout:
        fields["queue_timeout_s"] = settings.queue_timeout.total_seconds()
    fields |= {"replicas": replicas, "slots": slots, "speed": pace.speed}
    return Pool(**fields)


def _pool_of_unequals(
    settings: PoolSettings, traffic: Traffic, occupancy: Occupancy, limits: Limits, notes: list[str]
) -> Pool:
    """A backend that answered nothing is taken to be as quick as the rest."""
    fitted = {}
    for name, slots in settings.backends.items():
        own = Occupancy(traffic, traffic.matching({"replica": (name,)}))
        if not traffic.recorded.ok[own.rows].any():
            notes.append(f"The backend {name!r} answered nothing, so it is given the others' speed.")
            own = occupancy
        single = settings.model_copy(update={"name": name, "replicas": 1, "slots": slots or settings.slots})
        fitted[name] = _pool(single, traffic, own, limits, notes)
    return replace(
        next(iter(fitted.values())),
        name=settings.name,
        replicas=settings.replicas or len(fitted),
        speed=mean_speed([pool.speed for pool in fitted.values()]),
        prefill_spread=fmean(pool.prefill_spread for pool in fitted.values()),
        decode_spread=fmean(pool.decode_spread for pool in fitted.values()),
        members={name: Member(pool.slots, pool.speed) for name, pool in fitted.items()},
    )


def _recorded_pools(traffic: Traffic) -> list[PoolSettings]:
    ok = traffic.recorded.ok
    primary = traffic.matching({"fallback_tier": PRIMARY_TIERS})
    replicas = np.where(primary, traffic.label("replica"), "")
    families: list[tuple[set[str], set[str]]] = []
    for model, replica in sorted(set(zip(traffic.label("model")[ok], replicas[ok], strict=True))):
        models, hosts = {model}, {replica} - {""}
        for family in [each for each in families if model in each[0] or replica in each[1]]:
            families.remove(family)
            models, hosts = models | family[0], hosts | family[1]
        families.append((models, hosts))
        if len(families) > MAX_POOLS:
            raise TooLarge(
                f"these requests ran on more than {MAX_POOLS} fleets: choose with --where model=NAME"
            )
    if not families:
        raise BadInput("no request in the range was answered, so no fleet can be fitted: describe one")
    if len(families) == 1:
        return [PoolSettings(name="fleet")]
    names = [sorted(models) for models, _ in families]
    return [
        PoolSettings(name=", ".join(models)[:MAX_LABEL_CHARS] or "no model", match={"model": tuple(models)})
        for models in sorted(names)
    ]


def _capacity(settings: PoolSettings, occupancy: Occupancy, notes: list[str]) -> tuple[int, int, int]:
    """Replicas, their slots, and how many replicas the record shows as one."""
    name = settings.name
    if not len(occupancy.rows):
        if settings.slots and settings.prefill_tps and settings.decode_tps:
            return settings.replicas or 1, settings.slots, 1
        raise BadInput(
            f"the pool {name!r} has no answered request with a duration to fit from: "
            "give its slots, prefill_tps and decode_tps in a fleet file (--fleet)"
        )
    replicas = settings.replicas or (1 if settings.tier else occupancy.replicas())
    scale = 1 if occupancy.names_replicas else replicas
    if not occupancy.names_replicas and not settings.replicas and not settings.tier:
        notes.append(f"The requests of {name!r} name no replica, so all its capacity counts as one replica.")
    if settings.slots:
        return replicas, settings.slots, scale
    slots, seen_full = occupancy.slots()
    slots = math.ceil(slots / scale)
    if not seen_full:
        notes.append(
            f"No request was seen to queue for a full replica of {name!r}. Its {slots:,} slots are the most "
            "seen in use, and it may have more."
        )
    return replicas, slots, scale


def _pace(settings: PoolSettings, traffic: Traffic, occupancy: Occupancy, slots: int, scale: int) -> _Pace:
    """A speed that is given is taken as it stands, with none of the record's overhead, crowding or spread."""
    fitted = _fit_pace(traffic, occupancy, scale) if len(occupancy.rows) else _Pace(Speed(0, 0, 0))
    overhead_s, prefill_token_s = fitted.speed.overhead_s, fitted.speed.prefill_token_s
    decode_token_s, crowding_s = fitted.speed.decode_token_s, fitted.speed.crowding_s
    if settings.prefill_tps:
        overhead_s, prefill_token_s = 0, 1 / settings.prefill_tps
    if settings.overhead is not None:
        overhead_s = settings.overhead.total_seconds()
    if settings.decode_tps:
        decode_token_s = 1 / settings.decode_tps
        crowding_s = (1 / (settings.decode_tps_full or settings.decode_tps) - decode_token_s) / max(
            1, slots - 1
        )
    return _Pace(
        Speed(overhead_s, prefill_token_s, decode_token_s, crowding_s),
        0 if settings.prefill_tps else fitted.prefill_spread,
        0 if settings.decode_tps else fitted.decode_spread,
    )


def _fit_pace(traffic: Traffic, occupancy: Occupancy, scale: int) -> _Pace:
    rows = occupancy.rows
    uncached = np.nan_to_num(traffic.input_tokens - np.nan_to_num(traffic.numbers("cached_tokens")))[rows]
    uncached = uncached.clip(0)
    steps = np.nan_to_num(traffic.output_tokens[rows] - 1).clip(0)
    others = (occupancy.mean_batch() / scale - 1).clip(0)
    others = np.nan_to_num(others, nan=float(np.nanmedian(others)) if np.isfinite(others).any() else 0)
    service_s = occupancy.ended_s - occupancy.started_s
    prefill_s = (traffic.recorded.ttft_s[rows] - occupancy.waited_s).clip(0, service_s)
    ones, answered = np.ones(len(rows)), traffic.recorded.ok[rows]

    streamed = answered & np.isfinite(prefill_s) & (np.isfinite(traffic.output_tokens[rows]))
    if not streamed.any():
        terms, spread = _regress([ones, uncached, steps, steps * others], service_s, ones * answered)
        return _Pace(Speed(*terms), spread, spread)
    (overhead_s, prefill_token_s), prefill_spread = _regress([ones, uncached], prefill_s, ones * streamed)
    # Weighted by tokens, so that the time for which slots are held adds up to what was recorded.
    step_s = (service_s - prefill_s) / steps.clip(1)
    (decode_token_s, crowding_s), decode_spread = _regress([ones, others], step_s, steps * streamed)
    return _Pace(
        Speed(overhead_s, prefill_token_s, decode_token_s, crowding_s), prefill_spread, decode_spread
    )


def _regress(terms: Sequence[Column], observed: Column, weights: Column) -> tuple[list[float], float]:
    """Least squares with no negative coefficient, and the spread of what it leaves unexplained."""
    used = weights > 0
    design, observed, root = np.column_stack(terms)[used], observed[used], np.sqrt(weights[used])
    coefficients = np.zeros(len(terms))
    kept = list(range(len(terms))) if used.any() else []
    while kept:
        solution = np.linalg.lstsq(design[:, kept] * root[:, None], observed * root)[0]
        if solution.min() >= 0:
            coefficients[kept] = solution
            break
        del kept[int(solution.argmin())]
    predicted = design @ coefficients
    comparable = (predicted > 0) & (observed > 0)
    spread = np.log(observed[comparable] / predicted[comparable]).std() if comparable.any() else 0
    return coefficients.tolist(), round(min(float(spread), _MAX_SPREAD), 3)
