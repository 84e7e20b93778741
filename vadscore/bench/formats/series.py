"""Scores as a file stores them, before they are aligned with the videos' frames."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.series import Scores


@dataclass(frozen=True, eq=False)
class ScoreSeries:
    """One video's scores in frame order. The video's frame count is unknown."""

    score: NDArray[Any]  # [rows]
    start: NDArray[np.int64] | None = None  # [rows] the first frame of each score, if the file has it


VideoScores: TypeAlias = Scores | dict[str, ScoreSeries]
"""One detector's scores: rows with a start and an end frame, or a series per video name."""
