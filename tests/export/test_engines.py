"""Engines are built here, by TensorRT for RTX, and never run."""

import sys

import pytest

from tests.export.tiny_graphs import EXPORTS, get_tiny_checkpoint, get_tiny_graphs
from vadscore.engine.generative.token_tree import MAX_BRANCH_TOKENS
from vadscore.errors import VadscoreError
from vadscore.export import engines
from vadscore.export.directory import get_graph_directory
from vadscore.export.profiles import Profile
from vadscore.models.checkpoint import find_checkpoint

TYPICAL_SIZES = {"visual_tokens": 2048, "tokens": 2192, "branch_tokens": 30, "rows": 3, "picks": 40}
MAX_SIZES = {"visual_tokens": 10_800, "tokens": 11_000 + MAX_BRANCH_TOKENS, "branch_tokens": MAX_BRANCH_TOKENS}
MAX_SIZES |= {"rows": MAX_BRANCH_TOKENS, "picks": 2 * MAX_BRANCH_TOKENS}


def build_engine(graph, engine, sizes, precision="fp32", step=1):
    engines.build_engine(graph, engine, Profile.from_sizes(sizes, precision), sizes, step)


@pytest.mark.parametrize(("family", "precision"), EXPORTS)
def test_build_engine_every_family_succeeds(family, precision, tensorrt_rtx, tmp_path):
    directory = get_tiny_graphs(family, precision)
    step = get_tiny_checkpoint(family).family.size_step or 1
    build_engine(directory / "vision.onnx", tmp_path / "vision", {"height": 224, "width": 448}, precision, step)
    build_engine(directory / "language.onnx", tmp_path / "language", TYPICAL_SIZES, precision)
    assert [path.read_bytes()[1:4] for path in tmp_path.iterdir()] == [b"trt"] * 2


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_build_engine_image_graph_succeeds(precision, tiny_siglip, tensorrt_rtx, tmp_path):
    build_engine(
        get_graph_directory(find_checkpoint(tiny_siglip), precision) / "image.onnx", tmp_path / "image", {}, precision
    )
    assert (tmp_path / "image").read_bytes()[1:4] == b"trt"


def test_build_engine_maximum_sizes_succeeds(tensorrt_rtx, tmp_path):
    directory = get_tiny_graphs("qwen2_5_vl", "bf16")
    build_engine(directory / "vision.onnx", tmp_path / "vision", {"height": 1064, "width": 1904}, "bf16", 28)
    build_engine(directory / "language.onnx", tmp_path / "language", MAX_SIZES, "bf16")
    assert len(list(tmp_path.iterdir())) == 2


def test_build_engine_uses_strong_types_without_tf32_or_host_code(tensorrt_rtx, monkeypatch, tmp_path):
    trt = tensorrt_rtx
    recorded = {}

    def record_build(builder, network, config):
        recorded["typed"] = network.get_flag(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        recorded["flags"] = [name for name, flag in trt.BuilderFlag.__members__.items() if config.get_flag(flag)]
        recorded["output"] = network.get_output(0).dtype
        recorded["quantised"] = sum(
            network.get_layer(index).type == trt.LayerType.QUANTIZE for index in range(network.num_layers)
        )
        return b"plan"

    monkeypatch.setattr(trt.Builder, "build_serialized_network", record_build)
    build_engine(get_tiny_graphs("qwen3_vl", "fp8") / "language.onnx", tmp_path / "engine", TYPICAL_SIZES, "fp8")
    layers = get_tiny_checkpoint("qwen3_vl").family.config.text_config.num_hidden_layers
    assert recorded == {"typed": True, "flags": [], "output": trt.float32, "quantised": 4 * (layers - 1)}
    assert engines._get_runtime(trt).engine_host_code_allowed is False


def test_build_engine_failure_reports_cause_and_leaves_no_file(tensorrt_rtx, tmp_path):
    (tmp_path / "language.onnx").write_bytes((get_tiny_graphs("smolvlm", "fp32") / "language.onnx").read_bytes())
    with pytest.raises(VadscoreError, match=r"TensorRT cannot build it: .*[Ii]nitializer.* Try again"):  # noqa: SIM117
        with engines.translate_errors("build it", "Try again"):
            build_engine(tmp_path / "language.onnx", tmp_path / "engine", TYPICAL_SIZES)
    assert [path.name for path in tmp_path.iterdir()] == ["language.onnx"]


@pytest.mark.parametrize("content", [b"", b"no engine" * 100])
def test_load_engine_invalid_file_raises_with_cause(content, tensorrt_rtx, tmp_path):
    (tmp_path / "engine").write_bytes(content)
    with pytest.raises(engines.TensorRTError) as error:
        engines.load_engine(tmp_path / "engine")
    assert "no reason" not in str(error.value)


def test_import_tensorrt_not_installed_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(VadscoreError, match=r"pip install 'vadscore\[nvidia\]'"):
        engines.import_tensorrt()


def test_profile_typical_sizes_share_one_profile():
    small = {"visual_tokens": 280, "tokens": 422, "branch_tokens": 1, "rows": 1, "picks": 2}
    assert Profile.from_sizes(small, "bf16") == Profile.from_sizes(TYPICAL_SIZES, "bf16")
    assert Profile.from_sizes(TYPICAL_SIZES, "bf16").max_sizes["batch"] == 8


def test_profile_maximum_sizes_keeps_tokens_per_pass_bounded():
    typical = Profile.from_sizes(TYPICAL_SIZES, "bf16")
    largest = Profile.from_sizes(MAX_SIZES, "bf16")
    assert all(largest.max_sizes[axis] >= size for axis, size in MAX_SIZES.items())
    assert (
        largest.max_sizes["batch"] * largest.max_sizes["tokens"]
        <= typical.max_sizes["batch"] * typical.max_sizes["tokens"]
    )
    assert Profile.from_sizes(TYPICAL_SIZES, "bf16", previous=largest) == largest


def test_profile_many_branch_tokens_leaves_room_for_prefix():
    max_sizes = Profile.from_sizes(TYPICAL_SIZES | {"tokens": 4000, "branch_tokens": 3500}, "bf16").max_sizes
    assert max_sizes["tokens"] > max_sizes["branch_tokens"]
