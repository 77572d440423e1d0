"""The probing jobs: one for each probe, and one that stores their results.

So neither an endpoint that hangs nor a store that does can delay any other probe.
"""

import logging
from dataclasses import dataclass
from datetime import datetime

from collector.mapping.history import MappingHistory
from collector.probes import backlog
from collector.probes.send import send_probe
from collector.probes.settings import Probe
from core.errors import BadInput
from core.request import BAD_OUTCOMES, Outcome
from core.time import Clock
from store.clickhouse import Store
from store.ledger import Ledger

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Probing:
    store: Store
    ledger: Ledger
    clock: Clock
    mappings: MappingHistory

    def __post_init__(self) -> None:
        self._last_causes: dict[str, str] = {}

    def probe(self, probe: Probe, _now: datetime) -> None:
        result = send_probe(probe, self.clock)
        backlog.keep(self.ledger, result.model_dump_json())
        if result.outcome not in (Outcome.OK, *BAD_OUTCOMES):
            # Such a result counts neither way, so the job fails: this probe watches nothing.
            raise BadInput(f"the endpoint refused it with {result.cause}: check its url, model and api_key")
        if result.cause != self._last_causes.get(probe.name, ""):
            log.warning("Probe %s: %s", probe.name, result.cause or "answering again")
        self._last_causes[probe.name] = result.cause

    def store_results(self, _now: datetime) -> None:
        backlog.move_to_store(self.ledger, self.store, self.mappings)
