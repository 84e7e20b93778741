"""The runtimes' calls into CUDA. Tests on a CPU replace `CudaDevice` with a fake."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from vadscore.engine.backends.runtime import PendingOutputs
from vadscore.messages import get_first_line
from vadscore.models.devices import disable_tf32, supports_triton, upload_concatenated

Replay = Callable[[], Tensor]
"""Runs a captured pass again. The result is valid until any captured pass is replayed."""

log = logging.getLogger(__name__)


class CudaDevice:
    """Passes run on the default stream. Decoding threads resize frames on it too, so a pass sees complete frames."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        major_capability = torch.cuda.get_device_capability(self.device)[0]
        self.has_flash_attention = major_capability >= 8
        self._attention_backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        if major_capability >= 9 and has_cudnn_attention(self.device):  # The fastest kernel from Hopper on.
            self._attention_backends.insert(0, SDPBackend.CUDNN_ATTENTION)
        # PyTorch assigns 32 streams of each priority round-robin. At the default priority a video decoder would
        # eventually get the same stream, and its work would be captured.
        self._capture_stream = torch.cuda.Stream(self.device, priority=-1)
        self._graph_pool = torch.cuda.graph_pool_handle()

    @cached_property
    def has_triton(self) -> bool:
        return supports_triton(self.device)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Select this device and its attention kernels, with TF32 disabled."""
        with torch.cuda.device(self.device), disable_tf32(), sdpa_kernel(self._attention_backends, set_priority=True):
            yield

    def upload(self, arrays: Sequence[NDArray[Any]]) -> Tensor:
        return upload_concatenated(arrays, self.device)

    def start_download(self, tensor: Tensor) -> PendingOutputs:
        """Enqueue a copy of `tensor` to the host as float32. Waiting for it does not wait for later passes."""
        pinned = torch.empty(tensor.shape, dtype=torch.float32, pin_memory=True)
        pinned.copy_(tensor.float(), non_blocking=True)
        copied = torch.cuda.Event(blocking=True)  # A blocking event sleeps, where the default spins on a core.
        copied.record()

        def wait_for_download() -> NDArray[np.float32]:
            copied.synchronize()
            return pinned.numpy()

        return wait_for_download

    def capture_graph(self, run: Callable[[], Tensor]) -> Replay:
        """Record `run` as a CUDA graph. All graphs share one memory pool, because only one runs at a time."""
        graph = torch.cuda.CUDAGraph()
        current_stream = torch.cuda.current_stream(self.device)
        self._capture_stream.wait_stream(current_stream)
        with torch.cuda.stream(self._capture_stream):
            try:
                run()  # cuBLAS and cuDNN allocate a workspace for each stream, which must not happen during capture.
            finally:
                current_stream.wait_stream(self._capture_stream)
            # In the default error mode, an allocation in a decoding thread would invalidate the capture.
            with torch.cuda.graph(graph, self._graph_pool, self._capture_stream, capture_error_mode="thread_local"):
                output = run()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay

    def release_memory(self) -> None:
        """Free cached memory. No graph may be alive, because their pool is destroyed with the last of them."""
        gc.collect()
        torch.cuda.empty_cache()
        self._graph_pool = torch.cuda.graph_pool_handle()

    def get_free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]


def has_cudnn_attention(device: torch.device) -> bool:
    """Run cuDNN's attention once, because PyTorch offers it on GPUs for which cuDNN then finds no execution plan."""
    query = torch.ones((1, 4, 128, 128), dtype=torch.bfloat16, device=device)
    try:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), warnings.catch_warnings(action="ignore"):
            functional.scaled_dot_product_attention(query, query[:, :2], query[:, :2], is_causal=True, enable_gqa=True)
    except RuntimeError as error:
        log.warning(
            "cuDNN's attention does not run on %s, so FlashAttention is used: %s", device, get_first_line(error)
        )
        return False
    return True
