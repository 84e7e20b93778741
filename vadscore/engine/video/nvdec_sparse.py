"""Sparse decoding on NVDEC. Only the planned frames leave the decoder, and they become PyAV frames on the host.

Everything downstream is therefore shared with the CPU, which also decodes any group that NVDEC does not handle.
"""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import av
import numpy as np
import torch
from numpy.typing import NDArray

from vadscore.engine.video import nvdec
from vadscore.engine.video.container import Container
from vadscore.engine.video.discontinuities import TimedPacket
from vadscore.engine.video.frames import PLAIN_FORMATS, PyAVFrame
from vadscore.engine.video.gop_decoder import GopDecoder
from vadscore.engine.video.gops import Gop
from vadscore.engine.video.sparse import SparseSource

log = logging.getLogger(__name__)


class NvdecGopDecoder(GopDecoder):
    """Decodes whole groups in one session. After the first failure, the CPU decodes the rest of the file."""

    def __init__(
        self, container: Container, library: ModuleType, device: torch.device, record_decoder: Callable[[str], None]
    ) -> None:
        """`record_decoder` is called with the name of each group's decoder."""
        super().__init__(container)
        self._record_decoder = record_decoder
        self._session: nvdec.Session | None = None
        with suppress(nvdec.NvdecUnsupportedError):
            self._session = nvdec.Session(library, container, device)
        self._template: PyAVFrame | None = None  # A frame from the CPU, for its colour tags and orientation.
        self._lock = threading.Lock()

    def decode_frames(self, gop: Gop, indices: Collection[int]) -> dict[int, PyAVFrame] | None:
        with self._lock:
            if self._session:
                try:
                    frames = self._decode_on_gpu(self._session, gop, indices)
                    self._record_decoder("nvdec")
                    return frames
                except nvdec.NvdecUnsupportedError as error:
                    log.debug("%s", error)
                    self._close_session()
        self._record_decoder("pyav")
        return super().decode_frames(gop, indices)

    def close(self) -> None:
        with self._lock:
            self._close_session()

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _decode_on_gpu(self, session: nvdec.Session, gop: Gop, indices: Collection[int]) -> dict[int, PyAVFrame]:
        expected_frames = {} if self._template else self._decode_references(session, gop, indices)
        template = self._template or expected_frames[min(expected_frames)]
        shape = template.av_frame.height * 3 // 2, template.av_frame.width
        planned_indices = {gop.ranks[index]: index for index in indices}
        output_ranks = []
        frames = {}
        # A packet's timestamp is its presentation rank, so the library must return 0, 1, 2 and so on.
        for packet, rank in (*zip((timed.packet for timed in gop.packets), gop.ranks, strict=True), (None, 0)):
            with session.decode_packet(packet, rank) as outputs:
                for output in outputs:
                    output_ranks.append(output.getPTS())
                    if output_ranks[-1] in planned_indices:
                        planes = torch.from_dlpack(output)
                        if planes.shape != shape:
                            raise nvdec.NvdecUnsupportedError(session.path, "a frame has another shape")
                        frames[planned_indices[output_ranks[-1]]] = _wrap_planes(_download_planar(planes), template)
        if output_ranks != list(range(len(gop.packets))):
            raise nvdec.NvdecUnsupportedError(session.path, "a frame is lost or out of order")
        for index, expected in expected_frames.items():
            if not np.array_equal(frames[index].av_frame.to_ndarray(), expected.av_frame.to_ndarray()):
                raise nvdec.NvdecUnsupportedError(session.path, "the first frames differ from PyAV's")
        self._template = template
        return frames

    def _decode_references(self, session: nvdec.Session, gop: Gop, indices: Collection[int]) -> dict[int, PyAVFrame]:
        """Decode the first two of `indices` on the CPU: as a rule the keyframe and a predicted frame."""
        frames = super().decode_frames(gop, sorted(indices)[:2])
        if not frames or any(frame.av_frame.format.name not in PLAIN_FORMATS for frame in frames.values()):
            raise nvdec.NvdecUnsupportedError(session.path, "the stream is not intact, progressive 8-bit 4:2:0 video")
        return frames


class NvdecSparseSource(SparseSource):
    """A `SparseSource` whose planned groups NVDEC decodes. The probes of `fast` stay on the CPU."""

    def __init__(self, path: Path, device: str, *arguments: Any) -> None:
        """`arguments` are those of `SparseSource` after its path."""
        self._library = nvdec.load_library(device)
        self._device = torch.device(device)
        self._nvdec_decoder: NvdecGopDecoder | None = None
        self._used_decoders: set[str] = set()
        super().__init__(path, *arguments)

    def close(self) -> None:
        super().close()
        if self._nvdec_decoder:
            self._nvdec_decoder.close()

    def _create_gop_decoder(self) -> GopDecoder:
        self._nvdec_decoder = NvdecGopDecoder(self.container, self._library, self._device, self._record_decoder)
        return self._nvdec_decoder

    def _send_packet(self, timed_packet: TimedPacket | None) -> None:
        self._record_decoder("pyav")
        super()._send_packet(timed_packet)

    def _record_decoder(self, name: str) -> None:
        if name not in self._used_decoders:
            self._used_decoders.add(name)
            self.decoder = "+".join(sorted(self._used_decoders))


def _download_planar(planes: torch.Tensor) -> NDArray[np.uint8]:
    """Convert NV12 [height * 3 / 2, width] on the device to planar YUV of the same shape on the host."""
    height = len(planes) * 2 // 3
    chroma = planes[height:].reshape(-1, 2).T.reshape(-1, planes.shape[1])
    return torch.cat([planes[:height], chroma]).cpu().numpy()


def _wrap_planes(planes: NDArray[np.uint8], template: PyAVFrame) -> PyAVFrame:
    av_frame = av.VideoFrame.from_ndarray(planes, format=template.av_frame.format.name)
    av_frame.colorspace = template.av_frame.colorspace
    av_frame.color_range = template.av_frame.color_range
    return PyAVFrame(av_frame, 0.0, template.pixel_aspect, template.orientation)
