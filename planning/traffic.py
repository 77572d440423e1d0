"""Recorded requests as columns, in order of arrival. Times are seconds, and NaN where unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from core.request import CACHED_ANSWERS, GATEWAY_SERVICE, Layer, Outcome
from core.selection import Match

Column = NDArray[Any]


@dataclass(frozen=True)
class Served:
    """How each request fared, in the record or in a replay."""

    outcome: Column
    status: Column
    fallback_tier: Column
    queue_wait_s: Column
    ttft_s: Column
    e2e_s: Column
    output_tokens: Column

    @cached_property
    def ok(self) -> Column:
        return self.ended(Outcome.OK)

    def ended(self, *outcomes: Outcome) -> Column:
        return np.isin(self.outcome, [str(outcome) for outcome in outcomes])


class Traffic:
    """`table` has the columns of `core.spans.SPAN_SCHEMA` that `store.workload` reads, and a row or more."""

    def __init__(self, table: pa.Table) -> None:
        ended_us = table["ended_at"].cast(pa.int64()).to_numpy()
        arrived_us = ended_us - table["e2e_us"].fill_null(0).to_numpy()
        # Where each request stood in `table`.
        self.order: Column = np.argsort(arrived_us, kind="stable")
        self.table = table.take(self.order)
        self.ended_us: Column = ended_us[self.order]
        self.arrived_s: Column = (arrived_us[self.order] - arrived_us.min()) / 1e6
        self.deadline_s = self.numbers("deadline_us") / 1e6
        self.input_tokens = self.numbers("input_tokens")
        self.output_tokens = self.numbers("output_tokens")
        self._labels: dict[str, Column] = {}
        self.recorded = Served(
            outcome=self.label("outcome").astype("U16"),
            status=self.label("status"),
            fallback_tier=self.label("fallback_tier"),
            queue_wait_s=self.numbers("queue_wait_us") / 1e6,
            ttft_s=self.numbers("ttft_us") / 1e6,
            e2e_s=self.numbers("e2e_us") / 1e6,
            output_tokens=self.output_tokens,
        )

    def __len__(self) -> int:
        return len(self.arrived_s)

    @property
    def length_s(self) -> float:
        """From the first arrival to the last end."""
        return float((self.arrived_s + np.nan_to_num(self.recorded.e2e_s)).max())

    @cached_property
    def is_gateways(self) -> bool:
        return set(self.label("service")) == {GATEWAY_SERVICE}

    @cached_property
    def needs_replica(self) -> Column:
        return ~self.matching({"cache": CACHED_ANSWERS})

    @cached_property
    def is_cut_off(self) -> Column:
        """Whether each timed out at its deadline, give or take a timer's error."""
        return self.recorded.ended(Outcome.TIMEOUT) & (self.recorded.e2e_s > 0.99 * self.deadline_s)

    def numbers(self, name: str) -> Column:
        return np.asarray(self.table[name].cast(pa.float64(), safe=False).to_numpy())

    def label(self, name: str) -> Column:
        if name not in self._labels:
            self._labels[name] = self._text(name).to_numpy()
        return self._labels[name]

    def matching(self, match: Match) -> Column:
        matches = np.ones(len(self), bool)
        for name, values in match.items():
            listed = pa.array(values, pa.string())
            found = np.array(pc.is_in(self._text(name), listed).to_numpy())
            if name == "layer" and "inner_layers" in self.table.column_names:
                # As in the store: a stitched request matches each layer that saw it.
                inner = self.table["inner_layers"].combine_chunks()
                rows = pc.list_parent_indices(inner).filter(pc.is_in(inner.flatten(), listed)).to_numpy()
                found[rows] |= self.label("layer")[rows] != Layer.PROBE.value
            matches &= found
        return matches

    def groups(self, names: Sequence[str]) -> Column:
        """A number for each request, the same for those that agree in all these labels."""
        numbers: dict[tuple[str, ...], int] = {}
        keys = zip(*(self.label(name) for name in names), strict=True)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def _text(self, name: str) -> pa.ChunkedArray:
        return self.table[name].cast(pa.string()).fill_null("")


def open_at(starts_s: Column, ends_s: Column, instants_s: Column) -> Column:
    """How many of the intervals hold each instant."""
    begun = np.searchsorted(np.sort(starts_s), instants_s, "right")
    return begun - np.searchsorted(np.sort(ends_s), instants_s, "right")
