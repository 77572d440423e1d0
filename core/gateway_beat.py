"""How a gateway that runs apart from the server says that it is alive."""

from pydantic import BaseModel, Field

BEAT_PATH = "/v1/gateway-beats"
# These two are served by the jobs role alone.
REPORT_PATH = "/v1/gateway-reports"
GUIDANCE_PATH = "/v1/gateway-guidance"


class GatewayBeat(BaseModel):
    """Times are seconds before the beat was sent, so that the two machines' clocks need not agree."""

    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    started_s_ago: float = Field(ge=0, le=10**9)
    # Every request that had ended by then has reached the collector.
    complete_s_ago: float = Field(ge=0, le=10**9)
    stopped: bool = False
