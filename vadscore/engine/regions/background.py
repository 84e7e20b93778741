"""A per-pixel background model for two samples a second, which is usable from the first sample on."""

import math
from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np

from vadscore.engine.regions.images import Image
from vadscore.engine.regions.rectangles import Rectangle, merge_fragments

_MIN_THRESHOLD = 12
"""Luma levels."""
_DEVIATION_FACTOR = 3.5
_LEARNING_RATE = 0.05
_MAX_INITIAL_LEARNING_RATE = 0.2
_MAX_STABLE_STEP = 6
_ESTABLISHED_AGE = 4
"""Until a pixel has matched this many samples, it may show an object that was moving in the first frame."""
_INITIAL_SAMPLE_COUNT = 16
_MAX_QUIET_DEVIATION = 1.5
_MIN_DYNAMIC_DEVIATION = 4.0
_MAX_GLOBAL_STEP = 2
_MAX_FOREGROUND_FRACTION = 0.6
_MAX_SPARSE_FRACTION = 0.004
_MIN_BLOB_AREA = 8
_MAX_BLOB_COUNT = 256
_CLOSING_KERNEL = np.ones((7, 3), np.uint8)
_EDGE_KERNEL = np.ones((3, 3), np.uint8)
_SWAY_KERNEL = np.ones((15, 15), np.uint8)
_MIN_EDGE_SHARPNESS = 0.3
_MIN_TEXTURE = 5.0
_MAX_TEXTURE_CORRELATION = 0.85


class BackgroundModel:
    """A running mean and absolute deviation. The deviation raises the threshold on leaves, water and noise.

    OpenCV's subtractors cannot exclude tracked objects from learning, and need tens of samples to initialize.
    For each unit, call `detect_blobs`, then any queries, then `learn`.
    """

    def __init__(self, image: Image) -> None:
        self._image = _smooth_image(image)
        self._earlier = self._image
        self._previous = self._image
        self._mean = self._image.astype(np.float32)
        self._deviation = np.zeros_like(self._mean)
        self._background = self._image.copy()
        self._difference = np.zeros_like(self._image)
        self._foreground = np.zeros_like(self._image)
        self._age = np.zeros_like(self._image)  # the number of samples that matched the mean, saturating
        self._may_be_ghost = np.zeros(image.shape, bool)  # near what was moving in the first unit
        self._sample_count = 0
        self.is_sparse = True
        """Whether nearly all of the current image is background."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._image.shape

    def detect_blobs(self, image: Image, earlier: Image, skipped_count: int = 0) -> list[Rectangle] | None:
        """Return the foreground's connected components, or None if most of the view has changed.

        Args:
            image: The unit's image.
            earlier: The image shortly before it.
            skipped_count: The number of unchanged samples since the last call.
        """
        self._previous = self._image
        self._image = _smooth_image(image)
        self._earlier = _smooth_image(earlier)
        if skipped_count:
            self._sample_count += skipped_count
            cv2.add(self._age, min(skipped_count, 255), self._age, cv2.bitwise_not(self._foreground))
        self._background = cast(Image, cv2.convertScaleAbs(self._mean))
        self._compensate_illumination()
        if not self._sample_count:
            is_moving = cv2.compare(cv2.absdiff(self._image, self._earlier), _MIN_THRESHOLD, cv2.CMP_GT)  # type: ignore[call-overload]
            self._may_be_ghost = cv2.dilate(is_moving, _SWAY_KERNEL, iterations=2) > 0
        if self._sample_count < _INITIAL_SAMPLE_COUNT and self._may_be_ghost.any():
            self._replace_unestablished_pixels()
        self._difference = cast(Image, cv2.absdiff(self._image, self._background))
        threshold = cv2.max(cv2.convertScaleAbs(self._deviation, alpha=_DEVIATION_FACTOR), _MIN_THRESHOLD)
        self._foreground = cast(Image, cv2.compare(self._difference, threshold, cv2.CMP_GT))
        pixel_count = cv2.countNonZero(self._foreground)
        self.is_sparse = pixel_count < _MAX_SPARSE_FRACTION * self._image.size
        if not self.is_sparse:  # Tolerating a displacement of one pixel would erase most of a distant figure.
            novelty = _measure_novelty(self._image, self._background, _EDGE_KERNEL)
            self._foreground = cast(Image, cv2.compare(novelty, threshold, cv2.CMP_GT))
            pixel_count = cv2.countNonZero(self._foreground)
        if pixel_count > _MAX_FOREGROUND_FRACTION * self._image.size:
            return None
        return self._find_components() if pixel_count >= _MIN_BLOB_AREA else []

    def learn(self, tracked: Iterable[Rectangle]) -> None:
        """Update the model, except within the `tracked` rectangles."""
        self._sample_count += 1
        is_untracked = np.full_like(self._image, 255)
        for rectangle in tracked:
            is_untracked[rectangle.to_slices(2)] = 0
        is_background = cv2.subtract(is_untracked, self._foreground)
        cv2.accumulateWeighted(self._image, self._mean, 2 * _LEARNING_RATE, is_background)
        cv2.add(self._age, 1, self._age, is_background)
        # The smaller of the two differences is large only where the foreground also keeps changing.
        flicker = cv2.min(cv2.min(self._difference, cv2.absdiff(self._image, self._previous)), 3 * _MIN_THRESHOLD)
        rate = min(max(1 / self._sample_count, _LEARNING_RATE), _MAX_INITIAL_LEARNING_RATE)
        cv2.accumulateWeighted(flicker, self._deviation, rate, is_untracked)

    def absorb(self, rectangle: Rectangle) -> None:
        """Make the current content of `rectangle` part of the background."""
        area = rectangle.to_slices(2)
        self._mean[area] = self._image[area]

    def reset_deviation(self, rectangle: Rectangle) -> None:
        """Undo what was learned from an object before its track was confirmed."""
        self._deviation[rectangle.to_slices(2)] *= _LEARNING_RATE

    def measure_foreground(self, rectangle: Rectangle) -> float:
        """Return the fraction of `rectangle` that is foreground."""
        return cv2.countNonZero(self._foreground[rectangle.to_slices()]) / rectangle.area

    def measure_change(self, rectangle: Rectangle) -> float:
        """Return the fraction of `rectangle` that has changed since the previous unit."""
        area = rectangle.to_slices()
        return float(np.mean(cv2.absdiff(self._image[area], self._previous[area]) > _MIN_THRESHOLD))

    def is_persistent(self, rectangle: Rectangle) -> bool:
        """Return whether the blob overlaps foreground in the earlier image, which a raindrop or an insect does not."""
        area = rectangle.to_slices()
        is_foreground = self._foreground[area] > 0
        was_foreground = cv2.absdiff(self._earlier[area], self._background[area])[is_foreground] > _MIN_THRESHOLD
        return bool(4 * np.count_nonzero(was_foreground) >= max(len(was_foreground), 1))

    def measure_age(self, rectangle: Rectangle) -> float:
        """Return the median number of samples for which the background in `rectangle` was seen."""
        return float(np.median(self._age[rectangle.to_slices()]))

    def is_distinct(self, rectangle: Rectangle) -> bool:
        """Return whether most of the blob has levels that the nearby background lacks, as displaced leaves do not."""
        area = rectangle.to_slices(_SWAY_KERNEL.shape[0] // 2)
        novelty = _measure_novelty(self._image[area], self._background[area], _SWAY_KERNEL)
        is_novel = novelty[self._foreground[area] > 0] > _MIN_THRESHOLD
        return bool(2 * np.count_nonzero(is_novel) > len(is_novel))

    def is_quiet(self, rectangle: Rectangle) -> bool:
        """Return whether the area around `rectangle` is known to have no moving background."""
        return self._sample_count > 1 and self._measure_deviation(rectangle) < _MAX_QUIET_DEVIATION

    def is_dynamic(self, rectangle: Rectangle) -> bool:
        """Return whether the area around `rectangle` changes constantly, as leaves in the wind do."""
        return self._measure_deviation(rectangle) >= _MIN_DYNAMIC_DEVIATION

    def measure_shift(self, rectangle: Rectangle) -> tuple[float, float] | None:
        """Return the blob's displacement in pixels since the earlier image, or None if it does not appear there."""
        size = max(rectangle.width, rectangle.height)
        template_area = rectangle.to_slices(2)
        search_area = rectangle.to_slices(size + 4)
        # Differences from the background are matched, so that static texture cannot attract the template.
        template = self._difference[template_area]
        search_image = cv2.absdiff(self._earlier[search_area], self._background[search_area])
        scale = min(1.0, 24 / size)
        if min(template.shape) * scale < 2:
            return None
        if scale < 1:
            template, search_image = (cv2.resize(image, None, fx=scale, fy=scale) for image in (template, search_image))  # type: ignore[assignment]
        _, correlation, _, (column, row) = cv2.minMaxLoc(cv2.matchTemplate(search_image, template, cv2.TM_CCORR_NORMED))
        match = search_image[row : row + template.shape[0], column : column + template.shape[1]]
        if correlation < 0.7 or match.mean() < template.mean() / 2:
            return None
        return (
            template_area[1].start - search_area[1].start - column / scale,
            template_area[0].start - search_area[0].start - row / scale,
        )

    def is_illumination(self, rectangle: Rectangle) -> bool:
        """Return whether the blob is light or shadow: its edge is soft, or the background's texture shows through."""
        area = rectangle.to_slices(2)
        difference = self._difference[area]
        if (
            cv2.morphologyEx(difference, cv2.MORPH_GRADIENT, _EDGE_KERNEL).max()
            < _MIN_EDGE_SHARPNESS * difference.max()
        ):
            return True
        is_interior = cv2.erode(self._foreground[area], _EDGE_KERNEL, iterations=2) > 0
        if np.count_nonzero(is_interior) < 4 * _MIN_BLOB_AREA:
            return False
        # Gradients are compared, because the light's own falloff would dominate the intensities.
        current, background = (
            _compute_gradients(image[area])[is_interior].ravel() for image in (self._image, self._background)
        )
        norms = np.linalg.norm(current) * np.linalg.norm(background)
        has_texture = np.sqrt(np.mean(background**2)) > _MIN_TEXTURE
        return bool(has_texture and current @ background > _MAX_TEXTURE_CORRELATION * norms)

    def is_uncovered(self, rectangle: Rectangle) -> bool:
        """Return whether the blob's outline is in the background image, so that an object has left, not arrived."""
        area = rectangle.to_slices(2)
        is_outline = cv2.morphologyEx(self._foreground[area], cv2.MORPH_GRADIENT, _EDGE_KERNEL) > 0
        current, background = (
            cv2.morphologyEx(image[area], cv2.MORPH_GRADIENT, _EDGE_KERNEL)[is_outline].sum()
            for image in (self._image, self._background)
        )
        return bool(background > current)

    def _compensate_illumination(self) -> None:
        """If most pixels have changed, map the background's levels to the image's, as after a change of exposure."""
        levels = self._background[::8, ::8].ravel()
        steps = self._image[::8, ::8].ravel().astype(np.int16) - levels
        if np.count_nonzero(np.abs(steps) > _MAX_GLOBAL_STEP) < len(steps) / 2:
            return
        groups = np.array_split(np.argsort(levels, kind="stable"), min(8, len(levels)))
        knots = np.array([(np.median(levels[group]), np.median(steps[group])) for group in groups])
        slope, intercept = np.polyfit(knots[:, 0], knots[:, 1], 1) if np.ptp(knots[:, 0]) > 16 else (0, 0)
        residuals = np.interp(np.arange(256), knots[:, 0], knots[:, 1] - slope * knots[:, 0] - intercept)
        offsets = (slope * np.arange(256) + intercept + residuals).astype(np.float32)
        self._mean = np.clip(self._mean + cv2.LUT(self._background, offsets), 0, 255)
        self._background = cast(Image, cv2.convertScaleAbs(self._mean))

    def _replace_unestablished_pixels(self) -> None:
        step = cv2.max(cv2.absdiff(self._image, self._earlier), cv2.absdiff(self._image, self._previous))
        is_replaced = (cv2.dilate(step, _EDGE_KERNEL) < _MAX_STABLE_STEP) & (self._age < _ESTABLISHED_AGE)
        is_replaced &= self._may_be_ghost
        is_replaced &= cv2.absdiff(self._image, self._background) > _MIN_THRESHOLD
        mask = is_replaced.view(np.uint8)
        cv2.accumulateWeighted(self._image, self._mean, 1.0, mask)
        cv2.copyTo(self._image, mask, self._background)

    def _find_components(self) -> list[Rectangle]:
        closed = cv2.morphologyEx(self._foreground, cv2.MORPH_CLOSE, _CLOSING_KERNEL)
        contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        rectangles = [
            Rectangle(left, top, left + width, top + height)
            for left, top, width, height in map(cv2.boundingRect, contours)
            if width * height >= _MIN_BLOB_AREA and min(width, height) > 1
        ]
        # In a moving background, a small blob is indistinguishable from it.
        rectangles = [
            rectangle
            for rectangle in rectangles
            if self._measure_deviation(rectangle) < max(_MIN_DYNAMIC_DEVIATION, math.sqrt(rectangle.area) / 3)
        ]
        return merge_fragments(sorted(rectangles, key=lambda rectangle: -rectangle.area)[:_MAX_BLOB_COUNT])

    def _measure_deviation(self, rectangle: Rectangle) -> float:
        return cv2.mean(self._deviation[rectangle.to_slices(8)])[0]


def _measure_novelty(image: Image, background: Image, kernel: Image) -> Image:
    """Return how far each pixel is outside the background's range within `kernel`, so that swaying gives 0."""
    above = cv2.subtract(image, cv2.dilate(background, kernel))
    return cast(Image, cv2.max(above, cv2.subtract(cv2.erode(background, kernel), image)))


def _smooth_image(image: Image) -> Image:
    return cast(Image, cv2.GaussianBlur(image, (3, 3), 0))


def _compute_gradients(image: Image) -> np.ndarray:
    return np.dstack(cv2.spatialGradient(np.ascontiguousarray(image))).astype(np.float32) / 4
