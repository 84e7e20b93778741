"""Videos for benchmarks: the demo clip at any size and length."""

import shutil
import tempfile
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av

from vadscore.engine import demo
from vadscore.engine.video import synthetic
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.source import Frame
from vadscore.models.cache import get_cache_directory
from vadscore.scores.series import FRAMES_PER_UNIT
from vadscore.store.files import atomic_write


def get_synthetic_video(size: tuple[int, int], unit_count: int) -> Path:
    """Return a cached H.264 file that loops the demo clip for `unit_count` units at `size` (width, height)."""
    path = get_cache_directory("footage") / f"demo-{size[0]}x{size[1]}-{unit_count}.mp4"
    if path.exists():
        return path
    with av.open(f"file:{_get_demo_clip()}") as source:
        frames = list(islice(source.decode(video=0), unit_count * FRAMES_PER_UNIT))
    with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", synthetic.FPS, options={"crf": "20", "preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = size
        stream.cctx.pix_fmt = "yuv420p"
        for frame in islice(cycle(frames), unit_count * FRAMES_PER_UNIT):
            # A new frame carries neither the source's timestamp nor its picture type, which the encoder would obey.
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.reformat(*size).to_ndarray(), "yuv420p")))
        container.mux(stream.encode())
    return path


def copy_synthetic_video(directory: Path, size: tuple[int, int], unit_count: int, copy_count: int) -> list[Path]:
    source = get_synthetic_video(size, unit_count)
    return [Path(shutil.copy(source, directory / f"{index}.mp4")) for index in range(copy_count)]


def _get_demo_clip() -> Path:
    path = get_cache_directory("footage") / "demo.mp4"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            demo.draw_demo(Path(directory, path.name))
            Path(directory, path.name).replace(path)
    return path


@dataclass(frozen=True)
class _TimeShiftedFrame:
    frame: Frame
    seconds: float

    def __getattr__(self, name: str) -> Any:
        return getattr(self.frame, name)


def loop_frames(path: Path, decoder: str, device: str) -> Generator[Frame, None, None]:
    """Yield the frames of `path` without end, with increasing timestamps, as a camera does."""
    offset_s = 0.0
    while True:
        with closing(open_video(path, decoder, device)) as video_source:
            for frame in video_source.frames():
                yield _TimeShiftedFrame(frame, offset_s + frame.seconds)
            offset_s += frame.seconds + 1 / video_source.fps
