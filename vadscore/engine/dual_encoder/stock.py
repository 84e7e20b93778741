"""transformers' image tower: unchanged for the `transformers` backend, and with fused layers on a GPU for `torch`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from transformers import SiglipVisionModel

from vadscore.engine.backends.cuda_runtime import CudaRuntime
from vadscore.engine.backends.runtime import Graph, Runtime, RuntimeConfig
from vadscore.engine.backends.torch_cpu import TorchRuntime
from vadscore.engine.backends.torch_cuda import TorchCudaRuntime
from vadscore.models.devices import explain_out_of_memory
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip


def load_stock_runtime(runtime_config: RuntimeConfig, model: Siglip, graph: Graph) -> Runtime:
    create_runtime = _create_cpu_runtime if runtime_config.device == "cpu" else _create_gpu_runtime
    with explain_out_of_memory(f"the weights of {runtime_config.checkpoint.name}", runtime_config.device):
        tower = _NormalisingTower(runtime_config, model).to(runtime_config.device)
        return create_runtime(runtime_config, tower, graph)


def _create_cpu_runtime(runtime_config: RuntimeConfig, tower: nn.Module, graph: Graph) -> Runtime:
    return TorchRuntime({graph: tower}, batched=True)


def _create_gpu_runtime(runtime_config: RuntimeConfig, tower: nn.Module, graph: Graph) -> Runtime:
    if runtime_config.backend == "transformers":
        return _EagerRuntime(runtime_config, tower)
    runtime = TorchCudaRuntime(runtime_config, {graph: tower})
    if runtime.gpu.has_triton:
        from vadscore.engine.backends.fused_encoder import fuse_tower

        fuse_tower(tower)
    return runtime


class _NormalisingTower(nn.Module):
    """RGB bytes [frames, height, width, 3] to float32 embeddings [frames, width]."""

    mean: Tensor
    std: Tensor

    def __init__(self, runtime_config: RuntimeConfig, model: Siglip) -> None:
        super().__init__()
        dtype = PRECISIONS[runtime_config.precision].dtype
        self.tower = runtime_config.checkpoint.load_pretrained(SiglipVisionModel, dtype)
        self.register_buffer("mean", torch.tensor(255 * model.mean))
        self.register_buffer("std", torch.tensor(255 * model.std))

    def forward(self, images: Tensor) -> Tensor:
        pixels = ((images - self.mean) / self.std).permute(0, 3, 1, 2).to(self.tower.dtype)
        embeddings: Tensor = self.tower(pixel_values=pixels).pooler_output
        return embeddings.float()


class _EagerRuntime(CudaRuntime):
    def __init__(self, runtime_config: RuntimeConfig, tower: nn.Module) -> None:
        super().__init__(runtime_config)
        self._tower = tower

    def run_pass(self, graph: Graph, batch: Tensor, shared: Mapping[str, Tensor]) -> Tensor:
        embeddings: Tensor = self._tower(batch)
        return embeddings
