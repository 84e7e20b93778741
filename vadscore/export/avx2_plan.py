"""Splits SigLIP's int8 graph into its transformer layers and the nodes before and after them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

_PRODUCT = "MatMulIntegerToFloat"
_LAYER_OPERATORS = [
    *("LayerNormalization", "QuantizeLinear", _PRODUCT, _PRODUCT, _PRODUCT),
    *("Attention", "QuantizeLinear", _PRODUCT, "Add"),
    *("LayerNormalization", "QuantizeLinear", _PRODUCT, "Gelu"),
    *("Reshape", "ReduceMax", "Div", "Max", "Shape", "Expand", "QuantizeLinear", _PRODUCT),
    *("Unsqueeze", "Mul", "Shape", "Reshape", "Add", "Add"),
]
"""The nodes that `siglip_int8.Int8Encoder` writes for one layer."""
_SIZE_MULTIPLE = 16


def build_plan(serialised_model: bytes) -> dict[str, Any]:
    """Describe a graph in JSON values, or return {} if it has no layers that the kernels support.

    `prologue` and `epilogue` are ONNX models in base64. `encoders` has a pair for each hidden state that the epilogue
    reads: its name, and the layers since the previous one.
    """
    model = onnx.load_model_from_string(serialised_model)
    nodes = list(model.graph.node)
    operators = [node.op_type for node in nodes]
    layer_length = len(_LAYER_OPERATORS)
    start = stop = operators.index("LayerNormalization")
    while operators[stop : stop + layer_length] == _LAYER_OPERATORS:
        stop += layer_length
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    sizes = [size for node in nodes[start:stop] if node.op_type == _PRODUCT for size in tensors[node.input[1]].dims]
    if not sizes or any(size % _SIZE_MULTIPLE for size in sizes):
        return {}

    epilogue_inputs = {name for node in nodes[stop:] for name in node.input}
    encoders = {}
    layers = []
    for offset in range(start, stop, layer_length):
        layer_nodes = nodes[offset : offset + layer_length]
        layers.append(_describe_layer(layer_nodes, tensors))
        if (output_name := layer_nodes[-1].output[0]) in epilogue_inputs:
            encoders[output_name] = layers
            layers = []
    first_hidden, *later_hidden = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in (nodes[start].input[0], *encoders)
    )
    return {
        "prologue": _serialise_subgraph(model, nodes[:start], model.graph.input, [first_hidden]),
        "encoders": list(encoders.items()),
        "epilogue": _serialise_subgraph(model, nodes[stop:], later_hidden, model.graph.output),
    }


def _serialise_subgraph(model: Any, nodes: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> str:
    names = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in model.graph.initializer if tensor.name in names]
    graph = helper.make_graph(nodes, model.graph.name, inputs, outputs, initializers)
    subgraph = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return base64.b64encode(subgraph.SerializeToString()).decode()


def _describe_layer(nodes: Sequence[Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    def select_nodes(operator: str) -> list[Any]:
        return [node for node in nodes if node.op_type == operator]

    norms = [
        {
            "tensors": [_describe_tensor(tensors[name]) for name in node.input[1:]],
            "epsilon": helper.get_node_attr_value(node, "epsilon"),
        }
        for node in select_nodes("LayerNormalization")
    ]
    linears = []
    for node in select_nodes(_PRODUCT):
        _, weight, _, scales, zero_point, _, *optional_bias = node.input
        # The last product's bias is added by a later node, after the scales per token.
        bias = optional_bias[0] if optional_bias else nodes[-2].input[1]
        linears.append(
            {
                "tensors": [_describe_tensor(tensors[name]) for name in (weight, scales, bias)],
                "zero_point": numpy_helper.to_array(tensors[zero_point]).item(),
            }
        )
    return {
        "norms": norms,
        "linears": linears,
        "head_count": helper.get_node_attr_value(select_nodes("Attention")[0], "q_num_heads"),
        "min_gelu_scale": numpy_helper.to_array(tensors[select_nodes("Max")[0].input[1]]).item(),
    }


def _describe_tensor(tensor: Any) -> dict[str, Any]:
    """Return its dtype and shape, and either its values or the location and offset of its external data."""
    source = {entry.key: entry.value for entry in tensor.external_data}
    layout = {"dtype": helper.tensor_dtype_to_np_dtype(tensor.data_type).name, "shape": list(tensor.dims)}
    return (source or {"values": numpy_helper.to_array(tensor).tolist()}) | layout
