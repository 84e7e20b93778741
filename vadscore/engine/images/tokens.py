"""An image represented by the dual encoder's patch tokens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.images.neighbours import FloatArray


@dataclass(frozen=True, eq=False)
class PatchTokens:
    early_mean: FloatArray  # [width]
    """The mean of an early layer's tokens, which measures the amount of each colour and texture."""
    quantised: NDArray[np.int8]  # [patches, width]
    """A later layer's tokens in row-major order. Only their directions matter, and int8 fits thousands of images."""

    @classmethod
    def from_layers(cls, early: FloatArray, late: FloatArray) -> "PatchTokens":
        return cls(
            normalise_vectors(early).mean(0), np.rint(late * (127 / np.abs(late).max(1, keepdims=True))).astype(np.int8)
        )


def normalise_vectors(vectors: NDArray[np.number]) -> FloatArray:
    """Return `vectors` in float32, with unit length along the last axis."""
    floats = vectors.astype(np.float32)
    floats /= np.maximum(np.sqrt(np.vecdot(floats, floats)), 1e-12)[..., None]
    return floats
