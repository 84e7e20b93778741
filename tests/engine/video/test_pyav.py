import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

from tests.engine.video.cases import CASES, FRAME_COUNT, VARIABLE_RATE_TIMES
from tests.factories.videos import read_frame_number, remux_video, render_frame, write_clip
from vadscore.engine.video.decoders import open_video


def read_video(path):
    with closing(open_video(path)) as video_source:
        return video_source, list(video_source.frames())


@pytest.mark.parametrize("case", CASES)
def test_frames_intact_file_yields_every_frame_without_damage(case, tmp_path):
    video_source, frames = read_video(CASES[case](tmp_path, (48, 64)))
    assert [read_frame_number(frame.rgb()) for frame in frames] == list(range(FRAME_COUNT))
    assert (video_source.damage, video_source.size, video_source.decoder) == (None, (48, 64), "pyav")
    if case.startswith("variable"):
        # Only an MP4 lists every frame's duration. Elsewhere the stated rate replaces the average.
        times = VARIABLE_RATE_TIMES
        fps = pytest.approx(FRAME_COUNT / VARIABLE_RATE_TIMES[-1], rel=0.03) if case.endswith("mp4") else 30
    else:
        fps = 25 if case == "raw mjpeg" else 30
        times = np.arange(FRAME_COUNT) / fps
    assert video_source.fps == fps
    np.testing.assert_allclose([frame.seconds for frame in frames], times, atol=1e-3)


def test_frames_overstated_header_yields_actual_count(tmp_path):
    video_source, frames = read_video(CASES["overstated header"](tmp_path, (48, 64)))
    assert (video_source.expected_frames, len(frames)) == (500, FRAME_COUNT)


def test_frames_size_change_keeps_each_size(tmp_path):
    _, frames = read_video(CASES["size change ts"](tmp_path, (48, 64)))
    assert [frame.rgb().shape for frame in frames] == [(48, 64, 3)] * 25 + [(80, 96, 3)] * (FRAME_COUNT - 25)


@pytest.mark.parametrize("frame_count", [1, 2, 15])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_frames_very_short_file_yields_all(frame_count, suffix, tmp_path):
    video_source, frames = read_video(write_clip(tmp_path / f"a{suffix}", frame_count))
    assert [read_frame_number(frame.rgb()) for frame in frames] == list(range(frame_count))
    assert (video_source.damage, video_source.fps) == (None, 30)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("colorspace", [None, "itu601", "itu709", "bt2020"])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_rgb_any_colorspace_restores_colours(pix_fmt, colorspace, full_range, tmp_path):
    colours = [(0, 0, 0), (255, 255, 255), (20, 20, 20), (220, 30, 30), (30, 200, 60), (40, 60, 230)]
    images = [np.full((32, 32, 3), colour, np.uint8) for colour in colours]
    settings = {"pix_fmt": pix_fmt, "colorspace": colorspace, "full_range": full_range, "options": {"crf": "1"}}
    _, frames = read_video(write_clip(tmp_path / "a.mp4", images, **settings))
    np.testing.assert_allclose([frame.rgb()[16, 16] for frame in frames], colours, atol=2)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rgb_applies_rotation_and_mirror_flags(rotation, mirror, tmp_path):
    unrotated = read_video(write_clip(tmp_path / "plain.mp4", 2))[1][1].rgb()
    video_source, frames = read_video(write_clip(tmp_path / "a.mp4", 2, rotation=rotation, mirror=mirror))
    expected = np.rot90(unrotated, rotation // 90)[:, :: -1 if mirror else 1]
    np.testing.assert_array_equal(frames[1].rgb(), expected)
    assert video_source.size == expected.shape[:2] and frames[1].rgb().flags.c_contiguous


@pytest.mark.parametrize(
    ("name", "settings", "size"),
    [
        ("a.mp4", {"pixel_aspect": "3/2"}, (48, 96)),
        ("a.ts", {"pixel_aspect": "3/4"}, (48, 48)),
        ("a.h264", {"pixel_aspect": "2"}, (48, 128)),
        ("a.mp4", {"pixel_aspect": "3/2", "rotation": 90}, (96, 48)),
        ("a.mp4", {"pixel_aspect": "120/121"}, (48, 64)),
    ],
)
def test_rgb_non_square_pixels_are_rescaled(name, settings, size, tmp_path):
    video_source, frames = read_video(write_clip(tmp_path / name, 6, **settings))
    assert video_source.size == frames[5].rgb().shape[:2] == size
    assert read_frame_number(np.rot90(frames[5].rgb(), -settings.get("rotation", 0) // 90)) == 5


@pytest.mark.parametrize(("codec", "pix_fmt"), [("libx264", "yuv444p"), ("ffv1", "yuv420p"), ("ffv1", "bgr0")])
def test_rgb_odd_size_is_preserved(codec, pix_fmt, tmp_path):
    video_source, frames = read_video(write_clip(tmp_path / "a.mkv", 3, (47, 61), codec=codec, pix_fmt=pix_fmt))
    assert video_source.size == (47, 61)
    assert np.abs(frames[2].rgb().astype(int) - render_frame(2, (47, 61))).mean() < 5


@pytest.mark.parametrize("name", ["12:30:00.mp4", "pipe:0.mp4", "cam%03d 100%.mp4", "-é #1?*.MP4", "\udcff.mp4"])
def test_open_video_special_characters_in_name_are_literal(name, tmp_path, monkeypatch):
    write_clip(tmp_path / "a.mp4", 3).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_video(Path(name))[1]) == 3


def test_fps_contradicting_header_follows_timestamps(tmp_path):
    def scale_timestamps(index, packet):
        packet.pts, packet.dts = packet.pts * 3, packet.dts * 3

    video_source, _ = read_video(remux_video(write_clip(tmp_path / "a.mp4"), tmp_path / "a.mkv", scale_timestamps))
    assert video_source.fps == pytest.approx(10)


def test_rgb_after_close_is_thread_safe(tmp_path):
    _, frames = read_video(write_clip(tmp_path / "a.mp4", 20, colorspace="itu709"))
    with ThreadPoolExecutor(4) as pool:
        converted = list(pool.map(lambda frame: frame.rgb(), np.repeat(frames, 8)))
    np.testing.assert_array_equal(converted, np.repeat([frame.rgb() for frame in frames], 8, axis=0))


def test_frames_long_file_has_constant_memory(tmp_path):
    path = write_clip(tmp_path / "a.ts", 50, (96, 128))
    path.write_bytes(path.read_bytes() * 100)
    memory_usage = []
    with closing(open_video(path)) as video_source:
        for index, frame in enumerate(video_source.frames()):
            if index % 4 == 0:
                frame.rgb()
            if index in (500, 4999):
                memory_usage.append(psutil.Process().memory_info().rss)
    assert memory_usage[1] - memory_usage[0] < 4 << 20  # The sampled frames alone would be 20 MB.


def test_decode_and_resize_do_not_import_torch(tmp_path):
    script = (
        "import sys; from vadscore.engine.video import decoders, resize;"
        "resize.resize(next(decoders.open_video(sys.argv[1]).frames()).rgb(), (9, 9), 1);"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, write_clip(tmp_path / "a.mp4")]
    assert subprocess.run(command, capture_output=True, text=True, timeout=60).stdout == "False\n"


def test_frames_real_video_equals_plain_pyav(shared):
    for name in ("Normal_Videos_345_x264.mp4", "Explosion016_x264.mp4"):
        with av.open(shared / "clips" / name) as container:
            expected = [(frame.time, frame.to_ndarray()[::16].tobytes()) for frame in container.decode(video=0)]
        video_source, frames = read_video(shared / "clips" / name)
        assert video_source.damage is None
        assert [frame.av_frame.to_ndarray()[::16].tobytes() for frame in frames] == [rows for _, rows in expected]
        np.testing.assert_allclose([frame.seconds + expected[0][0] for frame in frames], [time for time, _ in expected])
