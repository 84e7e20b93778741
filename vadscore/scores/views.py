"""A camera's view as a few hundred bytes of image statistics, and the comparison of two views."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

THUMBNAIL_SIDE = 24
BLOCKS_PER_SIDE = 6
STATISTICS_SIZE = THUMBNAIL_SIDE**2 + BLOCKS_PER_SIDE**2
"""Stored bytes: a luma thumbnail, which is 0 in ignored regions, and then each block's level of fine detail."""
DETAIL_STEPS_PER_OCTAVE = 16

_CELLS_PER_BLOCK = THUMBNAIL_SIDE // BLOCKS_PER_SIDE
_MAX_BLACK_LUMA = 17  # Ignored regions and black borders have no gradient.
_MIN_TEXTURE = 2.0  # The RMS gradient of a textured block, in luma levels. Noise averages out below it.
_MIN_TEXTURED_BLOCKS = 6  # A clock or a logo on a blank frame covers fewer.
_MIN_COSINE = 0.6

Statistics = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class View:
    """Decoded statistics. Gradient directions and relative detail are independent of brightness and contrast."""

    directions: NDArray[np.float32]  # [blocks, gradients], unit length
    is_textured: NDArray[np.bool_]  # [blocks]
    sharpness: NDArray[np.float32]  # [blocks], log2 of fine detail over coarse gradient
    mean_luma: float
    is_featureless: bool

    @property
    def is_blank(self) -> bool:
        return not self.is_textured.any()

    @classmethod
    def from_statistics(cls, statistics: Statistics) -> Self:
        thumbnail = statistics[: THUMBNAIL_SIDE**2].reshape(THUMBNAIL_SIDE, -1).astype(np.float32)
        luma = np.where(thumbnail > _MAX_BLACK_LUMA, thumbnail, np.nan)
        gradients = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 2), np.float32)
        gradients[1:, :, 0] = luma[1:] - luma[:-1]
        gradients[:, 1:, 1] = luma[:, 1:] - luma[:, :-1]
        gradients[np.isnan(gradients)] = 0
        grid = gradients.reshape(BLOCKS_PER_SIDE, _CELLS_PER_BLOCK, BLOCKS_PER_SIDE, -1).swapaxes(1, 2)
        blocks = grid.reshape(BLOCKS_PER_SIDE**2, -1)
        norms = np.sqrt(np.vecdot(blocks, blocks)) + 1e-3
        is_textured = norms >= _MIN_TEXTURE * np.sqrt(blocks.shape[1])
        sharpness = statistics[THUMBNAIL_SIDE**2 :] / np.float32(DETAIL_STEPS_PER_OCTAVE) - np.log2(norms)
        mean_luma = float(thumbnail.sum()) / (int(np.count_nonzero(thumbnail)) or 1)
        is_featureless = np.count_nonzero(is_textured) < _MIN_TEXTURED_BLOCKS
        return cls(blocks / norms[:, None], is_textured, sharpness, mean_luma, bool(is_featureless))

    def compare(self, reference: "View") -> tuple[float, float]:
        """Return the fraction of the textured blocks of `reference` that match, and the change of sharpness in octaves.

        Both are robust to objects that cover a minority of the blocks.
        """
        blocks = reference.is_textured
        if not (block_count := np.count_nonzero(blocks)):
            return 1.0, 0.0
        match_count = np.count_nonzero(np.vecdot(self.directions, reference.directions)[blocks] >= _MIN_COSINE)
        return match_count / block_count, float(
            np.sort((self.sharpness - reference.sharpness)[blocks])[block_count // 2]
        )
