"""Reading the stored scenes of a run's units."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from vadscore.scores.answers import Answers
from vadscore.store.arrow_conversion import from_numpy, to_numpy
from vadscore.store.metadata import read_metadata
from vadscore.store.reader import read_rows
from vadscore.store.rows import concatenate_rows, deduplicate_rows
from vadscore.store.scene_columns import SCENE_FIELDS, Scenes
from vadscore.store.segments import SegmentFile

if TYPE_CHECKING:
    from vadscore.scores.run import Run


def read_scenes(run: "Run", rows: Answers, columns: Collection[str] = tuple(SCENE_FIELDS)) -> Scenes:
    """Read the scene of each of `rows`, from the segments that overlap `run.time_range`.

    Args:
        run: The snapshot that `rows` come from, with any question.
        rows: The units.
        columns: Those of `regions`, `region_embeddings`, `flow` and `statistics` to read. The others read as null.

    Returns:
        Scenes whose row `i` belongs to row `i` of `rows`. A run without regions has no scene in any row.
    """
    stored_columns = [name for name in SCENE_FIELDS if name in columns]
    metadata = read_metadata(run.path)
    first_question = metadata.questions[0].name

    def read_segment(file: SegmentFile) -> pa.Table:
        table = file.read_rows(["question", "unit", *stored_columns])
        # All segments together may exceed the 2 GB that 32-bit offsets address.
        fields = [field.with_type(pa.large_binary()) if field.type == pa.binary() else field for field in table.schema]
        return table.cast(pa.schema(fields))

    videos, tables = (
        read_rows(run.path, [first_question], run.time_range, read_segment) if metadata.regions else ({}, {})
    )
    if not tables:
        return Scenes(pa.table({name: pa.nulls(len(rows.unit), data_type) for name, data_type in SCENE_FIELDS.items()}))
    table = concatenate_rows(tables[first_question])
    table = deduplicate_rows(table, to_numpy(table["video"]))
    # Videos are matched by ID, since a writer may have added or renamed some after `run` was opened.
    indices_by_id = {video.id: index for index, video in enumerate(videos.values())}
    video_indices = np.array([indices_by_id.get(run.videos[name].id, -1) for name in rows.videos], np.int64)
    keys = (np.repeat(video_indices, np.diff(rows.offsets)) << 40) + rows.unit
    stored_keys = (to_numpy(table["video"]).astype(np.int64) << 40) + to_numpy(table["unit"])
    table = table.select(stored_columns)
    if not np.array_equal(keys, stored_keys):
        positions = np.searchsorted(stored_keys, keys).clip(max=len(stored_keys) - 1)
        table = table.take(from_numpy(positions.astype(np.int64), pa.int64(), stored_keys[positions] == keys))
    return Scenes(table)
