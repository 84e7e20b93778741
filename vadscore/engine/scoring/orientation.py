"""Warning that a camera looks upside down, which lowers every score until the site file's `rotate` corrects it."""

import logging
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.scoring.model import Model
from vadscore.engine.scoring.progress import Scored, Step
from vadscore.engine.scoring.scheduler import Channel, Operation, Priority, Scheduler, WorkItem
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.video.source import Frame, Pixels
from vadscore.engine.video.windows import Window
from vadscore.errors import InputError
from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.site import find_camera_config

if TYPE_CHECKING:
    from vadscore.engine.dual_encoder.model import DualEncoder

_SENTENCE_PAIRS = (
    ("an upside down photo.", "a photo."),
    ("upside down cctv footage.", "cctv footage."),
    ("an upside-down view of a street.", "a view of a street."),
    ("an upside-down view of a room.", "a view of a room."),
)
_CALIBRATED_MODELS = "siglip2-"
_MIN_COSINE_DIFFERENCE = 0.012  # Most upright cameras stay below it, and so cost no further embedding.
_MIN_ROTATION_GAIN = 0.013  # By how much the frame must look more upright once it is rotated.
_UNIT_RANGE = range(2, 16)  # A file may begin with black frames, and a later unit takes long to decode again.
_MAX_COMPARISONS = 8

log = logging.getLogger(__name__)


class _Scorer(Protocol):
    """The part of `Scorer` that the check uses."""

    model: Model
    runtime_config: RuntimeConfig
    scheduler: Scheduler
    settings: Settings

    def read_window(self, path: str, unit: int) -> Window[Any]: ...


class OrientationCheck:
    """Examines one unit of each camera, or of each file without a camera. One thread at a time may call it."""

    def __init__(self, scorer: _Scorer) -> None:
        self._scorer = scorer
        self._model = cast("DualEncoder", scorer.model)
        self._examined_names: set[str] = set()
        self._remaining_count = _MAX_COMPARISONS if _CALIBRATED_MODELS in scorer.runtime_config.checkpoint.name else 0
        if self._remaining_count:
            embeddings = self._model.embed_sentences([sentence for pair in _SENTENCE_PAIRS for sentence in pair])
            self._direction = (embeddings[::2].mean(0) - embeddings[1::2].mean(0)) / EMBEDDING_NORM**2

    def check_steps(self, steps: Generator[Step, None, None]) -> Generator[Step, None, None]:
        """Pass on the steps of scoring files, and examine their units."""
        with closing(steps):
            for step in steps:
                if (
                    isinstance(step, Scored)
                    and step.unit.unit in _UNIT_RANGE
                    and self._is_suspect(step.video, step.unit)
                ):
                    with suppress(InputError, OSError):  # Scoring reports a file that has become unreadable.
                        window = self._scorer.read_window(step.video.source, step.unit.unit)
                        self._compare_rotations(step.video, window.load_pixels()[0]).wait()
                yield step

    def check_live_unit(self, video: Video, unit: ScoredUnit, frame: Frame | None) -> None:
        """Examine a live camera's unit, without waiting for the model."""
        if frame and self._is_suspect(video, unit):
            self._compare_rotations(video, self._model.build_image_prompt((1, 1)).sampling.resize_frame(frame.rgb()))

    def _is_suspect(self, video: Video, unit: ScoredUnit) -> bool:
        name = video.camera_name or video.name
        if not self._remaining_count or name in self._examined_names or unit.embedding is None:
            return False
        self._examined_names.add(name)
        config = find_camera_config(self._scorer.settings.cameras, video)
        if (config and config.rotate is not None) or unit.embedding @ self._direction < _MIN_COSINE_DIFFERENCE:
            return False
        self._remaining_count -= 1
        return True

    def _compare_rotations(self, video: Video, pixels: Pixels) -> threading.Event:
        """Queue the frame and its half turn for the model. The returned event is set after any warning."""
        scheduler = self._scorer.scheduler
        finished = threading.Event()

        def submit_pair(_: list[Any]) -> Callable[[], list[NDArray[np.int16]]]:
            rotated = np.ascontiguousarray(pixels[::-1, ::-1]) if isinstance(pixels, np.ndarray) else pixels.flip(0, 1)
            embeddings = self._model.embed_frames([pixels, rotated])
            return lambda: [embeddings]

        def handle_results(items: list[WorkItem]) -> None:
            as_recorded, rotated = items[0].result @ self._direction
            if as_recorded - rotated > _MIN_ROTATION_GAIN:
                log.warning(
                    f"{video.camera_name or video.name} looks upside down, which lowers its scores. "
                    "In a site file, give its camera rotate = 180, or rotate = 0 if it is upright"
                )
            scheduler.close_channel(channel, wait=False)
            finished.set()

        # An error of the model also reaches the channel that scores the units.
        channel = Channel(
            Operation(submit_pair, lambda _: 1), Priority.REQUEST, handle_results, lambda _: finished.set()
        )
        scheduler.open_channel(channel)
        scheduler.submit(channel, [WorkItem(None)])
        return finished
