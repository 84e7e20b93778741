import os
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from tests.factories.videos import read_frame_number, render_frame
from vadscore.engine.clips import ClipSpec, write_clips
from vadscore.engine.clips.seek import is_browser_playable
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.frame_directory import is_frame_directory
from vadscore.errors import InputError


def write_images(directory, pattern="{:03}.jpg", numbers=range(20), draw=render_frame, mode="RGB"):
    directory.mkdir(exist_ok=True)
    for index, number in enumerate(numbers):
        Image.fromarray(draw(index)).convert(mode).save(directory / pattern.format(number))
    return directory


def read_video(directory):
    with closing(open_video(directory)) as video_source:
        frames = list(video_source.frames())
    assert [frame.seconds for frame in frames] == [index / 25 for index in range(len(frames))]
    return [read_frame_number(frame.rgb()) for frame in frames], video_source.damage


def is_video(directory):
    return is_frame_directory(directory, [path.name for path in directory.iterdir()])


@pytest.mark.parametrize(
    ("pattern", "mode"),
    [
        ("{:03}.tif", "L"),
        ("{}.jpg", "RGB"),
        ("img_{:05}.JPEG", "L"),
        ("cam2_{}.png", "P"),
        ("{:08}.bmp", "RGB"),
        ("{}.webp", "RGB"),
    ],
)
def test_open_video_numbered_images_are_frames_in_numerical_order(pattern, mode, tmp_path):
    write_images(tmp_path, pattern, range(1, 21), mode=mode)
    for name in (".DS_Store", "._001.tif", "labels.txt", "cover1.png"):
        (tmp_path / name).write_text("other")
    assert is_video(tmp_path) and read_video(tmp_path) == (list(range(20)), None)


def test_open_video_lossless_images_keep_their_pixels(tmp_path):
    np.testing.assert_array_equal(next(open_video(write_images(tmp_path, "{}.png")).frames()).rgb(), render_frame(0))


def test_iterate_frames_lost_image_keeps_other_indices(tmp_path):
    write_images(tmp_path)
    (tmp_path / "004.jpg").unlink()
    (tmp_path / "007.jpg").write_bytes(b"\xff\xd8 and nothing")
    (tmp_path / "012.jpg").unlink()
    os.mkfifo(tmp_path / "012.jpg")
    numbers, damage = read_video(tmp_path)
    assert numbers == [index - (index in (4, 7, 12)) for index in range(20)]
    assert "at frame 4" in damage and "lost frames (3)" in damage


def test_open_video_directory_without_readable_image_raises(tmp_path):
    (tmp_path / "1.png").write_text("text")
    with pytest.raises(InputError, match="none of its numbered images"):
        open_video(tmp_path)


def render_photo(index):
    return np.random.default_rng(index).integers(0, 256, (6, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"pattern": "IMG_{:04}.JPG"},
        {"pattern": "DSC{:05}.JPG"},
        {"draw": render_photo},
        {"draw": lambda index: render_frame(0) // 2 + render_photo(index) // 16},
        {"draw": lambda index: render_frame(0, (48 + index, 64))},
        {"numbers": range(20260301020000, 20260301022000, 100)},
        {"numbers": range(3)},
    ],
    ids=["phone", "photo camera", "unlike photos", "one subject", "unlike sizes", "snapshots", "few"],
)
def test_is_frame_directory_photos_is_false(settings, tmp_path):
    assert not is_video(write_images(tmp_path, **settings))


def test_is_frame_directory_masks_or_snapshots_is_false(tmp_path):
    assert not is_video(write_images(tmp_path / "Test001_gt"))
    (write_images(tmp_path / "gate") / "night.MP4").touch()
    assert not is_video(tmp_path / "gate")


def test_write_clips_frame_directory_gives_clip(tmp_path):
    directory = write_images(tmp_path / "a", numbers=range(300))
    write_clips(directory, [ClipSpec(tmp_path / "a.mp4", 11.01, 11.19)], 12.0)
    assert [read_frame_number(frame.rgb()) for frame in open_video(tmp_path / "a.mp4").frames()] == list(
        range(275, 280)
    )
    assert not is_browser_playable(directory)
