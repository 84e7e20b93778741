"""Renders a synthetic street scene with a crash and a fire, for the demo, calibration and self-checks."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from vadscore.engine.video.pyav import PyAVSource
from vadscore.engine.video.source import Pixels

FRAME_COUNT = 416
FPS = 30
WIDTH = 320
HEIGHT = 240
CRASH_FRAME = 288

Colour = tuple[int, int, int]
Point = tuple[float, float, float]  # metres: along the road, across it from the camera, up

_SUPERSAMPLING = 2  # Pillow draws without antialiasing, so frames are rendered larger and downscaled.
_PITCH = math.radians(27)
_YAW = math.radians(-24)
_NEAR_LANE = 0.2
_FAR_LANE = 3.8


def render_street_frames(indices: Iterable[int]) -> Iterator[Image.Image]:
    """Render the frames at `indices`. The output is deterministic."""
    background = _render_background()
    return (_render_frame(background, index) for index in indices)


def write_street_video(path: Path) -> None:
    """Write the whole scene to `path` as an H.264 MP4."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", format="mp4", container_options={"movflags": "faststart"}) as container:
        # x264's output depends on its thread count.
        stream = container.add_stream("libx264", FPS, options={"crf": "20", "preset": "veryfast", "threads": "1"})
        stream.cctx.width = WIDTH
        stream.cctx.height = HEIGHT
        stream.cctx.pix_fmt = "yuv420p"
        for image in render_street_frames(range(FRAME_COUNT)):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def decode_street_frames(indices: Iterable[int]) -> list[Pixels]:
    """Return the frames at `indices` after encoding and decoding, with their compression artefacts."""
    with tempfile.TemporaryDirectory() as directory:
        write_street_video(Path(directory, "street.mp4"))
        with closing(PyAVSource(Path(directory, "street.mp4"))) as video_source:
            frames = list(video_source.frames())
    return [frames[index].rgb() for index in indices]


def render_diverse_images(size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return [4, height, width, 3]: the street before and after the crash, and a bright and a dark texture."""
    images = [
        *render_street_frames([100, 330]),
        _render_dead_leaves(0),
        _render_dead_leaves(1).point(lambda value: int(0.3 * value)),
    ]
    return np.array([image.resize(size[::-1], Image.Resampling.BILINEAR) for image in images])


def _render_dead_leaves(seed: int) -> Image.Image:
    """Render overlapping shapes of all sizes, which have the edge and contrast statistics of a photograph."""
    generator = np.random.default_rng(seed)
    image = Image.new("RGB", (448, 448), "grey")
    canvas = ImageDraw.Draw(image)
    for radius in np.sort(4 / generator.random(1500) ** 0.6)[::-1]:
        x, y = 448 * generator.random(2)
        half_width, half_height = radius * np.exp(generator.normal(0, 0.6, 2))
        draw_shape = canvas.ellipse if generator.random() < 0.5 else canvas.rectangle
        colour = (255 * generator.random() + generator.normal(0, 25, 3)).clip(0, 255).astype(int)
        draw_shape((x - half_width, y - half_height, x + half_width, y + half_height), tuple(colour))
    return image


def _project_point(x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the pixel column, the pixel row and the pixels per metre, for an elevated roadside camera."""
    x, y = x * math.cos(_YAW) + y * math.sin(_YAW), y * math.cos(_YAW) - x * math.sin(_YAW) + 16
    z -= 10.5
    scale = 345 * _SUPERSAMPLING / (y * math.cos(_PITCH) - z * math.sin(_PITCH))
    up = y * math.sin(_PITCH) + z * math.cos(_PITCH)
    return WIDTH * _SUPERSAMPLING / 2 + x * scale, HEIGHT * _SUPERSAMPLING / 2 - up * scale, scale


def _draw_polygon(canvas: ImageDraw.ImageDraw, corners: list[Point], fill: tuple[int, ...]) -> None:
    canvas.polygon([_project_point(*corner)[:2] for corner in corners], fill)


def _draw_ground(canvas: ImageDraw.ImageDraw, x0: float, x1: float, y0: float, y1: float, fill: Colour) -> None:
    _draw_polygon(canvas, [(x0, y0, 0), (x1, y0, 0), (x1, y1, 0), (x0, y1, 0)], fill)


def _draw_wall(canvas: ImageDraw.ImageDraw, x0: float, x1: float, z0: float, z1: float, fill: Colour) -> None:
    _draw_polygon(canvas, [(x0, 9, z0), (x1, 9, z0), (x1, 9, z1), (x0, 9, z1)], fill)


def _draw_ellipse(
    canvas: ImageDraw.ImageDraw, centre: Point, radius: float, fill: tuple[int, ...], aspect: float = 1
) -> None:
    column, row, scale = _project_point(*centre)
    radius_px = radius * scale
    canvas.ellipse((column - radius_px, row - radius_px * aspect, column + radius_px, row + radius_px * aspect), fill)


def _draw_line(canvas: ImageDraw.ImageDraw, start: Point, end: Point, width: float, fill: Colour) -> None:
    canvas.line(
        [_project_point(*start)[:2], _project_point(*end)[:2]], fill, max(1, round(width * _project_point(*start)[2]))
    )


def _scale_colour(colour: Colour, gain: float) -> Colour:
    red, green, blue = (min(255, round(channel * gain)) for channel in colour)
    return red, green, blue


def _render_background() -> Image.Image:
    image = Image.new("RGB", (WIDTH * _SUPERSAMPLING, HEIGHT * _SUPERSAMPLING), (88, 116, 70))
    canvas = ImageDraw.Draw(image, "RGBA")
    generator = np.random.default_rng(0)
    _draw_ground(canvas, -20, 30, -4.4, 9, (166, 162, 154))
    for x in np.arange(-20, 30, 1.5):
        _draw_ground(canvas, x, x + 0.04, -4.4, 9, (146, 142, 136))
    _draw_ground(canvas, -20, 30, -2.0, 6.1, (196, 194, 188))
    _draw_ground(canvas, -20, 30, -1.8, 5.9, (80, 82, 87))
    for x in range(-20, 30, 4):
        if x != 8:
            _draw_ground(canvas, x, x + 2, 1.93, 2.07, (222, 220, 208))
    for y in np.arange(-1.4, 5.5, 1.05):
        _draw_ground(canvas, 7.5, 10.5, y, y + 0.55, (212, 212, 206))
    facade_colours = [(148, 92, 74), (198, 184, 156), (122, 130, 140), (168, 112, 86), (206, 200, 188), (138, 88, 72)]
    awning_colours = [(46, 92, 72), (142, 48, 46), (44, 68, 112)]
    for house_index, x in enumerate(range(-18, 30, 8)):
        _draw_wall(canvas, x, x + 8, 0, 12, facade_colours[house_index])
        _draw_wall(canvas, x, x + 8, 0, 0.35, _scale_colour(facade_colours[house_index], 0.6))
        _draw_wall(canvas, x + 0.7, x + 5.2, 0.7, 2.7, (54, 70, 82))
        _draw_wall(canvas, x + 2.9, x + 3.0, 0.7, 2.7, (190, 190, 186))
        _draw_wall(canvas, x + 6, x + 7.2, 0, 2.4, (66, 48, 40))
        awning = [(x + 0.5, 9, 3.2), (x + 5.4, 9, 3.2), (x + 5.4, 8.2, 2.6), (x + 0.5, 8.2, 2.6)]
        _draw_polygon(canvas, awning, awning_colours[house_index % 3])
        for left in (x + 0.9, x + 3.4, x + 5.9):
            for sill in (4.0, 6.8):
                _draw_wall(canvas, left - 0.1, left + 1.3, sill - 0.1, sill + 1.7, (224, 220, 210))
                _draw_wall(canvas, left, left + 1.2, sill, sill + 1.6, (62, 82, 100))
    for x in (-6.5, 13.5):
        _draw_ellipse(canvas, (x + 0.5, 6.3, 0), 1.6, (0, 0, 0, 45), aspect=0.45)
        _draw_line(canvas, (x, 6.7, 0), (x, 6.7, 3), 0.25, (74, 58, 44))
        for leaf_index in range(90):
            offset_x, offset_y, offset_z = generator.normal(0, 0.55, 3)
            green = _scale_colour((62, 104, 52), 0.65 + leaf_index / 200 + offset_z / 5)
            _draw_ellipse(canvas, (x + offset_x, 6.7 + offset_y, 3.7 + offset_z), 0.36, green)
    _draw_line(canvas, (5, 6.5, 0), (5, 6.5, 5), 0.12, (52, 56, 60))
    _draw_line(canvas, (5, 6.5, 5), (5, 5.3, 5.2), 0.18, (52, 56, 60))
    noise = generator.normal(0, 4, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def _draw_car(canvas: ImageDraw.ImageDraw, x: float, y: float, heading: float, body_colour: Colour) -> None:
    def transform_point(ahead: float, left: float, up: float) -> Point:
        cos = math.cos(heading)
        sin = math.sin(heading)
        return x + ahead * cos - left * sin, y + ahead * sin + left * cos, up

    def build_rectangle(back: float, front: float, half_width: float, up: float) -> list[Point]:
        return [
            transform_point(back, -half_width, up),
            transform_point(front, -half_width, up),
            transform_point(front, half_width, up),
            transform_point(back, half_width, up),
        ]

    def draw_box(low: list[Point], high: list[Point], sides: Colour, top: Colour) -> None:
        walls = [[low[i - 1], low[i], high[i], high[i - 1]] for i in range(4)]
        for wall in walls:
            (x0, y0, _), (x1, y1, _), (x2, y2, _) = (_project_point(*corner) for corner in wall[:3])
            if (x1 - x0) * (y2 - y0) < (x2 - x0) * (y1 - y0):  # back-face culling
                _draw_polygon(canvas, wall, _scale_colour(sides, 0.7 if walls.index(wall) % 2 else 0.85))
        _draw_polygon(canvas, high, top)

    if not -15 < x < 24:
        return
    _draw_polygon(canvas, build_rectangle(-2.3, 2.3, 1.1, 0), (0, 0, 0, 95))
    draw_box(build_rectangle(-2.1, 2.1, 0.88, 0.25), build_rectangle(-2.05, 2.0, 0.85, 0.85), body_colour, body_colour)
    cabin = build_rectangle(-1.55, 0.95, 0.8, 0.85)
    roof = build_rectangle(-1.0, 0.3, 0.66, 1.4)
    draw_box(cabin, roof, (52, 70, 86), _scale_colour(body_colour, 1.12))
    near_side = -0.9 if math.cos(heading) > 0 else 0.9
    for low, high in zip(cabin, roof, strict=True):
        _draw_line(canvas, low, high, 0.06, body_colour)
    for axle in (-1.3, 1.3):
        for radius, fill in ((0.36, (20, 20, 22)), (0.18, (150, 152, 156))):
            angles = np.linspace(0, 2 * math.pi, 12)
            _draw_polygon(
                canvas,
                [transform_point(axle + radius * math.cos(t), near_side, 0.34 + radius * math.sin(t)) for t in angles],
                fill,
            )
    _draw_ellipse(canvas, transform_point(2.0, near_side * 0.85, 0.7), 0.1, (250, 244, 210))
    _draw_ellipse(canvas, transform_point(-2.05, near_side * 0.85, 0.7), 0.09, (190, 30, 26))


def _draw_pedestrian(canvas: ImageDraw.ImageDraw, x: float, y: float, colour: Colour) -> None:
    stride = 0.3 * math.sin(x * 4.5)
    _draw_ellipse(canvas, (x + 0.1, y, 0), 0.35, (0, 0, 0, 60), aspect=0.4)
    for side in (-1, 1):
        _draw_line(canvas, (x, y, 0.9), (x + side * stride, y, 0), 0.17, (38, 42, 56))
        _draw_line(canvas, (x, y, 1.4), (x - side * stride, y, 0.85), 0.12, colour)
    _draw_ellipse(canvas, (x, y, 1.15), 0.21, colour, aspect=1.7)
    _draw_ellipse(canvas, (x, y, 1.66), 0.13, (206, 164, 134))


def _draw_traffic(canvas: ImageDraw.ImageDraw, index: int) -> None:
    crash = CRASH_FRAME
    flee_distance = max(0, index - crash - 8) * 0.09
    _draw_pedestrian(canvas, -3 + index * 0.035 + flee_distance, 7.6, (170, 60, 50))
    _draw_pedestrian(canvas, 9 - index * 0.04 - flee_distance, 7.0, (50, 80, 140))
    _draw_car(canvas, 10 - index * 0.24, _FAR_LANE, math.pi, (214, 214, 210))
    _draw_car(canvas, 38 - index * 0.24, _FAR_LANE, math.pi, (70, 110, 86))
    _draw_car(canvas, -9 + index * 0.22, _NEAR_LANE, 0, (220, 180, 56))
    _draw_car(canvas, -34 + index * 0.22, _NEAR_LANE, 0, (150, 154, 162))

    frames_to_crash = max(0, crash - index)
    swerve = max(0.0, 1 - frames_to_crash / 18)
    recoil = 1 - math.exp(-max(0, index - crash) / 7)
    blue, red = (
        _scale_colour(body_colour, 1 - min(0.6, max(0, index - crash) / 200))
        for body_colour in ((48, 88, 170), (186, 40, 36))
    )
    lane_y = _FAR_LANE - 2.2 * swerve**2 + 0.7 * recoil
    _draw_car(
        canvas, 2.7 + frames_to_crash * 0.36 + 0.3 * recoil, lane_y, math.pi + 0.35 * swerve + 0.45 * recoil, blue
    )
    _draw_car(canvas, -1.3 - frames_to_crash * 0.28 - 0.5 * recoil, _NEAR_LANE, 0.5 * recoil, red)
    _draw_pedestrian(canvas, 3 - index * 0.025 - flee_distance, -3.2, (226, 222, 210))


def _draw_fire(image: Image.Image, age: int) -> None:
    """Draw debris, smoke and flames, `age` frames after the crash."""
    generator = np.random.default_rng(1)  # the same particles in every frame, each further along its path
    canvas = ImageDraw.Draw(image, "RGBA")
    debris_progress = min(age / 16, 1)
    for offset_x, offset_y, size in generator.normal(0, 1, (70, 3)):
        position = (
            0.7 + 2.2 * offset_x * debris_progress,
            0.2 + 1.2 * offset_y * debris_progress,
            6 * debris_progress * (1 - debris_progress),
        )
        _draw_ellipse(canvas, position, 0.04 + 0.03 * abs(size), (28, 26, 26) if size < 0.5 else (200, 208, 214))

    layer = Image.new("RGBA", image.size, (60, 44, 34, 0))
    canvas = ImageDraw.Draw(layer)
    size = min(1, 0.35 + age / 40) + 0.9 * math.exp(-(((age - 9) / 6) ** 2))  # a fireball, then a steady blaze
    _draw_ellipse(canvas, (0.7, 0.6, 0.2), 3 * size, (255, 140, 40, 46 + 14 * (age % 3 == 0)), aspect=0.5)
    for phase, offset_x, grey in generator.random((130, 3)):
        if age > 70 * phase:
            progress = (age / 70 - phase) % 1
            position = (0.7 + (offset_x - 0.5) * (1.6 + 4 * progress) + 3.5 * progress**2, 1, 1.8 + 7.5 * progress)
            _draw_ellipse(
                canvas,
                position,
                0.45 + 0.8 * progress,
                (*_scale_colour((40, 38, 38), 0.6 + 0.7 * grey + progress), 235),
            )
    for spread, colour in ((1.0, (214, 62, 14, 235)), (0.75, (255, 142, 24, 250)), (0.45, (255, 226, 120, 255))):
        for phase, offset_x in generator.random((45, 2)):
            progress = (age / 14 + phase) % 1
            sway = (offset_x - 0.5) * 3.4 * (1 - 0.5 * progress) + 0.25 * math.sin(9 * phase + age / 2)
            position = (0.7 + sway * spread * size, 0.8, 0.8 + 3.2 * progress * spread * size)
            _draw_ellipse(canvas, position, 0.5 * (1 - progress) * spread * size + 0.03, colour, aspect=1.7)
    layer = layer.filter(ImageFilter.BoxBlur(_SUPERSAMPLING))
    image.paste(layer, mask=layer)


def _render_frame(background: Image.Image, index: int) -> Image.Image:
    image = background.copy()
    _draw_traffic(ImageDraw.Draw(image, "RGBA"), index)
    if index >= CRASH_FRAME:
        _draw_fire(image, index - CRASH_FRAME)
    image = image.reduce(_SUPERSAMPLING)
    canvas = ImageDraw.Draw(image, "RGBA")
    canvas.rectangle((4, 4, 96, 17), (0, 0, 0, 130))
    canvas.text((8, 4), f"CAM 01   14:32:{index // FPS:02d}", (240, 240, 240))
    return image
