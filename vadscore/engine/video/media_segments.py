"""Fragmented MP4 that is split into an initialization segment (`init.mp4`) and media segments (`*.m4s`).

Each media segment is one video, and is read as its initialization segment followed by its own bytes.
"""

import io
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from vadscore.engine.video.file_structure import read_mp4_box_types

MEDIA_SEGMENT_SUFFIX = ".m4s"

_INIT_SEGMENT_NAME = re.compile(r"(?!\.).*init.*\.(?:mp4|m4s)", re.IGNORECASE)
_MAX_INIT_SEGMENT_BYTES = 1 << 20


class SegmentReader(io.RawIOBase):
    """A seekable stream of `header` followed by the file at `path`."""

    def __init__(self, header: bytes, path: Path) -> None:
        self._header = header
        self._position = 0
        self._file = path.open("rb", buffering=0)

    def read(self, size: int = -1) -> bytes:
        if self._position < len(self._header):
            data = self._header[self._position :][: size if size >= 0 else None]
        else:
            self._file.seek(self._position - len(self._header))
            data = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = len(self._header) + os.fstat(self._file.fileno()).st_size
        self._position = max(0, offset + (0, self._position, size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        with suppress(AttributeError):  # The finalizer also runs if opening the file failed.
            self._file.close()
        super().close()


def read_init_segment(path: Path) -> bytes | None:
    """Return the initialization segment for the media segment at `path`, or None if its directory has none."""
    # The usual name is tried first, since listing the directory for every segment would take quadratic time.
    if is_init_segment(init_path := path.with_name("init.mp4")):
        return init_path.read_bytes()
    init_names = _list_init_segments(path.parent, os.listdir(path.parent))  # noqa: PTH208
    return path.with_name(_select_init_segment(path.name, init_names)).read_bytes() if init_names else None


def is_init_segment(path: Path) -> bool:
    """Return whether the file is named like an initialization segment, and has an MP4 header but no media data."""
    with suppress(OSError):
        if (
            _INIT_SEGMENT_NAME.fullmatch(path.name)
            and path.is_file()
            and path.stat().st_size <= _MAX_INIT_SEGMENT_BYTES
        ):
            box_types = read_mp4_box_types(path)
            return b"moov" in box_types and b"mdat" not in box_types
    return False


def list_auxiliary_segments(directory: Path, names: Collection[str]) -> set[str]:
    """Return those of `names` that have no frames: initialization segments, and the segments of audio tracks."""
    init_names = _list_init_segments(directory, names)
    audio_names = set()
    with suppress(OSError):
        audio_names = {name for name in init_names if b"vide" not in (directory / name).read_bytes()}
    segment_names = (name for name in names if audio_names and name.lower().endswith(MEDIA_SEGMENT_SUFFIX))
    return {*init_names, *(name for name in segment_names if _select_init_segment(name, init_names) in audio_names)}


def _list_init_segments(directory: Path, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if "init" in name.lower() and is_init_segment(directory / name))


def _select_init_segment(segment_name: str, init_names: list[str]) -> str:
    """Select by shared words: `init-stream1.m4s` belongs to `chunk-stream1-00007.m4s`."""
    words = set(re.split(r"[\W_]+", segment_name)[:-1])
    return max(init_names, key=lambda name: len(words.intersection(re.split(r"[\W_]+", name))))
