"""The last user text of a request, where that alone may differ from another's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from gateway.cache.keys import digest, fields_digest

# In a longer text, the words that matter hardly move the embedding, and a small model cuts it.
_LONGEST_CHARS = 400
# A longer conversation is not worth reading, as all of it would have to match.
_LONGEST_TURNS_BYTES = 2**18
_TURNS_FIELD = {"/chat/completions": "messages", "/messages": "messages", "/responses": "input"}
# A tool's arguments come from the exact words, and a stored response may hold a tool's turn.
_TOOL_FIELDS = ("tools", "functions", "mcp_servers", "web_search_options", "previous_response_id", "prompt")
_SPEAKERS = ("system", "developer", "user", "assistant")
_TEXT_PARTS = ("text", "input_text", "output_text")


class Question(NamedTuple):
    # Of its owner, and of everything in the request but the text.
    group: bytes
    text: str


def question_in(scope: bytes, path: str, fields: Mapping[str, Raw]) -> Question | None:
    name = _TURNS_FIELD.get(path, "")
    if name not in fields or len(fields[name]) > _LONGEST_TURNS_BYTES:
        return None
    if any(bytes(fields.get(each, b"null")) not in (b"null", b"[]") for each in _TOOL_FIELDS):
        return None
    try:
        turns = msgspec.json.decode(fields[name])
        turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        if not isinstance(turns, list) or not turns or not all(map(_is_talk, turns)):
            return None
        text = _take_text(turns[-1]) if turns[-1]["role"] == "user" else None
        rest = msgspec.json.encode(turns)
    except (ValueError, RecursionError):
        return None
    if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST_CHARS:
        return None
    others = {other: value for other, value in fields.items() if other != name}
    return Question(digest(fields_digest(scope, others), rest), text)


def _is_talk(turn: Any) -> bool:
    """As opposed to a tool's call or result, a picture or a file."""
    if not isinstance(turn, dict) or turn.get("role") not in _SPEAKERS:
        return False
    if turn.get("tool_calls") or turn.get("function_call"):
        return False
    content = turn.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in content)
    return isinstance(content, str)


def _take_text(turn: dict[str, Any]) -> Any:
    if isinstance(turn["content"], str):
        return turn.pop("content")
    return turn["content"][-1].pop("text", None) if turn["content"] else None
