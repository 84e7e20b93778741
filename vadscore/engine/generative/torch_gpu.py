"""The torch backend on a GPU: fused layers, and batch sizes that fit the device's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from torch import nn

from vadscore.engine.backends.cuda_graphs import round_down_to_bucket
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.backends.torch_cuda import TorchCudaRuntime
from vadscore.engine.generative.backend import LANGUAGE, MAX_TOKENS_PER_PASS, VISION, GraphBackend
from vadscore.engine.generative.token_tree import TokenTree
from vadscore.engine.video.source import Pixels
from vadscore.models import fp8
from vadscore.models.devices import explain_out_of_memory
from vadscore.models.graphs import load_graphs

MAX_PIXELS_PER_PASS = 8 << 20
MAX_UNITS_PER_PASS = 64
_MEMORY_FRACTION = 0.2
"""A pass's share of the memory that the weights leave. The rest is for the graphs' pool, cached tokens and decoders."""


class GpuBackend(GraphBackend):
    def __init__(self, runtime_config: RuntimeConfig) -> None:
        precision = runtime_config.precision
        if precision == "fp8":
            fp8.require_fp8(runtime_config.device)
        vision, decoder = load_graphs(runtime_config.checkpoint, precision, runtime_config.device)
        gate_up = decoder.get_parameter("layers.0.gate_up.weight")
        # Upper bounds of the activations of one token, and of one row of logits.
        self._token_bytes = (2 * gate_up.shape[0] + 16 * gate_up.shape[1]) * gate_up.element_size()
        self._row_bytes = 4 * decoder.head.out_features * decoder.head.weight.element_size()
        self._modules: dict[Any, nn.Module] = {VISION: vision, LANGUAGE: decoder}
        runtime = TorchCudaRuntime(runtime_config, self._modules)
        super().__init__(runtime_config, runtime)
        with explain_out_of_memory(f"the weights of {runtime_config.checkpoint.name}", runtime_config.device):
            if precision == "fp8":
                fp8.convert_to_fp8(decoder)
            if runtime.gpu.has_triton:
                from vadscore.engine.backends.fused_encoder import fuse_tower
                from vadscore.engine.generative.fused_decoder import FusedDecoder

                fuse_tower(vision)
                self._modules[LANGUAGE] = FusedDecoder(decoder, runtime.gpu.has_flash_attention and precision != "fp32")
        runtime.release_memory()
        self._pass_bytes = _MEMORY_FRACTION * runtime.gpu.get_free_bytes()

    def build_language_inputs(self, tree: TokenTree) -> Mapping[str, NDArray[Any]]:
        partition_tokens = getattr(self._modules[LANGUAGE], "partition_tokens", None)
        return tree.inputs | partition_tokens(tree.inputs["slots"]) if partition_tokens else tree.inputs

    def get_units_per_pass(self, tree: TokenTree) -> int:
        unit_bytes = len(tree.tokens) * self._token_bytes + len(tree.rows) * self._row_bytes
        unit_count = min(self._pass_bytes // unit_bytes, MAX_TOKENS_PER_PASS // len(tree.tokens), MAX_UNITS_PER_PASS)
        return round_down_to_bucket(max(int(unit_count), 1))

    def get_groups_per_pass(self, group: Sequence[Pixels]) -> int:
        height, width, _ = group[0].shape
        group_count = min(MAX_PIXELS_PER_PASS // (len(group) * height * width), MAX_UNITS_PER_PASS)
        return round_down_to_bucket(max(group_count, 1))
