"""PyTorch modules on a GPU, replayed as CUDA graphs."""

import logging
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from vadscore.engine.backends.cuda_graphs import CAPTURE_THRESHOLD, CudaGraphCache, pad_to_bucket
from vadscore.engine.backends.cuda_runtime import CudaRuntime
from vadscore.engine.backends.runtime import Graph, Item, RuntimeConfig

log = logging.getLogger(__name__)


class TorchCudaRuntime(CudaRuntime):
    warm_up_passes = CAPTURE_THRESHOLD

    def __init__(self, runtime_config: RuntimeConfig, modules: Mapping[Graph, nn.Module]) -> None:
        super().__init__(runtime_config)
        self.modules = modules
        self.cuda_graphs = CudaGraphCache(self.gpu)

    def run_pass(self, graph: Graph, batch: Tensor, shared: Mapping[str, Tensor]) -> Tensor:
        return self.cuda_graphs.run(self.modules[graph], batch, *shared.values())

    def pad_batch(self, batch: Sequence[Item]) -> Sequence[Item]:
        return pad_to_bucket(batch)

    def reduce_memory_use(self) -> bool:
        if not self.cuda_graphs.capture_enabled:
            return False
        self.cuda_graphs.capture_enabled = False
        log.warning("%s ran out of memory at batch size 1; continuing without CUDA graphs", self.runtime_config.device)
        return True

    def release_memory(self) -> None:
        self.cuda_graphs.clear()
