"""What raises an alert. `watch` and `events --new` build their rules and thresholds here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from vadscore.errors import require_choice
from vadscore.events.grouping import DEFAULT_MERGE_S, validate_rule
from vadscore.events.thresholds import get_initial_threshold
from vadscore.kernels.readouts import READOUTS
from vadscore.store.event_tables import INCIDENT, MarkedSpan
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question, build_phrase_question
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig
from vadscore.store.site_rules import Rule

OBJECT = "object"


@dataclass(frozen=True)
class AlertOptions:
    """The options of `watch` that decide its alerts. Raises `UsageError` for an invalid value."""

    select: str | None = None
    ask: tuple[str, ...] = ()
    threshold: float | None = None
    merge: float = DEFAULT_MERGE_S
    readout: str = "prob"

    def __post_init__(self) -> None:
        validate_rule(self.threshold, self.merge)
        require_choice("readout", self.readout, READOUTS)


@dataclass(frozen=True)
class AlertRule:
    """One condition on which one camera alerts."""

    question: Question
    """For a source that uses no answers, the run's first question, whose rows hold the scenes."""
    threshold: float
    adaptive: bool
    """Whether `threshold` is only the initial value of an `AdaptiveThreshold`."""
    merge: float = DEFAULT_MERGE_S
    readout: str = "prob"
    source_type: str = INCIDENT
    title: str = ""
    """The name of a rule that is not its question's."""
    min_duration_s: float = 0.0
    """An event counts once it has lasted this long."""
    camera_config: CameraConfig | None = field(default=None, compare=False)
    site_rule: Rule | None = None
    alerting: bool = True
    """False for a listing, which delivers nothing."""

    @property
    def name(self) -> str:
        """The `question` of its events."""
        return self.title or self.question.name

    @property
    def fixed_threshold(self) -> float | None:
        return None if self.adaptive else self.threshold


def build_rule(
    metadata: DetectorMetadata, question: Question, camera_config: CameraConfig | None, options: AlertOptions
) -> AlertRule:
    """The threshold is that of `options`, or else the site file's, or else adaptive."""
    fixed = camera_config.threshold if camera_config and options.threshold is None else options.threshold
    threshold = get_initial_threshold(metadata, question) if fixed is None else fixed
    return AlertRule(question, threshold, fixed is None, options.merge, options.readout)


def is_alerting(source_type: str, camera_config: CameraConfig | None) -> bool:
    """Whether the camera's `alerts` allows this source. Its `rules` always raise their `object` events."""
    alerts = camera_config.alerts if camera_config else None
    return alerts is None or source_type in alerts or source_type == OBJECT


def list_site_questions(camera_config: CameraConfig | None) -> list[str]:
    """The question names of the phrases that the site file gives a camera under `ask`."""
    return [build_phrase_question(phrase).name for phrase in camera_config.ask] if camera_config else []


def list_mark_times(
    marked_spans: Collection[MarkedSpan], videos: Iterable[Video], question: Question
) -> list[tuple[float, float, str]]:
    """The start time, end time and mark of the spans in `videos`, for `AdaptiveThreshold.set_marks`.

    A true event applies to all questions, since something did happen. A false alarm applies to its own question.
    """
    start_times = {video.id: video.start_time or 0.0 for video in videos} if marked_spans else {}
    return [
        (start_times[span.video_id] + span.start_s, start_times[span.video_id] + span.end_s, span.mark)
        for span in marked_spans
        if span.video_id in start_times and (span.mark == "true" or span.question == question.name)
    ]
