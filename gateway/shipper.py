"""Sends the spool to the collector, from a thread of its own. A resend changes nothing there."""

import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from core.api_client import local_connection, remote_connection
from core.gateway_beat import BEAT_PATH, GatewayBeat
from core.request import GATEWAY_SERVICE
from gateway.spool import Spool

log = logging.getLogger(__name__)

_EVERY_S = 0.5
_BEAT_EVERY_S = 5
_TIMEOUT_S = 30
_EXPORT_BYTES = 2**19
# The collector has recorded such an export as lost, and would refuse it again.
_REFUSED_FOR_GOOD = (400, 413, 415)


@dataclass(frozen=True)
class Destination:
    url: str
    token: str | None = field(default=None, repr=False)
    # Whether it is the server that started this gateway, and then its certificate.
    is_local: bool = False
    certificate: str | None = None

    def connect(self, timeout_s: float) -> httpx2.Client:
        client = (
            local_connection(self.url, self.certificate) if self.is_local else remote_connection(self.url)
        )
        client.timeout = timeout_s
        if self.token:
            client.headers["authorization"] = f"Bearer {self.token}"
        return client


class Shipper:
    def __init__(self, spool: Spool, destination: Destination) -> None:
        self._spool = spool
        self._destination = destination
        self._stopping = threading.Event()
        self._trouble: str | None = None
        self._started_s = time.monotonic()
        self._beat_s = -math.inf
        self._thread = threading.Thread(target=self._run, name="shipper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, wait_s: float) -> None:
        """What has not gone by then waits for the next run."""
        self._stopping.set()
        self._thread.join(wait_s)
        self._spool.close()

    def _run(self) -> None:
        with self._destination.connect(_TIMEOUT_S) as client:
            while True:
                is_last = self._stopping.wait(_EVERY_S)
                try:
                    began_s = time.monotonic()
                    trouble = self._ship(client) or self._beat(client, began_s, is_last=is_last)
                except httpx2.HTTPError as error:
                    trouble = f"the collector does not answer ({type(error).__name__})"
                except OSError as error:
                    trouble = f"the spool cannot be used ({error.strerror})"
                self._note(trouble)
                if is_last:
                    return

    def _ship(self, client: httpx2.Client) -> str | None:
        """Sends all that there was when it began. Gives the reason if it could not."""
        spool = self._spool
        spool.adopt()
        spool.sync()
        # The second round is for the file that a backlog kept open.
        for _ in range(2):
            synced_s = time.monotonic()
            for path in spool.seal():
                if trouble := self._send(client, path):
                    return trouble
                spool.remove(path)
                if time.monotonic() - synced_s > _EVERY_S:
                    synced_s = time.monotonic()
                    spool.sync()
                    spool.seal()
        return None

    def _send(self, client: httpx2.Client, path: Path) -> str | None:
        for export in _exports(self._spool.records(path)):
            answer = client.post(
                "/v1/traces", content=export, headers={"content-type": "application/x-protobuf"}
            )
            if answer.status_code in _REFUSED_FOR_GOOD:
                log.error("The collector refused the gateway's spans with status %d", answer.status_code)
            elif not answer.is_success:
                return _refusal(answer)
        return None

    def _beat(self, client: httpx2.Client, complete_s: float, *, is_last: bool) -> str | None:
        """A server sees for itself when its own child dies."""
        now_s = time.monotonic()
        if self._destination.is_local or (now_s - self._beat_s < _BEAT_EVERY_S and not is_last):
            return None
        beat = GatewayBeat(
            run=self._spool.run,
            started_s_ago=now_s - self._started_s,
            complete_s_ago=now_s - complete_s,
            stopped=is_last,
        )
        if not (answer := client.post(BEAT_PATH, json=beat.model_dump())).is_success:
            return _refusal(answer)
        self._beat_s = now_s
        return None

    def _note(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning("The gateway keeps its spans for later, as %s", trouble)
        elif self._trouble and not trouble:
            log.info("The gateway's spans reach the collector again")
        self._trouble = trouble


def _refusal(answer: httpx2.Response) -> str:
    return f"the collector answers {answer.status_code} {answer.reason_phrase}"


def _exports(records: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for record in records:
        batch += record
        if len(batch) >= _EXPORT_BYTES:
            yield _export(bytes(batch))
            batch.clear()
    if batch:
        yield _export(bytes(batch))


def _export(records: bytes) -> bytes:
    export = ExportTraceServiceRequest()
    spans = export.resource_spans.add()
    spans.MergeFromString(records)
    spans.resource.attributes.add(key="service.name").value.string_value = GATEWAY_SERVICE
    return export.SerializeToString()
