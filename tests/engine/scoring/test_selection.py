import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.replay import make_window, replay_scores, replay_windows
from tests.factories.runs import make_yes_no_loglik
from vadscore.engine.scoring.policies import AdaptivePolicy, Policy
from vadscore.engine.scoring.selection import Selection, Skipped, interpolate_answers
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit

CALIBRATED = Question("incident", "{}", ("normal", "fire"), sentences=(("calm",), ("fire",)), level=-5.5)


def replay_adaptive(scores, angles=None, still=(), changes=None, lag=0):
    """`angles` are the directions of the units' embeddings, in radians."""
    logliks = make_yes_no_loglik(np.asarray(scores))
    angles = np.zeros(len(scores)) if angles is None else angles
    embeddings = quantize_embeddings(np.stack([np.cos(angles), np.sin(angles)], 1))
    windows = [
        make_window(index, still=index in still, change=changes[index] if changes is not None else 0.0)
        for index in range(len(scores))
    ]

    def score_window(window):
        index = window.span.unit
        return ScoredUnit(**vars(window.span), loglik={CALIBRATED: logliks[index]}, embedding=embeddings[index])

    return replay_windows(Selection(AdaptivePolicy(), interpolate_answers), windows, score_window, lag)


def list_encoded(units):
    return [unit.unit for unit in units if not (unit.still or unit.interpolated)]


@settings(max_examples=40)
@given(st.integers(1, 400), st.integers(0, 30))
def test_grid_policy_any_lag_outputs_every_unit_on_the_line_between_scored_ones(unit_count, lag):
    scores = np.random.default_rng(unit_count).random(unit_count)
    units = replay_scores(scores, lag)
    scored = [unit.unit for unit in units if unit.scored]
    assert [unit.unit for unit in units] == list(range(unit_count))
    expected = np.interp(range(unit_count), scored, scores[scored])
    assert [unit.score() for unit in units] == pytest.approx(expected, abs=1e-6)
    assert scored == [unit.unit for unit in replay_scores(scores) if unit.scored]
    assert set(range(1, unit_count, 5)) <= set(scored) and len(scored) <= unit_count / 5 * (1 + 1 / 40) + 1.5


def test_grid_policy_peaks_and_sharp_changes_get_the_budget():
    scores = np.full(900, 0.1)
    scores[604:700] = 0.9
    assert [unit.unit for unit in replay_scores(scores) if unit.scored and unit.unit % 5 != 1] == [604, 698]
    rising = [unit.unit for unit in replay_scores(np.r_[np.zeros(200), np.linspace(0, 1, 200)]) if unit.scored]
    assert any(index % 5 != 1 for index in rising)


def test_grid_policy_later_units_change_no_decision():
    scores = np.random.default_rng(0).random(1000)
    expected = [unit.score() for unit in replay_scores(scores)[:502]]
    assert [unit.score() for unit in replay_scores(scores[:502])] == expected


@pytest.mark.parametrize("level", [0.01, 0.6])
def test_adaptive_policy_steady_motion_scores_the_onset_and_every_third_unit(level):
    assert list_encoded(replay_adaptive(np.full(15, level))) == [0, 1, 2, 3, 6, 9, 12, 14]


def test_adaptive_policy_changed_meaning_refines_the_interval():
    assert list_encoded(replay_adaptive(np.full(13, 0.01), np.arange(13) >= 8)) == [0, 1, 2, 3, 6, 7, 8, 9, 12]


def test_adaptive_policy_score_near_an_alert_refines_both_neighbouring_intervals():
    scores = np.full(16, 0.01)
    scores[8:10] = 0.5, 0.1
    units = replay_adaptive(scores)
    assert list_encoded(units) == [0, 1, 2, 3, 6, 7, 8, 9, 10, 11, 12, 15] and units[8].score() == pytest.approx(0.5)


def test_adaptive_policy_abrupt_change_is_scored_at_once():
    changes = np.full(13, 0.05)
    changes[7] = 0.4
    assert list_encoded(replay_adaptive(np.full(13, 0.01), changes=changes)) == [0, 1, 2, 3, 6, 7, 10, 12]


@settings(max_examples=40)
@given(st.integers(1, 120), st.integers(1, 30))
def test_adaptive_policy_any_lag_gives_the_same_units_and_still_ones_repeat_a_scored_one(unit_count, lag):
    random = np.random.default_rng(unit_count)
    scores = random.random(unit_count) ** 8
    angles = random.normal(0, 0.1, unit_count).cumsum()
    still = set(np.flatnonzero(random.random(unit_count) < 0.2)) - {0}
    units = replay_adaptive(scores, angles, still, lag=lag)
    expected = replay_adaptive(scores, angles, still)
    assert [(unit.unit, unit.interpolated, unit.score()) for unit in units] == [
        (index, unit.interpolated, unit.score()) for index, unit in enumerate(expected)
    ]
    for index in still:
        assert not units[index - 1].interpolated and units[index].score() == units[index - 1].score()


def test_selection_expired_anchor_skips_the_still_units_that_repeat_it():
    selection = Selection(Policy(), interpolate_answers)
    for index in range(3):
        selection.add_window(make_window(index, still=index == 1))
    expired, newest = selection.pop_requests()
    newest.result = ScoredUnit(**vars(newest.payload.span), loglik={})
    selection.add_results([newest, expired])
    assert not selection.pop_requests()
    assert [type(output) for output in selection.pop_outputs()] == [Skipped, Skipped, ScoredUnit]
