"""Detects missing bytes from a stream's packets. FFmpeg skips them without reporting an error."""

from contextlib import suppress
from pathlib import Path
from typing import cast

import av
import numpy as np

from vadscore.engine.video.file_structure import FRAMING_BYTES, TS_PACKET_SIZES, TS_SYNC_BYTE

_MAX_GOP_BYTES = 32 << 20
_MAX_TS_SCAN_BYTES = 64 << 20
_MAX_B_FRAMES = 16


class GapDetector:
    """Detects bytes that the demuxer skipped, for a format in which `Packet.is_corrupt` does not report them."""

    def __init__(self, path: Path, stream: av.VideoStream) -> None:
        self._path = path
        self._stream = stream
        self.missed_packet_count = 0
        """The number of lost packets that the demuxer's timestamps do not account for."""

    def has_gap_before(self, packet: av.Packet, is_video: bool) -> bool:
        """Call this for the packets of all streams, in file order."""
        raise NotImplementedError


class _PositionGapDetector(GapDetector):
    """Matroska and FLV store packets contiguously, so space between two is data that the demuxer could not parse."""

    _end_offset = 0
    _previous_packet: av.Packet | None = None

    def has_gap_before(self, packet: av.Packet, is_video: bool) -> bool:
        offset = packet.pos
        if offset is None:
            return False
        previous_packet = self._previous_packet
        gap_bytes = offset - self._end_offset
        self._end_offset = (offset if gap_bytes > 0 else self._end_offset) + packet.size
        self._previous_packet = packet
        if gap_bytes <= FRAMING_BYTES or previous_packet is None:
            return False
        return gap_bytes - sum(side_data.data_size for side_data in previous_packet.iter_sidedata()) > FRAMING_BYTES


class _IndexGapDetector(GapDetector):
    """AVI has no timestamps. FFmpeg counts packets instead, and after a gap its count lags behind the index."""

    _entry_index = 0

    def has_gap_before(self, packet: av.Packet, is_video: bool) -> bool:
        if not is_video or packet.dts is None or packet.pos is None:
            return False
        entries = self._stream.index_entries
        header_offset = packet.pos - 8
        previous_count = self.missed_packet_count
        while self._entry_index < len(entries) and entries[self._entry_index].pos < header_offset:
            self._entry_index += 1
        if self._entry_index < len(entries) and (entry := entries[self._entry_index]).pos == header_offset:
            self.missed_packet_count = max(previous_count, entry.timestamp - packet.dts)
            self._entry_index += 1
        return self.missed_packet_count > previous_count


class _ContinuityGapDetector(GapDetector):
    """Where MPEG-TS timestamps jump, the continuity counters distinguish a loss from a pause."""

    _previous: tuple[int, int] | None = None

    def has_gap_before(self, packet: av.Packet, is_video: bool) -> bool:
        dts = packet.dts
        offset = packet.pos
        if not is_video or dts is None or offset is None:
            return False
        previous = self._previous
        self._previous = dts, offset
        if previous is None or dts - previous[0] < 1.5 * (packet.duration or 0):
            return False
        span = offset - previous[1]
        stride = next((size for size in TS_PACKET_SIZES if span % size == 0), None)
        if stride is None or not 0 <= span < _MAX_TS_SCAN_BYTES:
            return True
        data = np.fromfile(self._path, np.uint8, span + 8, offset=previous[1])[4 if stride == 192 else 0 :]
        sync, pid_high, pid_low, flags = (data[byte::stride][: span // stride + 1].astype(int) for byte in range(4))
        if len(flags) != len(sync) or (sync != TS_SYNC_BYTE).any():
            return True
        counters = flags[((pid_high & 31) << 8 | pid_low == self._stream.id) & (flags & 16 > 0)] & 15
        if packet.is_keyframe and counters[-1:].tolist() == [0]:
            counters = counters[:-1]  # A concatenated recording restarts its counter.
        return bool((np.diff(counters) % 16 > 1).any())


_GAP_DETECTORS: dict[str, type[GapDetector]] = {
    "matroska": _PositionGapDetector,
    "flv": _PositionGapDetector,
    "avi": _IndexGapDetector,
    "mpegts": _ContinuityGapDetector,
}


def create_gap_detector(demuxer: str, path: Path, stream: av.VideoStream) -> GapDetector | None:
    """Return the detector for `demuxer`, or None if `Packet.is_corrupt` is the only evidence."""
    return _GAP_DETECTORS[demuxer](path, stream) if demuxer in _GAP_DETECTORS else None


class LastGopBuffer:
    """The last packets of a stream without packet lengths. Only decoding shows whether the final one is complete."""

    def __init__(self) -> None:
        self._payloads: list[bytes] = []
        self._keyframe_index = 0
        self._byte_count = 0

    def add_packet(self, packet: av.Packet) -> None:
        is_keyframe = packet.is_keyframe
        if is_keyframe:
            # The previous GOP is kept, because the leading frames of an open GOP refer to it.
            del self._payloads[: self._keyframe_index]
            self._keyframe_index = len(self._payloads)
            self._byte_count = 0
        self._byte_count += packet.size
        if self._byte_count > _MAX_GOP_BYTES:
            self._payloads = []
            self._keyframe_index = 0
        elif is_keyframe or self._payloads:
            self._payloads.append(bytes(packet))  # A bitstream filter empties the original packet.

    def is_partial(self, stream: av.VideoStream, options: dict[str, str]) -> bool:
        """Decode the buffered packets, and return whether the final one is incomplete."""
        if not self._payloads:
            return False
        has_no_leading_frames = len(self._payloads) - self._keyframe_index > _MAX_B_FRAMES + 1
        *earlier_packets, last_packet = map(av.Packet, self._payloads[self._keyframe_index * has_no_leading_frames :])
        context = cast(av.VideoCodecContext, av.CodecContext.create(stream.cctx.codec, "r"))
        context.extradata = stream.cctx.extradata
        context.options = {**options, "skip_loop_filter": "all"}
        context.thread_count = 1  # With more threads, a frame can be returned before it is marked as corrupt.
        context.skip_frame = "NONREF"
        for packet in earlier_packets:
            with suppress(av.FFmpegError):
                context.decode(packet)
        context.skip_frame = "DEFAULT"
        last_packet.pts = 1
        try:
            frames = context.decode(last_packet) + context.decode(None)
        except av.FFmpegError:
            return True
        return any(frame.is_corrupt for frame in frames if frame.pts == 1)
