"""Lossless omission of the embeddings of interpolated units, which are over half of a busy camera's bytes.

A row whose embedding follows exactly from two other rows of its video has a null `embedding`. Its `embedding_sources`
holds the number of rows back to the first, times 65,536, plus the number of rows forward to the second. Merges keep a
video's rows contiguous and in order, so those numbers stay valid.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.kernels.products import blend_embeddings
from vadscore.store.arrow_conversion import from_numpy, to_numpy
from vadscore.store.scene_columns import get_binary_data

SOURCES_COLUMN = "embedding_sources"
_MAX_DISTANCE = 2048


def omit_interpolated_embeddings(rows: pa.Table, video_indices: NDArray[np.integer]) -> pa.Table:
    """Replace each embedding that its neighbours reproduce by `embedding_sources`."""
    has_embedding = to_numpy(rows["embedding"].is_valid())
    interpolated = to_numpy(rows["interpolated"])
    candidates = np.flatnonzero(has_embedding & interpolated)
    anchors = np.flatnonzero(has_embedding & ~interpolated)
    following = np.searchsorted(anchors, candidates)
    is_between = (following > 0) & (following < len(anchors))
    candidates = candidates[is_between]
    before = anchors[following[is_between] - 1]
    after = anchors[following[is_between]]
    is_usable = (video_indices[before] == video_indices[after]) & (after - before <= _MAX_DISTANCE)
    if not is_usable.any():
        return rows
    candidates, before, after = (indices[is_usable] for indices in (candidates, before, after))
    row_indices, embeddings = _to_matrix(rows["embedding"])
    blended = _blend_rows(row_indices, embeddings, candidates, before, after)
    is_exact = (blended == embeddings[np.searchsorted(row_indices, candidates)]).all(axis=1)
    if not is_exact.any():
        return rows
    has_embedding = has_embedding.copy()
    has_embedding[candidates[is_exact]] = False
    sources = to_numpy(rows[SOURCES_COLUMN], zero_nulls=True).astype(np.int32)
    sources[candidates[is_exact]] = ((candidates - before) << 16 | (after - candidates))[is_exact]
    rows = _set_column(rows, SOURCES_COLUMN, from_numpy(sources, pa.int32(), sources > 0))
    return _set_column(rows, "embedding", _from_matrix(has_embedding, embeddings[has_embedding[row_indices]]))


def decode_all_embeddings(
    column: pa.ChunkedArray, sources_column: pa.ChunkedArray
) -> list[tuple[NDArray[np.intp], NDArray[np.int16]]]:
    """Return the row indices and embeddings [rows, width] of the stored rows, and then those of the omitted ones."""
    sources = to_numpy(sources_column, zero_nulls=True)
    omitted = np.flatnonzero(sources)
    row_indices, embeddings = _to_matrix(column)
    before = omitted - (sources[omitted] >> 16)
    after = omitted + (sources[omitted] & 0xFFFF)
    return [(row_indices, embeddings), (omitted, _blend_rows(row_indices, embeddings, omitted, before, after))]


def restore_embeddings(rows: pa.Table, sources_column: pa.ChunkedArray) -> pa.Table:
    """Return `rows`, which consist of whole entries, with the embeddings that `sources_column` stands for."""
    if sources_column.null_count == len(rows):
        return rows
    row_indices, embeddings = map(
        np.concatenate, zip(*decode_all_embeddings(rows["embedding"], sources_column), strict=True)
    )
    has_embedding = np.zeros(len(rows), bool)
    has_embedding[row_indices] = True
    return _set_column(rows, "embedding", _from_matrix(has_embedding, embeddings[np.argsort(row_indices)]))


def _blend_rows(
    row_indices: NDArray[np.intp],
    embeddings: NDArray[np.int16],
    targets: NDArray[np.intp],
    before: NDArray[np.intp],
    after: NDArray[np.intp],
) -> NDArray[np.int16]:
    divisors = np.gcd(after - targets, targets - before)
    weights = np.stack([after - targets, targets - before], axis=1) // divisors[:, None]
    return blend_embeddings(embeddings, np.searchsorted(row_indices, np.stack([before, after], axis=1)), weights)


def _to_matrix(column: pa.ChunkedArray) -> tuple[NDArray[np.intp], NDArray[np.int16]]:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    row_indices = np.flatnonzero(to_numpy(array.is_valid()))
    return row_indices, get_binary_data(array).view("<i2").reshape(len(row_indices), -1)


def _from_matrix(has_embedding: NDArray[np.bool_], embeddings: NDArray[np.int16]) -> pa.Array:
    offsets = np.append(0, np.cumsum(has_embedding) * embeddings[0].nbytes).astype(np.int32)
    buffers = (np.packbits(has_embedding, bitorder="little"), offsets, embeddings)
    return pa.Array.from_buffers(pa.binary(), len(has_embedding), list(map(pa.py_buffer, buffers)))


def _set_column(rows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, column)
