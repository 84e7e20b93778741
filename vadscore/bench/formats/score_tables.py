"""Scores as a table: CSV, plain or gzip, Parquet, or a data frame.

Rows are positioned by `start` and `end`, by `frame`, or by their order. Scores are in the column `score` or, in a wide
table, in one column per detector. A table with a box in each row is parsed by `boxes`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.bench.formats.boxes import Boxes, find_box_columns, parse_box_table
from vadscore.bench.formats.limits import MAX_FRAME, MAX_ROWS, check_row_count
from vadscore.bench.formats.series import ScoreSeries, VideoScores
from vadscore.bench.formats.table_columns import ColumnReader, VideoTable, parse_csv_columns, select_columns
from vadscore.bench.formats.text_input import (
    MAX_TITLE_LINES,
    find_header,
    find_nearest_header,
    has_time_column,
    read_bytes,
)
from vadscore.errors import InputError
from vadscore.messages import format_list
from vadscore.scores.series import Scores

MAX_BYTES = 2000 << 20
MAX_DETECTORS = 100
MAX_VALUES = 100_000_000
"""Limit of rows times detectors."""
LABEL_COLUMNS = ("video", "frame", "label")
_COLUMNS = ("video", "start", "end", "score")
_LAYOUTS = (("video", "start", "end"), ("video", "frame"), ("video", "score"))
_NON_SCORE_COLUMNS = {
    *("", "label", "class", "anomaly", "anomalous", "gt", "frames", "fps", "mass", "scored", "index", "id"),
    *("start_s", "end_s", "time", "unit", "frame"),
}

ScoresByColumn = Mapping[str, VideoScores | Boxes]


def read_csv(path: Path) -> ScoresByColumn:
    content = read_bytes(path, MAX_BYTES, MAX_ROWS)
    header = next(filter(None, (find_header(content, layout) for layout in (_COLUMNS, *_LAYOUTS))), None)
    if not header:
        content.decode()  # Another encoding is the most likely cause.
        nearest = find_nearest_header(content, {"": _COLUMNS})
        hint = f"; the nearest is line {nearest[1].line_number}: {','.join(nearest[1].names)[:80]!r}" if nearest else ""
        raise InputError(f"found no header {','.join(_COLUMNS)}{hint}")
    min_row_count = max(content.count(b"\n") - MAX_TITLE_LINES, 0)
    return _parse_columns(header.names, min_row_count, partial(parse_csv_columns, content, header))


def read_parquet(path: Path) -> ScoresByColumn:
    import pyarrow.parquet  # Slow to import, and only needed here.

    with path.open("rb") as file, pyarrow.parquet.ParquetFile(file) as parquet:
        column_names = parquet.schema_arrow.names

        def read_columns(columns: Mapping[str, int]) -> VideoTable:
            table = parquet.read([column_names[index] for index in columns.values()])
            table.validate(full=True)
            return select_columns(table, {name: index for index, name in enumerate(columns)})

        return _parse_columns(column_names, parquet.metadata.num_rows, read_columns)


def parse_score_table(table: pa.Table) -> ScoresByColumn:
    return _parse_columns(table.column_names, len(table), partial(select_columns, table))


def read_label_column(column_names: Sequence[str], read_columns: ColumnReader) -> dict[str, NDArray[np.float64]]:
    """Return each video's mask, from a table of `LABEL_COLUMNS` with one row per frame."""
    columns = [name.strip().casefold() for name in column_names]
    table = read_columns({name: columns.index(name) for name in LABEL_COLUMNS})
    videos = _group_scores_by_video(table, ["frame"], ["label"])["label"]
    assert isinstance(videos, dict)
    for name, series in videos.items():
        if (is_misplaced := np.arange(len(series.score)) != np.asarray(series.start)).any():
            raise InputError(f"{name}: expected one label per frame from 0, but frame {is_misplaced.argmax()} differs")
    return {name: series.score for name, series in videos.items()}


def _parse_columns(column_names: Sequence[str], row_count: int, read_columns: ColumnReader) -> ScoresByColumn:
    """Check `row_count` against the limits, then read and parse only the columns that are needed."""
    check_row_count(row_count)
    if box_columns := find_box_columns(column_names, "score"):
        return {"score": parse_box_table(read_columns(box_columns), "score")}
    key_columns, value_columns = _choose_columns(column_names)
    _check_size(row_count, len(value_columns))
    table = read_columns(key_columns | value_columns)
    _check_size(len(table.table), len(value_columns))
    score_columns = [name for name in value_columns if name == "score" or table.contains_numbers(name)]
    if not score_columns:
        raise InputError("the table has no column score, and no other numeric column")
    return _group_scores_by_video(table, list(key_columns)[1:], score_columns)


def _choose_columns(column_names: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the indices of the columns that identify a row's video and frames, and of the candidate score columns."""
    columns = [name.strip().casefold() for name in column_names]
    layout = next((layout for layout in _LAYOUTS if set(layout) <= set(columns)), None)
    if layout is None or ("score" in layout and has_time_column(columns)):
        missing = ", ".join(name for name in _COLUMNS if name not in columns)
        raise InputError(f"the table has no column {missing}; its columns are {format_list(list(column_names), 12)}")
    key_columns = {name: columns.index(name) for name in layout if name != "score"}
    if "score" in columns:
        indices = [index for index, name in enumerate(columns) if name == "score"]
    else:
        indices = [index for index, name in enumerate(columns) if name not in key_columns and _is_score_candidate(name)]
    for index in (*key_columns.values(), *indices):
        if columns.count(columns[index]) > 1:
            raise InputError(f"two columns are named {columns[index]}")
    return key_columns, {"score" if "score" in columns else column_names[index].strip(): index for index in indices}


def _is_score_candidate(column: str) -> bool:
    return not column.startswith(("unnamed:", "__index_level")) and column not in _NON_SCORE_COLUMNS


def _check_size(row_count: int, detector_count: int) -> None:
    check_row_count(row_count)
    if detector_count > MAX_DETECTORS or row_count * detector_count > MAX_VALUES:
        raise InputError(
            f"the table has {row_count:,} rows of {detector_count:,} score columns; the limit is {MAX_DETECTORS} "
            f"columns and {MAX_VALUES:,} scores"
        )


def _group_scores_by_video(
    table: VideoTable, frame_columns: Sequence[str], score_columns: Sequence[str]
) -> dict[str, VideoScores]:
    """Sort the rows by video and frame. `frame_columns` are start and end, frame, or none."""
    names, video_ids = table.videos
    start, end = [*map(table.parse_frames, frame_columns), None, None][:2]
    if start is not None and end is not None and (is_inverted := end < start).any():
        row = int(is_inverted.argmax())
        raise InputError(f"{table.locate_cell(row)}: the row ends at {end[row]}, before it starts at {start[row]}")
    order = np.argsort(video_ids.astype(np.int64) * (MAX_FRAME + 1) + (0 if start is None else start), kind="stable")
    offsets = np.concatenate([[0], np.cumsum(np.bincount(video_ids))])
    scores = {column: table.parse_numbers(column)[order] for column in score_columns}
    if start is not None and end is not None:
        start = start[order]
        end = end[order]
        return {column: Scores(names, offsets, start, end, score) for column, score in scores.items()}
    starts = [None] * len(names) if start is None else np.split(start[order], offsets[1:-1])
    return {
        column: dict(zip(names, map(ScoreSeries, np.split(score, offsets[1:-1]), starts), strict=True))
        for column, score in scores.items()
    }
