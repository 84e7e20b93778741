"""YUV 4:2:0 to RGB with the integer arithmetic of swscale's exact path, so that all decoders give equal bytes."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.video.resize import compute_taps, get_axis_order
from vadscore.kernels import _pixels

if TYPE_CHECKING:
    import torch

_BT601 = (0.299, 0.114)
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 2: _BT601, 5: _BT601, 6: _BT601, 9: (0.2627, 0.0593)}
"""The weights of red and blue in luma, by FFmpeg's AVColorSpace. Untagged video (2) is BT.601, as in FFmpeg."""


def nv12_to_rgb(planes: "torch.Tensor", colorspace: int, full_range: bool) -> "torch.Tensor":
    """Bytes [height * 3 / 2, width], luma above interleaved chroma, to RGB bytes [height, width, 3]."""
    import torch

    height = len(planes) * 2 // 3
    width = planes.shape[1]
    black, gain, red_v, green_u, green_v, blue_u = _compute_coefficients(colorspace, full_range).tolist()
    luma = planes[:height].int().sub_(black).mul_(gain).add_(1 << 21)
    u, v = planes[height:].int().sub_(128).view(height // 2, width // 2, 2).unbind(-1)
    chroma = torch.stack([v * red_v, u * green_u + v * green_v, u * blue_u], -1)  # [height / 2, width / 2, 3]
    total = luma.view(height // 2, 2, width // 2, 2, 1) + chroma[:, None, :, None]
    return total.bitwise_right_shift_(22).clamp_(0, 255).to(torch.uint8).view(height, width, 3)


def resize_yuv420(
    planes: Sequence[NDArray[np.uint8]], colorspace: int, full_range: bool, size: tuple[int, int], resample: int
) -> NDArray[np.uint8] | None:
    """Convert Y, U and V planes and resize them to `size` in one pass, with the bytes of swscale followed by Pillow.

    Returns None if the kernel does not cover these planes.
    """
    height, width = planes[0].shape
    is_supported = colorspace in _LUMA_WEIGHTS and height % 2 == width % 2 == 0 and planes[0].strides[0] > 0
    if not is_supported or get_axis_order((height, width), size, resample) != (1, 0):
        return None
    coefficients = _compute_coefficients(colorspace, full_range)
    return _pixels.resize_yuv420(
        planes, coefficients, compute_taps(width, size[1], resample), compute_taps(height, size[0], resample)
    )


@cache
def _compute_coefficients(colorspace: int, full_range: bool) -> NDArray[np.int32]:
    """The black level, then five factors with 22 fractional bits, rounded at each step where swscale rounds."""
    red, blue = _LUMA_WEIGHTS.get(colorspace, _BT601)
    green = 1 - red - blue
    weights = (1 - red, -blue * (1 - blue) / green, -red * (1 - red) / green, 1 - blue)
    chroma_factors = [round(2 * weight * 65536 * 255 / 224) for weight in weights]
    if full_range:
        factors = [65536, *(int(factor * 224 / 255) for factor in chroma_factors)]
    else:
        factors = [65536 * 255 // 219, *chroma_factors]
    return np.array([0 if full_range else 16, *((factor + 4) >> 3 << 9 for factor in factors)], np.int32)
