"""The torch backend on a real GPU."""

import logging
import threading

import numpy as np
import pytest
import torch

from tests.backends import load_backend
from tests.engine.backends.windows import (
    MANY_BRANCHES,
    ONE_BRANCH,
    TINY_SHAPES,
    make_windows,
    score_reference,
    skip_unless_gpu_supports,
    stack_logliks,
)
from tests.factories.videos import write_clip
from vadscore import Scorer, VadscoreError, open_run
from vadscore.engine.backends import cuda_device
from vadscore.engine.backends.cuda_graphs import CAPTURE_THRESHOLD
from vadscore.engine.backends.runtime import Graph, RuntimeConfig
from vadscore.engine.backends.torch_cuda import TorchCudaRuntime
from vadscore.models.precisions import PRECISIONS
from vadscore.models.shapes import random_checkpoint

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def no_fallback(caplog):
    with caplog.at_level(logging.WARNING):
        yield
    assert not [record.message for record in caplog.get_records("call") if "could not be" in record.message]


def load_scorer_and_backend(shape, precision):
    """Return a scorer on the CPU, for prompts and references, and the backend on the GPU."""
    skip_unless_gpu_supports(precision)
    scorer = Scorer(random_checkpoint(shape), backend="torch", device="cpu")
    return scorer, load_backend("torch", scorer.runtime_config.checkpoint, precision, "cuda")


@pytest.mark.parametrize(
    ("shape", "precision", "has_triton"),
    [
        *((shape, precision, True) for shape in TINY_SHAPES for precision in ("fp32", "bf16")),
        *((shape, precision, True) for shape in ("tiny-qwen3_vl", "tiny-qwen2_5_vl") for precision in ("fp16", "fp8")),
        *(("tiny-qwen3_vl", precision, False) for precision in ("fp32", "fp8")),
    ],
)
def test_submit_windows_before_and_after_capture_matches_cpu(shape, precision, has_triton, monkeypatch):
    if not has_triton:
        monkeypatch.setattr(cuda_device, "supports_triton", lambda device: False)
    scorer, backend = load_scorer_and_backend(shape, precision)
    seeds = range(CAPTURE_THRESHOLD + 1)
    for count, scales in ((9, MANY_BRANCHES), (1, ONE_BRANCH)):
        pending = [backend.submit_windows(make_windows(scorer, count, scales, seed=seed)) for seed in seeds]
        actual = [stack_logliks(wait_for_batch()) for wait_for_batch in pending]
        expected = [score_reference(scorer, count, scales, seed=seed) for seed in seeds]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=PRECISIONS[precision].tolerance)
        # The same kernels on the same inputs, so that a wide tolerance cannot hide a replay of stale inputs.
        backend.runtime.cuda_graphs.clear()
        eager = stack_logliks(backend.score_windows(make_windows(scorer, count, scales, seed=seeds[-1])))
        np.testing.assert_allclose(actual[-1], eager, rtol=0, atol=1e-3)


def test_score_windows_in_fp8_does_not_depend_on_other_units():
    scorer, backend = load_scorer_and_backend("tiny-qwen3_vl", "fp8")
    first_batch = stack_logliks(backend.score_windows(make_windows(scorer, 3)))
    second_batch = stack_logliks(backend.score_windows(make_windows(scorer, 2, seed=5) + make_windows(scorer, 1)))
    np.testing.assert_array_equal(first_batch[0], second_batch[2])


def test_submit_windows_never_synchronises():
    scorer, backend = load_scorer_and_backend("tiny-qwen3_vl", "bf16")
    for _ in range(CAPTURE_THRESHOLD):
        expected = backend.score_windows(make_windows(scorer, 4))
    windows = make_windows(scorer, 4)
    torch.cuda.set_sync_debug_mode("error")
    try:
        wait_for_batch = backend.submit_windows(windows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    np.testing.assert_allclose(stack_logliks(wait_for_batch()), stack_logliks(expected), atol=1e-3)


def test_submit_behind_busy_gpu_keeps_each_batchs_frames():
    graph = Graph("negate", "frames")
    config = RuntimeConfig(random_checkpoint("tiny-siglip"), "torch", "fp32", "cuda")
    runtime = TorchCudaRuntime(config, {graph: torch.neg})
    frames = np.empty((9, 256, 256), np.float32)
    pending = []
    for value in range(12):
        torch.cuda._sleep(20_000_000)  # About 10 ms, so that uploads run ahead of the passes.
        frames[:] = value  # The caller may reuse its buffer at once.
        pending.append(runtime.submit(graph, [[frame] for frame in frames], max_batch_size=9))
    for value in reversed(range(12)):
        np.testing.assert_array_equal(pending[value](), np.full_like(frames, -value))


def test_capture_tolerates_gpu_work_in_other_threads():
    scorer, backend = load_scorer_and_backend("tiny-qwen3_vl", "fp32")
    stop_event = threading.Event()
    correct_sums = []

    def imitate_decoder():
        while not stop_event.wait(0.001):
            size = 1 + len(correct_sums) % 64 * 100_000
            with torch.cuda.stream(torch.cuda.Stream() if size % 3 else None):
                correct_sums.append(cuda_device.upload_concatenated([np.ones(size, int)], "cuda").sum().item() == size)

    thread = threading.Thread(target=imitate_decoder)
    thread.start()
    try:
        for count in range(1, 6):
            for _ in range(CAPTURE_THRESHOLD + 1):
                actual = stack_logliks(backend.score_windows(make_windows(scorer, count)))
            np.testing.assert_allclose(actual, score_reference(scorer, count), atol=1e-3)
        assert thread.is_alive()
    finally:
        stop_event.set()
        thread.join()
    assert correct_sums and all(correct_sums)


def test_score_windows_out_of_memory_halves_batch_then_advises(caplog):
    scorer, backend = load_scorer_and_backend("smolvlm2-256m", "bf16")
    expected = stack_logliks(backend.score_windows(make_windows(scorer, 2)))
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.mem_get_info()[1]
    try:
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (300 << 20)) / total_bytes)
        actual = stack_logliks(backend.score_windows(make_windows(scorer, 12)))
        torch.cuda.set_per_process_memory_fraction(1e-6)
        with pytest.raises(VadscoreError, match="out of memory for one unit"):
            backend.score_windows(make_windows(scorer, 2, [*MANY_BRANCHES, "float-91"]))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "continuing with" in caplog.text
    np.testing.assert_allclose(actual[:2], expected, atol=PRECISIONS["bf16"].tolerance)


@pytest.mark.parametrize(("shape", "tolerance"), [("tiny-qwen3_vl", 1e-4), ("tiny-siglip", 2e-3)])
def test_score_into_mixed_videos_matches_cpu(shape, tolerance, tmp_path):
    """A dual encoder's tolerance is that of its embeddings, which are stored in 16 bits."""
    for index, (size, fps) in enumerate([((96, 128), 30), ((160, 224), 25), ((96, 128), 24)]):
        write_clip(tmp_path / "clips" / f"{index}.mp4", 400, size, fps, seed=index)
    options = {"backend": "torch", "precision": "fp32", "batch_size": 4}
    options |= {"skip_still": False} if shape == "tiny-siglip" else {"min_mass": 0}
    scores = []
    for device in ("cpu", "cuda"):
        Scorer(random_checkpoint(shape), device=device, **options).score_into(tmp_path / device, tmp_path / "clips")
        scores.append(open_run(tmp_path / device).scores().score)
    assert len(scores[0]) == 75
    np.testing.assert_allclose(*scores, atol=tolerance)
