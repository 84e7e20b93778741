"""Runs that are written from arrays, without a model."""

import numpy as np
import pyarrow as pa

from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import build_questions
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.rows import DATA_COLUMNS, SCHEMA
from vadscore.store.scene_columns import SCENE_FIELDS
from vadscore.store.writer import RunWriter

YES_NO = build_questions()[0]


def make_metadata(questions=(YES_NO,), **overrides):
    defaults = {"model": "made/up", "revision": "0", "precision": "fp32", "backend": "onnx"}
    return DetectorMetadata(**defaults | overrides, questions=tuple(questions))


def make_yes_no_loglik(probability):
    """Return log-likelihoods [units, 2] whose `prob` readout is `probability`."""
    probability = np.clip(probability, 1e-12, 1 - 1e-12)
    return np.log(np.stack([1 - probability, probability], axis=-1)).astype(np.float32)


def make_unit(index, score=0.25, **overrides):
    """Return unit `index` of a video at 32 frames a second."""
    loglik = {YES_NO: make_yes_no_loglik(score)}
    return ScoredUnit(index, 16 * index, 16 * index + 16, index / 2, index / 2 + 0.5, loglik, **overrides)


def write_run(path, videos, frames=None, sources=None, fps=30.0, **metadata):
    """`videos` maps a name to its units' probabilities of Yes, or to {Question: log-likelihoods [units, answers]}."""
    logliks_by_video = {
        name: values if isinstance(values, dict) else {YES_NO: make_yes_no_loglik(values)}
        for name, values in videos.items()
    }
    questions = dict.fromkeys(question for logliks in logliks_by_video.values() for question in logliks)
    with RunWriter(path, make_metadata(questions, **metadata), flush_interval_s=np.inf) as writer:
        for name, logliks in logliks_by_video.items():
            unit_count = len(next(iter(logliks.values())))
            frame_count = int((frames or {}).get(name, 16 * unit_count))
            source = str((sources or {}).get(name, f"{name}.mp4"))
            video = Video(name, source, fps=fps, height=240, width=320, frame_count=frame_count)
            for question, loglik in logliks.items():
                writer.append_rows(video, make_rows(question, loglik, frame_count, fps))
            writer.finish_video(video)
    return path


def make_rows(question, loglik, frames=None, fps=30.0, embeddings=None):
    row_count = len(loglik)
    units = np.arange(row_count)
    start = 16 * units
    end = np.minimum(start + 16, frames or 16 * row_count)
    columns = {"question": pa.repeat(question.name, row_count), "scored": np.ones(row_count, bool)}
    columns |= {"unit": units, "start": start, "end": end, "start_s": start / fps, "end_s": end / fps}
    columns |= dict.fromkeys(("still", "interpolated"), np.zeros(row_count, bool))
    columns |= dict.fromkeys(("text", "motion", "embedding", "box", *SCENE_FIELDS), pa.nulls(row_count))
    if embeddings is not None:
        data_type = pa.binary(2 * embeddings.shape[1])
        columns["embedding"] = pa.Array.from_buffers(data_type, row_count, [None, pa.py_buffer(embeddings)])
        columns["motion"] = np.zeros(row_count)
    columns["loglik"] = pa.FixedSizeListArray.from_arrays(np.asarray(loglik, np.float32).ravel(), len(question.answers))
    return pa.table({name: columns[name] for name in DATA_COLUMNS}).cast(pa.schema(map(SCHEMA.field, DATA_COLUMNS)))
