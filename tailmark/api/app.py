"""Puts the routes together."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError

from core.errors import TailmarkError
from tailmark import __version__
from tailmark.api import (
    alerts,
    backup,
    charts,
    contracts,
    doctor,
    gateway_beats,
    gateways,
    health,
    imports,
    metrics,
    otlp_http,
    planning,
    repair,
    requests,
    statements,
    stats,
)
from tailmark.api.authentication import Authenticator
from tailmark.api.errors import explain
from tailmark.platform import Platform
from tailmark.roles import ALL_ROLES, ProcessRole

_MAX_JSON_BYTES = 32 * 2**20


def create_app(
    platform: Platform, authenticator: Authenticator, roles: frozenset[ProcessRole] = ALL_ROLES
) -> FastAPI:
    # FastAPI's documentation pages load their scripts from another site, so only the schema is served.
    app = FastAPI(
        title="Tailmark",
        version=__version__,
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        # Whatever the environment says, Tailmark exports nothing about itself.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.platform = platform
    app.state.authenticator = authenticator
    app.add_exception_handler(TailmarkError, explain)
    app.add_exception_handler(RequestValidationError, explain)
    if ProcessRole.COLLECTOR in roles:
        app.include_router(otlp_http.router)
        app.include_router(gateway_beats.router, max_body_size=_MAX_JSON_BYTES)
    app.include_router(health.router)
    if ProcessRole.JOBS in roles:
        app.include_router(metrics.router)
        app.include_router(gateways.link_router, max_body_size=_MAX_JSON_BYTES)
        rooms = (stats, requests, charts, doctor, contracts, statements, alerts, planning, gateways, repair)
        for room in rooms:
            app.include_router(room.router, prefix="/api/v1", max_body_size=_MAX_JSON_BYTES)
        for takes_files in (imports, backup):
            app.include_router(takes_files.router, prefix="/api/v1")
    elif ProcessRole.COLLECTOR in roles:
        app.include_router(metrics.collector_router)
    return app
