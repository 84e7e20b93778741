"""Signing a browser in and out."""

from fastapi import APIRouter, Request, Response

from vadscore.server.auth import SESSION_LIFETIME_S
from vadscore.server.dependencies import ServiceDependency

router = APIRouter(prefix="/api", tags=["session"])


@router.post("/session", status_code=204)
async def create_session(service: ServiceDependency, request: Request, response: Response) -> None:
    """Exchange the bearer token for a session cookie."""
    response.set_cookie(
        service.credentials.cookie_name,
        service.credentials.create_session(),
        max_age=SESSION_LIFETIME_S,
        path=f"{service.settings.path_prefix}/",
        secure=request.headers.get("origin", service.settings.base_url).lower().startswith("https:"),
        httponly=True,
        samesite="lax",  # With "strict", a link to an event in a message would open the sign-in page.
    )


@router.delete("/session", status_code=204)
async def delete_session(service: ServiceDependency, response: Response) -> None:
    response.delete_cookie(service.credentials.cookie_name, path=f"{service.settings.path_prefix}/")
