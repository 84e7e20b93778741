import math
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from tests.commands import run_cli
from tests.events.helpers import DAY_S, START_TIME, add_recording, list_events, make_scores
from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from vadscore.engine.search import find_events, select_events
from vadscore.events.identity import mark_event
from vadscore.events.thresholds import BLOCK_S, HISTORY_BLOCKS, AdaptiveThreshold, get_initial_threshold
from vadscore.store import index
from vadscore.store.questions import build_phrase_question, read_questions
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig
from vadscore.store.writer import RunWriter


def compute_reference_thresholds(scores, times, initial):
    blocks = times // BLOCK_S
    maxima = dict.fromkeys(blocks, 0.0)
    onset_block = None
    last_high_time = -math.inf
    for score, time, block in zip(scores, times, blocks, strict=True):
        if score >= initial:
            onset_block = block if time - last_high_time > 30 else onset_block
            last_high_time = time
        if score < initial or onset_block == block:
            maxima[block] = max(maxima[block], score)
    for block in blocks:
        history = [other for other in maxima if block - HISTORY_BLOCKS <= other < block]
        if len(history) < 3:
            yield initial
            continue
        peaks = sorted((maxima[other] for other in history), reverse=True) + [0] * 13
        outlier_limit = expit(logit(peaks[int(np.clip(math.ceil((block - min(history)) / 4), 3, 13)) - 1]) + 1)
        if peaks[2] > outlier_limit:
            peaks = [peak for peak in peaks if peak <= outlier_limit]
        yield np.clip(peaks[2], expit(logit(initial) - len(history) / HISTORY_BLOCKS), expit(logit(initial) + 4))


UNITS = st.tuples(st.sampled_from([0.01, 0.19, 0.3, 0.6, 0.999]), st.sampled_from([1, 25, 25, 440, 899, 900, DAY_S]))


@given(st.lists(UNITS, min_size=1, max_size=40))
def test_update_thresholds_in_bulk_and_by_unit_equals_reference(units):
    scores, steps = np.array(units).T
    times = np.cumsum(steps)
    thresholds = AdaptiveThreshold(0.2).update_thresholds(scores, times)
    assert thresholds == pytest.approx(list(compute_reference_thresholds(scores, times, 0.2)))
    by_unit = AdaptiveThreshold(0.2)
    assert thresholds.tolist() == [
        by_unit.update_thresholds(*unit)[0] for unit in np.stack([scores, times], 1)[..., None]
    ]


@pytest.mark.parametrize("level", [-5.5, -4, -3])
def test_update_thresholds_any_level_gives_about_one_false_alarm_a_day(level):
    times = np.arange(0, 63 * DAY_S, 10.0)
    scores = expit(np.random.default_rng(0).normal(level, 1, len(times)))
    alarms = (scores >= AdaptiveThreshold(0.2).update_thresholds(scores, times)) & (times >= 3 * DAY_S)
    assert 0.7 < alarms.sum() / 60 < 1.3


@pytest.mark.parametrize("quiet_s", [0, 600, 2 * DAY_S])
def test_update_thresholds_incident_of_many_hours_keeps_threshold(quiet_s):
    times = np.arange(0, quiet_s + 12 * 3600, 5.0)
    scores = np.where(times < quiet_s, 0.02, np.random.default_rng(0).uniform(0.5, 0.7, len(times)))
    scores[::7] = 0.02
    assert AdaptiveThreshold(0.2).update_thresholds(scores, times).max() == 0.2


@pytest.mark.parametrize("incidents_per_day", [1, 3, 4])
@pytest.mark.parametrize("continuous", [True, False])
def test_update_thresholds_unmarked_incidents_do_not_hide_lower_one(incidents_per_day, continuous):
    """Without `continuous`, the recorder writes only during the incidents."""
    times = np.arange(0, 7 * DAY_S, 60.0)
    scores = expit(np.random.default_rng(0).normal(-4, 0.5, len(times)))
    incident_rows = np.arange(100, len(times), 1440 // incidents_per_day)
    scores[incident_rows] = np.linspace(0.95, 0.5, len(incident_rows))
    rows = slice(None) if continuous else incident_rows
    assert AdaptiveThreshold(0.2).update_thresholds(scores[rows], times[rows]).max() <= 0.2


def write_three_days(run, incident_rows, incident_score):
    """A camera with a unit a minute, and one more incident at 0.6 after those at `incident_rows`."""
    scores = make_scores(4400, *((row, row + 1, incident_score) for row in incident_rows), (4390, 4391, 0.6))
    return add_recording(run, "days", scores, 0, unit_s=60)


def list_alert_scores(run):
    return [round(event.score, 2) for event in select_events(run, default_top=None).build_events()]


def test_mark_event_true_events_never_raise_threshold(tmp_path):
    write_three_days(tmp_path, range(200, 4200, 200), 0.9)  # too many to be outliers
    assert 0.6 not in list_alert_scores(tmp_path)
    for event in find_events(tmp_path, threshold=0.8):
        mark_event(tmp_path, event, "true")
    assert list_alert_scores(tmp_path) == [0.9] * 20 + [0.6]


def test_mark_event_false_alarms_raise_threshold_although_rare(tmp_path):
    write_three_days(tmp_path, [500, 1900, 3300], 0.9)
    assert list_alert_scores(tmp_path) == [0.9, 0.9, 0.9, 0.6]
    for event in find_events(tmp_path, threshold=0.8):
        mark_event(tmp_path, event, "false")
    assert list_alert_scores(tmp_path) == [0.9, 0.9, 0.9]


def test_get_initial_threshold_depends_on_question_and_model():
    metadata = make_metadata()
    assert get_initial_threshold(metadata, read_questions("incidents")[0]) == 0.2
    assert get_initial_threshold(metadata, build_phrase_question("a dog")) == 0.8
    assert get_initial_threshold(metadata, YES_NO) == 0.5
    assert get_initial_threshold(make_metadata(model="HuggingFaceTB/SmolVLM2-256M-Video-Instruct"), YES_NO) == 0.3


@pytest.fixture
def week_run(tmp_path, monkeypatch):
    """A busy camera, a calm one and one with a fixed threshold, in files of three hours with a unit a minute."""
    monkeypatch.setattr(index, "MAX_SEGMENT_ROWS", 600)
    rng = np.random.default_rng(0)
    metadata = make_metadata(cameras=(CameraConfig("fixed", threshold=0.9),))
    with RunWriter(tmp_path / "run", metadata, flush_interval_s=np.inf) as writer:
        for file_index in range(56):
            for camera, level in ("busy", -1), ("calm", -4), ("fixed", -1):
                record = {"frame_count": 180 * 16, "start_time": START_TIME + file_index * 10800, "camera": camera}
                rows = make_rows(YES_NO, make_yes_no_loglik(expit(rng.normal(level, 1, 180))), fps=16 / 60)
                writer.append_rows(Video(f"{camera}/{file_index}", "gone.mp4", time_source="test", **record), rows)
            writer.flush()
    return tmp_path / "run"


def test_select_events_with_since_has_thresholds_of_whole_run(week_run):
    since = datetime.fromtimestamp(START_TIME + 5.5 * DAY_S, UTC)
    whole = select_events(week_run, default_top=None)
    part = select_events(week_run, default_top=None, since=since)
    assert len(part.curves.score) < 0.8 * len(whole.curves.score)
    assert part.threshold[part.curves.selected].tolist() == whole.threshold.reshape(3, -1)[:, -2160:].ravel().tolist()
    assert part.build_events() == [event for event in whole.build_events() if event.time >= since] != []
    busy, calm, fixed = whole.threshold.reshape(3, -1)
    assert busy[0] == calm[0] == 0.5
    assert busy[-1] > 0.85 and calm[-1] < 0.4 and set(fixed) == {0.9}

    assert len(list_events(week_run, "--new")) == len(whole.build_events())
    assert "each camera's threshold" in run_cli("events", week_run, "--new").stderr
