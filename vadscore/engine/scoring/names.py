"""Assigns unique names to the new videos of a run."""

import os
from collections import Counter
from collections.abc import Container, Sequence

from vadscore.engine.scoring.cameras import normalize_path
from vadscore.engine.scoring.inputs import InputFile


def assign_video_names(
    inputs: Sequence[InputFile], used_names: Container[str], stored_stems: Container[str] = ()
) -> list[str]:
    """Name each input by its relative path without the extension.

    A name that is in `used_names` or is not unique gains parent directories. It keeps its extension if only that
    distinguishes it from another input, or from one of `stored_stems`, the run's sources without their extensions.
    """
    stems = [strip_extension(file) for file in inputs]
    stem_counts = Counter(stems)
    paths = [
        file.path if stem_counts[stem] > 1 or stem in stored_stems else stem
        for file, stem in zip(inputs, stems, strict=True)
    ]
    names: dict[int, str] = {}
    extra_depth = 0
    while len(names) < len(inputs):
        candidates = {
            index: _get_path_suffix(path, (file.relative_path or "").count(os.sep) + 1 + extra_depth)
            for index, (file, path) in enumerate(zip(inputs, paths, strict=True))
            if index not in names
        }
        counts = Counter([*candidates.values(), *names.values()])
        names |= {index: name for index, name in candidates.items() if counts[name] == 1 and name not in used_names}
        extra_depth += 1
    return [names[index] for index in range(len(inputs))]


def strip_extension(file: InputFile) -> str:
    return file.path if file.is_directory else os.path.splitext(file.path)[0]  # noqa: PTH122


def _get_path_suffix(path: str, depth: int) -> str:
    components = normalize_path(path).split("/")[1:]
    return "/" * max(0, depth - len(components)) + "/".join(components[-depth:])
