from contextlib import closing

import av
import numpy as np
import pytest

from tests.engine.video.cases import B_FRAMES
from tests.factories.videos import list_packet_ranges, overwrite_bytes, read_frame_number, truncate_file, write_clip
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.file_structure import ends_with_complete_pes
from vadscore.errors import InputError

FRAME_COUNT = 120
FORMATS = {
    "mp4": ("a.mp4", {"container_options": {"movflags": "faststart"}}),
    "fragmented mp4": ("a.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
    "hevc mp4": ("a.mp4", {"container_options": {"movflags": "faststart"}, "codec": "libx265", "options": {"g": "24"}}),
    "mkv": ("a.mkv", {"container_options": {"cluster_time_limit": "500"}}),
    "live mkv": ("a.mkv", {"container_options": {"live": "1", "cluster_time_limit": "500"}}),
    "avi": ("a.avi", {}),
    "mjpeg avi": ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {}}),
    "ts": ("a.ts", {}),
    "m2ts": ("a.m2ts", {}),
    "flv": ("a.flv", {}),
    "raw": ("a.h264", {}),
}


def write_case(format_name, directory):
    name, settings = FORMATS[format_name]
    return write_clip(directory / name, FRAME_COUNT, **{"options": B_FRAMES} | settings)


def read_video(path):
    with closing(open_video(path)) as video_source:
        frames = list(video_source.frames())
    return (
        [read_frame_number(frame.rgb()) for frame in frames],
        [frame.seconds for frame in frames],
        video_source.damage,
    )


@pytest.mark.parametrize("format_name", FORMATS)
def test_iterate_frames_truncated_file_keeps_readable_part(format_name, tmp_path):
    path = write_case(format_name, tmp_path)
    data, packet_ranges = path.read_bytes(), list_packet_ranges(path)
    for packet in range(60, 65):  # every position in a sequence of B-frames
        start, length = packet_ranges[packet]
        path.write_bytes(data[: start + length // 2 + 3])
        numbers, _, damage = read_video(path)
        assert numbers == list(range(len(numbers))) and packet - 4 <= len(numbers) <= packet
        assert f"cut short after {len(numbers)} frames" in damage


@pytest.mark.parametrize("format_name", ["mp4", "mkv", "avi"])
def test_iterate_frames_truncation_between_packets_is_reported(format_name, tmp_path):
    path = write_case(format_name, tmp_path)
    path.write_bytes(path.read_bytes()[: sum(list_packet_ranges(path)[60])])
    assert "cut short" in read_video(path)[2]


@pytest.mark.parametrize("format_name", [format_name for format_name in FORMATS if format_name != "raw"])
def test_iterate_frames_after_gap_keeps_indices(format_name, tmp_path):
    path = write_case(format_name, tmp_path)
    packet_ranges = list_packet_ranges(path)
    start, end = packet_ranges[30][0] + 9, packet_ranges[40][0]
    numbers, seconds, damage = read_video(overwrite_bytes(path, start, bytes(end - start)))
    assert len(numbers) == FRAME_COUNT
    assert numbers[:26] == list(range(26)) and numbers[72:] == list(range(72, FRAME_COUNT))
    np.testing.assert_allclose(seconds, np.arange(FRAME_COUNT) / 30, atol=2e-3)
    assert "damaged from" in damage and "lost frames" in damage


def test_iterate_frames_dropped_ts_packets_are_counted(tmp_path):
    path = write_case("ts", tmp_path)
    data, packet_ranges = path.read_bytes(), list_packet_ranges(path)
    path.write_bytes(data[: packet_ranges[30][0]] + data[packet_ranges[35][0] :])
    numbers, _, damage = read_video(path)
    assert numbers[48:] == list(range(48, FRAME_COUNT)) and "lost frames (5)" in damage


def test_iterate_frames_lost_first_keyframe_keeps_indices(tmp_path):
    path = write_case("mp4", tmp_path)
    start, length = list_packet_ranges(path)[0]
    numbers, _, damage = read_video(overwrite_bytes(path, start, bytes(length)))
    assert numbers[24:] == list(range(24, FRAME_COUNT)) and "damaged from 0.0 s" in damage


def test_iterate_frames_gap_at_variable_rate_keeps_times(tmp_path):
    times = np.cumsum(np.random.default_rng(0).integers(1, 9, FRAME_COUNT)) / 50
    path = write_clip(tmp_path / "a.mp4", FRAME_COUNT, times=times, options=B_FRAMES)
    packet_ranges = list_packet_ranges(path)
    _, seconds, damage = read_video(
        overwrite_bytes(path, packet_ranges[30][0], bytes(packet_ranges[40][0] - packet_ranges[30][0]))
    )
    np.testing.assert_allclose(seconds, times - times[0], atol=1e-6)
    assert "lost frames" in damage


def test_iterate_frames_corrupt_timestamp_near_gap_adds_no_frames(tmp_path):
    path = write_case("mkv", tmp_path)
    packet_ranges = list_packet_ranges(path)
    overwrite_bytes(path, packet_ranges[48][0] + 1, (9000).to_bytes(2))  # milliseconds from its cluster's start
    numbers, _, damage = read_video(
        overwrite_bytes(path, packet_ranges[30][0], bytes(packet_ranges[40][0] - packet_ranges[30][0]))
    )
    assert len(numbers) <= FRAME_COUNT + 1 and "uncounted" in damage


def test_iterate_frames_gap_in_raw_stream_is_reported_as_uncounted(tmp_path):
    path = write_case("raw", tmp_path)
    packet_ranges = list_packet_ranges(path)
    start = packet_ranges[24][0] + packet_ranges[24][1] // 2
    numbers, _, damage = read_video(overwrite_bytes(path, start, bytes(packet_ranges[30][0] - start)))
    assert numbers[-1] == FRAME_COUNT - 1 and "uncounted" in damage


def test_open_video_mp4_without_index_raises(tmp_path):
    with pytest.raises(InputError, match=r"a\.mp4: .*never written"):
        open_video(truncate_file(write_clip(tmp_path / "a.mp4")))


@pytest.mark.parametrize("format_name", FORMATS)
def test_open_video_random_corruption_raises_only_input_error(format_name, tmp_path):
    path = write_case(format_name, tmp_path)
    data, generator = np.fromfile(path, np.uint8), np.random.default_rng(0)
    opened_count = 0
    for _ in range(8):
        corrupted = data.copy()
        corrupted[generator.integers(len(data), size=12)] = generator.integers(256, size=12)
        corrupted.tofile(path)
        try:
            video_source = open_video(path)
        except InputError:
            continue
        with closing(video_source):
            frames = list(video_source.frames())
        opened_count += 1
        assert frames[0].seconds == 0 and (np.diff([frame.seconds for frame in frames]) >= 0).all()
        assert frames[0].rgb().shape == (*video_source.size, 3) and len(frames) <= 2 * FRAME_COUNT
    assert opened_count


@pytest.mark.parametrize("audio_seconds", [0, 4])
def test_ends_with_complete_pes_is_true_only_at_packet_ends(audio_seconds, tmp_path):
    path = write_clip(tmp_path / "a.ts", 24, (240, 320), options=B_FRAMES, audio_seconds=audio_seconds)
    data = path.read_bytes()
    with av.open(path) as container:
        pid = container.streams.video[0].id
        payloads = {bytes(packet) for packet in container.demux(video=0)}
    assert ends_with_complete_pes(path, pid)
    for length in range(len(data) // 376 * 188, len(data), 188):
        path.write_bytes(data[:length])
        if ends_with_complete_pes(path, pid):
            with av.open(path) as container:
                assert {bytes(packet) for packet in container.demux(video=0)} <= payloads
