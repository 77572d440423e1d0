"""A replayed answer gets an id of its own, as spans with one response id are taken for one request."""

import re
import secrets

_SUFFIX = re.compile(r"-tm[0-9a-f]{16}$")


def replay_suffix() -> str:
    return f"-tm{secrets.token_hex(8)}"


def with_id_suffix(content: bytes, answer_id: str, suffix: str) -> bytes:
    """The model's own text cannot look like this, as its quotes are escaped."""
    written = answer_id.encode(errors="replace")
    for name in (b'"id":"', b'"id": "'):
        content = content.replace(b'%b%b"' % (name, written), b'%b%b%b"' % (name, written, suffix.encode()))
    return content


def original_id(answer_id: str) -> str:
    """As its backend knows it."""
    return _SUFFIX.sub("", answer_id)
