"""Exported graphs on ONNX Runtime's CUDA provider, bound to PyTorch's tensors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnx import TensorProto
from torch import Tensor

from vadscore.engine.backends.cuda_runtime import CudaRuntime
from vadscore.engine.backends.runtime import Graph, RuntimeConfig
from vadscore.errors import VadscoreError
from vadscore.models.devices import explain_out_of_memory

PROVIDER = "CUDAExecutionProvider"
PROVIDER_OPTIONS = {
    "use_tf32": 0,
    "arena_extend_strategy": "kSameAsRequested",  # The default doubles, which 17 GB of weights cannot afford.
    "cudnn_conv_algo_search": "HEURISTIC",  # The default times every algorithm anew for each batch size.
}
_COMPUTE_BOUND_OPS = {
    "MatMul",
    "FusedMatMul",
    "Gemm",
    "Conv",
    "Attention",
    "LayerNormalization",
    "RMSNormalization",
    "LogSoftmax",
}
"""ONNX Runtime assigns shape arithmetic to the CPU on purpose, but these operators only if it lacks a CUDA kernel."""
_OUT_OF_MEMORY_PATTERN = re.compile(
    "Failed to allocate memory|is smaller than requested bytes|out of memory|_ALLOC_FAILED"
)
_ONNX_DTYPES = {
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.int64: TensorProto.INT64,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.float16: TensorProto.FLOAT16,
    torch.float32: TensorProto.FLOAT,
}


class OnnxCudaRuntime(CudaRuntime):
    def __init__(self, runtime_config: RuntimeConfig, directory: Path, graphs: Sequence[Graph]) -> None:
        super().__init__(runtime_config)
        self.release_memory()  # PyTorch still holds the stock model's memory after the first-run check.
        with explain_out_of_memory(f"the weights of {runtime_config.checkpoint.name}", runtime_config.device):
            self._sessions = {
                graph: create_cuda_session(directory / f"{graph.name}.onnx", runtime_config.device) for graph in graphs
            }

    def run_pass(self, graph: Graph, batch: Tensor, shared: Mapping[str, Tensor]) -> Tensor:
        session = self._sessions[graph]
        inputs = {graph.batched_input: batch, **shared}
        device = self.gpu.device.type, self.gpu.device.index or 0
        with _translate_errors(f"run the {graph.name} graph of {self.runtime_config.checkpoint.name}"):
            binding = session.io_binding()
            for name, tensor in inputs.items():
                binding.bind_input(name, *device, _ONNX_DTYPES[tensor.dtype], tuple(tensor.shape), tensor.data_ptr())
            binding.bind_output(session.get_outputs()[0].name, *device)
            binding.synchronize_inputs()  # PyTorch fills them on another stream.
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return torch.from_dlpack(binding.get_outputs_as_ortvaluevector()[0])


def create_cuda_session(path: Path, device: str) -> Any:
    """Raise where ONNX Runtime would only warn and fall back to the CPU, which is a hundred times slower."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    provider_options = {"device_id": torch.device(device).index or 0, **PROVIDER_OPTIONS}
    with _translate_errors(f"load {path}"):
        session = onnxruntime.InferenceSession(
            path, options, providers=[(PROVIDER, provider_options)], enable_fallback=False
        )
    if PROVIDER not in session.get_providers():
        raise VadscoreError(
            f"ONNX Runtime {onnxruntime.__version__} cannot use {device}. Install onnxruntime-gpu, and no other "
            f"onnxruntime, for PyTorch's CUDA version ({torch.version.cuda}); or pass --device cpu or another --backend"
        )
    cpu_subgraphs = (
        subgraph for subgraph in session.get_provider_graph_assignment_info() if subgraph.ep_name != PROVIDER
    )
    if cpu_ops := sorted(
        _COMPUTE_BOUND_OPS.intersection(node.op_type for subgraph in cpu_subgraphs for node in subgraph.get_nodes())
    ):
        raise VadscoreError(
            f"ONNX Runtime {onnxruntime.__version__} would run {', '.join(cpu_ops)} of {path} on the CPU. "
            "Upgrade onnxruntime-gpu, or choose another --precision or --backend"
        )
    return session


@contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        if _OUT_OF_MEMORY_PATTERN.search(str(error)):
            raise torch.OutOfMemoryError(str(error)) from error
        raise VadscoreError(
            f"ONNX Runtime cannot {action} on the GPU: {error}. Upgrade onnxruntime-gpu, or choose another --backend"
        ) from error
