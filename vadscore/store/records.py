"""The records of videos and units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import require_choice
from vadscore.kernels import readouts
from vadscore.store.questions import Question
from vadscore.store.stored_keys import StoredKey

CONTAINER_TIME = "the container's creation time"
COORDINATE_SCALE = 10_000
"""Boxes and velocities are multiples of the reciprocal of this."""

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright frame."""


@dataclass(frozen=True)
class Video:
    """A video file or a live camera in a run."""

    name: Annotated[str, StoredKey("name")]
    source: Annotated[str, StoredKey("source")]
    """The file's absolute path, or a camera's URL without its secrets."""
    digest: Annotated[str, StoredKey("digest")] = ""
    """SHA-256 of the file."""
    file_signature: Annotated[str, StoredKey("stamp")] = ""
    """The file's size, mtime and ctime. `digest` is computed again only if this changes."""
    fps: Annotated[float, StoredKey("fps")] = 0.0
    height: Annotated[int, StoredKey("height")] = 0
    width: Annotated[int, StoredKey("width")] = 0
    decoder: Annotated[str, StoredKey("decoder")] = ""
    device: Annotated[str, StoredKey("device")] = ""
    frame_count: Annotated[int | None, StoredKey("frames")] = None
    """None until the last frame was decoded."""
    damage: Annotated[str | None, StoredKey("damage")] = None
    start_time: Annotated[float | None, StoredKey("started")] = None
    """The Unix time of second 0, if it is known."""
    time_source: Annotated[str | None, StoredKey("time_source")] = None
    """How a file's `start_time` was determined. None for a live camera, which uses the system clock."""
    camera: Annotated[str | None, StoredKey("camera")] = None
    """The camera's display name, which is unique in the run."""
    timezone: Annotated[str | None, StoredKey("zone")] = None
    """The IANA name of the camera's time zone. None means the system's."""
    forgotten: Annotated[bool, StoredKey("forgotten")] = False
    """Whether the rows were removed. Readers skip the record; it keeps an unchanged file from being scored again."""
    camera_id: Annotated[str | None, StoredKey("camera_id")] = None
    """The camera's identity, derived from `source` or given by the site file or by `--camera`."""
    camera_is_explicit: Annotated[bool, StoredKey("camera_is_explicit")] = False
    """Whether `camera_id` was given by `--camera`."""
    container_time: Annotated[str | None, StoredKey("container_time")] = None
    """The container's creation time in ISO 8601, so that a corrected time zone can be applied without the file."""
    tail_digest: Annotated[str, StoredKey("tail_digest")] = ""
    """For a file without a start time, a digest that distinguishes growth from overwriting."""
    rules_digest: Annotated[str, StoredKey("rules_digest")] = ""
    """A digest of the site rules that gave `camera_id` and `start_time`. If empty, they are resolved again."""
    id: Annotated[str, StoredKey("id")] = field(default="", compare=False)
    """Assigned by the writer. It survives renames, corrections, growth of the file, retention and migration."""

    @property
    def live(self) -> bool:
        return self.start_time is not None and self.time_source is None

    @property
    def camera_name(self) -> str | None:
        return self.name if self.live else self.camera

    @property
    def status(self) -> str:
        """`complete`, `damaged` (only the readable part is scored), `unfinished` or `live`."""
        if self.live:
            return "live"
        return "unfinished" if self.frame_count is None else "damaged" if self.damage else "complete"


@dataclass(frozen=True)
class Span:
    """The extent of a unit: frames `[start, end)` of the video, and the same interval in seconds."""

    unit: int
    start: int
    end: int
    start_s: float
    end_s: float


@dataclass(frozen=True, eq=False)
class Region:
    """One track in one unit. Its values are rounded to the stored precision, so `watch` and a later reader agree."""

    track: int
    """A signed 64-bit number."""
    box: Box
    velocity: tuple[float, float] = (0.0, 0.0)
    """Fractions of the frame's width and height a second."""
    state: str = "moving"
    """`moving`, `stopped` or `removed`."""
    embedding: NDArray[np.int16] | None = None
    """The crop's embedding, in the units in which it was computed. It is rounded to 255 levels."""
    object_class: str | None = None
    class_score: float = 0.0

    def __post_init__(self) -> None:
        for name in ("box", "velocity"):
            values = [round(float(value) * COORDINATE_SCALE) / COORDINATE_SCALE for value in getattr(self, name)]
            object.__setattr__(self, name, tuple(values))
        object.__setattr__(self, "class_score", float(np.float32(self.class_score)))
        if self.embedding is not None:
            step, multiples = split_crop_embedding(self.embedding)
            object.__setattr__(self, "embedding", multiples * np.int16(step))


@dataclass(frozen=True, eq=False)
class Scene:
    """What was measured in one unit apart from the model's answers. The arrays may have any numeric dtype and shape."""

    regions: tuple[Region, ...] = ()
    flow: NDArray[Any] | None = None
    statistics: NDArray[Any] | None = None


def split_crop_embedding(embedding: NDArray[np.int16]) -> tuple[int, NDArray[np.int8]]:
    """Return a step and the multiples of it that approximate `embedding`. Their product splits into the same again."""
    values = np.asarray(embedding, np.float32)
    peak_index = np.abs(values).argmax()
    peak = float(values[peak_index])
    step = max(round(abs(peak) / 127), 1)
    multiples = np.rint(values / step).clip(-127, 127).astype(np.int8)
    if step > 1:
        multiples[peak_index] = 127 if peak > 0 else -127
    return step, multiples


@dataclass(frozen=True, eq=False)
class ScoredUnit(Span):
    """A unit with the model's answers."""

    loglik: Mapping[Question, NDArray[np.float32]]
    """The log-likelihood of every answer, by question."""
    scored: bool = True
    """False for a provisional unit of `--fast`, which has no embedding and which a full `score` replaces."""
    text: Mapping[Question, str] = field(default_factory=dict)
    """The text that the model generated before its answer, for explanation-first questions."""
    still: bool = False
    """Whether nothing moved, so that the unit repeats the last one that the model saw."""
    motion: float | None = None
    """For a dual encoder, the fraction of the frame that was moving."""
    embedding: NDArray[np.int16] | None = None
    """A dual encoder's embedding. That of a still unit is not stored again."""
    interpolated: bool = False
    """Whether the answers were interpolated between neighbouring units. With `scored`, the unit is final."""
    scene: Scene | None = None
    """The regions, flow and image statistics, in a run with regions."""
    boxes: Mapping[Question, Box] = field(default_factory=dict)
    """For each phrase that a region matches, the box of that region."""

    def score(self, readout: str = "prob", select: str | None = None) -> float:
        """Compute the unit's score.

        Args:
            readout: `prob` or `gen`.
            select: The name of a question. The default is the first.

        Returns:
            A score from 0 to 1.

        Raises:
            UsageError: `readout` or `select` is unknown.
        """
        question = self._get_question(select)
        return float(readouts.compute_readout(self.loglik[question], question.values, readout))

    def label(self, select: str | None = None) -> str | None:
        """Name the likeliest kind of incident.

        Args:
            select: The name of a question. The default is the first.

        Returns:
            The kind, or None if the question has no kinds.
        """
        question = self._get_question(select)
        return question.get_label(self.loglik[question])

    def mass(self, select: str | None = None) -> float:
        """Return the total probability of the admissible answers to the question `select`, by default the first."""
        return float(readouts.compute_mass(self.loglik[self._get_question(select)]))

    def _get_question(self, select: str | None) -> Question:
        questions_by_name = {question.name: question for question in self.loglik}
        select = next(iter(questions_by_name)) if select is None else select
        require_choice("question", select, questions_by_name)
        return questions_by_name[select]
