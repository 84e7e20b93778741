"""The AVX2 kernels, against integer arithmetic in NumPy and against ONNX Runtime on the same graph."""

import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from vadscore.errors import VadscoreError
from vadscore.export import sessions
from vadscore.export.avx2_session import Avx2Session, create_avx2_session
from vadscore.export.int8 import quantise_weight
from vadscore.export.sessions import create_cpu_session, create_memory_session
from vadscore.export.siglip import write_image_graph
from vadscore.export.siglip_int8 import write_int8_image_graph
from vadscore.export.siglip_tokens import write_tokens_graph
from vadscore.kernels import _core
from vadscore.models.shapes import SHAPES
from vadscore.models.shapes.siglip import write_siglip
from vadscore.models.siglip import Siglip

if sysconfig.get_platform() != "linux-x86_64" or not _core.HAS_AVX2:
    pytest.skip("needs Linux on a CPU with AVX2", allow_module_level=True)

from vadscore.kernels._encoder import Encoder, Layer, LayerNorm, Linear


def create_linear(weight, zero_point=128):
    return Linear(weight, np.ones(weight.shape[1], np.float32), np.zeros(weight.shape[1], np.float32), zero_point)


def create_model(directory, width=32, inner_width=64, head_count=2, side=64):
    vision = {"hidden_size": width, "intermediate_size": inner_width, "num_attention_heads": head_count}
    vision |= {"image_size": side, "patch_size": 16, "num_hidden_layers": 3}
    write_siglip(replace(SHAPES["tiny-siglip"], vision=vision), directory)
    return Siglip(directory), np.random.default_rng(0).integers(0, 256, (8, side, side, 3), np.uint8)


def load_avx2_session(path):
    return create_avx2_session(path, partial(create_memory_session, weights_directory=path.parent))


@pytest.mark.parametrize("zero_point", [24, 128])
@pytest.mark.parametrize("input_scale", [3, 30, 60, 1e12])
@pytest.mark.parametrize(("row_count", "input_count", "output_count"), [(1, 16, 16), (13, 80, 48), (7, 768, 400)])
def test_linear_random_inputs_equals_integer_product(zero_point, input_scale, row_count, input_count, output_count):
    rng = np.random.default_rng(0)
    weight = quantise_weight(rng.standard_normal((output_count, input_count), np.float32))[0].T.copy()
    values = (input_scale * rng.standard_normal((row_count, input_count))).astype(np.float32)
    expected = np.rint(values).clip(-zero_point, 255 - zero_point).astype(np.int64) @ weight
    np.testing.assert_array_equal(create_linear(weight, zero_point).apply(values), expected)


@pytest.mark.parametrize("lane", [[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1], [1, -1, 0, 0]])
@pytest.mark.parametrize("weight_value", [-64, 17, 63])
def test_linear_parallel_vectors_around_int16_limit_is_exact(lane, weight_value):
    """Parallel vectors attain the Cauchy-Schwarz bound. Each tile has one non-zero row, at a varying index."""
    direction = np.tile(lane, 16)
    weight = np.zeros((64, 32), np.int8)
    weight[:, [5, 27]] = weight_value * direction[:, None]
    values = np.zeros((255 * 7, 64), np.float32)
    values[::7] = np.arange(-127, 128)[:, None] * direction
    np.testing.assert_array_equal(create_linear(weight).apply(values), values @ weight)


@pytest.mark.parametrize("sizes", [(32, 64, 2, 64), (144, 208, 2, 112), (48, 80, 4, 16)])
@pytest.mark.parametrize("graph_name", ["image", "tokens"])
def test_avx2_session_same_graph_matches_onnx_runtime(tmp_path, sizes, graph_name):
    model, images = create_model(tmp_path, *sizes)
    path = tmp_path / "graph.onnx"
    if graph_name == "image":
        write_int8_image_graph(model, path, images)
    else:
        write_tokens_graph(model, path, "int8", lambda: images)
    (expected,) = create_cpu_session(path, thread_count=2).run(None, {"images": images})
    (actual,) = load_avx2_session(path).run(None, {"images": images})
    errors = np.abs(actual - expected).reshape(len(images), -1).max(1) / np.abs(expected).max()
    # A float32 rounding difference can change a quantised value by 1. Images without such a change match closely.
    assert errors.min() < 1e-5
    assert errors.max() < 0.01


def test_avx2_session_concurrent_runs_equal_sequential_runs(tmp_path):
    model, images = create_model(tmp_path, side=224)
    write_int8_image_graph(model, tmp_path / "image.onnx", images)
    session = load_avx2_session(tmp_path / "image.onnx")
    (expected,) = session.run(None, {"images": images})
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda image: session.run(None, {"images": image[None]})[0][0], [*images] * 8))
    np.testing.assert_allclose(actual, np.tile(expected, (8, 1)), atol=1e-5)


def test_create_cpu_session_selects_kernels_only_for_supported_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "is_avx2_preferred", lambda: True)
    path = tmp_path / "image.onnx"
    model, images = create_model(tmp_path, width=24)
    write_int8_image_graph(model, path, images)
    assert not isinstance(create_cpu_session(path, 1), Avx2Session)
    model, images = create_model(tmp_path)
    write_image_graph(model, path, "float32")
    assert not isinstance(create_cpu_session(path, 1), Avx2Session)
    write_int8_image_graph(model, path, images)
    assert isinstance(create_cpu_session(path, 1), Avx2Session)
    data_path = tmp_path / "image.onnx.data"
    data_path.write_bytes(data_path.read_bytes()[: data_path.stat().st_size * 3 // 4])
    with pytest.raises(VadscoreError, match=r"image\.onnx cannot be loaded.*export again"):
        create_cpu_session(path, 1)


def test_layer_inconsistent_shapes_raises_value_error():
    norms = [LayerNorm(np.ones(16, np.float32), np.ones(16, np.float32), 1e-6)] * 2
    linears = [create_linear(np.zeros((16, 16), np.int8))] * 6
    with pytest.raises(ValueError, match="inconsistent"):
        Layer(norms, [*linears[:5], create_linear(np.zeros((16, 32), np.int8))], 2, 0.01)
    with pytest.raises(ValueError, match="inconsistent"):
        Layer(norms, linears, 3, 0.01)
    with pytest.raises(ValueError, match=r"hidden must be \[tokens, 16\]"):
        Encoder([Layer(norms, linears, 2, 0.01)]).run(np.zeros((4, 8), np.float32))
