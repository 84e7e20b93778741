"""Recognizes stored videos whose files were renamed or moved, so that they are not scored again."""
# ruff: noqa: PTH119

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from vadscore.engine.scoring.cameras import CameraResolver, has_same_frames
from vadscore.store.files import compute_digest, get_signature_size, read_file_signature
from vadscore.store.records import CONTAINER_TIME, Video
from vadscore.store.writer import RunWriter

_MAX_FOLD_S = 3600


class MoveDetector:
    """Matches files by content with the `stored_videos` whose own file is gone or is among `changed_paths`."""

    def __init__(
        self, stored_videos: Iterable[Video], changed_paths: Collection[str], resolver: CameraResolver
    ) -> None:
        self._changed_paths = changed_paths
        self._resolver = resolver
        self._videos_by_size: dict[str, list[Video]] = defaultdict(list)
        for video in stored_videos:
            if video.digest:
                self._videos_by_size[get_signature_size(video.file_signature)].append(video)

    def pop_previous_video(self, video: Video) -> Video | None:
        """Return the stored video that was moved to `video.source`, if any. Each is returned at most once."""
        if not self._videos_by_size:
            return None
        with suppress(OSError):  # Decoding reports the file and the cause.
            candidates = self._videos_by_size.get(get_signature_size(read_file_signature(video.source)), [])
            file_name = os.path.basename(video.source)
            matches = [stored for stored in candidates if self._may_have_moved(stored, video)]
            digest = compute_digest(video.source) if matches else None
            for stored in sorted(matches, key=lambda stored: os.path.basename(stored.source) != file_name):
                if stored.digest == digest:
                    candidates.remove(stored)
                    return stored
        return None

    def _may_have_moved(self, stored: Video, video: Video) -> bool:
        # A dark camera's files may be identical, so a deleted file must not match one with another start time.
        if video.start_time is not None and stored.start_time is not None and stored.time_source != CONTAINER_TIME:
            difference_s = abs(stored.start_time - video.start_time)
            if difference_s > _MAX_FOLD_S or (
                difference_s and self._compute_moved_start_time(stored, video) != stored.start_time
            ):
                return False
        if not has_same_frames(stored, video):
            return False
        is_vacated = stored.source in self._changed_paths or not os.path.lexists(stored.source)
        return is_vacated and stored.source != video.source

    def _compute_moved_start_time(self, stored: Video, video: Video) -> float | None:
        """Return the start time of `stored` at the path of `video`. Only `stored` can resolve a repeated hour."""
        return self._resolver.resolve_video(replace(stored, source=video.source)).start_time


def follow_moved_directories(moves: Iterable[tuple[Video, Video]], writer: RunWriter, resolver: CameraResolver) -> None:
    """Move the records of deleted files along with their directory, so that their camera keeps a single ID.

    Args:
        moves: The (previous, current) records of the videos whose files have moved.
        writer: The run.
        resolver: The site's rules.
    """
    roots_by_camera = {
        previous.camera_id: _strip_common_suffix(previous.source, current.source)
        for previous, current in moves
        if previous.camera_id and previous.camera_id != current.camera_id
    }
    roots_by_camera = {
        camera_id: roots for camera_id, roots in roots_by_camera.items() if not os.path.lexists(roots[0])
    }
    for video in list(writer.videos.values()) if roots_by_camera else ():
        if (roots := roots_by_camera.get(video.camera_id or "")) and video.source.startswith(roots[0] + os.sep):
            source = roots[1] + video.source.removeprefix(roots[0])
            if not os.path.lexists(source):
                writer.update_video(video.name, resolver.resolve_video(replace(video, source=source)))


def _strip_common_suffix(previous_path: str, current_path: str) -> tuple[str, str]:
    while (previous := os.path.split(previous_path))[1] == (current := os.path.split(current_path))[1] != "":
        previous_path = previous[0]
        current_path = current[0]
    return previous_path, current_path
