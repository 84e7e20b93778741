"""Scores as other projects save them: arrays or JSON, in one file per video or one file for all videos."""

import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vadscore.bench.formats.arrays import PICKLE_SUFFIXES, create_pickle_error, open_npy, read_npz, to_vector
from vadscore.bench.formats.boxes import Boxes, list_box_files, read_box_files
from vadscore.bench.formats.limits import MAX_FILE_BYTES, check_row_count
from vadscore.bench.formats.series import ScoreSeries
from vadscore.bench.formats.text_input import list_visible_files, parse_frame_number, prefix_errors, read_bytes
from vadscore.bench.video_names import get_stem, strip_feature_suffix
from vadscore.errors import InputError
from vadscore.messages import format_list

SUFFIXES = (".npy", ".npz", ".json")


def parse_score_mapping(videos: Mapping[Any, Any]) -> dict[str, ScoreSeries]:
    """Parse a mapping from video names to an array, one number, or a mapping from start frames to scores."""
    series_by_name = {}
    row_count = 0
    for name, values in videos.items():
        with prefix_errors(str(name)):
            series_by_name[str(name)] = series = _parse_series(values)
        check_row_count(row_count := row_count + len(series.score))
    if len(series_by_name) < len(videos) or not series_by_name:
        raise InputError("two videos have the same name" if series_by_name else "the mapping contains no videos")
    return series_by_name


def read_score_file(path: Path) -> dict[str, ScoreSeries]:
    """Read the scores of all videos by name, or of one video, which takes the file's stem as its name."""
    if path.suffix.lower() == ".npy":
        return {path.stem: ScoreSeries(np.array(to_vector(open_npy(path))))}
    if path.suffix.lower() == ".npz":
        return parse_score_mapping(read_npz(path))
    document = json.loads(read_bytes(path, MAX_FILE_BYTES), object_pairs_hook=_build_unique_dict, parse_int=float)
    if isinstance(document, dict) and not _is_keyed_by_frame(document):
        return parse_score_mapping(document)
    return {path.stem: _parse_series(document)}


def read_score_directory(
    directory: Path, is_labelled: Callable[[str], bool], subset: bool
) -> tuple[dict[str, ScoreSeries] | Boxes, list[str]]:
    """Read one file per video, and return the scores and notes. `subset` skips unreadable files without a label."""
    if not (paths := list_visible_files(directory, SUFFIXES)):
        if pickle_paths := list_visible_files(directory, PICKLE_SUFFIXES):
            raise InputError(f"{pickle_paths[0].name}: {create_pickle_error()}")
        if box_paths := list_box_files(directory):
            return read_box_files(directory, box_paths, "score"), []
        raise InputError("the directory is not a run, and has no .json, .npy or .npz files and no .txt files of boxes")
    series_by_name: dict[str, ScoreSeries] = {}
    skipped = []
    row_count = 0
    for path in paths:
        relative_path = path.relative_to(directory)
        name = relative_path.with_suffix("").as_posix()
        try:
            with prefix_errors(relative_path):
                series = _read_single_series(path)
        except InputError as error:
            if is_labelled(name):
                raise
            if not subset:
                raise InputError(f"{error}. No label has this name; pass --subset to skip such files") from None
            skipped.append(str(relative_path))
            continue
        if series_by_name.setdefault(name, series) is not series:
            raise InputError(f"the directory has two files for {name}")
        check_row_count(row_count := row_count + len(series.score))
    if not series_by_name:
        raise InputError(f"no file contains the scores of one video: {format_list(skipped)}")
    return series_by_name, [f"Skipped, since they contain no video's scores: {format_list(skipped)}"] if skipped else []


def read_video_list(path: Path) -> tuple[str, ...]:
    """Return the video names of a `.list` of feature files, in order, with a video's crops listed once."""
    with prefix_errors(path.name):
        lines = read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig").splitlines()
    # Some lists have a class or frame numbers after the path.
    feature_paths = (re.sub(r"(?<=\.npy)\W.*", "", line) for line in lines if line.strip())
    return tuple(dict.fromkeys(strip_feature_suffix(get_stem(feature_path)) for feature_path in feature_paths))


def _read_single_series(path: Path) -> ScoreSeries:
    videos = read_score_file(path)
    if len(videos) > 1 or (path.suffix.lower() == ".json" and path.stem not in videos):
        raise InputError(
            'expected one array, or start frames and their scores such as {"0": 0.1, "16": 0.7}, '
            f"got the entries {format_list(list(videos))}"
        )
    return next(iter(videos.values()))


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"frame {key} has two scores" if key.isdecimal() else f"duplicate key {key[:80]!r}")
        result[key] = value
    return result


def _is_keyed_by_frame(document: dict[str, Any]) -> bool:
    """Video names can be numeric too, but then the values are lists or objects."""
    first_key, first_value = next(iter(document.items()), ("0", 0))
    return bool(re.fullmatch(r"[\d.]+", first_key)) and not isinstance(first_value, list | dict)


def _parse_series(values: Any) -> ScoreSeries:
    if not isinstance(values, Mapping):
        return ScoreSeries(to_vector(values))
    if not values:
        raise InputError('expected start frames and their scores, such as {"0": 0.1, "16": 0.7}')
    start = np.array([parse_frame_number(str(frame)) for frame in values])
    for frame, score in values.items():
        if not isinstance(score, float | int | np.number) or not math.isfinite(score):
            raise InputError(f"the score at frame {frame} is {repr(score)[:40]}, not a finite number")
    order = np.argsort(start, kind="stable")
    return ScoreSeries(np.array(list(values.values()), np.float64)[order], start[order])
