"""Synthetic trays of small objects with one missing, added or moved, and the positions of those faults."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = (320, 240)
RADIUS = 19
OBJECTS = [("orange", 24), ("orange", 24), ("royalblue", 4), ("seagreen", 3), ("firebrick", 6)]
"""Each object's colour and number of sides."""
FAULTS = ("missing", "added", "moved")
_SLOTS = np.array([(x, y) for y in (45, 120, 195) for x in (48, 123, 198, 273)])
_FILLED = [0, 6, 3, 8, 11]


def draw_tray(seed, fault=None, loose=False):
    """Return an image and the centres of its faults. Objects lie near their slots, or anywhere if `loose`."""
    rng = np.random.default_rng(seed)
    positions = _sample_scattered_positions(rng) if loose else _sample_slot_positions(rng)
    objects = list(zip(OBJECTS, positions, strict=False))
    spare_position = positions[-1]
    fault_index = rng.integers(len(OBJECTS))
    kind, original_position = objects[fault_index]
    if fault in ("missing", "moved"):
        del objects[fault_index]
    if fault in ("added", "moved"):
        objects.append((kind, spare_position))
    image = Image.new("RGB", (2 * SIZE[0], 2 * SIZE[1]), (225, 222, 215))
    for (colour, sides), (x, y) in objects:
        ImageDraw.Draw(image).regular_polygon((2 * x, 2 * y, 2 * RADIUS), sides, rng.uniform(0, 360), colour)
    pixels = np.asarray(image.reduce(2)) * rng.uniform(0.95, 1.05) + rng.normal(0, 2, (*SIZE[::-1], 3))
    centres = {
        None: [],
        "missing": [original_position],
        "added": [spare_position],
        "moved": [original_position, spare_position],
    }[fault]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), centres


def write_trays(directory, seeds, fault=None, loose=False):
    """Write one image per seed, and return the centres of the faults by path."""
    directory.mkdir(parents=True)
    centres_by_path = {}
    for seed in seeds:
        image, centres_by_path[directory / f"{seed:04}.png"] = draw_tray(seed, fault, loose)
        image.save(directory / f"{seed:04}.png", compress_level=1)
    return centres_by_path


def is_peak_on_object(anomaly_map, centres):
    """Whether the centre of the map's highest cell lies in the square around one of these objects."""
    peak = np.unravel_index(anomaly_map.argmax(), anomaly_map.shape)
    point = ((np.array(peak) + 0.5) / anomaly_map.shape)[::-1] * SIZE
    return any(np.abs(point - centre).max() <= RADIUS for centre in centres)


def _sample_slot_positions(rng):
    spare_position = rng.choice(np.setdiff1d(np.arange(len(_SLOTS)), _FILLED))
    return _SLOTS[[*_FILLED, spare_position]] + rng.uniform(-8, 8, (len(OBJECTS) + 1, 2))


def _sample_scattered_positions(rng):
    positions = []
    while len(positions) <= len(OBJECTS):
        position = rng.uniform(RADIUS + 4, np.array(SIZE) - RADIUS - 4)
        if all(np.linalg.norm(position - other) > 2.4 * RADIUS for other in positions):
            positions.append(position)
    return positions
