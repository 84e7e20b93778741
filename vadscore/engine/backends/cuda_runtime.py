"""The base of the GPU runtimes: data stays on the device in PyTorch tensors, and passes shrink to fit its memory."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vadscore.engine.backends.cuda_device import CudaDevice
from vadscore.engine.backends.runtime import Array, Graph, Item, PendingOutputs, Runtime, RuntimeConfig
from vadscore.models.devices import explain_out_of_memory, is_out_of_memory

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class CudaRuntime(Runtime):
    warm_up_passes = 1

    def __init__(self, runtime_config: RuntimeConfig) -> None:
        self.runtime_config = runtime_config
        self.gpu = CudaDevice(runtime_config.device)
        self._batch_size_limits: dict[Hashable, int] = {}  # For each input shape that has run out of memory.

    @abstractmethod
    def run_pass(self, graph: Graph, batch: Tensor, shared: Mapping[str, Tensor]) -> Tensor:
        """Run `graph` on contiguous tensors. The result is valid until the next pass.

        A lack of memory must raise an error that `is_out_of_memory` recognises.
        """

    def run(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> list[Array]:
        # Each output is a copy, because a view would keep its whole batch allocated.
        passes: list[Any] = self._run_passes(graph, items, shared or {}, max_batch_size, torch.unbind_copy)
        return list(chain(*passes))

    def submit(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> PendingOutputs:
        downloads = self._run_passes(graph, items, shared or {}, max_batch_size, self.gpu.start_download)
        return lambda: np.concatenate([wait_for_download() for wait_for_download in downloads])

    def upload(self, array: NDArray[Any]) -> Array:
        with self.gpu.activate():
            return self.gpu.upload([array])

    def download(self, outputs: Sequence[Array]) -> NDArray[np.float32]:
        return torch.stack(list(outputs)).float().cpu().numpy()

    def pad_batch(self, batch: Sequence[Item]) -> Sequence[Item]:
        """Return the items that a pass runs on: `batch`, followed by any padding."""
        return batch

    def reduce_memory_use(self) -> bool:
        """Disable an optimisation because a single item does not fit. Return False if none is left."""
        return False

    def release_memory(self) -> None:
        self.gpu.release_memory()

    @torch.inference_mode()
    def _run_passes(
        self,
        graph: Graph,
        items: Sequence[Item],
        shared: Mapping[str, Tensor],
        max_batch_size: int,
        copy_output: Callable[[Tensor], Result],
    ) -> list[Result]:
        """Return `copy_output` of each pass. After a lack of memory the batch size is halved for that input shape."""
        device = self.runtime_config.device
        shape_key = graph, *(tuple(array.shape) for array in (*items[0], *shared.values()))
        results = []
        with self.gpu.activate(), explain_out_of_memory(f"one unit of {self.runtime_config.checkpoint.name}", device):
            while items:
                batch = items[: min(max_batch_size, self._batch_size_limits.get(shape_key, max_batch_size))]
                try:
                    results.append(copy_output(self.run_pass(graph, self._collate_batch(batch), shared)[: len(batch)]))
                    items = items[len(batch) :]
                    continue
                except RuntimeError as error:
                    if not is_out_of_memory(error) or (len(batch) == 1 and not self.reduce_memory_use()):
                        raise
                if len(batch) > 1:
                    limit = len(batch) // 2
                    self._batch_size_limits[shape_key] = limit
                    log.warning("%s ran out of memory at batch size %d; continuing with %d", device, len(batch), limit)
                self.release_memory()  # Outside the handler, whose traceback holds the failed pass's tensors.
        return results

    def _collate_batch(self, batch: Sequence[Item]) -> Tensor:
        """Return [padded batch size, ...] on the device. Adjacent host arrays share one transfer."""
        batch = self.pad_batch(batch)
        tensors: list[Tensor] = []
        for is_on_device, adjacent_parts in groupby(chain(*batch), lambda part: isinstance(part, Tensor)):
            parts = list(adjacent_parts)
            tensors += parts if is_on_device else [self.gpu.upload(parts)]
        concatenated = tensors[0] if len(tensors) == 1 and not is_on_device else torch.cat(tensors)
        return concatenated.contiguous().unflatten(0, (len(batch), -1))
