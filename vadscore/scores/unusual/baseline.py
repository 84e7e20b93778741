"""What is normal for one camera, and how far motion or a crop departs from it.

Every departure is an evidence of at least 0, scaled so that 1 is the initial alert threshold.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.scores.unusual.counts import BaselineCounts
from vadscore.scores.unusual.flow_format import GRID_HEIGHT, GRID_WIDTH, LEVELS_PER_OCTAVE, Flow, decode_flow

BLOCK_CELLS = 3
"""Motion is averaged over blocks of this many cells a side, so that one wrong cell is no evidence."""
_SPEED_QUANTILE = 0.8
_MIN_MOTION_COUNT = 200  # moving cells
_SMOOTHING_CELLS = (1.5, 3.0)  # σ in y and x: perspective changes speed mainly with y
_CELL_PRIOR_COUNT = 5.0  # A cell with few samples tends to its row, and a row to the whole frame.
_ROW_PRIOR_COUNT = 20.0
_MAX_EXCESS_LEVELS = 2 * LEVELS_PER_OCTAVE
_EVIDENCE_LEVELS = 3.0
_MIN_DIRECTION_COUNT = 30.0
_MAX_RARE_DIRECTION_SHARE = 0.01
_RARE_DIRECTION_LEVELS = 4.5
_MIN_CROPS = 20
_PROBE_CROPS = 192
_MARGIN_DEVIATIONS = 2.0
_EVIDENCE_DEVIATIONS = 3.0
_MIN_OBSERVED_DAYS = 5


class Baseline:
    """The statistics that `counts` imply. `counts` must not change afterwards."""

    def __init__(self, counts: BaselineCounts) -> None:
        self.counts = counts

    @cached_property
    def quiet_hours(self) -> NDArray[np.bool_]:  # [24]
        """The hours that were observed on several days, with no moving object in them or in their neighbours."""
        nearby_activity = sum(np.roll(self.counts.active_units, shift) for shift in (-1, 0, 1))
        return (self.counts.observed_days >= _MIN_OBSERVED_DAYS) & (nearby_activity == 0)

    @cached_property
    def normal_levels(self) -> NDArray[np.float64]:  # [GRID_HEIGHT, GRID_WIDTH]
        """Each cell's normal speed level: a quantile, which unmarked anomalies in the baseline hardly move."""
        histograms = self.counts.motion.sum(axis=3, dtype=np.float64)
        frame_shares = _normalize_counts(histograms.sum(axis=(0, 1)))
        row_counts = _build_smoothing_matrix(GRID_HEIGHT, _SMOOTHING_CELLS[0]) @ histograms.sum(axis=1)
        row_shares = _normalize_counts(row_counts + _ROW_PRIOR_COUNT * frame_shares)
        shares = _normalize_counts(_smooth_cells(histograms) + _CELL_PRIOR_COUNT * row_shares[:, None])
        cumulative = shares.cumsum(axis=2)
        levels = (cumulative < _SPEED_QUANTILE).sum(axis=2, keepdims=True)
        overshoot = (np.take_along_axis(cumulative, levels, 2) - _SPEED_QUANTILE) / np.take_along_axis(
            shares, levels, 2
        )
        return np.asarray(levels + 0.5 - overshoot)[..., 0]

    def measure_motion(self, flow: Flow) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return each flow's evidence, and the row and column of the first cell of its highest block: [flows, 2]."""
        if not len(flow) or not self._has_motion:
            return np.zeros(len(flow)), np.zeros((len(flow), 2), np.int64)
        excess = self._excess_table.take(np.arange(0, flow[0].size * 256, 256).reshape(flow[0].shape) + flow)
        rows = sum(excess[:, shift : GRID_HEIGHT - BLOCK_CELLS + 1 + shift] for shift in range(BLOCK_CELLS))
        blocks = np.asarray(
            sum(np.asarray(rows)[..., shift : GRID_WIDTH - BLOCK_CELLS + 1 + shift] for shift in range(BLOCK_CELLS))
        )
        peaks = blocks.reshape(len(flow), -1).argmax(axis=1)
        evidence = blocks.max(axis=(1, 2)).astype(np.float64) / (BLOCK_CELLS**2 * _EVIDENCE_LEVELS)
        return evidence, np.column_stack(np.divmod(peaks, blocks.shape[2]))

    def describe_block(self, flow: Flow, row: int, column: int) -> tuple[float, int | None]:
        """Return the speed in a block as a multiple of the normal, and its direction if mainly that is unusual."""
        block = np.s_[row : row + BLOCK_CELLS, column : column + BLOCK_CELLS]
        levels, directions = decode_flow(flow[block])
        excess = (levels - self.normal_levels[block])[levels > 0]
        is_rare = np.take_along_axis(self._rare_directions[block], directions[..., None], 2)[..., 0] & (levels > 0)
        is_direction = is_rare.sum() * _RARE_DIRECTION_LEVELS > excess.clip(0, _MAX_EXCESS_LEVELS).sum()
        direction = int(np.bincount(directions[is_rare]).argmax()) if is_direction else None
        return float(2 ** (np.median(excess) / LEVELS_PER_OCTAVE)), direction

    def measure_appearance(self, embeddings: NDArray[np.int16]) -> NDArray[np.float64]:
        """Return each crop's evidence: by how much it is farther from the normal crops than any of those is."""
        if not len(embeddings) or len(self.counts.crops) < _MIN_CROPS:
            return np.zeros(len(embeddings))
        normal_embeddings, max_distance, deviation = self._appearance
        distances = _compute_distances(embeddings, normal_embeddings).min(axis=1)
        return np.asarray(
            np.maximum((distances - max_distance) / deviation - _MARGIN_DEVIATIONS, 0) / _EVIDENCE_DEVIATIONS
        )

    @cached_property
    def _has_motion(self) -> bool:
        return bool(self.counts.motion.sum() >= _MIN_MOTION_COUNT)

    @cached_property
    def _rare_directions(self) -> NDArray[np.bool_]:  # [GRID_HEIGHT, GRID_WIDTH, directions]
        counts = _smooth_cells(self.counts.motion.sum(axis=2, dtype=np.float64))
        nearby_shares = sum(np.roll(_normalize_counts(counts), shift, axis=2) for shift in (-1, 0, 1))
        return (counts.sum(axis=2, keepdims=True) >= _MIN_DIRECTION_COUNT) & (nearby_shares < _MAX_RARE_DIRECTION_SHARE)

    @cached_property
    def _excess_table(self) -> NDArray[np.float32]:
        """The excess in speed levels of every byte of flow in every cell: [GRID_HEIGHT, GRID_WIDTH, 256]."""
        levels, directions = decode_flow(np.arange(256, dtype=np.uint8))
        excess = (levels - self.normal_levels[..., None]).astype(np.float32)
        # The direction of very slow motion is noise.
        is_rare = self._rare_directions[..., directions] & (excess > -_MAX_EXCESS_LEVELS)
        table = np.maximum(excess.clip(0, _MAX_EXCESS_LEVELS), is_rare * np.float32(_RARE_DIRECTION_LEVELS))
        return np.asarray(table * (levels > 0))

    @cached_property
    def _appearance(self) -> tuple[NDArray[np.float64], float, float]:
        """The normal embeddings, and the maximum and deviation of their distances to the nearest of another track.

        The maximum, because crops of groups and of parts of people give these distances a long tail.
        """
        crops = [self.counts.crops[checksum] for checksum in sorted(self.counts.crops)]
        tracks = np.array([track for track, _ in crops])
        embeddings = np.array([embedding for _, embedding in crops], np.float64)
        distances = _compute_distances(embeddings[:_PROBE_CROPS], embeddings)
        nearest = np.where(tracks[:_PROBE_CROPS, None] == tracks, 2, distances).min(axis=1)
        return embeddings, float(nearest.max()), max(float(nearest.std()), 0.005)


def _compute_distances(embeddings: NDArray[np.number], others: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return cosine distances. The products of these integers are exact, so they do not depend on the batch."""
    return np.asarray(1 - embeddings.astype(np.float64, copy=False) @ others.T / EMBEDDING_NORM**2)


def _normalize_counts(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9))


def _build_smoothing_matrix(size: int, sigma: float) -> NDArray[np.float64]:
    return _normalize_counts(np.exp(-0.5 * ((np.arange(size)[:, None] - np.arange(size)) / sigma) ** 2))


def _smooth_cells(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Smooth [GRID_HEIGHT, GRID_WIDTH, bins] over the first two axes."""
    counts = _build_smoothing_matrix(GRID_WIDTH, _SMOOTHING_CELLS[1]) @ counts
    return np.tensordot(_build_smoothing_matrix(GRID_HEIGHT, _SMOOTHING_CELLS[0]), counts, 1)
