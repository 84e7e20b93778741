"""What the application draws besides events: the run's cameras and time zones, a day's scores, and overlays."""

import json
import time
from datetime import date, datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy as np
from fastapi import APIRouter, Query, Response

from vadscore.engine.live.packet_ring import read_clip_start_time
from vadscore.events.filters import to_local_time
from vadscore.report.review.contents import list_offset_transitions
from vadscore.report.review.overlays import list_box_frames
from vadscore.scores.correction import get_correction_start
from vadscore.scores.learned import LEARNED_FILE
from vadscore.scores.run import open_question
from vadscore.scores.scenes import read_scenes
from vadscore.server.application.camera_settings import map_camera_keys, read_effective_site, read_optional_metadata
from vadscore.server.dependencies import ServiceDependency
from vadscore.store.live_clips import find_live_clip
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, merge_camera_configs
from vadscore.store.site_rules import OBJECT_CLASSES, SOURCE_TYPES, STATIC_OBJECT_CLASSES

BIN_S = 120
_DAY_S = 86400
_FUTURE_DAYS = 400  # A page may stay open across a change to daylight saving time.
_MAX_LIVE_CLIP_S = 90.0
_MIN_DATE = date(1971, 1, 1)
_MAX_DATE = date(9000, 1, 1)

router = APIRouter(prefix="/api", include_in_schema=False)


@router.get("/overview")
def get_overview(service: ServiceDependency) -> Response:
    videos = service.library.list_videos()
    metadata = read_optional_metadata(service.run_directory)
    site = read_effective_site(service)
    video_timezones = {video.camera_name: video.timezone for video in videos}
    cameras = []
    for name, key in sorted(map_camera_keys(service, videos).items()):
        config = merge_camera_configs(site, key) or CameraConfig(name)
        timezone = config.timezone or video_timezones.get(name) or ""
        cameras.append({"name": name, "timezone": timezone, "zones": list(config.zones)})
    main_timezone = _select_main_timezone(videos)
    now = time.time()
    first_time = int(min([now, *(video.start_time for video in videos if video.start_time is not None)]))
    return _build_response(
        name=service.run_directory.resolve().name,
        cameras=cameras,
        timezone=main_timezone,
        timezones={
            timezone: list_offset_transitions(timezone, first_time - _DAY_S, int(now) + _FUTURE_DAYS * _DAY_S)
            for timezone in {main_timezone, *(str(camera["timezone"]) for camera in cameras)}
        },
        last_time=_find_last_time(videos),
        has_live_cameras=any(config.url for config in service.site),
        has_learned=(service.run_directory / LEARNED_FILE).exists(),
        can_search=metadata is None or metadata.is_dual_encoder,
        source_types=SOURCE_TYPES,
        object_classes=OBJECT_CLASSES + STATIC_OBJECT_CLASSES,
    )


@router.get("/timeline")
def get_timeline(
    service: ServiceDependency, day: Annotated[date | None, Query(alias="date", ge=_MIN_DATE, le=_MAX_DATE)] = None
) -> Response:
    """Each camera's highest score in every `BIN_S` seconds of a day; by default, of the last day with footage."""
    videos = service.library.list_videos()
    timezone = _select_main_timezone(videos)
    day = day or to_local_time(_find_last_time(videos) or time.time(), timezone).date()
    midnight = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(timezone) if timezone else None)
    start_time = midnight.timestamp()
    end_time = (midnight + timedelta(days=1)).timestamp()
    bins_by_camera: dict[str, Any] = {}
    if videos:
        run = open_question(service.run_directory, None, (get_correction_start(start_time), end_time))
        rows = run.answers()
        scores = rows.compute_scores().score
        for name, low, high in zip(rows.videos, rows.offsets[:-1].tolist(), rows.offsets[1:].tolist(), strict=True):
            video = run.videos[name]
            if not video.camera_name or video.start_time is None:
                continue
            times = video.start_time + rows.start_s[low:high]
            if (is_in_day := (times >= start_time) & (times < end_time)).any():
                if video.camera_name not in bins_by_camera:
                    bins_by_camera[video.camera_name] = np.full(int(np.ceil((end_time - start_time) / BIN_S)), -1.0)
                bin_indices = ((times[is_in_day] - start_time) // BIN_S).astype(np.intp)
                np.maximum.at(bins_by_camera[video.camera_name], bin_indices, scores[low:high][is_in_day])
    cameras = [
        {"name": name, "scores": [None if score < 0 else round(score, 2) for score in bins.tolist()]}
        for name, bins in sorted(bins_by_camera.items())
    ]
    return _build_response(date=day.isoformat(), start=start_time, end=end_time, cameras=cameras)


@router.get("/events/{id}/overlay")
def get_event_overlay(service: ServiceDependency, id: str) -> Response:
    """The zones and the tracked boxes of a live clip, in its own seconds. Other clips have them in their pixels."""
    event = service.library.find_event(id)
    clip_path = find_live_clip(service.run_directory, event.id)
    if not clip_path or (start_time := read_clip_start_time(clip_path)) is None:
        return _build_response(zones={}, frames=[])
    run = open_question(service.run_directory, None, (start_time, start_time + _MAX_LIVE_CLIP_S))
    rows = run.get_uncorrected_answers()
    frames = []
    if event.video in rows.videos:
        index = rows.videos.index(event.video)
        shift_s = (run.videos[event.video].start_time or 0.0) - start_time
        row_indices = np.arange(*rows.offsets[index : index + 2])
        starts_s = rows.start_s + shift_s
        row_indices = row_indices[(starts_s[row_indices] > -1) & (starts_s[row_indices] < _MAX_LIVE_CLIP_S)]
        frames = list_box_frames(read_scenes(run, rows, ["regions"]), row_indices, starts_s, rows.end_s + shift_s)
    config = merge_camera_configs(read_effective_site(service), event.video)
    return _build_response(zones=dict(config.zones) if config else {}, frames=frames)


def _select_main_timezone(videos: list[Video]) -> str:
    """Return the time zone that all dated videos share, or else "" for the system's."""
    timezones = {video.timezone or "" for video in videos if video.start_time is not None}
    return timezones.pop() if len(timezones) == 1 else ""


def _find_last_time(videos: list[Video]) -> float | None:
    """Return the start of the newest file, or the present if a camera is live."""
    start_times = (time.time() if video.live else video.start_time for video in videos)
    return max((start_time for start_time in start_times if start_time is not None), default=None)


def _build_response(**content: Any) -> Response:
    """ASCII escapes preserve a name that is not UTF-8."""
    return Response(json.dumps(content), media_type="application/json")
