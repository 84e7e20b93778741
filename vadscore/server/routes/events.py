"""Events, their media and marks, and the alert stream."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Response
from fastapi.responses import FileResponse, StreamingResponse

from vadscore.errors import UsageError
from vadscore.server.dependencies import ServiceDependency
from vadscore.server.schemas import EventBody, EventQuery, MarkBody

router = APIRouter(prefix="/api", tags=["events"])


@router.get("/events", response_model=list[EventBody])
def list_events(service: ServiceDependency, query: Annotated[EventQuery, Query()]) -> Response:
    """List events. The header `X-Total-Count` has their number before `offset` and `limit`."""
    options = query.model_dump(exclude={"like_camera", "mark", "order", "offset", "limit"}, exclude_defaults=True)
    if query.like_camera is not None:
        if query.like is not None:
            raise UsageError("give only one of like and like_camera")
        options["like"] = service.read_camera_picture(query.like_camera)
    ranked = list(enumerate(service.library.list_events(**options), 1))
    if query.mark:
        ranked = [(rank, event) for rank, event in ranked if (event.mark or "none") == query.mark]
    if query.order == "time":
        ranked.sort(key=lambda entry: entry[1].time.timestamp() if entry[1].time else 0.0, reverse=True)
    page = ranked[query.offset :][: query.limit]
    service.library.remember_events(event for _, event in page)
    return _build_json_response([event.to_json(rank) for rank, event in page], {"X-Total-Count": str(len(ranked))})


@router.get("/events/{id}", response_model=EventBody)
def get_event(service: ServiceDependency, id: str) -> Response:
    return _build_json_response(service.library.find_event(id).to_json())


@router.get("/events/{id}/picture", response_class=FileResponse, responses={200: {"content": {"image/jpeg": {}}}})
def get_event_picture(service: ServiceDependency, id: str) -> FileResponse:
    return FileResponse(service.library.get_picture_path(service.library.find_event(id)), media_type="image/jpeg")


@router.get("/events/{id}/clip", response_class=FileResponse, responses={200: {"content": {"video/mp4": {}}}})
def get_event_clip(service: ServiceDependency, id: str) -> FileResponse:
    """Range requests are supported."""
    return FileResponse(service.library.get_clip_path(service.library.find_event(id)), media_type="video/mp4")


@router.put("/events/{id}/mark", response_model=EventBody)
def set_event_mark(service: ServiceDependency, id: str, body: MarkBody) -> Response:
    """The mark is on the disk before the response is sent."""
    return _build_json_response(service.library.set_mark(id, body.mark).to_json())


@router.get("/stream", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def stream_alerts(
    service: ServiceDependency, last_event_id: Annotated[int | None, Header()] = None
) -> StreamingResponse:
    """Each alert as a server-sent event. With `Last-Event-ID`, those that the client missed come first."""
    max_count = service.settings.limits.stream_count
    if service.broadcast.client_count >= max_count:
        raise HTTPException(429, f"the stream has reached its limit of {max_count} clients", {"Retry-After": "10"})
    messages = service.broadcast.iterate_messages(last_event_id)
    return StreamingResponse(messages, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


def _build_json_response(content: Any, headers: dict[str, str] | None = None) -> Response:
    """Serialize as the command line does. ASCII escapes preserve a file name that is not UTF-8."""
    return Response(json.dumps(content), headers=headers, media_type="application/json")
