"""The tensorrt backend, and the onnx backend's GPU path, on a fake GPU machine."""

import shutil
import sys
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from tests.backends import load_backend
from tests.commands import run_cli
from tests.engine.backends.windows import make_windows, score_reference, stack_logliks
from tests.export.tiny_graphs import convert_to_format_1, get_tiny_checkpoint, get_tiny_graphs
from tests.factories.videos import write_clip
from tests.fakes import tensorrt
from vadscore import Scorer, VadscoreError, open_run
from vadscore.engine.backends import onnx_cuda
from vadscore.engine.exporting import export
from vadscore.export import profiles
from vadscore.models.checkpoint import find_checkpoint

trt = pytest.importorskip("tensorrt_rtx")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Qwen3-VL's frames vary in size, and its visual tokens carry deep-stack features."""
    get_tiny_graphs("qwen3_vl", "fp32")
    return export(get_tiny_checkpoint("qwen3_vl").directory, tmp_path_factory.mktemp("exported") / "model")


@pytest.fixture(scope="module")
def scorer():
    return Scorer(get_tiny_checkpoint("qwen3_vl"), backend="torch", device="cpu")


@pytest.fixture
def machine(exported, monkeypatch, tmp_path):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    with tensorrt.use_fake_gpu_machine(trt) as machine:
        yield machine


@pytest.fixture
def with_engines(exported, machine, tmp_path):
    assert run_cli("export", exported, "--out", tmp_path / "fast", "--tensorrt").returncode == 0
    return tmp_path / "fast"


@pytest.fixture
def cpu_provider(machine, monkeypatch):
    """ONNX Runtime binds its CPU provider to addresses just as it does its CUDA provider."""
    monkeypatch.setattr(onnx_cuda, "PROVIDER", "CPUExecutionProvider")


def load_exported_backend(directory, name="tensorrt"):
    return load_backend(name, find_checkpoint(directory), "fp32", "cuda")


def score_clip(model, tmp_path, *options):
    clip = write_clip(tmp_path / "clip.mp4", 64)
    return run_cli("score", clip, "--out", tmp_path / "run", "--model", model, "--decoder", "pyav", *options)


@pytest.mark.parametrize("class_name", ["Runtime", "ICudaEngine", "IExecutionContext"])
def test_fake_tensorrt_methods_exist_in_real_library(class_name):
    assert {name for name in vars(getattr(tensorrt, class_name)) if name[0] != "_"} <= set(
        dir(getattr(trt, class_name))
    )


@pytest.mark.parametrize("name", ["tensorrt", "onnx"])
def test_score_windows_with_bound_tensors_matches_reference(name, exported, scorer, cpu_provider):
    backend = load_exported_backend(exported, name)
    for size in [(48, 64), (96, 64)]:
        actual = stack_logliks(backend.score_windows(make_windows(scorer, 3, size=size)))
        np.testing.assert_allclose(actual, score_reference(scorer, 3, size=size), atol=1e-4)


def test_engines_are_built_once_per_gpu_and_version(exported, scorer, machine, monkeypatch):
    def count_builds():
        machine.built_engines.clear()
        load_exported_backend(exported).score_windows(make_windows(scorer, 1))
        return len(machine.built_engines)

    assert (count_builds(), count_builds()) == (2, 0)
    machine.name = "NVIDIA L4"
    assert count_builds() == 2
    monkeypatch.setattr(trt, "__version__", "12.0")
    assert count_builds() == 2
    assert not list(exported.glob("*.engine"))


def test_score_windows_larger_input_builds_and_keeps_larger_engine(exported, scorer, machine, monkeypatch):
    monkeypatch.setitem(profiles._DEFAULT_MAX_SIZES, "width", 128)
    backend = load_exported_backend(exported)
    for size in [(64, 64), (64, 256), (64, 64)]:
        actual = stack_logliks(backend.score_windows(make_windows(scorer, 1, size=size)))
        np.testing.assert_allclose(actual, score_reference(scorer, 1, size=size), atol=1e-4)
    assert [name.split(".")[0] for name in machine.built_engines] == ["vision", "language", "vision"]


def test_score_export_with_matching_engines_uses_them(with_engines, machine, tmp_path):
    assert sorted(path.name for path in with_engines.glob("*.engine")) == sorted(machine.built_engines)
    assert not list((tmp_path / "cache").rglob("*.engine"))
    result = score_clip(with_engines.rename(tmp_path / "moved"), tmp_path)
    assert result.returncode == 0, result.stderr
    assert open_run(tmp_path / "run").card.backend == "tensorrt" and len(machine.built_engines) == 2


def test_score_engines_for_other_gpu_warns_with_remedy(with_engines, machine, cpu_provider, tmp_path):
    machine.name = "NVIDIA L4"
    result = score_clip(with_engines, tmp_path)
    assert all(phrase in result.stderr for phrase in ("nvidia-h100", "needs nvidia-l4", "--out NEW --tensorrt"))
    assert open_run(tmp_path / "run").card.backend == "onnx"


def test_engines_without_tensorrt_package_name_the_extra(with_engines, monkeypatch, tmp_path, caplog):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert Scorer(with_engines).runtime_config.backend == "onnx" and "vadscore[nvidia]" in caplog.text
    result = run_cli("export", with_engines, "--out", tmp_path / "new", "--tensorrt")
    assert result.returncode == 2 and "vadscore[nvidia]" in result.stderr and not (tmp_path / "new").exists()


def test_score_unloadable_engine_is_named(with_engines, tmp_path):
    (engine,) = with_engines.glob("language.*.engine")
    engine.write_bytes(engine.read_bytes().replace(b"H100", b"A100", 1))
    assert f"{engine.name}; copy the directory again" in score_clip(with_engines, tmp_path).stderr
    convert_to_format_1(with_engines)
    result = score_clip(with_engines, tmp_path)
    assert result.returncode == 2
    assert all(phrase in result.stderr for phrase in (engine.name, "incompatible device", "Delete that file"))


def test_export_engines_that_fail_check_are_deleted(exported, machine, tmp_path):
    changed = shutil.copytree(exported, tmp_path / "changed")
    weights = changed / "language.onnx.data"
    (np.fromfile(weights, np.float32) * 1.1).tofile(weights)
    convert_to_format_1(changed)
    with pytest.raises(VadscoreError, match="first-run check failed"):
        export(changed, tmp_path / "fast", tensorrt=True)
    assert not list(tmp_path.glob("*fast*")) and not list(tmp_path.rglob("*.engine"))


def test_score_windows_out_of_memory_halves_batch(exported, scorer, machine, caplog):
    machine.max_batch_size = 1
    np.testing.assert_allclose(
        stack_logliks(load_exported_backend(exported).score_windows(make_windows(scorer, 3))),
        score_reference(scorer, 3),
        atol=1e-4,
    )
    assert set(machine.batch_sizes) == {1} and "ran out of memory" in caplog.text


@pytest.mark.parametrize(("max_batch_size", "subject"), [(0, "one unit"), (-1, "the vision engine")])
def test_score_windows_no_memory_advises(max_batch_size, subject, exported, scorer, machine):
    machine.max_batch_size = max_batch_size
    with pytest.raises(VadscoreError, match=f"out of memory for {subject}.*nvidia-smi"):
        load_exported_backend(exported).score_windows(make_windows(scorer, 2))


def test_onnx_runtime_out_of_memory_advises(exported, scorer, cpu_provider):
    error = RuntimeError("BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 9")
    with (
        mock.patch.object(onnxruntime.InferenceSession, "run_with_iobinding", side_effect=error),
        pytest.raises(VadscoreError, match="out of memory for one unit"),
    ):
        load_exported_backend(exported, "onnx").score_windows(make_windows(scorer, 2))


def test_onnx_runtime_without_cuda_provider_raises(exported, machine):
    with pytest.raises(VadscoreError, match=r"ONNX Runtime .*cannot .*onnxruntime-gpu"):
        load_exported_backend(exported, "onnx")


def test_onnx_runtime_with_products_on_cpu_raises(exported, machine, monkeypatch):
    monkeypatch.setattr(onnx_cuda, "PROVIDER", "CPUExecutionProvider")
    node = mock.Mock(op_type="Attention")
    parts = [mock.Mock(ep_name="Another", get_nodes=lambda: [node])]
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info", lambda self: parts)
    with pytest.raises(VadscoreError, match=r"would run Attention of .* on the CPU"):
        load_exported_backend(exported, "onnx")
