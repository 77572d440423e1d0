"""What a gateway and the server's API tell each other."""

import socket
import threading
from contextlib import closing

import httpx2
import pytest

from core.errors import BadInput
from core.gateway_beat import GUIDANCE_PATH
from core.gateway_guidance import Guidance, Stake
from gateway.link import ServerLink
from gateway.shipper import Destination
from tailmark.api import gateways
from tailmark.api.app import create_app
from tailmark.api.authentication import Authenticator
from tailmark.local import serve_in_thread
from tailmark.roles import ProcessRole
from tests.gateway.test_serving import ask, counted, gateway_alone
from tests.support.gateway_reports import report
from tests.support.otlp import send, span
from tests.support.processes import free_port
from tests.support.requests import NOON

TOKENS = """
access:
  tokens:
    - {name: gateway, token: gateway-01234567, role: gateway}
    - {name: ingest, token: ingest-012345678, role: ingest}
    - {name: read, token: read-01234567890, role: read}
    - {name: acme, token: acme-admin-01234, role: admin, match: {tenant: acme}}
"""
GUIDANCE = Guidance(stakes=[Stake(match={"tenant": ["globex"]}, weight=1)])


@pytest.fixture
def guided(api, configure, monkeypatch):
    configure(TOKENS)
    monkeypatch.setattr(gateways, "guidance_for_gateways", lambda *_: GUIDANCE)
    return str(api.base_url)


def heard_in(rounds, url, token=None):
    heard, destination = [], Destination(url, token)
    link = ServerLink(destination, report, heard.append)
    with destination.connect(10) as client:
        for _ in range(rounds):
            link.exchange(client)
    return heard


@pytest.mark.parametrize("token", ["gateway-01234567", "local-token"])
def test_a_gateway_is_handed_the_servers_guidance_from_its_start(guided, token):
    heard, has_heard = [], threading.Event()
    link = ServerLink(Destination(guided, token), report, lambda each: (heard.append(each), has_heard.set()))

    link.start()
    assert has_heard.wait(60)
    link.stop(report(), 60)

    assert heard[0] == GUIDANCE


@pytest.mark.parametrize("token", ["ingest-012345678", "read-01234567890", "acme-admin-01234"])
def test_another_token_gets_no_guidance_and_is_told_once_what_it_lacks(guided, token, caplog):
    assert heard_in(3, guided, token) == []
    assert ["needs the role `gateway`" in line for line in caplog.messages] == [True]


def test_a_gateway_token_sends_spans_and_reads_no_figures(api, guided):
    headers = {"authorization": "Bearer gateway-01234567"}

    assert send(api, [span(NOON)], **headers).status_code == 200
    assert api.get("/api/v1/stats", headers=headers).status_code == 403
    assert api.get(GUIDANCE_PATH).status_code == 401


def test_a_gateway_token_cannot_be_bound(configure):
    with pytest.raises(BadInput, match="cannot be bound"):
        configure(TOKENS.replace("role: gateway}", "role: gateway, match: {tenant: acme}}"))


def test_a_server_that_only_collects_is_named_as_the_cause(platform, caplog):
    app = create_app(platform, Authenticator("local-token"), frozenset({ProcessRole.COLLECTOR}))
    with serve_in_thread(app) as url:
        assert heard_in(2, url) == []

    assert ["--jobs-server" in line for line in caplog.messages] == [True]


def test_an_answer_that_is_no_guidance_is_not_passed_on(caplog):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text="<html>"))
    with httpx2.Client(base_url="http://server", transport=transport) as client:
        assert not ServerLink(Destination(""), report, pytest.fail).exchange(client)

    assert "the same version" in caplog.text


def test_a_jobs_server_that_never_answers_holds_up_no_request_span_or_exit(workplace, engines):
    workplace.configure("store: {attempt_grace: 0}")
    server, port = workplace.serve(), free_port()
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        flags = ("--proxy", engines().url, f"--jobs-server=http://127.0.0.1:{silent.getsockname()[1]}")
        with gateway_alone(workplace, server.url, port, *flags) as gateway, closing(silent.accept()[0]):
            assert len(list(ask(port))) == 5
            counted(server, 1)

    assert gateway.returncode == 0
