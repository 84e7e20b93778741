import hashlib
import logging
import ssl
import subprocess
import time
from contextlib import closing
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np
import pytest

from tests.engine.live.streams import build_playlist, read_stream, redirect_to
from tests.factories.videos import write_clip
from tests.servers import HttpServer, write_certificate
from vadscore.engine.live import hls
from vadscore.engine.live.stream_errors import AuthenticationError

ALL_FRAMES = list(range(40))
VARIANT = '#EXT-X-STREAM-INF:BANDWIDTH=9000,AUDIO="a",SUBTITLES="s"\nvideo.m3u8\n'


@pytest.fixture
def certificate(tmp_path):
    return write_certificate(tmp_path)


@pytest.fixture
def https(certificate, segment):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    routes = {
        "/a.ts": segment.read_bytes(),
        "/video.m3u8": build_playlist("a.ts"),
        "/master.m3u8": f"#EXTM3U\n{VARIANT}".encode(),
    }
    with closing(HttpServer(routes, context)) as server:
        yield server


def write_aac(path):
    with av.open(str(path), "w", "adts") as output:
        stream = output.add_stream("aac", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 19200), np.float32), "fltp", "mono")
        frame.sample_rate = 48000
        output.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("path", ["/a.ts", "/video.m3u8", "/master.m3u8", "http playlist"])
def test_camera_stream_self_signed_certificate_needs_option_or_cert_file(http, https, certificate, monkeypatch, path):
    http.routes["/video.m3u8"] = build_playlist(https.get_url("/a.ts"))
    url = https.get_url(path) if path.startswith("/") else http.get_url("/video.m3u8")
    content = read_stream(url)
    assert not content.frame_numbers and not https.requests and "--any-certificate" in str(content.error)
    assert read_stream(url, any_certificate=True).frame_numbers == ALL_FRAMES
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    assert read_stream(url).frame_numbers == ALL_FRAMES


@pytest.mark.parametrize(
    "tag",
    [
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="en",DEFAULT=YES,URI="audio.m3u8"',
        '#EXT-X-MEDIA:GROUP-ID="s",NAME="en",TYPE=SUBTITLES,URI="text.m3u8"',
        '#EXT-X-STREAM-INF:BANDWIDTH=100,CODECS="mp4a.40.2"\naudio.m3u8',
    ],
    ids=["AAC rendition", "WebVTT rendition", "audio-only variant"],
)
def test_camera_stream_playlist_with_audio_or_subtitles_yields_all_frames(http, segment, tmp_path, tag):
    http.routes |= {
        "/master.m3u8": f"#EXTM3U\n{tag}\n{VARIANT}".replace("\n", "\r\n").encode(),
        "/video.m3u8": build_playlist("a.ts"),
        "/a.ts": segment.read_bytes(),
        "/audio.m3u8": build_playlist("a.aac"),
        "/a.aac": write_aac(tmp_path / "a.aac").read_bytes(),
        "/text.m3u8": build_playlist("a.vtt"),
        "/a.vtt": b"WEBVTT\n\n00:00.000 --> 00:00.400\nGate\n",
    }
    assert read_stream(http.get_url("/master.m3u8")).frame_numbers == ALL_FRAMES


def test_camera_stream_redirected_playlist_resolves_uris_and_keeps_cookies(http, segment):
    http.routes |= {
        "/live": lambda request: request.write_response(302, {"Location": "/b/a.m3u8", "Set-Cookie": "session=1"}),
        "/b/a.m3u8": build_playlist("a.ts"),
        "/b/a.ts": redirect_to("/c.ts"),
        "/c.ts": segment.read_bytes(),
    }
    assert read_stream(http.get_url("/live")).frame_numbers == ALL_FRAMES
    assert http.requests[-1][1]["Cookie"] == "session=1"


def test_camera_stream_encrypted_segment_is_decrypted(http, segment):
    key = bytes(range(16))
    command = ["openssl", "enc", "-aes-128-cbc", "-K", key.hex(), "-iv", "07" * 16, "-in", segment]
    http.routes |= {
        "/a.m3u8": build_playlist("a.ts", f'#EXT-X-KEY:METHOD=AES-128,URI="a.key",IV=0x{"07" * 16}\n'),
        "/a.key": key,
        "/a.ts": subprocess.run(command, check=True, capture_output=True).stdout,
    }
    assert read_stream(http.get_url("/a.m3u8")).frame_numbers == ALL_FRAMES


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_camera_stream_fragmented_mp4_with_byte_ranges_yields_all_frames(http, segment, tmp_path, supports_ranges):
    options = {"hls_segment_type": "fmp4", "hls_flags": "single_file", "hls_playlist_type": "vod"}
    with av.open(str(segment)) as source, av.open(str(tmp_path / "a.m3u8"), "w", "hls", options) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    data = (tmp_path / "a.m4s").read_bytes()

    def send_range(request):
        start, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        request.write_response(206, body=data[start : last + 1])

    http.routes |= {"/a.m3u8": (tmp_path / "a.m3u8").read_bytes(), "/a.m4s": send_range if supports_ranges else data}
    assert b"BYTERANGE" in http.routes["/a.m3u8"]
    assert read_stream(http.get_url("/a.m3u8")).frame_numbers == ALL_FRAMES


def is_authorized(request, scheme):
    header = request.headers.get("Authorization", "")
    if scheme == "Basic" or not header.startswith("Digest "):
        return header == f"{scheme} bWU6czNjcjN0"

    def hash_fields(*fields):
        return hashlib.md5(":".join(fields).encode()).hexdigest()

    expected = hash_fields(hash_fields("me", "camera", "s3cr3t"), "1", hash_fields("GET", request.path))
    return parse_keqv_list(parse_http_list(header.removeprefix("Digest ")))["response"] == expected


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_camera_stream_protected_playlist_authenticates_without_logging_secrets(http, segment, caplog, scheme):
    def protect(body):
        challenge = {"WWW-Authenticate": f'{scheme} realm="camera", nonce="1"'}
        return lambda request: request.write_response(
            *((200, {}, body) if is_authorized(request, scheme) else (401, challenge))
        )

    caplog.set_level(logging.DEBUG)
    http.routes |= {"/a.m3u8": protect(build_playlist("a.ts")), "/a.ts": protect(segment.read_bytes())}
    assert read_stream(http.get_url("/a.m3u8?token=s3cr3t", "me:s3cr3t@")).frame_numbers == ALL_FRAMES
    assert all(headers.get("Authorization", scheme).startswith(scheme) for _, headers in http.requests)
    assert "s3cr3t" not in caplog.text
    http.routes["/a.m3u8"] = build_playlist("a.ts")
    assert isinstance(read_stream(http.get_url("/a.m3u8", "me:wrong@")).error, AuthenticationError)


def test_camera_stream_segment_on_another_host_gets_no_credentials(http):
    http.routes["/a.m3u8"] = build_playlist(http.get_url("/a.ts").replace("127.0.0.1", "localhost"))
    http.routes["/a.ts"] = lambda request: request.write_response(401, {"WWW-Authenticate": "Basic"})
    assert "401" in str(read_stream(http.get_url("/a.m3u8", "me:s3cr3t@")).error)
    assert not any("Authorization" in headers for _, headers in http.requests)


def test_camera_stream_live_playlist_starts_at_resume_time(http, tmp_path):
    def send_segment(request):
        del http.routes["/a.m3u8"]
        request.write_response(200, body=data)

    data = write_clip(tmp_path / "a.ts", 60, fps=10, options={"bf": "0"}).read_bytes()
    http.routes |= {"/a.m3u8": build_playlist("a.ts", is_live=True), "/a.ts": send_segment}
    content = read_stream(http.get_url("/a.m3u8"), resume_time=time.time())
    assert content.frame_numbers[0] > 0 and content.frame_numbers == list(range(content.frame_numbers[0], 60))
    assert "404" in str(content.error)


def test_camera_stream_oversized_or_stalled_segment_names_the_cause(http, segment, monkeypatch):
    monkeypatch.setattr(hls, "MAX_RESOURCE_BYTES", 1000)
    http.routes |= {"/a.m3u8": build_playlist("a.ts"), "/a.ts": segment.read_bytes()}
    assert "exceeds the limit" in str(read_stream(http.get_url("/a.m3u8")).error)
    http.routes["/a.ts"] = lambda request: request.server.closed.wait()
    assert str(read_stream(http.get_url("/a.m3u8"), timeout=0.5).error) == "silent for 0.5 s"
