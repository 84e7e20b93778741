"""PyTorch modules on a CPU, run eagerly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from vadscore.engine.backends.runtime import Array, Graph, Item, Runtime


class TorchRuntime(Runtime):
    def __init__(self, modules: Mapping[Graph, nn.Module], batched: bool = False) -> None:
        """Unless `batched`, items run one at a time, which keeps a large graph's activations in the CPU cache."""
        self._modules = modules
        self._batched = batched

    @torch.inference_mode()
    def run(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> list[Array]:
        stacked = torch.stack([torch.cat([torch.as_tensor(part) for part in item]) for item in items])
        batches = stacked.split(max_batch_size if self._batched else 1)
        return [output for batch in batches for output in self._modules[graph](batch, *(shared or {}).values())]

    def upload(self, array: NDArray[Any]) -> Array:
        return torch.as_tensor(array)

    def download(self, outputs: Sequence[Array]) -> NDArray[np.float32]:
        return torch.stack(list(outputs)).float().numpy()
