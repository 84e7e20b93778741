"""Which frames between two keyframes must be decoded to rule out motion, judged by the sizes of their packets.

Sizes cannot distinguish motion from an encoder that sharpens a still scene, so they only select frames to inspect.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vadscore.engine.video.gops import Gop

MAX_UNOBSERVED_S = 2.1
"""In a noisy stream, rate control can hide an event from the sizes. No longer interval is then left undecoded."""
_MIN_EVENT_S = 0.6
_OUTLIER_SPREADS = 2
"""Above the median size of the neighbouring frames. A spread is the upper quartile minus the median."""

# Fractions of the keyframe's size:
_MIN_CUT_SIZE = 0.15  # A frame this far above the median may hold a new scene.
_SIZE_FLOOR = 0.002  # Added to every size, since differences between almost empty packets mean nothing.
_MAX_QUIET_SIZE = 0.01  # With a median below this, an object of 1/256 of the frame stands out.
_MAX_INFORMATIVE_SIZE = 1 / 3


def is_informative(gop: Gop) -> bool:
    """Whether motion could show in the sizes at all."""
    return _get_median_size(gop) < _MAX_INFORMATIVE_SIZE


def count_suspect_packets(gop: Gop, neighbours: Sequence[Gop], fps: float, is_last: bool) -> int:
    """How many of the group's first packets must be decoded. `is_last` says that no keyframe follows it."""
    sizes, is_b_frame = map(np.concatenate, zip(*map(_get_inter_frames, [gop, *neighbours]), strict=True))
    relative_sizes = sizes / gop.sizes[0] + _SIZE_FLOOR
    is_cut, is_outlier = np.zeros((2, len(sizes)), bool)
    for has_type in (is_b_frame & (sizes > 0), ~is_b_frame & (sizes > 0)):
        if has_type.any():
            values = relative_sizes[has_type]
            ordered = np.sort(values)
            median, upper_quartile = np.interp([0.5, 0.75], np.linspace(0, 1, len(ordered)), ordered)
            margin = _OUTLIER_SPREADS * max(upper_quartile - median, median / 20)
            # Without a following keyframe to show what appeared and stayed, a smaller step counts as a cut.
            is_cut[has_type] = values > median + (min(_MIN_CUT_SIZE, max(median, margin)) if is_last else _MIN_CUT_SIZE)
            is_outlier[has_type] = values > median + margin
    packet_count = len(gop.packets)
    event_length = max(2, round(_MIN_EVENT_S * fps))
    is_outlier = is_outlier[:packet_count]
    outliers = np.flatnonzero(is_outlier).tolist()
    suspects = np.flatnonzero(is_cut[:packet_count]).tolist()
    # An object that is in neither keyframe both entered and left, so a single outlier is the encoder's.
    suspects += [index for index in outliers if index + event_length <= outliers[-1]]
    if len(outliers) > 0.6 * event_length and packet_count >= event_length:
        is_sustained = sliding_window_view(is_outlier, event_length).mean(1) > 0.6
        suspects += (np.flatnonzero(is_sustained) + event_length // 2).tolist()
    if _get_median_size(gop) >= _MAX_QUIET_SIZE:
        suspects.append(packet_count - round(MAX_UNOBSERVED_S * fps))
    return max([*suspects, -1]) + 1


def _get_median_size(gop: Gop) -> float:
    """Of the P-frames, as a fraction of the keyframe's size."""
    sizes, is_b_frame = _get_inter_frames(gop)
    ordered = np.sort(sizes[~is_b_frame & (sizes > 0)])
    return float(ordered[len(ordered) // 2] / gop.sizes[0]) if len(ordered) else np.inf


def _get_inter_frames(gop: Gop) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each packet's size, or 0 for a keyframe, and whether it is displayed before an earlier one, as a B-frame is."""
    sizes = [0 if timed.packet.is_keyframe else size for timed, size in zip(gop.packets, gop.sizes, strict=True)]
    ranks = np.array(gop.ranks)
    return np.array(sizes), ranks < np.maximum.accumulate(ranks)
