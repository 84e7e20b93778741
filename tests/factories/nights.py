"""Synthetic recorder files: a grey yard in which a bright square moves during each of `incidents`."""

from fractions import Fraction

import av
import numpy as np

FRAME_SIZE = (96, 128)


def draw_yard(time_s, incidents=(), with_overlay=False):
    pixels = np.tile(np.linspace(60, 140, FRAME_SIZE[1], dtype=np.uint8)[None, :, None], (FRAME_SIZE[0], 1, 3))
    if any(start <= time_s < end for start, end in incidents):
        left = 10 + int(40 * time_s) % 70
        pixels[30:80, left : left + 40] = (250, 230, 30)
    if with_overlay:
        pixels[:16, :30] = int(time_s * 977) % 256
    return pixels


def write_yard(path, start_s=0.0, seconds=10.0, fps=16, incidents=(), with_overlay=False, created=None):
    """Encode the scene from `start_s` losslessly. `with_overlay` adds a corner that changes in every frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        if created:
            container.metadata["creation_time"] = created
        stream = container.add_stream("libx264", Fraction(fps), options={"qp": "0", "preset": "ultrafast", "g": "32"})
        stream.cctx.height, stream.cctx.width = FRAME_SIZE
        stream.cctx.pix_fmt = "yuv420p"
        for frame_index in range(round(seconds * fps)):
            container.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(draw_yard(start_s + frame_index / fps, incidents, with_overlay))
                )
            )
        container.mux(stream.encode())
    return path


def write_frigate(directory, camera, file_count, hour="2027-01-02/23", first_start_s=3560, seconds=8, **scene):
    """Consecutive files, from `first_start_s` seconds into `hour` (UTC). They may continue into the next day."""
    for file_index in range(file_count):
        start_s = first_start_s + file_index * seconds
        camera_directory = directory / ("2027-01-03/00" if start_s >= 3600 else hour) / camera
        path = camera_directory / f"{start_s % 3600 // 60:02}.{start_s % 60:02}.mp4"
        write_yard(path, file_index * seconds, seconds, **scene)
    return directory
