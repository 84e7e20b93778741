"""Reading a camera's stream to its end."""

from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.factories.videos import read_frame_number
from vadscore import InputError
from vadscore.engine.live.camera_list import parse_cameras
from vadscore.engine.live.stream import CameraStream


@dataclass(frozen=True)
class StreamContent:
    frame_numbers: list[int]
    seconds: list[float]
    error: InputError


def read_stream(url, timeout=60, **options):
    address = parse_cameras({"a": url})["a"]
    frames = []
    with pytest.raises(InputError) as error_info, closing(CameraStream(address, timeout, **options)) as stream:
        frames.extend(stream.frames())
    frame_numbers = [read_frame_number(frame.rgb()) for frame in frames]
    return StreamContent(frame_numbers, [frame.seconds for frame in frames], error_info.value)


def build_playlist(uri, tags="", is_live=False):
    """Return an HLS playlist of one segment."""
    end_tag = "" if is_live else "#EXT-X-ENDLIST\n"
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{tags}#EXTINF:0.4,\n{uri}\n{end_tag}".encode()


def redirect_to(location):
    return lambda request: request.write_response(302, {"Location": location})
