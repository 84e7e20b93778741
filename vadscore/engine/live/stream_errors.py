"""Connection failures of a camera. Their messages contain no part of its URL."""

import errno

import av

from vadscore.errors import InputError

TLS_FAILURE = "TLS failed; if the camera's certificate is self-signed, see --any-certificate"


class UnknownFormatError(InputError):
    """The server responded, and no allowed demuxer could read the response."""


class AuthenticationError(InputError):
    """The camera rejected the user and password."""


def translate_ffmpeg_error(error: av.FFmpegError | OSError | None) -> InputError:
    """Return an error without the URL that FFmpeg's error quotes. None stands for the end of the stream."""
    if error is None or isinstance(error, EOFError) or error.errno == errno.EIO:
        return InputError("the stream ended")
    if isinstance(error, av.ArgumentError | av.InvalidDataError):
        return UnknownFormatError("the response is no RTSP, MJPEG, HLS or other video stream that can be read")
    is_denied = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
    return (AuthenticationError if is_denied else InputError)(error.strerror or type(error).__name__)
