"""A dual encoder's first-run check: diverse images, and their reference embeddings from the float32 graph."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vadscore.engine.backends import agreement
from vadscore.engine.backends.agreement import Discrepancy, Float32Array
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.dual_encoder.image_tower import ImageTower
from vadscore.engine.video.synthetic import render_diverse_images
from vadscore.export.directory import PROBE_STEM, open_probe
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip

_RANKING_TOLERANCE = 0.33
"""Noise of this fraction of the differences between units gives a correlation of 0.95."""


def load_probe(runtime_config: RuntimeConfig, model: Siglip) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return the probe images and their reference embeddings. An exported directory contains both."""
    image_size = model.vision.image_size
    if runtime_config.checkpoint.exported_precision:
        with open_probe(runtime_config.checkpoint.directory) as (probe_data, pixels):
            images = pixels.reshape(-1, image_size, image_size, 3)
            return images, np.array(probe_data["embeddings"], np.float32).reshape(len(images), model.vision.hidden_size)
    # Mirrored, so that they differ from the images on which int8 is calibrated.
    images = np.ascontiguousarray(render_diverse_images((image_size, image_size))[:, :, ::-1])
    reference_tower = ImageTower(replace(runtime_config, backend="onnx", precision="fp32", device="cpu"), model)
    return images, reference_tower.encode(list(images))


def compare_embeddings(
    tower: ImageTower, images: NDArray[np.uint8], expected: Float32Array, precision: str, batch_size: int | None
) -> list[Discrepancy]:
    batch_size = batch_size or tower.batch_size
    image_indices, (actual,) = agreement.run_trial(
        tower.runtime, len(images), batch_size, lambda indices: [tower.encode([*images[indices]])]
    )
    with np.errstate(invalid="ignore"):  # A non-finite result fails every comparison.
        actual, expected = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (actual, expected))
    tolerance = PRECISIONS[precision].feature_tolerance
    return [
        agreement.compare_features(actual[:, None], image_indices, expected[:, None], tolerance, "embedding is"),
        agreement.compare_identities(actual, image_indices, expected),
        agreement.compare_differences(actual, image_indices, expected, _RANKING_TOLERANCE),
    ]


def write_probe(directory: Path, runtime_config: RuntimeConfig) -> None:
    images, embeddings = load_probe(runtime_config, Siglip(runtime_config.checkpoint.directory))
    Image.fromarray(np.concatenate(images)).save(directory / f"{PROBE_STEM}.png")
    (directory / f"{PROBE_STEM}.json").write_text(json.dumps({"embeddings": embeddings.tolist()}) + "\n")
