"""One detector's parts, wired together: decoders, sampler, selection, scheduler and model."""

import math
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from vadscore.engine.scoring.cameras import CameraResolver
from vadscore.engine.scoring.check import run_first_run_check
from vadscore.engine.scoring.decoder_pool import create_decoders
from vadscore.engine.scoring.decoding import JobDecoder, compute_track_seed
from vadscore.engine.scoring.defaults import resolve_runtime_config
from vadscore.engine.scoring.file_scoring import FileScoring
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.model import EmbeddingModel, TextModel, make_model
from vadscore.engine.scoring.orientation import OrientationCheck
from vadscore.engine.scoring.policies import AdaptivePolicy, GridPolicy, Policy
from vadscore.engine.scoring.progress import Step
from vadscore.engine.scoring.resume import ClassifierFactory
from vadscore.engine.scoring.sampler_factory import SamplerFactory
from vadscore.engine.scoring.sampling import Sampler
from vadscore.engine.scoring.scene_selection import SceneSelection
from vadscore.engine.scoring.scheduler import Operation, Priority, Scheduler
from vadscore.engine.scoring.selection import Selection, interpolate_answers
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.scoring.timelines import group_into_timelines
from vadscore.engine.scoring.unit_stream import UnitStream
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.source import VideoSource
from vadscore.engine.video.windows import Prompt, Window
from vadscore.errors import InputError, UsageError
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit
from vadscore.store.site import IgnoreMask

if TYPE_CHECKING:
    from vadscore.engine.generative.model import GenerativeModel

_MAX_FAST_CPU_PARAMETERS = 10_000_000
"""On a CPU, only a model this small takes less time per unit than the decoders spend under the GIL."""


class Pipeline:
    """The interface for the engine's own clients: files, live cameras, images and Ray workers. `Scorer` extends it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.runtime_config = resolve_runtime_config(settings)
        self.model = make_model(self.runtime_config, settings)
        self.camera_resolver = CameraResolver(settings.cameras)
        self.scheduler = Scheduler()
        self._load_lock = threading.RLock()
        self._is_loaded = False
        self._operation = self._create_operation()

    def score_jobs(self, jobs: Sequence[Job], priority: Priority = Priority.FILE) -> Generator[Step, None, None]:
        """Decode and score files, several at a time."""
        parameter_count = self.runtime_config.checkpoint.parameter_count
        is_model_fast = self.runtime_config.device != "cpu" or parameter_count <= _MAX_FAST_CPU_PARAMETERS
        links_files = self.selection == "adaptive" or self.regions
        timelines = group_into_timelines(jobs) if links_files else [[job] for job in jobs]
        decoders = create_decoders(self._job_decoder, jobs, len(timelines if self.regions else jobs), is_model_fast)
        steps = self._create_file_scoring(priority).iterate_steps(timelines, decoders)
        return OrientationCheck(self).check_steps(steps) if priority == Priority.FILE else steps

    def open_unit_stream(
        self,
        on_outputs: Callable[[list[Any]], None],
        on_error: Callable[[BaseException], None],
        fast: bool = False,
        priority: Priority = Priority.REQUEST,
        max_lag_s: float = math.inf,
        immediate: bool = False,
    ) -> UnitStream:
        """Connect one timeline to the scheduler. With `immediate`, no unit waits for a later one."""
        selection = self._create_selection(fast, immediate)
        return UnitStream(self.scheduler, self._operation, selection, on_outputs, on_error, priority, max_lag_s)

    def create_sampler(
        self, video_source: VideoSource, ignore: Sequence[IgnoreMask] = (), rotation: int = 0
    ) -> Sampler:
        seed = compute_track_seed(time.time())
        return self._sampler_factory.create_sampler(video_source.size, video_source.fps, ignore, rotation, seed)

    def read_window(self, path: str | Path, unit: int, ignore: Sequence[IgnoreMask] = ()) -> Window[Any]:
        """One unit's window. The video is decoded from its start, since seeking can land on the wrong frame."""
        with closing(open_video(Path(path))) as source:
            for window in self.create_sampler(source, ignore).iterate_windows(source.frames()):
                if window.span.unit == unit:
                    return window
        raise InputError(f"{path} has no unit {unit}")

    def score_windows(self, windows: Sequence[Window[Any]]) -> list[ScoredUnit]:
        """Run the model on windows whose prompts have the same key, on the calling thread."""
        return self._submit_windows(windows)()

    def get_batch_size(self, prompt: Prompt) -> int:
        self.load()
        return self.settings.batch_size or self.model.get_batch_size(prompt)

    def load(self) -> None:
        """Check and load the model now, instead of at the first unit."""
        with self._load_lock:
            if not self._is_loaded:
                run_first_run_check(self.model, self.settings.batch_size)
                self.model.load()
                self._is_loaded = True

    @property
    def selection(self) -> str:
        """Which units the model sees. An existing run keeps its selection."""
        if not isinstance(self.model, EmbeddingModel) or self.settings.skip_still is False:
            return "all"
        stored = self.settings.run_metadata
        return stored.selection if stored and stored.skip_still else "adaptive"

    @property
    def regions(self) -> bool:
        return isinstance(self.model, EmbeddingModel) and self.settings.regions is not False

    @property
    def metadata(self) -> DetectorMetadata:
        checkpoint = self.runtime_config.checkpoint
        return DetectorMetadata(
            checkpoint.name,
            checkpoint.revision,
            self.runtime_config.precision,
            self.runtime_config.backend,
            self.questions,
            fps=self.settings.fps,
            parameter_count=checkpoint.parameter_count,
            sample_by_time=self._sampler_factory.by_time,
            skip_still=self._sampler_factory.skip_still,
            selection=self.selection,
            regions=self.regions,
            cameras=self.settings.cameras,
            export_directory=str(checkpoint.directory) if checkpoint.exported_precision else None,
            **self.model.get_metadata_fields(),
        )

    @property
    def questions(self) -> tuple[Question, ...]:
        return self.model.questions

    @property
    def backend(self) -> Any:
        self.load()
        return self.model.backend

    @property
    def classifier_factory(self) -> ClassifierFactory | None:
        """Answers questions from stored embeddings, if the model has embeddings."""
        return self.model.get_classifier if isinstance(self.model, EmbeddingModel) else None

    @property
    def generative(self) -> "GenerativeModel":
        if not isinstance(self.model, TextModel):
            raise UsageError(
                f"{self.runtime_config.checkpoint.name} is a dual encoder, and this needs a generative model"
            )
        return cast("GenerativeModel", self.model)

    @property
    def _sampler_factory(self) -> SamplerFactory:
        stored = self.settings.run_metadata
        has_fixed_prompt = isinstance(self.model, EmbeddingModel)
        return SamplerFactory(
            self.model.build_image_prompt((1, 1)) if has_fixed_prompt else self.model.build_prompt,
            self.settings.fps,
            by_time=stored.sample_by_time if stored else not self.settings.fps,
            skip_still=self.selection != "all",
            regions=self.regions,
        )

    @property
    def _job_decoder(self) -> JobDecoder:
        return JobDecoder(
            self._sampler_factory, self.camera_resolver, self.settings.decoder, self.runtime_config.device
        )

    def _with_settings(self, settings: Settings) -> Self:
        """A copy for settings that resolve to the same weights."""
        other = copy(self)
        other.settings = settings
        other.camera_resolver = CameraResolver(settings.cameras)
        if (questions := settings.resolve_questions(self.runtime_config.checkpoint)) != self.questions:
            other.model = self.model.with_questions(questions)
            other._is_loaded = False
            other._operation = other._create_operation()
        return other

    def _create_selection(self, fast: bool, immediate: bool) -> Selection:
        policy = Policy()
        if self.selection == "adaptive" and not immediate:
            policy = AdaptivePolicy()
        elif fast:
            policy = GridPolicy() if self.selection == "all" else AdaptivePolicy()
        if not isinstance(self.model, EmbeddingModel):
            return Selection(policy, interpolate_answers, is_provisional=fast)
        if self.regions:
            return SceneSelection(policy, fast, self.model, self.questions)
        return Selection(policy, self.model.interpolate_units, is_provisional=fast)

    def _create_operation(self) -> Operation:
        return Operation(
            self._submit_windows,
            lambda window: self.get_batch_size(window.prompt),
            self.model.get_min_batch_size,
            is_asynchronous=self.runtime_config.device != "cpu",
        )

    def _submit_windows(self, windows: Sequence[Window[Any]]) -> Callable[[], list[ScoredUnit]]:
        return self.model.submit_windows(windows, self.get_batch_size(windows[0].prompt))

    def _create_file_scoring(self, priority: Priority) -> FileScoring:
        open_stream = partial(self.open_unit_stream, priority=priority)
        return FileScoring(self.questions, open_stream, self.load, self.runtime_config.device, self.regions)
