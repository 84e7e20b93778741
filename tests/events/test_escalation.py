import numpy as np
import pytest
from scipy import signal
from scipy.special import expit, log_softmax

from tests.events.helpers import (
    DAY_S,
    add_recording,
    list_events,
    list_ranges,
    make_answers,
    make_regular_curves,
    make_scores,
    track_events,
)
from vadscore.events.escalation import split_at_escalations
from vadscore.events.grouping import ScoreCurves
from vadscore.store.questions import Question


def find_alert_ranges(curves, threshold=0.2):
    return split_at_escalations(curves, threshold, *curves.find_ranges_above(threshold))


def test_events_new_incidents_during_endless_event_are_each_delivered_once(tmp_path):
    rng = np.random.default_rng(0)
    delivered = []
    for hour, peaks in enumerate([[], [(600, 610, 0.97), (1800, 1810, 0.97)], []]):
        scores = np.maximum(rng.uniform(0.55, 0.7, 3600), make_scores(3600, *peaks))
        add_recording(tmp_path, f"hour{hour}", scores, 3600 * hour)
        delivered += [(event["video"], event["start_s"]) for event in list_events(tmp_path, "--new")]
    assert sorted(delivered) == [("hour0", 0), ("hour1", 600), ("hour1", 1800)]
    assert len(list_events(tmp_path, "--threshold", 0.5)) == 1  # A plain listing has every range at the threshold.


def test_events_new_escalation_in_last_unit_of_grown_file_is_delivered(tmp_path):
    add_recording(tmp_path, "a", make_scores(600, base=0.6), 0)
    assert len(list_events(tmp_path, "--new")) == 1
    add_recording(tmp_path, "a", make_scores(700, (599, 610, 0.97), base=0.6), 0)
    assert [event["start_s"] for event in list_events(tmp_path, "--new")] == [599]


def test_split_at_escalations_other_kind_at_same_score_begins_event():
    question = Question("kinds", "{}", ("normal", "fire", "fight"), sentences=(("a",), ("b",), ("c",)))
    logits = np.tile([0.0, 4.0, -3.0], (600, 1))
    logits[400:410] = 0, -3, 4
    units = np.arange(600)
    loglik = log_softmax(logits, axis=1).astype(np.float32)
    curves = ScoreCurves.from_answers(make_answers(question, np.array([0, 600]), units, units / 1, units + 1.0, loglik))
    assert list_ranges(find_alert_ranges(curves)) == [(0, 399), (400, 599)]


def test_split_at_escalations_incident_that_builds_up_stays_one_event():
    scores = np.concatenate([np.linspace(0.21, 0.99, 100), np.full(1000, 0.99)])
    assert list_ranges(find_alert_ranges(make_regular_curves(scores, unit_s=1))) == [(0, 1099)]


@pytest.mark.parametrize(("deviation", "memory"), [(0.1, 0), (0.3, 0.9), (0.6, 0.9), (1, 0)])
def test_split_at_escalations_stationary_noise_splits_about_once_a_day_at_most(deviation, memory):
    noise = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], np.random.default_rng(0).normal(size=4 * DAY_S))
    first, _ = find_alert_ranges(make_regular_curves(expit(2 + deviation * noise)))
    assert len(first) <= 1 + 3  # in two days


@pytest.mark.parametrize("seed", range(3))
def test_add_unit_long_events_split_as_arrays_do(seed):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 0.3, 900) + 4 * (rng.random(900) < 0.01) - 4 * (rng.random(900) < 0.02)
    curves = make_regular_curves(expit(log_odds), unit_s=4)
    ranges = find_alert_ranges(curves)
    assert len(ranges[0]) > len(curves.find_ranges_above(0.2)[0])
    events = curves.build_events(curves.rank_ranges(*ranges), 0.2)
    assert sorted(events, key=lambda event: event.start) == track_events(curves, 0.2)[0]
