"""What every model on a GPU needs: exact float32, asynchronous uploads, Triton, and advice on a lack of memory."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vadscore.errors import VadscoreError
from vadscore.messages import get_first_line
from vadscore.models.cache import get_validated_directory

# cuBLAS, cuDNN and the driver allocate outside PyTorch's allocator, and each has its own error message.
_OUT_OF_MEMORY_MARKERS = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
_MIN_TRITON_CAPABILITY = (8, 0)
"""The oldest compute capability that Triton supports."""
FP8_CAPABILITY = (8, 9)

log = logging.getLogger(__name__)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32, which keeps 10 of float32's 23 mantissa bits and is the default for convolutions."""
    cudnn = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    with ExitStack() as restore:
        # Only `fp32_precision` can always be read, and only `allow_tf32` sets both of PyTorch's flags.
        for library, precision in ((cudnn, cudnn.conv.fp32_precision), (matmul, matmul.fp32_precision)):  # type: ignore[attr-defined]
            if precision == "tf32":
                library.allow_tf32 = False  # type: ignore[union-attr]
                restore.callback(setattr, library, "allow_tf32", True)
        yield


def upload(array: NDArray[Any] | Tensor, device: str | torch.device) -> Tensor:
    """Return `array` on `device`, without waiting for the GPU."""
    return array.to(device, non_blocking=True) if isinstance(array, Tensor) else upload_concatenated([array], device)


def upload_concatenated(arrays: Sequence[NDArray[Any]], device: str | torch.device) -> Tensor:
    """Concatenate `arrays` into one pinned buffer, and enqueue its transfer to `device`.

    The transfer runs on a separate stream, so it overlaps the passes that are already enqueued. Later work on the
    current stream waits for it. PyTorch reuses the pinned buffer only after the transfer has read it.
    """
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    pinned = torch.empty(shape, dtype=getattr(torch, arrays[0].dtype.name), pin_memory=True)
    np.concatenate(arrays, out=pinned.numpy())
    current_stream = torch.cuda.current_stream(device)
    upload_stream = _get_upload_stream(current_stream.device)
    with torch.cuda.stream(upload_stream):
        tensor = pinned.to(current_stream.device, non_blocking=True)
    current_stream.wait_stream(upload_stream)
    tensor.record_stream(current_stream)
    return tensor


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def download(array: NDArray[Any] | Tensor) -> NDArray[Any]:
    return array.cpu().numpy() if isinstance(array, Tensor) else array


def supports_triton(device: torch.device) -> bool:
    """Return whether Triton kernels run on `device`. If they fail on a supported GPU, log the cause once."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return False
    return _try_triton_kernels(torch.cuda.current_device() if device.index is None else device.index)


@cache
def _try_triton_kernels(device_index: int) -> bool:
    """Launch every kernel, because Triton may be missing, lack a C compiler, or fail on this GPU."""
    capability = torch.cuda.get_device_capability(device_index)
    if capability < _MIN_TRITON_CAPABILITY:
        return False
    if "TRITON_CACHE_DIR" not in os.environ:
        os.environ["TRITON_CACHE_DIR"] = str(get_validated_directory("compiled"))
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9's default, about which it warns if unset.
    try:
        from vadscore.kernels.triton_trial import launch_every_kernel

        with torch.cuda.device(device_index):
            launch_every_kernel(torch.device("cuda", device_index), quantise=capability >= FP8_CAPABILITY)
    except Exception as error:  # Triton's errors have no common base class.
        if is_out_of_memory(error):
            raise
        log.warning("Triton kernels could not be compiled, so the GPU will be slower: %s", get_first_line(error))
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(marker in str(error) for marker in _OUT_OF_MEMORY_MARKERS)


@contextmanager
def explain_out_of_memory(subject: str, device: str) -> Iterator[None]:
    """Convert a lack of memory on `device` into a `VadscoreError` that names `subject` and the remedies."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise VadscoreError(
            f"{device} is out of memory for {subject}. Stop other programs on that GPU (`nvidia-smi` lists them) or "
            "select another with --device, and run the same command again: stored scores are kept. Or start a new run "
            "with a smaller --model, a lower --max-pixels or fewer questions"
        ) from error
