"""Rewrites a generative model's float32 graphs so that their large matrix products run in int8 on a CPU.

ONNX Runtime quantises each product's input with one dynamic scale, so nothing is clipped, but outlier channels would
dominate that scale. Three steps limit the error: channels are smoothed; if that is not enough, they are mixed by a
Hadamard rotation that the weights invert; and a product whose calibration error is still large stays in float32.

In the language graph only visual tokens are quantised. Attention averages their errors, while the errors of text
tokens reach the answer directly: with those quantised, SmolVLM2's log-odds moved ten times as far.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vadscore.export.int8 import Floats, compute_smoothing_scales, quantise_weight
from vadscore.export.sessions import create_memory_session

# Both limits are on a product's error, relative to the spread of its output rows.
MAX_UNROTATED_ERROR = 0.03
MAX_ERROR = 0.05
MIN_ROW_COUNT = 32
"""Products on fewer rows, which are the last layer's and the head, are cheap and affect the answer directly."""
_BLOCK_SIZE = 32
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5).astype(np.float32) / np.float32(_BLOCK_SIZE**0.5)


@dataclass(frozen=True)
class _QuantisedProduct:
    input_factors: Floats  # [inputs]
    is_rotated: bool
    weight: NDArray[np.int8]  # [inputs, outputs]
    weight_scales: Floats  # [outputs]
    error: float


@dataclass(frozen=True)
class _TokenIndices:
    text: ir.Value
    visual: ir.Value
    inverse: ir.Value
    """Restores the original order from the text tokens followed by the visual tokens."""


def quantise_graphs(
    source_directory: Path, target_directory: Path, pixels: NDArray[np.uint8], prompt: Mapping[str, NDArray[Any]]
) -> None:
    """Quantise both graphs. To save time, the last group of `pixels` is encoded and repeated for the whole window."""
    visual = quantise_graph(source_directory / "vision.onnx", target_directory / "vision.onnx", {"pixels": pixels[-1:]})
    inputs = {"visual": np.tile(visual, (1, len(pixels), 1)), **prompt}
    quantise_graph(source_directory / "language.onnx", target_directory / "language.onnx", inputs)


def quantise_graph(source_path: Path, target_path: Path, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """Write the int8 form of a graph, calibrated on `inputs`, and return the float32 graph's output for them."""
    model = ir.load(source_path)
    graph = model.graph
    nodes: list[Any] = [node for node in graph if node.op_type == "MatMul" and _is_constant(node.inputs[1], rank=2)]
    output, activations = _capture_activations(nodes, model, source_path.parent, inputs)
    token_indices = _add_token_indices(graph) if "slots" in inputs else None
    for node in nodes:
        weight = node.inputs[1].const_value.numpy()
        rows = activations[node.inputs[0].name].reshape(-1, len(weight))
        if len(rows) < MIN_ROW_COUNT or len(weight) % _BLOCK_SIZE or node.outputs[0].is_graph_output():
            continue
        if token_indices:
            rows = rows[inputs["slots"] >= 0]
        product = _quantise_product(rows, weight, rotate=False)
        if product.error > MAX_UNROTATED_ERROR:
            product = min(product, _quantise_product(rows, weight, rotate=True), key=lambda candidate: candidate.error)
        if product.error <= MAX_ERROR:
            _replace_product(node, product, token_indices)
    graph.opset_imports["com.microsoft"] = 1
    for name in [name for name, value in graph.initializers.items() if not value.uses()]:
        del graph.initializers[name]
    ir.save(model, target_path, external_data=f"{target_path.name}.data")
    return output


def _capture_activations(
    nodes: list[Any], model: ir.Model, directory: Path, inputs: Mapping[str, NDArray[Any]]
) -> tuple[NDArray[Any], dict[str, Floats]]:
    """Run `model`, and return its output and the first input of each of `nodes`, by name."""
    values = list(dict.fromkeys(node.inputs[0] for node in nodes))
    model.graph.outputs.extend(values)
    session = create_memory_session(ir.to_proto(model).SerializeToString(), directory)
    for _ in values:
        model.graph.outputs.pop()
    output, *arrays = session.run(None, dict(inputs))
    return output, {value.name: array for value, array in zip(values, arrays, strict=True)}


def _quantise_product(rows: Floats, weight: Floats, rotate: bool) -> _QuantisedProduct:
    """Quantise `rows @ weight`, and measure the error on a sample of at least 128 rows and columns."""
    amplitudes = np.abs(rows).max(axis=0)
    input_scales = compute_smoothing_scales(amplitudes, np.median(amplitudes) / 2 + 1e-6, [weight.T])
    inputs = rows / input_scales
    smoothed_weight = weight * input_scales[:, None]
    if rotate:
        inputs = (inputs.reshape(-1, _BLOCK_SIZE) @ _HADAMARD).reshape(inputs.shape)
        smoothed_weight = (_HADAMARD @ smoothed_weight.reshape(-1, _BLOCK_SIZE, weight.shape[1])).reshape(weight.shape)
    integers, weight_scales = quantise_weight(smoothed_weight.T)

    row_sample = slice(None, None, max(1, len(rows) // 128))
    column_sample = slice(None, None, max(1, len(weight_scales) // 128))
    dynamic_scale = np.ptp(inputs) / 255
    expected = rows[row_sample] @ weight[:, column_sample]
    rounded_inputs = np.rint(inputs[row_sample] / dynamic_scale) * dynamic_scale
    actual = rounded_inputs @ (integers[column_sample].T * weight_scales[column_sample])
    spread = np.median(np.linalg.norm(expected - np.median(expected, axis=0), axis=1))
    error = np.median(np.linalg.norm(actual - expected, axis=1)) / spread
    return _QuantisedProduct(np.reciprocal(input_scales), rotate, integers.T.copy(), weight_scales, float(error))


def _add_token_indices(graph: Any) -> _TokenIndices:
    tape = ir.tape.Tape()
    slots = next(value for value in graph.inputs if value.name == "slots")
    zero = tape.op("Constant", [], {"value_int": 0})
    flat_shape = tape.op("Constant", [], {"value_ints": [-1]})
    text, visual = (
        tape.op("Reshape", [tape.op("NonZero", [tape.op(comparison, [slots, zero])]), flat_shape])
        for comparison in ("Less", "GreaterOrEqual")
    )
    order = tape.op("Concat", [text, visual], {"axis": 0})
    _, inverse = tape.op_multi_out("TopK", [order, tape.op("Shape", [order])], {"largest": 0}, num_outputs=2)
    graph.insert_before(graph[0], tape.nodes)
    return _TokenIndices(text, visual, inverse)


def _replace_product(node: Any, product: _QuantisedProduct, token_indices: _TokenIndices | None) -> None:
    graph = node.graph
    tape = ir.tape.Tape()
    all_tokens, float_weight = node.inputs

    def add_constant(suffix: str, array: NDArray[Any]) -> ir.Value:
        name = f"{node.name}.{suffix}"
        value = ir.Value(name=name, const_value=ir.tensor(array, name=name))
        graph.register_initializer(value)
        return value

    inputs = tape.op("Gather", [all_tokens, token_indices.visual], {"axis": 1}) if token_indices else all_tokens
    inputs = tape.op("Mul", [inputs, add_constant("input_factors", product.input_factors)])
    if product.is_rotated:
        blocks = tape.op("Reshape", [inputs, add_constant("blocks", np.array([-1, _BLOCK_SIZE]))])
        rotated = tape.op("MatMul", [blocks, add_constant("rotation", _HADAMARD)])
        inputs = tape.op("Reshape", [rotated, tape.op("Shape", [inputs])])
    operands: list[ir.Value | None] = [
        inputs,
        add_constant("weight", product.weight),
        add_constant("scale", product.weight_scales),
    ]
    replaced_nodes = [node]
    consumer, *other_consumers = node.outputs[0].consumers()
    has_bias = not other_consumers and consumer.op_type == "Add" and _is_constant(consumer.inputs[1], rank=1)
    if has_bias and not token_indices:
        operands += [None, consumer.inputs[1]]
        replaced_nodes.append(consumer)
    result = tape.op("DynamicQuantizeMatMul", operands, domain="com.microsoft")
    if token_indices:
        text = tape.op("MatMul", [tape.op("Gather", [all_tokens, token_indices.text], {"axis": 1}), float_weight])
        result = tape.op("Gather", [tape.op("Concat", [text, result], {"axis": 1}), token_indices.inverse], {"axis": 1})
    ir.convenience.replace_nodes_and_values(
        graph, node, replaced_nodes, tape.nodes, replaced_nodes[-1].outputs, [result]
    )


def _is_constant(value: ir.Value | None, rank: int) -> bool:
    return value is not None and value.const_value is not None and len(value.const_value.shape) == rank
