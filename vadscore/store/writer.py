"""Writing a run, so that a kill, a full disk or another writer loses and duplicates nothing that was committed."""

import logging
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Self

import pyarrow as pa

from vadscore.errors import ConflictError
from vadscore.store.files import compute_key
from vadscore.store.gaps import Gap, add_gaps
from vadscore.store.handle import RunHandle, merge_run_metadata
from vadscore.store.index import MAX_SEGMENT_ROWS, ROWS_PER_RECORD, VideoChange
from vadscore.store.locks import lock_commit, lock_planning
from vadscore.store.metadata import DetectorMetadata, read_metadata
from vadscore.store.records import ScoredUnit, Span, Video
from vadscore.store.rows import DATA_COLUMNS, to_rows

__all__ = ["RunWriter", "merge_run_metadata"]

log = logging.getLogger(__name__)


class RunWriter:
    """One of any number of writers of a run. Use it in a `with` block, from one thread at a time.

    Changes are committed every `flush_interval_s`, and those of one call atomically. Where other writers may be open,
    update, remove and claim videos inside `plan_changes`, and append only to claimed videos. Entering the block
    migrates a run of format 1 or 2. Without `metadata`, the run must exist and keeps its detector.
    """

    def __init__(
        self, run_directory: str | Path, metadata: DetectorMetadata | None = None, flush_interval_s: float = 1.0
    ) -> None:
        self.path = Path(run_directory)
        self.metadata = metadata or read_metadata(self.path)
        self.videos: dict[str, Video] = {}
        """By name, as of the last `plan_changes` and with this writer's changes, except for `foreign_videos`."""
        self.foreign_videos: dict[str, Video] = {}
        """The videos that other writers have claimed. One that is not stored yet has only its name and source."""
        self._requested_metadata = metadata
        self._flush_interval_s = flush_interval_s
        self._keys: dict[str, str] = {}  # By video name. A key identifies a set of rows, and survives a rename.
        self._changes: dict[str, VideoChange] = {}
        self._units: dict[str, list[ScoredUnit]] = {}
        self._gaps: list[Gap] = []
        self._replacing_keys: set[str] = set()
        self._replaced_names: set[str] = set()
        self._last_appended: dict[str, tuple[Video, list[ScoredUnit]]] = {}
        self._last_flush_time = -float("inf")
        self._pending_row_count = 0
        self._has_new_rows = False
        self._loaded_change_count = -1

    def __enter__(self) -> Self:
        self._handle = RunHandle(self.path, self._requested_metadata)
        self._index = self._handle.index
        self._claims = self._handle.claims
        self.metadata = self._handle.metadata
        try:
            self._load_videos()
            self._migrate_segments()
            self._handle.remove_stale_rows()
        except BaseException:
            self._handle.close()
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with closing(self._handle):
            self.flush()
            self._handle.remove_stale_rows()
            if error_type and not self._has_new_rows:
                self._handle.restore_metadata()

    @contextmanager
    def plan_changes(self) -> Iterator[None]:
        """Reload `videos` and `foreign_videos`, and keep other writers from planning until the block is committed."""
        with lock_planning(self.path):
            self.flush()
            self._load_videos()
            try:
                yield
            finally:
                self.flush()
        self._handle.remove_stale_rows()

    def claim_videos(self, videos: Iterable[Video]) -> None:
        """Reserve the names and sources of `videos` until this writer closes or dies. Requires `plan_changes`."""
        if sources := {video.name: video.source for video in videos}:
            with lock_commit(self.path):
                self._claims.write_sources(self._claims.sources | sources)

    def claim_video(self, name: str) -> str:
        """Reserve the live camera `name`, and return the ID that its `Video` has or will have.

        Raises:
            ConflictError: Another writer has claimed `name`.
        """
        with self.plan_changes():
            if name in self.foreign_videos:
                raise ConflictError(f"{self.path}: another process is writing {name!r}; stop it or use another name")
            self.claim_videos([Video(name, "")])
        return self.videos[name].id if name in self.videos else _compute_live_id(name)

    def release_video(self, name: str) -> None:
        """Commit all changes, and give up the claim on `name`."""
        self.flush()
        with lock_commit(self.path):
            self._claims.write_sources({key: source for key, source in self._claims.sources.items() if key != name})

    def read_rows(self, name: str, columns: Sequence[str] = DATA_COLUMNS) -> pa.Table:
        """Return the committed rows of a video, sorted by question and unit."""
        with self._handle.lock_index():
            return self._index.read_rows(self._keys[name], columns)

    def is_complete(self, name: str, question: str, allow_unscored: bool) -> bool:
        """Return whether rows cover all frames of a video. `allow_unscored` counts the provisional rows of --fast."""
        entries = self._index.get_entries(self._keys[name])
        frame_count = sum(
            entry.coverage[question][not allow_unscored] for entry in entries if question in entry.coverage
        )
        return frame_count == self.videos[name].frame_count and not any(entry.replacing for entry in entries)

    def has_rows(self, name: str, question: str) -> bool:
        return any(question in entry.coverage for entry in self._index.get_entries(self._keys[name]))

    def read_last_span(self, name: str) -> Span | None:
        """Return the last committed unit of a video, or None if it has no rows."""
        columns = [span_field.name for span_field in fields(Span)]
        with self._handle.lock_index():
            rows = self._index.read_rows(self._keys[name], ["question", *columns], newest_only=True)
        spans = rows.select(columns).to_pylist()
        return Span(**max(spans, key=lambda span: span["unit"])) if spans else None

    def get_end_time(self, name: str) -> float:
        """Return the Unix time at which the committed rows of a video with a start time end."""
        end_s = max(entry.end_s for entry in self._index.get_entries(self._keys[name]))
        return (self.videos[name].start_time or 0.0) + end_s

    def replace_rows(self, name: str) -> None:
        """Declare that new rows of a video may supersede stored ones, which `finish_video` then removes."""
        self._replacing_keys.add(self._keys[name])

    def replace_video(self, name: str) -> None:
        """Declare that a video is scored again. Its rows are removed with the commit of the first new ones."""
        self._replaced_names.add(name)

    def append_unit(self, video: Video, unit: ScoredUnit) -> None:
        last_video, units = self._last_appended.get(video.name, (None, []))
        if last_video is not video:
            self._change_video(video)
            units = self._units.setdefault(self._keys[video.name], [])
            self._last_appended[video.name] = (video, units)
            self._has_new_rows = True
        units.append(unit)
        self._count_pending_rows(len(unit.loglik))

    def append_rows(self, video: Video, rows: pa.Table) -> None:
        self._change_video(video).rows.append(rows)
        self._has_new_rows = True
        self._count_pending_rows(len(rows))

    def append_gap(self, gap: Gap) -> None:
        """Store `gap` with the next commit, after that commit's rows."""
        self._gaps.append(gap)

    def finish_video(self, video: Video) -> None:
        """Store the final record of a video."""
        self._change_video(video)
        key = self._keys[video.name]
        if key in self._replacing_keys or any(entry.replacing for entry in self._index.get_entries(key)):
            self.flush()
            self._copy_video(video.name)
        else:
            self._count_pending_rows(ROWS_PER_RECORD)

    def update_video(self, name: str, video: Video) -> None:
        """Replace the record of the video `name`, which keeps its rows and its ID. `video` may have another name."""
        if video.name != name and (video.name in self.videos or video.name in self.foreign_videos):
            raise ConflictError(f"{self.path}: cannot rename {name!r} to {video.name!r}, which exists")
        self._replaced_names.discard(name)
        self._last_appended.pop(name, None)
        self.videos[video.name] = self.videos.pop(name)
        self._keys[video.name] = self._keys.pop(name)
        self._change_video(video)
        self._count_pending_rows(ROWS_PER_RECORD)

    def remove_video(self, name: str, record: Video | None = None) -> None:
        """Remove the rows of a video. Its record is removed too, or is replaced by `record` under the same ID."""
        video_id = self._remove_key(name).id
        if record:
            self._change_video(record, video_id)
        self._count_pending_rows(2 * ROWS_PER_RECORD)

    def remove_live_units(self, before: float) -> list[str]:
        """Remove live cameras' units that ended by the Unix time `before`. Returns the cameras that lost any."""
        self.flush()
        return self._handle.remove_live_units(before)

    def flush(self) -> None:
        """Commit all pending changes. After an error they are discarded, since they may have been committed."""
        changes = self._changes
        gaps = self._gaps
        for key, units in self._units.items():
            changes[key].rows.append(to_rows(units, self.metadata.questions[0]))
        self._changes = {}
        self._gaps = []
        self._units.clear()
        self._last_appended.clear()
        self._pending_row_count = 0
        if changes:
            with self._handle.lock_index():
                self._index.append_changes(changes)
        if gaps:
            add_gaps(self.path, gaps)
        self._last_flush_time = time.monotonic()

    def flush_if_due(self) -> None:
        """Commit if there are changes and `flush_interval_s` has passed since the last commit."""
        if (self._changes or self._gaps) and time.monotonic() - self._last_flush_time >= self._flush_interval_s:
            self.flush()

    def _load_videos(self) -> None:
        with self._handle.lock_index():
            other_claims = self._claims.read_other_writers()
        foreign_sources = {name: source for sources in other_claims for name, source in sources.items()}
        if foreign_sources or self.foreign_videos or self._loaded_change_count != self._index.external_change_count:
            self._loaded_change_count = self._index.external_change_count
            videos = self._index.get_videos()
            self.videos = {video.name: video for video in videos.values()}
            self._keys = {video.name: key for key, video in videos.items()}
            self.foreign_videos = {
                name: self.videos.pop(name, Video(name, source)) for name, source in foreign_sources.items()
            }

    def _migrate_segments(self) -> None:
        if self._index.format_2_segments or self._index.list_format_1_keys():
            log.info("Migrating %s to format 3. This happens once.", self.path)
            with self.plan_changes():
                self._handle.migrate_format_2_segments()
                format_1_keys = set(self._index.list_format_1_keys())
                for name in [name for name, key in self._keys.items() if key in format_1_keys]:
                    self._copy_video(name)

    def _change_video(self, video: Video, video_id: str = "") -> VideoChange:
        name = video.name
        if name in self.foreign_videos:
            raise ConflictError(f"{self.path}: another process is writing {name!r}")
        if name in self._replaced_names:
            previous = self._remove_key(name)
            # Another start time is another recording, and so is new content in place of a forgotten file.
            if previous.start_time == video.start_time and not (previous.forgotten and previous.file_signature):
                video_id = previous.id
        if name in self._keys:
            video_id = self.videos[name].id
        else:
            self._keys[name] = secrets.token_hex(8)
        key = self._keys[name]
        video_id = video_id or (_compute_live_id(name) if video.live else key)
        self.videos[name] = video if video.id == video_id else replace(video, id=video_id)
        self._last_appended.pop(name, None)
        change = self._changes.setdefault(key, VideoChange(None))
        change.video = self.videos[name]
        change.replacing = key in self._replacing_keys
        return change

    def _remove_key(self, name: str) -> Video:
        key = self._keys.pop(name)
        self._replaced_names.discard(name)
        self._last_appended.pop(name, None)
        self._units.pop(key, None)
        self._changes[key] = VideoChange(None)
        return self.videos.pop(name)

    def _copy_video(self, name: str) -> None:
        """Store the rows of a video under a new key, each unit once, and remove the old key in the same commit."""
        rows = self.read_rows(name)
        video = self._remove_key(name)
        self._change_video(video, video.id).rows.append(rows)
        self._count_pending_rows(len(rows) + 2 * ROWS_PER_RECORD)

    def _count_pending_rows(self, row_count: int) -> None:
        self._pending_row_count += row_count
        if self._pending_row_count >= MAX_SEGMENT_ROWS:
            self.flush()
        else:
            self.flush_if_due()


def _compute_live_id(name: str) -> str:
    """Derive the ID from the name, so that an alert that precedes a camera's first commit refers to it after a kill."""
    return compute_key("live", name)
