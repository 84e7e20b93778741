from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from tests.factories.videos import render_frame, write_clip
from vadscore.engine.video.change_detection import ChangeDetector, mask_pixels
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.frames import ArrayFrame
from vadscore.engine.video.luma import GRID
from vadscore.engine.video.resize import resize

SIZE = (360, 640)
SCENE = resize(np.random.default_rng(0).integers(90, 170, (18, 32, 3), np.uint8), SIZE, 3)
DARK_SCENE = SCENE // 8


def detect_stillness(images, ignore=()):
    detector = ChangeDetector(ignore)
    return [detector.is_still(ArrayFrame(pixels, 0.0)) for pixels in images]


def detect_file_stillness(path, start=0, step=1):
    detector = ChangeDetector()
    with closing(open_video(path)) as video_source:
        return [detector.is_still(frame) for frame in islice(video_source.frames(), start, None, step)]


def draw_person(scene, left, level, height=26):
    pixels = scene.copy()
    pixels[100 : 100 + height, left : left + height // 3] = level
    return pixels


def add_noise(scene, sigma, seed):
    return (scene + np.random.default_rng(seed).normal(0, sigma, (*SIZE, 1))).clip(0, 255).astype(np.uint8)


def draw_on_scene(draw):
    image = Image.fromarray(SCENE)
    draw(ImageDraw.Draw(image))
    return np.asarray(image)


def test_is_still_distant_person_anywhere_is_false():
    for left in range(0, 632, 37):
        person_image = draw_person(SCENE, left, 30)
        assert detect_stillness([SCENE, SCENE, person_image, person_image, SCENE]) == [False, True, False, True, False]


def test_is_still_slow_change_accumulates():
    smoke = [SCENE.copy() for _ in range(40)]
    for step, pixels in enumerate(smoke):
        pixels[50:150, 200:300] += step
    assert all(detect_stillness(smoke[step : step + 2])[1] for step in range(39))
    assert 3 <= detect_stillness(smoke)[1:].count(False) <= 5


def test_is_still_faint_figure_in_dark_noisy_scene_is_false():
    scenes = [DARK_SCENE, DARK_SCENE, draw_person(DARK_SCENE, 300, 30, height=54)]
    assert detect_stillness(add_noise(scene, 4, seed) for seed, scene in enumerate(scenes)) == [False, True, False]


@pytest.mark.parametrize(("scene", "sigma"), [(SCENE, 16), (DARK_SCENE, 8)])
def test_is_still_sensor_noise_is_true(scene, sigma):
    assert all(detect_stillness(add_noise(scene, sigma, seed) for seed in range(8))[1:])


def test_is_still_rain_is_true_unless_person_appears():
    rng = np.random.default_rng(0)

    def draw_rain(draw):
        for x, y in rng.integers(0, SIZE[::-1], (250, 2)).tolist():
            draw.line((x, y, x + 3, y + 14), fill=(170, 170, 170))

    images = [draw_on_scene(draw_rain) for _ in range(12)]
    assert detect_stillness([*images, draw_person(draw_on_scene(draw_rain), 300, 30, height=36)]) == [
        False,
        *[True] * 11,
        False,
    ]


def test_is_still_infrared_switch_is_false_for_one_frame():
    infrared = np.repeat(SCENE[..., :1], 3, axis=2)
    assert detect_stillness([DARK_SCENE, DARK_SCENE, infrared, infrared, infrared]) == [False, True, False, True, True]


def test_is_still_keyframe_pumping_is_true(tmp_path):
    images = [add_noise(SCENE, 5, seed) for seed in range(18)]
    path = write_clip(tmp_path / "a.mp4", images, options={"crf": "33", "g": "6", "x264-params": "ipratio=3"})
    assert all(detect_file_stillness(path)[1:])


def test_is_still_clock_overlay_is_true():
    style = {"fill": "white", "font_size": 14, "stroke_width": 1, "stroke_fill": "black"}
    times = [f"2026-03-01 02:{second // 60:02}:{second % 60:02}" for second in range(45, 75)]
    assert all(
        detect_stillness(draw_on_scene(lambda draw, time=time: draw.text((470, 8), time, **style)) for time in times)[
            1:
        ]
    )


@pytest.mark.parametrize("region", [(0.3, 0.2, 0.617, 0.553), (0, 0, 1, 0.1), (0.9, 0.5, 1, 1), (0, 0, 1, 1)])
@pytest.mark.parametrize("to_array", [np.array, torch.tensor])
def test_ignore_mask_hides_region_from_detector_and_model(region, to_array):
    left, top, right, bottom = np.multiply(region, SIZE[::-1] * 2)
    rows, columns = np.ogrid[: SIZE[0], : SIZE[1]]
    inside = ((rows + 1 > top) & (rows < bottom) & (columns + 1 > left) & (columns < right))[..., None]
    black, white = (to_array(np.where(inside, level, SCENE).astype(np.uint8)) for level in (0, 255))
    assert detect_stillness([black, white]) == [False, False] and detect_stillness([black, white], [region]) == [
        False,
        True,
    ]
    np.testing.assert_array_equal(mask_pixels(white, [region]), np.where(inside, 128, SCENE))
    assert white.max() == 255


def test_is_still_change_beside_ignored_region_is_false():
    assert detect_stillness([SCENE, draw_person(SCENE, 335, 30)], [(0, 0, 0.5, 1)]) == [False, False]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"full_range": True},
        {"pix_fmt": "gray"},
        {"pix_fmt": "yuv420p10le"},
        {"rotation": 90},
        {"rotation": 180, "mirror": True},
        {"codec": "png", "pix_fmt": "rgb24"},
    ],
    ids=str,
)
def test_compute_luma_equals_mean_brightness_of_upright_frame(settings, tmp_path):
    with closing(open_video(write_clip(tmp_path / "a.mov", [render_frame(5, (192, 288))], **settings))) as video_source:
        frame = next(video_source.frames())
    cells = Image.fromarray(frame.rgb()).convert("F").resize((GRID, GRID), Image.Resampling.BOX)
    assert np.abs(frame.compute_luma() - (16 + np.asarray(cells) * 219 / 255)).mean() < 0.5


@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[100:150, 200:280]], ids=["frame", "object"])
def test_is_still_grey_turns_equally_bright_red_is_false(region, tmp_path):
    grey = np.full((*SIZE, 3), 100, np.uint8)
    red = grey.copy()
    red[region] = 217, 50, 50
    assert (
        detect_stillness([grey, red, red])
        == detect_file_stillness(write_clip(tmp_path / "a.mp4", [grey, red, red]))
        == [False, False, True]
    )


def test_is_still_empty_street_is_mostly_true(shared):
    assert np.mean(detect_file_stillness(shared / "footage/quiet/night_lane.mp4", 8, 16)) >= 0.9


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("footage/falls/S1_Fall_15.mp4", 53, 120),
        ("footage/roads/RoadAccidents399_x264.mp4", 135, 250),
        ("clips/Shoplifting039_x264.mp4", 2190, 2340),
    ],
)
def test_is_still_real_incident_is_false(name, start, end, shared):
    assert not any(detect_file_stillness(shared / name, 8, 16)[start // 16 : end // 16])
