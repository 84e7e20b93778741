"""The int8 quantisation of a linear layer, shared by the dual encoder's graphs and the generative models'."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def compute_smoothing_scales(amplitudes: Floats, min_amplitude: float, weights: Sequence[Floats]) -> Floats:
    """Compute the SmoothQuant scale of each input channel, which moves part of its range into the weights.

    Args:
        amplitudes: The maximum magnitude of each channel in the calibration data, [inputs].
        min_amplitude: A lower bound on `amplitudes`. A channel that is near 0 in calibration may not stay so.
        weights: The weights [outputs, inputs] of all layers that read this input.

    Returns:
        Scales [inputs], by which the input is divided and the weights are multiplied.
    """
    weight_norms = np.sqrt(sum(np.square(weight).sum(0) for weight in weights))
    return np.sqrt(np.maximum(amplitudes, min_amplitude) / np.maximum(weight_norms, 1e-6))


def quantise_weight(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Quantise `weight` [outputs, inputs] symmetrically, and return the integers and the scales [outputs].

    Without VNNI a CPU adds adjacent products in 16 bits, with saturation. No two adjacent weights here add up to
    more than 128 in magnitude, so every CPU computes the same sums.
    """
    max_pair_sums = np.abs(weight[:, :-1:2] + weight[:, 1::2]).max(1)
    scales = np.maximum(np.maximum(np.abs(weight).max(1), max_pair_sums), 1e-12) / np.float32(127)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
