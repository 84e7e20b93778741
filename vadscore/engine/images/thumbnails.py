"""JPEG thumbnails, and the file in which a detector stores those of its normal images."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save_file

from vadscore.engine.video.image_files import read_image
from vadscore.errors import InputError
from vadscore.kernels.threads import map_in_threads, resolve_thread_count

THUMBNAILS_FILE = "thumbnails.safetensors"
THUMBNAIL_SIDE = 384


class Thumbnail(NamedTuple):
    name: str
    jpeg: bytes


def encode_thumbnail(path: Path, max_side: int, bit_depth: int) -> bytes:
    """Return a JPEG with sides of at most `max_side`, or no bytes if `path` is no longer readable."""
    try:
        image = Image.fromarray(read_image(path, max_side, bit_depth))
        jpeg = io.BytesIO()
    except InputError:
        return b""
    image.thumbnail((max_side, max_side))
    image.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


def create_thumbnails(paths: Sequence[Path], indices: Sequence[int], bit_depth: int) -> dict[int, Thumbnail]:
    """Return the thumbnails of `paths` at `indices`, each named by its path relative to the common directory."""
    directory = os.path.commonpath([path.parent for path in paths])
    jpegs = map_in_threads(
        lambda index: encode_thumbnail(paths[index], THUMBNAIL_SIDE, bit_depth), indices, min(4, resolve_thread_count())
    )
    return {
        index: Thumbnail(str(paths[index].relative_to(directory)), jpeg)
        for index, jpeg in zip(indices, jpegs, strict=True)
    }


def save_thumbnails(directory: Path, thumbnails: Mapping[int, Thumbnail]) -> None:
    names = json.dumps({index: thumbnail.name for index, thumbnail in thumbnails.items()})
    jpegs = {str(index): np.frombuffer(thumbnail.jpeg, np.uint8) for index, thumbnail in thumbnails.items()}
    save_file(jpegs, directory / THUMBNAILS_FILE, {"names": names})


def load_thumbnails(directory: Path) -> dict[int, Thumbnail]:
    """Return the stored thumbnails. An exported detector has no thumbnails file."""
    if not (directory / THUMBNAILS_FILE).exists():
        return {}
    with safe_open(directory / THUMBNAILS_FILE, "numpy") as file:
        names = json.loads(file.metadata()["names"])
        return {int(index): Thumbnail(str(name), file.get_tensor(index).tobytes()) for index, name in names.items()}
