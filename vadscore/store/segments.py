"""The Parquet files of a run.

A segment, `scores/FIRST-LAST.VERSION.parquet`, holds the rows of commits FIRST to LAST, grouped by video, and the
records of those videos in its footer. Files are immutable. A file is obsolete if its range lies within another file's,
or if a later version of it exists. So a single rename appends, merges or corrects, and a kill leaves a valid run.

Format 1 has files `scores/KEY.FIRST-LAST.parquet` of one video each. They are read as segments that precede all others.
"""

import json
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vadscore.errors import InputError
from vadscore.store.arrow_conversion import build_flag_column, to_numpy
from vadscore.store.embedding_codec import SOURCES_COLUMN, decode_all_embeddings, restore_embeddings
from vadscore.store.entries import SegmentEntry, decode_entries, encode_entries, merge_time_ranges
from vadscore.store.files import atomic_write
from vadscore.store.records import Video
from vadscore.store.rows import SCHEMA, decode_embeddings
from vadscore.store.segment_cache import SegmentCache
from vadscore.store.stored_keys import decode_fields

Value = TypeVar("Value")

SCORES_DIRECTORY = "scores"
ALL_TIME = (-math.inf, math.inf)
ROW_GROUP_SIZE = 4096
_ENTRY_SIZE_BYTES = 1500
_COMPRESSION = {
    **dict.fromkeys(SCHEMA.names, "snappy"),
    **dict.fromkeys(("embedding", "region_embeddings"), "none"),  # They hardly compress, and searches scan them.
    "box.list.element": "zstd",
    **dict.fromkeys(("flow", "statistics"), "zstd"),
    **{f"regions.list.element.{field.name}": "zstd" for field in SCHEMA.field("regions").type.value_type},
}
_FILE_NAME_PATTERN = re.compile(r"(\d+)-(\d+)\.(\d+)\.parquet")
_FORMAT_1_FILE_NAME_PATTERN = re.compile(r"([0-9a-f]{20})\.(\d+)-(\d+)\.parquet")


class Segment(NamedTuple):
    """The parsed name of a segment file."""

    first: int
    last: int
    version: int
    path: Path
    key: str | None = None
    """The key of the single video in a file of format 1."""


def list_file_names(run_directory: Path) -> set[str]:
    """Return the names in the scores directory, or an empty set if it does not exist."""
    try:
        return set(os.listdir(run_directory / SCORES_DIRECTORY))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return set()


def parse_segments(run_directory: Path, file_names: Iterable[str]) -> tuple[list[Segment], list[Path]]:
    """Return the current segments among `file_names`, oldest first, and the paths of the obsolete ones."""
    directory = run_directory / SCORES_DIRECTORY
    segments_by_key: dict[str | None, list[Segment]] = defaultdict(list)
    for name in sorted(file_names):
        if match := _FILE_NAME_PATTERN.fullmatch(name):
            segments_by_key[None].append(Segment(int(match[1]), int(match[2]), int(match[3]), directory / name))
        elif match := _FORMAT_1_FILE_NAME_PATTERN.fullmatch(name):
            segments_by_key[match[1]].append(Segment(int(match[2]), int(match[3]), 0, directory / name, match[1]))
    current_segments: list[Segment] = []
    obsolete_paths: list[Path] = []
    for key in sorted(segments_by_key, key=lambda key: key is None):
        newest_first: list[Segment] = []
        for segment in sorted(segments_by_key[key], key=lambda item: (-item.last, item.first, -item.version)):
            if newest_first and segment.last >= newest_first[-1].first:
                obsolete_paths.append(segment.path)
            else:
                newest_first.append(segment)
        current_segments += reversed(newest_first)
    return current_segments, obsolete_paths


class SegmentFile:
    """An open segment. It stays readable after a writer has unlinked it."""

    def __init__(self, segment: Segment, cache: SegmentCache | None = None) -> None:
        self.segment = segment
        self._cache = cache
        self.batch_size = sys.maxsize if cache else ROW_GROUP_SIZE
        """The most embeddings to multiply at once. Only a caching process gains from compiling for larger batches."""
        with self._translate_errors():
            self._file = pa.OSFile(os.fsencode(segment.path))
            self._parquet = pq.ParquetFile(self._file, pre_buffer=False, page_checksum_verification=True)
            self._footer = self._parquet.metadata.metadata
            self.column_names = set(self._parquet.schema_arrow.names)

    def close(self) -> None:
        self._file.close()

    def memoize(self, key: Hashable, compute: Callable[[], Value], get_size: Callable[[Value], int]) -> Value:
        """Return `compute()`, which must depend only on this file and `key`, from the cache if there is one."""
        return self._cache.get_or_compute(self.segment.path, key, compute, get_size) if self._cache else compute()

    def overlaps(self, time_range: tuple[float, float]) -> bool:
        """Return whether a reader of `time_range`, in Unix time, needs this file."""
        if time_range == ALL_TIME or self.segment.key:
            return True
        with self._translate_errors():
            file_range = json.loads(self._footer[b"period"])
        return file_range is not None and file_range[0] <= time_range[1] and time_range[0] <= file_range[1]

    def read_entries(self) -> list[SegmentEntry]:
        """Return one entry for each video, in row order."""
        return self.memoize("entries", self._decode_entries, lambda entries: _ENTRY_SIZE_BYTES * len(entries))

    def _decode_entries(self) -> list[SegmentEntry]:
        with self._translate_errors():
            if key := self.segment.key:
                video = Video(**decode_fields(Video, json.loads(self._footer[b"video"])), id=key)
                return [SegmentEntry(key, video, self._parquet.metadata.num_rows)]
            return decode_entries(self._footer[b"videos"])

    def read_rows(self, columns: Sequence[str] = SCHEMA.names, entry: SegmentEntry | None = None) -> pa.Table:
        """Return `columns` of all rows, or of the rows of `entry`. Columns that an earlier format lacks are derived."""
        if entry or not self._cache:
            return self.decode_rows(columns, entry)
        cached_columns = {
            name: self.memoize(name, partial(self._decode_column, name), pa.Array.get_total_buffer_size)
            for name in columns
        }
        return pa.table(cached_columns)

    def _decode_column(self, name: str) -> pa.Array:
        return self.decode_rows([name])[0].combine_chunks()

    def decode_rows(self, columns: Sequence[str], entry: SegmentEntry | None = None) -> pa.Table:
        """As `read_rows`, without the cache. Omitted embeddings are restored unless `columns` has their sources."""
        if "embedding" in columns and SOURCES_COLUMN not in columns:
            rows = self.decode_rows([*columns, SOURCES_COLUMN], entry)
            with self._translate_errors():
                return restore_embeddings(rows.select(columns), rows[SOURCES_COLUMN])
        with self._translate_errors():
            stored_columns = [name for name in columns if name in self.column_names]
            if entry is None or self.segment.key:
                rows = self._parquet.read(stored_columns, use_threads=False)
            else:
                end_group = math.ceil((entry.offset + entry.row_count) / ROW_GROUP_SIZE)
                groups = range(entry.offset // ROW_GROUP_SIZE, end_group)
                rows = self._parquet.read_row_groups(groups, stored_columns, use_threads=False)
                rows = rows.slice(entry.offset % ROW_GROUP_SIZE, entry.row_count)
        for name in columns:
            if name not in self.column_names:
                rows = rows.append_column(name, self._derive_column(name, len(rows), entry))
        return rows.select(columns).replace_schema_metadata()

    def _derive_column(self, name: str, row_count: int, entry: SegmentEntry | None) -> pa.Array:
        if name == "interpolated":
            flags = self.decode_rows(["scored", "still"], entry)
            return build_flag_column(~to_numpy(flags["scored"]) & ~to_numpy(flags["still"]))
        if name == "still":
            return build_flag_column(np.zeros(row_count, bool))
        return pa.nulls(row_count, SCHEMA.field(name).type)

    def iterate_embeddings(self, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of the rows that have an embedding, and those [rows, width], in batches."""
        if not self._cache:
            return self._decode_embeddings(width)

        def join_batches() -> list[tuple[np.ndarray, np.ndarray]]:
            batches = list(self._decode_embeddings(width))
            return batches and [
                (np.concatenate([batch[0] for batch in batches]), np.concatenate([batch[1] for batch in batches]))
            ]

        return iter(self.memoize("embeddings", join_batches, lambda batches: sum(batch[1].nbytes for batch in batches)))

    def _decode_embeddings(self, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        sources = self.decode_rows([SOURCES_COLUMN])[0]
        with self._translate_errors():
            if sources.null_count < len(sources):
                column = self._parquet.read(["embedding"], use_threads=False)[0]
                for row_indices, embeddings in decode_all_embeddings(column, sources):
                    for start in range(0, len(row_indices), self.batch_size):
                        batch = slice(start, start + self.batch_size)
                        yield row_indices[batch], embeddings.reshape(len(row_indices), width)[batch]
                return
            for group in range(self._parquet.num_row_groups):
                column = self._parquet.read_row_group(group, ["embedding"], use_threads=False)[0]
                yield from decode_embeddings(column, width, group * ROW_GROUP_SIZE)

    def read_embeddings(self, row_indices: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index and the embedding of each row in `row_indices` that has one."""
        selected_indices = list(row_indices)
        for indices, embeddings in self.iterate_embeddings(-1) if selected_indices else ():
            is_selected = np.isin(indices, selected_indices)
            yield from zip(indices[is_selected].tolist(), embeddings[is_selected], strict=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except PermissionError as error:
            raise InputError(f"cannot read {self.segment.path}: permission denied") from error
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise InputError(
                f"{self.segment.path} is damaged ({error}); delete it and score again to replace its units"
            ) from error


def build_segment(run_directory: Path, first: int, last: int, version: int) -> Segment:
    """Return the segment of commits `first` to `last`, with its path."""
    return Segment(first, last, version, run_directory / SCORES_DIRECTORY / f"{first:08}-{last:08}.{version}.parquet")


def write_segment(segment: Segment, entries: Sequence[SegmentEntry], rows: pa.Table) -> None:
    """Write the file of `segment` atomically. `rows` are grouped in the order of `entries`."""
    footer = {
        "videos": encode_entries(entries),
        "period": json.dumps(merge_time_ranges(entry.time_range for entry in entries)),
    }
    options = {
        "use_dictionary": [
            "video",
            "question",
            SOURCES_COLUMN,
            "regions.list.element.state",
            "regions.list.element.object_class",
        ],
        "write_statistics": ["video", "question", "time"],
        "compression": _COMPRESSION,
        "write_page_checksum": True,
    }
    with atomic_write(segment.path) as file, pq.ParquetWriter(file, SCHEMA, **options) as writer:
        writer.write_table(rows, ROW_GROUP_SIZE)
        writer.add_key_value_metadata(footer)
