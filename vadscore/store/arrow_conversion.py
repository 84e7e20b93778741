"""Conversion between Arrow and NumPy. Arrow's own functions import pandas, which takes longer than an evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray


def to_numpy(column: pa.Array | pa.ChunkedArray, zero_nulls: bool = False) -> NDArray[Any]:
    """Convert a numeric or boolean `column`, which may have nulls only if it is numeric and `zero_nulls` is set."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if zero_nulls and column.null_count:
        values = pa.Array.from_buffers(column.type, len(column), [None, column.buffers()[1]], offset=column.offset)
        return np.where(to_numpy(column.is_valid()), to_numpy(values), 0)
    if pa.types.is_boolean(column.type):
        return np.from_dlpack(column.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(column)


def from_numpy(values: NDArray[Any], data_type: pa.DataType, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Convert numeric `values` whose dtype has the width of `data_type`. They are null where `valid` is False."""
    buffers = [_pack_bits(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(data_type, len(values), buffers)


def to_arrow_indices(indices: NDArray[np.integer]) -> pa.Array:
    """Convert `indices` to an argument for `take`."""
    return from_numpy(indices.astype(np.int64), pa.int64())


def build_flag_column(flags: ArrayLike) -> pa.Array:
    """Build a boolean column without nulls."""
    values = np.asarray(flags, bool)
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, _pack_bits(values)])


def build_column(values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    """Build a column of numbers, booleans, strings, bytes or float32 arrays. None becomes null."""
    if pa.types.is_boolean(data_type):
        return build_flag_column(values)
    valid = np.array([value is not None for value in values], bool)
    if pa.types.is_primitive(data_type):
        dtype = f"{'f' if pa.types.is_floating(data_type) else 'i'}{data_type.byte_width}"
        return from_numpy(np.array([value or 0 for value in values], dtype), data_type, valid)
    parts = [b"" if value is None else value.encode() if isinstance(value, str) else value for value in values]
    offsets = pa.py_buffer(np.cumsum([0, *map(len, parts)], dtype=np.int32))
    if pa.types.is_list(data_type):
        elements = from_numpy(np.concatenate([*parts, []], dtype=np.float32), pa.float32())
        return pa.Array.from_buffers(data_type, len(values), [None, offsets], children=[elements])
    return pa.Array.from_buffers(data_type, len(values), [_pack_bits(valid), offsets, pa.py_buffer(b"".join(parts))])


def _pack_bits(flags: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))
