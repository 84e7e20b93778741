"""Parsing the columns of a large table with Arrow. Errors name the line, the video and the column."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from vadscore.bench.formats.limits import MAX_FRAME
from vadscore.bench.formats.text_input import FRAME_NUMBER_PATTERN, Header, format_frame_number_error
from vadscore.errors import InputError
from vadscore.messages import get_first_line
from vadscore.scores.csv_output import unescape_formula
from vadscore.store.arrow_conversion import to_arrow_indices, to_numpy

_NUMBER_PATTERN = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


@dataclass(frozen=True, eq=False)
class VideoTable:
    """Selected columns of a table, one of which is `video`."""

    table: pa.Table
    locate_row: Callable[[int], str]
    """Formats a row index for an error message."""
    decode_name: Callable[[str], str] = str

    def __post_init__(self) -> None:
        if not len(self.table):
            raise InputError("the table has a header but no rows")

    @cached_property
    def videos(self) -> tuple[tuple[str, ...], NDArray[np.integer]]:
        """The distinct video names in order of appearance, and each row's index into them."""
        encoded = pc.dictionary_encode(self._get_column("video").cast(pa.large_string())).combine_chunks()
        names = tuple(map(self.decode_name, encoded.dictionary.to_pylist()))
        video_ids = to_numpy(encoded.indices)
        if "" in names:
            raise InputError(f"{self.locate_row(int((video_ids == names.index('')).argmax()))}: the video has no name")
        return names, video_ids

    def select_rows(self, rows: NDArray[np.int64]) -> Self:
        """Return only `rows`. Errors still name the original lines."""
        table = self.table.take(to_arrow_indices(rows))
        return replace(self, table=table, locate_row=lambda row: self.locate_row(int(rows[row])))

    def locate_cell(self, row: int, column_name: str = "score") -> str:
        names, video_ids = self.videos
        suffix = "" if column_name in ("score", "label") else f", {column_name}"
        return f"{self.locate_row(row)} ({names[video_ids[row]]}{suffix})"

    def flag_empty_cells(self, column_name: str) -> NDArray[np.bool_]:
        text = self.table[column_name].cast(pa.large_string())
        return to_numpy(pc.or_kleene(text.is_null(), pc.match_substring_regex(text, "^$")))

    def contains_numbers(self, column_name: str) -> bool:
        """Return whether any cell is a number, so that one bad cell is an error instead of hiding its column."""
        column = self.table[column_name]
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return any(
                pc.any(pc.match_substring_regex(pc.replace_substring(cells, ",", "."), _NUMBER_PATTERN)).as_py()
                for cells in (column[:100], column)
            )
        return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))

    def parse_frames(self, column_name: str) -> NDArray[np.int64]:
        column = self._get_column(column_name)
        if pa.types.is_string(column.type) and not pc.all(pc.ascii_is_decimal(column)).as_py():
            self._require_pattern(column, "score", FRAME_NUMBER_PATTERN, format_frame_number_error)
            column = pc.replace_substring(column, ",", ".")
        values = to_numpy(column.cast(pa.float64(), safe=False))
        if (is_invalid := (values != np.floor(values)) | (values < 0) | (values > MAX_FRAME)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"{self.locate_cell(row)}: {column_name} must be an integer from 0 to {MAX_FRAME:,}, "
                f"got {values[row]:g}"
            )
        return values.astype(np.int64)

    def parse_numbers(self, column_name: str) -> NDArray[np.float64]:
        column = self._get_column(column_name)
        try:
            values = to_numpy(column.cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            # A comma is a decimal comma, unless the column also has points: then it may be a thousands separator.
            if not pc.any(pc.match_substring(column, ".")).as_py():
                column = pc.replace_substring(column, ",", ".")
            self._require_pattern(
                column, column_name, _NUMBER_PATTERN, lambda text: f"{text[:40]!r} is not a number like the others"
            )
            values = to_numpy(column.cast(pa.float64()))
        if not (is_finite := np.isfinite(values)).all():
            row = int(is_finite.argmin())
            raise InputError(f"{self.locate_cell(row, column_name)}: expected a finite number, got {values[row]}")
        return values

    def reject_thousands_separators(self, column_name: str) -> None:
        """Raise if a text column has only integers and cells such as 1,200 or 1.200, which would be read as 1.2."""
        column = self.table[column_name]
        if (
            pa.types.is_string(column.type)
            and pc.all(pc.match_substring_regex(column, r"^-?(\d+|[1-9][.,]\d{3})$")).as_py()
        ):
            self._require_pattern(
                column, column_name, r"^-?\d+$", lambda text: f"{text!r} is ambiguous; remove thousands separators"
            )

    def _get_column(self, column_name: str) -> pa.ChunkedArray:
        column = self.table[column_name]
        if column.null_count:
            row = int(to_numpy(column.is_null()).argmax())
            raise InputError(f"{self.locate_row(row)}: the {column_name} is missing or NaN")
        return column

    def _require_pattern(
        self, column: pa.ChunkedArray, column_name: str, pattern: str, format_error: Callable[[str], str]
    ) -> None:
        if not (is_match := to_numpy(pc.match_substring_regex(column, pattern))).all():
            row = int(is_match.argmin())
            raise InputError(f"{self.locate_cell(row, column_name)}: {format_error(column[row].as_py())}")


ColumnReader = Callable[[Mapping[str, int]], VideoTable]
"""Reads the columns at the given indices, under the given names."""


def is_data_frame(value: object) -> bool:
    """Return whether `value` is a pandas, Polars or Arrow table, without importing any of them."""
    return hasattr(value, "columns")


def to_arrow_table(data_frame: Any) -> pa.Table:
    try:
        table = pa.table(data_frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"the data frame cannot be converted to a table: {get_first_line(error)}") from None
    # Polars stores text as string views, which few Arrow functions accept.
    return table.cast(pa.schema(field.with_type(_replace_string_views(field.type)) for field in table.schema))


def _replace_string_views(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _replace_string_views(data_type.value_type))
    return pa.large_string() if pa.types.is_string_view(data_type) else data_type


def select_columns(table: pa.Table, columns: Mapping[str, int]) -> VideoTable:
    return VideoTable(table.select(list(columns.values())).rename_columns(list(columns)), lambda row: f"row {row + 1}")


def parse_csv_columns(content: bytes, header: Header, columns: Mapping[str, int]) -> VideoTable:
    """Read `columns` below `header` as text, without empty rows."""
    if not content.isascii():
        content.decode()  # Arrow rejects other encodings too, but its error does not always say so.
    if not content.endswith(b"\n"):
        content += b"\n"  # Arrow cannot skip a header line that has no line ending.
    skipped_lines: list[int] = []
    ragged_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(header.separator, "").strip():
            ragged_rows.append(row)
            return "error"
        skipped_lines.append(row.number)
        return "skip"

    all_names = list(map(str, range(len(header.names))))
    included_names = list(map(str, columns.values()))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # With one thread and empty lines kept, a row's index determines its line number.
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=header.line_number, column_names=all_names),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(included_names, pa.string()), include_columns=included_names
            ),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        raise InputError(
            f"line {row.number}: {row.actual_columns} cells, where the header has {len(all_names)}: {row.text[:80]!r}"
        ) from None
    table = pa.table([pc.utf8_trim_whitespace(column) for column in table.columns], list(columns))
    non_empty_rows = np.flatnonzero(sum(to_numpy(pc.binary_length(column)) for column in table.columns))

    def locate_row(row: int) -> str:
        line_number = header.line_number + 1 + non_empty_rows[row]
        for skipped_line in skipped_lines:
            line_number += skipped_line <= line_number
        return f"line {line_number}"

    if len(non_empty_rows) < len(table):
        table = table.take(to_arrow_indices(non_empty_rows))
    return VideoTable(table, locate_row, unescape_formula)
