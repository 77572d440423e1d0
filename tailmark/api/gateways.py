"""What gateways ask of the server."""

from fastapi import APIRouter

from core.gateway_beat import GUIDANCE_PATH
from core.gateway_guidance import Guidance
from tailmark.api.dependencies import Gateway, Running
from tailmark.guidance import guidance_for_gateways

# Between two of Tailmark's own processes, and so no part of the API that stays stable.
link_router = APIRouter(include_in_schema=False)


@link_router.get(GUIDANCE_PATH)
def guidance(platform: Running, _: Gateway) -> Guidance:
    return guidance_for_gateways(platform)
