"""The contact sheet: scored images on one self-contained page, the most anomalous first."""

import io
import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from vadscore.engine.images.detector import ImageDetector
from vadscore.engine.images.results import ScoredImage
from vadscore.engine.images.thumbnails import encode_thumbnail
from vadscore.kernels.threads import map_in_threads, resolve_thread_count
from vadscore.report.pages import encode_data_url, write_page

MAX_SHOWN_IMAGES = 5000
SMALL_SIDE = 320
LARGE_SIDE = 800
LARGE_COUNT = 100
"""This many highest scores get thumbnails of `LARGE_SIDE`, since users enlarge those."""
_HEAT_RAMP = np.array([[0, 140, 255, 0], [0, 140, 255, 0], [110, 60, 255, 120], [255, 0, 170, 180]])
"""RGBA at equal steps from zero to the maximum. Few products have these colours."""
_SATURATION_FACTOR = 1.5
"""The multiple of the threshold at which a heat map reaches the last colour of `_HEAT_RAMP`."""


def write_contact_sheet(path: str | Path, images: Iterable[ScoredImage], detector: ImageDetector) -> Path:
    """Write a page that shows each image under its heat map, beside the nearest normal image.

    Args:
        path: The HTML file. It embeds thumbnails of the 5,000 highest-scoring images and their nearest normal ones.
        images: The results of `detector.score`.
        detector: The detector that scored `images`.

    Returns:
        `path`.
    """
    metadata = detector.metadata
    ranked = sorted(images, key=lambda image: math.inf if image.score is None else -image.score)
    unreadable = [image for image in ranked if image.score is None]
    scored_count = len(ranked) - len(unreadable)
    displayed = ranked[: min(scored_count, MAX_SHOWN_IMAGES)]
    directory = os.path.commonpath([image.path.parent for image in ranked]) if ranked else ""
    references = dict.fromkeys(image.nearest for image in displayed if image.nearest)

    def build_tile(rank: int) -> dict[str, object]:
        image = displayed[rank]
        jpeg = encode_thumbnail(image.path, LARGE_SIDE if rank < LARGE_COUNT else SMALL_SIDE, metadata.bit_depth)
        return {
            "image": image,
            "name": image.path.relative_to(directory),
            "thumbnail_url": encode_data_url(jpeg, "image/jpeg"),
            "heat_map_url": encode_data_url(_encode_heat_map(image, metadata.threshold), "image/png"),
        }

    return write_page(
        Path(path),
        "contact_sheet.html",
        scripts=["contact_sheet.js"],
        directory=directory,
        tiles=map_in_threads(build_tile, range(len(displayed)), min(4, resolve_thread_count())),
        reference_indices={thumbnail: index for index, thumbnail in enumerate(references)},
        reference_urls=[encode_data_url(thumbnail.jpeg, "image/jpeg") for thumbnail in references],
        scored_count=scored_count,
        verdict_counts=Counter(image.verdict for image in ranked),
        unreadable=unreadable,
        metadata=metadata,
        method_name=detector.method.name,
        heat_colours=[f"#{bytes(colour).hex()}" for colour in _HEAT_RAMP.tolist()],
    )


def _encode_heat_map(image: ScoredImage, threshold: float) -> bytes:
    """Return a small translucent PNG, which the browser stretches over the image."""
    if image.patch_scores is None:
        return b""
    heat = np.asarray(Image.fromarray(image.patch_scores).resize((42, 42), Image.Resampling.BICUBIC))
    heat = heat / max(heat.max(), _SATURATION_FACTOR * threshold)
    steps = np.linspace(0, 1, len(_HEAT_RAMP))
    rgba = np.dstack([np.interp(heat, steps, channel) for channel in _HEAT_RAMP.T]).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(rgba).save(buffer, "PNG")
    return buffer.getvalue()
