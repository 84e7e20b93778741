"""The scorer: the public calls that score a video, a stream of frames, or inputs into a run."""

from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vadscore.engine.scoring import memory_inputs
from vadscore.engine.scoring.decoder_pool import wrap_items
from vadscore.engine.scoring.frame_stream import FrameStream
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.pipeline import Pipeline
from vadscore.engine.scoring.progress import Ended, Failed, Scored, Step
from vadscore.engine.scoring.resume import ScoringResult, score_missing_units
from vadscore.engine.scoring.scheduler import Priority
from vadscore.engine.scoring.settings import Settings, copy_settings_signature
from vadscore.engine.video.arrays import ArraySource, is_single_frame, iterate_items
from vadscore.engine.video.encoded import is_encoded, is_single_image, read_spooled_image, spool_to_file
from vadscore.errors import InputError, UsageError
from vadscore.scores.correction import UnitCorrection
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.site import CameraConfig, IgnoreMask

if TYPE_CHECKING:
    pass


class Scorer(Pipeline):
    """A detector: a model, its questions, and its sampling. The model loads on first use.

    One scorer may be used from several threads, whose units then share batches.

    Args:
        *arguments: The fields of `Settings`, of which `model` comes first.
        **options: The fields of `Settings`, which are the options of `vadscore score`.

    Raises:
        UsageError: An option is invalid, or does not apply to the model.
        NotFoundError: The model, a file of questions or the site file does not exist.
    """

    @copy_settings_signature(Settings)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(Settings(*arguments, **options))

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(**vars(settings))

    def score(self, video: Any, fast: bool = False, fps: float | None = None) -> Iterator[ScoredUnit]:
        """Score one video without storing anything.

        Args:
            video: A path; an encoded video or image, as bytes or a binary file object; or frames, as `FrameStream.push`
                takes them. From a generator, each unit is returned before the next frame is requested.
            fast: As `--fast`.
            fps: The rate of frames. Those of `av.VideoFrame`s may come from their timestamps instead.

        Returns:
            The units, in order.

        Raises:
            InputError: The video is unreadable. If it breaks midway, its good part is returned first.
            UsageError: `fps` is missing for frames or given for a file, or a frame has another type or shape.
        """
        is_file = isinstance(video, str | Path)
        if is_file or is_encoded(video) or (isinstance(video, Sized) and fps is not None):
            record = Video(Path(video).stem, str(Path(video).absolute())) if is_file else Video("video", "")
            job = Job(self.camera_resolver.resolve_video(record) if is_file else record, fast)
            with closing(self._score_single(job, video, fps, Priority.REQUEST)) as steps:
                yield from _iterate_units(steps)
            return
        with self.stream(1.0 if fps is None and is_single_frame(video) else fps, fast) as stream:
            is_empty = True
            for frame in iterate_items(video):
                is_empty = False
                stream.push(frame)
                yield from stream.poll(wait=not fast)
            if is_empty:
                raise UsageError("video has no frames")
        yield from stream

    def stream(self, fps: float | None = None, fast: bool = False) -> FrameStream:
        """Open a stream to push frames to. The streams of one scorer share batches.

        Args:
            fps: The rate of the frames. Without it, each needs a timestamp, and a unit ends with the next one's first.
            fast: Whether to interpolate moving units, which delays some by up to four units.

        Returns:
            The stream. Close it, or use it in a `with` block.
        """
        self.load()
        return FrameStream(self._sampler_factory, partial(self.open_unit_stream, fast=fast, immediate=not fast), fps)

    def score_into(
        self,
        run: str | Path,
        inputs: Any,
        fast: bool = False,
        *,
        camera: str | None = None,
        fps: float | None = None,
        name: str | None = None,
    ) -> ScoringResult:
        """Add to a run what it lacks of `inputs`, as `vadscore score` does.

        Args:
            run: The run's directory, which is created if it does not exist.
            inputs: Files and directories, or one video in memory as `score` takes it.
            fast: As `--fast`.
            camera: The camera of all input files.
            fps: The rate of frames in memory.
            name: The name of a video in memory. The default is `frames-1`, `frames-2` and so on.

        Returns:
            What was added, deferred and unreadable.

        Raises:
            ConflictError: The run holds another detector, or a video of this `name`.
            NotFoundError: An input does not exist.
        """
        inputs, are_paths = memory_inputs.classify_inputs(inputs)
        if not are_paths:
            scorer = self.for_run(run)
            score_job = partial(scorer._score_single, video=inputs, fps=fps, priority=Priority.FILE)
            return memory_inputs.store_new_video(Path(run), scorer.metadata, name, fast, score_job)
        if fps is not None or name is not None:
            raise UsageError("fps and name apply to a video in memory, not to files")
        listing = find_videos(inputs, camera)
        scorer = self.for_run(run)
        return score_missing_units(
            Path(run), listing, scorer.metadata, scorer.score_jobs, fast, scorer.classifier_factory
        )

    def for_run(self, run: str | Path) -> Self:
        """This scorer, with its unset settings taken from the run, if that exists."""
        settings = self.settings.for_run(run)
        if settings.run_metadata is None or settings == self.settings:
            return self
        other = self.from_settings(settings)
        has_same_model = _get_model_key(other) == _get_model_key(self)
        return self._with_settings(settings) if has_same_model else other

    def with_questions(self, questions: Sequence[Question]) -> Self:
        """This detector with other questions. Both share the loaded model and the scheduler."""
        return self._with_settings(replace(self.settings, ask=(), scales=(), question=None, questions=questions))

    def with_site(self, cameras: Sequence[CameraConfig]) -> Self:
        """This detector with another site file's tables. Both share the loaded model and the scheduler."""
        return self._with_settings(replace(self.settings, site=tuple(cameras)))

    def describe_unit(self, path: str | Path, unit: int, ignore: Sequence[IgnoreMask] = ()) -> str:
        """A generative model's sentence about one unit's window."""
        return self.generative.describe_window(self.read_window(path, unit, ignore))

    def _score_single(self, job: Job, video: Any, fps: float | None, priority: Priority) -> Generator[Step, None, None]:
        """Score a path, an encoded video or image, or frames."""
        if (is_encoded(video) or job.video.source) and fps is not None:
            raise UsageError("a file has its own frame rate; to sample it at another, give fps to the Scorer")
        if job.video.source:
            yield from self.score_jobs([job], priority)
            return
        if is_encoded(video):
            with spool_to_file(video) as path:
                if not is_single_image(path):
                    with closing(self.score_jobs([Job(Video(job.video.name, str(path)), job.fast)], priority)) as steps:
                        yield from memory_inputs.hide_source(steps, path)
                    return
                video = read_spooled_image(path, job.video.name)
        source = ArraySource(video, 1.0 if fps is None and is_single_frame(video) else fps)
        decoder = nullcontext(lambda job: wrap_items(self._job_decoder.decode_source(job, source)))
        yield from self._create_file_scoring(priority).iterate_steps([[job]], [decoder])


def _get_model_key(scorer: Scorer) -> tuple[object, ...]:
    config = scorer.runtime_config
    runtime_key = config.checkpoint.revision, config.backend, config.precision, config.device
    return *runtime_key, scorer.model.get_metadata_fields()


def _iterate_units(steps: Iterable[Step]) -> Iterator[ScoredUnit]:
    correct_unit = UnitCorrection()
    for step in steps:
        if isinstance(step, Scored):
            yield correct_unit(step.unit, step.video.start_time or 0.0)
        elif isinstance(step, Failed):
            raise InputError(step.message)
        elif isinstance(step, Ended) and step.video.damage:
            raise InputError(f"{step.video.source or step.video.name} is incomplete: {step.video.damage}")
