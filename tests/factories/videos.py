"""Factories for test videos."""

import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

_BITS = 12


def render_frame(index, size=(48, 64), seed=0):
    """RGB bytes [height, width, 3]: a moving pattern under a black and white bar that encodes `index` in binary."""
    height, width = size
    rows, columns = np.ogrid[:height, :width]
    waves = [
        np.sin((rows * (channel + 1) / height + columns * (3 - channel) / width) * 3 + index / 5 + seed + channel)
        for channel in range(3)
    ]
    pixels = (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)
    pixels[: height // 4] = (255 * (index >> (columns * _BITS // width) & 1))[..., None]
    return pixels


def read_frame_number(pixels):
    """Return the index that `render_frame` encoded. It survives compression and resizing."""
    height, width = pixels.shape[:2]
    bar = np.asarray(pixels)[height // 8, ((np.arange(_BITS) + 0.5) * width / _BITS).astype(int), 1]
    return int((bar > 127) @ (1 << np.arange(_BITS)))


def write_clip(
    path,
    frames=40,
    size=(48, 64),
    fps=30,
    *,
    seed=0,
    start=0,
    codec="libx264",
    pix_fmt="yuv420p",
    options=None,
    format=None,
    container_options=None,
    times=None,
    rotation=0,
    mirror=False,
    colorspace=None,
    full_range=False,
    audio_seconds=0,
    pixel_aspect=None,
):
    """Write a video whose frames all differ, and return its path.

    `frames` is a count (numbered from `start`) or a list of RGB arrays. `size` is (height, width).
    Another `seed` gives other images. `times` gives each frame's timestamp in seconds; those below 0 are hidden
    by an edit list in an MP4. `rotation` is in degrees, anticlockwise. `colorspace` is "itu601" or "itu709".
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(frames, int):
        frames = (render_frame(start + index, size, seed) for index in range(frames))
    else:
        size = frames[0].shape[:2]
    rate = Fraction(fps).limit_denominator(1001)
    tick = 1 / rate if times is None else Fraction(1, 90000)
    defaults = {
        "libx264": {"preset": "veryfast", "crf": "18"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
        "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    }
    with av.open(f"file:{path}", "w", format=format, container_options=container_options or {}) as container:
        stream = container.add_stream(codec, rate, options={"threads": "1"} | defaults.get(codec, {}) | (options or {}))
        stream.cctx.height, stream.cctx.width = size
        stream.cctx.pix_fmt = pix_fmt
        stream.cctx.time_base = tick
        if pixel_aspect:
            stream.cctx.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if colorspace:
            stream.cctx.colorspace = {"itu709": 1, "itu601": 6, "bt2020": 9}[colorspace]
        full_range = full_range or pix_fmt.startswith(("yuvj", "gray"))
        if full_range:
            stream.cctx.color_range = 2
        if audio_seconds:
            _write_silence(container, audio_seconds)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
                format=pix_fmt, dst_colorspace=colorspace or "itu601", dst_color_range=2 if full_range else 1, threads=1
            )
            frame.pts, frame.time_base = index if times is None else round(times[index] / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def truncate_file(path, fraction=0.6):
    """Keep the first `fraction` of a file's bytes, as a recording that lost power does. Returns the path.

    An MP4 is still readable only if it was written with `container_options={"movflags": "faststart"}`.
    """
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    return path


def write_truncated(path, frames=120, fraction=0.6, **settings):
    """Write an MP4 that is truncated after `fraction` of its bytes."""
    return truncate_file(write_clip(path, frames, container_options={"movflags": "faststart"}, **settings), fraction)


def _write_silence(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * seconds)), np.float32), format="fltp", layout="mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(stream.encode(frame) + stream.encode())


def concatenate_files(path, *parts):
    """Concatenate streams bytewise, which is valid for .ts and .h264."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def remux_video(source, path, edit=None, **settings):
    """Copy the video stream into another container. `edit(index, packet)` may change a packet; False drops it."""
    with av.open(f"file:{source}") as input_container, av.open(f"file:{path}", "w", **settings) as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        for index, packet in enumerate(packet for packet in input_container.demux(video=0) if packet.size):
            if edit is None or edit(index, packet) is not False:
                packet.stream = stream
                output_container.mux(packet)
    return path


def list_packet_ranges(path):
    """Return the (offset, length) of every video packet, in file order."""
    with av.open(f"file:{path}") as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite_bytes(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    return path


def write_with_cover(path, frames=40, size=(48, 64)):
    """Write an MP4 whose cover art is larger than its video. With `frames=0` it has only audio and the cover."""
    with av.open(f"file:{path}", "w", format="mp4") as container:
        cover = container.add_stream("mjpeg", 1, width=128, height=128, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        if frames:
            video = container.add_stream("libx264", 30, width=size[1], height=size[0])
        _write_silence(container, 1)
        container.mux(cover.encode(av.VideoFrame.from_ndarray(render_frame(999, (128, 128)))) + cover.encode())
        for index in range(frames):
            container.mux(video.encode(av.VideoFrame.from_ndarray(render_frame(index, size))))
        if frames:
            container.mux(video.encode())
    return path


def write_segments(directory, stems, init_name="init.mp4"):
    """Write a fragmented MP4 as an initialization segment and one 30-frame `.m4s` per stem. Returns their paths."""
    options = {"g": "30", "sc_threshold": "0"}
    container_options = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}
    init_path = write_clip(
        directory / init_name, 30 * len(stems), format="mp4", options=options, container_options=container_options
    )
    data = init_path.read_bytes()
    offsets = [match.start() - 4 for match in re.finditer(b"moof", data)]
    init_path.write_bytes(data[: offsets[0]])
    paths = [directory / f"{stem}.m4s" for stem in stems]
    for path, (start, end) in zip(paths, pairwise([*offsets, len(data)]), strict=True):
        path.write_bytes(data[start:end])
    return paths
