"""The result of scoring one image."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from vadscore.engine.images.neighbours import FloatArray
from vadscore.engine.images.thumbnails import Thumbnail
from vadscore.errors import UsageError

MAX_MAP_SIDE = 512


@dataclass(frozen=True)
class ScoredImage:
    """One image's result from `ImageDetector.score`.

    Attributes:
        path: The image file.
        score: Higher is more anomalous. None if the image could not be read.
        verdict: `normal`, `anomalous` or `unreadable`.
        reason: What differs from the normal images, or why the image could not be read.
        sentences: The reason as full sentences.
        nearest: The `name` and `jpeg` of the nearest normal image. None if the detector has no thumbnails.
        size: The image's height and width.
        patch_scores: The anomaly map at the resolution of the model's patches, if the method has one.
    """

    path: Path
    score: float | None
    verdict: str
    reason: str
    sentences: tuple[str, ...] = ()
    nearest: Thumbnail | None = field(default=None, repr=False)
    size: tuple[int, int] = (0, 0)
    patch_scores: FloatArray | None = field(default=None, repr=False, compare=False)

    def anomaly_map(self) -> FloatArray:
        """Compute the anomaly map.

        Returns:
            A float32 array with the image's height and width, reduced to at most 512 a side. Its maximum is `score`.

        Raises:
            UsageError: The method is not `parts`, or the image could not be read.
        """
        if self.patch_scores is None or self.score is None:
            raise UsageError(f"{self.path} has no anomaly map: the method parts gives one for each readable image")
        scale = min(1, MAX_MAP_SIDE / max(self.size))
        height, width = (max(1, round(side * scale)) for side in self.size)
        resized = Image.fromarray(self.patch_scores).resize((width, height), Image.Resampling.BICUBIC)
        values = np.asarray(resized).clip(0)
        return values / values.max() * self.score
