"""Scoring on Ray: an actor for each GPU, each with a whole scorer. Steps stream back to the one writer."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from vadscore.engine.cluster.nodes import connect_to_ray, plan_workers
from vadscore.engine.cluster.shards import PendingVideos, split_into_shards
from vadscore.engine.scoring.inputs import Inputs, find_videos
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Scored, Step
from vadscore.engine.scoring.resume import ScoringResult, score_missing_units
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import ConflictError, UsageError, VadscoreError
from vadscore.messages import format_count, get_first_line
from vadscore.store.metadata import DetectorMetadata

log = logging.getLogger(__name__)

MAX_WORKERS = 1024
_SEND_INTERVAL_S = 0.1  # A message for each unit would take longer than a GPU takes to score it.


class Cluster:
    """A detector on every GPU of a Ray cluster, or on every node if it has no GPU. Use it in a `with` block.

    Args:
        address: "local", "auto" or the head's HOST:PORT. An existing connection of this process takes precedence.
        model: As for `Scorer`. A directory must have the same path on every node.
        workers: The number of workers. Default: one for each GPU, or else one for each node.
        **options: Options of `Scorer`.

    Raises:
        UsageError: An argument is invalid, or the cluster has fewer GPUs than `workers`.
        VadscoreError: The cluster is unreachable, or a worker cannot create the detector.
    """

    def __init__(
        self, address: str, model: str | Path | None = None, *, workers: int | None = None, **options: Any
    ) -> None:
        settings = Settings(model, **options)
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise UsageError(f"workers must be from 1 to {MAX_WORKERS}, got {workers}")
        if ":" in (settings.device or ""):
            raise UsageError("Ray gives each worker its GPU; choose them with CUDA_VISIBLE_DEVICES, not --device")
        # Workers may have another working directory.
        model = Path(model).resolve() if model and Path(model).is_dir() else model
        self._settings = replace(settings, model=model)
        self._address = address
        self._requested_worker_count = workers

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._ray = ray = stack.enter_context(connect_to_ray(self._address))
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            worker_count, resources = plan_workers(nodes, self._settings, self._requested_worker_count)
            self._worker_settings = self._settings if resources["num_gpus"] else replace(self._settings, device="cpu")
            actor_class = ray.remote(max_restarts=-1, scheduling_strategy="SPREAD", **resources)(_Worker)
            self._actors = [actor_class.remote() for _ in range(worker_count)]
            for actor in self._actors:
                stack.callback(ray.kill, actor)
            self._resource_description = f"{resources['num_gpus']} GPUs and {resources['num_cpus']:g} CPUs"
            self._apply_settings(self._worker_settings)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _apply_settings(self, settings: Settings) -> None:
        """The first worker that responds resolves the options that `settings` leaves open."""
        self._active_settings = settings
        requests = [self._request_metadata(actor) for actor in self._actors]
        while not (responses := self._ray.wait(requests, timeout=30)[0]):
            log.info(f"Waiting for a worker with {self._resource_description}")
        with self._translate_errors():
            self.metadata, self._runtime_description = self._ray.get(responses[0])

    def _request_metadata(self, actor: Any) -> Any:
        return actor.get_metadata.options(max_task_retries=-1).remote(self._active_settings)

    def __str__(self) -> str:
        return f"{self._runtime_description}, in {format_count(len(self._actors), 'Ray worker')}"

    def score_into(
        self, run: str | Path, inputs: Inputs, fast: bool = False, *, camera: str | None = None
    ) -> ScoringResult:
        """Score the units of `inputs` that `run` lacks, as `Scorer.score_into` does.

        Args:
            run: The run's directory. Only this process writes to it.
            inputs: Video files and directories, which must have the same paths on every node.
            fast: As for `Scorer.score_into`.
            camera: The camera of all inputs. Default: derived from each path.

        Returns:
            What was added, and the videos that failed or were deferred.

        Raises:
            ConflictError: `run` or one of the workers has another detector.
            VadscoreError: A worker failed, or workers keep dying.
        """
        videos = find_videos(inputs, camera)
        settings = self._worker_settings.for_run(run)
        if settings != self._active_settings:
            self._apply_settings(settings)
        return score_missing_units(Path(run), videos, self.metadata, self.score_jobs, fast)

    def score_jobs(self, jobs: Sequence[Job]) -> Generator[Step, None, None]:
        from ray.exceptions import RayError, RayTaskError
        from ray.util import ActorPool

        ray = self._ray
        pool = ActorPool([])
        pending_videos = PendingVideos(jobs)
        starting_actors = {self._request_metadata(actor): actor for actor in self._actors}
        streams: dict[Any, list[Job]] = {}
        idle_signals: set[Any] = set()

        def start_shard(actor: Any, shard: list[Job]) -> Any:
            streams[actor.score.remote(self._active_settings, shard)] = shard
            # This request completes once the shard is done or Ray has restarted the actor; only then is it idle.
            idle_signals.add(idle_signal := self._request_metadata(actor))
            return idle_signal

        for shard in split_into_shards(jobs, len(self._actors), link_files=self.metadata.selection == "adaptive"):
            pool.submit(start_shard, shard)
        with self._translate_errors():
            while pending_videos:
                [ready], _ = ray.wait([*starting_actors, *idle_signals, *streams])
                if ready in starting_actors:
                    _require_same_detector(self.metadata, *ray.get(ready))
                    pool.push(starting_actors.pop(ready))
                elif ready in idle_signals:
                    idle_signals.remove(ready)
                    _require_same_detector(self.metadata, *pool.get_next_unordered())
                else:
                    try:
                        yield from pending_videos.filter_new_steps(ray.get(next(ready)))
                    except StopIteration:
                        del streams[ready]
                    except RayTaskError:
                        raise
                    except RayError:
                        # Ray's own retry would rerun the shard and skip as many results as it has already received.
                        # Their order differs between runs, so that would lose some and duplicate others.
                        shards, failures = pending_videos.reassign_shard(streams.pop(ready), len(self._actors))
                        yield from failures
                        for shard in shards:
                            pool.submit(start_shard, shard)
            if idle_signals:  # Ray warns of calls that are interrupted.
                ray.wait(list(idle_signals), num_returns=len(idle_signals), timeout=2)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from ray.exceptions import RayError, RayTaskError

        try:
            yield
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, VadscoreError | OSError):
                raise VadscoreError(str(error.cause)) from None
            cause = error.cause if isinstance(error, RayTaskError) else error
            raise VadscoreError(
                f"a Ray worker failed ({get_first_line(cause)}). Every node needs this same vadscore"
            ) from error


class _Worker:
    """Each call carries the settings, so that a restarted worker needs no other state."""

    _scorer: Any = None

    def get_metadata(self, settings: Settings) -> tuple[DetectorMetadata, str]:
        from vadscore.engine.scorer import Scorer

        if self._scorer is None or self._scorer.settings != settings:
            self._scorer = Scorer.from_settings(settings)
        return self._scorer.metadata, str(self._scorer.runtime_config)

    def score(self, settings: Settings, jobs: list[Job]) -> Iterator[list[Step]]:
        self.get_metadata(settings)
        steps = []
        sent_time = time.monotonic()
        with closing(self._scorer.score_jobs(jobs)) as worker_steps:
            for step in worker_steps:
                steps.append(step)
                if not isinstance(step, Scored) or time.monotonic() - sent_time > _SEND_INTERVAL_S:
                    yield steps
                    steps = []
                    sent_time = time.monotonic()


def _require_same_detector(metadata: DetectorMetadata, other: DetectorMetadata, runtime_description: str) -> None:
    if differences := metadata.list_differences(other):
        raise ConflictError(
            f"Ray's workers are not one detector: {'; '.join(differences)} as on another ({runtime_description}). "
            "Name --model (as ID@REVISION), --backend and --precision"
        )
