"""One network connection to a camera, from its URL to video packets."""

import errno
import ssl
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import NamedTuple

import av
from av.container import InputContainer

from vadscore.engine.live.hls import HlsLoader
from vadscore.engine.live.stream_errors import TLS_FAILURE, UnknownFormatError, translate_ffmpeg_error
from vadscore.engine.video.container import DECODER_OPTIONS
from vadscore.errors import InputError
from vadscore.network.addresses import Address

# Redirects and playlists let a server choose what FFmpeg opens next. The whitelists exclude files, pipes and UDP.
_RTSP_OPTIONS = {"protocol_whitelist": "tcp,tls", "format_whitelist": "rtsp,mpegts", "rtsp_transport": "tcp"}
_HTTP_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls",
    # HLS is excluded, so that a playlist fails at once and is reopened through HlsLoader.
    "format_whitelist": "mpegts,mpeg,mov,matroska,flv,asf,avi,ogg,dhav,h264,hevc,m4v,mjpeg,mpjpeg",
}
_HLS_OPTIONS = {
    "protocol_whitelist": "none",
    "format_whitelist": "hls,mpegts,mov,aac,ac3,eac3,mp3",  # A playlist may list an audio-only variant.
    # Both features require FFmpeg's own HTTP protocol in place of HlsLoader.
    "http_persistent": "0",
    "http_multiple": "0",
}
_COMMON_OPTIONS = {"allowed_media_types": "video", "analyzeduration": "500000", "fpsprobesize": "0"}
_JPEG_START_MARKER = b"\xff\xd8"


class ReceivedPacket(NamedTuple):
    packet: av.Packet
    arrival_time: float


class CameraConnection:
    """The largest video stream at `address`, read by `demuxer` or else by the demuxer that FFmpeg detects."""

    def __init__(self, address: Address, timeout: float, any_certificate: bool, demuxer: str | None = None) -> None:
        self._timeout = timeout
        self._hls_loader = HlsLoader(address, timeout, any_certificate) if demuxer == "hls" else None
        with ExitStack() as resources:
            if self._hls_loader:
                resources.callback(self._hls_loader.close)
            self.container = resources.enter_context(self._open_container(address, any_certificate, demuxer))
            video_streams = [stream for stream in self.container.streams.video if stream.cctx is not None]
            if not video_streams:
                raise InputError("the stream has no video in a codec that FFmpeg can decode")
            self.video_stream = max(video_streams, key=lambda stream: stream.cctx.width * stream.cctx.height)
            packets = resources.enter_context(closing(self._demux_packets()))
            # Some demuxers reject a stream only at its first packet.
            first = next(packets)
            if demuxer == "mjpeg" and _JPEG_START_MARKER not in bytes(first.packet):
                raise UnknownFormatError("the response contains no JPEG image")
            self.packets = chain([first], packets)
            """The iteration ends only by raising `InputError`."""
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _open_container(self, address: Address, any_certificate: bool, demuxer: str | None) -> InputContainer:
        self._read_started = time.monotonic()
        loader = self._hls_loader
        options = _HLS_OPTIONS if loader else _RTSP_OPTIONS if address.scheme.startswith("rtsp") else _HTTP_OPTIONS
        ca_file = ssl.get_default_verify_paths().cafile
        tls_options = {"tls_verify": str(int(not any_certificate))} | ({"ca_file": ca_file} if ca_file else {})
        try:
            return av.open(
                loader.url if loader else address.reveal_url(),
                "r",
                demuxer,
                DECODER_OPTIONS,
                options | _COMMON_OPTIONS | tls_options,
                timeout=self._timeout,
                io_open=loader.open_url if loader else None,
            )
        except (av.FFmpegError, OSError) as error:
            if error.errno == errno.EIO and address.scheme in ("https", "rtsps") and not (any_certificate or loader):
                raise InputError(TLS_FAILURE) from None
            raise self._translate_error(error) from None

    def _demux_packets(self) -> Generator[ReceivedPacket, None, None]:
        self._read_started = time.monotonic()
        try:
            # All streams are demuxed, or a camera that sends only audio would block a single call forever.
            for packet in self.container.demux():
                if packet.size and packet.stream_index == self.video_stream.index:
                    yield ReceivedPacket(packet, time.time())
                    self._read_started = time.monotonic()
                elif time.monotonic() - self._read_started > self._timeout:
                    raise InputError(f"no video packet for {self._timeout:g} s")
        except (av.FFmpegError, OSError) as error:
            raise self._translate_error(error) from None
        raise self._translate_error(None)

    def _translate_error(self, error: av.FFmpegError | OSError | None) -> InputError:
        if self._hls_loader and self._hls_loader.last_error:
            return self._hls_loader.last_error
        # FFmpeg reports some timeouts as the end of the stream.
        if isinstance(error, av.ExitError) or time.monotonic() - self._read_started >= self._timeout:
            return InputError(f"silent for {self._timeout:g} s")
        return translate_ffmpeg_error(error)


def open_connection(address: Address, timeout: float, any_certificate: bool) -> CameraConnection:
    """Connect to a camera, and try further demuxers if FFmpeg cannot read an HTTP response.

    Raises:
        InputError: The camera is unreachable, silent for `timeout` seconds, or sends no readable video.
    """
    try:
        return CameraConnection(address, timeout, any_certificate)
    except UnknownFormatError as error:
        if address.scheme.startswith("rtsp"):
            raise
        with suppress(UnknownFormatError):
            return CameraConnection(address, timeout, any_certificate, "hls")
        # Many cameras send invalid multipart framing. The raw MJPEG demuxer finds the images without it.
        try:
            return CameraConnection(address, timeout, any_certificate, "mjpeg")
        except InputError:
            raise error from None
