"""Traces a generative checkpoint's vision and language graphs to ONNX."""

import gc
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from onnxscript import ir
from torch import Tensor, nn

from vadscore.export.fp8 import QdqLinear
from vadscore.export.graph_writer import INLINE_BYTES, OPSET, align_offset
from vadscore.export.profiles import AXES
from vadscore.export.rewrites import rewrite_for_gpus
from vadscore.models.checkpoint import Checkpoint
from vadscore.models.fp8 import quantise_layers
from vadscore.models.graphs import load_graphs

_BLOCK_BYTES = 16 << 20


def write_graphs(checkpoint: Checkpoint, precision: str, directory: Path) -> None:
    vision, language = _trace_graphs(checkpoint, precision)
    gc.collect()  # With the modules collected, each weight is freed once it is written.
    save_model(language, directory / "language.onnx")
    save_model(vision, directory / "vision.onnx")


def _trace_graphs(checkpoint: Checkpoint, precision: str) -> tuple[ir.Model, ir.Model]:
    """Return the vision and language graphs, which then hold the only references to the language weights."""
    vision, decoder = load_graphs(checkpoint, precision, "cpu")
    if precision == "fp8":
        quantise_layers(decoder, QdqLinear)
    family = checkpoint.family
    size = family.sizes((240, 320), 8, 640 * 360)[-1]
    pixels = torch.zeros((2, family.group, *size, 3), dtype=torch.uint8)
    vision_graph = trace_module(
        vision, {"pixels": pixels}, "visual", AXES if family.size_step else {"pixels": {0: "batch"}}
    )
    width = vision_graph.graph.outputs[0].shape[-1]
    # All sizes differ, so that the tracer does not unify two dynamic axes.
    inputs = {
        "visual": torch.zeros((2, 5, width), dtype=decoder.embed.weight.dtype),
        "tokens": _create_indices(17),
        "slots": _create_indices(17),
        "positions": _create_indices(3, 17),
        "mask": torch.ones((7, 17), dtype=torch.bool),
        "rows": _create_indices(4),
        "rounded": torch.zeros(4, dtype=torch.bool),
        "pick_rows": _create_indices(6),
        "pick_tokens": _create_indices(6),
    }
    language_graph = trace_module(decoder, inputs, "log_probabilities", AXES)
    for value in (*vision_graph.graph.initializers.values(), *language_graph.graph.initializers.values()):
        value.const_value = ir.Tensor(value.const_value.numpy(), value.const_value.dtype)
    for weight in (*decoder.parameters(), *decoder.buffers()):
        weight.data = weight.new_empty(0)  # The tracer's caches keep these objects.
    return vision_graph, language_graph


def trace_module(
    module: nn.Module, inputs: Mapping[str, Tensor], output_name: str, axes: Mapping[str, Mapping[int, str]]
) -> ir.Model:
    """Trace `module` on `inputs`, with the dynamic `axes`. The graph's weights are views of the module's."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=tuple(dict(axes[name]) for name in inputs),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    program.optimize()
    graph = program.model.graph
    rewrite_for_gpus(graph)
    graph.outputs[0].name = output_name
    for node in graph:
        node.metadata_props.clear()  # Stack traces, which contain paths of the exporting machine.
        node.meta.clear()  # The traced program, which holds every weight.
    return program.model


def save_model(model: ir.Model, path: Path) -> None:
    """Save `model` with external data, since protobuf is limited to 2 GB. Each weight is released once written."""
    data_path = path.with_name(f"{path.name}.data")
    with data_path.open("wb") as file:
        for value in model.graph.initializers.values():
            weight = value.const_value
            if weight.nbytes > INLINE_BYTES:
                offset = align_offset(file)
                # Most weights are transposed views, which NumPy would write an element at a time.
                array = torch.from_numpy(weight.numpy().view(f"i{int(weight.dtype.itemsize)}"))
                for block in array.split(max(_BLOCK_BYTES * len(array) // weight.nbytes, 1)):
                    file.write(block.contiguous().numpy())
                value.const_value = ir.ExternalTensor(
                    data_path.name, offset, weight.nbytes, weight.dtype, shape=weight.shape, name=value.name
                )
    ir.save(model, path)


def _create_indices(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)
