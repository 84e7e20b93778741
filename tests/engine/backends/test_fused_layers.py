"""The fused layers against the plain modules, in Triton's interpreter. `test_cuda.py` runs them on a GPU."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.engine.backends.windows import TINY_SHAPES, stack_logliks
from tests.fakes.gpu import FakeCudaDevice, correct_interpreter_fp8_rounding, use_fake_device
from vadscore import Question, Scorer
from vadscore.engine.generative.backend import LANGUAGE
from vadscore.engine.generative.token_tree import TokenisedQuestion, build_tree
from vadscore.engine.video.windows import build_window
from vadscore.models import decoder as decoder_module
from vadscore.models import fp8
from vadscore.models.graphs import load_graphs
from vadscore.models.shapes import random_checkpoint

fused_encoder = pytest.importorskip("vadscore.engine.backends.fused_encoder")
fused_decoder = pytest.importorskip("vadscore.engine.generative.fused_decoder")

IMAGE_SIZES = {
    "tiny-smolvlm": (32, 32),
    "tiny-internvl": (56, 56),
    "tiny-qwen3_vl": (32, 64),
    "tiny-qwen2_5_vl": (56, 28),
    "tiny-llava_onevision": (76, 76),
}
SLOTS = np.array([-1, -1, 0, 1, -1, 2, 3, -1, -1])
ONE_BRANCH = [TokenisedQuestion([*range(9)], [[1], [2]], False)]
MANY_BRANCHES = [*ONE_BRANCH, TokenisedQuestion([*range(8), 20, 21], [[3, 4], [3, 5], [6]], False)]


@pytest.fixture(autouse=True)
def gpu_arithmetic(monkeypatch):
    """This operator's GELU is the tanh approximation on a GPU, and exact on a CPU."""
    monkeypatch.setattr(
        torch,
        "_addmm_activation",
        lambda bias, rows, columns, use_gelu: functional.gelu(torch.addmm(bias, rows, columns), approximate="tanh"),
    )
    with torch.inference_mode(), correct_interpreter_fp8_rounding():
        yield


@pytest.mark.parametrize("shape", TINY_SHAPES)
def test_fuse_tower_keeps_visual_tokens(shape):
    tower, _ = load_graphs(random_checkpoint(shape), "fp32", "cpu")
    pixels = torch.from_numpy(
        np.random.default_rng(0).integers(0, 256, (2, 1 + ("qwen" in shape), *IMAGE_SIZES[shape], 3), np.uint8)
    )
    expected = tower(pixels)
    fused_encoder.fuse_tower(tower)
    module_types = {type(module) for module in tower.modules()}
    assert fused_encoder.FusedEncoderLayer in module_types and torch.nn.Conv2d not in module_types
    torch.testing.assert_close(tower(pixels), expected, rtol=0, atol=2e-5)


def test_load_stock_runtime_with_triton_matches_unfused_tower(tiny_siglip):
    frames = list(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8))
    embeddings = []
    for has_triton in (False, True):
        with use_fake_device(FakeCudaDevice(has_triton)):
            tower = Scorer(tiny_siglip, backend="torch").model.backend
        (module,) = tower.runtime.modules.values()
        assert any(isinstance(layer, fused_encoder.FusedEncoderLayer) for layer in module.modules()) == has_triton
        embeddings.append(tower.encode(frames))
    np.testing.assert_allclose(*embeddings, atol=2e-5)


def run_both_decoders(decoder, questions, grouped_keys=True):
    tree = build_tree(questions, SLOTS, np.arange(27).reshape(3, 9))
    fused = fused_decoder.FusedDecoder(deepcopy(decoder), grouped_keys)
    inputs = [torch.from_numpy(array) for array in tree.inputs.values()]
    partitions = map(torch.from_numpy, fused.partition_tokens(tree.inputs["slots"]).values())
    # The second half of the width is a deep-stack level.
    visual = torch.randn(2, 4, 2 * decoder.embed.embedding_dim, generator=torch.Generator().manual_seed(0))
    return fused(visual, *inputs, *partitions), decoder(visual, *inputs)


@pytest.mark.parametrize(
    ("shape", "questions", "grouped_keys"),
    [
        ("tiny-qwen3_vl", MANY_BRANCHES, True),
        ("tiny-qwen2_5_vl", MANY_BRANCHES, False),
        ("tiny-smolvlm", ONE_BRANCH, True),
    ],
)
def test_fused_decoder_matches_decoder(shape, questions, grouped_keys):
    _, decoder = load_graphs(random_checkpoint(shape), "fp32", "cpu")
    torch.testing.assert_close(*run_both_decoders(decoder, questions, grouped_keys), rtol=0, atol=2e-5)


@pytest.mark.parametrize("shape", ["tiny-qwen3_vl", "tiny-qwen2_5_vl"])
def test_fused_decoder_in_fp8_quantises_the_same_products(shape, monkeypatch):
    def multiply_in_float32(rows, scales, weight, weight_scales):
        return (rows.float() * scales) @ (weight.float() * weight_scales).T

    monkeypatch.setattr(decoder_module, "_MAX_UNUSED_VISUAL_TOKENS", 0)
    _, decoder = load_graphs(random_checkpoint(shape), "fp32", "cpu")
    _, exact = run_both_decoders(decoder, MANY_BRANCHES)
    fp8.quantise_layers(decoder, lambda full: fp8.Fp8Linear(full, multiply_in_float32))
    actual, expected = run_both_decoders(decoder, MANY_BRANCHES)
    assert (actual - expected).norm() < 0.1 * (exact - expected).norm()


def test_gpu_backend_with_triton_matches_cpu_backend():
    options = {"backend": "torch", "questions": [Question("fire", "Yes No")]}
    cpu_model = Scorer(random_checkpoint("tiny-internvl"), **options).model
    with use_fake_device(FakeCudaDevice(has_triton=True)):
        backend = Scorer(random_checkpoint("tiny-internvl"), **options).model.backend
    assert isinstance(backend.runtime.modules[LANGUAGE], fused_decoder.FusedDecoder)
    image = np.random.default_rng(0).integers(0, 256, (56, 56, 3), np.uint8)
    windows = [build_window([image], cpu_model.build_image_prompt((56, 56)))]
    expected = stack_logliks(cpu_model.backend.score_windows(windows))
    np.testing.assert_allclose(stack_logliks(backend.score_windows(windows)), expected, atol=2e-5)
