"""Exact figures."""

from typing import Annotated

from fastapi import APIRouter, Query

from analytics.stats import Stats, read_stats
from core.percentiles import Rank, parse_percentiles
from store.losses import loss_warnings
from tailmark.api.dependencies import Selected, Stitched

router = APIRouter(tags=["stats"])


def split_fields(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


@router.get("/stats")
def stats(
    platform: Stitched,
    selection: Selected,
    by: Annotated[str, Query(description="Fields to group by, with commas between")] = "",
    percentiles: str = "50,95,99",
    rank: Rank = Rank.NEAREST,
) -> Stats:
    """Counts and exact percentiles of the selected requests."""
    behind = platform.stitcher.warnings(selection)
    found = read_stats(platform.store, selection, split_fields(by), parse_percentiles(percentiles), rank)
    found.warnings += behind + loss_warnings(platform.store, selection)
    return found
