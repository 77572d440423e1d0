"""Suggests `slots` for the gateway's backends, from how many answers each wrote at once."""

from collections.abc import Iterator, Mapping

from collector.doctor.report import Finding, Level
from core.request import GATEWAY_SERVICE
from core.selection import Selection
from store.clickhouse import Store
from store.sql import Params

_LATEST_REQUESTS = 50_000
# It had this many times more requests in hand than it ever answered at once, so it made them wait.
_CROWDED = 1.5
# Only a stream shows when a backend began to answer, so it may have been writing any others too.
_UNSEEN_SHARE = 0.1
_OWN_LIMIT = "its own limit, such as vLLM's `max_num_seqs`"


def examine_slots(store: Store, selection: Selection, slots: Mapping[str, int | None]) -> Iterator[Finding]:
    """`slots` are the configured ones, by backend."""
    params = Params()
    own = selection.where({"service": (GATEWAY_SERVICE,), "outcome": ("ok",)})
    # A little inside each answer, as its edges take in time outside the slot.
    rows = store.rows(
        f"""SELECT replica,
            maxIntersections(sent_us, end_us) AS in_hand,
            maxIntersectionsIf(sent_us, end_us, ttft_us IS NULL) AS unseen,
            maxIntersectionsIf(end_us - 9 * tenth_us, end_us - tenth_us, tenth_us > 0) AS writing
        FROM (
            SELECT replica, toUnixTimestamp64Micro(ended_at) AS end_us, ttft_us,
                end_us - ifNull(e2e_us, 0) + ifNull(queue_wait_us, 0) AS sent_us,
                intDiv(ifNull(e2e_us - ttft_us, 0), 10) AS tenth_us
            FROM {store.requests(own, params)} AND replica != ''
            ORDER BY ended_at DESC LIMIT {_LATEST_REQUESTS}
        ) GROUP BY replica ORDER BY replica LIMIT 1000""",
        params,
    )
    for row in rows:
        name, in_hand, writing = row["replica"], row["in_hand"], row["writing"]
        about, configured = f"gateway backend {name}", slots.get(name)
        is_crowded = (
            row["unseen"] <= max(1, _UNSEEN_SHARE * writing)
            and writing
            and in_hand >= max(_CROWDED * writing, writing + 2)
        )
        if is_crowded and not (configured and configured <= writing):
            message = (
                f"It held up to {in_hand:,} requests but never answered more than {writing:,} at once, "
                "so they waited in its own queue, where the gateway cannot put urgent ones first."
            )
            fix = f"Give it `slots: {writing}`."
            yield Finding(level=Level.WARNING, code="slots_unknown", about=about, message=message, fix=fix)
        elif name in slots and not configured:
            message = (
                f"It has no slots, so any number may reach it at once. It had up to {in_hand:,} in hand."
            )
            fix = f"Set its `slots` to {_OWN_LIMIT}. Or overload it with streams, and ask again."
            yield Finding(level=Level.INFO, code="slots_unknown", about=about, message=message, fix=fix)
