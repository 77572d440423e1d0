"""Who is asking, and whose data is theirs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from core.errors import Forbidden
from core.selection import Match, Selection


class TokenRole(StrEnum):
    INGEST = "ingest"
    # Also sends spans.
    GATEWAY = "gateway"
    READ = "read"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    name: str
    role: TokenRole
    # The tenants or teams whose data is the caller's own. Empty means everyone's.
    scope: Match = field(default_factory=dict)

    @property
    def source(self) -> str:
        """Marks the caller's spans, so that they cannot displace or join another's. Outlives a new token."""
        binding = {name: sorted(values) for name, values in self.scope.items()}
        return json.dumps(binding, sort_keys=True) if binding else ""

    def narrow(self, selection: Selection) -> Selection:
        return selection.where(self.scope)

    def owns(self, match: Mapping[str, str | Sequence[str]]) -> bool:
        """Whether everything that a contract's match, or an alert's labels, covers is the caller's own."""
        for name, allowed in self.scope.items():
            values = match.get(name, "")
            if not set([values] if isinstance(values, str) else values) <= set(allowed):
                return False
        return True

    def require(self, role: TokenRole) -> None:
        is_included = (self.role, role) == (TokenRole.GATEWAY, TokenRole.INGEST)
        if self.role not in (role, TokenRole.ADMIN) and not is_included:
            raise Forbidden(f"this needs a token with the role {role}, and {self.name!r} has {self.role}")

    def require_unbound(self) -> None:
        if self.scope:
            raise Forbidden(
                f"this concerns every tenant and team, and the token {self.name!r} is bound to some"
            )


LOCAL_USER = Caller("local", TokenRole.ADMIN)
