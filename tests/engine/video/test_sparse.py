"""Compares sparse decoding with a pass that decodes every frame."""

import threading
from contextlib import closing, suppress
from functools import cache

import numpy as np
import pytest

from tests.engine.video.cases import CASES
from tests.engine.video.recorder_formats import write_hxvs
from tests.factories.videos import (
    concatenate_files,
    list_packet_ranges,
    overwrite_bytes,
    remux_video,
    truncate_file,
    write_clip,
)
from vadscore.engine.scoring.sampler_factory import SamplerFactory
from vadscore.engine.video import frames
from vadscore.engine.video.change_detection import ChangeDetector
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.gop_decoder import DeferredFrame
from vadscore.engine.video.resize import resize
from vadscore.engine.video.windows import FixedPrompt, Sampling
from vadscore.errors import InputError

FPS = 10
GOP_LENGTH = 20
FRAME_COUNT = 200
SIZE = (96, 128)
SCENE = resize(np.random.default_rng(0).integers(60, 200, (48, 64, 3), np.uint8), SIZE, 3)
SHORT_EVENT = range(45, 55)  # Between two keyframes.
LONG_EVENT = range(112, 146)


def get_x264_settings(params="", **options):
    return {"options": {"g": str(GOP_LENGTH), "x264-params": f"scenecut=0:{params}"} | options}


def get_x265_settings(params):
    settings = f"log-level=none:pools=none:keyint={GOP_LENGTH}:scenecut=0:{params}"
    return {"codec": "libx265", "options": {"x265-params": settings}}


OPEN_GOP = get_x264_settings("open-gop=1:b-adapt=0")
SKIPPABLE_FORMATS = {
    "no b-frames.mp4": get_x264_settings(bf="0"),
    "square pixels and open gop.mp4": OPEN_GOP | {"pixel_aspect": "1"},
    "b-frames.mkv": get_x264_settings("b-adapt=0"),
    "open gop.mp4": OPEN_GOP,
    "open gop.ts": OPEN_GOP,
    "bare.h264": get_x264_settings(),
    "stamps in decoding order.avi": get_x264_settings(),
    "close keyframes.mp4": get_x264_settings(g="5"),
    "padded to a constant rate.ts": get_x264_settings(
        "bitrate=900:vbv-maxrate=900:vbv-bufsize=900:nal-hrd=cbr:qpmin=18", crf="-1"
    ),
    "hevc open gop.mp4": get_x265_settings("open-gop=1"),
    "hevc closed gop.ts": get_x265_settings("open-gop=0"),
    "turned and tagged.mp4": get_x264_settings()
    | {"rotation": 90, "pixel_aspect": "3/2", "colorspace": "itu709", "full_range": True},
}
UNSKIPPABLE_FORMATS = {
    "tight constant rate.mp4": get_x264_settings(
        "bitrate=30:vbv-maxrate=30:vbv-bufsize=3", crf="-1", tune="zerolatency"
    ),
    "intra refresh.mp4": get_x264_settings("intra-refresh=1", bf="0"),
    "only keyframes.mp4": get_x264_settings(g="1"),
    "one keyframe.mp4": get_x264_settings(g="999"),
    "open gop without timestamps.h264": OPEN_GOP,
    "interlaced.ts": get_x264_settings(flags="+ildct+ilme"),
    "mpeg-4.avi": {"codec": "mpeg4", "options": {"g": str(GOP_LENGTH)}},
}


@cache
def render_night(*incidents):
    """A figure crosses the top half during each incident."""
    rng = np.random.default_rng(0)
    images = []
    for index in range(FRAME_COUNT):
        pixels = (SCENE + rng.normal(0, 1, (*SIZE, 1))).astype(np.uint8)
        for left in (3 * (index - incident.start) for incident in incidents if index in incident):
            pixels[10:40, left : left + 12] = rng.integers(0, 60, (30, 12, 1))
        images.append(pixels)
    return images


def get_decoded_indices(path, ignore=()):
    """Asserts that skipping changes no index, timestamp or report, and returns the indices of the decoded frames."""
    with closing(open_video(path)) as full_source, closing(open_video(path, fast=True, ignore=ignore)) as fast_source:
        pairs = list(zip(full_source.frames(), fast_source.frames(), strict=True))
    assert [expected.seconds for expected, _ in pairs] == [actual.seconds for _, actual in pairs]
    for name in ("fps", "size", "damage", "truncated", "warning"):
        assert getattr(fast_source, name) == getattr(full_source, name)
    expected_pixels = [expected.rgb().tobytes() for expected, _ in pairs]
    actual_pixels = [actual.rgb().tobytes() for _, actual in pairs]
    distinct_pixels = set(expected_pixels)
    assert full_source.damage or all(pixels in distinct_pixels for pixels in actual_pixels)
    skipped = [actual.is_repeated for _, actual in pairs]
    assert full_source.damage or all(
        is_skipped or first == second
        for is_skipped, first, second in zip(skipped, expected_pixels, actual_pixels, strict=True)
    )
    return {index for index, is_skipped in enumerate(skipped) if not is_skipped}


@pytest.mark.parametrize("name", SKIPPABLE_FORMATS)
def test_fast_skippable_format_decodes_only_motion(name, tmp_path):
    frames = get_decoded_indices(
        write_clip(tmp_path / name, render_night(SHORT_EVENT, LONG_EVENT), fps=FPS, **SKIPPABLE_FORMATS[name])
    )
    assert frames >= {*SHORT_EVENT, *LONG_EVENT} and len(frames) <= 5 * GOP_LENGTH


@pytest.mark.parametrize("name", UNSKIPPABLE_FORMATS)
def test_fast_unskippable_format_decodes_all_frames(name, tmp_path):
    assert (
        len(
            get_decoded_indices(
                write_clip(tmp_path / name, render_night(SHORT_EVENT, LONG_EVENT), fps=FPS, **UNSKIPPABLE_FORMATS[name])
            )
        )
        == FRAME_COUNT
    )


def test_fast_open_gop_with_timestamps_in_decoding_order_decodes_all_frames(tmp_path):
    def edit_packet(index, packet):
        packet.pts = packet.dts = index * packet.duration

    source = write_clip(
        tmp_path / "1.mp4", render_night(SHORT_EVENT, LONG_EVENT), fps=FPS, pixel_aspect="1", **OPEN_GOP
    )
    assert len(get_decoded_indices(remux_video(source, tmp_path / "a.mp4", edit_packet))) == FRAME_COUNT


@pytest.mark.parametrize("case", CASES)
def test_fast_continuous_motion_decodes_all_frames(case, tmp_path):
    assert len(get_decoded_indices(CASES[case](tmp_path, (48, 64)))) == 60


def test_fast_hxvs_container_decodes_all_frames(tmp_path):
    assert len(get_decoded_indices(write_hxvs(tmp_path / "a.264", 70))) == 70


@pytest.mark.parametrize("incident", [range(3, 13), range(186, 196), range(194, 200)], ids=str)
def test_fast_incident_in_first_or_last_gop_is_decoded(incident, tmp_path):
    frames = get_decoded_indices(write_clip(tmp_path / "a.mp4", render_night(incident), fps=FPS, **get_x264_settings()))
    assert frames >= set(incident) and len(frames) == GOP_LENGTH


def test_fast_motion_in_ignored_region_is_skipped(tmp_path):
    path = write_clip(tmp_path / "a.mp4", render_night(SHORT_EVENT, LONG_EVENT), fps=FPS, **get_x264_settings())
    assert not get_decoded_indices(path, [(0, 0, 1, 0.5)]) and get_decoded_indices(path, [(0, 0.5, 1, 1)]) >= {
        *SHORT_EVENT,
        *LONG_EVENT,
    }


def test_fast_skipped_frames_compute_no_luma_and_slow_change_is_detected(tmp_path, monkeypatch):
    dawn = [SCENE + index // 7 for index in range(FRAME_COUNT)]
    path = write_clip(tmp_path / "a.mp4", dawn, fps=FPS, **get_x264_settings())
    luma_calls = []
    compute_plane_luma = frames.compute_plane_luma
    with closing(open_video(path, fast=True)) as video_source:
        decoded_frames = list(video_source.frames())
    monkeypatch.setattr(
        frames, "compute_plane_luma", lambda *arguments: luma_calls.append(1) or compute_plane_luma(*arguments)
    )
    detector = ChangeDetector()
    changed = [index for index, frame in enumerate(decoded_frames) if not detector.is_still(frame)]
    assert not luma_calls and len(changed) >= 3 and all(index % GOP_LENGTH == 0 for index in changed)


def test_fast_concatenated_recordings_decode_only_motion(tmp_path):
    halves = [
        write_clip(tmp_path / "1.ts", render_night(SHORT_EVENT, LONG_EVENT)[:100], fps=FPS, **get_x264_settings()),
        write_clip(
            tmp_path / "2.ts",
            render_night(SHORT_EVENT, LONG_EVENT)[100:],
            fps=FPS,
            **get_x264_settings("cabac=0", crf="25"),
        ),
    ]
    frames = get_decoded_indices(concatenate_files(tmp_path / "a.ts", *halves))
    assert frames >= {*SHORT_EVENT, *LONG_EVENT} and len(frames) <= 5 * GOP_LENGTH


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_fast_damage_in_still_gop_is_reported(name, tmp_path):
    settings = get_x264_settings() | ({"container_options": {"movflags": "faststart"}} if name == "a.mp4" else {})
    path = write_clip(tmp_path / name, render_night(), fps=FPS, **settings)
    packet_ranges = list_packet_ranges(path)
    overwrite_bytes(path, packet_ranges[65][0], bytes(packet_ranges[70][0] - packet_ranges[65][0]))
    assert 66 in get_decoded_indices(truncate_file(path, (packet_ranges[170][0] + 9) / path.stat().st_size))


@pytest.mark.parametrize("name", ["square pixels and open gop.mp4", "open gop.ts", "hevc open gop.mp4", "bare.h264"])
def test_fast_random_corruption_raises_only_input_error(name, tmp_path):
    path = write_clip(tmp_path / name, render_night(SHORT_EVENT), fps=FPS, **SKIPPABLE_FORMATS[name])
    data = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    extra_frame_counts = []
    for _ in range(10):
        corrupted = data.copy()
        corrupted[rng.integers(len(data), size=30)] = rng.integers(256, size=30)
        corrupted.tofile(path)
        with suppress(InputError), closing(open_video(path, fast=True)) as video_source:
            seconds = [frame.seconds for frame in video_source.frames()]
            assert seconds == sorted(seconds)
            with closing(open_video(path)) as full_source:
                extra_frame_counts.append(len(seconds) - sum(1 for _ in full_source.frames()))
    assert extra_frame_counts and min(extra_frame_counts) >= 0  # A decoder may drop a frame that skipping counts.


def test_close_during_decoding_stops_worker_threads(tmp_path):
    path = write_clip(tmp_path / "a.mp4", render_night(), fps=FPS, **get_x264_settings())
    thread_count = threading.active_count()
    with closing(open_video(path, fast=True, thread_count=2)) as video_source:
        next(video_source.frames())
        assert threading.active_count() > thread_count
    assert threading.active_count() == thread_count


SAMPLER_FACTORY = SamplerFactory(FixedPrompt(Sampling((0,), ((24, 32),), 2)), None, True, False)


def sample_windows(path, **options):
    with closing(open_video(path, **options)) as source:
        source_frames = list(source.frames())
    windows = SAMPLER_FACTORY.create_sampler(source.size, source.fps).iterate_windows(source_frames)
    samples = [(window.span, window.motion, window.load_pixels()[0].tobytes()) for window in windows]
    deferred = [frame for frame in source_frames if isinstance(frame, DeferredFrame)]
    return (samples, source.damage, source.warning, source.truncated), deferred


@pytest.mark.parametrize("name", [*SKIPPABLE_FORMATS, *UNSKIPPABLE_FORMATS, *CASES])
def test_planned_decoding_any_format_gives_the_windows_of_a_full_pass(name, tmp_path):
    if name in CASES:
        path = CASES[name](tmp_path, (48, 64))
    else:
        path = write_clip(
            tmp_path / name,
            render_night(SHORT_EVENT, LONG_EVENT)[:130],
            fps=FPS,
            **(SKIPPABLE_FORMATS | UNSKIPPABLE_FORMATS)[name],
        )
    expected, _ = sample_windows(path)
    for thread_count in 1, 3:
        assert sample_windows(path, create_plan=SAMPLER_FACTORY.create_plan, thread_count=thread_count)[0] == expected


@pytest.mark.parametrize("fps", [5, 15, 25, 60])
@pytest.mark.parametrize("name", ["no b-frames.mp4", "b-frames.mkv", "hevc closed gop.ts"])
def test_planned_decoding_closed_gops_omits_frames_and_predicts_all_that_are_read(name, fps, tmp_path):
    path = write_clip(tmp_path / name, render_night(SHORT_EVENT)[:99], fps=fps, **SKIPPABLE_FORMATS[name])
    windows, deferred = sample_windows(path, create_plan=SAMPLER_FACTORY.create_plan)
    assert windows == sample_windows(path)[0]
    assert len(deferred) >= 15 and deferred[0].decoder.miss_count == 0


def test_planned_decoding_wrong_plan_changes_no_window(tmp_path):
    path = write_clip(tmp_path / "a.mp4", render_night(SHORT_EVENT, LONG_EVENT), fps=FPS, **get_x264_settings())
    windows, deferred = sample_windows(path, create_plan=lambda fps: lambda index, seconds, _: seconds[1:] < 0)
    assert windows == sample_windows(path)[0] and deferred[0].decoder.miss_count


def test_planned_decoding_damaged_reference_frame_is_reported_as_in_a_full_pass(tmp_path):
    path = write_clip(tmp_path / "a.mp4", render_night(LONG_EVENT), fps=FPS, **get_x264_settings(bf="0"))
    ranges = list_packet_ranges(path)
    overwrite_bytes(path, ranges[65][0], bytes(ranges[67][0] - ranges[65][0]))
    (samples, damage, *_), _ = sample_windows(path, create_plan=SAMPLER_FACTORY.create_plan)
    (expected_samples, expected_damage, *_), _ = sample_windows(path)
    assert damage and damage == expected_damage and samples == expected_samples


@pytest.mark.parametrize("keyframe_interval", [40, 100])
def test_fast_noisy_stream_with_distant_keyframes_decodes_a_small_event_of_two_seconds(keyframe_interval, tmp_path):
    """The event is smoother than the noise that it hides, so no packet grows."""
    rng = np.random.default_rng(0)
    pixels = (SCENE + rng.normal(0, 5, (FRAME_COUNT, *SIZE, 1))).astype(np.uint8)
    events = range(5, 28), range(130, 153)
    for event in events:
        pixels[event.start : event.stop, 40:56, 40:56] += 30
    settings = get_x264_settings(
        "bitrate=60:vbv-maxrate=60:vbv-bufsize=60", crf="-1", g=str(keyframe_interval), tune="zerolatency"
    )
    assert get_decoded_indices(write_clip(tmp_path / "a.mp4", list(pixels), fps=FPS, **settings)) >= {
        *events[0],
        *events[1],
    }
