"""A writer's access to a run: opening it, locking it, and rewriting its segments one commit at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vadscore.errors import ConflictError
from vadscore.store.files import remove_temporary_files
from vadscore.store.index import SegmentIndex
from vadscore.store.locks import Claims, lock_commit, translate_write_errors
from vadscore.store.metadata import METADATA_FILE, DetectorMetadata, read_metadata, write_metadata
from vadscore.store.segments import SCORES_DIRECTORY, Segment
from vadscore.store.site import find_camera_config
from vadscore.store.state import initialize_state


def merge_run_metadata(run_directory: Path, metadata: DetectorMetadata) -> DetectorMetadata:
    """Return the metadata that `run_directory` has once the detector `metadata` has written to it.

    Raises:
        ConflictError: The directory holds another detector, or exists and is not a run.
    """
    # Segments are listed first, because a concurrent first writer creates them after the metadata file.
    is_occupied = run_directory.is_file() or any((run_directory / SCORES_DIRECTORY).glob("*.parquet"))
    if (run_directory / METADATA_FILE).exists():
        stored = read_metadata(run_directory)
        if differences := stored.list_differences(metadata):
            raise ConflictError(
                f"{run_directory} holds a different detector ({'; '.join(differences)}); choose a new directory"
            )
        return stored.merge(metadata)
    if is_occupied:
        raise ConflictError(f"{run_directory} exists and is not a run; choose a new directory")
    return metadata


class RunHandle:
    """An open run. Opening it stores `metadata` in format 3, or keeps the run's detector if that is None."""

    def __init__(self, path: Path, metadata: DetectorMetadata | None) -> None:
        self.path = path
        self.claims = Claims(path)
        merge_run_metadata(path, metadata or read_metadata(path))  # Raises before any file is created.
        with translate_write_errors(path):
            (path / SCORES_DIRECTORY).mkdir(parents=True, exist_ok=True)
            self.index = SegmentIndex(path)
        with self.lock_index():
            remove_temporary_files(path, METADATA_FILE)
            remove_temporary_files(path / SCORES_DIRECTORY, "*")
            self._previous_metadata = read_metadata(path) if (path / METADATA_FILE).exists() else None
            self.metadata = merge_run_metadata(path, metadata) if metadata else read_metadata(path)
            self._require_consistent_masks()
            write_metadata(path, self.metadata)
            initialize_state(path)
            self.claims.register_writer()
            self._opening_change_count = self.index.external_change_count

    def close(self) -> None:
        with suppress(OSError):  # The next writer removes files that remain.
            self.claims.close()

    @contextmanager
    def lock_index(self) -> Iterator[None]:
        """Hold the commit lock, with `index` up to date."""
        with lock_commit(self.path):
            self.index.refresh()
            yield

    def restore_metadata(self) -> None:
        """Undo the opening, so that a corrected command is not refused on account of a detector that has no rows."""
        with self.lock_index():
            if self.claims.read_other_writers() or self.index.external_change_count > self._opening_change_count:
                return
            if read_metadata(self.path).to_json() != self.metadata.to_json():
                return
            if self._previous_metadata:
                write_metadata(self.path, self._previous_metadata)
            elif not self.index:
                (self.path / METADATA_FILE).unlink()

    def migrate_format_2_segments(self) -> None:
        # Newest first: DuckDB takes its columns from the first file, and fails if a later file lacks one of them.
        while self.index.format_2_segments:
            self._rewrite_segments(sorted(self.index.format_2_segments, reverse=True))

    def remove_stale_rows(self) -> None:
        """Bring the rows that pandas and DuckDB read in line with the newest records."""
        self._rewrite_segments(self.index.list_stale_segments())

    def remove_live_units(self, before: float) -> list[str]:
        """Remove live cameras' units that ended by the Unix time `before`. Returns the cameras that lost any."""
        names = {key: video.name for key, video in self.index.get_videos().items() if video.live}
        trimmed_keys: set[str] = set()
        min_commit = 0
        while True:
            with self.lock_index():
                if not (segment := self.index.find_expired_segment(names, before, min_commit)):
                    return sorted(names[key] for key in trimmed_keys)
                trimmed_keys |= self.index.rewrite_segment(segment, dict.fromkeys(names, before))
            min_commit = segment.last + 1

    def _rewrite_segments(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            with self.lock_index():
                if segment in self.index:  # Otherwise another writer has rewritten it.
                    self.index.rewrite_segment(segment)

    def _require_consistent_masks(self) -> None:
        """Refuse other ignore masks for videos of format 1 or 2, whose records do not identify their masks."""
        previous_site = self._previous_metadata.cameras if self._previous_metadata else ()
        previous_masks_by_name = {config.name: config.ignore for config in previous_site}
        if all(config.ignore == previous_masks_by_name.get(config.name, ()) for config in self.metadata.cameras):
            return
        videos = self.index.get_videos().values()
        videos_by_camera = {video.camera: video for video in videos if not (video.rules_digest or video.live)}
        for video in videos_by_camera.values():
            previous_config = find_camera_config(previous_site, video)
            config = find_camera_config(self.metadata.cameras, video)
            previous_masks = previous_config.ignore if previous_config else ()
            if config and config.ignore != previous_masks:
                raise ConflictError(
                    f"{self.path}: camera {video.camera_name} was scored with {'other' if previous_masks else 'no'} "
                    "regions to ignore by an earlier release; run `score` once without the change, and then with it"
                )
