"""The rows of a run as Arrow tables. A row is one unit under one question."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.store.arrow_conversion import build_column, to_arrow_indices, to_numpy
from vadscore.store.embedding_codec import SOURCES_COLUMN
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit
from vadscore.store.scene_columns import SCENE_FIELDS, Scenes, encode_boxes, encode_scenes, get_binary_data

SCHEMA = pa.schema(
    {
        "video": pa.string(),
        "question": pa.string(),
        "unit": pa.int64(),
        "start": pa.int64(),
        "end": pa.int64(),
        "start_s": pa.float64(),
        "end_s": pa.float64(),
        "time": pa.timestamp("ms", "UTC"),
        "scored": pa.bool_(),
        "loglik": pa.list_(pa.float32()),
        "text": pa.string(),
        "still": pa.bool_(),
        "motion": pa.float32(),
        "embedding": pa.binary(),
        "interpolated": pa.bool_(),
        **SCENE_FIELDS,
        "box": pa.list_(pa.float32()),
        SOURCES_COLUMN: pa.int32(),
    }
)
DATA_COLUMNS = [name for name in SCHEMA.names if name not in ("video", "time", SOURCES_COLUMN)]
"""`video` and `time` follow from the video's record, and are stored only for readers such as pandas."""
UNIT_COLUMNS = ("unit", "start", "end", "start_s", "end_s", "scored", "still")


def to_rows(units: Sequence[ScoredUnit], first_question: Question) -> pa.Table:
    """Return a row for each unit under each of its questions.

    Only the row of `first_question` has the embedding and the scene. A still unit's embedding is omitted, unless
    the unit is a video's first.
    """
    row_units = [unit for unit in units for _ in range(len(unit.loglik))]
    questions = [question for unit in units for question in unit.loglik]
    columns: dict[str, list[Any]] = {name: list(map(attrgetter(name), row_units)) for name in (*UNIT_COLUMNS, "motion")}
    columns["interpolated"] = [unit.interpolated or not (unit.scored or unit.still) for unit in row_units]
    columns["question"] = [question.name for question in questions]
    columns["loglik"] = [loglik for unit in units for loglik in unit.loglik.values()]
    columns["text"] = [
        unit.text.get(question) if unit.text else None for unit, question in zip(row_units, questions, strict=True)
    ]
    columns["embedding"] = [
        np.asarray(unit.embedding, "<i2").tobytes()
        if unit.embedding is not None and (not unit.still or unit.start == 0) and name == first_question.name
        else None
        for unit, name in zip(row_units, columns["question"], strict=True)
    ]
    scenes = [
        unit.scene if name == first_question.name else None
        for unit, name in zip(row_units, columns["question"], strict=True)
    ]
    arrays = {name: build_column(values, SCHEMA.field(name).type) for name, values in columns.items()}
    boxes = [
        unit.boxes.get(question) if unit.boxes else None for unit, question in zip(row_units, questions, strict=True)
    ]
    arrays["box"] = encode_boxes(np.array(list(filter(None, boxes))), np.array(list(map(bool, boxes)), bool))
    return pa.table(arrays | encode_scenes(scenes)).select(DATA_COLUMNS)


def from_rows(rows: pa.Table, questions: Sequence[Question]) -> dict[int, ScoredUnit]:
    """Return the units of one video's `rows` under `questions`, by index.

    A still unit has the embedding of the latest unit before it that has one.
    """
    questions_by_name = {question.name: question for question in questions}
    logliks: dict[int, dict[Question, np.ndarray]] = defaultdict(dict)
    unit_fields = {}
    for row in rows.select([*UNIT_COLUMNS, "question", "loglik", "motion", "interpolated"]).to_pylist():
        if question := questions_by_name.get(row.pop("question")):
            logliks[row["unit"]][question] = np.array(row.pop("loglik"), np.float32)
            unit_fields[row["unit"]] = row
    stored_embeddings = zip(rows["unit"].to_pylist(), rows["embedding"].to_pylist(), strict=True)
    embeddings = {unit: np.frombuffer(data, "<i2") for unit, data in stored_embeddings if data}
    stored_scenes = Scenes(rows)
    row_units = to_numpy(rows["unit"]).tolist()
    scenes = {
        row_units[index]: stored_scenes.get_scene(index) for index in np.flatnonzero(stored_scenes.has_scene).tolist()
    }
    latest_embedding = None
    for unit in sorted(unit_fields):
        latest_embedding = embeddings.get(unit, latest_embedding)
        if unit_fields[unit]["still"] and latest_embedding is not None:
            embeddings[unit] = latest_embedding
    return {
        unit: ScoredUnit(
            **row,
            loglik={question: logliks[unit][question] for question in questions if question in logliks[unit]},
            embedding=embeddings.get(unit),
            scene=scenes.get(unit),
        )
        for unit, row in unit_fields.items()
    }


def decode_embeddings(
    column: pa.ChunkedArray, width: int, first_index: int = 0
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.int16]]]:
    """Yield for each chunk the indices of the non-null rows, counted from `first_index`, and their embeddings."""
    for chunk in column.chunks:
        if count := len(chunk) - chunk.null_count:
            embeddings = get_binary_data(chunk).view("<i2").reshape(count, width)
            yield first_index + np.flatnonzero(to_numpy(chunk.is_valid())), embeddings
        first_index += len(chunk)


def concatenate_rows(tables: Iterable[pa.Table], columns: Sequence[str] = DATA_COLUMNS) -> pa.Table:
    """Concatenate `tables` without a copy. If there are none, return an empty table with `columns`."""
    tables = list(tables) or [pa.table({name: pa.nulls(0, SCHEMA.field(name).type) for name in columns})]
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def encode_questions(rows: pa.Table) -> tuple[list[str], NDArray[np.int32]]:
    """Return the distinct question names in `rows`, and each row's index among them."""
    encoded = rows["question"].combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def deduplicate_rows(rows: pa.Table, series: NDArray[np.integer]) -> pa.Table:
    """Sort `rows` by `series` and then by unit, and keep the last row for each pair of those."""
    units = to_numpy(rows["unit"])
    series_steps = np.diff(series)
    if ((series_steps > 0) | ((series_steps == 0) & (np.diff(units) > 0))).all():
        return rows
    order = np.argsort(series, kind="stable")  # Fast for a few long runs, and enough unless units were replaced.
    if ((np.diff(series[order]) > 0) | (np.diff(units[order]) > 0)).all():
        return rows.take(to_arrow_indices(order))
    order = np.lexsort((units, series))
    is_last = np.append((np.diff(series[order]) != 0) | (np.diff(units[order]) != 0), True)
    return rows.take(to_arrow_indices(order[is_last]))
