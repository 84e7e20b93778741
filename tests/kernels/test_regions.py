import doctest

import numpy as np
import pytest
from pytest import approx

from tests.kernels.reference_regions import compute_reference_criteria, generate_boxes
from vadscore import UsageError
from vadscore.kernels import Draws
from vadscore.kernels import regions as region_kernels
from vadscore.kernels.regions import rank_regions

EXACT = {"abs": 1e-9, "rel": 0, "nan_ok": True}
REGION = [0, 0, 0, 0, 9, 9, 0]


def select_drawn_videos(rows, videos):
    parts = [rows[rows[:, 0] == video] + np.eye(7)[0] * (index - video) for index, video in enumerate(videos)]
    return np.concatenate(parts)


@pytest.mark.parametrize("decimals", [0, 1, 12], ids=["coarse ties", "ties", "no ties"])
@pytest.mark.parametrize("false_box_count", [0, 30, 400], ids=["none", "below 1 per frame", "above 1 per frame"])
def test_rank_regions_observed_and_resampled_criteria_equal_reference(decimals, false_box_count):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        regions, boxes, frame_counts = generate_boxes(rng, 4, 30, 2 + 4 * seed, 12, false_box_count)
        frame_counts += np.arange(4)
        boxes[:, 6] = boxes[:, 6].round(decimals)
        options = {"min_iou": 0.3, "min_track_share": 0.5} if seed == 1 else {}
        ranking = rank_regions(regions, boxes, frame_counts, **options)
        expected = compute_reference_criteria(regions, boxes, frame_counts, **options)
        assert ranking.compute_criteria() == approx(expected, **EXACT)

        draws = Draws(4, 40, seed)
        resampled = ranking.resample(draws)
        for index in 0, 1, 2, 31, 32, 39:
            videos = np.repeat(range(4), draws.counts()[index])
            drawn = select_drawn_videos(regions, videos), select_drawn_videos(boxes, videos), frame_counts[videos]
            assert resampled[:, index] == approx(compute_reference_criteria(*drawn, **options), **EXACT)


def test_rank_regions_iou_exactly_at_minimum_detects():
    assert rank_regions([REGION], [[0, 0, 0, 0, 9, 0, 1]], [1]).compute_criteria().tolist() == [1, 1]
    assert rank_regions([REGION], [[0, 0, 0, 0, 8, 0, 1]], [1]).compute_criteria().tolist() == [0, 0]


@pytest.mark.parametrize(("box_count", "expected_tbdc"), [(2, 0), (3, 1)])
def test_rank_regions_track_share_exactly_at_minimum_detects(box_count, expected_tbdc):
    regions = [[0, frame, *REGION[2:]] for frame in range(30)]
    assert rank_regions(regions, regions[:box_count], [30]).compute_criteria().tolist() == [
        box_count / 30,
        expected_tbdc,
    ]


def test_rank_regions_no_boxes_gives_zero():
    assert rank_regions([REGION], [], [5]).compute_criteria().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("regions", "boxes", "frame_counts", "message"),
    [
        ([], [REGION], [1], "regions is empty"),
        ([REGION], [REGION[:6]], [1], r"boxes must have shape \[rows, 7\]"),
        ([REGION], [[0, 1, 0, 0, 9, 9, 0]], [1], "no frame 1 of video 0"),
        ([REGION], [[2, 0, 0, 0, 9, 9, 0]], [1], "no frame 0 of video 2"),
        ([REGION], [[0, 0, 5, 0, 4, 9, 0]], [1], r"boxes\[0\]: x_max and y_max"),
        ([REGION], [[0, 0, 0, 0, 9, 9, np.nan]], [1], "not finite"),
        ([REGION], [REGION], [0], "frame_counts must be"),
        ([REGION], [REGION], [10**12], "the limit is 50,000,000"),
        ([REGION] * 50_000, [REGION] * 50_000, [1], "the limit is 2,000,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rank_regions_invalid_argument_names_cause(regions, boxes, frame_counts, message):
    with pytest.raises(UsageError, match=message):
        rank_regions(regions, boxes, frame_counts)


def test_docstring_example_passes():
    assert tuple(doctest.testmod(region_kernels)) == (0, 3)
