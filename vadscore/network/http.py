"""An HTTP client whose requests are not logged, since their URLs contain secrets."""

import logging
import ssl
from contextvars import ContextVar
from typing import Any

import httpx

_is_private_request = ContextVar("is_private_request", default=False)

# httpx logs each request's full URL at INFO level, and httpcore the response headers at DEBUG level.
for _logger_name in "httpx", "httpcore.http11":
    logging.getLogger(_logger_name).addFilter(lambda _: not _is_private_request.get())


class _PrivateClient(httpx.Client):
    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        token = _is_private_request.set(True)
        try:
            return super().send(request, **options)
        finally:
            _is_private_request.reset(token)


def create_http_client(timeout: float, any_certificate: bool = False, follow_redirects: bool = False) -> httpx.Client:
    """Create a client that trusts the system's certificates, or those that `SSL_CERT_FILE` names.

    Args:
        timeout: Seconds allowed for connecting, and for each read and write.
        any_certificate: Whether to skip the verification of TLS certificates.
        follow_redirects: Whether to follow redirects. Credentials are not sent to another origin.
    """
    return _PrivateClient(
        verify=False if any_certificate else ssl.create_default_context(),
        timeout=timeout,
        follow_redirects=follow_redirects,
        headers={"User-Agent": "vadscore"},
    )
