"""Gives the server the gateway's report, and fetches its guidance.

It has a thread of its own, so that no request and no span waits for a slow server.
"""

import logging
import threading
from collections.abc import Callable

import httpx2
from pydantic import ValidationError

from core.gateway_beat import GUIDANCE_PATH, REPORT_PATH
from core.gateway_guidance import Guidance
from gateway.reports import REPORT_EVERY_S, GatewayReport
from gateway.shipper import Destination

log = logging.getLogger(__name__)

# A server listens a moment after it has started its own gateway.
_FIRST_RETRY_S = 0.25
_TIMEOUT_S = 10
_OTHER_VERSION = "the two do not understand each other: run the same version on both"
_REFUSALS = {
    400: _OTHER_VERSION,
    401: "the server does not know its token",
    403: "its token needs the role `gateway`",
    404: "that server has no API: name the one with the jobs role in --jobs-server",
}


class ServerLink:
    def __init__(
        self,
        destination: Destination,
        read_report: Callable[[], GatewayReport],
        advise: Callable[[Guidance], object],
    ) -> None:
        """Both functions are called in the link's thread."""
        self._destination = destination
        self._read_report, self._advise = read_report, advise
        self._stopping = threading.Event()
        self._last_report: GatewayReport | None = None
        self._trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="server link", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, last_report: GatewayReport, wait_s: float) -> None:
        """Tells the server, if it can in that time, so that the silence to come is not taken for a fault."""
        self._last_report = last_report.model_copy(update={"stopped": True})
        self._stopping.set()
        self._thread.join(wait_s)

    def exchange(self, client: httpx2.Client) -> bool:
        """One round. Gives whether it worked."""
        not_sent = _trouble_with(lambda: _send(client, self._read_report()))
        trouble = _trouble_with(lambda: self._fetch(client)) or not_sent
        if trouble and trouble != self._trouble:
            log.warning("The gateway serves on, but gets no guidance or reports no status, as %s", trouble)
        elif self._trouble and not trouble:
            log.info("The gateway is in touch with the server again")
        self._trouble = trouble
        return not trouble

    def _run(self) -> None:
        with self._destination.connect(_TIMEOUT_S) as client:
            wait_s = _FIRST_RETRY_S
            while not self._stopping.wait(wait_s):
                wait_s = REPORT_EVERY_S if self.exchange(client) else min(2 * wait_s, REPORT_EVERY_S)
            if last := self._last_report:
                _trouble_with(lambda: _send(client, last))

    def _fetch(self, client: httpx2.Client) -> None:
        if not self._stopping.is_set():
            self._advise(Guidance.model_validate_json(client.get(GUIDANCE_PATH).raise_for_status().content))


def _send(client: httpx2.Client, report: GatewayReport) -> None:
    headers = {"content-type": "application/json"}
    client.post(REPORT_PATH, content=report.model_dump_json(), headers=headers).raise_for_status()


def _trouble_with(step: Callable[[], None]) -> str | None:
    try:
        step()
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        return _REFUSALS.get(status, f"the server answers {status}")
    except httpx2.HTTPError:
        return "the server does not answer"
    except ValidationError:
        return _OTHER_VERSION
    except (TimeoutError, RuntimeError):
        return "its own event loop does not answer"
    return None
