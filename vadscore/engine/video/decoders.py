"""Selecting the decoder for a video."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from vadscore.engine.video.container import VIDEO_SUFFIXES
from vadscore.engine.video.frame_directory import FrameDirectorySource
from vadscore.engine.video.local_change import LocalChangeDetector
from vadscore.engine.video.options import DECODERS
from vadscore.engine.video.pyav import PyAVSource
from vadscore.engine.video.source import FramePlan, VideoSource
from vadscore.engine.video.sparse import SparseSource
from vadscore.errors import VadscoreError, require_choice
from vadscore.kernels.threads import resolve_thread_count
from vadscore.store.site import IgnoreMask

__all__ = ["NVDEC_IF_SUPPORTED", "VIDEO_SUFFIXES", "has_nvdec", "open_video"]

NVDEC_IF_SUPPORTED = "nvdec+pyav"
"""An internal value of `decoder`, for sparse decoding: NVDEC, and PyAV for whatever NVDEC does not support."""

_TRIAL_FRAME_COUNT = 192


@dataclass(frozen=True)
class _DecoderCost:
    open_s: float
    frame_s: float

    def estimate_seconds(self, frame_count: int) -> float:
        return self.open_s + frame_count * self.frame_s


_trial_costs: dict[tuple[object, ...], tuple[_DecoderCost, _DecoderCost]] = {}
_trial_lock = threading.Lock()


def open_video(
    path: Path,
    decoder: str = "auto",
    device: str = "cpu",
    *,
    fast: bool = False,
    ignore: Sequence[IgnoreMask] = (),
    create_plan: Callable[[float], FramePlan] | None = None,
    thread_count: int | None = None,
    local_detector: LocalChangeDetector | None = None,
) -> VideoSource:
    """Open a video file, or a directory of frames.

    Args:
        path: The file or directory.
        decoder: "auto", "pyav" or "nvdec".
        device: The model's device. NVDEC needs a GPU.
        fast: Whether to skip the groups of pictures that have no motion.
        ignore: Regions whose motion `fast` disregards.
        create_plan: From the frame rate to the frames whose pixels will be read. Others are decoded only on demand.
        thread_count: The threads that decode groups in parallel, with `fast` or a plan. Default: one for each core.
        local_detector: With it, `fast` also decodes a group whose keyframes differ by a small figure.

    Returns:
        The open source, which the caller closes.

    Raises:
        InputError: `path` cannot be decoded, or `decoder` is "nvdec" and does not support it.
        UsageError: `decoder` is unknown, or is "nvdec" and `device` is no GPU.
    """
    if decoder != NVDEC_IF_SUPPORTED:
        require_choice("decoder", decoder, DECODERS)
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where a parent cannot be read)
        return FrameDirectorySource(path)
    if fast or create_plan:
        arguments = fast, ignore, create_plan, thread_count or resolve_thread_count(), local_detector
        if decoder not in ("nvdec", NVDEC_IF_SUPPORTED):
            return SparseSource(path, *arguments)
        from vadscore.engine.video.nvdec_sparse import NvdecSparseSource  # It imports torch.

        if decoder == "nvdec":
            _open_nvdec(path, device).close()  # Raises for an unsupported file, which would fall back to the CPU.
        return NvdecSparseSource(path, device, *arguments)
    if decoder == "nvdec":
        return _open_nvdec(path, device)
    pyav_source = PyAVSource(path)
    if decoder == "auto" and has_nvdec(device):
        from vadscore.engine.video.nvdec import NvdecUnsupportedError

        with suppress(NvdecUnsupportedError):
            if _is_nvdec_faster(pyav_source, device):
                nvdec_source = _open_nvdec(path, device)
                pyav_source.close()
                return nvdec_source
    return pyav_source


@cache
def has_nvdec(device: str) -> bool:
    if not device.startswith("cuda"):
        return False
    from vadscore.engine.video.nvdec import load_library

    try:
        load_library(device)
    except VadscoreError:
        return False
    return True


def _open_nvdec(path: Path, device: str) -> VideoSource:
    from vadscore.engine.video.nvdec import NvdecSource  # It imports torch.

    return NvdecSource(path, device)


def _is_nvdec_faster(source: PyAVSource, device: str) -> bool:
    """Decide by one short trial for each video format. NVDEC is slow to open, so the file's length counts too."""
    frame_count = source.expected_frames or 100 * _TRIAL_FRAME_COUNT
    if frame_count < _TRIAL_FRAME_COUNT:
        return False
    path = source.container.path
    context = source.container.stream.cctx
    format_key = device, context.name, context.pix_fmt, source.size
    with _trial_lock:
        if format_key not in _trial_costs:
            _open_nvdec(path, device).close()  # The first session of a process also loads the driver and kernels.
            nvdec_cost = _measure_cost(lambda: _open_nvdec(path, device), device)
            _trial_costs[format_key] = nvdec_cost, _measure_cost(lambda: PyAVSource(path), device)
    nvdec_cost, pyav_cost = _trial_costs[format_key]
    return nvdec_cost.estimate_seconds(frame_count) < pyav_cost.estimate_seconds(frame_count)


def _measure_cost(open_source: Callable[[], VideoSource], device: str) -> _DecoderCost:
    """Time what scoring needs of a decoder: every frame decoded, and one in sixteen on the device as RGB."""
    import torch

    start_time = time.perf_counter()
    with closing(open_source()) as source:
        open_time = time.perf_counter()
        index = 0
        for index, frame in enumerate(islice(source.frames(), _TRIAL_FRAME_COUNT)):
            if index % 16 == 0:
                torch.as_tensor(frame.rgb()).to(device)
        return _DecoderCost(open_time - start_time, (time.perf_counter() - open_time) / (index + 1))
