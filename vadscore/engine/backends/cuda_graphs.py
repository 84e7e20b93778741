"""Padding batches to a few sizes, and replaying the frequent input shapes as CUDA graphs."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from torch import Tensor

from vadscore.engine.backends.cuda_device import CudaDevice, Replay
from vadscore.models.devices import is_out_of_memory

MAX_GRAPHS = 64
CAPTURE_THRESHOLD = 3
"""A capture costs about two passes, so a shape is captured on its third call."""

Item = TypeVar("Item")
log = logging.getLogger(__name__)


def round_down_to_bucket(size: int) -> int:
    """Buckets are the integers with three significant bits: 1 to 8, 10, 12, 14, 16, 20 and so on."""
    return size - size % _get_bucket_step(size)


def pad_to_bucket(batch: Sequence[Item]) -> list[Item]:
    """Repeat the last item of `batch` up to the next bucket. Padding with zeros could produce NaN."""
    return [*batch, *[batch[-1]] * (-len(batch) % _get_bucket_step(len(batch)))]


def _get_bucket_step(size: int) -> int:
    return 1 << max(size.bit_length() - 3, 0)


class CudaGraphCache:
    """CUDA graphs by module and input shapes.

    Graphs are only freed all together. Freeing one frees the cuBLAS workspace of its stream, into which the others
    would keep writing (https://github.com/pytorch/pytorch/issues/193402).
    """

    def __init__(self, gpu: CudaDevice) -> None:
        self.capture_enabled = True
        self._gpu = gpu
        self._graphs: dict[Hashable, tuple[list[Tensor], Replay]] = {}
        self._call_counts: Counter[Hashable] = Counter()
        self._buffers: dict[Hashable, Tensor] = {}

    def run(self, module: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Return `module(*inputs)`. The result is valid until the next call."""
        key = (module, *(tensor.shape for tensor in inputs))
        if key not in self._graphs and not self._try_capture(key, module, inputs):
            return module(*inputs)
        static_inputs, replay = self._graphs[key]
        for static_input, tensor in zip(static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        return replay()

    def clear(self) -> None:
        self._graphs.clear()
        self._call_counts.clear()
        self._buffers.clear()
        self._gpu.release_memory()

    def _try_capture(self, key: Hashable, module: Callable[..., Tensor], inputs: Sequence[Tensor]) -> bool:
        self._call_counts[key] += 1
        if not self.capture_enabled or self._call_counts[key] < CAPTURE_THRESHOLD:
            return False
        del self._call_counts[key]
        if len(self._graphs) >= MAX_GRAPHS:
            self.clear()
        static_inputs = [self._copy_to_static_buffer((module, index), tensor) for index, tensor in enumerate(inputs)]
        try:
            self._graphs[key] = static_inputs, self._gpu.capture_graph(lambda: module(*static_inputs))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            self.capture_enabled = False
            log.warning("A CUDA graph could not be captured, so small batches will be slower: %s", str(error))
        if not self.capture_enabled:
            self.clear()  # The failed graph has been freed, and the shared workspace with it.
        return self.capture_enabled

    def _copy_to_static_buffer(self, argument_key: Hashable, tensor: Tensor) -> Tensor:
        """Return a copy of `tensor` at a fixed address. All shapes of an argument share a buffer, grown by doubling."""
        size = tensor.numel()
        if argument_key not in self._buffers or len(self._buffers[argument_key]) < size:
            self._buffers[argument_key] = tensor.new_empty(1 << (size - 1).bit_length())
        return self._buffers[argument_key][:size].view(tensor.shape).copy_(tensor)
