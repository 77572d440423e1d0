"""The gateways as they are now, and what they ask of the server."""

from fastapi import APIRouter

from core.gateway_beat import GUIDANCE_PATH, REPORT_PATH
from core.gateway_guidance import Guidance
from gateway.overview import GatewayOverview, overview_of
from gateway.reports import GatewayReport
from gateway.scaler import Scaling
from tailmark.api.chart_frame import Filters
from tailmark.api.dependencies import Gateway, Reader, Running
from tailmark.guidance import guidance_for_gateways

router = APIRouter(tags=["gateways"])
# Between two of Tailmark's own processes, and so no part of the API that stays stable.
link_router = APIRouter(include_in_schema=False)


@router.get("/gateways")
def gateways(platform: Running, caller: Reader, filters: Filters) -> GatewayOverview:
    """Each gateway's queues and backends, now. `where` narrows them by endpoint, priority or replica."""
    caller.require_unbound()
    return overview_of(platform.gateways.roll_call(), filters)


@router.get("/scaling")
def scaling(platform: Running, caller: Reader) -> Scaling:
    """How many replicas each route should have, for an autoscaler. The number is never null."""
    caller.require_unbound()
    return platform.scaler.decide()


@link_router.get(GUIDANCE_PATH)
def guidance(platform: Running, _: Gateway) -> Guidance:
    return guidance_for_gateways(platform.budgets, platform.backends, platform.clock())


@link_router.post(REPORT_PATH, status_code=204)
def hear(platform: Running, _: Gateway, report: GatewayReport) -> None:
    platform.gateways.hear(report)
    platform.scaler.decide()
