"""The `gateway` section of the configuration."""

from collections import Counter
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from core.errors import BadInput
from core.priorities import rank
from core.request import MAX_LABEL_CHARS, UNSET_PRIORITY, normalise_priority
from core.selection import Match, suggestion
from core.settings import Duration, PositiveDuration, SecretUrl, Settings
from gateway.cache.settings import CacheSettings
from gateway.scaling_settings import ScalingSettings
from routing.policy import Policy, Tuning

MB = 2**20
# The name of a route that takes every model that no other route has.
ANY_MODEL = "*"
# What a caller's headers may say, where its key does not.
CALLER_LABELS = ("tenant", "team", "feature", "request_class")
# All that is known of a request before a backend is chosen.
KNOWN_LABELS = ("endpoint", "priority", *CALLER_LABELS)
_API_PATHS = ("/chat/completions", "/completions", "/embeddings", "/responses", "/messages")


def _fits_a_header(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise BadInput("may hold only printable ASCII characters")
    return text


def _check_labels(*names: str) -> None:
    for name in names:
        if name not in KNOWN_LABELS:
            raise BadInput(f"the gateway cannot choose by {name}; {suggestion(name, KNOWN_LABELS)}")


Name = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_CHARS)]
Secret = Annotated[
    SecretStr, AfterValidator(lambda secret: SecretStr(_fits_a_header(secret.get_secret_value().strip())))
]
Limit = Annotated[int | None, Field(ge=1, le=10**12)]
ApiFamily = Literal["openai", "anthropic"]


class BackendKind(StrEnum):
    OPENAI = "openai"
    VLLM = "vllm"
    SGLANG = "sglang"
    ANTHROPIC = "anthropic"


_SPOKEN: dict[BackendKind, tuple[ApiFamily, ...]] = {
    BackendKind.OPENAI: ("openai",),
    BackendKind.VLLM: ("openai", "anthropic"),
    BackendKind.SGLANG: ("openai", "anthropic"),
    BackendKind.ANTHROPIC: ("anthropic",),
}


class BackendSettings(Settings):
    name: Annotated[Name, AfterValidator(_fits_a_header)]
    url: SecretUrl
    # Default: the one that the caller asked for.
    model: Name | None = None
    kind: BackendKind = BackendKind.OPENAI
    # Default: what its kind speaks.
    speaks: tuple[ApiFamily, ...] = ()
    api_key: Secret | None = None
    # How many requests it serves at once. Without it, none waits in the gateway.
    slots: int | None = Field(None, ge=1, le=1_000_000)
    pool: Name | None = None
    # The only requests that may use it.
    match: Match = Field(default_factory=dict)
    requests_per_minute: Limit = None
    tokens_per_minute: Limit = None
    connect_timeout: PositiveDuration = timedelta(seconds=5)
    # False for a server that refuses `stream_options`.
    include_usage: bool = True

    @property
    def protocols(self) -> tuple[ApiFamily, ...]:
        return self.speaks or _SPOKEN[self.kind]

    @field_validator("url")
    @classmethod
    def _url_is_a_base(cls, url: SecretStr) -> SecretStr:
        path = urlsplit(url.get_secret_value()).path.rstrip("/")
        if ending := next((each for each in _API_PATHS if path.endswith(each)), None):
            raise BadInput(f"must be the API's base, to which the gateway adds the path: remove {ending}")
        return url

    @field_validator("match")
    @classmethod
    def _match_is_known_in_time(cls, match: Match) -> Match:
        _check_labels(*match)
        return match


class RouteSettings(Settings):
    name: Name
    tiers: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = Field(min_length=1, max_length=10)
    policy: str = "aging+fair+shared-queue+headroom"
    tuning: Tuning = Tuning()
    max_queue: int = Field(1000, ge=0, le=1_000_000)
    queue_timeout: PositiveDuration = timedelta(minutes=5)
    first_token_timeout: PositiveDuration = timedelta(minutes=2)
    stall_timeout: PositiveDuration = timedelta(minutes=2)
    total_timeout: PositiveDuration = timedelta(minutes=30)
    # For a request that has none from its header or its key.
    deadline: PositiveDuration | None = None
    # A request with a shorter deadline is refused as the caller's mistake.
    min_deadline: Duration = timedelta(milliseconds=100)
    max_attempts: int = Field(3, ge=1, le=10)
    cache: CacheSettings = CacheSettings()
    scaling: ScalingSettings = ScalingSettings()

    @field_validator("tiers", mode="before")
    @classmethod
    def _tiers_are_lists(cls, tiers: Any) -> Any:
        if not isinstance(tiers, list | tuple) or not all(isinstance(tier, list | tuple) for tier in tiers):
            raise BadInput(
                "must be a list of lists: [[a, b]] shares the load, and [[a], [b]] falls back to b"
            )
        return tiers

    @field_validator("policy")
    @classmethod
    def _policy_runs_live(cls, text: str) -> str:
        policy = Policy().changed(text)
        if policy.replay_only:
            raise BadInput(
                f"the gateway cannot run {' or '.join(policy.replay_only)}, which only `plan routing` replays"
            )
        return policy.name

    @field_validator("tuning")
    @classmethod
    def _tuning_is_known_in_time(cls, tuning: Tuning) -> Tuning:
        _check_labels(tuning.user, *tuning.urgent)
        return tuning


class KeySettings(Settings):
    name: Name
    key: Secret
    tenant: Name | None = None
    team: Name | None = None
    feature: Name | None = None
    request_class: Name | None = None
    priority: Annotated[Name, AfterValidator(normalise_priority)] = UNSET_PRIORITY
    requests_per_minute: Limit = None
    tokens_per_minute: Limit = None
    max_concurrent: Limit = None
    # For a request whose header gives none.
    deadline: PositiveDuration | None = None

    @field_validator("key")
    @classmethod
    def _is_not_empty(cls, key: SecretStr) -> SecretStr:
        if not key.get_secret_value():
            raise BadInput("is empty")
        return key


class GatewaySettings(Settings):
    backends: tuple[BackendSettings, ...] = Field((), max_length=1000)
    routes: tuple[RouteSettings, ...] = Field((), max_length=1000)
    keys: tuple[KeySettings, ...] = ()
    max_body_mb: int = Field(32, ge=1, le=1024)
    # For the bodies of all requests that have no answer yet.
    max_waiting_mb: int = Field(512, ge=1)
    # For the spans that the collector has not taken yet.
    max_spool_mb: int = Field(1024, ge=1)
    drain_timeout: Duration = timedelta(seconds=25)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        for what, entries in (("backends", self.backends), ("routes", self.routes), ("keys", self.keys)):
            for name, count in Counter(entry.name for entry in entries).items():
                if count > 1:
                    raise BadInput(f"two {what} are named {name!r}")
        if len({entry.key.get_secret_value() for entry in self.keys}) < len(self.keys):
            raise BadInput("two entries have the same key")
        if self.backends and not self.routes:
            raise BadInput("no route leads to the backends: add one, such as {name: chat, tiers: [[NAME]]}")
        known = [backend.name for backend in self.backends]
        for route in self.routes:
            for name, count in Counter(name for tier in route.tiers for name in tier).items():
                if name not in known:
                    raise BadInput(f"route {route.name!r} has no backend {name!r}; {suggestion(name, known)}")
                if count > 1:
                    raise BadInput(f"route {route.name!r} lists {name!r} twice")
            if (semantic := route.cache.semantic) and semantic.backend and semantic.backend not in known:
                hint = suggestion(semantic.backend, known)
                raise BadInput(
                    f"route {route.name!r} has no backend {semantic.backend!r} to embed with; {hint}"
                )
        return self

    @property
    def top_priority(self) -> str:
        return min((key.priority for key in self.keys), key=rank, default=UNSET_PRIORITY)

    def in_front_of(self, url: str, slots: int | None, api_key: str | None) -> Self:
        """With one backend, which takes every model and every API."""
        written = {"url": url, "slots": slots, "api_key": api_key, "speaks": ("openai", "anthropic")}
        backend = BackendSettings.model_validate({"name": "any", **written})
        address = urlsplit(backend.url.get_secret_value()).netloc.rpartition("@")[2]
        backend = backend.model_copy(update={"name": quote(address, ":[]")[:MAX_LABEL_CHARS]})
        route = RouteSettings(name=ANY_MODEL, tiers=((backend.name,),))
        return self.model_copy(update={"backends": (backend,), "routes": (route,)})
