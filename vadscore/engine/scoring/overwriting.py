"""Handles a stored video whose file has changed: the file either grew, or was overwritten by another recording."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from vadscore.engine.scoring.cameras import compute_tail_digest
from vadscore.engine.scoring.start_times import get_modification_time
from vadscore.store.files import get_signature_size
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

log = logging.getLogger(__name__)

OVERWRITTEN_MARKER = " (overwritten)"
"""Appended to the source of an archived video, so that it matches no file."""

_CHUNK_BYTES = 1 << 20


def archive_overwritten_video(video: Video, writer: RunWriter) -> None:
    """Keep the stored video of this name under another, if the newly opened `video` is a different recording."""
    stored = writer.videos.get(video.name)
    if not stored or stored.forgotten or stored.file_signature == video.file_signature:
        return
    if stored.digest and stored.digest == video.digest:
        return
    is_dated = stored.start_time is not None and video.start_time is not None
    if is_dated and stored.start_time == video.start_time:
        if _get_size(video) <= _get_size(stored):
            log.warning(f"{video.source} has changed since it was scored, so its scores are replaced")
    elif os.path.isdir(video.source):  # noqa: PTH112
        log.warning(f"{video.source} has changed since it was scored, so its scores are replaced")
    elif is_dated or not _has_grown(stored, video):
        name = archive_video(stored, writer).name
        log.warning(f"{video.source} contains a new recording. The scores of the earlier one are kept as {name}")


def archive_video(video: Video, writer: RunWriter) -> Video:
    """Free the name and the path of a stored video by renaming it to NAME@TIME. Returns the new record."""
    time = datetime.fromtimestamp(video.start_time or get_modification_time(video) or 0, UTC)
    names = (f"{video.name}@{time:%Y%m%dT%H%M%SZ}" + (f"-{number}" if number > 1 else "") for number in count(1))
    name = next(name for name in names if name not in writer.videos and name not in writer.foreign_videos)
    writer.update_video(video.name, replace(video, name=name, source=video.source + OVERWRITTEN_MARKER))
    return writer.videos[name]


def _has_grown(stored: Video, video: Video) -> bool:
    """Return whether the file of `video` is longer than that of `stored`, and still contains its content."""
    size = _get_size(stored)
    if _get_size(video) < size:
        return False
    if stored.tail_digest:
        # A header that was finalized leaves the size equal, but so does a preallocated file, which ends in zeros.
        return _get_size(video) > size and compute_tail_digest(video.source, size) == stored.tail_digest
    # A record of format 1 or 2 has only the digest of the whole file, and an unfinished one may lack that too.
    return not stored.digest or _compute_prefix_digest(video.source, size) == stored.digest


def _compute_prefix_digest(path: str, size: int) -> str:
    digest = hashlib.sha256()
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        for offset in range(0, size, _CHUNK_BYTES):
            digest.update(file.read(min(_CHUNK_BYTES, size - offset)))
    return digest.hexdigest()


def _get_size(video: Video) -> int:
    return int(get_signature_size(video.file_signature) or 0)
