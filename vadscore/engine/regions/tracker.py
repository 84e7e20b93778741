"""Links blobs across units, and confirms the tracks that travel."""

import math
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Literal, TypeAlias

import numpy as np

from vadscore.engine.regions.background import BackgroundModel
from vadscore.engine.regions.rectangles import Rectangle, is_within, measure_edge_shift

Velocity: TypeAlias = tuple[float, float]
"""Pixels a second."""

# Lengths and areas are in pixels of the analysis image. A blob's fill is the foreground fraction of its rectangle.
_MIN_TRAVEL_PIXELS = 6.0
_MIN_QUIET_TRAVEL_PIXELS = 3
_MIN_FILL = 0.25
_MIN_TRACK_AREA = 12
_MIN_LARGE_AREA = 200
_VELOCITY_TOLERANCE = 2.5
"""Pixels a second: half a pixel between the two images of a unit."""
_MIN_TRAVEL_SIZES = 0.5
_MIN_STRAIGHTNESS = 0.75
_HISTORY_LENGTH = 6
_MAX_DOUBTFUL_COUNT = 2
_MAX_COAST_S = 1.7
_MAX_STATIC_CHANGE = 0.1
_MIN_STOP_S = 1.5
_MIN_STATIC_OBJECT_S = 3.0
_MIN_STATIC_OBJECT_AREA = 36
_MIN_BACKGROUND_AGE = 12
_MAX_CARRIER_DELAY_S = 10.0
_REMOVED_S = 3.0
_MAX_CANDIDATE_S = 15.0
MAX_STOP_S = 600.0
"""After this time, a stopped object becomes part of the background."""


@dataclass(eq=False)
class Track:
    rectangle: Rectangle
    start_s: float
    last_seen_s: float
    last_change_s: float
    history: list[Rectangle]
    anchor: Rectangle
    """For a confirmed track, its position at `last_change_s`."""
    velocity: Velocity = (0.0, 0.0)
    number: int | None = None
    """None until the track is confirmed."""
    state: Literal["moving", "stopped", "removed"] = "moving"
    is_in_quiet_area: bool = False
    is_in_dynamic_area: bool = False
    """Both describe the track's first position, before its own blobs had raised the deviation there."""
    is_persistent: bool = False
    has_paused: bool = False
    consistent_step_count: int = 0
    doubtful_count: int = 0
    """The number of consecutive units in which its blob has looked like background."""
    crops: list[tuple[float, Rectangle, str]] = field(default_factory=list)
    """The time, rectangle and state of the first and the latest crop."""


class Tracker:
    """A blob is a candidate until it has travelled consistently, which leaves, rain and insects do not."""

    def __init__(self, background: BackgroundModel, numbers: "count[int]") -> None:
        self.tracks: list[Track] = []
        self._background = background
        self._numbers = numbers
        self._time_s = 0.0
        self._last_visit_s = np.full(background.shape, -np.inf, np.float32)  # by a travelling track

    @property
    def is_idle(self) -> bool:
        """Whether an unchanged image would leave all tracks as they are."""
        return all(map(self._is_settled, self.tracks))

    def list_visible_tracks(self) -> list[Track]:
        tracks = (track for track in self.tracks if track.number is not None and track.last_seen_s == self._time_s)
        return [track for track in tracks if not track.doubtful_count or track.state == "stopped"]

    def update(self, blobs: list[Rectangle], time_s: float, pair_interval_s: float) -> None:
        """Advance to `time_s`. `pair_interval_s` is the time between the background model's two images."""
        self._time_s = time_s
        # A stopped object keeps its rectangle while others pass it.
        anchored = [track for track in self.tracks if self._is_anchored(track)]
        for track in anchored:
            track.last_seen_s = time_s
        blobs = [blob for blob in blobs if not any(is_within(blob, track.rectangle) for track in anchored)]
        free_tracks = [track for track in self.tracks if track.last_seen_s < time_s]
        velocities = [self._measure_velocity(blob, pair_interval_s) for blob in blobs]
        matches = self._match_blobs(free_tracks, blobs, velocities)
        for index, (blob, velocity) in enumerate(zip(blobs, velocities, strict=True)):
            if index in matches:
                self._extend_track(matches[index], blob, velocity)
            else:
                track = Track(blob, time_s, time_s, time_s, [blob], blob, velocity or (0.0, 0.0))
                track.is_in_quiet_area = self._background.is_quiet(blob)
                track.is_in_dynamic_area = self._background.is_dynamic(blob)
                track.is_persistent = self._background.is_persistent(blob)
                self.tracks.append(track)
        self.tracks = [track for track in self.tracks if self._update_state(track)]
        self._background.learn(track.rectangle for track in self.list_visible_tracks())

    def _is_anchored(self, track: Track) -> bool:
        if track.state == "moving":
            return False
        is_static = self._background.measure_change(track.rectangle) < _MAX_STATIC_CHANGE
        return is_static and self._background.measure_foreground(track.rectangle) > _MAX_STATIC_CHANGE

    def _measure_velocity(self, blob: Rectangle, interval_s: float) -> Velocity | None:
        shift = self._background.measure_shift(blob) if interval_s > 0 else None
        return shift and (shift[0] / interval_s, shift[1] / interval_s)

    def _match_blobs(
        self, tracks: list[Track], blobs: list[Rectangle], velocities: list[Velocity | None]
    ) -> dict[int, Track]:
        """Assign tracks to blob indices greedily, by the error of the predicted position and the change of size."""
        if not tracks or not blobs:
            return {}
        old = np.array([track.rectangle for track in tracks], float)[:, None]  # [tracks, 1, 4]
        new = np.array(blobs, float)[None]  # [1, blobs, 4]
        elapsed_s = np.array([self._time_s - track.last_seen_s for track in tracks])[:, None, None]
        steps = (new[..., :2] + new[..., 2:] - old[..., :2] - old[..., 2:]) / 2
        track_error = steps - elapsed_s * np.array([track.velocity for track in tracks])[:, None]
        blob_error = steps - elapsed_s * np.array([velocity or (0, 0) for velocity in velocities])[None]
        errors = np.minimum(np.linalg.norm(track_error, axis=2), np.linalg.norm(blob_error, axis=2))
        old_sizes, new_sizes = (rectangles[..., 2:] - rectangles[..., :2] for rectangles in (old, new))
        distances = errors / (0.6 * np.maximum(old_sizes.max(2), new_sizes.max(2)) + 2)
        size_changes = np.abs(np.log(old_sizes.prod(2) / new_sizes.prod(2)))
        costs = distances + size_changes / 2 + np.array([0.5 * (track.number is None) for track in tracks])[:, None]
        track_indices, blob_indices = np.nonzero((distances < 1) & (size_changes < math.log(6)))
        matches: dict[int, Track] = {}
        matched_tracks = set()
        for pair in np.argsort(costs[track_indices, blob_indices], kind="stable"):
            if blob_indices[pair] not in matches and track_indices[pair] not in matched_tracks:
                matches[int(blob_indices[pair])] = tracks[track_indices[pair]]
                matched_tracks.add(track_indices[pair])
        return matches

    def _extend_track(self, track: Track, blob: Rectangle, pair_velocity: Velocity | None) -> None:
        elapsed_s = self._time_s - track.last_seen_s
        step = self._measure_travel(track.rectangle, blob)
        previous_velocity = track.velocity
        track.velocity = step[0] / elapsed_s, step[1] / elapsed_s
        track.rectangle = blob
        track.last_seen_s = self._time_s
        track.history = [*track.history[1 - _HISTORY_LENGTH :], blob]
        if track.number is None:
            # The velocity within this unit, and the one before, must both agree with the step between the units.
            speed = math.hypot(*track.velocity)
            errors = [math.dist(track.velocity, other) for other in (pair_velocity or (math.inf, 0), previous_velocity)]
            is_consistent = speed > 0 and max(errors) < speed / 2 + _VELOCITY_TOLERANCE
            track.consistent_step_count = track.consistent_step_count + 1 if is_consistent else 0
            self._update_candidate(track, has_moved=math.hypot(*step) > 1)
        elif math.hypot(*self._measure_travel(track.anchor, blob)) > max(1.5, min(blob.width, blob.height) / 8):
            track.last_change_s = self._time_s
            track.anchor = blob
            track.state = "moving"

    def _update_candidate(self, track: Track, has_moved: bool) -> None:
        background = self._background
        blob = track.rectangle
        if has_moved or background.measure_change(blob) >= _MAX_STATIC_CHANGE:
            track.last_change_s = self._time_s
        else:
            track.has_paused = True
        is_large = blob.area >= _MIN_LARGE_AREA
        was_persistent = track.is_persistent or is_large
        track.is_persistent = background.is_persistent(blob)
        is_same_object = (was_persistent and track.is_persistent) or track.consistent_step_count >= (
            1 if is_large else 2
        )
        if is_same_object and self._has_travelled(track) and not background.is_illumination(blob):
            track.number = next(self._numbers)
            for rectangle in () if track.is_in_dynamic_area else track.history:
                background.reset_deviation(rectangle)

    def _has_travelled(self, track: Track) -> bool:
        """The evidence that is required depends on how easily moving background could produce it."""
        blob = track.rectangle
        fill = self._background.measure_foreground(blob)
        if fill < _MIN_FILL or blob.area < _MIN_TRACK_AREA:
            return False
        distance = math.hypot(*self._measure_travel(track.history[0], blob))
        is_large = fill * blob.area >= _MIN_LARGE_AREA
        is_solid = fill >= 2 * _MIN_FILL
        is_distinct = (not track.is_in_dynamic_area or (is_large and is_solid)) and self._background.is_distinct(blob)
        is_isolated = track.is_in_quiet_area and (is_large or (is_solid and not track.has_paused))
        # An object that approaches or recedes changes its size more than its position.
        shift = measure_edge_shift(track.history[0], blob) if is_large or (is_distinct and is_isolated) else distance
        if shift >= _MIN_QUIET_TRAVEL_PIXELS and (is_distinct or is_isolated):
            return True
        # In an otherwise static view, few blobs compete for crops, so weak evidence suffices and the class decides.
        if self._background.is_sparse and track.is_in_quiet_area and len(track.history) > 2 and not track.has_paused:
            return measure_edge_shift(track.history[0], blob) >= _MIN_QUIET_TRAVEL_PIXELS - 1
        if distance < max(_MIN_TRAVEL_PIXELS, _MIN_TRAVEL_SIZES * min(blob.width, blob.height)):
            return False
        path_length = sum(math.hypot(*self._measure_travel(*pair)) for pair in pairwise(track.history))
        min_step_count = 1 if is_large and is_solid else 2
        return distance >= _MIN_STRAIGHTNESS * path_length and track.consistent_step_count >= min_step_count

    def _measure_travel(self, start: Rectangle, end: Rectangle) -> tuple[float, float]:
        """Return the displacement that opposite edges share, so that a blob which only changes shape has none."""
        height, width = self._background.shape
        shifts = []
        for axis, limit in enumerate((width, height)):
            low = end[axis] - start[axis]
            high = end[axis + 2] - start[axis + 2]
            if (min(start[axis], end[axis]) == 0) != (max(start[axis + 2], end[axis + 2]) == limit):
                shifts.append(max(low, high, key=abs))  # The border hides one edge's movement.
            else:
                shifts.append(min(low, high, key=abs) if low * high > 0 else 0)
        return shifts[0], shifts[1]

    def _update_state(self, track: Track) -> bool:
        """Apply the transitions that depend on time. Returns whether the track continues."""
        if track.last_seen_s < self._time_s:
            return track.number is not None and self._time_s - track.last_seen_s < _MAX_COAST_S
        static_s = self._time_s - track.last_change_s
        if track.number is None:
            if static_s >= _MIN_STATIC_OBJECT_S:
                return self._confirm_static_object(track) or self._absorb_track(track)
            return self._time_s - track.start_s < _MAX_CANDIDATE_S or self._absorb_track(track)
        track.doubtful_count = track.doubtful_count + 1 if self._is_doubtful(track) else 0
        if track.doubtful_count > _MAX_DOUBTFUL_COUNT:
            return self._absorb_track(track)
        if track.state == "moving":
            self._last_visit_s[track.rectangle.to_slices(2)] = self._time_s
            if static_s >= _MIN_STOP_S:
                track.state = "stopped"
                track.velocity = (0.0, 0.0)
        limit_s = _MIN_STATIC_OBJECT_S + _REMOVED_S if track.state == "removed" else MAX_STOP_S
        return static_s < limit_s or self._absorb_track(track)

    def _is_doubtful(self, track: Track) -> bool:
        """Return whether a confirmed track appears to be on moving background, or on the ghost of its object."""
        background = self._background
        rectangle = track.rectangle
        if track.state == "removed":
            return False
        if track.last_change_s < self._time_s and background.is_uncovered(rectangle):
            return True
        is_speck = track.state == "stopped" and rectangle.area < _MIN_LARGE_AREA and not track.is_in_quiet_area
        is_scattered = background.measure_foreground(rectangle) < 2 * _MIN_FILL and not background.is_quiet(rectangle)
        return (is_speck or is_scattered or background.is_dynamic(rectangle)) and not background.is_distinct(rectangle)

    def _is_settled(self, track: Track) -> bool:
        if track.number is not None:
            return track.state == "stopped" and track.last_seen_s == self._time_s and not track.doubtful_count
        if track.last_change_s == self._time_s:  # Elsewhere, a candidate that changes is a clock or leaves.
            return not track.is_in_quiet_area
        return not self._was_visited(track)

    def _confirm_static_object(self, track: Track) -> bool:
        """Confirm a blob that has appeared in a familiar background where a travelling track passed."""
        rectangle = track.rectangle
        background = self._background
        if (
            not self._was_visited(track)
            or background.measure_foreground(rectangle) < 2 * _MIN_FILL
            or background.measure_age(rectangle) < _MIN_BACKGROUND_AGE
            or background.is_illumination(rectangle)
        ):
            return False
        track.number = next(self._numbers)
        track.state = "removed" if background.is_uncovered(rectangle) else "stopped"
        track.velocity = (0.0, 0.0)
        return True

    def _was_visited(self, track: Track) -> bool:
        rectangle = track.rectangle
        is_large = rectangle.area >= _MIN_STATIC_OBJECT_AREA
        return is_large and self._last_visit_s[rectangle.to_slices()].max() > track.start_s - _MAX_CARRIER_DELAY_S

    def _absorb_track(self, track: Track) -> bool:
        self._background.absorb(track.rectangle)
        return False
