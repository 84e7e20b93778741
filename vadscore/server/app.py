"""Assembling the ASGI application, and serving it."""

import json
import logging
import socket
import threading
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from vadscore.errors import ConflictError, InputError, NotFoundError, UsageError, VadscoreError
from vadscore.server.application import assets, camera_settings, marks, overview
from vadscore.server.guard import GuardMiddleware
from vadscore.server.routes import cameras, events, monitoring, scoring, session
from vadscore.server.schemas import ErrorBody
from vadscore.server.service import Service

log = logging.getLogger(__name__)

_STATUS_BY_ERROR = {
    UsageError: 400,
    ClientDisconnect: 400,
    NotFoundError: 404,
    ConflictError: 409,
    InputError: 422,
    RequestValidationError: 422,
    VadscoreError: 503,
    OSError: 503,
    Exception: 500,  # Starlette raises it again after the response, so that it is logged.
}
_SHUTDOWN_TIMEOUT_S = 5


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Declare the bearer token, which the middleware checks outside the routes."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def create_app(service: Service) -> FastAPI:
    settings = service.settings
    app = _Application(
        title="vadscore",
        version=version("vadscore"),
        servers=[{"url": settings.path_prefix or "/"}],
        responses={status: {"model": ErrorBody, "description": "An error"} for status in ("4XX", 503)},
        redirect_slashes=False,
        docs_url=None,  # Both viewers load scripts from other hosts.
        redoc_url=None,
    )
    app.state.service = service
    app.state.registry = monitoring.create_registry(service)
    app.state.upload_slots = threading.Semaphore(settings.limits.upload_count)
    for module in cameras, events, monitoring, scoring, session, assets, camera_settings, marks, overview:
        app.include_router(module.router)
    for error_type in _STATUS_BY_ERROR:
        app.add_exception_handler(error_type, _build_error_response)
    app.add_middleware(GuardMiddleware, settings=settings, credentials=service.credentials)
    app.add_middleware(monitoring.LatencyMiddleware, registry=app.state.registry)
    return app


async def _build_error_response(_request: Request, error: Exception) -> Response:
    status = next(status for error_type, status in _STATUS_BY_ERROR.items() if isinstance(error, error_type))
    if isinstance(error, RequestValidationError):
        detail = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
    else:
        detail = f"internal error ({type(error).__name__})" if status == 500 else str(error)
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def open_listener(host: str, port: int) -> socket.socket:
    """Bind the server's socket. Port 0 selects a free port.

    Raises:
        ConflictError: The address is in use, or is not one of this machine's.
    """
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConflictError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Accepted connections inherit it. Otherwise each response's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Runs `service` from startup until `should_exit` is set or a signal arrives."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.app = create_app(service)
        super().__init__(
            uvicorn.Config(
                self.app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # It would record the signatures of links.
                server_header=False,
                proxy_headers=False,  # A client could otherwise evade the delay after a wrong token.
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.service.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.broadcast.close()
        await super().shutdown(sockets)
        self.service.stop()
