"""The application's page, script and stylesheet. The last two include the components of the review page."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response

from vadscore.report import review

_DIRECTORY = Path(__file__).parent
_REVIEW_DIRECTORY = Path(review.__file__).parent
_SCRIPTS = (
    *("api", "cameras_screen", "day_timeline", "event_panel"),
    *("events_screen", "camera_screen", "marks_screen", "app"),
)

router = APIRouter(include_in_schema=False)


@router.get("/")
def get_page() -> Response:
    return Response(_concatenate_files(_DIRECTORY / "index.html"), media_type="text/html")


@router.get("/static/app.js")
def get_script() -> Response:
    shared_paths = [_REVIEW_DIRECTORY / f"{name}.js" for name in review.SHARED_SCRIPTS]
    paths = [_DIRECTORY / f"{name}.js" for name in _SCRIPTS]
    return Response(_concatenate_files(*shared_paths, *paths), media_type="text/javascript")


@router.get("/static/app.css")
def get_stylesheet() -> Response:
    paths = _REVIEW_DIRECTORY.parent / "page.css", _REVIEW_DIRECTORY / "components.css", _DIRECTORY / "app.css"
    return Response(_concatenate_files(*paths), media_type="text/css")


@cache
def _concatenate_files(*paths: Path) -> bytes:
    return b"\n".join(path.read_bytes() for path in paths)
