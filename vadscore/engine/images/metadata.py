"""The metadata of an image detector: its model, its training set and its threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, get_type_hints

from vadscore.engine.video.image_files import BIT_DEPTHS, FULL_BIT_DEPTH
from vadscore.errors import ConflictError, NotFoundError
from vadscore.models.checkpoint import Checkpoint, find_checkpoint
from vadscore.store.stored_keys import StoredKey, decode_fields, get_stored_keys


@dataclass(frozen=True)
class ImageDetectorMetadata:
    """How a detector was fitted. It is stored as the `card` object of `images.json`."""

    model: Annotated[str, StoredKey("model")]
    revision: Annotated[str, StoredKey("revision")]
    source: Annotated[str, StoredKey("source")]
    """Where the model was loaded from: `model`, or an exported directory."""
    precision: Annotated[str, StoredKey("precision")]
    max_pixels: Annotated[int | None, StoredKey("max_pixels")]
    image_count: Annotated[int, StoredKey("images")]
    held_out_count: Annotated[int, StoredKey("held_out")]
    threshold: Annotated[float, StoredKey("threshold")]
    false_alarm_rate: Annotated[float, StoredKey("false_alarms")]
    """The probability that a new normal image scores above `threshold`."""
    bit_depth: Annotated[int, StoredKey("bits")] = FULL_BIT_DEPTH
    """The number of significant bits in a 16-bit file."""

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Decode and validate the `card` object. Raises `ValueError` or `TypeError` if it is invalid."""
        metadata = cls(**decode_fields(cls, stored))
        for name, expected_type in get_type_hints(cls).items():
            if not isinstance(value := getattr(metadata, name), expected_type):
                raise ValueError(
                    f"{get_stored_keys(ImageDetectorMetadata)[name]} has the wrong type, got {value!r:.40}"
                )
        if not math.isfinite(metadata.threshold):
            raise ValueError(f"threshold must be finite, got {metadata.threshold}")
        if metadata.bit_depth not in BIT_DEPTHS:
            raise ValueError(f"bits must be one of {BIT_DEPTHS}, got {metadata.bit_depth}")
        return metadata

    def resolve_checkpoint(self, model: str | Path | Checkpoint | None) -> Checkpoint:
        """Return the checkpoint at `model`, or by default at `source`, and require the fitted revision."""
        is_local = Path(self.source).is_dir()
        if model is None and Path(self.source).is_absolute() and not is_local:
            raise NotFoundError(f"the detector's model is no longer at {self.source}; give its location with --model")
        checkpoint = model if isinstance(model, Checkpoint) else find_checkpoint(model or self.source)
        if checkpoint.revision != self.revision and model is None and not is_local:
            checkpoint = find_checkpoint(f"{self.model}@{self.revision}")
        if checkpoint.revision != self.revision:
            raise ConflictError(
                f"the detector was fitted with {self.model} at revision {self.revision}, and cannot score with "
                f"{checkpoint.name} at {checkpoint.revision}. Use that model, or fit again"
            )
        return checkpoint
