import re
from base64 import b64encode
from contextlib import closing
from datetime import timedelta

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tailmark.timetable import alert_jobs
from tests.support.otlp import send, span, total
from tests.support.receivers import Services
from tests.support.requests import NOON, put, request

TOKENS = """
access:
  tokens:
    - {name: admin, token: admin-0123456789, role: admin}
    - {name: write, token: write-0123456789, role: ingest}
    - {name: read, token: read-01234567890, role: read}
    - {name: acme-write, token: acme-write-01234, role: ingest, match: {tenant: acme}}
    - {name: acme-read, token: acme-read-012345, role: read, match: {tenant: acme}}
"""


@pytest.fixture
def bearing(configure):
    tokens = configure(TOKENS).access.tokens
    return {entry.name: {"authorization": f"Bearer {entry.token.get_secret_value()}"} for entry in tokens}


def routes(api):
    paths = api.get("/api/v1/openapi.json").json()["paths"]
    return [
        (method, re.sub(r"\{\w+\}", "1", path))
        for path, methods in paths.items()
        for method in methods
        if path not in ("/healthz", "/readyz")
    ]


def test_no_route_answers_without_a_token(api, bearing):
    listed = [*routes(api), ("post", "/v1/traces")]

    assert {route: api.request(*route).status_code for route in listed} == dict.fromkeys(listed, 401)
    assert api.get("/api/v1/stats", headers={"authorization": "Bearer wrong"}).status_code == 401
    assert api.get("/readyz").status_code == 200


def test_a_role_allows_only_its_own_work(api, bearing):
    reads = [route for route in routes(api) if route[0] == "get"]

    assert {api.request(*route, headers=bearing["write"]).status_code for route in reads} == {403}
    assert send(api, [span(NOON)], **bearing["read"]).status_code == 403
    assert api.get("/api/v1/backup", headers=bearing["read"]).status_code == 403
    assert send(api, [span(NOON)], **bearing["admin"]).status_code == 200


def test_a_bound_token_writes_and_reads_only_its_own(api, bearing):
    send(api, [span(NOON, tenant="globex")], **bearing["write"])

    answer = send(
        api, [span(NOON), span(NOON, tenant="acme"), span(NOON, tenant="globex")], **bearing["acme-write"]
    )

    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 1
    assert total(api, headers=bearing["acme-read"])["requests"] == 2
    assert total(api, headers=bearing["acme-read"], params={"where": "tenant=globex"})["requests"] == 0
    assert total(api, headers=bearing["read"])["requests"] == 3


OWNERS = ("globex", "acme")
ACME_TOKENS = {"read": "acme-read-012345", "admin": "acme-admin-01234"}


def two_owners(field, receivers_url):
    """Each has a contract, a rule, a receiver and a quota, all of which bear its name."""
    objectives = [{"name": "first-token", "measure": "ttft", "at_most": "1s", "target": 99}]
    maintenance = {"start": "2026-12-15T10:00", "duration": "1h"}
    slow = {"measure": "ttft", "above": "2s", "for": "0s"}
    own = {name: {"name": name, "match": {field: name}} for name in OWNERS}
    return {
        "contracts": [
            *(
                own[name] | {"objectives": objectives, "exclusions": [maintenance | {"name": name}]}
                for name in OWNERS
            ),
            {"name": "globex-plan", "tenants": {"globex": {}}, "objectives": objectives},
        ],
        "alerts": {
            "delay": "0s",
            "receivers": {
                name: {"type": "webhook", "url": f"{receivers_url}/hook", "match": {field: name}}
                for name in OWNERS
            },
            "rules": [own[name] | slow | {"notify": name} for name in OWNERS],
        },
        "planning": {"quotas": [own[name] | {"requests_per_minute": 100} for name in OWNERS]},
        "access": {
            "tokens": [own["acme"] | {"token": token, "role": role} for role, token in ACME_TOKENS.items()]
        },
    }


@pytest.fixture(params=["tenant", "team"])
def acme_beside_globex(request, api, configure, platform):
    """A client with acme's token. Both owners were paged for one endpoint, and have a statement."""
    with closing(Services()) as services:
        configure(yaml.safe_dump(two_owners(request.param, services.url)))
        api.headers["authorization"] = "Bearer local-token"
        for name in OWNERS:
            record_history(api, platform, name, request.param)
        for job in alert_jobs(platform):
            job.run(platform.clock())
    api.headers["authorization"] = f"Bearer {ACME_TOKENS['read']}"
    return api


def record_history(api, platform, name, field):
    labels = dict.fromkeys(("tenant", "team", "model", "feature", "replica", "service"), name)
    ends = [at - timedelta(seconds=n) for at in (NOON, platform.clock()) for n in range(1, 31)]
    put(platform.store, (request(end, ttft_ms=2500, output_tokens=50, **labels) for end in ends))
    table = f"started_at,e2e_ms,{field}\n2026-10-02T10:00:00Z,900,{name}\n"
    excluded = {"from": "2026-10-03", "to": "2026-10-04", "reason": name}
    silence = {"match": {field: name, "severity": "ticket"}, "reason": name, "duration": "1h"}
    api.post("/api/v1/imports", params={"name": name}, content=table).raise_for_status()
    api.post(f"/api/v1/contracts/{name}/exclusions", json=excluded).raise_for_status()
    api.post("/api/v1/alerts/silences", json=silence).raise_for_status()
    api.post(f"/api/v1/statements/{name}/2026-10/issue").raise_for_status()


def test_no_answer_to_a_bound_token_names_another_owner(acme_beside_globex):
    api = acme_beside_globex
    document = api.get("/api/v1/openapi.json").json()
    paths = {path: methods["get"] for path, methods in document["paths"].items() if "get" in methods}
    take_a_name = [
        path
        for path, route in paths.items()
        if {"name", "contract"} & {each["name"] for each in route.get("parameters", ())}
    ]
    asked = {"from": "2026-10-01", "by": "tenant,team", "spans": 10}

    def get(path, name, **more):
        return api.get(path.format(name=name, contract=name, month="2026-10"), params=asked | more)

    own = {path: get(path, "acme") for path in paths}
    # A name that is nearly right draws a suggestion.
    misspelt = [get(path, "globe", contract="globe") for path in take_a_name]
    misspelt += [api.post("/api/v1/alerts/replay", json={"from": "now-1h", "only": ["globe"]})]
    theirs = [get(path, "globex", **more) for path in paths if "{" in path for more in ({}, {"revision": 1})]

    refused = {path.removeprefix("/api/v1"): each.status_code for path, each in own.items() if each.is_error}
    everyones = ("/alerts/rules", "/alerts/deliveries", "/backup", "/gateways", "/scaling")
    assert refused == dict.fromkeys(everyones, 403)
    assert [each.url.path for each in (*own.values(), *misspelt) if "globex" in each.text] == []
    assert {each.status_code for each in theirs} == {404}
    episodes = own["/api/v1/alerts/episodes"].json()["episodes"]
    assert [each["delivered_to"] for each in episodes if not each["muted_by"]] == [["acme"]]
    for path in ("stats", "requests", "charts/labels", "doctor", "statements", "adjustments", "quotas"):
        assert "acme" in own[f"/api/v1/{path}"].text


def test_another_owners_name_gets_the_answer_of_one_that_nobody_uses(api, configure):
    configure(yaml.safe_dump(two_owners("tenant", "http://127.0.0.1:1")))
    api.headers["authorization"] = f"Bearer {ACME_TOKENS['admin']}"
    entry = {"from": "2026-10-05", "to": "2026-10-06", "reason": "a storm"}
    named = [
        (method, path)
        for path, methods in api.get("/api/v1/openapi.json").json()["paths"].items()
        for method, route in methods.items()
        if {"name", "contract"} & {each["name"] for each in route.get("parameters", ())}
    ]

    def answers(name):
        asked = {"from": "2026-10-01", "contract": name}
        fields = {"name": name, "contract": name, "month": "2026-10"}
        got = {
            (method, path): api.request(method, path.format(**fields), params=asked, json=entry)
            for method, path in named
            if (method, path) != ("post", "/api/v1/imports")
        }
        got["replay"] = api.post("/api/v1/alerts/replay", json={"from": "now-1h", "only": [name]})
        got["plan"] = api.post("/api/v1/plans/routing", json={"contracts": [name]})
        return {route: (each.status_code, each.text.replace(name, "")) for route, each in got.items()}

    unused = answers("nobody")

    assert unused["post", "/api/v1/contracts/{name}/exclusions"][0] == 404
    for name in ("globex", "globex-plan", "globex-plan@globex"):
        assert answers(name) == unused


def test_a_bound_token_cannot_displace_anothers_span_by_using_its_ids(api, bearing):
    theirs, forged = span(NOON, tenant="globex", outcome="error"), span(NOON)
    forged.trace_id, forged.span_id = theirs.trace_id, theirs.span_id

    send(api, [forged], **bearing["acme-write"])
    send(api, [theirs], **bearing["write"])

    assert total(api, headers=bearing["read"], params={"where": "tenant=globex"})["outcomes"] == {"error": 1}


def test_the_secret_key_of_basic_authentication_serves_as_the_token(api, bearing):
    basic = b64encode(b"public-key:write-0123456789").decode()

    assert send(api, [span(NOON)], authorization=f"Basic {basic}").status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:4318"}, 200),
        ({"host": "[::1]:4318", "origin": "http://[::1]:4318"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_a_web_page_cannot_drive_the_tokenless_api(api, headers, status):
    assert api.get("/api/v1/stats", headers=headers).status_code == status
    assert send(api, [], **headers).status_code == status
