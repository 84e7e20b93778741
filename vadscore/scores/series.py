"""Scores for intervals of frames: the output of every detector, and the input of every metric."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FRAMES_PER_UNIT = 16


@dataclass(frozen=True, eq=False)
class Scores:
    """Rows of many videos, by video and in frame order.

    Video `videos[i]` has the rows `offsets[i]:offsets[i + 1]`. A row covers frames `[start, end)`, counted from 0.
    """

    videos: tuple[str, ...]
    offsets: NDArray[np.int64]  # [videos + 1]
    start: NDArray[np.int64]  # [rows]
    end: NDArray[np.int64]  # [rows]
    score: NDArray[np.float64]  # [rows]

    def iterate_videos(self) -> Iterator[tuple[str, slice]]:
        """Yield each video's name and the slice of its rows."""
        for name, start, stop in zip(self.videos, self.offsets[:-1].tolist(), self.offsets[1:].tolist(), strict=True):
            yield name, slice(start, stop)
