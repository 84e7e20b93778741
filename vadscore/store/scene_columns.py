"""The stored columns of a unit's scene. All four are null in a row without a scene.

`region_embeddings` holds, for each region with `has_embedding`, a little-endian int16 step and int8 multiples of it.
`flow` and `statistics` hold a header (NumPy's three-character dtype, the rank, a uint32 for each axis) and the data.
"""

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.store.arrow_conversion import build_column, build_flag_column, from_numpy, to_numpy
from vadscore.store.records import COORDINATE_SCALE, Box, Region, Scene, split_crop_embedding

_COORDINATES = ("left", "top", "right", "bottom", "velocity_x", "velocity_y")
_REGION_FIELDS = {
    "track": pa.int64(),
    **dict.fromkeys(_COORDINATES, pa.float32()),
    "state": pa.string(),
    "object_class": pa.string(),
    "class_score": pa.float32(),
    "has_embedding": pa.bool_(),
}
SCENE_FIELDS = {
    "regions": pa.list_(pa.struct(_REGION_FIELDS)),
    "region_embeddings": pa.binary(),
    "flow": pa.binary(),
    "statistics": pa.binary(),
}
STEP_BYTES = 2


def encode_scenes(scenes: Sequence[Scene | None]) -> dict[str, pa.Array]:
    """Return the columns `SCENE_FIELDS`, with a row for each of `scenes`."""
    if not any(scenes):
        return {name: pa.nulls(len(scenes), data_type) for name, data_type in SCENE_FIELDS.items()}
    regions = [region for scene in scenes if scene for region in scene.regions]
    coordinates = np.array([(*region.box, *region.velocity) for region in regions], np.float32).reshape(-1, 6)
    children = [
        build_column([region.track for region in regions], pa.int64()),
        *(from_numpy(values, pa.float32()) for values in coordinates.T),
        build_column([region.state for region in regions], pa.string()),
        build_column([region.object_class for region in regions], pa.string()),
        build_column([region.class_score for region in regions], pa.float32()),
        build_flag_column([region.embedding is not None for region in regions]),
    ]
    offsets = np.cumsum([0, *(len(scene.regions) if scene else 0 for scene in scenes)], dtype=np.int32)
    return {
        "regions": pa.ListArray.from_arrays(
            from_numpy(offsets, pa.int32()),
            pa.StructArray.from_arrays(children, list(_REGION_FIELDS)),
            mask=build_flag_column([scene is None for scene in scenes]),
        ),
        "region_embeddings": build_column([scene and _encode_embeddings(scene) for scene in scenes], pa.binary()),
        "flow": build_column([scene and _encode_array(scene.flow) for scene in scenes], pa.binary()),
        "statistics": build_column([scene and _encode_array(scene.statistics) for scene in scenes], pa.binary()),
    }


def _encode_embeddings(scene: Scene) -> bytes | None:
    parts = (split_crop_embedding(region.embedding) for region in scene.regions if region.embedding is not None)
    return b"".join(struct.pack("<h", step) + values.tobytes() for step, values in parts) or None


def _encode_array(array: NDArray[Any] | None) -> bytes | None:
    if array is None:
        return None
    return struct.pack(f"<3sB{array.ndim}I", array.dtype.str.encode(), array.ndim, *array.shape) + array.tobytes()


def _decode_array(data: bytes | None) -> NDArray[Any] | None:
    if data is None:
        return None
    shape = struct.unpack_from(f"<{data[3]}I", data, 4)
    return np.frombuffer(data, data[:3].decode(), offset=4 + 4 * len(shape)).reshape(shape)


def encode_boxes(boxes: NDArray[np.floating], has_box: NDArray[np.bool_]) -> pa.Array:
    """Return the column `box`, with `boxes` [boxes, 4] in the rows where `has_box` is true."""
    offsets = from_numpy(np.append(0, 4 * np.cumsum(has_box)).astype(np.int32), pa.int32())
    values = from_numpy(np.asarray(boxes, np.float32).ravel(), pa.float32())
    return pa.ListArray.from_arrays(offsets, values, mask=build_flag_column(~has_box))


def decode_box(value: pa.Scalar) -> Box | None:
    """Return the box in one cell of the column `box`, equal to that of its region."""
    box = value.as_py()
    return box and tuple(round(coordinate * COORDINATE_SCALE) / COORDINATE_SCALE for coordinate in box)


def get_binary_data(column: pa.Array) -> NDArray[np.uint8]:
    """Return the bytes of all values of a binary `column`, without a copy."""
    _, offsets, data = column.buffers()
    if not len(column) or data is None:
        return np.empty(0, np.uint8)
    offset_type = np.int64 if pa.types.is_large_binary(column.type) else np.int32
    start, stop = np.frombuffer(offsets, offset_type, column.offset + len(column) + 1)[[column.offset, -1]]
    return np.frombuffer(data, np.uint8, stop)[start:]


class Scenes:
    """The scenes of a table's rows as arrays. Row `i` has the regions `region_offsets[i]:region_offsets[i + 1]`.

    Args:
        rows: A table with any columns of `SCENE_FIELDS`. The others read as null.

    Attributes:
        has_scene: [rows].
        region_offsets: [rows + 1].
        track: [regions], as are `state`, `object_class` (objects; None without a class) and `class_score`.
        box: [regions, 4]: left, top, right, bottom.
        velocity: [regions, 2].
        crop_regions: [crops]: the indices of the regions that have an embedding.
    """

    def __init__(self, rows: pa.Table) -> None:
        columns = {name: rows[name].combine_chunks() for name in SCENE_FIELDS if name in rows.column_names}
        self._columns = columns
        self.has_scene = np.any([to_numpy(column.is_valid()) for column in columns.values()], axis=0)
        columns.setdefault("regions", pa.nulls(len(rows), SCENE_FIELDS["regions"]))
        region_counts = to_numpy(columns["regions"].value_lengths(), zero_nulls=True)
        self.region_offsets = np.append(0, np.cumsum(region_counts, dtype=np.int64))
        self._fields = dict(zip(_REGION_FIELDS, columns["regions"].flatten().flatten(), strict=True))
        self.track = to_numpy(self._fields["track"])
        self.class_score = to_numpy(self._fields["class_score"])
        self.crop_regions = np.flatnonzero(to_numpy(self._fields["has_embedding"]))
        self._crop_data: NDArray[np.uint8] | None = None  # [crops, STEP_BYTES + width]
        if "region_embeddings" in columns and len(self.crop_regions):
            self._crop_data = get_binary_data(columns["region_embeddings"]).reshape(len(self.crop_regions), -1)

    @cached_property
    def box(self) -> NDArray[np.float64]:
        return _round_coordinates(self.stack_fields(_COORDINATES[:4]))

    @cached_property
    def velocity(self) -> NDArray[np.float64]:
        return _round_coordinates(self.stack_fields(_COORDINATES[4:]))

    @cached_property
    def state(self) -> NDArray[np.object_]:
        return _to_object_array(self._fields["state"])

    @cached_property
    def object_class(self) -> NDArray[np.object_]:
        return _to_object_array(self._fields["object_class"])

    def stack_fields(self, names: Sequence[str] = _COORDINATES[:4]) -> NDArray[np.float32]:
        """Return coordinates [regions, names] as they are stored, by default those of the box."""
        return np.stack([to_numpy(self._fields[name]) for name in names], axis=1)

    def has_state(self, state: str) -> NDArray[np.bool_]:
        """Return `self.state == state`, without a comparison of objects for each region."""
        encoded = self._fields["state"].dictionary_encode()
        return np.array([name == state for name in encoded.dictionary.to_pylist()], bool)[to_numpy(encoded.indices)]

    def __len__(self) -> int:
        return len(self.has_scene)

    def get_region_rows(self) -> NDArray[np.int64]:
        """Return the row index of each region."""
        return np.repeat(np.arange(len(self)), np.diff(self.region_offsets))

    def get_embeddings(self, crop_indices: slice | NDArray[np.integer] = slice(None)) -> NDArray[np.int16]:
        """Return the embeddings [crops, width] of the regions `crop_regions[crop_indices]`."""
        if self._crop_data is None:
            return np.empty((0, 0), np.int16)
        data = self._crop_data[crop_indices]
        return np.asarray(data[:, STEP_BYTES:].view(np.int8) * np.ascontiguousarray(data[:, :STEP_BYTES]).view("<i2"))

    def split_embeddings(self) -> tuple[NDArray[np.int8], NDArray[np.int16]]:
        """Return the stored bytes [crops, STEP_BYTES + width], which end in the multiples, and the steps [crops]."""
        data = np.empty((0, STEP_BYTES), np.uint8) if self._crop_data is None else self._crop_data
        return data.view(np.int8), np.ascontiguousarray(data[:, :STEP_BYTES]).view("<i2")[:, 0]

    def stack_arrays(self, column_name: str) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """Return the indices of the rows that have `flow` or `statistics`, and those arrays, which need one shape."""
        column = self._columns[column_name]
        row_indices = np.flatnonzero(to_numpy(column.is_valid()))
        first = _decode_array(column[row_indices[0]].as_py()) if len(row_indices) else None
        if first is None:
            return row_indices, np.empty(0)
        data = get_binary_data(column).reshape(len(row_indices), -1)[:, 4 + 4 * first.ndim :]
        return row_indices, np.ascontiguousarray(data).view(first.dtype).reshape(len(row_indices), *first.shape)

    def get_scene(self, row_index: int) -> Scene | None:
        """Return the scene of one row, equal to the one that was stored."""
        if not self.has_scene[row_index]:
            return None
        start, stop = self.region_offsets[row_index : row_index + 2].tolist()
        embeddings = {}
        if self._crop_data is not None:
            crops = slice(*np.searchsorted(self.crop_regions, (start, stop)).tolist())
            embeddings = dict(zip(self.crop_regions[crops].tolist(), self.get_embeddings(crops), strict=True))
        regions = tuple(
            Region(
                int(self.track[index]),
                tuple(self.box[index].tolist()),
                tuple(self.velocity[index].tolist()),
                self.state[index],
                embeddings.get(index),
                self.object_class[index],
                float(self.class_score[index]),
            )
            for index in range(start, stop)
        )
        flow, statistics = (
            _decode_array(self._columns[name][row_index].as_py()) if name in self._columns else None
            for name in ("flow", "statistics")
        )
        return Scene(regions, flow, statistics)


def _round_coordinates(values: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.rint(values.astype(np.float64) * COORDINATE_SCALE) / COORDINATE_SCALE


def _to_object_array(column: pa.Array) -> NDArray[np.object_]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return np.asarray(np.array(encoded.dictionary.to_pylist(), object)[to_numpy(encoded.indices)])
