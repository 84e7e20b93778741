"""Anomaly maps as files, in the layout that `images eval --maps` reads."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vadscore.engine.images.results import ScoredImage
from vadscore.store.files import atomic_write


def write_maps(output_directory: Path, paths: Sequence[Path], images: Iterable[ScoredImage]) -> Iterator[ScoredImage]:
    """Write each map and yield its image. For `paths` in the directory `new`, `new/a/1.png` gives `new/a/1.png.npy`."""
    base_directory = Path(os.path.commonpath([path.parent for path in paths])).parent
    for image in images:
        if image.score is not None:
            map_path = output_directory / f"{image.path.relative_to(base_directory)}.npy"
            map_path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(map_path) as file:
                np.save(file, image.anomaly_map())
        yield image
