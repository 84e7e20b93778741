"""Listing a run's events from memory, for a process that answers many queries."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from vadscore.engine.search import build_query
from vadscore.events.event import Event
from vadscore.events.filters import EventFilter
from vadscore.events.sources import detect_events, list_events
from vadscore.scores.run import Run, open_question
from vadscore.store.event_tables import INCIDENT, read_marks
from vadscore.store.files import read_file_signature
from vadscore.store.live_clips import CLIP_DIRECTORY
from vadscore.store.segment_cache import cache_segments
from vadscore.store.segments import SCORES_DIRECTORY, list_file_names
from vadscore.store.snapshots import SNAPSHOT_DIRECTORY
from vadscore.store.state import STATE_FILE, read_state

Value = TypeVar("Value")

MIN_REUSED_DURATION_S = 0.2
"""A value that took less time to compute is never reused once rows or marks have changed."""
MAX_STALE_S = 10.0
_DATA_DIRECTORIES = (SCORES_DIRECTORY, SNAPSHOT_DIRECTORY, CLIP_DIRECTORY)
_MAX_RESULTS = 16
_MAX_SNAPSHOTS = 2


@dataclass(frozen=True)
class _Entry(Generic[Value]):
    value: Value
    version: object
    started_at: float
    duration_s: float

    def is_usable(self, version: object) -> bool:
        is_recent = time.monotonic() - self.started_at < MAX_STALE_S
        return self.version == version or (is_recent and self.duration_s >= MIN_REUSED_DURATION_S)


class QueryCache:
    """Keeps decoded segments, corrected scores and recent results. Thread-safe.

    A live camera commits every second, so on a large run a result may lack the last `MAX_STALE_S` seconds. Marks, the
    site, learned weights and baselines are always current.
    """

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._lock = threading.Lock()
        self._results: OrderedDict[Hashable, _Entry[list[Event]]] = OrderedDict()
        self._snapshots: OrderedDict[Hashable, _Entry[Run]] = OrderedDict()
        self._resources = ExitStack()
        self._resources.enter_context(cache_segments(run_directory))

    def close(self) -> None:
        self._resources.close()

    def list_events(self, alerting: bool, options: dict[str, Any]) -> list[Event]:
        """List the events for the keywords `options` of `find_events`, or with `alerting` those that raise alerts."""
        with read_state(self._run_directory) as connection:
            marks = read_marks(connection)
            (gap_count,) = connection.execute("SELECT max(rowid) FROM gaps").fetchone()
        version = (list_file_names(self._run_directory), marks, gap_count)
        settings = self._read_settings_signature()

        def compute_result() -> _Entry[list[Event]]:
            started_at = time.monotonic()
            snapshot = None if alerting else self._get_snapshot(options, settings, version)
            query = build_query(snapshot.value if snapshot else self._run_directory, alerting, **options)
            events = list_events(query, detect_events(query))
            if snapshot:  # The result is as old as its rows.
                return _Entry(events, snapshot.version, snapshot.started_at, snapshot.duration_s)
            return _Entry(events, version, started_at, time.monotonic() - started_at)

        key = (alerting, repr(sorted(options.items())), settings)
        events = self._get_or_compute(self._results, _MAX_RESULTS, key, version, compute_result).value
        return [
            event if event.mark == marks.get(event.id) else replace(event, mark=marks.get(event.id)) for event in events
        ]

    def _get_snapshot(self, options: dict[str, Any], settings: Hashable, version: object) -> _Entry[Run] | None:
        """Return the rows for a plain listing of incidents, which queries with other filters can share."""
        select = options.get("select")
        source_types = options.get("type") or INCIDENT
        if select or source_types not in (INCIDENT, [INCIDENT]) or options.keys() & {"ask", "like", "object", "zone"}:
            return None
        time_range = EventFilter.from_options(since=options.get("since"), until=options.get("until")).get_read_range(
            False
        )

        def open_snapshot() -> _Entry[Run]:
            started_at = time.monotonic()
            run = open_question(self._run_directory, None, time_range)
            run.memoize("answers", None, run.answers)
            return _Entry(run, version, started_at, time.monotonic() - started_at)

        return self._get_or_compute(self._snapshots, _MAX_SNAPSHOTS, (time_range, settings), version, open_snapshot)

    def _get_or_compute(
        self,
        entries: OrderedDict[Hashable, _Entry[Value]],
        max_count: int,
        key: Hashable,
        version: object,
        compute: Callable[[], _Entry[Value]],
    ) -> _Entry[Value]:
        entry = entries.get(key)
        if entry is None or not entry.is_usable(version):
            entry = compute()
        with self._lock:
            entries[key] = entry
            entries.move_to_end(key)
            while len(entries) > max_count:
                entries.popitem(last=False)
        return entry

    def _read_settings_signature(self) -> Hashable:
        """Identify the run's files that change the meaning of its rows: the detector, learned weights and baselines."""
        return tuple(
            (path.name, read_file_signature(path))
            for path in sorted(self._run_directory.iterdir())
            if not path.name.startswith((".", STATE_FILE, *_DATA_DIRECTORIES)) and path.suffix != ".jsonl"
        )
