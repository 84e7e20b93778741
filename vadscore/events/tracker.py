"""Applying the grouping rule to a live camera, one unit at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.events.escalation import EscalationDetector, compute_kind_log_odds
from vadscore.events.event import Event, create_event
from vadscore.events.grouping import DEFAULT_MERGE_S, compute_join_start
from vadscore.events.observation import Observation
from vadscore.store.event_tables import INCIDENT, VideoSpan
from vadscore.store.questions import Question
from vadscore.store.records import Span, Video


class EventTracker:
    """Holds the open event of one video and rule. For each unit, call `advance` and then, if it counts, `extend`."""

    def __init__(self, source_type: str, rule_name: str, merge: float = DEFAULT_MERGE_S) -> None:
        self._source_type = source_type
        self._rule_name = rule_name
        self._merge = merge
        self._tail: list[tuple[int, int, int, float, float]] = []  # the open event's last unit, and all later units
        self.open_event: Event | None = None

    def advance(self, span: Span) -> Event | None:
        """Close and return the open event if `span` is too late to join it."""
        if self.open_event is None:
            return None
        self._tail.append(_to_row(span))
        tail = Span(*map(np.array, zip(*self._tail, strict=True)))  # type: ignore[arg-type]
        return self.close_event() if compute_join_start(tail, self._merge)[-1] > 0 else None

    def extend(self, video: Video, span: Span, observation: Observation) -> Event:
        """Add a unit to the open event, or open one. Returns the event so far."""
        self._tail = [_to_row(span)]
        event = self.open_event
        start_s = event.start_s if event else span.start_s
        fields: dict[str, Any] = {"end": span.end, "end_s": span.end_s}
        fields["video_spans"] = (VideoSpan(video.id, start_s, span.end_s),)
        if event is None or observation.score > event.score:
            fields |= observation.get_peak_fields() | {
                "peak_s": (span.start_s + span.end_s) / 2,
                "peak_unit": span.unit,
            }
        if event:
            self.open_event = replace(event, **fields)
        else:
            self.open_event = create_event(
                video,
                self._rule_name,
                span.start,
                start_s,
                self._source_type,
                threshold=observation.threshold,
                **fields,
            )
        return self.open_event

    def close_event(self) -> Event | None:
        """End the open event, if there is one, and return it."""
        closed_event = self.open_event
        self.open_event = None
        return closed_event


class IncidentTracker(EventTracker):
    """Tracks a question's score, and begins a new event at each escalation."""

    def __init__(self, question: Question, merge: float = DEFAULT_MERGE_S) -> None:
        super().__init__(INCIDENT, question.name, merge)
        self._question = question
        self._escalation_detector = EscalationDetector()

    def add_unit(
        self,
        video: Video,
        span: Span,
        loglik: NDArray[np.float32],
        score: float,
        threshold: float,
        box: tuple[float, float, float, float] | None = None,
    ) -> tuple[Event | None, Event | None]:
        """Returns the event that this unit closed and the event that it opened. Either may be None."""
        closed_event = self.advance(span)
        if score < threshold:
            return closed_event, None
        if self.open_event is None:
            self._escalation_detector = EscalationDetector()
        log_odds = compute_kind_log_odds(self._question, loglik[None], np.array([score]))
        if self._escalation_detector.find_escalations(log_odds, np.array([(video.start_time or 0.0) + span.start_s])):
            closed_event = self.close_event()
        opens_event = self.open_event is None
        event = self.extend(video, span, Observation(score, self._question.get_label(loglik), threshold, box=box))
        return closed_event, event if opens_event else None


def _to_row(span: Span) -> tuple[int, int, int, float, float]:
    return span.unit, span.start, span.end, span.start_s, span.end_s
