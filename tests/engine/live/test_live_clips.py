"""The clips of live alerts: the packet ring, remuxing, the quota, and `watch` with them."""

import io
import os
import time
from contextlib import closing
from datetime import UTC, datetime

import av
import pytest

from tests.engine.live.helpers import FPS, run_watch
from tests.factories.videos import read_frame_number, write_clip
from tests.servers import RtspServer, wait_until
from vadscore import Scorer
from vadscore.engine.live import clip_recorder, packet_ring
from vadscore.engine.live.clip_recorder import LiveClipRecorder
from vadscore.engine.live.packet_ring import PacketRing, RingPacket, StreamTemplate, read_clip_start_time, remux_packets
from vadscore.engine.video.frames import PyAVFrame
from vadscore.events.event import Event
from vadscore.store.live_clips import find_live_clip, get_live_clip_path, remove_live_clips


def read_packets(path, start_time=0.0):
    """Return a file's packets as one connection, which is closed by then."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        template = StreamTemplate(stream)
        packets = [packet for packet in container.demux(stream) if packet.size]
        times = [float((packet.pts - packets[0].pts) * stream.time_base) for packet in packets]
        return [
            RingPacket(bytes(packet), packet.is_keyframe, time_s, start_time + time_s, template)
            for packet, time_s in zip(packets, times, strict=True)
        ]


def decode_frames(content):
    with av.open(io.BytesIO(content)) as container:
        return [PyAVFrame(frame, frame.time) for frame in container.decode(video=0)]


def decode_numbers(content):
    return [read_frame_number(frame.rgb()) for frame in decode_frames(content)]


def make_event(number, start_time):
    return Event("gate", 0, 1, 0.0, 1.0, 0.5, 0, 1.0, datetime.fromtimestamp(start_time, UTC), id=f"{number:020x}")


@pytest.fixture(scope="module")
def minute(tmp_path_factory):
    """Sixty seconds at 4 frames a second, with a keyframe every 2 s."""
    options = {"g": "8", "bf": "0", "sc_threshold": "0"}
    return write_clip(tmp_path_factory.mktemp("ring") / "a.ts", 240, fps=4, options=options)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.ts", {"options": {"bf": "3", "b_strategy": "0"}}),
        ("a.mp4", {"options": {"bf": "3", "b_strategy": "0"}}),
        ("a.ts", {"codec": "libx265", "options": {"x265-params": "log-level=none"}}),
        ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {}}),
    ],
)
def test_remux_packets_keeps_pixels_and_timing(tmp_path, name, settings):
    path = write_clip(tmp_path / name, 20, **settings)
    expected = decode_frames(path.read_bytes())
    actual = decode_frames(remux_packets(read_packets(path)))
    assert [frame.rgb().tobytes() for frame in actual] == [frame.rgb().tobytes() for frame in expected]
    assert [frame.seconds for frame in actual] == pytest.approx([index / 30 for index in range(20)], abs=1e-3)


def test_remux_packets_with_rotation_displays_frames_clockwise(minute):
    packets = read_packets(minute)[:2]
    plain, rotated = (decode_frames(remux_packets(packets, rotation))[0].rgb() for rotation in (0, 90))
    assert (rotated == plain[::-1].swapaxes(0, 1)).all()


def test_recorder_clip_spans_ten_seconds_around_the_alert(minute, tmp_path):
    recorder = LiveClipRecorder(tmp_path, 1e6)
    ring = recorder.add_camera("gate")
    start_time = float(round(time.time()))
    event = make_event(1, start_time + 31)
    for index, packet in enumerate(read_packets(minute, start_time)):
        ring.append(packet)
        if index == 4 * 38:
            recorder.request_clip(event)
    recorder.start()
    recorder.close()
    # From the keyframe before second 21, to ten seconds after the alerting unit's end at second 32.
    assert decode_numbers(find_live_clip(tmp_path, event.id).read_bytes()) == list(range(4 * 20, 4 * 42 + 1))
    assert read_clip_start_time(find_live_clip(tmp_path, event.id)) == start_time + 20


def test_ring_is_bounded_by_time_and_by_bytes(minute, monkeypatch):
    def fill_ring():
        ring = PacketRing(10)
        for packet in read_packets(minute):
            ring.append(packet)
        ring.hold(0)
        return ring.take_packets(0, 60, 60)

    assert fill_ring()[0].capture_time == 48
    monkeypatch.setattr(
        packet_ring, "MAX_RING_BYTES", max_bytes := sum(len(packet.data) for packet in fill_ring()) // 2
    )
    packets = fill_ring()
    assert packets[0].is_keyframe and sum(len(packet.data) for packet in packets) <= max_bytes


@pytest.mark.parametrize(("event_time", "expected"), [(3, (0, 4.75)), (10, (8, 14.75))])
def test_take_packets_across_reconnection_keeps_the_connection_of_the_event(minute, event_time, expected):
    ring = PacketRing(100)
    ring.hold(0)
    for packet in read_packets(minute)[:20] + read_packets(minute, 6)[3:36]:
        ring.append(packet)
    packets = ring.take_packets(0, 20, event_time)
    assert (packets[0].capture_time, packets[-1].capture_time) == expected


def test_recorder_over_quota_removes_oldest_clips_and_no_other_file(minute, tmp_path):
    (tmp_path / "clips").mkdir()
    old_paths = [
        tmp_path / "clips" / "mine.mp4",
        *(get_live_clip_path(tmp_path, f"{number:020x}") for number in (1, 2)),
    ]
    for age, path in enumerate(old_paths):
        path.write_bytes(bytes(500_000))
        os.utime(path, (age, age))
    recorder = LiveClipRecorder(tmp_path, 1e6)
    ring = recorder.add_camera("gate")
    for packet in read_packets(minute)[:20]:
        ring.append(packet)
    recorder.request_clip(event := make_event(3, 2))
    recorder.start()
    recorder.close()
    assert [path.exists() for path in old_paths] == [True, False, True] and find_live_clip(tmp_path, event.id)
    assert find_live_clip(tmp_path, "mine") is None


def test_watch_with_clip_quota_writes_clip_of_consecutive_frames(tiny_siglip, run, tmp_path, monkeypatch):
    monkeypatch.setattr(clip_recorder, "MARGIN_S", 0.5)
    path = write_clip(tmp_path / "a.mp4", 250, fps=FPS, options={"bf": "2", "b_strategy": "0", "g": "30"})
    alerts = []
    with (
        closing(RtspServer(path)) as server,
        run_watch(
            Scorer(tiny_siglip), {"a": server.get_url()}, run, threshold=0, clip_quota=10, on_alert=alerts.append
        ),
    ):
        wait_until(lambda: alerts and find_live_clip(run, alerts[0].event.id))
    numbers = decode_numbers(find_live_clip(run, alerts[0].event.id).read_bytes())
    assert len(numbers) >= 0.5 * FPS and numbers[:50] == list(range(numbers[0], numbers[0] + 50))
    remove_live_clips(run, time.time())
    assert find_live_clip(run, alerts[0].event.id) is None
