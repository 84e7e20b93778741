"""The sampler of a model that sees one frame per unit: motion, stillness, regions and tiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.scoring.sampling import MIDDLE_TICK, TIMESTAMP_TOLERANCE_S, Sampler
from vadscore.engine.video.change_detection import ChangeDetector, Signature, mask_pixels
from vadscore.engine.video.motion import measure_motion
from vadscore.engine.video.rotation import rotate_frame
from vadscore.engine.video.source import Frame, Pixels
from vadscore.engine.video.tiles import list_tiles
from vadscore.engine.video.windows import Group, Prompt, Sample, Window
from vadscore.scores.series import FRAMES_PER_UNIT
from vadscore.store.records import Span
from vadscore.store.site import IgnoreMask

if TYPE_CHECKING:
    from vadscore.engine.regions import SceneAnalyzer

_MOTION_OFFSET = -6
"""Motion is measured over 0.2 s, an interval in which even 5 fps video has a new frame."""
_MIN_MOTION = 0.001


class MiddleFrameSampler(Sampler):
    def __init__(
        self,
        prompt: Prompt,
        native_fps: float,
        fps: float | None,
        ignore: Sequence[IgnoreMask],
        rotation: int,
        skip_still: bool,
        analyzer: "SceneAnalyzer | None" = None,
        size: tuple[int, int] = (1, 1),
    ) -> None:
        """With an `analyzer`, windows have scenes, and a frame of an extreme `size` is split into tiles."""
        super().__init__(prompt, native_fps, fps, ignore, rotation)
        self.analyzer = analyzer
        self.analyzer_offset_s = 0.0
        """The time of the first frame on the analyzer's clock, if that has seen the camera's previous file."""
        self._skip_still = skip_still
        self._has_tiles = analyzer is not None and bool(list_tiles(*size))
        self._change_detector = ChangeDetector(ignore) if skip_still or analyzer else None
        self._last_moving: Window[Any] | None = None

    @property
    def reference(self) -> Signature | None:
        if not (self._change_detector and self._change_detector.reference and self._last_moving):
            return None
        self._change_detector.reference.has_motion = self._last_moving.motion >= _MIN_MOTION or not self._skip_still
        return self._change_detector.reference

    def _get_offsets(self) -> tuple[int, ...]:
        return -MIDDLE_TICK, _MOTION_OFFSET, 0

    def _retain_frame(self, frame: Frame, frame_index: int) -> Any:
        return frame, frame_index

    def _build_window(self, span: Span, ticks: list[int]) -> Window[Any]:
        (first, _), (earlier, _), (frame, frame_index) = (self._retained[tick] for tick in ticks)
        if frame_index >= span.end:  # At 1 or 2 fps, the frame displayed by then belongs to the next unit.
            earlier = frame = first
        earlier = rotate_frame(earlier, self._rotation)
        frame = rotate_frame(frame, self._rotation)
        detector = self._change_detector
        is_unchanged = detector is not None and detector.is_still(frame)
        fields: dict[str, Any] = {"span": span, "change": detector.change if detector else 0.0}
        is_still = is_unchanged and self._skip_still
        if self.analyzer:
            offset_s = self.analyzer_offset_s
            shifted = replace(span, start_s=span.start_s + offset_s, end_s=span.end_s + offset_s) if offset_s else span
            scene, crops = self.analyzer.analyze(frame, earlier, shifted, is_unchanged)
            fields |= {
                "scene": scene,
                "crops": tuple((index, self._build_group(crop)) for index, crop in crops.items()),
            }
            is_still &= not (scene and any(region.state == "moving" for region in scene.regions))
        last = self._last_moving
        if is_still and last and last.motion < _MIN_MOTION:
            return replace(last, still=True, **fields)
        motion = measure_motion(earlier, frame, self._ignore)
        # Motion contributes to the score, so a unit is not repeated once its motion has ceased.
        if is_still and last and motion > last.motion / 2:
            return replace(last, still=True, **fields)
        if detector and is_unchanged and self._skip_still:
            detector.update_reference()
        groups = self._split_into_tiles(frame) if self._has_tiles else (Group((self._create_sample(frame),)),)
        self._last_moving = Window(groups=groups, prompt=self.prompt, motion=motion, **fields)
        return self._last_moving

    def _build_group(self, pixels: Pixels) -> Group:
        return Group((Sample(None, self.prompt.sampling.resize_frame(pixels)),))

    def _split_into_tiles(self, frame: Frame) -> tuple[Group, ...]:
        pixels = mask_pixels(frame.rgb(), self._ignore) if self._ignore else frame.rgb()
        return tuple(self._build_group(pixels[tile]) for tile in list_tiles(*pixels.shape[:2]) or [np.s_[:, :]])


def plan_frames(fps: float | None, first_index: int, seconds: NDArray[np.float64], is_last: bool) -> NDArray[np.bool_]:
    """The `FramePlan` of a `MiddleFrameSampler` that samples at `fps`."""
    if fps is None:
        ticks = np.arange(first_index, first_index + len(seconds))
    else:
        ticks = np.ceil((seconds - TIMESTAMP_TOLERANCE_S) * fps).astype(np.int64)
    start_ticks = ticks[:-1]
    tick_counts = ticks[1:] - start_ticks
    is_sampled = (MIDDLE_TICK - start_ticks) % FRAMES_PER_UNIT < tick_counts
    is_sampled |= (MIDDLE_TICK + _MOTION_OFFSET - start_ticks) % FRAMES_PER_UNIT < tick_counts
    if is_last and 0 < ticks[-1] % FRAMES_PER_UNIT <= MIDDLE_TICK:
        is_sampled[np.flatnonzero(tick_counts)[-1:]] = True
    return is_sampled
