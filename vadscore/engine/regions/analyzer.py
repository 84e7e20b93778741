"""Computes each unit's `Scene` from its frames, beside the sampler."""

from collections import deque
from collections.abc import Sequence
from itertools import count

from vadscore.engine.regions.background import BackgroundModel
from vadscore.engine.regions.crop_budget import CropBudget
from vadscore.engine.regions.flow import FlowExtractor
from vadscore.engine.regions.images import Box, cut_crops, read_image
from vadscore.engine.regions.statistics import StatisticsExtractor
from vadscore.engine.regions.tracker import Track, Tracker
from vadscore.engine.video.local_change import LocalChangeDetector
from vadscore.engine.video.source import Frame, Luma, Pixels
from vadscore.scores.unusual.flow_format import Flow
from vadscore.store.records import Region, Scene, Span
from vadscore.store.site import IgnoreMask

_MAX_IDLE_S = 30.0
"""The background model learns at least this often, so that it follows slow change and stopped tracks expire."""
_SNAPSHOT_INTERVAL_S = 10.0
_TRACKS_PER_SEED = 1 << 20


class SceneAnalyzer:
    """Finds the regions of one video's units, which must be given in order.

    Args:
        ignore: The masks in which nothing is tracked, and which are grey in crops.
        seed: Distinguishes this video's track numbers from those of the camera's other files.
    """

    def __init__(self, ignore: Sequence[IgnoreMask] = (), seed: int = 0) -> None:
        self._ignore = tuple(ignore)
        self._seed = seed
        self._change_detector = LocalChangeDetector(ignore)
        self._statistics = StatisticsExtractor(ignore)
        self._flow = FlowExtractor()
        self._budget = CropBudget()
        self._numbers: count[int] | None = None
        self._background: BackgroundModel | None = None
        self._tracker: Tracker | None = None
        self._last_luma: Luma | None = None
        self._last_analysis_s = 0.0
        self._skipped_count = 0
        self._snapshots: deque[tuple[float, Frame]] = deque(maxlen=3)  # to show what has been removed

    def analyze(
        self, frame: Frame, earlier: Frame, span: Span, is_still: bool
    ) -> tuple[Scene | None, dict[int, Pixels]]:
        """Analyze one unit.

        Args:
            frame: The unit's middle frame.
            earlier: The frame 0.2 s before it.
            span: The unit.
            is_still: Whether the whole-frame change detector found no change.

        Returns:
            The scene, or None if it is empty, and the RGB crops to embed, by index into `scene.regions`.
        """
        time_s = (span.start_s + span.end_s) / 2
        flow = None
        if self._needs_analysis(frame, time_s, is_still):
            flow = self._update_tracks(frame, earlier, span, time_s)
        else:
            self._skipped_count += 1
        tracks = self._tracker.list_visible_tracks() if self._tracker else []
        regions = tuple(map(self._build_region, tracks))
        crops = self._cut_crops(frame, {index: tracks[index] for index in self._budget.select_tracks(tracks, time_s)})
        statistics = self._statistics.extract(frame, span.start_s, is_still)
        is_empty = not regions and flow is None and statistics is None
        return None if is_empty else Scene(regions, flow, statistics), crops

    def _needs_analysis(self, frame: Frame, time_s: float, is_still: bool) -> bool:
        luma = frame.compute_luma()
        has_changed = self._last_luma is None or self._change_detector.has_changed(self._last_luma, luma)
        is_idle = self._tracker is not None and self._tracker.is_idle and time_s - self._last_analysis_s < _MAX_IDLE_S
        if is_still and is_idle and not has_changed:
            return False
        self._last_luma = luma
        self._last_analysis_s = time_s
        return True

    def _update_tracks(self, frame: Frame, earlier: Frame, span: Span, time_s: float) -> Flow | None:
        """Advance the tracker, and return the flow between the two frames."""
        image = read_image(frame, self._ignore)
        if image.size <= 4:  # OpenCV would take so small an array for a scalar.
            return None
        earlier_image = image if earlier is frame else read_image(earlier, self._ignore)
        if earlier_image.shape != image.shape:
            earlier_image = image
        blobs = None
        if self._background and self._background.shape == image.shape:
            blobs = self._background.detect_blobs(image, earlier_image, self._skipped_count)
        if blobs is None or not self._tracker:  # This is the first unit, or the view has changed.
            self._numbers = self._numbers or count((self._seed + span.unit) % (1 << 32) * _TRACKS_PER_SEED)
            self._background = BackgroundModel(earlier_image)
            self._tracker = Tracker(self._background, self._numbers)
            blobs = self._background.detect_blobs(image, earlier_image) or []
        self._tracker.update(blobs, time_s, frame.seconds - earlier.seconds)
        self._skipped_count = 0
        if not self._snapshots or time_s - self._snapshots[-1][0] >= _SNAPSHOT_INTERVAL_S:
            self._snapshots.append((time_s, frame))
        return self._flow.extract(image, earlier_image, frame.seconds - earlier.seconds)

    def _build_region(self, track: Track) -> Region:
        assert self._background and track.number is not None
        height, width = self._background.shape
        return Region(
            track.number, self._get_box(track), (track.velocity[0] / width, track.velocity[1] / height), track.state
        )

    def _get_box(self, track: Track) -> Box:
        assert self._background
        height, width = self._background.shape
        left, top, right, bottom = track.rectangle
        return left / width, top / height, right / width, bottom / height

    def _cut_crops(self, frame: Frame, tracks: dict[int, Track]) -> dict[int, Pixels]:
        crops = {
            index: cut_crops(self._snapshots[0][1], [self._get_box(track)], self._ignore)[0]
            for index, track in tracks.items()
            if track.state == "removed"
        }
        if boxes := {index: self._get_box(track) for index, track in tracks.items() if index not in crops}:
            crops |= zip(boxes, cut_crops(frame, list(boxes.values()), self._ignore), strict=True)
        return crops
