"""SigLIP's image tower with its large matrix products in int8, for a CPU.

A single scale per input collapses this model, because a few channels and tokens are hundreds of times larger than the
rest. So each input's channels are centred and smoothed, which is free because the preceding layer absorbs the change.
The MLP's second product, whose outliers belong to tokens, gets a dynamic scale per token.

`avx2_session.py` recognises the layers written here by their sequence of operators.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadscore.export.graph_writer import GraphWriter, open_graph_writer
from vadscore.export.int8 import Floats, compute_smoothing_scales, quantise_weight
from vadscore.export.sessions import create_cpu_session
from vadscore.export.siglip import Affine, Encoder, add_patch_embedding, add_pooling_head
from vadscore.models.siglip import Siglip

_HEADROOM = 1.05
_ZERO_POINT = 128
_GELU_MINIMUM = -0.17
_GELU_ZERO_POINT = 24


class ChannelRanges(NamedTuple):
    minimum: Floats  # [channels]
    maximum: Floats


def write_int8_image_graph(model: Siglip, path: Path, calibration_images: NDArray[np.uint8]) -> None:
    """Write the int8 form of `write_image_graph`'s graph. `calibration_images` is [images, side, side, 3]."""
    ranges = measure_input_ranges(model, calibration_images, path.parent)
    with open_graph_writer(path) as graph:
        encoder = Int8Encoder(graph, model, ranges)
        hidden = encoder.add_layers(add_patch_embedding(encoder, model))
        graph.add_outputs({"embeddings": add_pooling_head(encoder, hidden)})


def measure_input_ranges(model: Siglip, images: NDArray[np.uint8], temporary_root: Path) -> dict[str, ChannelRanges]:
    """Return the range of each product's input channels over `images`, by the name of the product's weight."""
    with tempfile.TemporaryDirectory(dir=temporary_root) as directory:
        path = Path(directory, "calibration.onnx")
        with open_graph_writer(path) as graph:
            encoder = Encoder(graph, model, "vision_model")
            encoder.add_layers(add_patch_embedding(encoder, model))
            for operator in ("ReduceMin", "ReduceMax"):
                for name, value in encoder.product_inputs.items():
                    graph.add_outputs({name + operator: graph.add_node(operator, value, [0, 1], keepdims=0)})
        session = create_cpu_session(path, prepack=False)
        minima, maxima = np.split(np.array([session.run(None, {"images": image[None]}) for image in images]), 2, axis=1)
        del session
    return dict(zip(encoder.product_inputs, map(ChannelRanges, minima.min(0), maxima.max(0)), strict=True))


class Int8Encoder(Encoder):
    def __init__(self, graph: GraphWriter, model: Siglip, ranges: Mapping[str, ChannelRanges]) -> None:
        super().__init__(graph, model, "vision_model")
        self._ranges = ranges

    def add_attention(self, hidden: str, layer: str) -> str:
        query, key, value, output = (
            self.read_affine(f"{layer}.self_attn.{name}_proj") for name in ("q", "k", "v", "out")
        )
        # Attention averages the values, so shifting and scaling them shifts and scales its output.
        value, (output,) = self._smooth_input(f"{layer}.self_attn.out_proj", value, output)
        norm, projections = self._smooth_input(
            f"{layer}.self_attn.q_proj", self.read_affine(f"{layer}.layer_norm1"), query, key, value
        )
        inputs = self._add_quantisation(self.add_layer_norm(hidden, norm))
        projected = [self._add_product(inputs, _ZERO_POINT, *projection) for projection in projections]
        head_count = self.tower.num_attention_heads
        attended = self.graph.add_node("Attention", *projected, q_num_heads=head_count, kv_num_heads=head_count)
        return self._add_product(self._add_quantisation(attended), _ZERO_POINT, *output)

    def add_mlp(self, hidden: str, layer: str, norm: str = "layer_norm2") -> str:
        add_node = self.graph.add_node
        fc2 = self.read_affine(f"{layer}.mlp.fc2")
        smoothed_norm, (fc1,) = self._smooth_input(
            f"{layer}.mlp.fc1", self.read_affine(f"{layer}.{norm}"), self.read_affine(f"{layer}.mlp.fc1")
        )
        inputs = self._add_quantisation(self.add_layer_norm(hidden, smoothed_norm))
        inner = self.add_gelu(self._add_product(inputs, _ZERO_POINT, *fc1))
        rows = add_node("Reshape", inner, [-1, self.tower.intermediate_size])
        scales = add_node("Div", add_node("ReduceMax", rows, [1], keepdims=0), 255.0 - _GELU_ZERO_POINT)  # [tokens]
        scales = add_node("Max", scales, -_GELU_MINIMUM / _GELU_ZERO_POINT)
        zero_points = add_node("Expand", np.uint8(_GELU_ZERO_POINT), add_node("Shape", scales))
        quantised = add_node("QuantizeLinear", rows, scales, zero_points, axis=0)
        product = self._add_product(quantised, _GELU_ZERO_POINT, fc2.weight)
        scaled = add_node("Mul", product, add_node("Unsqueeze", scales, [1]))
        return add_node("Add", add_node("Reshape", scaled, add_node("Shape", hidden)), fc2.bias)

    def _smooth_input(self, name: str, producer: Affine, *consumers: Affine) -> tuple[Affine, list[Affine]]:
        """Return equivalent layers for which the activations between `producer` and `consumers` span int8."""
        minimum, maximum = self._ranges[name]
        centres = (maximum + minimum) / 2
        amplitudes = (maximum - minimum) / 2
        min_amplitude = amplitudes.mean() / 2
        scales = compute_smoothing_scales(amplitudes, min_amplitude, [consumer.weight for consumer in consumers])
        scales *= _HEADROOM * (np.maximum(amplitudes, min_amplitude) / scales).max() / 127
        return (
            Affine((producer.weight.T / scales).T, (producer.bias - centres) / scales),
            [Affine(consumer.weight * scales, consumer.bias + consumer.weight @ centres) for consumer in consumers],
        )

    def _add_quantisation(self, value: str) -> str:
        return self.graph.add_node("QuantizeLinear", value, 1.0, np.uint8(_ZERO_POINT))

    def _add_product(self, value: str, zero_point: int, weight: Floats, *bias: Floats) -> str:
        integers, scales = quantise_weight(weight)
        operands = integers.T, 1.0, scales, np.uint8(zero_point), np.int8(0), *bias
        return self.graph.add_node("MatMulIntegerToFloat", value, *operands, domain="com.microsoft")
