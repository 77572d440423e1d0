"""Who may do what: tokens, their roles, and the tenants or teams they are bound to."""

from hmac import compare_digest
from typing import Self

from pydantic import Field, SecretStr, model_validator

from core.caller import Caller, TokenRole
from core.errors import BadInput
from core.selection import Match
from core.settings import ConfigPath, Settings


class Token(Settings):
    name: str = Field(min_length=1)
    token: SecretStr = Field(min_length=16)
    role: TokenRole
    match: Match = Field(default_factory=dict)

    @model_validator(mode="after")
    def _bound_to_owners(self) -> Self:
        if set(self.match) - {"tenant", "team"} or any("" in values for values in self.match.values()):
            raise BadInput("a token can be bound only to named tenants or teams, such as {tenant: acme}")
        if self.match and self.role is TokenRole.GATEWAY:
            raise BadInput("a gateway token is told about every tenant, so it cannot be bound: use ingest")
        return self


class Tls(Settings):
    certificate: ConfigPath
    key: ConfigPath


class AccessSettings(Settings):
    tokens: tuple[Token, ...] = ()
    # Serve an address other than loopback to anyone, as behind a proxy that does its own checks.
    allow_anonymous: bool = False
    tls: Tls | None = None

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len({entry.token.get_secret_value() for entry in self.tokens}) < len(self.tokens):
            raise BadInput("two entries have the same token")
        return self

    def identify(self, secret: str) -> Caller | None:
        for entry in self.tokens:
            if compare_digest(entry.token.get_secret_value().encode(), secret.encode()):
                return Caller(entry.name, entry.role, entry.match)
        return None
