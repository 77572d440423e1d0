"""The pieces that queries over requests share. Values reach SQL only through `Params`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from core.fields import FLAGS
from core.percentiles import Rank
from core.request import BAD_OUTCOMES, CACHE_HITS, GATEWAY_SERVICE, UNSERVED_OUTCOMES, Layer, Measure
from core.selection import Match, Selection, check_label
from core.time import epoch_us


def _literals(words: Iterable[str]) -> str:
    return ", ".join(f"'{word}'" for word in words)


IS_OK = "outcome = 'ok'"
IS_BAD = f"outcome IN ({_literals(BAD_OUTCOMES)})"
IS_UNSERVED = f"outcome IN ({_literals(UNSERVED_OUTCOMES)})"
IS_CACHE_HIT = f"cache IN ({_literals(CACHE_HITS)})"
HAS_DEADLINE = "(deadline_us IS NOT NULL AND outcome NOT IN ('client_error', 'throttled', 'unknown'))"
IS_ON_TIME = f"({IS_OK} AND ifNull(e2e_us <= deadline_us, 0))"
IS_LATE = f"({IS_OK} AND ifNull(e2e_us > deadline_us, 0))"
# Of a request that lists no attempts: the gateway refused it or answered it, so it was not its own attempt.
REACHED_NO_BACKEND = f"(service = '{GATEWAY_SERVICE}' AND replica = '')"
IS_UNKNOWN = "outcome = 'unknown'"
# A stream that was given up with no token. Its first token would have come after its end.
IS_ABANDONED = "(outcome IN ('cancelled', 'timeout') AND ifNull(streamed AND output_tokens = 0, 0))"
# Those from the first token on. Reasoning that is not streamed comes before it.
TIMED_TOKENS = "(output_tokens - if(reasoning_streamed, 0, ifNull(reasoning_tokens, 0)))"
HAS_TPS = f"ifNull({TIMED_TOKENS} >= 2 AND e2e_us > ttft_us AND NOT ifNull(several_choices, false), 0)"
IS_METERED = f"({IS_OK} AND input_tokens IS NOT NULL)"
KNOWS_CACHE = "cache != ''"
# Null where the request lacks the value. Durations are in microseconds.
MEASURES = {
    Measure.TTFT: "ttft_us",
    Measure.QUEUE_WAIT: "queue_wait_us",
    Measure.E2E: "e2e_us",
    Measure.TPS: f"if({HAS_TPS}, ({TIMED_TOKENS} - 1) * 1e6 / (e2e_us - ttft_us), NULL)",
    Measure.STALL: "longest_stall_us",
}
# quantilesExact takes the value after rank floor(q * n), which is one too high whenever q * n is whole.
# A level this much lower gives the nearest rank.
NEAREST_RANK_NUDGE = Decimal("1e-15")


class Params:
    """Collects a query's values. Each method gives the placeholder to put in the SQL."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def bind(self, value: object, kind: str) -> str:
        name = f"p{len(self.values)}"
        self.values[name] = value
        return f"{{{name}:{kind}}}"

    def text(self, value: str) -> str:
        return self.bind(str(value), "String")

    def texts(self, values: Iterable[str]) -> str:
        return self.bind([str(value) for value in values], "Array(String)")

    def integer(self, value: int) -> str:
        return self.bind(value, "Int64")

    def integers(self, values: Iterable[int]) -> str:
        listed = list(values)
        pieces = [self.bind(piece, "Array(Int64)") for piece in _pieces(listed)]
        return pieces[0] if len(pieces) == 1 else f"arrayConcat({', '.join(pieces)})"

    def keys(self, values: Iterable[int]) -> str:
        """Any number of unsigned integers, such as hashes."""
        # As text, which both the driver and ClickHouse read several times faster than an array.
        pieces = [self.text(str(piece)) for piece in _pieces(list(values))]
        return f"(SELECT arrayJoin(CAST(arrayJoin([{', '.join(pieces)}]) AS Array(UInt64))))"

    def number(self, value: float) -> str:
        return self.bind(value, "Float64")

    def instant(self, value: datetime) -> str:
        return f"fromUnixTimestamp64Micro({self.integer(epoch_us(value))}, 'UTC')"


def _pieces(numbers: list[int]) -> list[list[int]]:
    """A server takes at most 128 KB in one parameter."""
    return [numbers[at : at + 5000] for at in range(0, len(numbers) or 1, 5000)]


def label_sql(name: str) -> str:
    """A label as text, empty when unknown."""
    check_label(name)
    return f"ifNull(toString({name}), '')" if name == "status" or name in FLAGS else name


def percentiles_sql(
    measure: Measure, percentiles: Sequence[Decimal], condition: str = IS_OK, rank: Rank = Rank.NEAREST
) -> str:
    """An aggregate that gives an array of exact percentiles. It gives zeros for no rows: count them too."""
    nudge = NEAREST_RANK_NUDGE if rank is Rank.NEAREST else 0
    levels = ", ".join(f"{Decimal(percentile) / 100 - nudge:f}" for percentile in percentiles)
    function = "quantilesExactIf" if rank is Rank.NEAREST else "quantilesExactInclusiveIf"
    return f"{function}({levels})({MEASURES[measure]}, {condition})"


def match_sql(match: Match, params: Params) -> str:
    conditions = []
    for name, values in match.items():
        # Every row has a layer, and testing for all of them would add a tenth to a scan.
        if name == "layer" and set(values) >= set(Layer):
            continue
        listed = params.texts(values)
        condition = f"{label_sql(name)} IN {listed}"
        if name == "layer":
            # A stitched request matches each layer that saw it, but a probe is never traffic.
            condition = f"({condition} OR (layer != 'probe' AND hasAny(inner_layers, {listed})))"
        conditions.append(condition)
    return f"({' AND '.join(conditions) or '1'})"


def range_sql(selection: Selection, params: Params, column: str = "ended_at") -> str:
    conditions = []
    if selection.start:
        conditions.append(f"{column} >= {params.instant(selection.start)}")
    if selection.end:
        conditions.append(f"{column} < {params.instant(selection.end)}")
    return f"({' AND '.join(conditions) or '1'})"


def labels_sql(selection: Selection, params: Params) -> str:
    conditions = [match_sql(match, params) for match in selection.matches]
    if not any("layer" in match for match in selection.matches):
        conditions.append("layer != 'probe'")
    return f"({' AND '.join(conditions)})"
