from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.factories.runs import write_run
from vadscore import Question, open_run
from vadscore.errors import UsageError
from vadscore.scores.correction import LEVEL_PERIOD_S, Correction, UnitCorrection, get_correction_start
from vadscore.store.event_tables import VideoSpan, update_mark, upsert_event
from vadscore.store.questions import INCIDENT_QUESTION_SET, read_questions
from vadscore.store.state import write_state

LEVEL = -5.0


def correct_in_chunks(log_odds, times=None, chunk_count=1, excluded=None):
    log_odds = np.asarray(log_odds, float)
    times = np.arange(len(log_odds)) / 2 if times is None else times
    excluded = np.zeros(len(log_odds), bool) if excluded is None else excluded
    loglik = np.stack([np.zeros(len(log_odds)), log_odds], 1)
    correction = Correction(LEVEL)
    chunks = [chunk for chunk in np.array_split(np.arange(len(log_odds)), chunk_count) if len(chunk)]
    shifts = [correction.compute_shifts(loglik[chunk], times[chunk], excluded[chunk]) for chunk in chunks]
    return log_odds + np.concatenate(shifts)


def correct_with_reference_loop(log_odds, times, excluded):
    periods = times // LEVEL_PERIOD_S
    window_means = []
    corrected = []
    smoothed = []
    restart_index = 0
    for index, period in enumerate(periods):
        if index and (times[index] - times[index - 1] > 60 or period != periods[index - 1]):
            restart_index = index
        normal_means = [mean for mean_period, mean in window_means if mean_period >= period - 1 and mean < LEVEL + 6]
        weight = len(normal_means) / (len(normal_means) + 8)
        corrected.append(log_odds[index] - np.clip(min(normal_means, default=LEVEL) - LEVEL, -4, 4) * weight / 2)
        smoothed.append(0.75 * corrected[index] + 0.25 * corrected[max(index - 1, restart_index)])
        if index - restart_index >= 3 and not excluded[index - 3 : index + 1].any():
            window_means.append((period, np.mean(log_odds[index - 3 : index + 1])))
    return smoothed


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 90), st.sampled_from([0, 0.1]))
def test_compute_shifts_in_any_chunks_equals_reference_and_needs_only_recent_rows(seed, chunk_count, excluded_share):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-3, 4, 80)
    times = np.cumsum(random.choice([0.5, 70, 9000], 80, p=[0.85, 0.05, 0.1]))
    excluded = random.random(80) < excluded_share
    actual = correct_in_chunks(log_odds, times, chunk_count, excluded)
    np.testing.assert_allclose(actual, correct_with_reference_loop(log_odds, times, excluded), atol=1e-9)
    recent = times >= get_correction_start(times[-1])
    last = correct_in_chunks(log_odds[recent], times[recent], excluded=excluded[recent])[-1]
    assert last == pytest.approx(actual[-1], abs=1e-9)


def test_compute_shifts_on_different_levels_halves_their_distance():
    shop, lane = (correct_in_chunks(np.full(400, level))[-1] for level in (-1.0, -9.0))
    assert shop - lane == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize(("calm_units", "incident", "hours"), [(100, -2.0, 5), (100, 2.0, 30), (0, 2.0, 30)])
def test_compute_shifts_during_lasting_incident_keeps_its_score(calm_units, incident, hours):
    actual = correct_in_chunks(np.r_[np.full(calm_units, LEVEL), np.full(7200 * hours, incident)])
    assert actual[calm_units + 2 :].min() == pytest.approx(incident)


@pytest.mark.parametrize(("mark", "expected_shift"), [("true", 0), ("false", -2), (None, -2)])
def test_open_run_with_event_marked_true_leaves_it_out_of_level(tmp_path, mark, expected_shift):
    question = Question("q", "{}", ("normal", "fire"), sentences=(("a",), ("b",)), level=LEVEL)
    write_run(tmp_path, {"other": {question: np.zeros((4, 2))}, "clip": {question: np.tile([0, -1.0], (400, 1))}})
    with write_state(tmp_path) as connection:
        upsert_event(connection, "id", "incident", "q", [VideoSpan(open_run(tmp_path).videos["clip"].id, 0, 1000)])
        update_mark(connection, "id", mark)
    normal, fire = open_run(tmp_path).answers().loglik[399]
    assert fire - normal == pytest.approx(-1 + expected_shift, abs=0.05)


@pytest.mark.parametrize(
    ("has_min_level", "camera_offset", "expected_shift"), [(True, -4, 0), (True, 4, -2), (False, -4, 2), (False, 4, -2)]
)
def test_builtin_question_with_min_level_only_lowers_stored_and_live_scores(
    tmp_path, has_min_level, camera_offset, expected_shift
):
    (question,) = read_questions(INCIDENT_QUESTION_SET)
    question = question if has_min_level else replace(question, min_level=None)
    loglik = np.full((400, len(question.answers)), -50, np.float32)
    loglik[:, :2] = 0, question.level + camera_offset
    stored = open_run(write_run(tmp_path, {"clip": {question: loglik}})).answers().loglik
    assert stored[-1, 1] - stored[-1, 0] == pytest.approx(loglik[-1, 1] + expected_shift, abs=0.05)
    np.testing.assert_allclose(UnitCorrection().correct_loglik(question, loglik, np.arange(400) / 2), stored, atol=1e-5)


@pytest.mark.parametrize(("level", "min_level"), [(None, -5), (LEVEL, "low"), (LEVEL, float("nan"))])
def test_question_with_invalid_min_level_raises(level, min_level):
    with pytest.raises(UsageError, match="min_level"):
        Question("q", "{}", ("normal", "fire"), sentences=(("a",), ("b",)), level=level, min_level=min_level)
