import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.factories.videos import write_clip
from vadscore import Scorer
from vadscore.export.generative_int8 import quantise_graph
from vadscore.export.int8 import quantise_weight


def run_graph(path, rows):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"rows": rows})[0]


def quantise_and_list_operators(directory, rows, weight):
    """Quantise one product with a bias, calibrated on `rows`, and return the resulting operators."""
    nodes = [
        helper.make_node("MatMul", ["rows", "weight"], ["product"], name="product"),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Neg", ["sum"], ["out"]),
    ]
    constants = {"weight": weight, "bias": np.arange(weight.shape[1], dtype=np.float32) / 10}
    value_infos = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, None])] for name in ("rows", "out")
    ]
    graph = helper.make_graph(
        nodes, "g", *value_infos, [numpy_helper.from_array(array, name) for name, array in constants.items()]
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), directory / "a.onnx"
    )
    quantise_graph(directory / "a.onnx", directory / "b.onnx", {"rows": rows})
    return [node.op_type for node in onnx.load(directory / "b.onnx").graph.node]


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def draw_outlier_rows(seed):
    """Each row has one outlier, in a different channel."""
    rows = draw_normal(256, 256, seed=seed)
    rows[np.arange(256), np.random.default_rng(seed).permutation(256)] = np.resize([60, -60], 256)
    return rows


@pytest.mark.parametrize(
    ("draw_rows", "rotated"),
    [
        (
            lambda seed: draw_normal(256, 256, seed=seed) * np.where(np.arange(256) % 64, 1, 40).astype(np.float32),
            False,
        ),
        (
            lambda seed: draw_normal(256, 256, seed=seed) + 3,
            False,
        ),  # Large bytes and weights of a sign, which could saturate.
        (draw_outlier_rows, True),
    ],
    ids=["large channels", "all positive", "spikes"],
)
def test_quantise_graph_unseen_inputs_has_small_error(tmp_path, draw_rows, rotated):
    operators = quantise_and_list_operators(tmp_path, draw_rows(1), draw_normal(256, 64))
    assert "DynamicQuantizeMatMul" in operators and "Add" not in operators and ("MatMul" in operators) == rotated
    expected, actual = (run_graph(tmp_path / name, draw_rows(2)) for name in ("a.onnx", "b.onnx"))
    assert np.linalg.norm(actual - expected) < 0.04 * np.linalg.norm(expected - expected.mean(axis=0))


def test_quantise_weight_heavy_tails_cannot_saturate_int16():
    weight = np.random.default_rng(0).standard_t(3, (64, 300)).astype(np.float32)
    integers, scales = quantise_weight(weight)
    assert 255 * np.abs(integers.astype(int).reshape(64, -1, 2).sum(2)).max() < 2**15
    assert np.abs(integers * scales[:, None] - weight).max() <= scales.max() / 2 * 1.001


def test_quantise_graph_outlier_row_or_few_rows_keeps_float32(tmp_path):
    rows = draw_normal(256, 256)
    assert quantise_and_list_operators(tmp_path, rows[:8], draw_normal(256, 64)) == ["MatMul", "Add", "Neg"]
    rows[0] *= 1000
    assert quantise_and_list_operators(tmp_path, rows, draw_normal(256, 64)) == ["MatMul", "Add", "Neg"]


def test_score_int8_any_batch_size_is_close_to_float32(tiny_model, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 80)
    float_scores, int8_scores, batched = (
        np.array([unit.score() for unit in Scorer(tiny_model, device="cpu", **options).score(clip)])
        for options in ({}, {"precision": "int8"}, {"precision": "int8", "batch_size": 5})
    )
    assert 1e-6 < np.abs(int8_scores - float_scores).max() < 0.03
    assert int8_scores.tolist() == batched.tolist()
