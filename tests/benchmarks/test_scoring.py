"""SmolVLM2-256M on the CPU, beside stock transformers in the same run: pytest tests/benchmarks/test_scoring.py -s"""

import subprocess
import sys
import time
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from scipy.stats import spearmanr

from tests.engine.real import compute_max_difference, create_seven_scale_scorer, load_real_backend
from vadscore import Scorer
from vadscore.models.checkpoint import SMALL_MODEL
from vadscore.store.scales import SCALES

pytestmark = pytest.mark.weights


def measure_unit_seconds(clip, skip_count, unit_count, fast=False, **options):
    """Time units in mid-video. The first `skip_count` units are left out, because they encode extra frames."""
    with closing(Scorer(SMALL_MODEL, device="cpu", min_mass=0, **options).score(clip, fast)) as units:
        times = [time.perf_counter() for _ in islice(units, skip_count + unit_count)]
    return (times[-1] - times[skip_count - 1]) / unit_count


def test_score_beats_stock_transformers(shared, benchmark):
    clip = shared / "clips" / "Fighting033_x264.mp4"
    stock = measure_unit_seconds(clip, 1, 2, backend="transformers")
    one = benchmark.pedantic(measure_unit_seconds, (clip, 3, 8), rounds=1)
    seven = measure_unit_seconds(clip, 3, 8, scales=list(SCALES))
    int8 = measure_unit_seconds(clip, 3, 8, precision="int8")
    fast = measure_unit_seconds(clip, 7, 20, fast=True)
    print(f"\nseconds a unit: stock {stock:.2f}, ours {one:.2f}, seven scales {seven:.2f}, int8 {int8:.2f}")
    print(f"{stock / one:.2f}× stock (target 5, aim 6.5); seven scales cost {seven / one:.2f}× one (target 1.4)")
    print(f"int8 is {one / int8:.2f}× float32 (target 1.5)")
    print(f"--fast takes {fast:.3f} s a unit, {one / fast:.2f}× (target 3)")
    assert stock / one >= 5 and seven / one <= 1.4 and one / fast >= 3 and one / int8 >= 1.5


@pytest.mark.parametrize("name", ["car-detection", "Normal_Videos_345_x264", "Fighting033_x264", "Vandalism017_x264"])
def test_score_windows_matches_stock_transformers(shared, name):
    window = create_seven_scale_scorer().read_window(shared / "clips" / f"{name}.mp4", 7)
    expected = load_real_backend("transformers").score_windows([window])[0]
    max_errors = {
        backend: compute_max_difference(load_real_backend(backend).score_windows([window])[0], expected)
        for backend in ("onnx", "torch")
    }
    print(f"\n{name}: {max_errors} (target 0.001)")
    assert max(max_errors.values()) < 1e-3


def test_int8_keeps_float32_ranking(shared):
    """Only every fifth unit is scored, which costs a third of the time."""
    clips = [
        shared / "clips" / f"{name}_x264.mp4" for name in ("Arson009", "Burglary033", "Explosion016", "Explosion021")
    ]
    float_scores, int8_scores = (
        np.array([unit.score() for clip in clips for unit in scorer.score(clip, fast=True) if unit.scored])
        for scorer in (Scorer(SMALL_MODEL, device="cpu"), Scorer(SMALL_MODEL, precision="int8"))
    )
    print(
        f"\nrank correlation {spearmanr(float_scores, int8_scores)[0]:.4f} (target 0.98) over {len(float_scores)} units"
    )
    assert spearmanr(float_scores, int8_scores)[0] >= 0.98


EXIT_AT_FIRST_PASS = """
import os, sys
from vadscore.engine.backends.onnx import OnnxRuntime
OnnxRuntime.run = lambda *_, **__: os._exit(0)
import vadscore.__main__
"""


def test_score_command_with_warm_cache_starts_within_5_s(shared, tmp_path):
    command = ["score", shared / "clips" / "Fighting033_x264.mp4", "--device", "cpu", "--out", tmp_path]
    command += ["--model", SMALL_MODEL]
    scorer = Scorer(SMALL_MODEL, device="cpu")
    assert scorer.metadata and scorer.read_window(command[1], 0) and scorer.backend  # Fill the caches.
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", EXIT_AT_FIRST_PASS, *command], check=True)
    print(f"\nthe model starts on the first unit after {time.perf_counter() - start_time:.2f} s (target 5)")
    assert time.perf_counter() - start_time <= 5
