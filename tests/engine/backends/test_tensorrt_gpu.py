"""The exported graphs on a real GPU: `pytest -m gpu tests/engine/backends/test_tensorrt_gpu.py`."""

import numpy as np
import pytest

from tests.backends import load_backend
from tests.commands import run_cli
from tests.engine.backends.windows import make_windows, score_reference, skip_unless_gpu_supports, stack_logliks
from tests.export.tiny_graphs import get_tiny_checkpoint
from tests.factories.videos import write_clip
from vadscore import Scorer, open_run
from vadscore.engine.scoring.defaults import SUPPORTED_PRECISIONS
from vadscore.models.families import FAMILIES
from vadscore.models.precisions import PRECISIONS

pytestmark = pytest.mark.gpu

CONFIGURATIONS = [
    (name, precision) for name in ("onnx", "tensorrt") for precision in SUPPORTED_PRECISIONS[name, "cuda"]
]


def skip_unless_available(backend_name, precision):
    if backend_name == "tensorrt":
        pytest.importorskip("tensorrt")
    skip_unless_gpu_supports(precision)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("name", "precision"), CONFIGURATIONS)
def test_score_windows_alone_and_batched_matches_cpu(family, name, precision):
    skip_unless_available(name, precision)
    scorer = Scorer(get_tiny_checkpoint(family), backend="torch", device="cpu")
    backend = load_backend(name, get_tiny_checkpoint(family), precision, "cuda")
    for count, size in [(1, (48, 64)), (11, (240, 320))]:
        windows = make_windows(scorer, count, size=size)
        actual = stack_logliks(backend.score_windows(windows))
        np.testing.assert_allclose(
            actual, score_reference(scorer, count, size=size), atol=PRECISIONS[precision].tolerance
        )
        assert backend.visual_tokens[windows[0].groups[0]].is_cuda


def test_score_windows_largest_frames_match_cpu():
    skip_unless_available("tensorrt", "fp16")
    scorer = Scorer(get_tiny_checkpoint("qwen2_5_vl"), backend="torch", device="cpu", max_pixels=1920 * 1080)
    backend = load_backend("tensorrt", get_tiny_checkpoint("qwen2_5_vl"), "fp16", "cuda")
    for size in [(240, 320), (1080, 1920)]:
        actual = stack_logliks(backend.score_windows(make_windows(scorer, 1, size=size)))
        np.testing.assert_allclose(actual, score_reference(scorer, 1, size=size), atol=PRECISIONS["fp16"].tolerance)


def test_score_export_with_engines_builds_nothing(tiny_model, tmp_path):
    skip_unless_available("tensorrt", "fp16")
    assert run_cli("export", tiny_model, "--out", tmp_path / "model", "--tensorrt").returncode == 0
    result = run_cli("score", write_clip(tmp_path / "a.mp4"), "--out", tmp_path / "run", "--model", tmp_path / "model")
    assert result.returncode == 0 and "Building" not in result.stderr
    assert open_run(tmp_path / "run").card.backend == "tensorrt"
