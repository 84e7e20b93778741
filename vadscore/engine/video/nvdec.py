"""Decoding on an NVIDIA GPU through PyNvVideoCodec, with the same frames as PyAV.

PyAV demuxes, so limits, edit lists and timestamps are shared, and the library sees only packets.
"""

import importlib
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import av
import numpy as np
import torch
from av.bitstream import BitStreamFilterContext

from vadscore.engine.video.container import Container
from vadscore.engine.video.discontinuities import MAX_REORDER_PACKETS
from vadscore.engine.video.frames import PLAIN_FORMATS, Orientation, PyAVFrame, correct_pixel_aspect, is_full_range
from vadscore.engine.video.luma import compute_plane_chroma, compute_plane_luma
from vadscore.engine.video.pyav import PyAVSource
from vadscore.engine.video.source import Chroma, Frame, Luma
from vadscore.engine.video.timeline import Timeline
from vadscore.engine.video.yuv import nv12_to_rgb
from vadscore.errors import InputError, NotFoundError, UsageError, VadscoreError
from vadscore.messages import get_first_line

# A sequence parameter set in Annex B, by codec. The standards of these two codecs require bit-exact decoding.
_SPS_PATTERNS = {
    "h264": re.compile(rb"\0\0\x01[\x07\x27\x47\x67](.*?)(?=\0\0[\0\x01]|\Z)", re.DOTALL),
    "hevc": re.compile(rb"\0\0\x01\x42\x01(.*?)(?=\0\0[\0\x01]|\Z)", re.DOTALL),
}


class NvdecUnsupportedError(InputError):
    """NVDEC may not give PyAV's frames for this file."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: NVDEC cannot decode it ({reason}); use --decoder auto or pyav")


def load_library(device: str) -> ModuleType:
    """Import PyNvVideoCodec, or raise an error that names what is missing."""
    if not device.startswith("cuda") or not torch.cuda.is_available():
        raise UsageError(
            f"the nvdec decoder needs the model on an NVIDIA GPU, and none is in use (device {device}); "
            "check that nvidia-smi works, or use --decoder pyav"
        )
    try:
        return importlib.import_module("PyNvVideoCodec")
    except ModuleNotFoundError:
        raise NotFoundError(
            "the nvdec decoder needs PyNvVideoCodec: pip install 'vadscore[nvidia]', or use --decoder pyav"
        ) from None
    except (ImportError, RuntimeError, OSError) as error:  # It raises RuntimeError without the driver's libraries.
        raise VadscoreError(
            f"the nvdec decoder cannot load the NVIDIA driver's video libraries ({get_first_line(error)}); "
            "update the driver, start a container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video, "
            "or use --decoder pyav"
        ) from None


@dataclass(frozen=True, slots=True)
class Surface:
    """A decoded frame in memory that torch owns, so that it outlives the decoder."""

    planes: torch.Tensor  # NV12, [height * 3 / 2, width]
    copied: torch.cuda.Event


@dataclass(frozen=True, slots=True)
class NvdecFrame:
    surface: Surface
    seconds: float
    colorspace: int
    full_range: bool
    orientation: Orientation
    pixel_aspect: float

    def rgb(self) -> torch.Tensor:
        pixels = nv12_to_rgb(self._acquire_planes(), self.colorspace, self.full_range)
        return torch.as_tensor(self.orientation.apply(correct_pixel_aspect(pixels, self.pixel_aspect)))

    def compute_luma(self) -> Luma:
        planes = self._acquire_planes()
        return self.orientation.apply_to_grid(compute_plane_luma(planes[: len(planes) * 2 // 3], self.full_range))

    def compute_chroma(self) -> Chroma:
        planes = self._acquire_planes()
        interleaved = planes[len(planes) * 2 // 3 :]
        cb, cr = map(self.orientation.apply_to_grid, compute_plane_chroma(interleaved[:, ::2], interleaved[:, 1::2]))
        return cb, cr

    def _acquire_planes(self) -> torch.Tensor:
        """Return the planes, ordered after their copy on the current stream."""
        planes = self.surface.planes
        stream = torch.cuda.current_stream(planes.device)
        stream.wait_event(self.surface.copied)
        planes.record_stream(stream)
        return planes


@dataclass(frozen=True, slots=True)
class _UploadedFrame:
    frame: PyAVFrame
    seconds: float
    device: torch.device

    def rgb(self) -> torch.Tensor:
        return torch.as_tensor(self.frame.rgb()).to(self.device)

    def compute_luma(self) -> Luma:
        return self.frame.compute_luma()

    def compute_chroma(self) -> Chroma:
        return self.frame.compute_chroma()


class Session:
    """One file's hardware decoder, on its own CUDA stream. It is created with the first packet.

    A session never serves another file, because it would scale that file's frames to the first one's size.
    """

    def __init__(self, library: ModuleType, container: Container, device: torch.device) -> None:
        self.path = container.path
        self._library = library
        self._codec = container.stream.cctx.name
        self._stream = torch.cuda.Stream(device)
        try:
            self._annex_b_filter = BitStreamFilterContext(f"{self._codec}_mp4toannexb", container.stream)
        except av.FFmpegError:
            raise NvdecUnsupportedError(self.path, "the header is damaged") from None
        self._parameter_sets: set[bytes] = set()
        self._decoder: Any = None

    @contextmanager
    def decode_packet(self, packet: av.Packet | None, timestamp: int = 0) -> Iterator[list[Any]]:
        """Yield the library's frames that `packet` completes. None drains the decoder, which then takes a keyframe.

        The next call overwrites the frames. The block runs on the session's stream, so its copies precede that.

        Raises:
            NvdecUnsupportedError: The library failed, `packet` is malformed, or the stream's format changed.
        """
        library = self._library
        try:
            data = library.PacketData()
            if packet is not None:
                converted = self._convert_to_annex_b(packet)
                data.bsl_data = converted.buffer_ptr
                data.bsl = converted.size
                data.pts = timestamp
                data.decode_flag = library.VideoPacketFlag.ENDOFPICTURE
            with torch.cuda.stream(self._stream):
                self._decoder = self._decoder or self._create_decoder()
                yield self._decoder.Decode(data)
        except (library.PyNvVCException, library.PyNvVCExceptionUnsupported, RuntimeError) as error:
            raise NvdecUnsupportedError(self.path, " ".join(str(error).split())) from None
        except av.FFmpegError:
            raise NvdecUnsupportedError(self.path, "a packet is damaged") from None

    def decode_surfaces(self, packet: av.Packet | None, timestamp: int = 0) -> list[tuple[int, Surface]]:
        """As `decode_packet`, but return each frame's timestamp and a copy of it on the device."""
        with self.decode_packet(packet, timestamp) as frames:
            return [
                (frame.getPTS(), Surface(torch.from_dlpack(frame).clone(), self._stream.record_event()))
                for frame in frames
            ]

    def close(self) -> None:
        self._stream.synchronize()  # A copy may still be reading the decoder's memory.
        self._decoder = None

    def _create_decoder(self) -> Any:
        return self._library.CreateDecoder(
            gpuid=self._stream.device.index,
            codec=getattr(self._library.cudaVideoCodec, self._codec.upper()),
            cudacontext=0,  # The primary context, which torch uses too.
            cudastream=self._stream.cuda_stream,
            usedevicememory=True,
            outputColorType=self._library.OutputColorType.NATIVE,
        )

    def _convert_to_annex_b(self, packet: av.Packet) -> av.Packet:
        duplicate = av.Packet(packet.size)  # The filter empties its input, which the CPU may still need.
        duplicate.update(packet)
        converted = self._annex_b_filter.filter(duplicate)
        if len(converted) != 1 or packet.has_sidedata("new_extradata"):
            raise NvdecUnsupportedError(self.path, "a packet is damaged or changes the format")
        if packet.is_keyframe:
            # The library would silently scale frames of a new size to the old one.
            self._parameter_sets.update(_SPS_PATTERNS[self._codec].findall(bytes(converted[0])))
            if len(self._parameter_sets) > 1:
                raise NvdecUnsupportedError(self.path, "the stream's format changes")
        return converted[0]


class NvdecSource:
    """A `VideoSource` whose frames stay on the GPU. Each has its own session, so threads can decode several at once.

    If the format changes midway, a frame is lost or the library fails, PyAV continues and `decoder` reports both.
    """

    def __init__(self, path: Path, device: str) -> None:
        self._library = load_library(device)
        self._path = path
        self._device = torch.device(device)
        self.decoder = "nvdec"
        self.damage: str | None = None
        self.warning: str | None = None
        with closing(PyAVSource(path)) as reference:
            self.fps = reference.fps
            self.size = reference.size
            self.expected_frames = reference.expected_frames
            self.created = reference.created
            self.truncated = reference.truncated
            self._reference_frame = reference.first_frame
        self._remaining_frames = self._decode_frames()
        self._first_frame = next(self._remaining_frames)
        # This detects a driver, a library release or a colour matrix that does not behave as assumed.
        if not np.array_equal(self._first_frame.rgb().cpu().numpy(), self._reference_frame.rgb()):
            self.close()
            raise NvdecUnsupportedError(path, "the first frame differs from PyAV's")

    def frames(self) -> Iterator[Frame]:
        yield self._first_frame
        frame_count = 1
        try:
            for frame in self._remaining_frames:
                yield frame
                frame_count += 1
        except NvdecUnsupportedError:
            self.decoder = "nvdec+pyav"
            with closing(PyAVSource(self._path)) as fallback:
                for cpu_frame in islice(fallback.frames(), frame_count, None):
                    yield _UploadedFrame(cpu_frame, cpu_frame.seconds, self._device)
                self.damage = fallback.damage
                self.warning = fallback.warning
                self.truncated = fallback.truncated

    def close(self) -> None:
        self._remaining_frames.close()

    def _decode_frames(self) -> Generator[NvdecFrame, None, None]:
        reference = self._reference_frame.av_frame
        tags = reference.colorspace, is_full_range(reference), Orientation.from_frame(reference)
        shape = reference.height * 3 // 2, reference.width
        surface = None
        with closing(Container(self._path)) as container:
            if reason := _find_unsupported_feature(container, reference):
                raise NvdecUnsupportedError(self._path, reason)
            timeline: Timeline[Surface] = Timeline(container)
            with closing(self._iterate_surfaces(container, timeline)) as surfaces:
                for surface, seconds in surfaces:
                    if timeline.is_damaged or surface.planes.shape != shape:
                        raise NvdecUnsupportedError(self._path, "a frame is lost or has another shape")
                    yield NvdecFrame(surface, seconds, *tags, self._reference_frame.pixel_aspect)
            if surface is None:
                raise NvdecUnsupportedError(self._path, "the decoder returned no frame")
            self.damage = timeline.describe_damage()
            self.warning = timeline.warning
            self.truncated = container.truncated

    def _iterate_surfaces(
        self, container: Container, timeline: Timeline[Surface]
    ) -> Generator[tuple[Surface, float], None, None]:
        with closing(Session(self._library, container, self._device)) as session:
            for timed in container.iter_packets():
                for serial, surface in session.decode_surfaces(timed.packet, timeline.add_packet(timed)):
                    timeline.add_frame(serial, surface)
                yield from timeline.pop_ready_frames()
            for serial, surface in session.decode_surfaces(None):
                timeline.add_frame(serial, surface)
        yield from timeline.flush()


def _find_unsupported_feature(container: Container, first_frame: av.VideoFrame) -> str | None:
    """Return why the library's frames would differ from PyAV's, if that is known before decoding."""
    context = container.stream.cctx
    if context.name not in _SPS_PATTERNS or first_frame.format.name not in PLAIN_FORMATS:
        return f"the stream is {context.name} in {first_frame.format.name}, not 8-bit 4:2:0 H.264 or HEVC"
    if first_frame.interlaced_frame or context.field_order > 1:
        return "the stream is interlaced"
    first, *following = islice(container.lookahead, MAX_REORDER_PACKETS + 1)
    has_leading_frames = any(timed.time is not None and timed.time < (first.time or 0) for timed in following)
    if not first.packet.is_keyframe or has_leading_frames:
        return "the stream starts with frames whose references are missing"
    if container.demuxer == "mov":
        visible_indices = np.flatnonzero([not entry.is_discard for entry in container.stream.index_entries])
        if (np.diff(visible_indices[MAX_REORDER_PACKETS:-MAX_REORDER_PACKETS]) > 1).any():
            return "the edit list hides frames in the middle"
    return None
