"""Asks the server for guidance, from a thread of its own, so that no request and no span waits for it."""

import logging
import threading
from collections.abc import Callable

import httpx2
from pydantic import ValidationError

from core.gateway_beat import GUIDANCE_PATH
from core.gateway_guidance import Guidance
from gateway.shipper import Destination

log = logging.getLogger(__name__)

_EVERY_S = 5.0
# A server listens a moment after it has started its own gateway.
_FIRST_RETRY_S = 0.25
_TIMEOUT_S = 10
_REFUSALS = {
    401: "the server does not know its token",
    403: "its token needs the role `gateway`",
    404: "that server has no API: name the one with the jobs role in --jobs-server",
}


class ServerLink:
    def __init__(self, destination: Destination, advise: Callable[[Guidance], object]) -> None:
        """`advise` is called in the link's thread."""
        self._destination = destination
        self._advise = advise
        self._stopping = threading.Event()
        self._trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="server link", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Does not wait for a slow server."""
        self._stopping.set()

    def exchange(self, client: httpx2.Client) -> bool:
        """One round. Gives whether it worked."""
        trouble = None
        try:
            guidance = Guidance.model_validate_json(client.get(GUIDANCE_PATH).raise_for_status().content)
            if not self._stopping.is_set():
                self._advise(guidance)
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            trouble = _REFUSALS.get(status, f"the server answers {status}")
        except httpx2.HTTPError:
            trouble = "the server does not answer"
        except ValidationError:
            trouble = "the server's answer cannot be read: run the same version on both"
        self._note(trouble)
        return not trouble

    def _run(self) -> None:
        with self._destination.connect(_TIMEOUT_S) as client:
            wait_s = _FIRST_RETRY_S
            while not self._stopping.wait(wait_s):
                wait_s = _EVERY_S if self.exchange(client) else min(2 * wait_s, _EVERY_S)

    def _note(self, trouble: str | None) -> None:
        if self._stopping.is_set():
            return
        if trouble and trouble != self._trouble:
            log.warning("The gateway serves without word of contracts and engines, as %s", trouble)
        elif self._trouble and not trouble:
            log.info("The gateway hears from the server again")
        self._trouble = trouble
