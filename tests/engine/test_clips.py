import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.factories.recordings import add_camera, make_scores
from tests.factories.videos import read_frame_number, render_frame, write_clip, write_with_cover
from vadscore.engine import clips
from vadscore.engine.clips import ClipSpec, cut_events, seek, source_files, write_clips
from vadscore.engine.clips.seek import is_browser_playable
from vadscore.engine.search import find_events
from vadscore.engine.video.decoders import open_video
from vadscore.errors import InputError
from vadscore.scores.run import open_run

FRAMES = [render_frame(index) for index in range(600)]
GOP_OPTIONS = {"g": "25"}
VARIABLE_RATE_TIMES = np.cumsum(np.random.default_rng(0).choice([0.04, 0.1, 0.3], 600))
FILES = {
    "plain.mp4": {"options": GOP_OPTIONS},
    "open-gop.mp4": {"options": GOP_OPTIONS | {"x264-params": "open-gop=1"}},
    "edit-list.mp4": {"options": GOP_OPTIONS, "times": [(index - 7) / 10 for index in range(600)]},
    "uneven.mkv": {"options": GOP_OPTIONS, "times": (VARIABLE_RATE_TIMES - VARIABLE_RATE_TIMES[0]).tolist()},
    "stream.ts": {"options": GOP_OPTIONS, "times": [100 + index / 10 for index in range(600)]},
    "old.avi": {"codec": "mpeg4", "options": GOP_OPTIONS | {"bf": "2"}},
    "bare.h264": {"options": GOP_OPTIONS},
}


def read_frames(path):
    video_source = open_video(path)
    frames = [(read_frame_number(frame.rgb()), frame.seconds) for frame in video_source.frames()]
    video_source.close()
    return np.array([number for number, _ in frames]), np.array([seconds for _, seconds in frames])


def check_clips(source, directory, monkeypatch):
    """Compare clips with a sequential pass over `source`, and return the number of frames that they decoded."""
    numbers, seconds = read_frames(source)
    midpoints = (seconds[:-1] + seconds[1:]) / 2
    decoded = []
    spans = [(3, 20), (10, 30), (380, 400), (len(numbers) - 9, len(numbers) - 2)]
    specs = [ClipSpec(directory / f"{first}.mp4", midpoints[first], midpoints[last]) for first, last in spans]
    specs += [ClipSpec(directory / f"{index}.jpg", midpoints[index], midpoints[index]) for index in (0, 374, 390)]

    def count_frames(*arguments):
        for item in seek.iter_frames_from(*arguments):
            decoded.append(1)
            yield item

    monkeypatch.setattr(clips, "iter_frames_from", count_frames)
    write_clips(source, specs, seconds[-1] + 0.1)
    for first, last in spans:
        clip_numbers, times = read_frames(directory / f"{first}.mp4")
        assert clip_numbers.tolist() == numbers[first : last + 1].tolist()
        assert times[1:] + midpoints[first] == pytest.approx(seconds[first + 1 : last + 1], abs=2e-3)
    for index in (0, 374, 390):
        assert read_frame_number(np.asarray(Image.open(directory / f"{index}.jpg"))) == numbers[index]
    assert is_browser_playable(specs[0].path)
    return len(decoded)


@pytest.mark.parametrize("name", FILES)
def test_write_clips_matches_sequential_pass_and_seeks(name, tmp_path, monkeypatch):
    decoded = check_clips(write_clip(tmp_path / name, FRAMES, fps=10, **FILES[name]), tmp_path, monkeypatch)
    assert decoded < 250 or name == "bare.h264"


def test_write_clips_concatenated_recordings_does_not_seek(tmp_path, monkeypatch):
    halves = [
        write_clip(tmp_path / f"{start}.ts", FRAMES[start : start + 300], fps=10, options=GOP_OPTIONS)
        for start in (0, 300)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    check_clips(tmp_path / "joined.ts", tmp_path, monkeypatch)


def test_write_clips_rotated_odd_size_gives_upright_even_size(tmp_path):
    red = [np.full((45, 81, 3), (200, 40, 60), np.uint8)] * 10
    source = write_clip(tmp_path / "turned.mp4", red, pix_fmt="yuv444p", rotation=90, full_range=True)
    write_clips(source, [ClipSpec(tmp_path / "whole.mp4", 0, 9), ClipSpec(tmp_path / "small.mp4", 0, 9, 40)])
    whole, small = open_video(tmp_path / "whole.mp4"), open_video(tmp_path / "small.mp4")
    assert (whole.size, small.size) == ((80, 44), (40, 22))
    assert whole.fps == pytest.approx(30, abs=0.1)
    assert next(whole.frames()).rgb().mean(axis=(0, 1)) == pytest.approx((200, 40, 60), abs=4)


@pytest.mark.parametrize("side", [None, 32])
@pytest.mark.parametrize(
    "settings", [{}, {"colorspace": "itu709"}, {"full_range": True}, {"codec": "mjpeg", "pix_fmt": "yuvj420p"}]
)
def test_write_clips_without_rgb_conversion_keeps_colours(settings, side, tmp_path):
    source = write_clip(tmp_path / "red.mkv", [np.full((48, 64, 3), (220, 20, 60), np.uint8)] * 3, **settings)
    write_clips(source, [ClipSpec(tmp_path / "clip.mp4", 0, 9, side)])
    frames = next(open_video(tmp_path / "clip.mp4").frames()).rgb()
    assert frames.mean(axis=(0, 1)) == pytest.approx((220, 20, 60), abs=4)


def test_write_clips_wide_pixels_gives_display_aspect(tmp_path):
    source = write_clip(tmp_path / "wide.mp4", 5, pixel_aspect="3/2")
    write_clips(source, [ClipSpec(tmp_path / "clip.mp4", 0, 9), ClipSpec(tmp_path / "small.jpg", 0, 0, 48)])
    assert (open_video(tmp_path / "clip.mp4").size, Image.open(tmp_path / "small.jpg").size) == ((48, 96), (48, 24))
    assert read_frames(tmp_path / "clip.mp4")[0].tolist() == list(range(5))


def test_write_clips_after_pause_matches_sequential_pass(tmp_path, monkeypatch):
    times = [index / 10 + 25 * (index >= 200) for index in range(600)]
    check_clips(write_clip(tmp_path / "a.ts", FRAMES, fps=10, times=times, options=GOP_OPTIONS), tmp_path, monkeypatch)


def test_is_browser_playable_with_cover_art_is_true(tmp_path):
    assert is_browser_playable(write_with_cover(tmp_path / "a.mp4"))


def test_write_clips_past_end_raises_and_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match=r"short\.mp4: the file ends before second 50"):
        write_clips(write_clip(tmp_path / "short.mp4"), [ClipSpec(tmp_path / "late.mp4", 50, 55)], 1.33)
    assert [path.name for path in tmp_path.iterdir()] == ["short.mp4"]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("a.MP4", {"format": "mp4"}, True),
        ("a.webm", {"codec": "libvpx-vp9"}, True),
        ("a.mkv", {}, False),
        ("a.mp4", {"codec": "mpeg4"}, False),
        ("a.mp4", {"pix_fmt": "yuv420p10le"}, False),
        ("a.mp4", {"format": "mpegts"}, False),
        ("a.mp4", {"times": [5, 5.1, 5.2]}, False),
        ("a.mp4", {"times": [0, 9000, 9000.1], "options": {"bf": "0"}}, False),
    ],
)
def test_is_browser_playable_depends_on_codec_container_and_clock(name, settings, expected, tmp_path):
    assert is_browser_playable(write_clip(tmp_path / name, 3, **settings)) == expected


def write_event_clips(run, output_directory, video_source=None):
    events = find_events(run, threshold=0.5)
    return cut_events(open_run(run), events, output_directory, source_files.SourceFileLocator(video_source))


@pytest.mark.parametrize("seconds", [4, 20])
def test_cut_events_margins_span_camera_files(seconds, tmp_path):
    run = add_camera(
        tmp_path / "run", "gate", make_scores(40, (18, 22, 0.9), (1, 2, 0.8), (38, 39, 0.7)), 1.8e9, seconds
    )
    for clip, (first, end) in zip(write_event_clips(run, tmp_path / "out"), [(13, 27), (0, 7), (33, 40)], strict=True):
        numbers, times = read_frames(clip)
        assert numbers.tolist() == list(range(16 * first, 16 * end))
        assert times == pytest.approx(np.arange(len(times)) / 16, abs=1e-3)


def test_cut_events_gap_keeps_time_and_needs_only_event_files(tmp_path, caplog):
    run = add_camera(tmp_path / "run", "gate", make_scores(20, (7, 13, 0.9)), 1.8e9, 2, lost=[4])
    (tmp_path / "gate" / "1.mp4").unlink()
    numbers, times = read_frames(*write_event_clips(run, tmp_path / "out"))
    assert numbers.tolist() == [*range(64, 128), *range(160, 288)]
    assert times == pytest.approx(numbers / 16 - 4, abs=1e-3)
    (tmp_path / "gate" / "6.mp4").unlink()
    assert write_event_clips(run, tmp_path / "out") == [None] and "6.mp4 is no longer there" in caplog.text


def test_cut_events_moved_files_hashes_only_likeliest_candidate(tmp_path, monkeypatch):
    run = add_camera(tmp_path / "run", "gate", make_scores(8, (3, 5, 0.9)), 1.8e9)
    for directory in "a", "gate", "z":
        shutil.copytree(tmp_path / "gate", tmp_path / "moved" / directory)
    write_clip(tmp_path / "moved" / "a" / "1.mp4", 64, seed=1)
    shutil.rmtree(tmp_path / "gate")
    hashed_paths, compute_digest = [], source_files.compute_digest
    monkeypatch.setattr(source_files, "compute_digest", lambda path: hashed_paths.append(path) or compute_digest(path))
    assert read_frames(*write_event_clips(run, tmp_path / "out", tmp_path / "moved"))[0].tolist() == list(range(128))
    assert hashed_paths == [str(tmp_path / "moved" / "gate" / name) for name in ("0.mp4", "1.mp4")]


def test_cut_events_after_kill_removes_temporary_file(tmp_path):
    run, output_directory = add_camera(tmp_path / "run", "gate", make_scores(8, (3, 5, 0.9)), 1.8e9), tmp_path / "out"
    script = "import os; os.fsync = lambda file: os._exit(9); import vadscore.__main__"
    assert (
        subprocess.run(
            [sys.executable, "-c", script, "events", run, "--clips", output_directory], check=False
        ).returncode
        == 9
    )
    assert [path.suffix for path in output_directory.iterdir()] == [".unfinished"]
    assert write_event_clips(run, output_directory) == list(output_directory.iterdir())
