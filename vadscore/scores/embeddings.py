"""Answering a question from stored embeddings, including for rows that have none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.errors import InputError
from vadscore.kernels import products
from vadscore.kernels.readouts import interpolate_loglik
from vadscore.scores.crops import CropIndex, CropQuery, find_best_tracks, merge_crop_answers
from vadscore.store.arrow_conversion import build_column, build_flag_column, from_numpy, to_arrow_indices, to_numpy
from vadscore.store.rows import DATA_COLUMNS, SCHEMA, decode_embeddings, encode_questions
from vadscore.store.scene_columns import SCENE_FIELDS, encode_boxes

EMBEDDING_NORM = products.EMBEDDING_NORM


def quantize_embeddings(vectors: NDArray[np.floating]) -> NDArray[np.int16]:
    """Scale `vectors` [..., width] to integers. Their dot products are exact, whatever the batch or BLAS library."""
    vectors = np.asarray(vectors, np.float64)
    return np.rint(vectors * (EMBEDDING_NORM / np.linalg.norm(vectors, axis=-1, keepdims=True))).astype(np.int16)


@dataclass(frozen=True)
class EmbeddingClassifier:
    """Computes one question's log-likelihoods [units, answers] from embeddings [units, width] and motion [units]."""

    width: int
    answer_count: int
    compute_loglik: Callable[[NDArray[np.int16], NDArray[np.float32]], NDArray[np.float32]]
    get_crop_query: Callable[[], CropQuery] | None = None
    """For a search, which also covers the crops of a run with regions."""

    def append_loglik(
        self, rows: pa.Table, first_question: str, batches: Iterable[tuple[NDArray[np.intp], NDArray[np.int16]]]
    ) -> pa.Table:
        """Return `rows` with the columns `has_embedding` and `loglik`, which is 0 for a row without an embedding.

        Args:
            rows: Stored rows without `loglik`.
            first_question: The name of the question whose rows hold the embeddings.
            batches: Indices into `rows`, with the embeddings of those rows.
        """
        loglik = np.zeros((len(rows), self.answer_count), np.float32)
        has_embedding = np.zeros(len(rows), bool)
        motion = to_numpy(rows["motion"], zero_nulls=True)
        for row_indices, embeddings in batches:
            loglik[row_indices] = self.compute_loglik(embeddings, motion[row_indices])
            has_embedding[row_indices] = True
        question_names, question_indices = encode_questions(rows)
        is_first_question = np.array([name == first_question for name in question_names], bool)[question_indices]
        needs_embedding = is_first_question & to_numpy(rows["scored"]) & ~to_numpy(rows["still"])
        if missing_count := np.count_nonzero(needs_embedding & ~has_embedding):
            raise InputError(f"{missing_count:,} scored units of {first_question!r} have no stored embedding")
        rows = rows.append_column("has_embedding", build_flag_column(has_embedding))
        return rows.append_column("loglik", _to_list_array(loglik))


def classify_rows(rows: pa.Table, first_question: str, question_name: str, classifier: EmbeddingClassifier) -> pa.Table:
    """Return one video's rows for the new question `question_name`, from its `rows` of `first_question`."""
    question_names, question_indices = encode_questions(rows)
    rows = rows.take(to_arrow_indices(np.flatnonzero(question_indices == question_names.index(first_question))))
    batches = decode_embeddings(rows["embedding"], classifier.width)
    rows = classifier.append_loglik(rows.drop_columns("loglik"), first_question, batches)
    rows = fill_unencoded_rows(rows, np.zeros(len(rows), int))
    if classifier.get_crop_query and rows["regions"].null_count < len(rows):
        scored_crops = CropIndex.from_rows(rows, [0], [len(rows)]).score_crops(classifier.get_crop_query())
        rows = merge_crop_rows(rows.drop_columns("box"), *find_best_tracks([scored_crops])[0])
    else:
        rows = rows.drop_columns("box").append_column("box", pa.nulls(len(rows), SCHEMA.field("box").type))
    new_columns = {
        "question": build_column([question_name] * len(rows), pa.string()),
        **{name: pa.nulls(len(rows), SCHEMA.field(name).type) for name in ("embedding", *SCENE_FIELDS)},
    }
    return pa.table({name: new_columns[name] if name in new_columns else rows[name] for name in DATA_COLUMNS})


def fill_unencoded_rows(rows: pa.Table, video_indices: NDArray[np.integer]) -> pa.Table:
    """Fill in `loglik` where `has_embedding` is false, in `rows` that are sorted by video and unit.

    A still row repeats the previous row with an embedding. Any other is interpolated between the nearest two.
    """
    has_embedding = to_numpy(rows["has_embedding"])
    if has_embedding.all():
        return rows
    still = to_numpy(rows["still"])
    units = to_numpy(rows["unit"])
    loglik = to_numpy(rows["loglik"].combine_chunks().flatten()).reshape(len(rows), -1)
    indices = np.arange(len(rows))
    previous = np.maximum.accumulate(np.where(has_embedding, indices, 0))
    following = np.minimum.accumulate(np.where(has_embedding, indices, len(rows) - 1)[::-1])[::-1]
    has_previous = has_embedding[previous] & (video_indices[previous] == video_indices)
    has_following = has_embedding[following] & (video_indices[following] == video_indices)
    left = np.where(has_previous, previous, following)
    right = np.where(has_following & ~(still & has_previous), following, previous)
    between = np.flatnonzero(left != right)
    fractions = (units - units[left])[between] / (units[right] - units[left])[between]
    filled = loglik[left]
    filled[between] = interpolate_loglik(loglik[left[between]], loglik[right[between]], fractions)
    return replace_loglik(rows, filled)


def merge_crop_rows(rows: pa.Table, crop_log_odds: NDArray[np.float64], boxes: NDArray[np.float32]) -> pa.Table:
    """Return a search's `rows` with the answers that their best tracks give, and with the column `box`."""
    loglik = to_numpy(rows["loglik"].combine_chunks().flatten()).reshape(len(rows), -1)
    merged, has_box = merge_crop_answers(loglik, crop_log_odds)
    return replace_loglik(rows, merged).append_column("box", encode_boxes(boxes.compress(has_box, axis=0), has_box))


def replace_loglik(rows: pa.Table, loglik: NDArray[np.float32]) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("loglik"), "loglik", _to_list_array(loglik))


def _to_list_array(loglik: NDArray[np.float32]) -> pa.Array:
    offsets = from_numpy(np.arange(len(loglik) + 1, dtype=np.int32) * loglik.shape[1], pa.int32())
    return pa.ListArray.from_arrays(offsets, from_numpy(loglik.ravel(), pa.float32()))
