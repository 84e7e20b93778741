"""A video that is stored as a directory of numbered images, as in many research datasets."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import combinations
from pathlib import Path
from typing import cast

import av
import numpy as np

from vadscore.engine.video.container import DECODER_OPTIONS, MAX_PIXELS, VIDEO_SUFFIXES
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.luma import GRID
from vadscore.engine.video.metadata import DEFAULT_FPS
from vadscore.errors import InputError

_NUMBERED_IMAGE_NAME = re.compile(r"(?!\.)(.*\D|)(\d{1,18})(\.(?:jpe?g|png|tiff?|bmp|webp))", re.IGNORECASE)
_DCF_PHOTO_NAME = re.compile(r"(?=\d*[A-Z_])[A-Z\d_]{4}\d{4}\.\w+")  # IMG_0001, DSC00001, P1000001
_CODECS = {b"\xff\xd8": "mjpeg", b"\x89P": "png", b"II": "tiff", b"MM": "tiff", b"BM": "bmp", b"RI": "webp"}
_MIN_FRAME_COUNT = 8
_MAX_NOISE_LUMA = 1.0  # the mean luma difference between frames of a static scene
_MAX_ADJACENT_RATIO = 0.6  # the difference between adjacent frames, divided by that between distant ones


def is_frame_directory(directory: Path, names: Collection[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is one video. Reads at most 14 images."""
    if directory.name.endswith("_gt") or any(Path(name).suffix.lower() in VIDEO_SUFFIXES for name in names):
        return False  # A `_gt` directory contains a dataset's ground-truth masks.
    sequence = _find_longest_sequence(names)
    if (
        len(sequence) < _MIN_FRAME_COUNT
        or not _is_dense(sequence)
        or _DCF_PHOTO_NAME.fullmatch(sequence[min(sequence)])
    ):
        return False
    paths = [directory / name for name in sequence.values()]
    pairs = [[_read_image(path) for path in paths[len(paths) * octile // 8 - 1 :][:2]] for octile in range(1, 8)]
    adjacent_difference = np.median([_measure_difference(first, second) for first, second in pairs])
    distant_difference = np.median(
        [_measure_difference(first[0], second[0]) for first, second in combinations(pairs, 2)]
    )
    # Photos of one subject are also similar, but adjacent ones no more than distant ones.
    return bool(adjacent_difference < _MAX_NOISE_LUMA or adjacent_difference < _MAX_ADJACENT_RATIO * distant_difference)


class FrameDirectorySource:
    """A `VideoSource` of the directory's longest sequence of numbered images, in numerical order."""

    decoder = "pyav"
    fps = DEFAULT_FPS
    created: datetime | None = None
    warning: str | None = None
    truncated = False

    def __init__(self, directory: Path) -> None:
        try:
            sequence = _find_longest_sequence(os.listdir(directory))  # noqa: PTH208
        except OSError as error:
            raise InputError(f"{directory}: cannot be read ({error.strerror})") from None
        if not sequence:
            raise InputError(f"{directory}: is not a regular file, nor a directory of numbered images")
        # In a dense sequence, a missing number is a lost frame.
        numbers = range(min(sequence), max(sequence) + 1) if _is_dense(sequence) else sequence
        self._directory = directory
        self._names = [sequence.get(number) for number in numbers]
        self.expected_frames: int | None = len(self._names)
        self.damage: str | None = None
        first_frame = next(filter(None, (_read_image(directory / name) for name in sequence.values())), None)
        if first_frame is None:
            raise InputError(f"{directory}: none of its numbered images can be decoded")
        self._first_frame = first_frame
        self.size = first_frame.size

    def frames(self) -> Iterator[PyAVFrame]:
        last_frame = self._first_frame
        lost_indices = []
        for index, name in enumerate(self._names):
            frame = _read_image(self._directory / name) if name else None
            if frame is None:
                lost_indices.append(index)
            last_frame = frame or last_frame
            yield last_frame.with_timestamp(index / self.fps)
        if lost_indices:
            self.damage = (
                f"an image is missing or damaged at frame {lost_indices[0]}; "
                f"the nearest frame replaces lost frames ({len(lost_indices)})"
            )

    def close(self) -> None:
        """No file stays open."""


def _find_longest_sequence(names: Collection[str]) -> dict[int, str]:
    """Return the largest set of names that differ only in a number, keyed and sorted by that number."""
    sequence: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_NUMBERED_IMAGE_NAME.fullmatch, sorted(names))):
        sequence[match[1], match[3].lower()][int(match[2])] = match[0]
    return dict(sorted(max(sequence.values(), key=len, default={}).items()))


def _is_dense(sequence: dict[int, str]) -> bool:
    return len(sequence) >= 0.9 * (max(sequence) - min(sequence) + 1)


def _measure_difference(first: PyAVFrame | None, second: PyAVFrame | None) -> float:
    if first is None or second is None or first.size != second.size:
        return np.inf
    return float(
        np.abs((first.compute_luma() - second.compute_luma()).reshape(GRID // 4, 4, GRID // 4, 4).mean((1, 3))).mean()
    )


def _read_image(path: Path) -> PyAVFrame | None:
    try:
        if not path.is_file() or path.stat().st_size > 8 * MAX_PIXELS:
            return None
        data = path.read_bytes()
        context = cast(av.VideoCodecContext, av.CodecContext.create(_CODECS[data[:2]], "r"))
        context.options = dict(DECODER_OPTIONS)
        context.thread_count = 1
        return PyAVFrame((context.decode(av.Packet(data)) + context.decode(None))[0], 0.0)
    except (OSError, av.FFmpegError, LookupError):
        return None
