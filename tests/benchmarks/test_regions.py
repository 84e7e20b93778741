"""RBDC and TBDC on a set of ShanghaiTech's size, beside the pure-Python reference on the whole set.

pytest tests/benchmarks/test_regions.py -s
"""

import time
from functools import partial

import numpy as np
from pytest import approx

from tests.benchmarks.test_evaluation import measure_median_seconds
from tests.kernels.reference_regions import compute_reference_criteria, generate_boxes
from vadscore.kernels import Draws
from vadscore.kernels.regions import rank_regions

MIN_SPEEDUP = 100
measure_cpu_seconds = partial(measure_median_seconds, clock=time.process_time)


def test_rank_regions_shanghaitech_size_outpaces_reference():
    # ShanghaiTech has 107 videos, 40,791 frames and 18,937 regions. An object detector finds about five boxes a frame.
    inputs = generate_boxes(np.random.default_rng(0), 107, 381, 200, 95, 180_000)
    kernel_s, actual = measure_cpu_seconds(lambda: rank_regions(*inputs).compute_criteria(), 9)
    bootstrap_s, _ = measure_cpu_seconds(lambda: rank_regions(*inputs).resample(Draws(107, 1000)), 3)
    reference_s, expected = measure_cpu_seconds(lambda: compute_reference_criteria(*inputs), 1)
    print(f"\n{len(inputs[0]):,} regions, {len(inputs[1]):,} boxes: {kernel_s * 1e3:.1f} ms")
    print(f"reference {reference_s:.1f} s, {reference_s / kernel_s:.0f}×; 1,000 resamples {bootstrap_s:.2f} s")
    assert actual == approx(expected, abs=1e-9, rel=0)
    assert reference_s / kernel_s >= MIN_SPEEDUP
