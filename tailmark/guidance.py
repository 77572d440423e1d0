"""Gathers what a gateway is told about the contracts and the backends."""

from core.gateway_guidance import Guidance
from tailmark.platform import Platform


def guidance_for_gateways(platform: Platform) -> Guidance:
    return Guidance()
