from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from tests.events.helpers import START_TIME
from tests.factories.runs import make_metadata, make_yes_no_loglik
from tests.factories.views import TAMPERED_VIEWS, USUAL_VIEW, extract_statistics
from vadscore import open_run
from vadscore.engine.search import select_events
from vadscore.events.monitor import CameraMonitor
from vadscore.events.rules import AlertRule
from vadscore.store.questions import Question
from vadscore.store.records import Scene, ScoredUnit, Video
from vadscore.store.writer import RunWriter

QUESTION = Question("incident", "{}", ("normal", "theft"), sentences=(("a",), ("b",)), level=-5.5)
UNIT_S = 10


def write_camera(run, log_odds, is_dark):
    """Returns the camera's record and its units. Only a unit whose view has changed has statistics."""
    statistics = dict(zip((False, True), extract_statistics([USUAL_VIEW, TAMPERED_VIEWS["dark"]]), strict=True))
    units = []
    with RunWriter(run, make_metadata((QUESTION,), regions=True)) as writer:
        video = Video("gate", "rtsp://gate", start_time=START_TIME, camera="gate", id=writer.claim_video("gate"))
        for index, loglik in enumerate(make_yes_no_loglik(expit(log_odds))):
            has_changed = index == 0 or is_dark[index] != is_dark[index - 1]
            scene = Scene(statistics=statistics[is_dark[index]]) if has_changed else None
            span = index, 16 * index, 16 * index + 16, UNIT_S * index, UNIT_S * (index + 1)
            units.append(ScoredUnit(*span, {QUESTION: loglik}, scene=scene))
            writer.append_unit(video, units[-1])
    return video, units


def test_answers_after_dark_view_equal_those_of_clean_video(tmp_path):
    is_dark = np.isin(np.arange(300), range(200, 220))
    write_camera(tmp_path / "clean", np.full(300, -3.0), np.zeros(300, bool))
    write_camera(tmp_path / "dark", np.where(is_dark, -12.0, -3.0), is_dark)
    clean, dark = (open_run(tmp_path / name) for name in ("clean", "dark"))
    assert dark.scores().score[221:] == pytest.approx(clean.scores().score[221:], rel=0.01)
    without_statistics = replace(dark, card=replace(dark.card, regions=False))
    assert without_statistics.scores().score[-1] > 2 * clean.scores().score[-1]


def test_threshold_ignores_tampered_units_live_and_stored(tmp_path):
    is_dark = np.arange(510) % 90 // 10 == 4  # 100 seconds of every quarter of an hour
    video, units = write_camera(tmp_path, np.where(is_dark, 1.0, -5.5), is_dark)
    events = sorted(select_events(tmp_path, default_top=None).build_events(), key=lambda event: event.start)
    assert [event.threshold for event in events] == [0.2] * 6
    monitor = CameraMonitor(tmp_path, AlertRule(QUESTION, 0.2, adaptive=True))
    alerts = [alert for unit in units for alert, _ in monitor.process_unit(video, unit, None)]
    assert [alert.event for alert in alerts if alert.kind == "end"] == events
