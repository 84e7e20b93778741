"""Delivering each event once to each destination.

An event is new unless it overlaps one that was delivered, or lies wholly in footage that an earlier call examined. The
second rule is needed because retention, marks and site corrections change the levels and thresholds of old footage.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection

from filelock import FileLock, Timeout

from vadscore.errors import ConflictError
from vadscore.events.escalation import MIN_EVENT_DURATION_S
from vadscore.events.event import Event
from vadscore.events.identity import identify_events, store_events
from vadscore.events.sources.protocol import Detection
from vadscore.events.spans import SpanIndex, find_video_aliases, list_event_videos
from vadscore.store import event_tables
from vadscore.store.event_tables import EvaluatedSpan, VideoSpan, derive_channel
from vadscore.store.files import compute_key
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.state import read_state, write_state

TERMINAL = ""
"""The destination of `events --new` without a webhook."""
LOCK_TIMEOUT_S = 60.0
_TAIL_S = 2.0


@contextmanager
def lock_destination(run_directory: Path, destination: str) -> Iterator[None]:
    """Exclude other senders between the check that an event is new and the record of its delivery.

    This is a file lock, since a database transaction must not wait for the network. A kill releases it.
    """
    lock = FileLock(run_directory / f".delivery-{compute_key(destination)}.lock", timeout=LOCK_TIMEOUT_S)
    try:
        lock.acquire()
    except Timeout:
        raise ConflictError(
            f"{run_directory}: another process has been delivering to this destination for {LOCK_TIMEOUT_S:g} seconds; "
            "try again when it has ended"
        ) from None
    try:
        yield
    finally:
        lock.release()


def record_delivery(connection: Connection, destination: str, event: Event, alert_kind: str = "start") -> None:
    spans = list(event.video_spans)
    if event.end_s - event.start_s >= MIN_EVENT_DURATION_S:
        # The last unit of a growing file is scored again, and may then begin an escalation, which must be new.
        spans[-1] = spans[-1]._replace(end_s=max(spans[-1].end_s - _TAIL_S, spans[-1].start_s))
    channel = derive_channel(event.source_type, event.question, destination)
    event_tables.upsert_delivery(connection, channel, event.id, spans)
    event_tables.delete_pending_alert(connection, destination, event.id, alert_kind)


class EventDelivery:
    """One call of `events --new`: select the new events, send them, and finish.

    Args:
        run_directory: The run.
        destination: A webhook's URL, or `TERMINAL`.
        detections: The result of `detect_events`.
    """

    def __init__(self, run_directory: Path, destination: str, detections: Sequence[Detection]) -> None:
        self._run_directory = run_directory
        self._destination = destination
        self._detections = detections
        self._undelivered: dict[str, Event] = {}
        self._evaluated_spans: dict[Detection, set[EvaluatedSpan]] = {}

    @pause_garbage_collection()
    def select_new_events(self) -> list[Event]:
        """The new events, the highest first. Their IDs are stored now, so that a repeat after a kill has the same."""
        events = []
        for detection in self._detections:
            with read_state(self._run_directory) as connection:
                evaluated = self._evaluated_spans[detection] = self._read_evaluated_spans(connection, detection)
            video_ids = {span.video_id for event in detection.events for span in event.video_spans}
            evaluated_index = _index_spans(evaluated, video_ids)
            with write_state(self._run_directory) as connection:
                events += self._select_from_detection(connection, detection, evaluated_index)
        self._undelivered = {event.id: event for event in events}
        return sorted(events, key=lambda event: -event.score)

    def send_event(self, event: Event, send: Callable[[], bool]) -> bool:
        """Call `send`, which returns whether it succeeded, unless another process has delivered `event` meanwhile."""
        channel = derive_channel(event.source_type, event.question, self._destination)
        with lock_destination(self._run_directory, self._destination):
            with read_state(self._run_directory) as connection:
                is_delivered = event_tables.has_delivery(connection, channel, event.id)
            if is_delivered or send():
                self.record_events([event])
                return True
        return False

    def record_events(self, events: Sequence[Event]) -> None:
        """Record that `events` have reached the destination."""
        with write_state(self._run_directory) as connection:
            for event in events:
                record_delivery(connection, self._destination, event)
        for event in events:
            del self._undelivered[event.id]

    @pause_garbage_collection()
    def finish(self) -> None:
        """Record the examined footage, apart from the videos that have an undelivered event."""
        skipped_ids = {span.video_id for event in self._undelivered.values() for span in event.video_spans}
        for detection, stored in self._evaluated_spans.items():
            added = [span for span in detection.evaluated_spans if span not in stored and span[0] not in skipped_ids]
            if not added:
                continue
            index = _index_spans(stored, {video_id for video_id, *_ in added})
            merged = [(*_merge_overlaps(VideoSpan(*span[:3]), index), span[3]) for span in added]
            if changed := set(merged) - stored:
                with write_state(self._run_directory) as connection:
                    event_tables.replace_evaluated_spans(connection, self._get_scope(detection), changed)

    def _select_from_detection(
        self, connection: Connection, detection: Detection, evaluated_index: SpanIndex[None]
    ) -> list[Event]:
        videos = detection.run.videos
        channel = derive_channel(detection.source_type, detection.question, self._destination)
        deliveries = event_tables.read_deliveries(connection, channel)
        delivered_ids = {event_id for _, event_id in deliveries}
        delivered_index = SpanIndex(deliveries, find_video_aliases(connection, detection.events, videos))
        new_events = []
        grown_events = []
        for derived, event in zip(detection.events, identify_events(connection, detection.events, videos), strict=True):
            if all(map(evaluated_index.contains_span, event.video_spans)):
                continue
            if derived.id in delivered_ids or any(
                any(delivered_index.find_overlaps(span)) for span in event.video_spans
            ):
                grown_events.append(event)
            else:
                # At a lower threshold, another destination can have stored two of this one's events as one.
                new_events.append(derived if event.id in delivered_ids else event)
        store_events(connection, new_events + grown_events, videos)
        event_tables.update_fingerprints(connection, list_event_videos(detection.events, videos))
        for event in grown_events:  # Retention may remove the part that was delivered.
            record_delivery(connection, self._destination, event)
        return new_events

    def _read_evaluated_spans(self, connection: Connection, detection: Detection) -> set[EvaluatedSpan]:
        """A video that `--fast` scored is examined again once all its units are scored."""
        provisional_ids = {video_id for video_id, _, _, provisional in detection.evaluated_spans if provisional}
        stored = event_tables.read_evaluated_spans(connection, self._get_scope(detection))
        stored.difference_update([span for span in stored if span[3] and span[0] not in provisional_ids])
        return stored

    def _get_scope(self, detection: Detection) -> str:
        channel = derive_channel(detection.source_type, detection.question, self._destination)
        return compute_key(channel, *detection.rule_parameters)


def _index_spans(spans: set[EvaluatedSpan], video_ids: set[str]) -> SpanIndex[None]:
    return SpanIndex((VideoSpan(*span[:3]), None) for span in spans if span[0] in video_ids)


def _merge_overlaps(span: VideoSpan, index: SpanIndex[None]) -> VideoSpan:
    spans = [span, *(other for other, _ in index.find_overlaps(span))]
    return VideoSpan(span.video_id, min(other.start_s for other in spans), max(other.end_s for other in spans))
