"""What a clip shows besides the footage: the camera's rotation, the event's zone, and a box that follows its object."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from vadscore.engine.scoring.cameras import get_scored_rotation
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.overlay import Box, draw_overlay
from vadscore.events.grouping import Event, ScoreCurves
from vadscore.scores.run import Run
from vadscore.scores.scenes import read_scenes
from vadscore.store.scene_columns import Scenes
from vadscore.store.site import find_camera_config

_MAX_INTERPOLATION_S = 1.5  # Over a longer interval without a region, no box is drawn.
_BOX_MARGIN_S = 0.3  # A box is held for about half a unit before its first sample and after its last.


@dataclass(frozen=True)
class Annotation:
    rotation: int = 0
    """Clockwise, in degrees. Boxes and zones refer to the rotated frame."""
    zone: tuple[tuple[float, float], ...] = ()
    times_s: tuple[float, ...] = ()
    """The ascending time of each of `boxes`, relative to the start of the excerpt's first file."""
    boxes: tuple[Box, ...] = ()

    def get_box(self, time_s: float) -> Box | None:
        after = bisect_right(self.times_s, time_s)
        if 0 < after < len(self.times_s):
            start_s, end_s = self.times_s[after - 1 : after + 1]
            if end_s - start_s <= _MAX_INTERPOLATION_S:
                weight = (time_s - start_s) / (end_s - start_s)
                left, top, right, bottom = np.average(self.boxes[after - 1 : after + 1], 0, (1 - weight, weight))
                return left, top, right, bottom
        neighbours = (index for index in (after - 1, after) if 0 <= index < len(self.times_s))
        return next(
            (self.boxes[index] for index in neighbours if abs(self.times_s[index] - time_s) <= _BOX_MARGIN_S), None
        )

    def render_frame(self, frame: PyAVFrame, time_s: float, longest_side: int | None = None) -> Image.Image:
        """Return `frame` upright, with sides of at most `longest_side`, and with the outlines of `time_s`."""
        image = Image.fromarray(np.rot90(np.asarray(frame.rgb()), -self.rotation // 90))
        if longest_side:
            image.thumbnail((longest_side, longest_side))
        draw_overlay(image, self.get_box(time_s), self.zone)
        return image


NO_ANNOTATION = Annotation()


class AnnotationBuilder:
    """Without `run`, an annotation has no zone, and the box only at the event's peak."""

    def __init__(self, curves: ScoreCurves, run: Run | None) -> None:
        self._curves = curves
        self._run = run

    def build_annotation(self, event: Event, event_shift_s: float, rows: slice, excerpt_shift_s: float) -> Annotation:
        """Annotate the excerpt of `rows`. The shifts are the starts of the event's and the excerpt's first file."""
        video = self._curves.videos[event.video]
        config = find_camera_config(self._run.card.cameras, video) if self._run and event.zone else None
        zone = tuple(config.zones.get(event.zone or "", ())) if config else ()
        if event.box is None:
            return Annotation(get_scored_rotation(video), zone)
        peak_s = event_shift_s + event.peak_s
        track = self._find_track(event.box, peak_s, rows) or {peak_s: event.box}
        times_s = tuple(time_s - excerpt_shift_s for time_s in track)
        return Annotation(get_scored_rotation(video), zone, times_s, tuple(track.values()))

    def _find_track(self, box: Box, peak_s: float, rows: slice) -> dict[float, Box]:
        """Return the boxes, by time on the timeline, of the track that has `box` at `peak_s`."""
        if (scenes := self._scenes) is None:
            return {}
        offsets = scenes.region_offsets[rows.start : rows.stop + 1]
        regions = slice(offsets[0], offsets[-1])
        times_s = np.repeat(self._middle_times_s[rows], np.diff(offsets))
        boxes = scenes.box[regions]
        is_peak = (np.abs(times_s - peak_s) < 0.01) & (np.abs(boxes - box).max(axis=1) < 1e-3)
        if not is_peak.any():
            return {}
        is_on_track = scenes.track[regions] == scenes.track[regions][is_peak.argmax()]
        return dict(sorted(zip(times_s[is_on_track].tolist(), map(tuple, boxes[is_on_track].tolist()), strict=True)))

    @cached_property
    def _scenes(self) -> Scenes | None:
        return read_scenes(self._run, self._curves.rows, ["regions"]) if self._run else None

    @cached_property
    def _middle_times_s(self) -> np.ndarray:
        rows = self._curves.rows
        return np.asarray(np.repeat(self._curves.shift_s, np.diff(rows.offsets)) + (rows.start_s + rows.end_s) / 2)
