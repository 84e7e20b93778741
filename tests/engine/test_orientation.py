"""The warning that a camera looks upside down."""

from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tests.factories.runs import make_unit
from tests.factories.videos import write_clip
from tests.servers import wait_until
from vadscore import Scorer
from vadscore.engine.scoring.orientation import OrientationCheck
from vadscore.engine.scoring.progress import Scored
from vadscore.engine.scoring.scheduler import Scheduler
from vadscore.engine.video.frames import ArrayFrame
from vadscore.store.records import Video
from vadscore.store.site import read_site

UPRIGHT = np.uint8([[[255] * 3], [[0] * 3]])
FRAMES = {"upright": UPRIGHT, "inverted": UPRIGHT[::-1], "symmetric": np.full_like(UPRIGHT, 255)}


class FakeModel:
    """Takes an image with a bright bottom row for upside down."""

    def __init__(self):
        self.frame_count = 0

    def embed_sentences(self, sentences):
        return np.int16([[32767 * ("upside" in sentence)] for sentence in sentences])

    def embed_frames(self, frames):
        self.frame_count += len(frames)
        return np.int16([[10 * int(frame[-1, 0, 0])] for frame in frames])

    def build_image_prompt(self, size):
        return SimpleNamespace(sampling=SimpleNamespace(resize_frame=np.copy))


def make_scorer(cameras=(), model_name="google/siglip2-base-patch16-224"):
    return SimpleNamespace(
        model=FakeModel(),
        scheduler=Scheduler(),
        settings=SimpleNamespace(cameras=cameras),
        runtime_config=SimpleNamespace(checkpoint=SimpleNamespace(name=model_name)),
        read_window=lambda source, unit: SimpleNamespace(load_pixels=lambda: [FRAMES[source]]),
    )


def make_steps(source):
    (embedding,) = FakeModel().embed_frames([FRAMES[source]])
    video = Video("a", source, camera="gate", camera_id="gate")
    return (Scored(video, make_unit(index, embedding=embedding)) for index in range(6))


@pytest.mark.parametrize(
    ("source", "warning_count", "frame_count"), [("upright", 0, 0), ("symmetric", 0, 2), ("inverted", 1, 2)]
)
def test_check_steps_warns_once_if_the_rotated_frame_looks_more_upright(caplog, source, warning_count, frame_count):
    scorer = make_scorer()
    assert len(list(OrientationCheck(scorer).check_steps(make_steps(source)))) == 6
    assert (caplog.text.count("gate looks upside down"), scorer.model.frame_count) == (warning_count, frame_count)


def test_check_steps_camera_with_rotate_or_uncalibrated_model_is_not_examined(tmp_path):
    (tmp_path / "site.toml").write_text("[gate]\nrotate = 0\n")
    for scorer in make_scorer(read_site(tmp_path / "site.toml")), make_scorer(model_name="other"):
        list(OrientationCheck(scorer).check_steps(make_steps("inverted")))
        assert scorer.model.frame_count == 0


def test_check_live_unit_inverted_frame_warns(caplog):
    step = next(make_steps("inverted"))
    OrientationCheck(make_scorer()).check_live_unit(step.video, step.unit, ArrayFrame(FRAMES["inverted"], 0))
    wait_until(lambda: "gate looks upside down" in caplog.text, timeout=10)


@pytest.mark.weights
@pytest.mark.parametrize("is_inverted", [False, True])
def test_score_into_real_footage_warns_only_if_inverted(shared, tmp_path, caplog, is_inverted):
    with av.open(shared / "clips" / "Fighting033_x264.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in islice(container.decode(video=0), 64)]
    frames = [np.ascontiguousarray(np.rot90(frame, 2 * is_inverted)) for frame in frames]
    Scorer(regions=False).score_into(tmp_path / "run", write_clip(tmp_path / "a.mp4", frames, frames[0].shape[:2]))
    assert ("a looks upside down" in caplog.text) == is_inverted
