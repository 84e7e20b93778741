"""A writer's index of the entries in all segments, and the operations that replace segments.

The constructor aside, methods that touch the disk require the commit lock and a `refresh` under it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from vadscore.store.arrow_conversion import to_arrow_indices, to_numpy
from vadscore.store.embedding_codec import SOURCES_COLUMN, omit_interpolated_embeddings
from vadscore.store.entries import SegmentEntry
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.records import Video
from vadscore.store.rows import DATA_COLUMNS, SCHEMA, concatenate_rows, deduplicate_rows, encode_questions
from vadscore.store.segment_contents import add_label_columns, summarize_rows
from vadscore.store.segments import Segment, SegmentFile, build_segment, list_file_names, parse_segments, write_segment

MAX_SEGMENT_ROWS = 32_768
"""Segments are merged up to this size, which bounds the memory that a merge takes."""
ROWS_PER_RECORD = 8
"""The size of a video record, counted in rows."""


@dataclass
class VideoChange:
    """The uncommitted record and rows of one key. A `video` of None removes the key."""

    video: Video | None
    rows: list[pa.Table] = field(default_factory=list)
    replacing: bool = False


class SegmentIndex:
    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        self.external_change_count = 0
        """The number of refreshes that found commits of other writers."""
        self.format_2_segments: set[Segment] = set()
        self._entries_by_segment: dict[Segment, list[SegmentEntry]] = {}
        self._entries_by_key: dict[str, list[tuple[Segment, SegmentEntry]]] = defaultdict(list)  # Oldest first.
        self._possibly_stale_keys: set[str] = set()
        # Most footers are read here, without the lock. `refresh` reads those that a concurrent merge has moved.
        with suppress(FileNotFoundError):
            self._load_segments(parse_segments(run_directory, list_file_names(run_directory))[0])

    def __contains__(self, segment: Segment) -> bool:
        return segment in self._entries_by_segment

    def __len__(self) -> int:
        return len(self._entries_by_segment)

    def refresh(self) -> None:
        """Load the commits of other writers, and unlink the obsolete files that a killed writer left."""
        file_names = list_file_names(self.run_directory)
        if file_names == {segment.path.name for segment in self._entries_by_segment}:
            return
        segments, obsolete_paths = parse_segments(self.run_directory, file_names)
        for path in obsolete_paths:
            path.unlink()
        if self._entries_by_segment.keys() != set(segments):
            self.external_change_count += 1
            self._unload_segments(self._entries_by_segment.keys() - segments)
            self._load_segments(segment for segment in segments if segment not in self)

    def get_videos(self) -> dict[str, Video]:
        """Return the valid record of every key that is not removed."""
        return {key: video for key, entries in self._entries_by_key.items() if (video := entries[-1][1].video)}

    def list_format_1_keys(self) -> list[str]:
        """Return the keys that are stored only in files of format 1."""
        keys = {segment.key for segment in self._entries_by_segment if segment.key}
        return sorted(key for key in keys if self._entries_by_key[key][-1][0].key)

    def get_entries(self, key: str) -> list[SegmentEntry]:
        return [entry for _, entry in self._entries_by_key.get(key, ())]

    def read_rows(self, key: str, columns: Sequence[str] = DATA_COLUMNS, newest_only: bool = False) -> pa.Table:
        """Return the rows of `key` by question and unit; with `newest_only`, those of the newest segment with rows."""
        entries = [(segment, entry) for segment, entry in self._entries_by_key.get(key, ()) if entry.row_count]
        tables = []
        for segment, entry in entries[-1:] if newest_only else entries:
            with closing(SegmentFile(segment)) as file:
                tables.append(file.read_rows(columns, entry))
        rows = concatenate_rows(tables, columns)
        return deduplicate_rows(rows, encode_questions(rows)[1])

    def append_changes(self, changes: Mapping[str, VideoChange]) -> None:
        """Commit `changes` atomically, as one segment into which the newest small segments are merged."""
        segments = sorted(segment for segment in self._entries_by_segment if not segment.key)
        commit_number = segments[-1].last + 1 if segments else 0
        size = sum(ROWS_PER_RECORD + sum(map(len, change.rows)) for change in changes.values())
        merged: list[Segment] = []
        # Merging only segments no larger than the output keeps both the file count and the rewrites logarithmic.
        while segments and size + (segment_size := self._get_size(segments[-1])) <= min(2 * size, MAX_SEGMENT_ROWS):
            merged.insert(0, segments.pop())
            size += segment_size
        first = merged[0].first if merged else commit_number
        self._replace_segments(merged, build_segment(self.run_directory, first, commit_number, 0), changes)

    def list_stale_segments(self) -> list[Segment]:
        """Return the segments with removed videos or outdated names or times, which pandas and DuckDB would read.

        They are ordered oldest first, because a tombstone can be dropped only after the rows that it removes.
        """
        stale_keys = set()
        stale_segments = set()
        for key in self._possibly_stale_keys & self._entries_by_key.keys():
            entries = self._entries_by_key[key]
            current = entries[-1][1].video
            for segment, entry in entries:
                if current is None or _get_labels(entry.video) != _get_labels(current):
                    stale_keys.add(key)
                    stale_segments.add(segment)
        self._possibly_stale_keys = stale_keys
        return sorted(stale_segments, key=lambda segment: (not segment.key, segment))

    def find_expired_segment(self, keys: Iterable[str], before: float, min_commit: int) -> Segment | None:
        """Return the oldest segment from commit `min_commit` on with rows of `keys` that start before `before`."""
        candidates = []
        for key in keys:
            for segment, entry in self._entries_by_key.get(key, ()):
                if segment.last >= min_commit and entry.row_count and entry.time_range and entry.time_range[0] < before:
                    candidates.append(segment)
                    break
        return min(candidates, default=None)

    def rewrite_segment(self, segment: Segment, expiry_times: Mapping[str, float] | None = None) -> set[str]:
        """Write `segment` again with current records, without rows that end by their key's Unix time in `expiry_times`.

        Returns the keys that lost rows to `expiry_times`.
        """
        if segment.key:  # A file of format 1 is stale only once its video has been copied or removed.
            self._remove_segments([segment])
            return set()
        output = build_segment(self.run_directory, segment.first, segment.last, segment.version + 1)
        return self._replace_segments([segment], output, {}, expiry_times)

    def _replace_segments(
        self,
        inputs: list[Segment],
        output: Segment,
        changes: Mapping[str, VideoChange],
        expiry_times: Mapping[str, float] | None = None,
    ) -> set[str]:
        input_entries = [entry for segment in inputs for entry in self._entries_by_segment[segment]]
        entries = {old.key: SegmentEntry(old.key, self._entries_by_key[old.key][-1][1].video) for old in input_entries}
        entries |= {key: SegmentEntry(key, change.video, replacing=change.replacing) for key, change in changes.items()}
        for entry in input_entries:
            entries[entry.key].replacing |= entry.replacing

        tables = []
        for segment in inputs:
            with closing(SegmentFile(segment)) as file:
                # Dropping a video's early rows may drop the sources of omitted embeddings, so those are restored first.
                tables.append(file.read_rows(DATA_COLUMNS if expiry_times else [*DATA_COLUMNS, SOURCES_COLUMN]))
        row_counts = [(entry.key, entry.row_count) for entry in input_entries]
        new_tables: list[pa.Table] = []
        for key, change in changes.items():
            new_tables += change.rows
            row_counts.append((key, sum(map(len, change.rows))))
        rows = concatenate_rows(map(_add_sources_column, (*tables, concatenate_rows(new_tables))))

        # Each row's index in `entries`, or -1 if the row is dropped.
        indices = {key: index for index, (key, entry) in enumerate(entries.items()) if entry.video}
        entry_indices = np.repeat(
            np.array([indices.get(key, -1) for key, _ in row_counts], int), [count for _, count in row_counts]
        )
        trimmed_keys = set()
        for key, expiry_time in (expiry_times or {}).items():
            if key in indices and (video := entries[key].video) and video.start_time is not None:
                expired = (entry_indices == indices[key]) & (video.start_time + to_numpy(rows["end_s"]) <= expiry_time)
                entry_indices[expired] = -1
                trimmed_keys |= {key} if expired.any() else set()
        order = np.argsort(entry_indices, kind="stable")[np.sum(entry_indices < 0) :]
        if len(order) < len(rows) or (np.diff(order) < 0).any():
            rows = rows.take(to_arrow_indices(order))
            entry_indices = entry_indices[order]
        else:
            rows = rows.combine_chunks()  # Parquet encodes many small chunks slowly.

        summarize_rows(list(entries.values()), rows, entry_indices, lambda key: self._list_earlier_entries(key, output))
        rows = omit_interpolated_embeddings(rows, entry_indices)
        rows = add_label_columns(rows, [entry.video for entry in entries.values()], entry_indices)
        output_entries = [entry for entry in entries.values() if self._is_needed(entry, output)]
        # The newest segment is kept even if empty: other writers cache files by name, so no name may be used twice.
        if output_entries or all(segment.key or segment.last <= output.last for segment in self._entries_by_segment):
            write_segment(output, output_entries, rows)
            self._add_segment(output, output_entries)
        self._remove_segments(inputs)
        return trimmed_keys

    def _is_needed(self, entry: SegmentEntry, output: Segment) -> bool:
        """Return whether `entry` has rows, is the newest record of its key, or is a tombstone for an older segment."""
        if entry.row_count:
            return True
        entries = self._entries_by_key.get(entry.key)
        if entries and not entries[-1][0].key and entries[-1][0].last > output.last:
            return False
        return bool(entry.video) or any(earlier.video for earlier in self._list_earlier_entries(entry.key, output))

    def _list_earlier_entries(self, key: str, output: Segment) -> list[SegmentEntry]:
        entries = self._entries_by_key.get(key, ())
        return [entry for segment, entry in entries if segment.key or segment.last < output.first]

    @pause_garbage_collection()
    def _load_segments(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            with closing(SegmentFile(segment)) as file:
                self._add_segment(segment, file.read_entries())
                if not segment.key and not file.column_names.issuperset(SCHEMA.names):
                    self.format_2_segments.add(segment)

    def _add_segment(self, segment: Segment, entries: list[SegmentEntry]) -> None:
        self._entries_by_segment[segment] = entries
        for entry in entries:
            key_entries = self._entries_by_key[entry.key]
            key_entries.append((segment, entry))
            if len(key_entries) > 1 or not entry.video:
                key_entries.sort(key=lambda item: (not item[0].key, item[0].last))
                self._possibly_stale_keys.add(entry.key)

    def _unload_segments(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.format_2_segments.discard(segment)
            for entry in self._entries_by_segment.pop(segment):
                remaining = [item for item in self._entries_by_key.pop(entry.key) if item[1] is not entry]
                if remaining:
                    self._entries_by_key[entry.key] = remaining

    def _remove_segments(self, segments: list[Segment]) -> None:
        self._unload_segments(segments)
        for segment in segments:
            segment.path.unlink()

    def _get_size(self, segment: Segment) -> int:
        return sum(ROWS_PER_RECORD + entry.row_count for entry in self._entries_by_segment[segment])


def _add_sources_column(rows: pa.Table) -> pa.Table:
    if SOURCES_COLUMN in rows.column_names:
        return rows
    return rows.append_column(SOURCES_COLUMN, pa.nulls(len(rows), pa.int32()))


def _get_labels(video: Video | None) -> object:
    return video and (video.name, video.start_time)
