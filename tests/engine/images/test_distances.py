import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from vadscore.engine.images.describe import PROMPTS
from vadscore.engine.images.method import SCENARIOS
from vadscore.engine.images.neighbours import compute_min_held_out_count, compute_threshold, find_nearest
from vadscore.engine.images.probe import Probe
from vadscore.errors import VadscoreError
from vadscore.store.questions import Question

BANK = Probe(
    questions=[
        Question("juice", "?", ("Red", "Yellow")),
        Question("fruit", "?", ("Cherry", "Lemon")),
        Question("full", "?"),
    ]
)


def sample_loglik(rng, juice, fruit, full=3.0):
    odds = np.array([juice, fruit, full]) + rng.normal(0, 0.1, 3)
    return -np.logaddexp(0, np.stack([odds, -odds], 1)).ravel().astype(np.float32)


def test_find_nearest_equals_scikit_learn():
    normal, points = np.random.default_rng(0).normal(size=(2, 300, 7))
    peer = NearestNeighbors(n_neighbors=5).fit(normal)
    for actual, expected in (
        (find_nearest(points, normal), peer.kneighbors(points)),
        (find_nearest(normal, normal, np.arange(300)), peer.kneighbors()),
    ):
        np.testing.assert_allclose(actual[0], expected[0])
        np.testing.assert_array_equal(actual[1], expected[1])
    assert not find_nearest(normal, normal)[0][:, 0].any()


@pytest.mark.parametrize(
    ("count", "requested_rate", "expected_rate"), [(19, 0.05, 0.05), (50, 0.05, 2 / 51), (10, 0.01, 1 / 11)]
)
def test_compute_threshold_achieves_stated_rate(count, requested_rate, expected_rate):
    scores = np.random.default_rng(0).exponential(size=(4000, count + 1))
    assert compute_threshold(scores[0, 1:], requested_rate)[1] == pytest.approx(expected_rate)
    assert np.mean([row[0] > compute_threshold(row[1:], requested_rate)[0] for row in scores]) == pytest.approx(
        expected_rate, abs=0.012
    )
    assert (count >= compute_min_held_out_count(requested_rate)) == (expected_rate <= requested_rate)


def test_probe_multimodal_normal_data_names_changed_answer():
    rng = np.random.default_rng(0)
    normal = [sample_loglik(rng, kind, kind) for kind in (-3, 3) * 20]
    normal_model, held_out = BANK.fit_and_hold_out(None, normal, 19)
    normal_prediction, mismatched, empty = normal_model.predict(
        [sample_loglik(rng, 3, 3), sample_loglik(rng, 3, -3), sample_loglik(rng, 3, 3, -1)]
    )
    assert len(held_out) == 40 and normal_prediction.score < held_out.max() < min(mismatched.score, empty.score) / 3
    assert mismatched.reason.startswith(("fruit: Cherry (9", "juice: Yellow (9"))
    assert empty.reason.startswith("full: No (7") and empty.reason.split("; ")[0].endswith("usually 5%)")
    assert empty.sentences[0].startswith("Asked about “full”, the model answers “No” with 7")
    assert normal_prediction.nearest_index % 2 == 1


def test_probe_constant_answers_ignore_rounding():
    same = np.log(np.full(6, 0.5, np.float32))
    identical, rounded, moved = (
        prediction.score for prediction in BANK.fit(None, [same] * 10).predict([same, same + 1e-6, same - 1])
    )
    assert identical == 0 and rounded < 0.01 and moved > 10


def test_scenarios_have_bank_and_prompt():
    assert set(PROMPTS["describe"]) == set(SCENARIOS) and len(SCENARIOS) == 12
    assert all(len(Probe(name).required_questions) >= 8 for name in SCENARIOS)


def test_probe_too_many_answers_raises():
    with pytest.raises(VadscoreError, match="limit is 2,048"):
        Probe(questions=[Question(name, "?", tuple(map(str, range(1000)))) for name in "abc"])
