"""The dual encoder on every GPU backend, on a fake GPU machine."""

from unittest import mock

import numpy as np
import pytest
import torch

from tests.commands import run_cli
from tests.factories.videos import write_clip
from tests.fakes import nvdec_library, tensorrt
from vadscore import Scorer, VadscoreError, open_run
from vadscore.engine.backends import onnx_cuda
from vadscore.engine.video import nvdec, windows

trt = pytest.importorskip("tensorrt_rtx")
SIZE = 144, 192


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", 49 * 16, SIZE)


@pytest.fixture(scope="module")
def expected(tiny_siglip, clip):
    return score_logliks(Scorer(tiny_siglip, precision="fp32", skip_still=False), clip)


@pytest.fixture
def machine(expected, monkeypatch, tmp_path):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(onnx_cuda, "PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    with tensorrt.use_fake_gpu_machine(trt) as machine:
        yield machine


def score_logliks(scorer, clip):
    return np.array([unit.loglik[scorer.questions[0]] for unit in scorer.score(clip)])


def create_gpu_scorer(model, backend, decoder="pyav", batch_size=10):
    return Scorer(model, backend=backend, precision="fp32", decoder=decoder, batch_size=batch_size, skip_still=False)


@pytest.mark.parametrize("backend", ["torch", "transformers", "onnx", "tensorrt"])
def test_score_on_each_backend_matches_cpu(backend, tiny_siglip, clip, expected, machine, caplog):
    scorer = create_gpu_scorer(tiny_siglip, backend)
    np.testing.assert_allclose(score_logliks(scorer, clip), expected, atol=0.02)  # Embeddings are stored in 16 bits.
    assert scorer.runtime_config.device == "cuda" and "could not be" not in caplog.text
    assert (machine.gpu.replay_count > 0) == (backend == "torch")


def test_score_constant_batch_size_captures_once_and_replays(tiny_siglip, clip, expected, machine):
    """Larger batches vary in size with the timing of the decoder."""
    np.testing.assert_allclose(
        score_logliks(create_gpu_scorer(tiny_siglip, "torch", batch_size=1), clip), expected, atol=0.02
    )
    assert machine.gpu.capture_count == 1 and machine.gpu.replay_count > len(expected)


def test_score_batch_above_engine_limit_is_split(tiny_siglip, clip, expected, machine):
    np.testing.assert_allclose(
        score_logliks(create_gpu_scorer(tiny_siglip, "tensorrt", batch_size=200), clip), expected, atol=0.02
    )
    assert max(machine.batch_sizes) == 128 and len(machine.built_engines) == 1


def test_score_export_with_engines_uses_them(tiny_siglip, clip, machine, tmp_path):
    model = tmp_path / "model"
    run = tmp_path / "run"
    result = run_cli("export", tiny_siglip, "--out", model, "--tensorrt", "--precision", "fp32")
    assert result.returncode == 0, result.stderr
    assert [path.name for path in model.glob("*.engine")] == machine.built_engines
    result = run_cli("score", clip, "--out", run, "--model", model, "--decoder", "pyav")
    assert result.returncode == 0, result.stderr
    assert open_run(run).card.backend == "tensorrt" and len(machine.built_engines) == 1


def test_score_corrupt_cached_engine_is_rebuilt(tiny_siglip, clip, expected, machine, tmp_path):
    create_gpu_scorer(tiny_siglip, "tensorrt").load()
    (engine,) = tmp_path.rglob("*.engine")
    engine.write_bytes(engine.read_bytes()[:-5000] + bytes(5000))
    np.testing.assert_allclose(score_logliks(create_gpu_scorer(tiny_siglip, "tensorrt"), clip), expected, atol=0.02)
    assert len(machine.built_engines) == 2


def test_score_with_nvdec_downloads_only_planned_frames(tiny_siglip, clip, expected, machine, monkeypatch):
    scorer = create_gpu_scorer(tiny_siglip, "torch", "nvdec")
    scorer.load()
    downloaded_shapes = []
    with monkeypatch.context() as patch:
        nvdec_library.patch_cuda_streams(patch)
        patch.setattr(nvdec, "load_library", lambda device: nvdec_library.Library())
        patch.setattr(torch.Tensor, "cpu", lambda tensor: downloaded_shapes.append(tuple(tensor.shape)) or tensor)
        np.testing.assert_allclose(score_logliks(scorer, clip), expected, atol=0.02)
    # Two frames of each unit's 16, and the keyframes.
    assert 2 * len(expected) <= downloaded_shapes.count((SIZE[0] * 3 // 2, SIZE[1])) < 2.5 * len(expected)


def test_score_resize_out_of_memory_falls_back_to_cpu(tiny_siglip, clip, expected, machine):
    def resize(pixels, *arguments, resize=windows.resize):
        if isinstance(pixels, torch.Tensor):
            raise torch.OutOfMemoryError
        return resize(pixels, *arguments)

    with mock.patch.object(windows, "resize", resize):
        np.testing.assert_allclose(score_logliks(create_gpu_scorer(tiny_siglip, "onnx"), clip), expected, atol=0.02)


def test_score_decoder_out_of_memory_advises(tiny_siglip, clip, machine, monkeypatch):
    monkeypatch.setattr(nvdec, "NvdecSource", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(VadscoreError, match=r"out of memory for decoded frames.*nvidia-smi"):
        score_logliks(create_gpu_scorer(tiny_siglip, "onnx", "nvdec"), clip)
