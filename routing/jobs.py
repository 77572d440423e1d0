"""What the dispatcher keeps about a request and about a server. Each driver adds its own fields."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, nan
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from core.request import Outcome
from routing.hedging import FirstTokenTail
from routing.limits import Charge, RateLimit
from routing.router import Router
from routing.view import UNMEASURED, Backend, Place, Speed, Ticket

if TYPE_CHECKING:
    from routing.station import Station


@dataclass(slots=True, eq=False)
class RoutedJob:
    """One request, from its arrival until it has an outcome."""

    ticket: Ticket
    router: Router
    place: Place = field(init=False)
    # Two while it is hedged. None while it waits to be tried again.
    attempts: list["JobAttempt[Any, Any]"] = field(default_factory=list)
    has_first_token: bool = False
    # How often its server was taken away in mid-answer.
    interruptions: int = 0
    outcome: Outcome | None = None
    # Multiplies every prediction about it.
    forecast_error: float = 1.0
    # From its arrival to its last token, as first predicted. None if nothing was known of its backend.
    predicted_s: float | None = None
    streams: bool = True
    may_be_hedged: bool = False
    # The backend whose cache has so many tokens of its prompt.
    holder: Backend | None = None
    held_tokens: int = 0
    # The names of the backends in whose queues it has waited too long.
    left_behind: tuple[str, ...] = ()
    # It stays where it is, whatever is predicted.
    is_settled: bool = False
    # It was let in against the forecast, to test that.
    is_trial: bool = False
    # It was rejected as it could not have finished by its deadline.
    is_out_of_time: bool = False


class ModelServer:
    """One replica or provider. Several stations may feed it, and they all count its slots."""

    def __init__(self, slots: int, speed: Speed = UNMEASURED) -> None:
        self.slots = slots
        self.speed = speed
        # From then its speed is in doubt, if it has had no request. Never, for one whose speed is given.
        self.recheck_s = inf
        self.first_tokens = FirstTokenTail()
        self.active = 0
        # Those of the active that are not favoured.
        self.others_active = 0
        self.active_work_s = 0.0
        self.quota: RateLimit | None = None
        self.stations: list[Station[Any, Any]] = []

    def load(self) -> Any:
        """Of a station's servers that could take a request, the one with the lowest does."""
        return self.active


AnyJob = TypeVar("AnyJob", bound=RoutedJob)
AnyServer = TypeVar("AnyServer", bound=ModelServer)


@dataclass(slots=True, eq=False)
class JobAttempt(Generic[AnyJob, AnyServer]):
    """One stay of a job at a station: waiting, then in a slot until it ends or is stopped."""

    job: AnyJob
    station: "Station[AnyJob, AnyServer]"
    # The slot time that is predicted for it, and the part of that before its first token.
    work_s: float = 0.0
    prefill_s: float = 0.0
    # After this its policy moves it, if it still waits.
    start_by_s: float = inf
    # None while it waits.
    server: AnyServer | None = None
    started_s: float = nan
    # The others on its server then.
    neighbours: int = 0
    over: bool = False
    charge: Charge | None = None
    cancel_timers: list[Callable[[], object]] = field(default_factory=list)
