"""Reading and writing an image detector's directory."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError

from vadscore.engine.images.metadata import ImageDetectorMetadata
from vadscore.engine.images.method import Method, NormalModel
from vadscore.engine.images.registry import METHODS
from vadscore.engine.images.thumbnails import Thumbnail, load_thumbnails, save_thumbnails
from vadscore.errors import InputError, NotFoundError, VadscoreError, require_choice
from vadscore.export.directory import create_directory_atomically
from vadscore.store.stored_keys import encode_fields

FORMAT = 1
METADATA_FILE = "images.json"


class StoredDetector(NamedTuple):
    metadata: ImageDetectorMetadata
    method: Method
    normal_model: NormalModel
    thumbnails: Mapping[int, Thumbnail]


def write_detector(directory: Path, detector: StoredDetector) -> None:
    """Write `detector` atomically to `directory`, which must be new or empty."""
    stored = {
        "format": FORMAT,
        "method": detector.method.name,
        "card": encode_fields(detector.metadata),
        "settings": detector.method.to_stored(),
    }
    with create_directory_atomically(directory) as temporary_directory:
        detector.normal_model.save(temporary_directory)
        if detector.thumbnails:
            save_thumbnails(temporary_directory, detector.thumbnails)
        (temporary_directory / METADATA_FILE).write_text(json.dumps(stored, indent=2) + "\n")


def read_detector(directory: Path) -> StoredDetector:
    """Read the detector in `directory`. Unknown keys, which a later release may add, are ignored."""
    if not (directory / METADATA_FILE).is_file():
        raise NotFoundError(
            f"{directory} is not an image detector: {METADATA_FILE} is missing. Create one with `vadscore images fit`"
        )
    try:
        stored = json.loads((directory / METADATA_FILE).read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"format must be {FORMAT}, got {stored['format']}; upgrade vadscore")
        metadata = ImageDetectorMetadata.from_stored(stored["card"])
        require_choice("method", stored["method"], METHODS)
        method = METHODS[stored["method"]].from_stored(stored["settings"])
        return StoredDetector(metadata, method, method.load_model(directory), load_thumbnails(directory))
    except VadscoreError as error:
        raise InputError(f"{directory}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise InputError(
            f"{directory}: the detector is damaged ({type(error).__name__}: {error}); fit again"
        ) from error
