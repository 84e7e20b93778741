"""The tamper state of a timeline, from synthetic views."""

import numpy as np
import pytest

from tests.factories.views import TAMPERED_VIEWS, UNIT_S, USUAL_VIEW, extract_statistics
from vadscore.scores.tamper import KINDS, TamperMonitor

STEADY = [USUAL_VIEW] * 20


def classify_views(views, ignore=()):
    monitor = TamperMonitor()
    return [monitor.add_unit(index * UNIT_S, item) for index, item in enumerate(extract_statistics(views, ignore))]


def add_object(view, width):
    changed = view.copy()
    changed[:, :width] = 60
    return changed


@pytest.mark.parametrize("kind", TAMPERED_VIEWS)
def test_add_unit_tampered_view_has_its_kind_until_restored(kind):
    assert classify_views(STEADY + [TAMPERED_VIEWS[kind]] * 20 + STEADY) == [None] * 20 + [kind] * 20 + [None] * 20


@pytest.mark.parametrize(
    "view",
    [16 + 0.3 * (USUAL_VIEW - 16), 235 * (USUAL_VIEW / 235) ** 0.6, add_object(USUAL_VIEW, 48)],
    ids=["dimmed", "infrared", "half occluded"],
)
def test_add_unit_harmless_change_is_not_tampering(view):
    assert not any(classify_views(STEADY + [view] * 20))


def test_add_unit_cover_that_slides_in_over_seconds_is_detected():
    assert classify_views(STEADY + [add_object(USUAL_VIEW, width) for width in range(12, 97, 12)])[-1] == "covered"


def test_add_unit_dusk_and_lights_on_are_not_tampering():
    dusk = [16 + (USUAL_VIEW - 16) * 0.99**index for index in range(600)]
    kinds = classify_views(STEADY + dusk + STEADY + [TAMPERED_VIEWS["dark"]])
    assert not any(kinds[:-1]) and kinds[-1] == "dark"


def test_add_unit_camera_that_never_rests_is_not_tampered():
    assert not any(classify_views([np.roll(USUAL_VIEW, 7 * index, axis=1) for index in range(40)]))


def test_add_unit_change_in_ignored_region_is_not_tampering():
    views = STEADY + [np.hstack([TAMPERED_VIEWS["moved"][:, :76], USUAL_VIEW[:, 76:]])] * 5
    assert classify_views(views)[-1] == "moved" and not any(classify_views(views, [(0, 0, 0.8, 1)]))


@pytest.mark.parametrize(("kind", "expected"), [("moved", None), ("covered", "covered")])
def test_add_unit_accepts_moved_view_after_ten_minutes_and_never_a_covered_one(kind, expected):
    usual, changed = extract_statistics([USUAL_VIEW, TAMPERED_VIEWS[kind]])
    monitor = TamperMonitor()
    monitor.add_unit(0, usual)
    assert [monitor.add_unit(time, changed) for time in range(10, 700, 99)] == [kind] * 7
    assert monitor.add_unit(610, None) == expected and monitor.is_excluded == bool(expected)


def test_add_unit_other_view_after_long_outage_is_not_tampering():
    usual, moved = extract_statistics([USUAL_VIEW, TAMPERED_VIEWS["moved"]])
    monitor = TamperMonitor()
    assert [monitor.add_unit(*unit) for unit in [(0, usual), (60, None), (1000, moved)]] == [None] * 3


def test_extract_unchanged_view_stores_statistics_every_two_minutes():
    statistics = extract_statistics([USUAL_VIEW] * 460)
    assert len([item for item in statistics if item is not None]) == 3


@pytest.mark.parametrize("seed", range(5))
def test_add_units_equals_add_unit_in_a_loop(seed):
    rng = np.random.default_rng(seed)
    views = [extract_statistics([view])[0] for view in (USUAL_VIEW, *TAMPERED_VIEWS.values())]
    times = np.cumsum(rng.choice([1.0, 30.0, 400.0], 2000, p=[0.7, 0.297, 0.003]))
    statistics = {int(index): views[rng.integers(len(views))] for index in rng.choice(len(times), 60)}
    monitor = TamperMonitor()
    expected = [
        (KINDS.index(monitor.add_unit(time, statistics.get(index))), monitor.is_excluded)
        for index, time in enumerate(times)
    ]
    assert list(zip(*TamperMonitor().add_units(times, statistics), strict=True)) == expected
    assert len(set(expected)) > 3
