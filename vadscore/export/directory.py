"""Exported directories, and the cache of exported graphs."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from filelock import FileLock

from vadscore.errors import ConflictError, VadscoreError
from vadscore.models.cache import find_cached_directory, get_cache_directory, get_or_create_directory
from vadscore.models.checkpoint import SETTINGS_FILES, Checkpoint
from vadscore.models.kinds import DUAL_ENCODER, GENERATIVE
from vadscore.models.manifest import write_manifest
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip
from vadscore.store.files import compute_key

GRAPHS_VERSION = 1
"""Part of the cache key. Increment it when a checkpoint's exported graphs change."""

PROBE_STEM = "probe"
"""The stem of the files that hold the first-run check's images and reference results."""

CalibrationLoader: TypeAlias = Callable[[], Any]
"""Returns the int8 calibration data: a dual encoder's images, or a generative model's frames and prompt."""

log = logging.getLogger(__name__)


def get_graph_directory(
    checkpoint: Checkpoint, precision: str, load_calibration: CalibrationLoader | None = None
) -> Path:
    """Return the directory that holds a model's graphs, exporting them into the cache on first use.

    Args:
        checkpoint: A checkpoint, or an exported directory.
        precision: A key of `PRECISIONS`.
        load_calibration: Required for int8, and called only if the graphs are not cached.

    Raises:
        VadscoreError: A graph in an exported directory is unreadable, or refers to a file outside that directory.
    """
    if checkpoint.exported_precision:
        from vadscore.export.external_data import require_local_weights

        for name in checkpoint.kind.graph_names:
            require_local_weights(checkpoint.directory / f"{name}.onnx")
        return checkpoint.directory

    def write_graphs(directory: Path) -> None:
        log.info("Exporting %s to ONNX in %s. This happens once.", checkpoint.name, precision)
        _EXPORTERS[checkpoint.kind].write_graphs(checkpoint, precision, directory, load_calibration)

    return get_or_create_directory("exports", _compute_cache_key(checkpoint, precision), write_graphs)


def populate_export(
    directory: Path, checkpoint: Checkpoint, precision: str, load_calibration: CalibrationLoader | None = None
) -> None:
    """Copy the graphs from the cache into `directory`, or export them there without caching a second copy."""
    exporter = _EXPORTERS[checkpoint.kind]
    if cached_directory := find_cached_directory("exports", _compute_cache_key(checkpoint, precision)):
        shutil.copytree(cached_directory, directory, dirs_exist_ok=True)
    else:
        log.info("Exporting %s to ONNX in %s.", checkpoint.name, precision)
        exporter.write_graphs(checkpoint, precision, directory, load_calibration)
    for pattern in SETTINGS_FILES:
        for path in checkpoint.directory.glob(pattern):
            shutil.copyfile(path, directory / path.name)
    if exporter.write_standalone_files:
        exporter.write_standalone_files(checkpoint, directory)


def finish_export(directory: Path, checkpoint: Checkpoint, precision: str) -> None:
    """Write the manifest, which covers every file that is in `directory` now."""
    fields = {"model": checkpoint.name, "revision": checkpoint.revision, "parameters": checkpoint.parameter_count}
    write_manifest(directory, fields | {"precision": precision, "graphs": list(checkpoint.kind.graph_names)})


@contextmanager
def open_probe(directory: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the probe's JSON and its vertically stacked images. An error in the block is reported as a bad probe."""
    import numpy as np
    from PIL import Image

    try:
        with Image.open(directory / f"{PROBE_STEM}.png", formats=["PNG"]) as image:
            pixels = np.array(image)
        yield json.loads((directory / f"{PROBE_STEM}.json").read_bytes()), pixels
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise VadscoreError(f"{directory}: the probe cannot be read ({error}); export again") from error


@contextmanager
def create_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and rename it to `directory` if the block succeeds.

    Raises:
        ConflictError: `directory` is a file, a mount point, or not empty.
    """
    directory = directory.resolve()
    # Without the lock, a second writer would delete the first one's temporary directory.
    with FileLock(get_cache_directory("locks") / compute_key(str(directory))):
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise ConflictError(f"{directory} exists and is not empty; choose a new directory")
        if os.path.ismount(directory):
            raise ConflictError(f"{directory} is a mount point, which cannot be replaced; choose a directory inside it")
        temporary_directory = directory.with_name(f".{directory.name}.unfinished")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        try:
            yield temporary_directory
            if directory.exists():
                directory.rmdir()
            temporary_directory.rename(directory)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def _compute_cache_key(checkpoint: Checkpoint, precision: str) -> str:
    return compute_key(checkpoint.revision, precision, GRAPHS_VERSION)


def _write_generative_graphs(
    checkpoint: Checkpoint, precision: str, directory: Path, load_calibration: CalibrationLoader | None
) -> None:
    if precision == "int8":
        from vadscore.export.generative_int8 import quantise_graphs

        assert load_calibration, "int8 requires load_calibration"
        quantise_graphs(get_graph_directory(checkpoint, "fp32"), directory, *load_calibration())
    else:
        from vadscore.export.graphs import write_graphs

        write_graphs(checkpoint, precision, directory)


def _write_dual_encoder_graphs(
    checkpoint: Checkpoint, precision: str, directory: Path, load_calibration: CalibrationLoader | None
) -> None:
    """The text tower is float32 in every precision, so it is cached once, beside the float32 image tower."""
    from vadscore.export.siglip import write_image_graph, write_text_graph
    from vadscore.export.siglip_int8 import write_int8_image_graph

    model = Siglip(checkpoint.directory)
    if precision == "int8":
        assert load_calibration, "int8 requires load_calibration"
        write_int8_image_graph(model, directory / "image.onnx", load_calibration())
    else:
        write_image_graph(model, directory / "image.onnx", PRECISIONS[precision].dtype)
    if precision == "fp32":
        write_text_graph(model, directory / "text.onnx")


def _write_text_files(checkpoint: Checkpoint, directory: Path) -> None:
    from vadscore.export.siglip import write_text_files

    write_text_files(Siglip(checkpoint.directory), directory)


class _Exporter(NamedTuple):
    write_graphs: Callable[[Checkpoint, str, Path, CalibrationLoader | None], None]
    write_standalone_files: Callable[[Checkpoint, Path], None] | None = None
    """Adds what an exported directory needs, and cached graphs take from the checkpoint."""


_EXPORTERS = {
    DUAL_ENCODER: _Exporter(_write_dual_encoder_graphs, _write_text_files),
    GENERATIVE: _Exporter(_write_generative_graphs),
}
