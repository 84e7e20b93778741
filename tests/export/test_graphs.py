import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxscript import ir
from torch import nn

from tests.backends import load_backend
from tests.engine.backends.windows import make_windows, score_reference, stack_logliks
from tests.export.tiny_graphs import EXPORTS, get_tiny_checkpoint, get_tiny_graphs
from vadscore import Scorer
from vadscore.export.fp8 import QdqLinear
from vadscore.export.graphs import trace_module
from vadscore.models.fp8 import quantise_rows


def run_graph(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]


@pytest.mark.parametrize(("family", "precision"), EXPORTS)
def test_language_graph_outputs_picked_answers_from_float32_head(family, precision):
    directory = get_tiny_graphs(family, precision)
    for path in directory.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    graph = ir.load(directory / "language.onnx").graph
    assert [(value.dtype, list(map(str, value.shape))) for value in graph.outputs] == [
        (ir.DataType.FLOAT, ["batch", "picks"])
    ]
    *_, head = (node for node in graph if node.op_type == "MatMul")
    assert head.inputs[1].shape[1] == get_tiny_checkpoint(family).family.config.text_config.vocab_size
    assert {value.dtype for value in head.inputs} == {ir.DataType.FLOAT}
    dtype = {"fp32": ir.DataType.FLOAT, "fp16": ir.DataType.FLOAT16}.get(precision, ir.DataType.BFLOAT16)
    assert graph.inputs[0].dtype == dtype


def test_fp16_graphs_match_reference_scores():
    scorer = Scorer(get_tiny_checkpoint("smolvlm"), backend="torch", device="cpu")
    actual = load_backend("onnx", get_tiny_checkpoint("smolvlm"), "fp16", "cpu").score_windows(make_windows(scorer, 2))
    np.testing.assert_allclose(stack_logliks(actual), score_reference(scorer, 2), atol=0.1)


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl"])
def test_attention_nodes_meet_tensorrt_constraints(family):
    graphs = [ir.load(path).graph for path in get_tiny_graphs(family, "fp32").glob("*.onnx")]
    nodes = [node for graph in graphs for node in graph if node.op_type == "Attention"]
    masked = [node for node in nodes if len(node.inputs) > 3]
    assert masked and all(len(value.shape) == 4 for node in nodes for value in node.inputs[:3])
    assert all(len(node.inputs) == 4 and not node.attributes.get_int("is_causal") for node in masked)
    assert {node.inputs[3].dtype for node in masked} == {ir.DataType.FLOAT}


def test_qdq_linear_matches_torch_backend_quantisation():
    torch.manual_seed(0)
    linear = nn.Linear(32, 48).requires_grad_(False)
    text = torch.tensor([1, 5])
    hidden = torch.randn(2, 7, 32) * torch.logspace(-3, 3, 7)[:, None]
    model = trace_module(
        QdqLinear(linear), {"hidden": hidden, "text": text}, "output", {"hidden": {0: "batch"}, "text": {}}
    )
    rows, row_scales = quantise_rows(hidden)
    weight, scales = quantise_rows(linear.weight)
    expected = (rows.float() * row_scales) @ (weight.float() * scales).T + linear.bias
    expected[:, text] = linear(hidden)[:, text]
    np.testing.assert_allclose(run_graph(model, hidden=hidden, text=text), expected, rtol=1e-3, atol=1e-3)
    assert not np.allclose(expected, linear(hidden), rtol=1e-3, atol=1e-3)
