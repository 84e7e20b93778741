"""SigLIP's two towers as ONNX graphs, written directly from the checkpoint's weights."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from vadscore.export.graph_writer import GraphWriter, open_graph_writer
from vadscore.models.siglip import TOKEN_EMBEDDINGS, Siglip, TowerConfig


class Affine(NamedTuple):
    """A linear layer, whose weight is [outputs, inputs], or a layer norm."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]


class Encoder:
    """Writes one tower's transformer layers in floating point."""

    def __init__(self, graph: GraphWriter, model: Siglip, name: str) -> None:
        self.graph = graph
        self._model = model
        self._name = name
        self.tower: TowerConfig = model.vision if name == "vision_model" else model.text
        self.product_inputs: dict[str, str] = {}
        """The inputs of each layer's QKV, output and first MLP products, by the name of the weight."""

    def read_weight(self, name: str) -> NDArray[np.float32]:
        return self._model.read_weight(f"{self._name}.{name}")

    def read_affine(self, name: str) -> Affine:
        return Affine(self.read_weight(f"{name}.weight"), self.read_weight(f"{name}.bias"))

    def add_linear(self, value: str, layer: Affine) -> str:
        return self.graph.add_node("Add", self.graph.add_node("MatMul", value, layer.weight.T), layer.bias)

    def add_layer_norm(self, value: str, layer: Affine) -> str:
        return self.graph.add_node("LayerNormalization", value, *layer, epsilon=self.tower.layer_norm_eps)

    def add_gelu(self, value: str) -> str:
        return self.graph.add_node("Gelu", value, approximate="tanh")

    def add_layers(self, hidden: str, stop: int | None = None, start: int = 0) -> str:
        """Apply the layers from `start` up to `stop` (by default, all) to `hidden` [batch, tokens, width]."""
        for index in range(start, stop or self.tower.num_hidden_layers):
            hidden = self.graph.add_node("Add", hidden, self.add_attention(hidden, f"encoder.layers.{index}"))
            hidden = self.graph.add_node("Add", hidden, self.add_mlp(hidden, f"encoder.layers.{index}"))
        return hidden

    def add_attention(self, hidden: str, layer: str) -> str:
        add_node = self.graph.add_node
        head_count = self.tower.num_attention_heads
        width = self.tower.hidden_size
        normed = self.add_layer_norm(hidden, self.read_affine(f"{layer}.layer_norm1"))
        projected = [self.add_linear(normed, self.read_affine(f"{layer}.self_attn.{name}_proj")) for name in "qkv"]
        # TensorRT requires a separate axis for the heads.
        split_heads = [
            add_node("Reshape", projection, [0, 0, head_count, width // head_count]) for projection in projected
        ]
        attended = add_node(
            "Attention", *(add_node("Transpose", projection, perm=[0, 2, 1, 3]) for projection in split_heads)
        )
        merged_heads = add_node("Reshape", add_node("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, width])
        self.product_inputs |= {f"{layer}.self_attn.q_proj": normed, f"{layer}.self_attn.out_proj": merged_heads}
        return self.add_linear(merged_heads, self.read_affine(f"{layer}.self_attn.out_proj"))

    def add_mlp(self, hidden: str, layer: str, norm: str = "layer_norm2") -> str:
        normed = self.add_layer_norm(hidden, self.read_affine(f"{layer}.{norm}"))
        self.product_inputs[f"{layer}.mlp.fc1"] = normed
        inner = self.add_gelu(self.add_linear(normed, self.read_affine(f"{layer}.mlp.fc1")))
        return self.add_linear(inner, self.read_affine(f"{layer}.mlp.fc2"))


def write_image_graph(model: Siglip, path: Path, dtype: str) -> None:
    """Write a graph from `images`, uint8 RGB [batch, side, side, 3], to unnormalised `embeddings` [batch, width]."""
    with open_graph_writer(path, dtype) as graph:
        encoder = Encoder(graph, model, "vision_model")
        graph.add_outputs(
            {"embeddings": add_pooling_head(encoder, encoder.add_layers(add_patch_embedding(encoder, model)))}
        )


def write_text_graph(model: Siglip, path: Path) -> None:
    """Write a float32 graph from `token_embeddings` [batch, tokens, width] to `embeddings` [batch, width]."""
    with open_graph_writer(path) as graph:
        encoder = Encoder(graph, model, "text_model")
        tower = model.text
        tokens = graph.add_input(
            "token_embeddings", np.float32, ["batch", tower.max_position_embeddings, tower.hidden_size]
        )
        hidden = encoder.add_layers(
            graph.add_node("Add", tokens, encoder.read_weight("embeddings.position_embedding.weight"))
        )
        last_token = encoder.add_layer_norm(
            graph.add_node("Gather", hidden, -1, axis=1), encoder.read_affine("final_layer_norm")
        )
        graph.add_outputs({"embeddings": encoder.add_linear(last_token, encoder.read_affine("head"))})


def write_text_files(model: Siglip, directory: Path) -> None:
    """Write what embedding new sentences requires: the text graph, and the weights that are outside it."""
    if not (directory / "text.onnx").exists():
        write_text_graph(model, directory / "text.onnx")
    save_file(
        {name: model.read_weight(name) for name in (TOKEN_EMBEDDINGS, "logit_scale")}, directory / "text.safetensors"
    )


def add_patch_embedding(encoder: Encoder, model: Siglip) -> str:
    """Add the graph's input and its patch embedding. The patches do not overlap, so it is one matrix product."""
    graph = encoder.graph
    tower = encoder.tower
    side = tower.image_size
    patch = tower.patch_size
    grid = tower.image_size // tower.patch_size
    pixels = graph.add_cast(graph.add_input("images", np.uint8, ["batch", side, side, 3]), np.float32)
    pixels = graph.add_node("Sub", pixels, graph.add_constant(255 * model.mean, np.float32))
    pixels = graph.add_cast(graph.add_node("Div", pixels, graph.add_constant(255 * model.std, np.float32)), graph.dtype)
    if side % patch:
        pixels = graph.add_node("Slice", pixels, [0, 0], [grid * patch] * 2, [1, 2])
    rows = graph.add_node(
        "Transpose", graph.add_node("Reshape", pixels, [0, grid, patch, grid, 3 * patch]), perm=[0, 1, 3, 2, 4]
    )
    patches = graph.add_node("Reshape", rows, [0, grid * grid, 3 * patch * patch])
    kernel, bias = encoder.read_affine("embeddings.patch_embedding")
    positions = encoder.read_weight("embeddings.position_embedding.weight")
    return encoder.add_linear(patches, Affine(kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1), bias + positions))


def add_pooling_head(encoder: Encoder, hidden: str) -> str:
    """Add the attention pooling head.

    Its query is a constant, so tokens are pooled before the value projection, which saves two large products.
    """
    add_node = encoder.graph.add_node
    head_count = encoder.tower.num_attention_heads
    width = encoder.tower.hidden_size
    weights: Any = encoder.read_weight("head.attention.in_proj_weight").reshape(3, head_count, -1, width)
    biases = encoder.read_weight("head.attention.in_proj_bias").reshape(3, head_count, -1)
    query = (weights[0] @ encoder.read_weight("head.probe").ravel() + biases[0]) / (
        width // head_count
    ) ** 0.5  # [heads, size]
    tokens = encoder.add_layer_norm(hidden, encoder.read_affine("post_layernorm"))
    logits = add_node(
        "Transpose", add_node("MatMul", tokens, np.einsum("hs,hsw->wh", query, weights[1])), perm=[0, 2, 1]
    )
    pooled = add_node(
        "Transpose", add_node("MatMul", add_node("Softmax", logits), tokens), perm=[1, 0, 2]
    )  # [heads, batch, width]
    values = add_node("Transpose", add_node("MatMul", pooled, weights[2].transpose(0, 2, 1)), perm=[1, 0, 2])
    values = add_node("Add", add_node("Reshape", values, [0, width]), biases[2].ravel())
    attended = encoder.add_linear(values, encoder.read_affine("head.attention.out_proj"))
    return add_node("Add", attended, Encoder.add_mlp(encoder, attended, "head", "layernorm"))
