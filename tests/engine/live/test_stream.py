import io
import time
from contextlib import closing

import pytest
from PIL import Image

from tests.engine.live.streams import build_playlist, read_stream, redirect_to
from tests.factories.videos import render_frame, write_clip
from tests.servers import RtspServer, write_looped_clip
from vadscore.engine.live import stream
from vadscore.engine.live.camera_list import parse_cameras
from vadscore.engine.live.clock import StreamClock


def encode_jpeg(frame_number):
    output = io.BytesIO()
    Image.fromarray(render_frame(frame_number)).save(output, "JPEG")
    return output.getvalue()


def test_camera_stream_motion_jpeg_uses_arrival_times(http):
    def send_frames(request):
        request.write_response(200, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        for jpeg in map(encode_jpeg, range(20)):
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            request.wfile.write(header.encode() + jpeg + b"\r\n")
            time.sleep(0.005)

    http.routes["/video"] = send_frames
    start_time = time.time()
    content = read_stream(http.get_url("/video"))
    assert (content.frame_numbers, str(content.error)) == (list(range(20)), "the stream ended")
    assert content.seconds == sorted(content.seconds) and content.seconds[-1] <= time.time() - start_time


@pytest.mark.parametrize(
    ("preamble", "boundary", "header"),
    [
        ("", "--edge\r\n", "Content-Type: image/jpeg\r\nContent-Length: {}\r\n"),
        ("", "--edge\r\n", "Content-Type: image/jpeg\r\n"),
        ("edge\r\n", "edge\r\n", "Content-Type: image/jpeg\r\nContent-Length: {}\r\n"),
        ("--edge\r\n", "--edge\r\n", "Content-Length: {}\r\n"),
        ("--edge\r\n", "--edge\r\n", "Content-Type: image/jpg\r\n"),
    ],
    ids=["late boundary", "late boundary and no length", "no dashes", "no type", "wrong type"],
)
@pytest.mark.parametrize("frame_count", [5, 30])
def test_camera_stream_invalid_multipart_framing_yields_all_frames(http, preamble, boundary, header, frame_count):
    body = preamble.encode()
    for jpeg in map(encode_jpeg, range(frame_count)):
        body += f"{header.format(len(jpeg))}\r\n".encode() + jpeg + f"\r\n{boundary}".encode()
    headers = {"Content-Type": "multipart/x-mixed-replace; boundary=edge"}
    http.routes["/video"] = lambda request: request.write_response(200, headers, body)
    content = read_stream(http.get_url("/video"))
    assert (content.frame_numbers, str(content.error)) == (list(range(frame_count)), "the stream ended")


@pytest.mark.parametrize("path", ["/a.ts", "/a.m3u8", "/moved"])
def test_camera_stream_finite_recording_plays_in_real_time(http, segment, path):
    http.routes |= {"/a.ts": segment.read_bytes(), "/a.m3u8": build_playlist("a.ts"), "/moved": redirect_to("/a.ts")}
    start_time = time.time()
    content = read_stream(http.get_url(path))
    assert content.frame_numbers == list(range(40))
    assert 0.38 < content.seconds[-1] <= time.time() - start_time


def test_camera_stream_slow_rtsp_recording_is_probed_from_few_packets(tmp_path):
    with closing(RtspServer(write_looped_clip(tmp_path / "a.mp4", 60, 5, loop_frame_count=30))) as rtsp:
        address = parse_cameras({"a": rtsp.get_url()})["a"]
        with closing(stream.CameraStream(address, 60)) as camera_stream:
            assert camera_stream.fps == 5 and len(camera_stream._buffered_packets) < 25


def test_camera_stream_reference_to_local_file_yields_no_frame(http, segment):
    http.routes |= {
        "/file.m3u8": build_playlist(f"file:{segment}"),
        "/crypto.m3u8": build_playlist(f"crypto+file:{segment}"),
        "/redirect.m3u8": build_playlist("moved.ts"),
        "/concat": f"ffconcat version 1.0\nfile 'file:{segment}'\n".encode(),
        "/moved.ts": redirect_to(f"file:{segment}"),
    }
    for path in http.routes:
        assert read_stream(http.get_url(path)).frame_numbers == []


def test_camera_stream_response_without_video_names_the_cause(http):
    http.routes["/"] = b"<html><body>Log in to your camera</body></html>"
    assert "no RTSP, MJPEG, HLS or other video stream" in str(read_stream(http.get_url("/")).error)
    assert "404" in str(read_stream(http.get_url("/other")).error)


def test_camera_stream_silent_server_times_out(http, segment):
    def send_and_hang(request):
        request.write_response(200, body=segment.read_bytes())
        request.server.closed.wait()

    http.routes["/"] = send_and_hang
    assert str(read_stream(http.get_url("/"), timeout=0.5).error) == "silent for 0.5 s"


def test_camera_stream_growing_lag_disconnects(http, tmp_path, monkeypatch):
    data = write_clip(tmp_path / "a.ts", 400, fps=240, options={"bf": "0"}).read_bytes()

    def send_slowly(request):
        request.write_response(200, body=data[: len(data) // 2])
        for offset in range(len(data) // 2, len(data), 376):
            request.wfile.write(data[offset : offset + 376])
            time.sleep(0.1)

    monkeypatch.setattr(stream, "MAX_STREAM_LAG_S", 0.1)
    http.routes["/"] = send_slowly
    assert "behind" in str(read_stream(http.get_url("/"), timeout=1.5).error)


@pytest.mark.parametrize("rate", [1 - 1e-4, 1, 1 + 1e-4])
def test_stream_clock_jitter_drift_and_jumps_stay_within_20_ms(rate):
    clock = StreamClock()
    for frame in range(100_000):  # At one frame a second, the camera's clock drifts by 10 seconds.
        timestamp = frame * rate + (5000 if 30_000 <= frame < 60_000 else 0)
        clock.update_offset(timestamp, 1e9 + frame + frame % 10 * 0.09)
        assert abs(clock.to_unix_time(timestamp) - 1e9 - frame) < 0.02
