"""Resolves a video's camera and start time from its path, its container and the site file."""

import fnmatch
import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from vadscore.engine.scoring.camera_names import assign_camera_names
from vadscore.engine.scoring.layouts import PathInfo, build_camera_id, parse_path
from vadscore.engine.scoring.path_times import TWELVE_HOUR_TIME
from vadscore.engine.scoring.start_times import (
    MODIFICATION_TIME,
    SYSTEM_TIMEZONE,
    convert_to_unix_time,
    get_modification_time,
)
from vadscore.engine.video.source import VideoSource
from vadscore.store.files import compute_key, get_signature_size
from vadscore.store.records import CONTAINER_TIME, Video
from vadscore.store.site import (
    CHANNEL_SEPARATOR,
    CameraConfig,
    IgnoreMask,
    covers_camera,
    get_camera_key,
    merge_camera_configs,
)
from vadscore.store.time_formats import parse_time_suffix

FORMAT_TIME = "the site file's time_format"

_PARSER_VERSION = 1
"""Increment this when `parse_path` changes, so that stored videos are resolved again."""
_TAIL_BYTES = 64 << 10
_WALL_CLOCK_SUFFIXES = (".dav", ".avi")


class CameraResolver:
    """Applies a site file's tables to videos. The result for one video never depends on any other file."""

    def __init__(self, site: Sequence[CameraConfig] = ()) -> None:
        self.site = tuple(site)
        self._file_patterns = [(config.name, compile_file_patterns(config.files)) for config in site if config.files]
        self._format_configs = [config for config in site if config.time_format and not config.files]
        self._path_rules_digest = compute_key(
            _PARSER_VERSION,
            [(config.name, config.files, config.time_format) for config in site if config.files],
            sorted((config.name, config.time_format) for config in self._format_configs),
        )
        self._configs: dict[str, CameraConfig | None] = {}
        self._rules_digests: dict[str | None, str] = {}

    def get_ignore_masks(self, video: Video) -> tuple[IgnoreMask, ...]:
        config = self._get_config(get_camera_key(video))
        return config.ignore if config else ()

    def get_rotation(self, video: Video) -> int:
        """Return the clockwise rotation in degrees that makes the frames of `video` upright."""
        config = self._get_config(get_camera_key(video))
        return (config.rotate or 0) if config else 0

    def is_resolved(self, video: Video) -> bool:
        """Return whether `video` was resolved under the site rules that now apply to its camera."""
        return video.rules_digest == (self._rules_digests.get(video.camera_id) or self._compute_digest(video.camera_id))

    def resolve_opened_video(self, video: Video, video_source: VideoSource) -> Video:
        """Like `resolve_video`, with the creation time and duration from the open file. `video` has its signature."""
        duration_s = (video_source.expected_frames or 0) / video_source.fps
        video = self.resolve_video(video, video_source.created, duration_s)
        if video.time_source in (None, CONTAINER_TIME):
            size = int(get_signature_size(video.file_signature))
            video = replace(video, tail_digest=compute_tail_digest(video.source, size))
        return video

    def resolve_video(self, video: Video, created: datetime | None = None, duration_s: float = 0.0) -> Video:
        """Return `video` with its camera, time zone and start time. This reads no file.

        A camera whose ID changes gets the name that it would have alone in a run; see `assign_camera_names`.
        """
        path_info = self._parse_path(video)
        config = self._get_config(path_info.camera_id)
        container_time = created.isoformat() if created else video.container_time or _recover_container_time(video)
        timezone = config.timezone if config else None
        is_current = timezone == video.timezone and container_time == video.container_time
        resolved = video if is_current else replace(video, timezone=timezone, container_time=container_time)
        if video.frame_count and video.fps:
            duration_s = video.frame_count / video.fps
        start_time, time_source = _resolve_start_time(resolved, path_info, duration_s)
        if _is_same_system_time(video, start_time, time_source):
            start_time = video.start_time
        # Without a time or a table, a directory is only a collection of clips.
        has_camera = time_source or config or video.camera_is_explicit
        camera_id = path_info.camera_id if has_camera else None
        camera = video.camera
        if camera_id != video.camera_id or not (camera and camera_id):
            camera = camera_id and _name_sole_camera(camera_id)
        return replace(
            resolved,
            camera=camera,
            camera_id=camera_id,
            start_time=start_time,
            time_source=time_source,
            rules_digest=self._rules_digests.get(camera_id) or self._compute_digest(camera_id),
        )

    def _parse_path(self, video: Video) -> PathInfo:
        path = normalize_path(video.source)
        path_info = parse_path(path)
        if video.camera_is_explicit and video.camera_id:
            path_info = path_info._replace(camera_id=video.camera_id)
        elif name := next((name for name, pattern in self._file_patterns if pattern.match(path)), None):
            path_info = path_info._replace(camera_id=name)
        config = self._get_config(path_info.camera_id)
        is_derived = CHANNEL_SEPARATOR in path_info.camera_id
        if config and config.time_format and (formatted := _parse_time_format(path, config.time_format)):
            is_same_camera = path_info.time or not is_derived or not covers_camera(config, formatted.camera_id)
            return formatted._replace(camera_id=path_info.camera_id) if is_same_camera else formatted
        # Date directories that only a time_format describes hide the camera's directory from `parse_path`.
        for config in self._format_configs if is_derived else ():
            if config.name.rpartition("/")[2] in path:
                formatted = _parse_time_format(path, config.time_format or "")
                if formatted and covers_camera(config, formatted.camera_id):
                    return formatted
        return path_info

    def _get_config(self, camera_id: str) -> CameraConfig | None:
        if camera_id not in self._configs:
            self._configs[camera_id] = merge_camera_configs(self.site, camera_id)
        return self._configs[camera_id]

    def _compute_digest(self, camera_id: str | None) -> str:
        if camera_id is None:  # Any new table may give such a video a camera.
            rules: object = sorted(config.name for config in self.site)
        else:
            rules = config.timezone if (config := self._get_config(camera_id)) else None
        digest = compute_key(self._path_rules_digest, rules)[:10]
        config = self._get_config(camera_id or "")
        if config and (config.rotate or config.ignore):  # These change the frames, and so can be read back.
            digest += f"/{config.rotate or 0}/{compute_key(config.ignore)[:10]}"
        self._rules_digests[camera_id] = digest
        return self._rules_digests[camera_id]


def get_scored_rotation(video: Video) -> int:
    """Return the site file's `rotate` at the time that `video` was scored."""
    return int(video.rules_digest.split("/")[1]) if "/" in video.rules_digest else 0


def has_same_frames(first: Video, second: Video) -> bool:
    """Return whether two records were resolved with the same rotation and ignore masks."""
    return first.rules_digest.partition("/")[2] == second.rules_digest.partition("/")[2]


def normalize_path(path: str) -> str:
    """Return `path` with forward slashes, and with escapes in place of bytes that are not UTF-8."""
    path = path.replace(os.sep, "/")
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def compile_file_patterns(patterns: Sequence[str]) -> re.Pattern[str]:
    """Compile a table's `files`. Each matches a path or one of its ancestors, literally or as a glob pattern."""
    alternatives = []
    for pattern in map(normalize_path, patterns):
        glob = pattern.replace("/**/", "/*")
        alternatives += [rf"{re.escape(pattern)}(?:/|\Z)", fnmatch.translate(glob), fnmatch.translate(f"{glob}/*")]
    return re.compile("|".join(alternatives))


def compute_tail_digest(path: str, size: int) -> str:
    """Hash the bytes just before offset `size`. The header is excluded, because muxers rewrite it when they finish."""
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        start = file.seek(max(size - _TAIL_BYTES, size // 2))
        return hashlib.sha256(file.read(size - start)).hexdigest()[:20]
    return ""


@lru_cache(maxsize=1024)
def _name_sole_camera(camera_id: str) -> str:
    return assign_camera_names([camera_id])[camera_id]


def _parse_time_format(path: str, time_format: str) -> PathInfo | None:
    """Match `time_format` against the end of `path`, without its extension."""
    directory, *components = os.path.splitext(path)[0].rsplit("/", time_format.count("/") + 1)  # noqa: PTH122
    if not (match := parse_time_suffix("/".join(components), time_format)):
        return None
    return PathInfo(build_camera_id(directory, match[1]), match[0], FORMAT_TIME)


def _resolve_start_time(video: Video, path_info: PathInfo, duration_s: float) -> tuple[float | None, str | None]:
    if path_info.time:
        return convert_to_unix_time(path_info.time, path_info.time_source, video, duration_s)
    if video.container_time:
        created = datetime.fromisoformat(video.container_time)
        return convert_to_unix_time(created, CONTAINER_TIME, video, duration_s)[0], CONTAINER_TIME
    if video.time_source in (CONTAINER_TIME, MODIFICATION_TIME):
        return video.start_time, video.time_source
    if path_info.event_date and duration_s and (end_time := get_modification_time(video)):
        start = datetime.fromtimestamp(end_time - duration_s, ZoneInfo(video.timezone) if video.timezone else None)
        if start.timetuple()[:3] == path_info.event_date:  # Otherwise the file was copied later.
            return end_time - duration_s, MODIFICATION_TIME
    return None, None


def _recover_container_time(video: Video) -> str | None:
    """Return the wall-clock creation time of a record of format 2, which stored only the resulting Unix time."""
    if video.time_source != CONTAINER_TIME or not video.source.lower().endswith(_WALL_CLOCK_SUFFIXES):
        return None
    time = datetime.fromtimestamp(video.start_time or 0, ZoneInfo(video.timezone) if video.timezone else None)
    return time.replace(tzinfo=None).isoformat()


def _is_same_system_time(video: Video, start_time: float | None, time_source: str | None) -> bool:
    """Return whether the new start time differs from the stored one only by a change of the system's time zone."""
    sources = (video.time_source or "", time_source or "")
    if not all(source.endswith(SYSTEM_TIMEZONE) and not source.startswith(FORMAT_TIME) for source in sources):
        return False
    difference_s = abs((video.start_time or 0) - (start_time or 0))
    is_same_clock = sources[0].startswith(TWELVE_HOUR_TIME) == sources[1].startswith(TWELVE_HOUR_TIME)
    return is_same_clock and difference_s % 900 == 0 and difference_s <= 26 * 3600
