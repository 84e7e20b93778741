"""A benchmark: the labelled videos that all of its detectors have, and the bootstrap draws that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vadscore import kernels
from vadscore.bench.estimates import METRICS
from vadscore.bench.labelled_rows import LabelledRows
from vadscore.bench.labels import Labels
from vadscore.bench.video_names import XD_NAME

TEST_VIDEO_COUNTS = {"UCF-Crime": 290, "XD-Violence": 800}


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    primary_index: int
    """The index in `METRICS` of the metric that papers report first."""
    video_indices: Mapping[str, int]
    """Each video's index in the draws, by its label's name."""
    draws: kernels.Draws | None
    """None without a bootstrap, or with one anomalous video, whose resamples would understate the variance."""
    draw_counts: NDArray[np.float64]  # [videos, 1 + resamples]: ones, then how often each video is drawn
    first_half: NDArray[np.bool_]  # [videos] the first of two halves, each with half of the anomalous videos
    label_file: str = ""

    @property
    def metric(self) -> str:
        return METRICS[self.primary_index]


def create_benchmark(name: str, rows: LabelledRows, resample_count: int, seed: int, label_file: str = "") -> Benchmark:
    video_count = len(rows.labels)
    is_anomalous = np.bincount(rows.group_ids, rows.anomalous_counts) > 0
    resample_count = resample_count if is_anomalous.sum() > 1 else 0
    draws = rows.create_draws(resample_count, seed) if resample_count else None
    draw_counts = np.ones((video_count, 1 + resample_count))
    if draws:
        draw_counts[:, 1:] = draws.counts().T
    shuffled_indices = np.lexsort((np.random.default_rng(seed).random(video_count), is_anomalous))
    first_half = np.zeros(video_count, bool)
    first_half[shuffled_indices[::2]] = True
    video_indices = dict(zip((label.name for label in rows.labels), rows.video_group_ids.tolist(), strict=True))
    return Benchmark(
        name, int(_is_xd_violence(list(video_indices))), video_indices, draws, draw_counts, first_half, label_file
    )


def choose_benchmark_name(file_name: str, labels: Labels, videos: Sequence[str]) -> str:
    """Return a display name. Only a complete test set gets the published name, so that a subset is not misquoted."""
    published_name = "XD-Violence" if _is_xd_violence(videos) else "UCF-Crime" if "UCF-Crime" in labels.format else None
    if published_name is None:
        return file_name
    return (
        published_name
        if len(videos) == TEST_VIDEO_COUNTS[published_name]
        else f"{len(videos):,} {published_name} videos"
    )


def _is_xd_violence(videos: Sequence[str]) -> bool:
    return all(XD_NAME.search(name) for name in videos)
