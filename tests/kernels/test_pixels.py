"""The per-frame kernels against NumPy, swscale and Pillow."""

from functools import partial

import av
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.resize import get_axis_order, resize
from vadscore.kernels import _pixels


@pytest.mark.parametrize("avx2", {False, _pixels.HAS_AVX2})
@pytest.mark.parametrize("resample", [1, 2, 3])
def test_to_resized_rgb_random_frames_equal_swscale_then_pillow(resample, avx2, monkeypatch):
    calls = []
    kernel = partial(_pixels.resize_yuv420, avx2=avx2)
    monkeypatch.setattr(_pixels, "resize_yuv420", lambda *arguments: calls.append(1) or kernel(*arguments))
    random = np.random.default_rng(resample)
    sizes = [((240, 320), (224, 224)), ((2, 2), (5, 3)), ((48, 64), (48, 64)), ((360, 640), (32, 32))]
    sizes += [(tuple(2 * source), tuple(target)) for source, target in random.integers(1, 70, (30, 2, 2))]
    for index, ((height, width), size) in enumerate(sizes):
        planes = random.integers(0, 256, (height * 3 // 2, width), np.uint8)
        av_frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        av_frame.colorspace = (1, 2, 5, 6, 9)[index % 5]
        av_frame.color_range = 1 + index % 2
        frame = PyAVFrame(av_frame, 0.0)
        np.testing.assert_array_equal(frame.to_resized_rgb(size, resample), resize(frame.rgb(), size, resample))
    assert len(calls) == sum(get_axis_order(*pair, resample) == (1, 0) for pair in sizes) > 20


def test_sum_cells_padded_plane_equals_numpy():
    random = np.random.default_rng(0)
    plane = random.integers(0, 256, (50, 96), np.uint8)[:, :77]
    rows = random.integers(0, 50, (9, 6))
    columns = random.integers(0, 77, (11, 24))
    np.testing.assert_array_equal(_pixels.sum_cells(plane, rows, columns), plane[rows].sum(1)[:, columns].sum(2))


@pytest.mark.parametrize("window", [1, 2, 6])
def test_max_window_difference_random_grids_equals_numpy(window):
    first, second = np.random.default_rng(window).random((2, 20, 31))
    expected = np.abs(sliding_window_view(first - second, (window, window)).mean((2, 3))).max()
    assert _pixels.max_window_difference(first, second, window) == pytest.approx(expected)
