"""One question's rows as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.kernels import readouts
from vadscore.scores.series import Scores
from vadscore.store.arrow_conversion import to_arrow_indices
from vadscore.store.questions import Question
from vadscore.store.records import Box
from vadscore.store.rows import UNIT_COLUMNS
from vadscore.store.scene_columns import decode_box


@dataclass(frozen=True, eq=False)
class Answers:
    """One question's rows, by video and in frame order. Video `i` has the rows `offsets[i]:offsets[i + 1]`.

    The arrays from `unit` to `box` are the stored columns of the same names.
    """

    question: Question
    videos: tuple[str, ...]
    offsets: NDArray[np.int64]  # [videos + 1]
    unit: NDArray[np.int64]  # [rows], as are the next six
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    scored: NDArray[np.bool_]
    still: NDArray[np.bool_]
    loglik: NDArray[np.float32]  # [rows, answers]
    text: pa.ChunkedArray
    box: pa.ChunkedArray | None = None

    def get_box(self, row_index: int) -> Box | None:
        """Return the box of the region that matches a search in one row, if any does."""
        return None if self.box is None else decode_box(self.box[row_index])

    def compute_scores(self, readout: str = "prob") -> Scores:
        score = readouts.compute_readout(self.loglik, self.question.values, readout)
        return Scores(self.videos, self.offsets, self.start, self.end, score)

    def compute_mass(self) -> NDArray[np.float64]:
        return readouts.compute_mass(self.loglik)

    def get_video_indices(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.videos)), np.diff(self.offsets))

    def get_row_indices(self, video_indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the indices of the rows of `video_indices`, in the order of those videos."""
        counts = np.diff(self.offsets)[video_indices]
        return np.repeat(self.offsets[video_indices] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())

    def take(self, row_indices: NDArray[np.int64]) -> Self:
        """Return the rows at `row_indices`, in which each video's rows must be contiguous and ascending."""
        if len(row_indices) == len(self.unit) and (np.diff(row_indices) > 0).all():
            return self
        video_indices = self.get_video_indices()[row_indices]
        offsets = np.flatnonzero(np.diff(video_indices, prepend=-1))
        return replace(
            self,
            videos=tuple(self.videos[index] for index in video_indices[offsets].tolist()),
            offsets=np.append(offsets, len(row_indices)),
            text=self.text.take(to_arrow_indices(row_indices)),
            box=None if self.box is None else self.box.take(to_arrow_indices(row_indices)),
            **{name: getattr(self, name)[row_indices] for name in (*UNIT_COLUMNS, "loglik")},
        )
