"""Resizing as Pillow defines it, for arrays and for tensors on any device."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vadscore.engine.video.source import Pixels

if TYPE_CHECKING:
    import torch

_FRACTION_BITS = 22  # Of the fixed-point weights with which Pillow resamples bytes.
_MAX_BLOCK_VALUES = 4 << 20  # Products that the PyTorch implementation holds at once, at five bytes each.
_FILTER_RADII = {0: 0.5, 1: 3.0, 2: 1.0, 3: 2.0, 4: 0.5, 5: 1.0}  # By Pillow's filter number.


def resize(pixels: Pixels, size: tuple[int, int], resample: int) -> Pixels:
    """Resize RGB bytes to `size` (height, width) with Pillow's filter: 0 nearest, 1 Lanczos, 2 bilinear, 3 bicubic.

    A tensor stays on its device, and the result equals Pillow's byte for byte.
    """
    height, width = size
    if tuple(pixels.shape[:2]) == (height, width):
        return pixels
    if isinstance(pixels, np.ndarray):
        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling(resample)))

    for axis in get_axis_order((pixels.shape[0], pixels.shape[1]), (height, width), int(resample)):
        if pixels.shape[axis] != size[axis]:
            pixels = _resize_axis(pixels, axis, size[axis], int(resample))
    return pixels.contiguous()


@lru_cache(maxsize=256)
def get_axis_order(input_size: tuple[int, int], output_size: tuple[int, int], resample: int) -> tuple[int, int]:
    """Return the axes in the order in which Pillow resizes them.

    The order matters, as each pass rounds to bytes. Pillow's rule differs between releases, so it is tested on noise.
    """
    noise = np.random.default_rng(0).integers(0, 256, (*input_size, 3), np.uint8)
    horizontal_first = resize(resize(noise, (input_size[0], output_size[1]), resample), output_size, resample)
    return (1, 0) if np.array_equal(horizontal_first, resize(noise, output_size, resample)) else (0, 1)


def _resize_axis(pixels: "torch.Tensor", axis: int, length: int, resample: int) -> "torch.Tensor":
    from vadscore.models.devices import supports_triton

    indices, weights = _upload_taps(pixels.shape[axis], length, resample, pixels.device)
    if supports_triton(pixels.device):
        from vadscore.kernels.triton_resize import resample_axis

        return resample_axis(pixels, axis, indices, weights, _FRACTION_BITS)
    rows = pixels.transpose(0, axis).contiguous()
    resized = rows.new_empty((length, *rows.shape[1:]))
    block_length = max(_MAX_BLOCK_VALUES // (indices.shape[1] * rows[0].numel()), 1)
    for start in range(0, length, block_length):
        block = slice(start, start + block_length)
        total = (rows[indices[block]] * weights[block, :, None, None]).sum(1, dtype=weights.dtype)
        resized[block] = total.add_(1 << (_FRACTION_BITS - 1)).bitwise_right_shift_(_FRACTION_BITS).clamp_(0, 255)
    return resized.transpose(0, axis)


@lru_cache(maxsize=256)
def _upload_taps(
    input_length: int, output_length: int, resample: int, device: "torch.device"
) -> tuple["torch.Tensor", "torch.Tensor"]:
    import torch

    indices, weights = compute_taps(input_length, output_length, resample)
    return torch.from_numpy(indices).to(device), torch.from_numpy(weights).to(device)


@lru_cache(maxsize=256)
def compute_taps(input_length: int, output_length: int, resample: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return each output's consecutive input indices and their int32 weights, both [output_length, taps].

    The weights are read from Pillow: it resizes impulse trains whose period is too long for two impulses to overlap.
    """
    scale = input_length / output_length
    support = _FILTER_RADII[resample] * max(scale, 1.0)
    tap_count = min(math.ceil(2 * support) + 2, input_length)
    phases = np.arange(tap_count)[:, None]
    impulse_trains = (np.arange(input_length) % tap_count == phases).astype(np.int32) << _FRACTION_BITS
    responses = np.stack(
        [
            np.asarray(Image.fromarray(impulses[None]).resize((output_length, 1), Image.Resampling(resample)))[0]
            for impulses in impulse_trains
        ]
    )  # [taps, output_length]
    output_indices = np.arange(output_length)[:, None]
    first_indices = np.floor((output_indices + 0.5) * scale - support).astype(np.int64)
    indices = first_indices.clip(0, input_length - tap_count) + np.arange(tap_count)
    return indices, np.ascontiguousarray(responses[indices % tap_count, output_indices])
