"""Reading other methods' output: a table of image scores, or a directory with a map for each image."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vadscore.bench.formats.arrays import open_npy
from vadscore.bench.formats.text_input import find_header, iterate_table_rows, prefix_errors, read_bytes
from vadscore.bench.images.tasks import Task
from vadscore.bench.video_names import NameIndex
from vadscore.engine.scoring.inputs import find_files
from vadscore.engine.video.image_files import IMAGE_SUFFIXES, MAX_IMAGE_PIXELS, open_image
from vadscore.errors import InputError
from vadscore.messages import format_list

MAX_TABLE_BYTES = 64 << 20
_SUFFIX_PATTERN = re.compile(rf"({'|'.join(map(re.escape, (*IMAGE_SUFFIXES, '.npy')))})+$", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def read_table_scores(tasks: Sequence[Task], table: str | Path | Mapping[str, float]) -> dict[Path, float]:
    """Return each test image's score from a CSV of `image,score` or a mapping."""
    if isinstance(table, Mapping):
        scores = {str(name): score for name, score in table.items()}
        return {path: _require_finite(scores[name], name) for path, name in _match_names(tasks, scores).items()}
    with prefix_errors(table):
        scores = _read_table(Path(table))
        return {path: scores[name] for path, name in _match_names(tasks, scores).items()}


def read_map_scores(
    tasks: Sequence[Task], directory: str | Path, reduce: Callable[[np.ndarray], float]
) -> dict[Path, float]:
    """Return `reduce` of each test image's map, from a `directory` with the tasks' layout."""
    paths = find_files([directory], (*IMAGE_SUFFIXES, ".npy"))
    base = Path(directory).absolute()
    maps = {
        "/".join(map_path.parts[len(base.parts) :]) if map_path.is_relative_to(base) else str(map_path): map_path
        for map_path in paths
    }
    with prefix_errors(directory):
        names = _match_names(tasks, maps)
    return {path: _require_finite(reduce(_read_map(maps[name])), maps[name]) for path, name in names.items()}


def _match_names(tasks: Sequence[Task], names: Iterable[str]) -> dict[Path, str]:
    """Return the name of each test image. A name may have another extension, and more or fewer parent directories."""
    stems: dict[str, str] = {}
    for name in names:
        if (other := stems.setdefault(_SUFFIX_PATTERN.sub("", name), name)) != name:
            raise InputError(f"{other} and {name} name the same image")
    index = NameIndex(stems)
    missing = []
    paths_by_stem: dict[str, Path] = {}
    for task in tasks:
        for path in task.test_images:
            relative_name = path.relative_to(task.directory.parent).as_posix()
            stem = index.find(_SUFFIX_PATTERN.sub("", relative_name))
            if stem is None:
                missing.append(relative_name)
            elif paths_by_stem.setdefault(stem, path) != path:
                raise InputError(
                    f"{stems[stem]} could mean {paths_by_stem[stem]} or {path}; add its directories to the name"
                )
    if missing:
        raise InputError(f"no score for {format_list(missing)}")
    return {path: stems[stem] for stem, path in paths_by_stem.items()}


def _read_table(path: Path) -> dict[str, float]:
    content = read_bytes(path, MAX_TABLE_BYTES)
    header = find_header(content, ("image", "score"))
    if header is None:
        raise InputError("no line names the columns image and score")
    scores: dict[str, float] = {}
    for location, row in iterate_table_rows(content, header):
        name = row["image"]
        score = row["score"].replace(",", ".").replace("−", "-")
        if not name or not score or (name.casefold(), score.casefold()) == ("image", "score"):
            continue
        if not _NUMBER_PATTERN.fullmatch(score):
            raise InputError(f"{location}: {row['score'][:40]!r} is not a number")
        if scores.setdefault(name, _require_finite(float(score), location)) != float(score):
            raise InputError(f"{location}: {name} has another score in an earlier row")
    return scores


def _read_map(path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        with open_image(path) as image:
            pixels = np.asarray(image if image.mode != "P" else image.convert("RGB"))
            if pixels.ndim == 2:
                return pixels
            colours = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
            if (colours != colours[..., :1]).any():
                raise ValueError("the map is in colour, and colours have no order; save its values as .npy or .tiff")
            return colours[..., 0]
    with prefix_errors(path):
        values = open_npy(path)
        if values.size > 4 * MAX_IMAGE_PIXELS:
            raise InputError(f"the map has {values.size:,} numbers; the limit is {4 * MAX_IMAGE_PIXELS:,}")
        return values


def _require_finite(score: float, location: object) -> float:
    if not math.isfinite(score):
        raise InputError(f"{location}: the score {score} is not finite")
    return float(score)
