"""Distant people and moving leaves, with the real model: pytest tests/benchmarks/test_tracks.py -s"""

from contextlib import closing

import av
import cv2
import pytest

from vadscore import Scorer, find_events
from vadscore.engine.video.decoders import open_video

LOBBY_PASSAGE_STARTS_S = (1, 15, 28, 43)
"""Model-labelled, to the second."""
MAX_DELAY_S = 2


def write_inset_video(path, background_path, inset_path, inset_height):
    """Write a 1080p video of one frame of `background_path`, in which `inset_path` plays at a reduced size."""
    with closing(open_video(background_path)) as source:
        canvas = cv2.resize(next(source.frames()).rgb(), (1920, 1080))
    planes = cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420)
    with closing(open_video(inset_path)) as source, av.open(path, "w") as container:
        stream = container.add_stream("libx264", round(source.fps), width=1920, height=1080)
        stream.cctx.options = {"preset": "ultrafast", "crf": "23"}
        width = round(inset_height * source.size[1] / source.size[0] / 2) * 2
        for frame in source.frames():
            inset = cv2.resize(frame.rgb(), (width, inset_height), interpolation=cv2.INTER_AREA)
            inset = cv2.cvtColor(inset, cv2.COLOR_RGB2YUV_I420)
            planes[500 : 500 + inset_height, 1300 : 1300 + width] = inset[:inset_height]
            chroma = inset[inset_height:].reshape(2, inset_height // 2, width // 2)
            planes[1080:].reshape(2, 540, 960)[:, 250 : 250 + inset_height // 2, 650 : 650 + width // 2] = chroma
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("inset_height", [64, 108], ids=["3 percent", "5 percent"])
def test_find_events_distant_people_gives_event_per_passage(shared, tmp_path, inset_height):
    background_path = shared / "footage/quiet/night_lane.mp4"
    path = write_inset_video(tmp_path / "a.mp4", background_path, shared / "scenes/ordinary/lobby.mp4", inset_height)
    for fast in False, True:
        Scorer().score_into(tmp_path / str(fast), path, fast=fast)
        starts_s = sorted(event.start_s for event in find_events(tmp_path / str(fast), object="person"))
        print(f"\nfast={fast}: person events begin at {[round(start_s, 1) for start_s in starts_s]} s")
        assert len(starts_s) == len(LOBBY_PASSAGE_STARTS_S)
        if not fast:
            assert starts_s == pytest.approx(LOBBY_PASSAGE_STARTS_S, abs=MAX_DELAY_S)


def test_score_tree_in_wind_gives_no_object_in_its_crown(shared):
    """The street, where people and cars pass, is in the lower half."""
    units = list(Scorer().score(shared / "scenes/ordinary/tree.mp4"))
    regions = [region for unit in units if unit.scene for region in unit.scene.regions if region.box[3] < 0.55]
    print(f"\n{len({region.track for region in regions})} tracks in the crown")
    assert not [region for region in regions if region.object_class]
