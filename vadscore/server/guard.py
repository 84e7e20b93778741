"""The middleware that every request passes before routing, so that no route can omit a check."""

import asyncio
import ipaddress
import re
from collections import Counter
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vadscore.server.auth import Credentials
from vadscore.server.settings import ServerSettings
from vadscore.server.sign_in import build_sign_in_response

WRONG_TOKEN_DELAY_S = 0.25
MAX_WAITING_ATTEMPTS = 64

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob: data:; object-src 'none'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST_HEADER_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class GuardMiddleware:
    """Strips the path prefix; checks the Host, the Origin, the credentials and the body's size; adds headers."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, credentials: Credentials) -> None:
        self._app = app
        self._settings = settings
        self._credentials = credentials
        self._base_url = urlsplit(settings.base_url.lower())
        self._path_prefix = settings.path_prefix
        self._attempt_locks: dict[str, asyncio.Lock] = {}
        self._attempt_counts = Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if self._path_prefix and scope["path"].startswith(f"{self._path_prefix}/"):  # A proxy may have stripped it.
            scope["path"] = scope["path"].removeprefix(self._path_prefix)
        limits = self._settings.limits
        max_bytes = limits.upload_bytes if scope["path"] == "/api/score" else limits.body_bytes
        rejection = await self._check_request(Request(scope), max_bytes)
        await (rejection or self._app)(scope, _limit_body(receive, max_bytes), send_with_headers)

    async def _check_request(self, request: Request, max_bytes: int) -> Response | None:
        path = request.scope["path"]
        host = request.headers.get("host", "").lower()
        if path == "/health":
            return None
        if not self._is_allowed_host(host):
            return _build_error(400, "the Host header names another server; start this one with --public-url")
        origin = request.headers.get("origin", "").lower()
        public_origin = f"{self._base_url.scheme}://{self._base_url.netloc}"
        if origin and origin not in (f"http://{host}", f"https://{host}", public_origin):
            return _build_error(403, "requests from another origin are refused")
        if path == self._path_prefix:
            return RedirectResponse(f"{path}/")
        if rejection := await self._authenticate_request(request):
            return rejection
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return _build_error(413, _describe_size_limit(max_bytes))
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """DNS rebinding needs a domain name, so any IP address is allowed."""
        if not (match := _HOST_HEADER_PATTERN.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in ("localhost", self._settings.host.lower(), self._base_url.hostname)
        return True

    async def _authenticate_request(self, request: Request) -> Response | None:
        path = request.scope["path"]
        query = request.query_params
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self._verify_token(request.client.host if request.client else "", token.strip())
        is_sign_in = (request.method, path) == ("POST", "/api/session")  # A session must not renew itself.
        if not is_sign_in and self._credentials.is_valid_session(
            request.cookies.get(self._credentials.cookie_name, "")
        ):
            return None
        is_read = request.method in ("GET", "HEAD")
        if is_read and self._credentials.is_valid_link(path, query.get("expires", ""), query.get("signature", "")):
            return None
        if is_read and path == "/":
            return build_sign_in_response()
        return _build_error(401, "send the header Authorization: Bearer TOKEN")

    async def _verify_token(self, client: str, token: str) -> Response | None:
        """Verify one client's attempts in turn, and pause after a wrong one, so that parallel guesses wait too."""
        if self._attempt_counts[client] >= MAX_WAITING_ATTEMPTS:
            return _build_error(429, "too many wrong tokens from this address")
        self._attempt_counts[client] += 1
        try:
            async with self._attempt_locks.setdefault(client, asyncio.Lock()):
                if self._credentials.is_valid_token(token):
                    return None
                await asyncio.sleep(WRONG_TOKEN_DELAY_S)
                return _build_error(401, "the token is wrong")
        finally:
            self._attempt_counts[client] -= 1
            if not self._attempt_counts[client]:
                del self._attempt_counts[client], self._attempt_locks[client]


def _limit_body(receive: Receive, max_bytes: int) -> Receive:
    """Enforce the limit on a chunked body, which declares no length."""
    byte_count = 0

    async def receive_within_limit() -> Message:
        nonlocal byte_count
        message = await receive()
        byte_count += len(message.get("body", b""))
        if byte_count > max_bytes:
            raise HTTPException(413, _describe_size_limit(max_bytes))
        return message

    return receive_within_limit


def _describe_size_limit(max_bytes: int) -> str:
    return f"the body exceeds the limit of {max_bytes:,} bytes"


def _build_error(status: int, detail: str) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": detail}, status, headers)
