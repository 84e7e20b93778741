import os
import socket
import wave
from contextlib import closing

import av
import psutil
import pytest
from PIL import Image

from tests.factories.videos import list_packet_ranges, overwrite_bytes, render_frame, write_clip, write_with_cover
from vadscore.engine.video.decoders import open_video
from vadscore.errors import InputError, VadscoreError


def get_open_error(path):
    descriptor_count = psutil.Process().num_fds()
    with pytest.raises(InputError) as error_info:
        open_video(path)
    assert str(error_info.value).startswith(f"{path}: ") and psutil.Process().num_fds() <= descriptor_count
    return str(error_info.value)


def test_open_video_non_video_names_the_cause(tmp_path):
    assert "No such file" in get_open_error(tmp_path / "missing.mp4")
    assert "not a regular file" in get_open_error(tmp_path)
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "not a regular file" in get_open_error(tmp_path / "pipe.mp4")
    (tmp_path / "empty.mp4").touch()
    assert "is empty" in get_open_error(tmp_path / "empty.mp4")
    for name in ("notes.mp4", "notes.txt", "notes.ts", "notes.mkv"):
        (tmp_path / name).write_text("FFmpeg can render text as video.\n" * 200)
        assert "not a video file" in get_open_error(tmp_path / name)
    with wave.open(str(tmp_path / "sound.avi"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    assert "not a video file" in get_open_error(tmp_path / "sound.avi")
    assert "no video stream" in get_open_error(write_with_cover(tmp_path / "song.mp4", frames=0))


def test_open_video_without_decodable_frame_raises(tmp_path):
    path = write_clip(tmp_path / "a.mp4")
    for start, length in list_packet_ranges(path):
        overwrite_bytes(path, start, bytes(length))
    assert "no frame can be decoded" in get_open_error(path)


def test_open_video_unknown_codec_raises(tmp_path):
    path = write_clip(tmp_path / "a.avi", codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQQQ"))
    assert "codec is unknown" in get_open_error(path)


def test_open_video_unknown_decoder_lists_choices(tmp_path):
    with pytest.raises(VadscoreError, match="auto, pyav, nvdec"):
        open_video(tmp_path, "opencv")


def test_open_video_oversized_header_raises(tmp_path):
    path = tmp_path / "a.y4m"
    path.write_bytes(b"YUV4MPEG2 W12000 H9000 F30:1 C420\nFRAME\n" + bytes(1000))
    assert "12000×9000" in get_open_error(path)


def test_open_video_oversized_bitstream_raises(tmp_path):
    path = write_clip(tmp_path / "a.mjpeg", 3, codec="mjpeg", pix_fmt="yuvj420p")
    size = (48).to_bytes(2) + (64).to_bytes(2)
    path.write_bytes(path.read_bytes().replace(b"\x08" + size, b"\x08" + (15000).to_bytes(2) * 2))
    assert "pixels (8K)" in get_open_error(path)


def format_hls_playlist(target):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"


@pytest.mark.parametrize(
    ("name", "text"), [("a.m3u8", format_hls_playlist("other.ts")), ("a.mp4", "ffconcat version 1.0\nfile other.ts\n")]
)
def test_open_video_playlist_opens_no_other_file(name, text, tmp_path):
    write_clip(tmp_path / "other.ts")
    (tmp_path / name).write_text(text)
    with av.open(tmp_path / name) as unrestricted:
        assert len(list(unrestricted.decode(video=0))) == 40
    assert "playlists" in get_open_error(tmp_path / name)


def test_open_video_percent_in_name_is_no_image_pattern(tmp_path):
    for name in ("1.png", "2.png", "%d.png"):
        Image.fromarray(render_frame(0)).save(tmp_path / name)
    with av.open(tmp_path / "%d.png", format="image2", container_options={"pattern_type": "sequence"}) as unrestricted:
        assert len(list(unrestricted.decode(video=0))) == 2
    assert "images" in get_open_error(tmp_path / "%d.png")


@pytest.mark.parametrize("name", ["a.m3u8", "a.ffconcat", "a.sdp", "a.mpd"])
@pytest.mark.parametrize("extra_suffix", ["", ".mp4"])
def test_open_video_playlist_opens_no_connection(name, extra_suffix, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        url = f"http://127.0.0.1:{port}/a.ts"
        texts = {
            "a.m3u8": format_hls_playlist(url),
            "a.ffconcat": f"ffconcat version 1.0\nfile {url}\n",
            "a.sdp": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
            "a.mpd": f'<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><BaseURL>{url}</BaseURL></MPD>',
        }
        path = tmp_path / (name + extra_suffix)
        path.write_text(texts[name])
        assert "not a video file" in get_open_error(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_open_video_reference_movie_opens_no_other_file(tmp_path):
    data = write_clip(tmp_path / "other.mov").read_bytes()
    # A Macintosh alias record: one level up and one down, then the path as a tagged field.
    target = b"/x/other.mov"
    alias = bytes(10) + bytes(28) + bytes(12) + bytes(64) + bytes(16) + b"\0\x01\0\x01" + bytes(16)
    alias += b"\0\x02" + len(target).to_bytes(2) + target + b"\xff\xff\0\0"
    entry = (12 + len(alias)).to_bytes(4) + b"alis" + bytes(4) + alias
    start = data.index(b"dref") + 12
    movie = bytearray(data[:start] + entry + data[start + 12 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        offset = movie.rindex(box, 0, start) - 4
        movie[offset : offset + 4] = (int.from_bytes(movie[offset : offset + 4]) + len(entry) - 12).to_bytes(4)
    path = tmp_path / "a.mov"
    path.write_bytes(movie[movie.rindex(b"moov") - 4 :])
    with av.open(path, container_options={"enable_drefs": "1"}) as unrestricted:
        assert len(list(unrestricted.decode(video=0))) == 40
    assert "no frame can be decoded" in get_open_error(path)


def test_close_before_end_releases_file(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 300)
    with closing(open_video(path)) as video_source:
        frames = video_source.frames()
        next(frames)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    assert list(frames) == []
