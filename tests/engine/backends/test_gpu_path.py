"""The torch backend's GPU path on a fake device: padding, replays, submission and a lack of memory."""

import os
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.engine.backends.windows import TINY_SHAPES, make_windows, score_reference, stack_logliks
from tests.factories.videos import write_clip
from tests.fakes.gpu import FakeCudaDevice, use_fake_device
from vadscore import Scorer, VadscoreError, open_run
from vadscore.engine.backends import cuda_graphs
from vadscore.engine.backends.cuda_graphs import CudaGraphCache, pad_to_bucket, round_down_to_bucket
from vadscore.engine.backends.runtime import Graph, RuntimeConfig
from vadscore.engine.backends.torch_cuda import TorchCudaRuntime
from vadscore.engine.generative.backend import LANGUAGE, VISION
from vadscore.engine.generative.torch_gpu import GpuBackend
from vadscore.models import devices
from vadscore.models.checkpoint import Checkpoint
from vadscore.models.decoder import Decoder
from vadscore.models.shapes import random_checkpoint

CPU_OPTIONS = {"backend": "torch", "device": "cpu", "min_mass": 0}


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, **CPU_OPTIONS)


def load_gpu_backend(scorer, precision="fp32", device="cpu"):
    return GpuBackend(RuntimeConfig(scorer.runtime_config.checkpoint, "torch", precision, device))


def test_pad_to_bucket_uses_few_sizes_and_adds_under_a_quarter():
    buckets = {count: len(pad_to_bucket(range(count))) for count in range(1, 1025)}
    sizes = set(buckets.values())
    assert all(count <= size < 1.25 * count and round_down_to_bucket(size) == size for count, size in buckets.items())
    assert all(round_down_to_bucket(count) == max(size for size in sizes if size <= count) for count in buckets)
    assert len({buckets[count] for count in range(1, 65)}) == 20


def test_submit_windows_with_padding_replays_and_late_reads_matches_reference(scorer):
    expected = [score_reference(scorer, 9, seed=seed) for seed in range(5)]
    with use_fake_device(FakeCudaDevice()) as gpu:
        backend = load_gpu_backend(scorer)
        pending = [backend.submit_windows(make_windows(scorer, 9, seed=seed)) for seed in range(5)]
    np.testing.assert_allclose([stack_logliks(wait_for_batch()) for wait_for_batch in pending], expected, atol=1e-4)
    assert gpu.capture_count == 3 and gpu.replay_count == 9  # 64 frames, 8 frames and 10 units.


def test_submit_host_frames_share_one_upload_and_mix_with_tensors(scorer):
    graph = Graph("negate", "frames")
    frames = np.arange(9 * 6, dtype=np.float32).reshape(9, 2, 3)
    with use_fake_device(FakeCudaDevice()) as gpu:
        runtime = TorchCudaRuntime(scorer.runtime_config, {graph: torch.neg})
    np.testing.assert_array_equal(runtime.submit(graph, [[frame] for frame in frames], max_batch_size=9)(), -frames)
    assert gpu.upload_count == 1
    mixed = [[torch.from_numpy(frame) if index % 3 else frame] for index, frame in enumerate(frames)]
    np.testing.assert_array_equal(runtime.submit(graph, mixed, max_batch_size=4)(), -frames)


def test_score_windows_trees_of_equal_shape_share_a_graph(scorer):
    rates = [30.0, 30.0, 30.0, 25.0, 20.0]
    expected = [score_reference(scorer, 1, fps=fps) for fps in rates]
    with use_fake_device(FakeCudaDevice()) as gpu:
        backend = load_gpu_backend(scorer)
        actual = [stack_logliks(backend.score_windows(make_windows(scorer, 1, fps=fps))) for fps in rates]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert gpu.capture_count == 2 and abs(expected[0] - expected[-1]).max() > 1e-3


def test_score_cached_visual_tokens_survive_later_replays(tiny_model, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 30 * 16)
    expected = stack_logliks(unit.loglik for unit in Scorer(tiny_model, batch_size=2, **CPU_OPTIONS).score(clip))
    with use_fake_device(FakeCudaDevice()) as gpu:
        actual = stack_logliks(unit.loglik for unit in Scorer(tiny_model, batch_size=2, **CPU_OPTIONS).score(clip))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert gpu.replay_count > 15


def test_graph_cache_many_shapes_stays_bounded_and_frees_graphs_together():
    gpu = FakeCudaDevice()
    cache = CudaGraphCache(gpu)
    cache.run(torch.neg, torch.ones(1000))
    assert gpu.capture_count == 0
    for length in range(1, 3 * cuda_graphs.MAX_GRAPHS):
        for _ in range(cuda_graphs.CAPTURE_THRESHOLD + 1):
            values = torch.rand(length)
            assert cache.run(torch.neg, values).equal(-values)
            assert cache.run(torch.neg, torch.ones(1)).item() == -1
    buffers = [buffer for static_inputs, _ in cache._graphs.values() for buffer in static_inputs]
    assert 0 < len(buffers) <= cuda_graphs.MAX_GRAPHS
    assert len({buffer.untyped_storage().data_ptr() for buffer in buffers}) == 1


def test_graph_cache_failed_capture_warns_once_and_runs_eagerly(caplog):
    def fail_capture(run):
        raise RuntimeError("operation not permitted when stream is capturing")

    gpu = FakeCudaDevice()
    gpu.capture_graph = fail_capture
    cache = CudaGraphCache(gpu)
    assert [cache.run(torch.neg, torch.tensor([value])).item() for value in range(9)] == list(range(0, -9, -1))
    assert caplog.text.count("could not be captured") == 1


@pytest.mark.parametrize("user_directory", [None, "mine"])
def test_triton_trial_without_triton_warns_and_respects_cache_variable(user_directory, monkeypatch, tmp_path, caplog):
    environment = {"VADSCORE_CACHE": str(tmp_path)} | ({"TRITON_CACHE_DIR": user_directory} if user_directory else {})
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setitem(sys.modules, "vadscore.kernels.triton_trial", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    assert not devices._try_triton_kernels.__wrapped__(0)
    assert "could not be compiled" in caplog.text
    assert environment["TRITON_CACHE_DIR"] == (user_directory or str(tmp_path / "compiled"))


class _RequireMetaTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        tensors = [leaf for leaf in tree_leaves((arguments, keywords, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), f"{operation} accesses the host"
        return result


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
@pytest.mark.parametrize("shape", TINY_SHAPES)
def test_graphs_on_meta_tensors_never_synchronise(shape, precision):
    """Meta tensors hold no values, so reading one, or a shape that depends on one, raises."""
    scorer = Scorer(random_checkpoint(shape), **CPU_OPTIONS)
    prompt = make_windows(scorer, 1, size=(96, 128))[0].prompt
    group_size = scorer.runtime_config.checkpoint.family.group
    pixels = torch.empty((8 // group_size, group_size, *prompt.sampling.sizes[-1], 3), dtype=torch.uint8, device="meta")
    inputs = [torch.as_tensor(array).to("meta") for array in prompt.tree.inputs.values()]
    with use_fake_device(FakeCudaDevice()):
        modules = load_gpu_backend(scorer, precision, "meta").runtime.modules
        with _RequireMetaTensors(), torch.no_grad():
            log_probs = modules[LANGUAGE](modules[VISION](pixels).flatten(0, 1)[None], *inputs)
    assert (log_probs.shape, log_probs.dtype) == ((1, len(prompt.tree.pick_tokens)), torch.float32)


def test_get_batch_size_grows_with_free_memory(scorer):
    prompt = make_windows(scorer, 1)[0].prompt
    sizes = []
    for free_bytes in (0, 30 << 20, 80 << 30):
        with use_fake_device(FakeCudaDevice(free_bytes=free_bytes)):
            sizes.append(load_gpu_backend(scorer).get_batch_size(prompt))
    assert 1 == sizes[0] < sizes[1] < sizes[2] <= 64


def limit_decoder_batch(monkeypatch, get_limit, error_type=torch.OutOfMemoryError):
    """Make the decoder raise on more than `get_limit()` units. Return the list of attempted batch sizes."""
    original_forward = Decoder.forward
    batch_sizes = []

    def forward(self, visual, *inputs):
        batch_sizes.append(len(visual))
        if len(visual) > get_limit():
            raise error_type("CUDA error: CUBLAS_STATUS_ALLOC_FAILED" if error_type is RuntimeError else "")
        return original_forward(self, visual, *inputs)

    monkeypatch.setattr(Decoder, "forward", forward)
    return batch_sizes


@pytest.mark.parametrize("error_type", [torch.OutOfMemoryError, RuntimeError])
def test_score_windows_out_of_memory_halves_batch(scorer, monkeypatch, caplog, error_type):
    expected = score_reference(scorer, 12)
    windows = make_windows(scorer, 12)
    batch_sizes = limit_decoder_batch(monkeypatch, lambda: 4, error_type)
    with use_fake_device(FakeCudaDevice()):
        backend = load_gpu_backend(scorer)
        np.testing.assert_allclose(stack_logliks(backend.score_windows(windows)), expected, atol=1e-4)
        backend.score_windows(windows)
    assert batch_sizes[:3] == [12, 6, 3] and set(batch_sizes[3:]) == {3} and len(batch_sizes) >= 10
    assert "continuing with 3" in caplog.text


def test_score_windows_other_error_is_not_retried(scorer, monkeypatch):
    batch_sizes = limit_decoder_batch(monkeypatch, lambda: 0, NotImplementedError)
    with use_fake_device(FakeCudaDevice()), pytest.raises(NotImplementedError):
        load_gpu_backend(scorer).score_windows(make_windows(scorer, 4))
    assert batch_sizes == [4]


def test_score_into_out_of_memory_for_one_unit_advises_and_keeps_scores(tiny_model, tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "clip.mp4", 20 * 16)
    run = tmp_path / "run"
    options = {"batch_size": 4, **CPU_OPTIONS}
    expected = [unit.score() for unit in Scorer(tiny_model, **options).score(clip)]
    with use_fake_device(FakeCudaDevice()):
        with monkeypatch.context() as patch, pytest.raises(VadscoreError, match=r"out of memory for one unit.*Stop"):
            batch_sizes = limit_decoder_batch(patch, lambda: 4 * (len(batch_sizes) <= 2))
            Scorer(tiny_model, **options).score_into(run, clip)
        assert Scorer(tiny_model, **options).score_into(run, clip).units == 20 - sum(batch_sizes[:2])
    np.testing.assert_allclose(open_run(run).scores().score, expected, atol=1e-5)


def test_gpu_backend_out_of_memory_for_weights_advises(scorer, monkeypatch):
    def load_model(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Checkpoint, "load_model", load_model)
    with use_fake_device(FakeCudaDevice()), pytest.raises(VadscoreError, match=r"memory for the weights.*--model"):
        load_gpu_backend(scorer)


def test_disable_tf32_restores_flags(request):
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    with devices.disable_tf32():
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32 and torch.backends.cuda.matmul.allow_tf32


def test_score_windows_in_fp8_does_not_depend_on_other_units(scorer):
    exact = score_reference(scorer, 3)
    with use_fake_device(FakeCudaDevice()):
        backend = load_gpu_backend(scorer, "fp8")
        first_batch = stack_logliks(backend.score_windows(make_windows(scorer, 3)))
        second_batch = stack_logliks(backend.score_windows(make_windows(scorer, 1) + make_windows(scorer, 2, seed=5)))
    np.testing.assert_array_equal(first_batch[0], second_batch[0])
    assert 0 < abs(first_batch - exact).mean() < 0.3
