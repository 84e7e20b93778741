"""Boxes, zones and rotation on the pictures and clips of events."""

from datetime import UTC, datetime

import av
import numpy as np
import pytest
from PIL import Image

from tests.factories.runs import make_metadata, make_unit
from tests.factories.videos import write_clip
from vadscore import find_events, open_run
from vadscore.engine.clips import cut_events, write_excerpts
from vadscore.engine.clips.excerpts import ExcerptLocator
from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.engine.live.dispatcher import AlertDispatcher
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.video.frames import ArrayFrame
from vadscore.engine.video.overlay import BOX_COLOUR, ZONE_COLOUR
from vadscore.events.alerts import Alert
from vadscore.events.event import Event
from vadscore.events.grouping import ScoreCurves
from vadscore.store.event_tables import VideoSpan
from vadscore.store.records import Region, Scene, Video
from vadscore.store.site import read_site
from vadscore.store.writer import RunWriter

SIZE = (200, 320)
ZONE = ((0.05, 0.1), (0.95, 0.1), (0.95, 0.9), (0.05, 0.9))


def get_box(time_s):
    return 0.1 * time_s, 0.4, 0.1 * time_s + 0.1, 0.7


def find_outline(pixels, colour):
    """Return the extent of the pixels of `colour` as fractions, or None."""
    rows, columns = np.nonzero(np.abs(np.asarray(pixels, int) - colour).max(axis=2) < 75)
    height, width = np.shape(pixels)[:2]
    return (
        (columns.min() / width, rows.min() / height, columns.max() / width, rows.max() / height) if len(rows) else None
    )


def write_walker(directory, rotation=0):
    """Six seconds of grey frames with a white top left corner, a person from 2 to 4 s, and a vehicle throughout."""
    frame = np.full((*SIZE, 3), 60, np.uint8)
    frame[:12, :12] = 255
    path = write_clip(directory / "a.mp4", [frame] * 48, SIZE, fps=8)
    (directory / "site.toml").write_text(f"[gate]\nzones.yard = {[list(point) for point in ZONE]}\n")
    fields = {"camera": "gate", "camera_id": "gate", "frame_count": 192, "rules_digest": f"0/{rotation}"}
    video = Video("a", str(path), fps=32.0, **fields)
    with RunWriter(
        directory / "run", make_metadata(regions=True, cameras=read_site(directory / "site.toml"))
    ) as writer:
        for index in range(12):
            regions = [Region(1, (0.8, 0.2, 0.9, 0.3), object_class="vehicle")]
            regions += [Region(2, get_box(index / 2 + 0.25), object_class="person", class_score=0.9)] * (4 <= index < 8)
            writer.append_unit(video, make_unit(index, scene=Scene(tuple(regions))))
        writer.finish_video(video)
    return open_run(directory / "run")


@pytest.mark.parametrize("rotation", [0, 90])
def test_cut_events_box_follows_its_track_in_the_upright_frame(tmp_path, rotation):
    run = write_walker(tmp_path, rotation)
    (path,) = cut_events(run, find_events(run, object="person", zone="yard"), tmp_path / "clips")
    with av.open(path) as container:
        frames = {frame.time: frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)}
    for time_s in 2.5, 3.0, 3.625:
        assert find_outline(frames[time_s], BOX_COLOUR) == pytest.approx(get_box(time_s), abs=0.02)
    assert find_outline(frames[1.0], BOX_COLOUR) is None and find_outline(frames[5.0], BOX_COLOUR) is None
    assert find_outline(frames[1.0], ZONE_COLOUR) == pytest.approx((*ZONE[0], *ZONE[2]), abs=0.02)
    assert frames[1.0][3, -3 if rotation else 3].min() > 200


def test_locate_peak_picture_has_the_box_of_the_event(tmp_path):
    run = write_walker(tmp_path)
    (event,) = find_events(run, object="person")
    locator = ExcerptLocator(ScoreCurves.from_answers(run.answers(), videos=run.videos), SourceFileLocator())
    assert write_excerpts({tmp_path / "a.jpg": locator.locate_peak(event)}) == {}
    assert find_outline(Image.open(tmp_path / "a.jpg"), BOX_COLOUR) == pytest.approx(event.box, abs=0.02)


def test_dispatch_alert_events_in_one_frame_get_their_own_outlines(tmp_path):
    run = write_walker(tmp_path)
    alerts = []
    dispatcher = AlertDispatcher(run.path, WatchSettings(), {}, alerts.append)
    boxes = [get_box(2), get_box(6), None]
    for index, box in enumerate(boxes):
        fields = {"id": str(index), "box": box, "video_spans": (VideoSpan("gate", 0.0, 1.0),)}
        event = Event("gate", 0, 16, 0.0, 1.0, 0.5, 0, 1.0, datetime.fromtimestamp(1e9, UTC), **fields)
        dispatcher.dispatch_alert(
            Alert("start", event), ArrayFrame(np.zeros((*SIZE, 3), np.uint8), 0), ZONE if box else ()
        )
    for alert, box in zip(alerts, boxes, strict=True):
        picture = Image.open(run.path / alert.picture)
        assert find_outline(picture, BOX_COLOUR) == (box and pytest.approx(box, abs=0.02))
        assert bool(find_outline(picture, ZONE_COLOUR)) == bool(box)
