"""A run's events by query and by ID, with their pictures, clips and marks."""

import hashlib
import math
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vadscore.engine.clips import MARGIN_S, write_excerpts
from vadscore.engine.clips.annotations import Annotation
from vadscore.engine.clips.excerpts import Excerpt, ExcerptLocator, ExcerptPart
from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.engine.scoring.cameras import get_scored_rotation
from vadscore.errors import InputError, NotFoundError
from vadscore.events.event import Event
from vadscore.events.grouping import ScoreCurves
from vadscore.events.identity import mark_event
from vadscore.scores.run import open_question
from vadscore.server.query_cache import QueryCache
from vadscore.store.event_tables import ALERTS_FILE, read_marks
from vadscore.store.files import atomic_write, compute_key, read_file_signature
from vadscore.store.json_lines import read_json_lines
from vadscore.store.live_clips import find_live_clip
from vadscore.store.metadata import METADATA_FILE
from vadscore.store.reader import read_videos
from vadscore.store.records import Video
from vadscore.store.segments import ALL_TIME
from vadscore.store.state import read_state

MAX_REMEMBERED_EVENTS = 20_000
MAX_CACHE_BYTES = 1 << 30
MAX_CLIP_DURATION_S = 120.0
PICTURE_SIDE = 1280
_MAX_CONCURRENT_ENCODINGS = 2


class EventLibrary:
    """Thread-safe. Events are computed on each query, so an ID is resolved among listed and alerted events."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._lock = threading.Lock()
        self._listed_events: OrderedDict[str, Event] = OrderedDict()
        self._alerts_signature = ""
        self._alert_payloads: dict[str, dict[str, Any]] = {}
        self._query_cache = QueryCache(run_directory)
        self._source_files = SourceFileLocator()
        self._cache = tempfile.TemporaryDirectory(prefix="vadscore-media-")
        self._encoding_slots = threading.Semaphore(_MAX_CONCURRENT_ENCODINGS)

    def close(self) -> None:
        self._query_cache.close()
        self._cache.cleanup()

    def list_videos(self) -> list[Video]:
        return list(read_videos(self._run_directory).values()) if self._has_run() else []

    def list_events(self, alerts: bool = False, like: str | bytes | None = None, **options: Any) -> list[Event]:
        """List events, the highest first.

        Args:
            alerts: Whether to list the events of all sources on which `watch` alerts.
            like: The ID of an event whose picture is searched for, or a JPEG.
            **options: The keywords of `find_events`.
        """
        if not self._has_run():
            return []
        if isinstance(like, bytes):
            self._trim_cache()
            options["like"] = Path(self._cache.name, f"{hashlib.sha256(like).hexdigest()[:20]}.jpg")
            with atomic_write(options["like"]) as file:
                file.write(like)
        elif like is not None:
            options["like"] = self.get_picture_path(self.find_event(like))
        events = self._query_cache.list_events(alerts, options)
        self.remember_events(events[:MAX_REMEMBERED_EVENTS])
        return events

    def remember_events(self, events: Iterable[Event]) -> None:
        with self._lock:
            for event in events:
                self._listed_events[event.id] = event
                self._listed_events.move_to_end(event.id)
            while len(self._listed_events) > MAX_REMEMBERED_EVENTS:
                self._listed_events.popitem(last=False)

    def find_event(self, event_id: str) -> Event:
        """Return the event with its current mark, or raise `NotFoundError`."""
        event = self._listed_events.get(event_id)
        if event is None and (payload := self._find_alert_payload(event_id)):
            event = replace(Event.from_json(payload, ""), video_spans=())
        if event is None:  # It may be in the default list of an earlier process.
            event = next((listed for listed in self.list_events() if listed.id == event_id), None)
        if event is None:
            raise NotFoundError(f"no event has the id {event_id!r}; list it with /api/events first")
        with read_state(self._run_directory) as connection:
            return replace(event, mark=read_marks(connection).get(event_id))

    def set_mark(self, event_id: str, mark: str | None) -> Event:
        event = self.find_event(event_id)
        mark_event(self._run_directory, event if event.video_spans else event_id, mark)
        return replace(event, mark=mark)

    def get_picture_path(self, event: Event) -> Path:
        """Return a JPEG of the event's peak, or raise `NotFoundError`."""
        picture = event.picture or (self._find_alert_payload(event.id) or {}).get("picture")
        path = self._run_directory / "pictures" / Path(picture or "").name
        if path.is_file():
            return path
        return self._write_event_media(event, ".jpg", lambda locator: locator.locate_peak(event, PICTURE_SIDE))

    def get_clip_path(self, event: Event) -> Path:
        """Return an MP4 of the event, or of the part around its peak if it is long, or raise `NotFoundError`."""
        if live_clip := find_live_clip(self._run_directory, event.id):
            return live_clip
        start_s = max(event.start_s, min(event.peak_s + MAX_CLIP_DURATION_S / 2, event.end_s) - MAX_CLIP_DURATION_S)
        end_s = min(event.end_s, start_s + MAX_CLIP_DURATION_S)
        return self._write_event_media(
            event, ".mp4", lambda locator: locator.locate_interval(event, start_s - MARGIN_S, end_s + MARGIN_S)
        )

    def get_recorded_picture_path(self, camera_name: str) -> Path:
        """Return a JPEG of the first frame of a camera's newest file, or raise `NotFoundError`."""
        videos = [
            video
            for video in self.list_videos()
            if (video.camera_name or video.name) == camera_name and not (video.live or video.forgotten)
        ]
        if not videos:
            raise NotFoundError(f"camera {camera_name!r} has no picture")
        video = max(videos, key=lambda video: video.start_time or -math.inf)

        def locate_first_frame() -> Excerpt:
            part = ExcerptPart(video, self._source_files.find_verified(video), 0.0, None)
            return Excerpt((part,), 0.0, 0.0, 0.0, PICTURE_SIDE, Annotation(get_scored_rotation(video)))

        return self._write_media(
            f"{compute_key(video.id, video.digest, get_scored_rotation(video))}.jpg", locate_first_frame
        )

    def _has_run(self) -> bool:
        return (self._run_directory / METADATA_FILE).is_file()

    def _find_alert_payload(self, event_id: str) -> dict[str, Any] | None:
        path = self._run_directory / ALERTS_FILE
        with self._lock:
            if path.exists() and (signature := read_file_signature(path)) != self._alerts_signature:
                self._alert_payloads = {payload["id"]: payload for payload in read_json_lines(path) if "id" in payload}
                self._alerts_signature = signature
            return self._alert_payloads.get(event_id)

    def _write_event_media(self, event: Event, suffix: str, locate: Callable[[ExcerptLocator], Excerpt]) -> Path:
        def locate_in_files() -> Excerpt:
            start_time = event.time.timestamp() if event.time else None
            margin_s = 2 * MARGIN_S
            duration_s = event.end_s - event.start_s
            time_range = ALL_TIME if start_time is None else (start_time - margin_s, start_time + duration_s + margin_s)
            run = open_question(self._run_directory, None, time_range)
            curves = ScoreCurves.from_answers(run.get_uncorrected_answers(), videos=run.videos)
            if not {event.video, *event.later_videos} <= set(curves.rows.videos) or run.videos[event.video].live:
                raise NotFoundError(f"no footage of event {event.id} is stored")
            return locate(ExcerptLocator(curves, self._source_files, run))

        # The zone is drawn from the run's metadata.
        metadata_signature = read_file_signature(self._run_directory / METADATA_FILE)
        key = compute_key(event.id, event.start_s, event.end_s, event.peak_s, event.box, metadata_signature)
        return self._write_media(key + suffix, locate_in_files)

    def _write_media(self, file_name: str, locate: Callable[[], Excerpt]) -> Path:
        path = Path(self._cache.name, file_name)
        if path.exists():
            return path
        with self._encoding_slots:
            self._trim_cache()
            try:
                failure = None if path.exists() else write_excerpts({path: locate()}).get(path)
            except InputError as error:
                failure = str(error)
        if failure or not path.exists():
            raise NotFoundError(failure or "the footage has no frame at that time")
        return path

    def _trim_cache(self) -> None:
        with self._lock:
            files = [
                (path.stat(), path)
                for suffix in ("jpg", "mp4")
                for path in Path(self._cache.name).glob(f"[!.]*.{suffix}")
            ]
            excess_bytes = sum(status.st_size for status, _ in files) - MAX_CACHE_BYTES
            for status, path in sorted(files, key=lambda file: file[0].st_mtime):
                if excess_bytes > 0:
                    excess_bytes -= status.st_size
                    path.unlink()
