"""Days of synthetic units go through `CameraRecorder`, and its alerts are compared with the events of the run."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engine.live.helpers import get_ended_events
from tests.factories.embeddings import INCIDENT
from tests.factories.runs import make_metadata
from vadscore.engine.live.camera_recorder import CameraRecorder
from vadscore.engine.live.camera_thread import CameraUnit
from vadscore.engine.live.position import read_last_position
from vadscore.engine.search import select_events
from vadscore.events.monitor import CameraMonitor, restore_history
from vadscore.events.rules import AlertRule
from vadscore.kernels.readouts import log_softmax
from vadscore.store.background import BackgroundWriter
from vadscore.store.gaps import Gap, read_gaps
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.writer import RunWriter

VIDEO = Video("door", "rtsp://door", start_time=1_800_000_000.0, camera="door")
SKIPPED = np.nan
DOWN = np.inf


def simulate_watch(run, log_odds, first_start_s=0.0, unit_duration_s=0.5, close=True, question=INCIDENT):
    """Return the alerts of one process. `log_odds` has a value per unit, which may be `SKIPPED` or `DOWN`."""
    alerts = []
    with (
        RunWriter(run, make_metadata([question]), flush_interval_s=np.inf) as writer,
        BackgroundWriter(writer) as store,
    ):
        video = replace(VIDEO, id=store.call(writer.claim_video, "door"))
        position = store.call(read_last_position, writer, "door")
        monitor = CameraMonitor(run, AlertRule(question, 0.2, adaptive=True))
        restore_history(run, {"door": [monitor]}, video.start_time + first_start_s)
        recorder = CameraRecorder(video, store, [monitor], None, lambda alert, _: alerts.append(alert))
        for offset, value in enumerate(log_odds):
            index = (position.frame // 16 if position else 0) + offset
            start_s = first_start_s + offset * unit_duration_s
            end_s = start_s + unit_duration_s
            if np.isfinite(value):
                loglik = log_softmax(np.array([0, value, *[-30] * (len(question.answers) - 2)], float))
                unit = ScoredUnit(index, 16 * index, 16 * index + 16, start_s, end_s, {question: loglik})
                recorder.add_outputs([CameraUnit(video, unit)])
            else:
                cause = "down" if value == DOWN else "overload"
                recorder.add_outputs([Gap("door", video.start_time + start_s, video.start_time + end_s, cause)])
        if close:
            recorder.close()
    return alerts


def read_events(run):
    return set(select_events(run, default_top=None).build_events())


@pytest.mark.parametrize("missing", [SKIPPED, DOWN])
@pytest.mark.parametrize(("outage_s", "event_count"), [(1, 1), (15, 1), (59, 1), (61, 4)])
def test_camera_recorder_outages_under_a_minute_do_not_split_an_event(run, missing, outage_s, event_count):
    alerts = simulate_watch(run, [-6] * 10 + ([3] * 6 + [missing] * 2 * outage_s) * 4 + [-6] * 20)
    assert len(alerts) == 2 * event_count and get_ended_events(alerts) == read_events(run)


@pytest.mark.parametrize(("outage_s", "expected_kinds"), [(50, ["start"]), (70, ["start", "end"])])
def test_camera_recorder_ongoing_outage_is_stored_and_ends_the_event(run, outage_s, expected_kinds):
    alerts = simulate_watch(run, [3] + [DOWN] * 2 * outage_s, close=False)
    assert [alert.kind for alert in alerts] == expected_kinds
    assert [gap.end - gap.start for gap in read_gaps(run)] == [10.5] * int(outage_s / 10.5)


def test_camera_recorder_days_of_gaps_and_restarts_match_stored_events(run):
    rng = np.random.default_rng(0)
    unit_duration_s = 50.0
    unit_count = 900
    question = replace(INCIDENT, min_level=None)  # The correction then shifts scores in both directions.
    alerts = []
    for process_index in range(8):
        log_odds = rng.normal(-3, 1.5, unit_count)
        log_odds[[0, 1, -1]] = 5  # An incident spans each restart.
        for missing in SKIPPED, DOWN:
            log_odds[rng.choice(np.arange(2, unit_count - 1), 40)] = missing
        first_start_s = process_index * (unit_count * unit_duration_s + 3)
        alerts += simulate_watch(run, log_odds, first_start_s, unit_duration_s, question=question)
    assert get_ended_events(alerts) == read_events(run)
    thresholds = [alert.threshold for alert in alerts]
    assert thresholds[0] == 0.2 and min(thresholds[len(thresholds) // 2 :]) > 0.5
