import numpy as np
import pytest
from scipy import signal, stats
from scipy.special import expit

from tests.events.helpers import make_regular_curves
from vadscore.errors import InputError
from vadscore.events.calibration import _compute_upper_bound, calibrate_threshold

UNITS_PER_HOUR = 7200


def make_normal_curves(rng, hours, memory, level_deviation):
    """Ten-minute videos with autoregressive log-odds, each around its own level."""
    noise = rng.normal(size=(6 * hours, UNITS_PER_HOUR // 6 + 50))
    log_odds = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[:, 50:]
    return make_regular_curves(*expit(log_odds - 3 + level_deviation * rng.normal(size=(len(noise), 1))))


@pytest.mark.parametrize(("memory", "level_deviation", "min_coverage"), [(0, 0, 0.9), (0.9, 0, 0.9), (0.9, 1, 0.8)])
def test_calibrate_threshold_rate_holds_on_unseen_footage(memory, level_deviation, min_coverage):
    rng = np.random.default_rng(0)
    unseen = make_normal_curves(rng, 100, memory, level_deviation)
    samples = [make_normal_curves(rng, 6, memory, level_deviation) for _ in range(40)]
    for target_rate in (1, 5, 20):
        thresholds = [calibrate_threshold(sample, target_rate).threshold for sample in samples]
        rates = np.array([len(unseen.find_ranges_above(threshold)[0]) / 100 for threshold in thresholds])
        print(f"{target_rate} an hour: {rates.mean():.2f}, held in {np.mean(rates <= target_rate):.0%}")
        assert np.mean(rates <= target_rate) >= min_coverage
        assert target_rate / 8 < rates.mean() < target_rate  # A threshold of 1 would hold too, and find nothing.


def test_compute_upper_bound_is_just_above_exact_poisson_bound():
    counts = np.arange(5000)
    ratios = _compute_upper_bound(counts) / stats.gamma.ppf(0.95, counts + 1)
    assert 1 <= ratios.min() <= ratios.max() < 1.01


def test_calibrate_threshold_huge_rate_does_not_merge_all_footage():
    curves = make_normal_curves(np.random.default_rng(1), 1, 0.9, 0)
    calibration = calibrate_threshold(curves, 1e6)
    first, last = curves.find_ranges_above(calibration.threshold)
    assert calibration.alarm_count == len(first) > 50
    assert (last - first + 1).sum() < 0.6 * UNITS_PER_HOUR
    assert calibrate_threshold(make_regular_curves(*np.full((6, 1200), 0.25)), 1e6).alarm_count == 0


def test_calibrate_threshold_tied_peaks_are_all_in_or_all_out():
    scores = np.full(4 * UNITS_PER_HOUR, 0.1)
    scores[::200] = 0.5
    scores[100::9000] = 0.9
    calibration = calibrate_threshold(make_regular_curves(scores), 5)
    assert calibration.alarm_count == 4
    assert calibration.threshold == pytest.approx(0.5)


def test_calibrate_threshold_short_footage_reports_required_duration(caplog):
    curves = make_normal_curves(np.random.default_rng(2), 1, 0.9, 0)
    with pytest.raises(InputError, match=r"60 minutes of normal .* too short .* score 6 hours of it, or allow 3 an"):
        calibrate_threshold(curves, 0.5)
    assert calibrate_threshold(curves, 2).threshold > curves.score.max()
    assert "too short for 2 false alarms an hour" in caplog.text
    caplog.clear()
    calibrate_threshold(curves, 10)
    assert not caplog.text
