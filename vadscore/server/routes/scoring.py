"""Scoring an uploaded video or image."""

import asyncio
import json
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from vadscore.engine.scorer import Scorer
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.encoded import is_single_image, read_spooled_image
from vadscore.errors import InputError, VadscoreError
from vadscore.server.dependencies import ServiceDependency
from vadscore.server.schemas import ScoreBody
from vadscore.server.service import Service
from vadscore.store.records import ScoredUnit

STREAMING_DELAY_S = 1.0
"""A result that takes longer is streamed. Until then, a failure can still set the response's status."""
BODY_TIMEOUT_S = 30.0
"""The longest pause within a request's body, so that a stalled client does not keep its slot."""
_UPLOAD_NAME = "the upload"
_BINARY_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}

router = APIRouter(prefix="/api", tags=["scoring"])


@router.post("/score", response_model=ScoreBody, openapi_extra={"requestBody": _BINARY_BODY})
async def score_upload(service: ServiceDependency, request: Request) -> Response:
    """Score the video or image in the body. Nothing is stored."""
    if (scorer := service.scorer) is None:
        raise HTTPException(503, service.status_detail, {"Retry-After": "5"})
    slots: threading.Semaphore = request.app.state.upload_slots
    if not slots.acquire(blocking=False):
        limit = service.settings.limits.upload_count
        raise HTTPException(429, f"the server is scoring its limit of {limit} uploads", {"Retry-After": "1"})
    with ExitStack() as resources:
        resources.callback(slots.release)
        path = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="vadscore-")), "video")
        await _write_body(request, path)
        upload = _Upload(service, scorer, path, resources.pop_all())
    with suppress(TimeoutError):
        await asyncio.wait_for(upload.finished.wait(), STREAMING_DELAY_S)
    await upload.started.wait()
    if not upload.finished.is_set():
        return StreamingResponse(
            upload.iterate_json(), media_type="application/json", headers={"X-Accel-Buffering": "no"}
        )
    if upload.error:
        raise upload.error
    return Response("".join([chunk async for chunk in upload.iterate_json()]), media_type="application/json")


async def _write_body(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async with asyncio.timeout(BODY_TIMEOUT_S) as timeout:
                async for chunk in request.stream():
                    file.write(chunk)
                    timeout.reschedule(asyncio.get_running_loop().time() + BODY_TIMEOUT_S)
    except TimeoutError:
        raise HTTPException(408, f"the body paused for more than {BODY_TIMEOUT_S:g} s") from None


class _Upload:
    """Scores the file at `path` on its own thread, and closes `resources` afterwards."""

    def __init__(self, service: Service, scorer: Scorer, path: Path, resources: ExitStack) -> None:
        self.error: Exception | None = None
        self.started = asyncio.Event()
        """Set at the first unit, or at the end."""
        self.finished = asyncio.Event()
        self._service = service
        self._scorer = scorer
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._units: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._is_cancelled = False
        threading.Thread(target=self._score_file, args=[resources], name="upload").start()

    async def iterate_json(self) -> AsyncIterator[str]:
        try:
            yield '{"units": ['
            separator = ""
            while unit := await self._units.get():
                yield separator + json.dumps(unit)
                separator = ", "
            message = getattr(self.error, "detail", None) or str(self.error)
            yield f'], "error": {json.dumps(message)}}}' if self.error else "]}"
        finally:
            self._is_cancelled = True

    def _score_file(self, resources: ExitStack) -> None:
        try:
            with resources, closing(self._iterate_units()) as units:  # type: ignore[type-var]
                for unit in units:
                    if self._is_cancelled:
                        break
                    self._require_duration(unit.start_s)  # The header may understate it.
                    self._service.count_unit("upload")
                    span = {key: getattr(unit, key) for key in ("start", "end", "start_s", "end_s")}
                    self._send_to_loop(span | {"score": unit.score(), "label": unit.label()})
        except VadscoreError as error:
            error_type = InputError if isinstance(error, InputError) else VadscoreError
            self.error = error_type(str(error).replace(str(self._path), _UPLOAD_NAME))
        except Exception as error:
            self.error = error
        self._send_to_loop(None)

    def _iterate_units(self) -> Iterator[ScoredUnit]:
        if is_single_image(self._path):
            return self._scorer.score(read_spooled_image(self._path, _UPLOAD_NAME))
        with closing(open_video(self._path)) as source:
            self._require_duration((source.expected_frames or 0) / source.fps)
        return self._scorer.score(self._path)

    def _require_duration(self, duration_s: float) -> None:
        if duration_s > (limit_s := self._service.settings.limits.upload_duration_s):
            raise HTTPException(413, f"the video is longer than the limit of {limit_s:g} s")

    def _send_to_loop(self, unit: dict[str, Any] | None) -> None:
        try:
            self._loop.call_soon_threadsafe(self._receive_unit, unit)
        except RuntimeError:  # The server has stopped.
            self._is_cancelled = True

    def _receive_unit(self, unit: dict[str, Any] | None) -> None:
        self._units.put_nowait(unit)
        self.started.set()
        if unit is None:
            self.finished.set()
