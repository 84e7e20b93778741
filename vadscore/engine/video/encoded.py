"""Encoded videos and images that a program holds as bytes or as a file object."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vadscore.engine.video.image_files import RgbArray, open_image, read_image
from vadscore.errors import InputError

_BYTES_TYPES = (bytes, bytearray, memoryview)


def is_encoded(video: Any) -> bool:
    return isinstance(video, _BYTES_TYPES) or hasattr(video, "read")


@contextmanager
def spool_to_file(video: Any) -> Iterator[Path]:
    """Write bytes or a file object to a temporary file, so that they pass the same guards as any file."""
    with tempfile.TemporaryDirectory(prefix="vadscore-") as directory:
        path = Path(directory, "video")
        with path.open("wb") as file:
            if isinstance(video, _BYTES_TYPES):
                file.write(video)
            else:
                shutil.copyfileobj(video, file)
        yield path


def is_single_image(path: Path) -> bool:
    try:
        with open_image(path) as image:
            # Motion JPEG is a sequence of complete JPEG files.
            return image.format != "JPEG" or b"\xff\xd9\xff\xd8" not in path.read_bytes()
    except InputError:
        return False


def read_spooled_image(path: Path, name: str) -> RgbArray:
    """Read a temporary file, whose errors name `name` and not `path`."""
    try:
        return read_image(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), name)) from None
