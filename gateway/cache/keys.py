"""What decides whether two requests may share anything: their owner, and all that they ask."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256

import msgspec
from msgspec import Raw

from gateway.settings import BackendSettings, KeySettings

# They change what a backend answers.
_ANSWER_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")


def digest(*parts: bytes | str | Raw) -> bytes:
    """Each part comes with its length, so that no two lists of parts run together."""
    hashed = sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(len(data).to_bytes(8))
        hashed.update(data)
    return hashed.digest()


def fields_digest(scope: bytes, fields: Mapping[str, Raw]) -> bytes:
    """A caller's `priority` reaches no backend, so it makes no other request."""
    names = sorted(fields.keys() - {"priority"})
    return digest(scope, *names, *(_compact(fields[name]) for name in names))


def _compact(value: Raw) -> bytes | Raw:
    """Clients differ in the spaces that they write. The order of keys stays, as a model sees it."""
    try:
        return msgspec.json.format(value, indent=-1)
    except (ValueError, RecursionError):
        return value


def request_scope(owner: bytes, path: str, headers: Mapping[str, str], query: str) -> bytes:
    return digest(owner, path, query, *(headers.get(name, "") for name in _ANSWER_HEADERS))


def is_same_model(one: BackendSettings, other: BackendSettings) -> bool:
    """Whether what the one said still stands for the other, which a reload may have put in its place."""
    return one is other or all(
        getattr(one, name) == getattr(other, name) for name in ("name", "url", "model", "api_key")
    )


class Owners:
    """Keys that state one tenant are one owner. Any other key is its own, whatever tenant it claims."""

    def __init__(self, keys: Sequence[KeySettings]) -> None:
        secrets = defaultdict(list)
        for key in keys:
            secrets[key.tenant].append(key.key.get_secret_value())
        # Made of the secrets, so that a change of keys leaves the earlier answers out of reach.
        of_tenant = {tenant: digest(*sorted(each)) for tenant, each in secrets.items()}
        self._by_key_name = {
            key.name: digest("tenant", of_tenant[key.tenant])
            if key.tenant
            else digest("key", key.key.get_secret_value())
            for key in keys
        }

    def of(self, key_name: str, tenant: str) -> bytes:
        """With no keys, the name is empty."""
        return digest(self._by_key_name[key_name] if key_name else "", tenant)
