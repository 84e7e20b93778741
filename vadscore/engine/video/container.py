"""Demuxes a video file. Both decoders read through this module, so a file cannot make either open another source."""

import os
import stat
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import cast

import av
from av.format import Flags
from av.stream import Disposition

from vadscore.engine.video.corruption import LastGopBuffer, create_gap_detector
from vadscore.engine.video.discontinuities import TimedPacket, remove_discontinuities
from vadscore.engine.video.file_structure import (
    FRAMING_BYTES,
    ends_with_complete_pes,
    find_hxvs_index,
    is_truncated,
    lacks_header,
)
from vadscore.engine.video.media_segments import (
    MEDIA_SEGMENT_SUFFIX,
    SegmentReader,
    is_init_segment,
    read_init_segment,
)
from vadscore.engine.video.metadata import estimate_frame_rate, read_creation_time, read_pixel_aspect
from vadscore.engine.video.source import UnfinishedError
from vadscore.errors import InputError, InputNotFoundError

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".ivf"}
    | {".m2ts", ".m2v", ".m4s", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"}
    | {".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
"""The lowercase suffixes that a directory search matches. An explicitly named file is read whatever its suffix."""

MAX_PIXELS = 8192 * 4608
"""The largest frame: 8K, in either orientation."""

DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS + 2**20)}  # FFmpeg includes its padding in the count.

# Self-contained formats only. HLS, DASH, concat, SDP and image patterns reference other sources.
_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,rm,dv,wtv,dhav,hxvs,ifv,gif,ivf,yuv4mpegpipe,"
    "h263,h264,hevc,vvc,av1,obu,m4v,mpegvideo,vc1,mjpeg,mpjpeg,jpeg_pipe"
)
_SANDBOX_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file", "enable_drefs": "0"}
_STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_NO_TIMESTAMPS = cast(int, Flags.no_timestamps.value)
_DISCONTINUOUS_TIMESTAMPS = cast(int, Flags.ts_discont.value)
_LOOKAHEAD_PACKETS = 256
_LOOKAHEAD_BYTES = 32 << 20

# A source is opened before its demuxer is known, so it receives the sandbox options of every demuxer.
warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning, module=r"vadscore\.")


class Container:
    """An open file and its main video stream.

    Args:
        path: The file.
        headers_only: Open an H.264 MP4 without decoding a frame. Its pixel format then remains unknown.

    Raises:
        InputError: The file is unreadable or has no usable video stream. `UnfinishedError` if it may still get one.
    """

    def __init__(self, path: Path, headers_only: bool = False) -> None:
        self.path = path
        self._resources = ExitStack()
        try:
            self._input = self._open_input(headers_only and path.suffix.lower() == ".mp4")
            self.stream = _select_main_stream(path, self._input)
        except InputError:
            self.close()
            if os.path.isfile(path) and lacks_header(path):  # noqa: PTH113 (opening a pipe would block)
                raise UnfinishedError(
                    f"{path}: the header or index was never written: the file is still being recorded, or was cut short"
                ) from None
            raise
        self.demuxer = self._input.format.name.split(",")[0]
        flags = self._input.format.flags
        self.has_timestamps = not flags & _NO_TIMESTAMPS and self.demuxer != "jpeg_pipe"
        self.allows_discontinuities = bool(flags & _DISCONTINUOUS_TIMESTAMPS)
        self.has_silent_packet_loss = self.demuxer not in ("mov", "avi", "matroska", "flv", "mpegts")
        """Whether a corrupt frame may be the only evidence of lost packets."""
        self.early_end_reason: str | None = None
        """Why `iter_packets` ended before the end of the stream, if it did."""
        self._initial_size = self._input.size or 0
        self.truncated = is_truncated(path, self.demuxer)
        """For a format without length fields, this is final only once `iter_packets` has ended."""

        self._remaining_packets = remove_discontinuities(self._demux_packets())
        self.lookahead: deque[TimedPacket] = deque()
        """The first packets, until `iter_packets` yields them."""
        byte_count = 0
        for timed_packet in self._remaining_packets:
            self.lookahead.append(timed_packet)
            byte_count += timed_packet.packet.size
            if len(self.lookahead) == _LOOKAHEAD_PACKETS or byte_count > _LOOKAHEAD_BYTES:
                break
        times = [time for _, time, _, _ in self.lookahead if time is not None]
        self.fps = estimate_frame_rate(self.stream, self.demuxer, times if self.has_timestamps else None)
        self.created = read_creation_time(self.stream, self.demuxer, min(times, default=None))
        self._initial_width = self.stream.cctx.width
        self._initial_height = self.stream.cctx.height
        self._pixel_aspect = read_pixel_aspect(self.stream)
        duration_s = (self._input.duration or 0) / av.time_base if self.has_timestamps else 0
        self.expected_frames = self.stream.frames or max(0, round(duration_s * self.fps)) or None
        if path.suffix.lower() == MEDIA_SEGMENT_SUFFIX:
            # The header's creation time and the duration count from the start of the whole recording.
            self.expected_frames = len(self.stream.index_entries) or None
            self.created = self.created and self.created + timedelta(seconds=min(times, default=0))

    def iter_packets(self) -> Iterator[TimedPacket]:
        while self.lookahead:
            yield self.lookahead.popleft()
        yield from self._remaining_packets

    def seek(self, time: float) -> None:
        """Continue from a keyframe near `time`, in seconds on the file's clock."""
        self._input.seek(int(time / float(self.stream.time_base)), stream=self.stream)
        self.lookahead.clear()
        self._remaining_packets = remove_discontinuities(self._demux_packets())

    def get_pixel_aspect(self, frame: av.VideoFrame) -> float:
        """Return the pixel aspect ratio of `frame`. The stream's ratio applies only until the frame size changes."""
        if self._pixel_aspect == 1.0 or (frame.width == self._initial_width and frame.height == self._initial_height):
            return self._pixel_aspect
        return 1.0

    def close(self) -> None:
        self._resources.close()

    def _open_input(self, headers_only: bool) -> av.container.InputContainer:
        if headers_only:
            container = _open_container(self.path, DECODER_OPTIONS | {"skip_frame": "all"}, self._resources)
            if container.format.name.startswith("mov") and all(
                map(_has_complete_header, list_video_streams(container))
            ):
                return container
            self._resources.close()
        return _open_container(self.path, DECODER_OPTIONS, self._resources)

    def _demux_packets(self) -> Iterator[TimedPacket]:
        # This loop runs once per frame with the GIL held, so it reads each property once and avoids calls.
        tick_s = float(self.stream.time_base or 0)
        stream_index = self.stream.index
        file_size = self._input.size or 0
        has_timestamps = self.has_timestamps
        gap_detector = create_gap_detector(self.demuxer, self.path, self.stream)
        last_gop = LastGopBuffer() if self._needs_last_packet_check() else None
        new_tuple = tuple.__new__
        after_gap = False
        is_partial = False
        deferred_packet = None
        try:
            for packet in self._input.demux():
                size = packet.size
                if not size and packet.pts is None and packet.dts is None and packet.pos is None:
                    break  # PyAV's end-of-stream marker
                is_video = packet.stream_index == stream_index
                is_corrupt = packet.is_corrupt
                if gap_detector.has_gap_before(packet, is_video) if gap_detector else is_corrupt:
                    after_gap = True
                if not (is_video and size):
                    continue
                if is_corrupt and packet.pos is not None and packet.pos + size + FRAMING_BYTES >= file_size:
                    is_partial = True
                    break
                if gap_detector and self.demuxer == "avi":
                    timestamp = None if packet.dts is None else packet.dts + gap_detector.missed_packet_count
                elif (timestamp := packet.pts) is None:
                    timestamp = packet.dts
                time = timestamp * tick_s if has_timestamps and timestamp is not None else None
                timed_packet = new_tuple(TimedPacket, (packet, time, after_gap, 0.0))
                after_gap = False
                if last_gop is not None:
                    if deferred_packet is not None:
                        yield deferred_packet
                        deferred_packet = None
                    last_gop.add_packet(packet)
                    # A partial packet looks complete here, so one that may be the last is held until it is checked.
                    if packet.pos is None or file_size - packet.pos < 2 * size + 4 * FRAMING_BYTES:
                        deferred_packet = timed_packet
                        continue
                yield timed_packet
            if self._input.size != self._initial_size:
                self.truncated = is_truncated(self.path, self.demuxer)
            if self.truncated or is_partial or (last_gop and last_gop.is_partial(self.stream, DECODER_OPTIONS)):
                self.truncated = True
                self.early_end_reason = "the file is cut short"
        except (av.FFmpegError, OSError) as error:
            self.early_end_reason = f"reading failed ({error.strerror})"
        if deferred_packet is not None and not self.early_end_reason:
            yield deferred_packet

    def _needs_last_packet_check(self) -> bool:
        """Return whether only decoding the last GOP a second time can show that the last packet is complete."""
        if self.demuxer == "mpegts":
            return not ends_with_complete_pes(self.path, self.stream.id)
        return not self.has_timestamps or self.demuxer == "mpeg"


def list_video_streams(container: av.container.Container) -> list[av.VideoStream]:
    """List the video streams, excluding cover art and thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _STILL_IMAGE_DISPOSITIONS]


def _has_complete_header(stream: av.VideoStream) -> bool:
    # If the header lacks the pixel aspect ratio, only a decoded frame can supply it.
    context = stream.cctx
    return bool(context is not None and context.name == "h264" and context.width and stream.sample_aspect_ratio)


def _open_container(path: Path, decoder_options: dict[str, str], resources: ExitStack) -> av.container.InputContainer:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: is not a regular file")
        if not status.st_size:
            raise UnfinishedError(f"{path}: is empty")
        if is_init_segment(path):
            raise InputError(f"{path}: is an initialization segment without frames; score its .m4s files or directory")
        source: str | SegmentReader = f"file:{path}"  # The scheme keeps 12:30.mp4 from being parsed as a URL.
        demuxer = None
        options = _SANDBOX_OPTIONS
        if path.suffix.lower() == MEDIA_SEGMENT_SUFFIX and (header := read_init_segment(path)):
            source = resources.enter_context(SegmentReader(header, path))
            demuxer = "mp4"
        elif end_offset := find_hxvs_index(path):
            # FFmpeg's demuxer fails when it reaches the index, so it is given only the bytes before it.
            source = f"subfile:{source}"
            demuxer = "hxvs"
            options = options | {
                "format_whitelist": "hxvs",
                "protocol_whitelist": "subfile,file",
                "end": str(end_offset),
            }
        return resources.enter_context(av.open(source, "r", demuxer, decoder_options, options))
    except FileNotFoundError as error:
        raise InputNotFoundError(f"{path}: cannot be read ({error.strerror})") from None
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, OSError):
            cause = f"cannot be read ({error.strerror})"
        elif path.suffix.lower() == MEDIA_SEGMENT_SUFFIX:
            cause = "is a damaged media segment, or its initialization segment (init.mp4) is not in its directory"
        elif isinstance(error, av.ArgumentError):
            cause = "is not a video file that holds its own frames (playlists, images and sound are not read)"
        else:
            cause = f"is not a video file, or its header is damaged ({error.strerror})"
        raise InputError(f"{path}: {cause}") from None


def _select_main_stream(path: Path, container: av.container.InputContainer) -> av.VideoStream:
    """Select the default video stream, or else the one with the largest frames."""
    streams = list_video_streams(container)
    if not streams:
        raise InputError(f"{path}: has no video stream")
    decodable_streams = [stream for stream in streams if stream.cctx is not None]
    if not decodable_streams:
        raise InputError(f"{path}: the video codec is unknown to FFmpeg")
    main_stream = max(
        decodable_streams,
        key=lambda stream: (Disposition.default in stream.disposition, stream.cctx.width * stream.cctx.height),
    )
    width = main_stream.cctx.width
    height = main_stream.cctx.height
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: the frame size {width}×{height} is above the limit of {MAX_PIXELS:,} pixels (8K)")
    return main_stream
