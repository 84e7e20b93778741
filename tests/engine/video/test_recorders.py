"""Recorders' files: pauses, clock adjustments, proprietary containers, media segments and unfinished files."""

from contextlib import closing
from datetime import UTC, datetime

import av
import numpy as np
import pytest

from tests.engine.video.cases import B_FRAMES
from tests.engine.video.recorder_formats import write_dav, write_hxvs
from tests.factories.videos import (
    overwrite_bytes,
    read_frame_number,
    remux_video,
    truncate_file,
    write_clip,
    write_segments,
)
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.source import UnfinishedError
from vadscore.errors import InputError

START = datetime(2026, 3, 1, 2, 30, 15)


def read_video(path):
    with closing(open_video(path)) as video_source:
        frames = list(video_source.frames())
    return video_source, [read_frame_number(frame.rgb()) for frame in frames], [frame.seconds for frame in frames]


def write_timed(path, times):
    if path.suffix == ".dav":
        return write_dav(path, times, START)
    # MPEG-PS has timestamps only for frames that begin a PES packet, so frames must be as large as a camera's.
    # B-frames would not be.
    settings = {"size": (240, 320), "options": {"g": "20", "crf": "1", "bf": "0"}} if path.suffix == ".mpg" else {}
    return write_clip(path, len(times), fps=25, times=times, **{"options": {"g": "20"}} | settings)


@pytest.mark.parametrize(("suffix", "jump_index"), [(".ts", 40), (".ts", 47), (".mpg", 40), (".dav", 50), (".mp4", 40)])
def test_iterate_frames_pause_is_preserved(suffix, jump_index, tmp_path):
    times = [index / 25 + 24 * (index >= jump_index) for index in range(60)]
    video_source, numbers, seconds = read_video(write_timed(tmp_path / f"a{suffix}", times))
    assert (numbers, video_source.fps, video_source.damage, video_source.warning) == (list(range(60)), 25, None, None)
    np.testing.assert_allclose(seconds, times, atol=2e-3)


@pytest.mark.parametrize(
    ("suffix", "jump_index", "hours"),
    [(".mp4", 1, 5), (".mp4", 280, 1), (".mkv", 33, 5), (".ts", 40, 5), (".dav", 50, 1), (".dav", 50, -1)],
)
def test_iterate_frames_clock_adjustment_is_removed_with_warning(suffix, jump_index, hours, tmp_path):
    count = jump_index + 20
    times = [index / 25 + 3600 * hours * (index >= jump_index) for index in range(count)]
    video_source, numbers, seconds = read_video(write_timed(tmp_path / f"a{suffix}", times))
    assert (numbers, video_source.fps, video_source.damage) == (list(range(count)), 25, None)
    np.testing.assert_allclose(seconds, np.arange(count) / 25, atol=2e-3)
    assert f"leaps by {3600 * hours:+} s" in video_source.warning


def test_iterate_frames_outlier_timestamp_is_no_pause(tmp_path):
    def edit(index, packet):
        packet.pts += 90_000 * 100 * (index == 30)

    source = write_clip(tmp_path / "1.ts", 60, options={"bf": "0"})
    np.testing.assert_allclose(
        read_video(remux_video(source, tmp_path / "a.ts", edit))[2], np.arange(60) / 30, atol=2e-3
    )


@pytest.mark.parametrize(
    "settings", [{}, {"codec": "libx265"}, {"index": False}, {"sound": False}, {"frames": 400}], ids=str
)
def test_open_video_hxvs_gives_all_frames(settings, tmp_path):
    settings = {"frames": 50} | settings
    video_source, numbers, seconds = read_video(write_hxvs(tmp_path / "12:30,a.264", **settings))
    assert (numbers, video_source.fps, video_source.damage) == (list(range(settings["frames"])), 12.5, None)
    np.testing.assert_allclose(seconds, np.arange(len(numbers)) * 0.08, atol=1e-6)


@pytest.mark.parametrize("fraction", [0.6, 0.61, 0.62])
def test_open_video_truncated_hxvs_keeps_readable_part(fraction, tmp_path):
    video_source, numbers, _ = read_video(
        truncate_file(write_hxvs(tmp_path / "a.264", 50, index=False, sound=False), fraction)
    )
    assert numbers == list(range(len(numbers))) and 20 < len(numbers) < 35
    assert video_source.truncated and "cut short" in video_source.damage


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        (".mp4", "2026-03-01T03:30:15+01:00", START.replace(tzinfo=UTC)),
        (".mkv", "2026-03-01T02:30:15Z", START.replace(tzinfo=UTC)),
        (".mp4", "1970-01-01T00:00:07Z", None),
        (".mp4", "2000-01-01T00:03:00Z", None),
        (".mkv", "2001-01-01T00:00:00Z", None),
        (".mp4", None, None),
    ],
)
def test_open_video_creation_tag_gives_created(suffix, text, expected, tmp_path):
    with (
        av.open(write_clip(tmp_path / "1.mp4", 3)) as input_container,
        av.open(tmp_path / f"a{suffix}", "w") as output_container,
    ):
        output_container.metadata.update({"creation_time": text} if text else {})
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        for packet in (packet for packet in input_container.demux() if packet.size):
            packet.stream = stream
            output_container.mux(packet)
    assert read_video(tmp_path / f"a{suffix}")[0].created == expected


def test_open_video_dav_gives_naive_created(tmp_path):
    assert read_video(write_dav(tmp_path / "a.dav", np.arange(5) / 25, START))[0].created == START


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a.mp4", ""),
        ("a.mp4", "faststart"),
        ("a.mp4", "frag_keyframe+empty_moov"),
        ("a.mkv", ""),
        ("a.avi", ""),
        ("a.ts", ""),
    ],
)
def test_open_video_growing_file_is_unfinished_or_truncated(name, flags, tmp_path):
    path = write_clip(tmp_path / name, 60, options=B_FRAMES, container_options={"movflags": flags} if flags else {})
    data = path.read_bytes()
    for length in (0, 40, 100, 300, 700, 1500, 3000, len(data) // 2 + 1):
        path.write_bytes(data[:length])
        try:
            with closing(open_video(path)) as video_source:
                assert video_source.truncated, length
        except UnfinishedError as error:
            assert str(error).startswith(f"{path}: ")
    path.write_bytes(data)
    assert not read_video(path)[0].truncated


def test_open_video_corrupt_or_non_video_is_not_unfinished(tmp_path):
    (tmp_path / "notes.mp4").write_text("no video\n" * 50)
    corrupted = write_clip(tmp_path / "a.mp4")
    overwrite_bytes(corrupted, 48, bytes(corrupted.read_bytes().index(b"moov") - 52))
    for path in (tmp_path / "notes.mp4", corrupted, tmp_path / "missing.mp4"):
        with pytest.raises(InputError) as error_info:
            open_video(path)
        assert not isinstance(error_info.value, UnfinishedError)


def test_iterate_frames_file_deleted_while_open_gives_all_frames(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 300)
    with closing(open_video(path)) as video_source:
        path.unlink()
        assert (sum(1 for _ in video_source.frames()), video_source.damage) == (300, None)


def test_open_video_shared_cases_match_clean_files(shared):
    cases = shared.parent / "cases" / "video"
    paused, adjusted, sd_card = (read_video(cases / name) for name in ("pause.ts", "clock-leap.mp4", "sd-card.264"))
    assert paused[2][112] == pytest.approx(28.98) and paused[2] == pytest.approx(read_video(cases / "pause.mp4")[2])
    assert adjusted[0].fps == 20 and adjusted[2] == pytest.approx(read_video(cases / "clock-clean.mp4")[2])
    assert (len(sd_card[1]), sd_card[0].damage) == (50, None)
    height, width = read_video(cases / "wide-pixels.mp4")[0].size
    assert width / height == pytest.approx(16 / 9, abs=0.01)
    assert len(read_video(cases / "frame-folders" / "Test001")[1]) == 20


def test_open_video_media_segment_is_read_with_its_init_segment(tmp_path):
    paths = write_segments(tmp_path, ["0", "1", "2"])
    for index, path in enumerate(paths):
        video_source, numbers, seconds = read_video(path)
        assert numbers == list(range(30 * index, 30 * index + 30))
        assert (video_source.expected_frames, video_source.damage) == (30, None)
        np.testing.assert_allclose(seconds, np.arange(30) / 30, atol=1e-3)
    with pytest.raises(InputError, match="is an initialization segment"):
        open_video(tmp_path / "init.mp4")
    (tmp_path / "init.mp4").unlink()
    with pytest.raises(InputError, match=r"init\.mp4\) is not in its directory"):
        open_video(paths[0])


def test_find_videos_dash_directory_gives_video_segments_only(tmp_path):
    options = {"g": "30", "sc_threshold": "0"}
    write_clip(tmp_path / "a.mpd", 60, options=options, container_options={"seg_duration": "1"}, audio_seconds=2)
    paths = [file.path for file in find_videos(tmp_path).inputs]
    assert [number for path in paths for number in read_video(path)[1]] == list(range(60))
