"""Warns of site tables that have no effect, and of times in paths that need a `time_format`."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice

from vadscore.engine.scoring.cameras import FORMAT_TIME, compile_file_patterns, normalize_path
from vadscore.engine.scoring.layouts import parse_path
from vadscore.messages import format_count
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, covers_camera, get_camera_key

log = logging.getLogger(__name__)

_MAX_WARNINGS = 20


def warn_of_unused_tables(site: Sequence[CameraConfig], videos: Iterable[Video]) -> None:
    """Log each table, `files` pattern and `time_format` given in this call that matches none of `videos`."""
    if configs := [config for config in site if not config.is_stored]:
        for message in islice(_describe_unused_tables(configs, videos), _MAX_WARNINGS):
            log.warning(message)


def warn_of_ambiguous_times(videos: Iterable[Video]) -> None:
    """Log one warning for those of `videos` whose name seems to contain a time that was not read."""
    ambiguities = [
        f"{video.source}: {ambiguity}"
        for video in videos
        if video.start_time is None and (ambiguity := parse_path(normalize_path(video.source)).ambiguity)
    ]
    if ambiguities:
        log.warning(
            f"{ambiguities[0]}, so the start time of {format_count(len(ambiguities), 'file')} is unknown. "
            "Set the camera's time_format in a site file"
        )


def _describe_unused_tables(configs: Sequence[CameraConfig], videos: Iterable[Video]) -> Iterator[str]:
    videos_by_camera = defaultdict(list)
    for video in videos:
        videos_by_camera[get_camera_key(video)].append(video)
    examples = [camera_videos[0] for camera_id, camera_videos in videos_by_camera.items() if camera_id]
    for config in configs:
        table = f"{config.site_file or 'site'}: [{config.name}]"
        groups = [group for camera_id, group in videos_by_camera.items() if covers_camera(config, camera_id)]
        for pattern in config.files:
            regex = compile_file_patterns([pattern])
            if not any(regex.match(normalize_path(video.source)) for group in groups for video in group):
                hint = _describe_nearest(pattern, examples, lambda video: video.source)
                yield f"{table}: files entry {pattern} matches no video{hint}"
        if not (groups or config.files or config.url):
            hint = _describe_nearest(config.name, examples, lambda video: video.camera_name or "")
            yield f"{table} matches no camera{hint}"
        time_sources = (video.time_source or "" for group in groups for video in group)
        if groups and config.time_format and not any(source.startswith(FORMAT_TIME) for source in time_sources):
            yield f"{table}: time_format {config.time_format} matches no path, such as {groups[0][0].source}"


def _describe_nearest(text: str, examples: Sequence[Video], get_text: Callable[[Video], str]) -> str:
    """Name the camera whose example video has the text that is most similar to `text`."""
    if not examples:
        return "; the run has no camera"
    nearest = max(examples, key=lambda video: SequenceMatcher(None, text.lower(), get_text(video).lower()).ratio())
    return f"; the nearest camera is {nearest.camera_name} ({nearest.source})"
