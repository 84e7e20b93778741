"""A fake of the parts of PyNvVideoCodec that vadscore uses, on the CPU, with the real library's hazards."""

import contextlib
import ctypes
from dataclasses import dataclass
from types import SimpleNamespace

import av
import torch


class PyNvVCException(Exception):
    pass


class PyNvVCExceptionUnsupported(Exception):
    pass


@dataclass(slots=True)
class PacketData:
    bsl_data: int = 0
    bsl: int = 0
    pts: int = 0
    decode_flag: int = 0


class DecodedFrame:
    def __init__(self, memory, pts):
        self.__dlpack__ = memory.__dlpack__
        self.__dlpack_device__ = memory.__dlpack_device__
        self.getPTS = lambda: pts


class Decoder:
    """Never sees the container, lags four frames, reuses its memory, and scales every frame to the first size."""

    def __init__(self, library, codec):
        self.library = library
        self.context = av.CodecContext.create(codec, "r")
        self.context.thread_count = 1
        self.pending_frames = []
        self.memory = []
        self.size = None
        self.call_count = 0
        library.session_count += 1

    def Decode(self, data):
        self.call_count += 1
        if self.call_count == self.library.failing_call:
            raise PyNvVCException("CUDA error 2:\nout of memory")
        for memory in self.memory:
            memory.zero_()
        packet = None
        if data.bsl:
            packet = av.Packet(data.bsl)
            packet.update(ctypes.string_at(data.bsl_data, data.bsl))
            assert bytes(packet).startswith((b"\0\0\1", b"\0\0\0\1")), "NVDEC takes Annex B only"
            packet.pts = ctypes.c_int32(data.pts).value
        with contextlib.suppress(av.FFmpegError):
            self.pending_frames += self.context.decode(packet)
        if packet is None:
            self.context.flush_buffers()  # A drained decoder takes a new keyframe.
        count = max(0, len(self.pending_frames) - 4 * bool(data.bsl))
        ready = self.pending_frames[:count]
        self.pending_frames = self.pending_frames[count:]
        if self.library.sorts_timestamps:
            pending = ready + self.pending_frames
            for frame, pts in zip(pending, sorted(frame.pts for frame in pending), strict=True):
                frame.pts = pts
        self.memory = []
        for frame in ready:
            self.size = self.size or (frame.width, frame.height)
            self.memory.append(convert_to_nv12(frame.reformat(*self.size)) + self.library.pixel_offset)
        return [DecodedFrame(memory, frame.pts) for memory, frame in zip(self.memory, ready, strict=True)]

    def __del__(self):
        self.library.session_count -= 1
        for memory in self.memory:
            memory.zero_()


def convert_to_nv12(frame):
    planar = torch.from_numpy(frame.to_ndarray())
    chroma = planar[frame.height :].reshape(2, -1).T.reshape(-1, frame.width)
    return torch.cat([planar[: frame.height], chroma])


class Library:
    PacketData = PacketData
    PyNvVCException = PyNvVCException
    PyNvVCExceptionUnsupported = PyNvVCExceptionUnsupported
    cudaVideoCodec = SimpleNamespace(H264="h264", HEVC="hevc")
    OutputColorType = SimpleNamespace(NATIVE=0)
    VideoPacketFlag = SimpleNamespace(ENDOFPICTURE=8)
    session_count = 0
    failing_call = None
    pixel_offset = 0
    sorts_timestamps = False

    def CreateDecoder(self, *, gpuid, codec, cudacontext, cudastream, usedevicememory, outputColorType):
        return Decoder(self, codec)


def patch_cuda_streams(monkeypatch):
    stream = SimpleNamespace(device=SimpleNamespace(index=0), cuda_stream=1)
    stream.record_event = stream.wait_event = stream.synchronize = lambda *_: None
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: None)
