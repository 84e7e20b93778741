"""A fake `CudaDevice` on the CPU.

Its graphs have the hazards of CUDA's: inputs at fixed addresses, outputs that the next replay overwrites, and a
workspace that is freed with the first graph.
"""

import weakref
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import torch

from vadscore.engine.backends import cuda_runtime
from vadscore.engine.dual_encoder import stock
from vadscore.engine.generative import loader, torch_gpu
from vadscore.models import fp8


class FakeCudaDevice:
    """With `has_triton`, the fused layers run in Triton's interpreter, which takes milliseconds a token."""

    device = torch.device("cpu")
    has_flash_attention = True

    def __init__(self, has_triton=False, free_bytes=80 << 30):
        self.has_triton = has_triton
        self.free_bytes = free_bytes
        self.capture_count = 0
        self.replay_count = 0
        self.upload_count = 0
        self._outputs = []
        self._freed_graph_count = 0

    def activate(self):
        return nullcontext()

    def upload(self, arrays):
        self.upload_count += 1
        return torch.tensor(np.concatenate(arrays))

    def start_download(self, tensor):
        outputs = tensor.float().numpy().copy()
        return lambda: outputs

    def capture_graph(self, run):
        output = run()
        freed_graph_count = self._freed_graph_count
        self.capture_count += 1
        self._outputs.append(output)

        def replay():
            assert self._freed_graph_count == freed_graph_count, "an illegal memory access"
            self.replay_count += 1
            for graph_output in self._outputs:  # Graphs share one memory pool.
                graph_output.fill_(torch.nan)
            return output.copy_(run())

        weakref.finalize(replay, self._count_freed_graph)
        return replay

    def _count_freed_graph(self):
        self._freed_graph_count += 1

    def release_memory(self):
        self._outputs.clear()

    def get_free_bytes(self):
        return self.free_bytes


def emulate_fp8_on_cpu():
    """Use PyTorch's own product if it takes row-wise scales on a CPU, which that of 2.11 does not."""

    def multiply_scaled(rows, columns, row_scales, column_scales, out_dtype, use_fast_accum):
        return ((rows.float() @ columns.float()) * row_scales * column_scales).to(out_dtype)

    return nullcontext() if torch.__version__ >= "2.14" else mock.patch("torch._scaled_mm", multiply_scaled)


@contextmanager
def use_fake_device(fake_device):
    """Make the torch backend take its GPU path on the CPU."""
    with (
        mock.patch.object(loader, "_load_torch_backend", torch_gpu.GpuBackend),
        mock.patch.object(stock, "_create_cpu_runtime", stock._create_gpu_runtime),
        mock.patch.object(cuda_runtime, "CudaDevice", lambda device: fake_device),
        mock.patch.object(fp8, "require_fp8"),
        emulate_fp8_on_cpu(),
    ):
        yield fake_device


def correct_interpreter_fp8_rounding():
    """Triton's interpreter drops the carry when it rounds up to a power of two, so use PyTorch's conversion."""
    from triton.runtime import interpreter

    def convert_to_fp8(values, input_type, output_type, rounding_mode):
        assert input_type.is_fp32() and output_type.is_fp8e4nv()
        return torch.from_numpy(values).to(fp8.FP8).view(torch.uint8).numpy()

    return mock.patch.object(interpreter, "_convert_float", convert_to_fp8)
