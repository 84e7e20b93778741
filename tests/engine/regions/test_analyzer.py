"""Tracks in rendered scenes. Each scene is a function that draws on a textured background at a time in seconds."""

from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from vadscore.engine.regions import SceneAnalyzer
from vadscore.engine.regions.crop_budget import CROPS_PER_UNIT, MAX_SAVED_CROPS
from vadscore.engine.regions.images import cut_crops, read_image
from vadscore.engine.video.change_detection import ChangeDetector
from vadscore.engine.video.frames import ArrayFrame, PyAVFrame
from vadscore.engine.video.local_change import LocalChangeDetector
from vadscore.store.records import Span

HEIGHT = 180
WIDTH = 320
UNIT_S = 16 / 30
TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).normal(120, 60, (HEIGHT, WIDTH)).astype(np.float32), (0, 0), 1.5)
NOISE = np.random.default_rng(1).normal(0, 1.5, (7, HEIGHT, WIDTH)).astype(np.float32)
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)


def analyze_scene(draw, duration_s, ignore=(), analyzer=None):
    """Return each unit's regions, and each unit's crops."""
    analyzer = analyzer or SceneAnalyzer(ignore)
    detector = ChangeDetector(ignore)
    regions = []
    crops = []
    for unit in range(round(duration_s / UNIT_S)):
        frames = []
        for time_s in (unit + 0.5) * UNIT_S, (unit + 0.5) * UNIT_S - 0.2:
            image = TEXTURE + NOISE[round(30 * time_s) % len(NOISE)]
            draw(image, time_s)
            frames.append(ArrayFrame(cv2.cvtColor(image.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB), time_s))
        span = Span(unit, 16 * unit, 16 * unit + 16, unit * UNIT_S, (unit + 1) * UNIT_S)
        scene, unit_crops = analyzer.analyze(*frames, span, detector.is_still(frames[0]))
        regions.append(scene.regions if scene else ())
        crops.append(unit_crops)
    return regions, crops


def draw_figure(image, left, top=80, width=10, height=30, level=30):
    image[round(top) : round(top) + height, max(round(left), 0) : max(round(left) + width, 0)] = level


def draw_walker(image, time_s):
    draw_figure(image, 20 * (time_s - 3))


def list_states(regions):
    return [sorted(region.state for region in unit_regions) for unit_regions in regions]


def test_analyze_walker_gives_one_track_with_box_velocity_and_crop():
    regions, crops = analyze_scene(draw_walker, 12)
    first_unit = next(unit for unit, unit_regions in enumerate(regions) if unit_regions)
    assert 3 <= first_unit * UNIT_S <= 4.5
    assert len({region.track for unit_regions in regions for region in unit_regions}) == 1
    for unit, (region,) in list(enumerate(regions))[first_unit + 1 :]:
        left = 20 * ((unit + 0.5) * UNIT_S - 3)
        assert np.multiply(region.box, [WIDTH, HEIGHT] * 2) == pytest.approx((left, 80, left + 10, 110), abs=2)
        assert np.multiply(region.velocity, (WIDTH, HEIGHT)) == pytest.approx((20, 0), abs=4)
    (crop,) = crops[first_unit].values()
    assert crop.shape[0] == crop.shape[1] and crop.min() == 30
    assert sum(map(len, crops)) == 2


def test_analyze_figure_of_3_percent_in_1080p_is_tracked_although_units_are_still():
    analyzer = SceneAnalyzer()
    detector = ChangeDetector()
    planes = np.full((1620, 1920), 128, np.uint8)
    tracked_units = []
    for unit in range(10):
        frames = []
        for time_s in unit * UNIT_S + 0.2, unit * UNIT_S:
            image = planes.copy()
            if unit >= 4:
                draw_figure(image, 900 + 25 * time_s, 500, 11, 32, 95)
            frames.append(PyAVFrame(av.VideoFrame.from_ndarray(image, format="yuv420p"), time_s))
        is_still = detector.is_still(frames[0])
        scene, _ = analyzer.analyze(*frames, Span(unit, 0, 0, unit * UNIT_S, (unit + 1) * UNIT_S), is_still)
        assert is_still or not unit
        tracked_units += [unit] if scene and scene.regions else []
    assert tracked_units[-4:] == [6, 7, 8, 9]


def test_analyze_figure_that_stops_keeps_its_track():
    regions, _ = analyze_scene(
        lambda image, time_s: draw_figure(image, 20 * (min(time_s, 8) + max(time_s - 40, 0) - 3)), 44
    )
    states = list_states(regions)
    assert states[20:75] == [["stopped"]] * 55
    assert states[-1] == ["moving"]
    assert len({region.track for unit_regions in regions for region in unit_regions}) == 1


def test_analyze_figure_in_first_frame_leaves_no_ghost():
    regions, _ = analyze_scene(lambda image, time_s: draw_figure(image, 100 + 20 * time_s), 10)
    assert list_states(regions)[4:] == [["moving"]] * (len(regions) - 4)


@pytest.mark.parametrize("is_left_behind", [True, False])
def test_analyze_object_that_appears_or_disappears_as_walker_passes_gets_a_track(is_left_behind):
    def draw(image, time_s):
        if (time_s > 12) == is_left_behind:
            draw_figure(image, 80, 100, 12, 10, 230)
        draw_figure(image, 40 * (time_s - 10))

    regions, crops = analyze_scene(draw, 24)
    state = "stopped" if is_left_behind else "removed"
    unit, index = next(
        (unit, index) for unit, items in enumerate(regions) for index, item in enumerate(items) if item.state == state
    )
    assert np.multiply(regions[unit][index].box, [WIDTH, HEIGHT] * 2) == pytest.approx((80, 100, 92, 110), abs=2)
    assert crops[unit][index].max() == 230
    assert list_states(regions)[-1] == (["stopped"] if is_left_behind else [])


def draw_leaves(image, time_s):
    sway = 2.5 * np.sin(ROWS / 17 + 5 * time_s) * np.cos(COLUMNS / 23 + 3 * time_s)
    image[:90] = cv2.remap(
        3 * TEXTURE - 240, COLUMNS + sway, ROWS + sway / 2, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )[:90]


def draw_shadow(image, time_s):
    image[60:120, max(round(25 * time_s) - 80, 0) : max(round(25 * time_s) - 30, 0)] *= 0.6


def draw_headlights(image, time_s):
    image += 90 * np.exp(-((COLUMNS - 30 * (time_s - 4)) ** 2 / 1500 + (ROWS - 100) ** 2 / 600))


def draw_rain(image, time_s):
    for left, top in np.random.default_rng(round(30 * time_s)).random((25, 2)) * (WIDTH, HEIGHT):
        draw_figure(image, left, top, 1, 12, 200)


def draw_insect(image, time_s):
    left, top = np.random.default_rng(round(30 * time_s)).random(2) * (WIDTH, HEIGHT)
    draw_figure(image, left, top, 8, 6, 250)


def draw_dimming(image, time_s):
    image[:] = 0.6 * image - 15 if time_s > 5 else image


def draw_clock(image, time_s):
    text = np.zeros((20, 110), np.uint8)
    cv2.putText(text, f"23:14:{int(time_s):02}", (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255)
    image[:20, :110] = text


@pytest.mark.parametrize(
    "draw", [draw_leaves, draw_shadow, draw_headlights, draw_rain, draw_insect, draw_dimming, draw_clock]
)
def test_analyze_change_without_an_object_gives_no_track(draw):
    assert not any(analyze_scene(draw, 14)[0])


@pytest.mark.parametrize("draw", [draw_leaves, draw_rain, draw_dimming])
def test_analyze_walker_amid_other_change_is_tracked(draw):
    def draw_both(image, time_s):
        draw_figure(image, 20 * (time_s - 3), top=120)
        draw(image, time_s)

    assert list_states(analyze_scene(draw_both, 10)[0])[10:] == [["moving"]] * 9


def test_analyze_walker_in_ignore_mask_gives_no_track():
    assert not any(analyze_scene(draw_walker, 8, ignore=[(0, 0.3, 1, 0.7)])[0])


def test_analyze_static_view_reads_no_pixels_between_refreshes(monkeypatch):
    times = []
    monkeypatch.setattr(
        "vadscore.engine.regions.analyzer.read_image",
        lambda frame, ignore: times.append(frame.seconds) or read_image(frame),
    )
    analyze_scene(lambda image, time_s: None, 40)
    assert len(times) == 4  # two frames of the first unit, and of one unit 30 s later


def test_analyze_crowd_of_200_stays_within_budget_and_crops_new_tracks_first():
    def draw(image, time_s):
        for index in range(200 * (time_s > 3)):
            draw_figure(image, 14 * (index % 20) + 6 * time_s, 18 * (index // 20), 3, 7)

    regions, crops = analyze_scene(draw, 7)
    assert len(regions[-1]) >= 190
    cropped_tracks = [regions[unit][index].track for unit, unit_crops in enumerate(crops) for index in unit_crops]
    assert MAX_SAVED_CROPS <= len(cropped_tracks) <= MAX_SAVED_CROPS + CROPS_PER_UNIT * len(regions)
    assert len(set(cropped_tracks)) == len(cropped_tracks)


def test_analyze_other_seed_gives_other_track_numbers():
    first, second = (analyze_scene(draw_walker, 6, analyzer=SceneAnalyzer(seed=seed))[0][-1][0] for seed in (1, 2))
    assert first.track != second.track


def test_read_image_and_cut_crops_tensor_frame_match_array_frame():
    torch = pytest.importorskip("torch")
    pixels = cv2.cvtColor(cv2.resize(TEXTURE, (960, 540)).clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    frames = ArrayFrame(pixels, 0), ArrayFrame(torch.from_numpy(pixels), 0)
    expected, actual = (read_image(frame).astype(int) for frame in frames)
    assert np.abs(actual - expected).mean() < 2
    (expected_crop,), (crop,) = (cut_crops(frame, [(0.9, 0.9, 1, 1)], [(0.95, 0, 1, 1)]) for frame in frames)
    assert np.array_equal(crop.numpy(), expected_crop) and crop.shape == (125, 125, 3)


def test_has_changed_clock_is_learned_but_figure_elsewhere_is_reported():
    detector = LocalChangeDetector()
    generator = np.random.default_rng(0)
    grids = np.full((12, 96, 96), 100.0)
    grids[:, 0:4, 76:80] += 40 * generator.integers(2, size=(12, 4, 4))
    grids[-1, 50:53, 20] = 80
    assert [detector.has_changed(*pair) for pair in pairwise(grids)][3:] == [False] * 7 + [True]
