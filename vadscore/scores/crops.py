"""Searching the crops of tracked regions together with whole frames.

A track keeps the score of its latest crop, so it matches for as long as it is in view. A unit takes the higher of its
frame's score and its best track's. `CropMatcher` does this unit by unit, and `CropIndex` on arrays.
"""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.kernels.products import compute_dot_products
from vadscore.kernels.readouts import log_softmax
from vadscore.store.questions import Question
from vadscore.store.records import Box, ScoredUnit
from vadscore.store.scene_columns import STEP_BYTES, Scenes
from vadscore.store.segments import ROW_GROUP_SIZE

TrackScores: TypeAlias = dict[tuple[Hashable, int], float]
"""The log-odds of each track's latest crop, by its camera and its number."""
_MAX_LIVE_TRACKS = 4096


@dataclass(frozen=True, eq=False)
class CropQuery:
    """A crop's log-odds are `weight` times its dot product with `direction`, less `bias`."""

    direction: NDArray[np.int16]
    weight: float
    bias: float

    def compute_log_odds(
        self, vectors: NDArray[np.signedinteger], steps: NDArray[np.int16] | int = 1
    ) -> NDArray[np.float64]:
        """Score the crops whose embeddings are `vectors` [crops, width] times `steps` [crops]."""
        return compute_dot_products(vectors, self.direction[None])[:, 0] * steps * self.weight - self.bias


def merge_crop_answers(
    loglik: NDArray[np.float32], crop_log_odds: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Combine the frames' `loglik` [units, 2] with the units' best `crop_log_odds`, which are minus infinity for none.

    Returns the units' answers, and whether each unit's best track locates the match.
    """
    is_better = crop_log_odds > loglik[:, 1].astype(np.float64) - loglik[:, 0]
    merged = loglik.copy()
    if is_better.any():
        log_odds = crop_log_odds[is_better]
        merged[is_better] = log_softmax(np.stack([np.zeros(len(log_odds)), log_odds], axis=1))
    return merged, is_better | (crop_log_odds > 0)


class CropMatcher:
    """Applies `queries` to the units of one timeline, in order, once their crops are embedded."""

    def __init__(self, queries: Mapping[Question, CropQuery]) -> None:
        self._queries = queries
        self._log_odds_by_track: OrderedDict[int, list[float]] = OrderedDict()

    def match_unit(self, unit: ScoredUnit) -> ScoredUnit:
        """Return `unit` with the answers and boxes that its regions give. It must have its frame's own answers."""
        if not (self._queries and unit.scene):
            return unit
        candidates: list[tuple[list[float], Box]] = []
        for region in unit.scene.regions:
            if region.embedding is not None:
                self._log_odds_by_track[region.track] = [
                    float(query.compute_log_odds(region.embedding[None])[0]) for query in self._queries.values()
                ]
            if region.track in self._log_odds_by_track:
                self._log_odds_by_track.move_to_end(region.track)
                if region.state != "removed":
                    candidates.append((self._log_odds_by_track[region.track], region.box))
        while len(self._log_odds_by_track) > _MAX_LIVE_TRACKS:
            self._log_odds_by_track.popitem(last=False)
        if not candidates:
            return unit
        loglik = dict(unit.loglik)
        boxes = {}
        for question, log_odds in zip(self._queries, np.array([values for values, _ in candidates]).T, strict=True):
            best = int(log_odds.argmax())
            (loglik[question],), (has_box,) = merge_crop_answers(loglik[question][None], log_odds[best : best + 1])
            if has_box:
                boxes[question] = candidates[best][1]
        return replace(unit, loglik=loglik, boxes=boxes)


@dataclass(frozen=True, eq=False)
class CropIndex:
    """The regions and crops of one segment's rows, arranged so that a query is a few array operations."""

    row_count: int
    multiples: NDArray[np.int8]  # [crops, STEP_BYTES + width], as they are stored
    steps: NDArray[np.int16]  # [crops]
    region_rows: NDArray[np.int32]  # [regions], ascending; regions with the state "removed" are left out
    boxes: NDArray[np.float32]  # [regions, 4]
    sources: NDArray[np.int32]  # [regions]: an index into the crops, followed by `inherited_tracks`
    inherited_tracks: list[tuple[Hashable, int]]
    """The tracks that appear before they have a crop in this segment."""
    final_crops: dict[tuple[Hashable, int], int]
    """The latest crop of each track that a later segment may continue."""

    @classmethod
    def from_rows(cls, rows: pa.Table, cameras: Sequence[Hashable], row_counts: Sequence[int]) -> Self:
        """Index `rows`, in time order, of which the video of each of `cameras` has the next of `row_counts`."""
        scenes = Scenes(rows)
        region_rows = scenes.get_region_rows()
        distinct_cameras = {camera: index for index, camera in enumerate(dict.fromkeys(cameras))}
        camera_indices = np.repeat(
            np.array([distinct_cameras[camera] for camera in cameras], int), np.array(row_counts, int)
        )[region_rows]
        crop_indices = np.full(len(region_rows), -1)
        crop_indices[scenes.crop_regions] = np.arange(len(scenes.crop_regions))

        order = np.lexsort((scenes.track, camera_indices))  # Stable, so each track's regions stay in time order.
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(scenes.track[order]) != 0) | (np.diff(camera_indices[order]) != 0)
        sorted_sources = crop_indices[order]
        is_inherited = is_first & (sorted_sources < 0)
        sorted_sources[is_inherited] = len(scenes.crop_regions) + np.arange(is_inherited.sum())
        latest = np.maximum.accumulate(np.where(sorted_sources >= 0, np.arange(len(order)), 0))
        sources = np.empty(len(order), np.int32)
        sources[order] = sorted_sources[latest]

        def list_tracks(regions: NDArray[np.intp]) -> list[tuple[Hashable, int]]:
            camera_list = list(distinct_cameras)
            keys = [camera_list[index] for index in camera_indices[regions].tolist()]
            return list(zip(keys, scenes.track[regions].tolist(), strict=True))

        final_regions = order[np.roll(is_first, -1)]
        final_regions = final_regions[sources[final_regions] < len(scenes.crop_regions)]
        is_present = ~scenes.has_state("removed")
        return cls(
            len(rows),
            *scenes.split_embeddings(),
            region_rows[is_present].astype(np.int32),
            scenes.stack_fields().compress(is_present, axis=0),
            sources[is_present],
            list_tracks(order[is_inherited]),
            dict(zip(list_tracks(final_regions), sources[final_regions].tolist(), strict=True)),
        )

    @property
    def size_bytes(self) -> int:
        arrays = (self.multiples, self.steps, self.region_rows, self.boxes, self.sources)
        return sum(array.nbytes for array in arrays) + 200 * (len(self.inherited_tracks) + len(self.final_crops))

    def score_crops(self, query: CropQuery, batch_size: int = ROW_GROUP_SIZE) -> "ScoredCrops":
        # Zeros in the direction skip the bytes of the steps, which spares a copy of all embeddings.
        query = replace(query, direction=np.pad(query.direction, (STEP_BYTES, 0)))
        log_odds = np.empty(len(self.steps))
        for start in range(0, len(log_odds), batch_size):
            batch = slice(start, start + batch_size)
            log_odds[batch] = query.compute_log_odds(self.multiples[batch], self.steps[batch])
        return ScoredCrops(replace(self, multiples=self.multiples[:0].copy()), log_odds)


@dataclass(frozen=True, eq=False)
class ScoredCrops:
    """The log-odds of a segment's crops. `index` no longer holds their embeddings."""

    index: CropIndex
    log_odds: NDArray[np.float64]


def find_best_tracks(segments: Sequence[ScoredCrops]) -> list[tuple[NDArray[np.float64], NDArray[np.float32]]]:
    """Return for each of `segments`, oldest first, the log-odds [rows] and box [rows, 4] of each row's best track."""
    results = []
    needed_tracks = {track for segment in segments for track in segment.index.inherited_tracks}
    track_scores: TrackScores = {}
    for segment in segments:
        index = segment.index
        inherited = [track_scores.get(track, -np.inf) for track in index.inherited_tracks]
        for track in needed_tracks & index.final_crops.keys():
            track_scores[track] = segment.log_odds[index.final_crops[track]]
        region_log_odds = np.append(segment.log_odds, inherited)[index.sources]
        row_log_odds = np.full(index.row_count, -np.inf)
        np.maximum.at(row_log_odds, index.region_rows, region_log_odds)
        best_regions = np.flatnonzero(region_log_odds == row_log_odds[index.region_rows])
        best_regions = best_regions[np.diff(index.region_rows[best_regions], prepend=-1) > 0]
        boxes = np.zeros((index.row_count, 4), np.float32)
        boxes[index.region_rows[best_regions]] = index.boxes.take(best_regions, axis=0)
        results.append((row_log_odds, boxes))
    return results
