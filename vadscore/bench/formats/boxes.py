"""Boxes by video: a detector's, with a score each, and labelled regions, with a track ID each."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.limits import MAX_FILE_BYTES, MAX_FRAME, check_row_count
from vadscore.bench.formats.table_columns import VideoTable
from vadscore.bench.formats.text_input import (
    MAX_TITLE_LINES,
    iterate_normalized_lines,
    list_visible_files,
    prefix_errors,
    read_bytes,
)
from vadscore.errors import InputError

CORNERS = ("x_min", "y_min", "x_max", "y_max")
_CORNER_SPELLINGS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_SIZE_SPELLINGS = ({"x", "y", "w", "h"}, {"x", "y", "width", "height"}, {"left", "top", "width", "height"})
_TEXT_FIELDS = {"score": ("frame", *CORNERS, "score"), "track": ("track", "frame", *CORNERS)}
"""The order of a line's fields in the text files of Georgescu et al., which other papers reuse."""
_SEPARATORS = str.maketrans(',;"', "   ")


@dataclass(frozen=True, eq=False)
class Boxes:
    """Each video's boxes as [boxes, 6]: frame, x_min, y_min, x_max, y_max, and a score or a track ID."""

    videos: dict[str, NDArray[np.float64]]

    def __post_init__(self) -> None:
        corner_maxima = [boxes[:, 1:5].max() for boxes in self.videos.values() if len(boxes)]
        if corner_maxima and max(corner_maxima) < 2:
            raise InputError(f"box corners must be pixels, not fractions, but the largest is {max(corner_maxima):g}")


def find_box_columns(column_names: Sequence[str], value_name: str) -> dict[str, int] | None:
    """Return the column indices of a table of boxes whose `value_name` is score or track; None for other tables."""
    columns = [re.sub(r"[\s_-]", "", name.casefold()).replace("trackid", "track") for name in column_names]
    if "frame" not in columns or {"start", "end"} <= set(columns):
        return None
    corners = next((spelling for spelling in _CORNER_SPELLINGS if set(spelling) <= set(columns)), None)
    if corners is None:
        if any(spelling <= set(columns) for spelling in _SIZE_SPELLINGS):
            raise InputError(f"boxes need their corners as the columns {','.join(CORNERS)}, not a width and a height")
        return None
    required = dict(zip(CORNERS, corners, strict=True)) | {name: name for name in ("video", "frame", value_name)}
    for column in required.values():
        if columns.count(column) != 1:
            raise InputError(f"a table of boxes needs one column {column}, got {columns.count(column)}")
    return {name: columns.index(column) for name, column in required.items()}


def parse_box_table(table: VideoTable, value_name: str) -> Boxes:
    """Parse the columns that `find_box_columns` selected. A row with only a name declares a video without boxes."""
    names, video_ids = table.videos
    fields = ("frame", *CORNERS, value_name)
    box_rows = np.flatnonzero(~np.all([table.flag_empty_cells(field) for field in fields], axis=0))
    boxes = np.empty((len(box_rows), 6))
    if len(box_rows):
        box_table = table.select_rows(box_rows)
        boxes[:, 0] = box_table.parse_frames("frame")
        for index, field in enumerate(fields[1:], 1):
            boxes[:, index] = box_table.parse_numbers(field)
        for corner in CORNERS:
            box_table.reject_thousands_separators(corner)
        if fault := _find_invalid_box(boxes):
            raise InputError(f"{box_table.locate_cell(fault[0])}: {fault[1]}")
    ends = np.cumsum(np.bincount(video_ids[box_rows], minlength=len(names)))
    by_video = np.split(boxes[np.argsort(video_ids[box_rows], kind="stable")], ends[:-1])
    return Boxes(dict(zip(names, by_video, strict=True)))


def list_box_files(directory: Path) -> list[Path]:
    """Return the .txt files below `directory`, a README aside, if the first that is not empty has six fields a line."""
    paths = [path for path in list_visible_files(directory, (".txt",)) if path.stem.lower() != "readme"]
    for path in paths:
        with prefix_errors(path.relative_to(directory)):
            content = read_bytes(path, MAX_FILE_BYTES, allow_empty=True)
            if lines := list(islice(iterate_normalized_lines(content), MAX_TITLE_LINES)):
                return paths if any(len(line.split()) >= 5 for _, line in lines) else []
    return []


def read_box_files(directory: Path, paths: Sequence[Path], value_name: str) -> Boxes:
    """Read one headerless text file per video, whose `value_name` is score or track. An empty file has no boxes."""
    videos = {}
    box_count = 0
    for path in paths:
        relative_path = path.relative_to(directory)
        with prefix_errors(relative_path):
            boxes = _parse_box_text(read_bytes(path, MAX_FILE_BYTES, allow_empty=True), value_name)
        videos[relative_path.with_suffix("").as_posix()] = boxes
        check_row_count(box_count := box_count + len(boxes))
    return Boxes(videos)


def _parse_box_text(content: bytes, value_name: str) -> NDArray[np.float64]:
    fields = _TEXT_FIELDS[value_name]
    text = content.decode("utf-8-sig").translate(_SEPARATORS)
    if not text.strip():
        return np.empty((0, 6))
    try:
        values = np.loadtxt(io.StringIO(text, newline=None), comments=None, ndmin=2)
        boxes = values.reshape(len(values), 6)[:, [fields.index(name) for name in ("frame", *CORNERS, value_name)]]
    except ValueError:
        # NumPy's error does not give the line number, so only a faulty file is parsed line by line.
        for line_number, line in iterate_normalized_lines(content):
            try:
                np.array(line.split(), np.float64).reshape(6)
            except ValueError:
                raise InputError(f"line {line_number}: expected {','.join(fields)}, got {line[:80]!r}") from None
        raise
    if fault := _find_invalid_box(boxes):
        line_number, _ = next(islice(iterate_normalized_lines(content), fault[0], None))
        raise InputError(f"line {line_number}, read as {','.join(fields)}: {fault[1]}")
    return boxes


def _find_invalid_box(boxes: NDArray[np.float64]) -> tuple[int, str] | None:
    """Return the row index of an invalid box and the cause, or None."""
    frame, x_min, y_min, x_max, y_max, _ = boxes.T
    faults = {
        "all values must be finite": ~np.isfinite(boxes).all(axis=1),
        f"frame must be an integer from 0 to {MAX_FRAME:,}": frame != frame.clip(0, MAX_FRAME).round(),
        "x_max and y_max must be at least x_min and y_min": (x_max < x_min) | (y_max < y_min),
    }
    for requirement, is_invalid in faults.items():
        if is_invalid.any():
            row = int(is_invalid.argmax())
            return row, f"{requirement}, got frame {frame[row]:g} and the corners {boxes[row, 1:5].tolist()}"
    return None
