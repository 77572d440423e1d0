"""What surrounds every page: navigation, the shared controls, the title and the question for a token."""

import time
from collections.abc import Callable
from pathlib import Path
from zoneinfo import ZoneInfo

import streamlit as st

from core import wording
from core.api_client import ApiError, Json
from dashboards import sidebar, ui, url, words
from dashboards.client import TOKEN_KEY, api, sentence
from dashboards.view import VIEW_KEY, View, conditions
from dashboards.views import (
    alerts,
    compliance,
    gateway,
    latency,
    overview,
    planning,
    queues,
    requests,
    sources,
    throughput,
)

# By path. Alerts and people link to these.
PAGES = {
    "overview": ("Overview", "speed", overview.render),
    "latency": ("Latency", "timer", latency.render),
    "queues": ("Priority and queues", "low_priority", queues.render),
    "throughput": ("Throughput and cache", "bolt", throughput.render),
    "gateway": ("Gateway", "alt_route", gateway.render),
    "requests": ("Requests", "manage_search", requests.render),
    "alerts": ("Alerts", "notifications", alerts.render),
    "compliance": ("Compliance", "verified", compliance.render),
    "planning": ("Planning", "tune", planning.render),
    "sources": ("Sources", "cable", sources.render),
}
_SHADED_PAGES = ("", "overview", "latency", "queues", "throughput", "gateway")
_STYLE = Path(__file__).with_name("style.css")
_LOGO = Path(__file__).with_name("logo.svg")


def draw() -> None:
    st.set_page_config(page_icon=_LOGO.with_name("icon.svg"), layout="wide", initial_sidebar_state=260)
    pages = [_page(path, *entry) for path, entry in PAGES.items()]
    # A link to the default page has no path, so in a new tab it would open the page that it stands on.
    page = st.navigation([_page("", *PAGES["overview"]), *pages], position="hidden")
    url.leave_if_asked()
    st.set_page_config(page_title=f"{page.title} · Tailmark")
    st.logo(_LOGO)
    st.html(_STYLE)
    with st.sidebar:
        # Streamlit's own navigation would drop the view.
        with st.container(key="navigation", gap=None):
            for each in pages:
                target = page if each.title == page.title else each
                st.page_link(target, query_params=url.parameters(only_shared=True), width="stretch")
        times = sidebar.time_controls()
        filters = sidebar.filter_controls(api(), times)
    try:
        context = api().get("/charts/context", times | {"where": conditions(filters)})
    except ApiError as error:
        _refused(page.title, error)
    else:
        view = View(api(), context["from"], context["to"], ZoneInfo(times["tz"]), filters, context)
        st.session_state[VIEW_KEY] = view
        if view.api.token:
            _signed_in(context["caller"])
        period = f"{words.moment(view.start, view.zone)} to {words.moment(view.end, view.zone)}, {view.zone}"
        shades = context["shades"] if page.url_path in _SHADED_PAGES else []
        ui.title(page.title, " · ".join([period, *view.where]), context["notice"], shades)
        with ui.explained():
            page.run()
    # Tells tests and the benchmark that the script has reached its end.
    st.html(f'<span class="tm-drawn" data-at="{time.time_ns()}"></span>')


def _page(path: str, title: str, icon: str, render: Callable[[], None]) -> st.Page:
    return st.Page(render, title=title, icon=f":material/{icon}:", url_path=path or None, default=not path)


def _signed_in(caller: Json) -> None:
    bound = f", for {wording.matching(caller['scope'])}" if caller["scope"] else ""
    with st.sidebar:
        ui.note(f"Signed in as {caller['name']} ({caller['role']}{bound})")
        st.button("Sign out", on_click=st.session_state.clear, type="tertiary")


def _refused(title: str, error: ApiError) -> None:
    if error.status != 401 and not (error.status == 403 and api().token):
        ui.title(title)
        ui.notice(sentence(error), "bad")
        return
    ui.title("Sign in")
    with st.form("sign-in", width=480, clear_on_submit=True):
        ui.note(
            "This server needs a token with the role read or admin. It is kept only while this tab is open."
        )
        st.text_input("Token", type="password", key="_typed_token", autocomplete="current-password")
        st.form_submit_button("Sign in", type="primary", on_click=_keep_token)
        if api().token:
            ui.notice("That token is not known." if error.status == 401 else sentence(error), "bad")


def _keep_token() -> None:
    st.session_state[TOKEN_KEY] = st.session_state["_typed_token"].strip()
