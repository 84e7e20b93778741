"""Writes a synthetic demo clip: ordinary traffic, then a crash and a fire."""

import sys
from pathlib import Path

from vadscore.engine.video.synthetic import CRASH_FRAME, FRAME_COUNT, write_street_video

ANOMALY_FRAMES = (CRASH_FRAME, FRAME_COUNT)
"""The half-open range of anomalous frames."""


def draw_demo(path: Path) -> None:
    """Write the clip to `path` as a browser-compatible H.264 MP4. The output is deterministic."""
    write_street_video(path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        print("usage: python -m vadscore.engine.demo PATH", file=sys.stderr)
        sys.exit(2)
    draw_demo(Path(sys.argv[1]))
