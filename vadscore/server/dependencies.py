"""What routes receive by dependency injection."""

from typing import Annotated, cast

from fastapi import Depends, Request

from vadscore.server.service import Service


async def get_service(request: Request) -> Service:
    return cast(Service, request.app.state.service)


ServiceDependency = Annotated[Service, Depends(get_service)]
