"""Result-preserving rewrites of a traced graph, which TensorRT and ONNX Runtime's CUDA provider require."""

from collections.abc import Sequence

import numpy as np
from onnxscript import ir


def rewrite_for_gpus(graph: ir.Graph) -> None:
    biases: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        if node.op_type == "Attention" and len(node.inputs) > 3 and node.inputs[3].dtype == ir.DataType.BOOL:
            if (mask := node.inputs[3]) not in biases:
                biases[mask] = _insert_mask_bias(node, mask, node.inputs[0].dtype)
            node.replace_input_with(3, biases[mask])
    for node in list(graph):
        if node.op_type == "Tile" and node.outputs[0].dtype == ir.DataType.BOOL:  # CUDA has no kernel for it.
            _change_compute_dtype(node, ir.DataType.INT32)
        elif node.outputs[0].dtype == ir.DataType.UINT8:  # Cast is TensorRT's only operator for uint8.
            for index, value in enumerate(node.inputs):
                if value and value.dtype == ir.DataType.UINT8:
                    node.replace_input_with(index, _insert_cast(node, value, ir.DataType.FLOAT))
            node.outputs[0].dtype = ir.DataType.FLOAT


def _insert_mask_bias(attention: ir.Node, mask: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Convert a boolean `mask` to an additive bias. Some fused kernels treat a boolean mask as right padding."""
    # Finite, because a fused kernel subtracts a block's maximum, and a whole block may be masked.
    masked_value = max(float(dtype.min), -1e30)
    constants = [
        _insert_node(attention, "Constant", [], dtype, value=ir.tensor(np.array(value, dtype.numpy())))
        for value in (0, masked_value)
    ]
    return _insert_node(attention, "Where", [mask, *constants], dtype, mask.shape)


def _change_compute_dtype(node: ir.Node, dtype: ir.DataType) -> None:
    (output,) = node.outputs
    node.replace_input_with(0, _insert_cast(node, node.inputs[0], dtype))
    result = _insert_node(node, node.op_type, node.inputs, dtype, output.shape)
    restored = _insert_cast(node, result, output.dtype)
    ir.convenience.replace_all_uses_with(output, restored, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
    restored.name = output.name


def _insert_cast(successor: ir.Node, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return _insert_node(successor, "Cast", [value], dtype, value.shape, to=dtype)


def _insert_node(
    successor: ir.Node,
    operator: str,
    inputs: Sequence[ir.Value],
    dtype: ir.DataType,
    shape: ir.Shape | None = None,
    /,
    **attributes: object,
) -> ir.Value:
    output = ir.Value(type=ir.TensorType(dtype), shape=shape)
    successor.prepend(ir.node(operator, inputs, attributes, outputs=[output]))
    return output
