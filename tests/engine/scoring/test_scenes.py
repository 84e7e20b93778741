"""Crops, tiles and rotation on their way through the scorer."""

import numpy as np
import pytest

from tests.factories.nights import draw_yard, write_frigate
from tests.factories.videos import render_frame, write_clip
from vadscore import Scorer, open_run, search
from vadscore.engine.video.change_detection import mask_pixels
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.rotation import rotate_frame, unrotate_masks
from vadscore.engine.video.tiles import list_tiles
from vadscore.scores.scenes import read_scenes
from vadscore.store.site import CameraConfig


def draw_walk(frame_count):
    frames = np.array([draw_yard(0)] * frame_count)
    for index in range(30, frame_count):
        frames[index, 40:70, index // 3 : index // 3 + 12] = 250
    return frames


def test_score_moving_object_has_a_track_whose_crop_is_embedded(tiny_siglip):
    frames = draw_walk(240)
    units = list(Scorer(tiny_siglip).score(frames, fps=30))
    regions = [region for unit in units if unit.scene for region in unit.scene.regions]
    assert len({region.track for region in regions}) == 1 and len(regions) > 8
    assert regions[0].embedding is not None and regions[-1].class_score > 0
    assert all(unit.scene is None for unit in Scorer(tiny_siglip, regions=False).score(frames, fps=30))


def test_score_into_track_continues_across_a_cameras_files(tiny_siglip, tmp_path):
    frames = draw_walk(300)
    for index in range(5):
        write_clip(tmp_path / "gate" / f"2027-01-02_10-00-{2 * index:02}.mp4", list(frames[60 * index :][:60]))
    Scorer(tiny_siglip).score_into(tmp_path / "run", tmp_path / "gate")
    run = open_run(tmp_path / "run")
    scenes = read_scenes(run, run.answers())
    assert len(set(scenes.track)) == 1 and len(scenes.track) >= 14


def test_score_into_run_without_regions_keeps_that(tiny_siglip, tmp_path):
    Scorer(tiny_siglip, regions=False).score_into(tmp_path / "run", write_clip(tmp_path / "a.mp4"))
    Scorer(tiny_siglip).score_into(tmp_path / "run", write_frigate(tmp_path / "videos", "gate", 1, incidents=[(1, 8)]))
    run = open_run(tmp_path / "run")
    assert not run.card.regions and not read_scenes(run, run.answers()).has_scene.any()


@pytest.mark.parametrize("size", [(270, 960), (1000, 100), (10, 4000)])
def test_list_tiles_extreme_aspect_covers_the_frame_with_overlap(size):
    counts = np.zeros(size, int)
    for tile in list_tiles(*size):
        counts[tile] += 1
    assert counts.min() == 1 and (counts > 1).mean() > 0.15 and len(list_tiles(*size)) <= 8
    assert not list_tiles(1080, 2560)


def test_score_panorama_takes_its_highest_tile(tiny_siglip):
    panorama = np.concatenate([render_frame(index, seed=index) for index in range(3)], axis=1)
    scorer = Scorer(tiny_siglip)
    tile_scores = [next(scorer.score(panorama[tile])).score() for tile in list_tiles(*panorama.shape[:2])]
    assert len(set(tile_scores)) > 1 and next(scorer.score(panorama)).score() == max(tile_scores)


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("flags", [{}, {"rotation": 90}, {"rotation": 270, "mirror": True}], ids=str)
def test_rotate_frame_turns_pixels_grids_and_masks_alike(degrees, flags, tmp_path):
    frame = next(open_video(write_clip(tmp_path / "a.mp4", 2, **flags)).frames())
    rotated = rotate_frame(frame, degrees)
    np.testing.assert_array_equal(rotated.rgb(), np.rot90(frame.rgb(), -degrees // 90))
    np.testing.assert_array_equal(rotated.compute_luma(), np.rot90(frame.compute_luma(), -degrees // 90))
    masks = [(0.125, 0.25, 0.5, 0.875)]
    expected = np.rot90(mask_pixels(frame.rgb(), unrotate_masks(masks, degrees)), -degrees // 90)
    np.testing.assert_array_equal(mask_pixels(rotated.rgb(), masks), expected)


def test_score_into_rotate_in_the_site_file_gives_the_scores_of_the_upright_video(tiny_siglip, tmp_path):
    upright = write_clip(tmp_path / "upright.mp4")
    turned = write_clip(tmp_path / "turned.mp4", rotation=90)
    Scorer(tiny_siglip, site=[CameraConfig("door", rotate=90)]).score_into(tmp_path / "run", turned, camera="door")
    expected = [unit.score() for unit in Scorer(tiny_siglip).score(upright)]
    assert open_run(tmp_path / "run").scores().score.tolist() == pytest.approx(expected)


def test_score_phrase_over_crops_equals_a_later_search(tiny_siglip, tmp_path):
    video = write_clip(tmp_path / "a.mp4", list(draw_walk(200)))
    Scorer(tiny_siglip, ask="a person").score_into(tmp_path / "asked", video)
    Scorer(tiny_siglip).score_into(tmp_path / "plain", video)
    expected = search(tmp_path / "plain", "a person").answers().loglik
    np.testing.assert_allclose(open_run(tmp_path / "asked").answers().loglik, expected, atol=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (4, 1), (2, 3), (1, 40), (9, 9), (3, 3000)], ids=str)
def test_score_degenerate_frame_size_gives_every_unit(tiny_siglip, size):
    frames = np.random.default_rng(0).integers(0, 256, (80, *size, 3), np.uint8)
    assert len(list(Scorer(tiny_siglip).score(frames, fps=30))) == 5
