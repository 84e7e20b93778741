from contextlib import closing

import av
import numpy as np

from vadscore.engine import demo
from vadscore.engine.video import synthetic
from vadscore.engine.video.decoders import open_video


def test_draw_demo_has_flames_only_in_anomaly_and_is_browser_compatible(tmp_path):
    path = tmp_path / "new" / "demo.mp4"
    demo.draw_demo(path)
    with av.open(path) as container:
        context = container.streams.video[0].cctx
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with closing(open_video(path)) as video_source:
        frames = list(video_source.frames())
    assert (len(frames), video_source.fps, video_source.size) == (demo.FRAME_COUNT, 30, (240, 320))
    for index in range(4, demo.FRAME_COUNT, 16):
        red, green, blue = frames[index].rgb().transpose(2, 0, 1)
        flames = np.sum((red > 240) & (green > 110) & (green < 170) & (blue < 60))
        assert (flames > 50) == (index in range(*demo.ANOMALY_FRAMES))


def test_draw_demo_called_twice_writes_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "FRAME_COUNT", 8)
    monkeypatch.setattr(synthetic, "CRASH_FRAME", 4)
    for name in ("a.mp4", "b.mp4"):
        demo.draw_demo(tmp_path / name)
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()
