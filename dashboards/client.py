"""The API, as the visitor's own token sees it. No answer is kept, so none can reach another visitor."""

import os
import re
from functools import cache

import httpx2
import streamlit as st

from core.api_client import Api, ApiError, local_connection
from dashboards import API_URL_VARIABLE, CERTIFICATE_VARIABLE, words

TOKEN_KEY = "_token"
# How the API names a field of a form that it cannot read.
_MISTAKE = re.compile(r"(?:\w+\.)*(\w+): (?:Input|String|List) should")
_INSTANT = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.\d+)?\+00:00")


def api() -> Api:
    return Api(_connection(), st.session_state.get(TOKEN_KEY))


def sentence(error: ApiError) -> str:
    if error.status is None:
        return "Tailmark’s API does not answer. Check that the server is running."
    message = words.without_flags(_MISTAKE.sub(lambda found: f"{words.field(found[1])} should", str(error)))
    message = re.sub(r", unable to parse [^;]*", "", message)
    message = _INSTANT.sub(r"\1 \2 UTC", words.quoted(message))
    return words.with_full_stop(message[:1].upper() + message[1:])


@cache
def _connection() -> httpx2.Client:
    return local_connection(os.environ[API_URL_VARIABLE], os.environ.get(CERTIFICATE_VARIABLE))
