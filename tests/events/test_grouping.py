import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events.helpers import MERGES, VIDEOS, list_ranges, make_curves, make_regular_curves, track_events
from tests.factories.runs import YES_NO, make_yes_no_loglik
from vadscore.events.grouping import compute_joinable_maxima
from vadscore.events.peaks import find_peak_ranges
from vadscore.events.tracker import IncidentTracker
from vadscore.store.records import Span, Video


@given(VIDEOS, MERGES, st.sampled_from([0, 0.3, 0.5, 0.85, 1]))
def test_add_unit_any_curve_gives_same_events_as_arrays(videos, merge, threshold):
    curves = make_curves(videos, merge)
    tracked_events, opening_rows = track_events(curves, threshold, merge)
    events = curves.build_events(curves.rank_ranges(*curves.find_ranges_above(threshold)), threshold)
    assert [event.score for event in events] == sorted((event.score for event in events), reverse=True)
    events.sort(key=lambda event: (event.video, event.start))
    assert events == tracked_events
    assert [(event.id, event.video_spans) for event in events] == [
        (event.id, event.video_spans) for event in tracked_events
    ]
    assert opening_rows == curves.find_ranges_above(threshold)[0].tolist()


def test_add_unit_dip_longer_than_merge_closes_event():
    tracker = IncidentTracker(YES_NO, merge=2)
    results = [
        tracker.add_unit(
            Video("door", ""),
            Span(unit, 16 * unit, 16 * unit + 16, unit, unit + 1),
            make_yes_no_loglik(score),
            score,
            0.5,
        )
        for unit, score in enumerate([0, 0.6, 0, 0, 0.9, 0, 0, 0, 0, 0])
    ]
    assert [unit for unit, (_, opened) in enumerate(results) if opened] == [1]
    assert [unit for unit, (closed, _) in enumerate(results) if closed] == [8]
    event = results[8][0]
    assert (event.start, event.end, event.start_s, event.end_s, event.peak_s, event.score) == (16, 80, 1, 5, 4.5, 0.9)


@pytest.mark.parametrize(
    ("missing_units", "gap_s", "event_count"), [(0, 0, 1), (0, 0.3, 1), (8, 4, 1), (140, 70, 2), (0, 3, 2), (0, -9, 2)]
)
def test_find_ranges_above_joins_across_skipped_units_but_not_lost_footage(missing_units, gap_s, event_count):
    curves = make_curves([[(0.9, 0, 10, 0.5), (0.9, missing_units, gap_s, 0.5)]], merge=60)
    assert len(curves.find_ranges_above(0.5)[0]) == event_count


@given(VIDEOS, MERGES)
def test_compute_joinable_maxima_any_curve_equals_plain_loop(videos, merge):
    curves = make_curves(videos, merge)
    expected = [curves.score[start:row].max(initial=-np.inf) for row, start in enumerate(curves.join_start)]
    assert compute_joinable_maxima(curves.score, curves.join_start).tolist() == expected


@pytest.mark.parametrize(("offset", "scale"), [(0.01, 0.9), (0.48, 0.02), (1e-6, 1e-5)])
def test_find_peak_ranges_scaled_curve_gives_same_ranges(offset, scale):
    shape = np.random.default_rng(0).normal(0.1, 0.03, 3000).clip(0)
    shape[300:330] += 0.7
    shape[1000:1700] += 0.9
    shape[2500:2504] += 0.5
    curves = make_regular_curves(offset + scale * shape)
    assert list_ranges(find_peak_ranges(curves, 3)) == [(300, 329), (1000, 1699), (2500, 2503)]


def test_find_peak_ranges_skips_flank_but_lists_second_peak():
    slope = np.concatenate([np.full(400, 0.1), np.linspace(0.9, 0.1, 100), np.full(50, 0.1), [0.2], np.full(50, 0.1)])
    assert list_ranges(find_peak_ranges(make_regular_curves(slope), 2)) == [(400, 449), (550, 550)]
    two_peaks = np.repeat([0.1, 0.9, 0.45, 0.7, 0.1], [100, 10, 30, 10, 100])
    assert list_ranges(find_peak_ranges(make_regular_curves(two_peaks), 5)) == [(100, 109), (140, 149)]


def test_find_peak_ranges_camera_with_higher_level_is_not_one_event():
    scores = np.full(200, 0.6)
    scores[50:60] = 0.62
    assert list_ranges(find_peak_ranges(make_regular_curves(scores, np.full(200, 0.3)), 5)) == [(50, 59)]


@given(VIDEOS, MERGES, st.integers(1, 6))
def test_find_peak_ranges_larger_count_only_adds_disjoint_ranges(videos, merge, count):
    curves = make_curves(videos, merge)
    first, last = find_peak_ranges(curves, count + 3)
    assert (curves.join_start[first[1:]] > last[:-1]).all()
    more_ranges = curves.rank_ranges(first, last)
    assert curves.rank_ranges(*find_peak_ranges(curves, count))[:count].tolist() == more_ranges[:count].tolist()
    assert curves.score[more_ranges[0, 2]] == curves.score.max()
