"""Named system prompts and tools. Each is serialised once and put first, to keep the prefix stable."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Raw

from gateway.apis import Refused
from gateway.bodies import RequestBody
from gateway.cache.settings import TemplateSettings

TEMPLATE_HEADER = "x-tailmark-template"

_CHAT, _RESPONSES, _MESSAGES = "/chat/completions", "/responses", "/messages"
_encode = msgspec.json.encode


class _SystemMessage(msgspec.Struct, forbid_unknown_fields=True):
    role: str
    content: str


class Template:
    def __init__(self, settings: TemplateSettings) -> None:
        self._system = _encode(settings.system) if settings.system else b""
        self._tools: dict[str, list[bytes]] = {_CHAT: [], _RESPONSES: [], _MESSAGES: []}
        for tool in settings.tools:
            named = {"name": tool.name, "description": tool.description}
            function = named | {"parameters": tool.parameters}
            self._tools[_CHAT].append(_encode({"type": "function", "function": function}))
            # Only this API is strict unless it is told otherwise.
            self._tools[_RESPONSES].append(_encode({"type": "function", **function, "strict": False}))
            self._tools[_MESSAGES].append(_encode(named | {"input_schema": tool.parameters}))

    def apply(self, path: str, body: RequestBody) -> None:
        if path not in self._tools:
            raise Refused(400, "template_not_served", f"/v1{path} has no system prompt or tools")
        fields, changed = body.fields, {}
        if self._tools[path]:
            changed["tools"] = _list(*self._tools[path], *_items(fields, "tools"))
        if self._system and path == _CHAT:
            changed["messages"] = self._messages(_items(fields, "messages"))
        elif self._system and path == _RESPONSES:
            changed["instructions"] = self._before(_text(fields, "instructions"))
        elif self._system:
            changed["system"] = self._blocks(fields)
        body.replace(changed)

    def _before(self, text: str) -> bytes:
        return self._system[:-1] + _encode(f"\n\n{text}")[1:] if text else self._system

    def _messages(self, messages: list[Raw]) -> bytes:
        """Some models take only one system message, so the caller's joins the template's."""
        own = ""
        with suppress(IndexError, ValueError, RecursionError):
            first = msgspec.json.decode(messages[0], type=_SystemMessage)
            if first.role == "system":
                own, messages = first.content, messages[1:]
        return _list(b'{"role":"system","content":%b}' % self._before(own), *messages)

    def _blocks(self, fields: Mapping[str, Raw]) -> bytes:
        """Anthropic caches only up to a marker, and allows few. So a caller's own markers are left alone."""
        is_marked = any(b'"cache_control"' in bytes(each) for each in fields.values())
        marker = b"" if is_marked or "cache_control" in fields else b',"cache_control":{"type":"ephemeral"}'
        first = b'{"type":"text","text":%b%b}' % (self._system, marker)
        if not bytes(fields.get("system", b"")).startswith(b'"'):
            return _list(first, *_items(fields, "system"))
        own = _text(fields, "system")
        return _list(first, _encode({"type": "text", "text": own})) if own else _list(first)


def _list(*items: bytes | Raw) -> bytes:
    return b"[%b]" % b",".join(items)


def _items(fields: Mapping[str, Raw], name: str) -> list[Raw]:
    try:
        items: list[Raw] | None = msgspec.json.decode(fields.get(name, b"null"), type=list[Raw] | None)
    except (ValueError, RecursionError):
        raise Refused(400, "invalid_body", f"with a template, {name} must be a list") from None
    return items or []


def _text(fields: Mapping[str, Raw], name: str) -> str:
    try:
        text: str | None = msgspec.json.decode(fields.get(name, b"null"), type=str | None)
    except ValueError:
        raise Refused(400, "invalid_body", f"with a template, {name} must be text") from None
    return text or ""
