"""The state and the newest picture of each camera."""

from datetime import UTC, datetime

from fastapi import APIRouter, Response

from vadscore.server.dependencies import ServiceDependency
from vadscore.server.schemas import CameraBody

router = APIRouter(prefix="/api", tags=["cameras"])


@router.get("/cameras")
def list_cameras(service: ServiceDependency) -> dict[str, CameraBody]:
    """The watched cameras and those of the run. A camera whose footage comes from files is `recorded`."""
    cameras = {}
    for video in sorted(service.library.list_videos(), key=lambda video: video.start_time or 0.0):
        if video.camera_name and not video.forgotten:
            has_end = video.start_time is not None and video.frame_count and video.fps
            end_time = (video.start_time or 0.0) + (video.frame_count or 0) / video.fps if has_end else None
            cameras[video.camera_name.encode(errors="replace").decode()] = CameraBody(
                state="stopped" if video.live else "recorded",
                last_unit_time=_to_datetime(end_time),
                timezone=video.timezone,
            )
    watcher = service.watcher
    timezones = {config.name: config.timezone for config in service.site}
    for name, status in watcher.get_camera_states().items() if watcher else ():
        cameras[name] = CameraBody.model_validate(
            vars(status)
            | {
                "last_unit_time": _to_datetime(status.last_unit_time),
                "open_questions": sorted(status.open_questions),
                "timezone": timezones.get(name),
            }
        )
    return dict(sorted(cameras.items()))


@router.get("/cameras/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def get_camera_picture(service: ServiceDependency, camera: str) -> Response:
    """The newest scored frame of a live camera, or the first frame of a recorded camera's newest file."""
    return Response(service.read_camera_picture(camera), media_type="image/jpeg")


def _to_datetime(unix_time: float | None) -> datetime | None:
    return None if unix_time is None else datetime.fromtimestamp(unix_time, UTC)
