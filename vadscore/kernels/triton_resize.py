# mypy: allow-untyped-defs
"""One pass of Pillow's fixed-point resampling as a Triton kernel."""

import math
import threading

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK_SIZE = 1024
_launch_lock = threading.Lock()
"""Decoding threads start together, and each would compile the kernel."""


def resample_axis(pixels: Tensor, axis: int, indices: Tensor, weights: Tensor, fraction_bits: int) -> Tensor:
    """Return uint8 `pixels` resampled along `axis`. Any thread may call this.

    Output i is the sum over k of `weights[i, k] * pixels[indices[i, k]]`, rounded and clamped to a byte. Each row of
    `indices` [output length, taps] is consecutive, and `weights` is int32 with `fraction_bits` fractional bits.
    """
    output_length, tap_count = weights.shape
    output = pixels.new_empty((*pixels.shape[:axis], output_length, *pixels.shape[axis + 1 :]))
    with _launch_lock, torch.cuda.device_of(pixels):
        _resample_axis[(triton.cdiv(output.numel(), _BLOCK_SIZE),)](
            pixels.contiguous(),
            indices,
            weights,
            output,
            output.numel(),
            pixels.shape[axis],
            output_length,
            math.prod(pixels.shape[axis + 1 :]),
            tap_count,
            fraction_bits,
            _BLOCK_SIZE,
        )
    return output


@triton.jit(do_not_specialize=["element_count", "input_length", "output_length", "stride", "tap_count"])
def _resample_axis(
    pixels,
    indices,
    weights,
    output,
    element_count,
    input_length,
    output_length,
    stride,
    tap_count,
    fraction_bits: tl.constexpr,
    block_size: tl.constexpr,
):
    offsets = tl.program_id(0) * block_size + tl.arange(0, block_size)
    mask = offsets < element_count
    line = offsets // stride
    index = line % output_length
    first_index = tl.load(indices + index * tap_count).to(tl.int32)
    source_offsets = (line // output_length * input_length + first_index) * stride + offsets % stride
    total = tl.full((block_size,), 1 << (fraction_bits - 1), tl.int32)
    for tap in range(tap_count):
        values = tl.load(pixels + source_offsets + tap * stride, mask, other=0).to(tl.int32)
        total += values * tl.load(weights + index * tap_count + tap)
    tl.store(output + offsets, tl.minimum(tl.maximum(total >> fraction_bits, 0), 255).to(tl.uint8), mask)
