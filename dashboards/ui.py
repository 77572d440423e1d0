"""The pieces that pages are made of. Whatever they are given is shown as text, never as Markdown or HTML."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Literal

import streamlit as st

from core.api_client import ApiError, Json
from dashboards import palette
from dashboards.client import sentence

Tone = Literal["good", "warn", "bad", "plain"]
# Colour is never the only sign.
_SIGNS = {"good": "✓", "warn": "!", "bad": "✕", "plain": "•"}
_COLUMNS_ON_A_PHONE = 3


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Trend:
    text: str
    rising: bool
    tone: Tone


@dataclass(frozen=True)
class Gauge:
    share: float
    text: str
    tone: Tone


Cell = str | Badge | Gauge | Trend | list[Badge]


@dataclass(frozen=True)
class Metric:
    label: str
    value: str
    detail: Cell = ""
    footnote: str = ""


def _html(cell: Cell) -> str:
    if isinstance(cell, list):
        return f'<div class="tm-several">{" ".join(map(_html, cell))}</div>'
    if isinstance(cell, Badge):
        return f'<span class="tm-badge tm-{cell.tone}">{_SIGNS[cell.tone]} {escape(cell.text)}</span>'
    if isinstance(cell, Trend):
        return (
            f'<span class="tm-badge tm-{cell.tone}">{"▲" if cell.rising else "▼"} {escape(cell.text)}</span>'
        )
    if isinstance(cell, Gauge):
        bar = f'<span class="tm-gauge tm-{cell.tone}"><span style="width: {cell.share:.0%}"></span></span>'
        return f"{escape(cell.text)} {bar}"
    return escape(cell)


def title(text: str, subtitle: str = "", notice: str | None = None, shades: Sequence[Json] = ()) -> None:
    """`shades` are those of the page's time charts. One key for all of them keeps their legends short."""
    badge = f'<span class="tm-badge tm-warn">{escape(notice)}</span>' if notice else ""
    key = "".join(
        f'<span class="tm-swatch" style="background: {colour}"></span>{kind}'
        for kind, colour in palette.SHADES.items()
        if any(shade["kind"] == kind for shade in shades)
    )
    st.html(
        f'<div class="tm-title"><h1>{escape(text)}</h1><p class="tm-note">{escape(subtitle)}</p>{badge}'
        f'<span class="tm-note tm-key">{key}</span></div>'
    )


def heading(text: str, explanation: str = "", badge: Badge | None = None) -> None:
    below = f'<p class="tm-note">{escape(explanation)}</p>' if explanation else ""
    st.html(f'<div class="tm-heading"><h3>{escape(text)} {_html(badge or "")}</h3>{below}</div>')


def note(text: str) -> None:
    st.html(f'<p class="tm-note">{escape(text)}</p>')


def notice(text: str, tone: Tone = "plain") -> None:
    st.html(f'<div class="tm-notice tm-{tone}" role="status">{escape(text)}</div>')


def missing(what: str, attribute: str) -> None:
    """Stands in for a chart that no request can fill."""
    st.html(
        f'<div class="tm-missing">None of these requests has {escape(what)}. '
        f"Set <code>{escape(attribute)}</code> on their spans to fill this chart.</div>"
    )


def tiles(entries: Sequence[Metric]) -> None:
    boxes = "".join(
        f'<div class="tm-tile"><div class="tm-label">{escape(tile.label)}</div>'
        f'<div class="tm-value">{escape(tile.value)} {_html(tile.detail)}</div>'
        f'<div class="tm-note">{escape(tile.footnote)}</div></div>'
        for tile in entries
    )
    st.html(f'<div class="tm-tiles">{boxes}</div>')


def table(rows: Sequence[Mapping[str, Cell]], *, text_columns: int = 1) -> None:
    """The keys are the headings. The columns after the first `text_columns` hold figures."""
    if not rows:
        return

    def line(tag: str, cells: Sequence[Cell]) -> str:
        kinds = ["tm-text" if index < text_columns else "tm-figure" for index in range(len(cells))]
        inner = (
            f'<{tag} class="{kind}" data-heading="{escape(heading)}">{_html(cell)}</{tag}>'
            for kind, heading, cell in zip(kinds, rows[0], cells, strict=True)
        )
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(line("td", list(row.values())) for row in rows)
    head = line("th", list(rows[0]))
    classes = "tm-table tm-wide" if len(rows[0]) > _COLUMNS_ON_A_PHONE else "tm-table"
    st.html(f'<div class="{classes}"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>')


def alert(badge: Badge, name: str, details: str, *lines: str) -> None:
    below = "".join(f"<div>{escape(line)}</div>" for line in lines)
    st.html(
        f'<div class="tm-alert">{_html(badge)} <b>{escape(name)}</b> '
        f'<span class="tm-note">{escape(details)}</span>{below}</div>'
    )


def facts(pairs: Mapping[str, str]) -> None:
    items = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in pairs.items()
    )
    st.html(f'<dl class="tm-facts">{items}</dl>')


@contextmanager
def explained() -> Iterator[None]:
    """Turns a failure of the API into a sentence, and lets the rest of the page be drawn."""
    try:
        yield
    except ApiError as error:
        notice(sentence(error), "plain" if error.status == 403 else "bad")
