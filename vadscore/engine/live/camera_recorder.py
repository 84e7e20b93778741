"""Turning one camera's units and gaps into stored rows, merged gaps and alerts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from vadscore.engine.live.camera_thread import CameraOutput, CameraUnit
from vadscore.engine.live.status import CameraStatus, ConnectionState
from vadscore.engine.video.source import Frame
from vadscore.events.alerts import Alert
from vadscore.events.grouping import MAX_OUTAGE_S
from vadscore.events.monitor import CameraMonitor
from vadscore.scores.learned import LearnedCorrection
from vadscore.store.background import BackgroundWriter
from vadscore.store.gaps import Gap
from vadscore.store.records import ScoredUnit, Video

MAX_OPEN_GAP_S = 10.0
"""An ongoing gap is stored at this length, so that readers see it and a kill does not lose its cause."""
_GAP_TOLERANCE_S = 1e-3


class CameraRecorder:
    """One thread at a time adds outputs to it. Any thread may call `get_status`.

    Args:
        video: The camera's record. Each unit brings a newer one.
        store: The run's writer.
        monitors: One for each of the camera's alert rules.
        learned: The correction that derives the question `learned`, if a rule uses it.
        dispatch_alert: Receives each alert with the frame at its event's peak.
        on_unit: Receives each unit.
    """

    def __init__(
        self,
        video: Video,
        store: BackgroundWriter,
        monitors: Sequence[CameraMonitor[Frame]],
        learned: LearnedCorrection | None,
        dispatch_alert: Callable[[Alert, Frame | None], None],
        on_unit: Callable[[ScoredUnit], None] = lambda _: None,
    ) -> None:
        self.connection: tuple[ConnectionState, str] = "connecting", ""
        """The camera's state and failure reason."""
        self.latest_frame: Frame | None = None
        self._video = video
        self._on_unit = on_unit
        self._store = store
        self._monitors = monitors
        self._learned = learned
        self._dispatch_alert = dispatch_alert
        self._open_gap: Gap | None = None
        self._open_questions = frozenset[str]()
        self._last_unit_time: float | None = None
        self._scored_count = 0
        self._interpolated_count = 0
        self._skipped_count = 0
        self._event_count = 0

    def get_status(self) -> CameraStatus:
        return CameraStatus(
            *self.connection,
            last_unit_time=self._last_unit_time,
            open_questions=self._open_questions,
            scored_count=self._scored_count,
            interpolated_count=self._interpolated_count,
            skipped_count=self._skipped_count,
            event_count=self._event_count,
        )

    def add_outputs(self, outputs: Iterable[CameraOutput]) -> None:
        for output in outputs:
            if isinstance(output, Gap):
                self._add_gap(output)
            else:
                self._add_unit(output)

    def close(self) -> None:
        """Store the open gap, and end the open events."""
        try:
            self._store_open_gap()
        finally:
            self._end_events()

    def _add_unit(self, camera_unit: CameraUnit) -> None:
        video, unit, frame = camera_unit
        self._video = video
        self.latest_frame = frame or self.latest_frame
        self._on_unit(unit)
        self._store_open_gap()
        self._store.submit(self._store.writer.append_unit, video, unit)
        self._interpolated_count += unit.interpolated
        self._scored_count += not unit.interpolated
        self._last_unit_time = (video.start_time or 0.0) + unit.end_s
        unit = self._add_learned_answers(unit)
        for monitor in self._monitors:
            self._dispatch_alerts(monitor.process_unit(video, unit, frame))

    def _add_learned_answers(self, unit: ScoredUnit) -> ScoredUnit:
        learned = self._learned
        if learned is None or unit.embedding is None:
            return unit
        shifts = learned.compute_shifts(unit.embedding[None])
        loglik = learned.correct_loglik(unit.loglik[learned.base_question][None], shifts)[0]
        return replace(unit, loglik={**unit.loglik, learned.question: loglik})

    def _add_gap(self, gap: Gap) -> None:
        self._skipped_count += gap.units
        is_outage = gap.end - (self._last_unit_time or 0.0) > MAX_OUTAGE_S
        for monitor in self._monitors:
            self._dispatch_alerts(monitor.process_gap(self._video, gap, is_outage))
        previous = self._open_gap
        if previous and previous.cause == gap.cause and abs(gap.start - previous.end) <= _GAP_TOLERANCE_S:
            gap = replace(previous, end=gap.end, units=previous.units + gap.units, detail=previous.detail or gap.detail)
        else:
            self._store_open_gap()
        self._open_gap = gap
        if gap.end - gap.start > MAX_OPEN_GAP_S:
            self._store_open_gap()

    def _store_open_gap(self) -> None:
        if gap := self._open_gap:
            self._open_gap = None
            self._store.submit(self._store.writer.append_gap, gap)

    def _end_events(self) -> None:
        for monitor in self._monitors:
            self._dispatch_alerts(monitor.close())

    def _dispatch_alerts(self, alerts: Iterable[tuple[Alert, Frame | None]]) -> None:
        for alert, peak_frame in alerts:
            if alert.kind == "start":
                self._event_count += 1
                self._open_questions |= {alert.question}
            else:
                self._open_questions -= {alert.question}
            self._dispatch_alert(alert, peak_frame)
