"""Figures for charts. Counts are exact; an answer's `exact` says whether its percentiles are."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel

from analytics import comparisons
from analytics.chart_plan import Question
from analytics.charts import read_chart, read_heatmap, read_imbalance
from analytics.extra_work import ExtraWork, read_extra_work
from analytics.facts import ATTEMPTS, HOPS
from analytics.figures import HOP, PROMPT_SIZE, Chart, Heatmap, Imbalances
from analytics.predictions import Predictions, read_predictions
from analytics.savings import note_time_saved
from analytics.starvation import MIN_INTERVAL, Starvation, find_starved
from core.errors import BadInput
from core.request import Measure
from core.selection import Selection, check_label, suggestion
from store.coverage import expired_before
from store.losses import loss_warnings
from tailmark.api import chart_frame
from tailmark.api.chart_frame import with_chart_range
from tailmark.api.dependencies import Fresh, Reader, Running, Selected
from tailmark.api.stats import split_fields
from tailmark.platform import Platform

router = APIRouter(prefix="/charts", tags=["charts"])
router.include_router(chart_frame.router)

MAX_FIELDS = 3
MAX_GROUPS = 100
By = Annotated[str, Query(description="Fields to group by, with commas between; also `prompt_size`")]
Groups = Annotated[int, Query(ge=1, le=MAX_GROUPS, description="The rest are summed up as one more")]


@dataclass(frozen=True)
class Charting:
    platform: Platform
    selection: Selection
    # None when the roll-ups cannot be trusted, and every figure must come from the requests.
    exact_up_to: int | None

    def read(self, question: Question) -> Chart:
        chart = read_chart(self.platform.store, question, self.exact_up_to)
        chart.warnings += self.platform.stitcher.warnings(question.selection)
        chart.warnings += loss_warnings(self.platform.store, question.selection)
        return chart


def _charting(platform: Fresh, selection: Selected) -> Charting:
    bounded = with_chart_range(selection, platform)
    current = platform.rollups.are_current()
    return Charting(platform, bounded, platform.config.dashboard.exact_up_to if current else None)


Charted = Annotated[Charting, Depends(_charting)]


def _fields(by: str) -> list[str]:
    fields = [name if name == PROMPT_SIZE else check_label(name) for name in split_fields(by)]
    if len(fields) > MAX_FIELDS:
        raise BadInput(f"a chart can be grouped by at most {MAX_FIELDS} fields")
    return fields


def _measures(text: str) -> list[str]:
    names = split_fields(text)
    for name in names:
        if name not in tuple(Measure):
            raise BadInput(f"{name!r} is not a measure; {suggestion(name, map(str, Measure))}")
    return names


@router.get("/figures")
def figures(
    charting: Charted,
    by: By = "",
    measures: Annotated[str, Query(description="Those to give percentiles of, with commas between")] = "",
    over_time: bool = False,
    groups: Groups = 8,
    outliers: Annotated[bool, Query(description="Add up to 4 smaller groups that fare much worse")] = False,
    baseline: Annotated[str | None, Query(description="The value whose median TTFT others save on")] = None,
) -> Chart:
    """The total and each group, over the whole range and with `over_time` in each interval of it."""
    fields, measured = _fields(by), _measures(measures)
    if baseline is not None and (len(fields) != 1 or Measure.TTFT not in measured):
        raise BadInput("a baseline needs one field in `by`, and ttft among the measures")
    question = Question(charting.selection, fields, measured, over_time, groups, outliers=outliers)
    chart = charting.read(question)
    if baseline is not None:
        note_time_saved(charting.platform.store, question, chart, baseline)
    return chart


@router.get("/comparison")
def comparison(charting: Charted) -> comparisons.Comparison:
    """Traffic, errors and latency against the equally long period just before."""
    current = Question(charting.selection, measures=[Measure.TTFT, Measure.E2E])
    start = current.period.start - current.period.length
    previous = replace(current, selection=replace(charting.selection, start=start, end=current.period.start))
    return comparisons.compare(charting.read(current), charting.read(previous), start)


@router.get("/heatmap")
def heatmap(charting: Charted, measure: Measure = Measure.TTFT) -> Heatmap:
    """Successful requests by time and by band of a measure."""
    return read_heatmap(charting.platform.store, charting.selection, measure, charting.exact_up_to)


@router.get("/budget")
def budget(charting: Charted) -> comparisons.LatencyBudget:
    """The time that successful requests spent in each hop, against `dashboard.latency_budget`."""
    by_hop = charting.read(Question(charting.selection, [HOP], [HOP], max_groups=20, facet=HOPS))
    return comparisons.latency_budget(by_hop, charting.platform.config.dashboard.latency_budget)


@router.get("/attempts")
def attempts(charting: Charted, groups: Groups = 20) -> Chart:
    """Calls by the model and provider that they went to. Here `requests` counts attempts."""
    by = ["attempt_model", "attempt_provider"]
    return charting.read(Question(charting.selection, by, max_groups=groups, facet=ATTEMPTS))


@router.get("/extra-work")
def extra_work(charting: Charted) -> ExtraWork:
    """Retries, hedges and fallbacks, and what they cost."""
    return read_extra_work(charting.platform.store, charting.selection)


@router.get("/predictions")
def predictions(charting: Charted) -> Predictions:
    """The gateway's predicted times against the actual ones, over time and by replica."""
    return read_predictions(charting.platform.store, charting.selection)


@router.get("/starvation")
def starvation(charting: Charted, by: By = "request_class") -> Starvation:
    """The groups that, in some interval, waited too long or were too often rejected or timed out."""
    settings = charting.platform.config.dashboard
    question = Question(
        charting.selection, _fields(by), [Measure.QUEUE_WAIT], True, MAX_GROUPS, min_step=MIN_INTERVAL
    )
    return find_starved(charting.read(question), settings.starved_wait, settings.starved_percent / 100)


@router.get("/imbalance")
def imbalance(charting: Charted) -> Imbalances:
    """How unevenly output tokens fall on the replicas of each of the 8 busiest models."""
    return read_imbalance(charting.platform.store, charting.selection, charting.exact_up_to)


class Expiry(BaseModel):
    # Null if none has been deleted.
    expired_before: datetime | None


@router.get("/expiry")
def expiry(platform: Running, _: Reader) -> Expiry:
    """The time before which `store.retention` has deleted the requests."""
    return Expiry(expired_before=expired_before(platform.store))
