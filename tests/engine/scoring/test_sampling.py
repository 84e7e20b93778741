import gc
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadscore.engine.scoring.sampling import Sampler
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import Sampling


@dataclass
class FakeFrame:
    index: int
    seconds: float
    conversion_count: int = 0

    def rgb(self):
        self.conversion_count += 1
        return self.index


def create_sampler(sampling="grid", group_size=1, fps=None):
    prompt = SimpleNamespace(sampling=Sampling(SAMPLINGS[sampling], (), 0, group_size))
    return Sampler(prompt, 30, fps)


def create_frames(frame_count, fps=30):
    return [FakeFrame(index, index / fps) for index in range(frame_count)]


@given(st.integers(1, 700), st.sampled_from(list(SAMPLINGS)), st.sampled_from([1, 2]))
def test_iterate_windows_matches_definition(frame_count, sampling, group_size):
    frames = create_frames(frame_count)
    actual = [
        (window.span.start, window.span.end, window.load_pixels())
        for window in create_sampler(sampling, group_size).iterate_windows(frames)
    ]
    assert actual == [
        (
            start,
            min(start + 16, frame_count),
            [min(max(start + 8 + offset, 0), frame_count - 1) for offset in SAMPLINGS[sampling]],
        )
        for start in range(0, frame_count, 16)
    ]
    sampled = {index for _, _, indices in actual for index in indices}
    assert [frame.conversion_count for frame in frames] == [int(index in sampled) for index in range(frame_count)]


@pytest.mark.parametrize(("sampling", "group_size", "expected_count"), [("grid", 1, 1), ("grid", 2, 1), ("even", 1, 4)])
def test_iterate_windows_next_unit_adds_few_groups(sampling, group_size, expected_count):
    windows = list(create_sampler(sampling, group_size).iterate_windows(create_frames(1600)))
    earlier_groups = {group for window in windows[:50] for group in window.groups}
    assert len(set(windows[50].groups) - earlier_groups) == expected_count


def test_push_last_sample_returns_window_and_memory_is_bounded():
    sampler = create_sampler()
    live_groups = weakref.WeakSet()
    for index in range(5000):
        windows = sampler.push(FakeFrame(index, index / 30))
        assert [window.load_pixels()[-1] for window in windows] == ([index] if index >= 152 and index % 16 == 8 else [])
        live_groups.update(group for window in windows for group in window.groups)
    gc.collect()
    assert len(live_groups) <= 19


@given(st.lists(st.sampled_from([1 / 60, 1 / 25, 0.1, 2.0]), min_size=1, max_size=200), st.sampled_from([5, 12.5, 30]))
def test_iterate_windows_with_fps_selects_displayed_frames_and_spans_cover_file(durations, fps):
    frames = [FakeFrame(index, sum(durations[:index])) for index in range(len(durations))]
    end = frames[-1].seconds + 1 / 30
    times = [tick / fps for tick in range(int(end * fps) + 2) if tick / fps < end - 1e-3]
    selected_indices = [max(frame.index for frame in frames if frame.seconds <= time + 1e-3) for time in times]
    windows = list(create_sampler(fps=fps).iterate_windows(frames))
    for window in windows:
        tick_indices = [
            min(max(16 * window.span.unit + 8 + offset, 0), len(selected_indices) - 1) for offset in SAMPLINGS["grid"]
        ]
        assert window.load_pixels() == [selected_indices[index] for index in tick_indices]
    covered = [index for window in windows for index in range(window.span.start, window.span.end)]
    assert covered == list(range(len(frames)))


def test_iterate_windows_huge_timestamp_gap_is_skipped():
    windows = list(
        create_sampler(fps=30).iterate_windows(
            [FakeFrame(0, 0), *(FakeFrame(index, 1e9 + index / 30) for index in range(1, 20))]
        )
    )
    assert [(window.span.start, window.span.end) for window in windows] == [(0, 9), (9, 20)]
