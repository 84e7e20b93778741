"""The image benchmark: a new detector for each task and condition, or another method's output."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vadscore.bench.images.conditions import CONDITIONS
from vadscore.bench.images.outputs import read_map_scores, read_table_scores
from vadscore.bench.images.results import ImageEvaluation, measure_task
from vadscore.bench.images.tasks import ORIGINAL, Task, find_tasks
from vadscore.engine.video.image_files import detect_bit_depth
from vadscore.errors import UsageError, require_choice
from vadscore.kernels import Draws

if TYPE_CHECKING:
    from vadscore.engine.images.extraction import FeatureExtractor
    from vadscore.engine.images.method import Method

log = logging.getLogger(__name__)


def evaluate_images(
    root: str | Path,
    method: "str | Method | None" = None,
    *,
    apply: Sequence[str] = (),
    split: str = "all",
    bootstrap: int = 1000,
    seed: int = 0,
    **options: Any,
) -> ImageEvaluation:
    """Fit a detector on each task's training images, and measure its AUROC on the test images.

    Args:
        root: A task in the VID-AD or MVTec LOCO layout, or a directory of tasks.
        method: As in `ImageDetector.fit`. A task that is named after a shipped scenario gets that scenario's questions
            or prompt, unless `method` has its own.
        apply: Additional conditions: `blur`, `low-light` or `clutter`.
        split: `all`, `tuning` (every third test image) or `held-out` (the others).
        bootstrap: The number of resamples of test images.
        seed: The seed of the resamples.
        **options: The model's options, as `Scorer` takes them.

    Returns:
        The AUROC by task, scenario and condition.

    Raises:
        UsageError: An argument is invalid.
        NotFoundError: `root` has no task.
        InputError: A task lacks training images, or normal or anomalous test images.
    """
    from vadscore.engine.images.method import SCENARIOS, require_training_count
    from vadscore.engine.images.registry import choose_method, create_extractor
    from vadscore.engine.scoring.settings import Settings

    apply = [apply] if isinstance(apply, str) else list(dict.fromkeys(apply))
    for name in apply:
        require_choice("condition", name, CONDITIONS)
    settings = Settings(**options)
    tasks = find_tasks(root, split)
    protocol = _describe_protocol(split, bootstrap, seed)
    for task in tasks:
        require_training_count(len(task.list_training_images()), task.directory)
    method = choose_method(method, settings)
    extractor = create_extractor(method, settings)
    method.check_dependencies()
    results = []
    failures = dict[str, None]()
    prompt_names = set()
    for task_index, task in enumerate(tasks):
        task_method = method.with_scenario(task.scenario.lower()) if task.scenario.lower() in SCENARIOS else method
        prompt_names.add(task_method.prompt_name)
        for condition_name in (None, *apply):
            scores, errors = _score_task(extractor, task_method, task, condition_name)
            failures |= dict.fromkeys(errors)
            parts = [part for part in (task.condition, condition_name) if part and part != ORIGINAL]
            # A task's applied conditions share its images, and therefore its bootstrap draws.
            results.append(measure_task(task, "+".join(parts) or ORIGINAL, scores, bootstrap, seed + task_index))
            log.info("%s, %s: AUROC %.3f", task.name, results[-1].condition, results[-1].auroc)
    runtime_config = extractor.scorer.runtime_config
    prompt_text = ", ".join(sorted(prompt_names))
    detector = {
        "method": method.name,
        "asking": prompt_text,
        "model": str(runtime_config),
        "revision": runtime_config.checkpoint.revision,
    }
    return ImageEvaluation(results, {key: text for key, text in detector.items() if text} | protocol, list(failures))


def evaluate_image_scores(
    root: str | Path,
    scores: str | Path | Mapping[str, float] | None = None,
    *,
    maps: str | Path | None = None,
    errors: str | Path | None = None,
    reverse: bool = False,
    split: str = "all",
    bootstrap: int = 1000,
    seed: int = 0,
) -> ImageEvaluation:
    """Measure the AUROC of another method's output. Give exactly one of `scores`, `maps` and `errors`.

    Args:
        root: A task in the VID-AD or MVTec LOCO layout, or a directory of tasks.
        scores: A CSV file of `image,score`, or a mapping from image name to score.
        maps: A directory of pixel maps, each scored by its maximum.
        errors: A directory of reconstruction errors, each scored by its mean.
        reverse: Whether higher values mean more normal.
        split: `all`, `tuning` (every third test image) or `held-out` (the others).
        bootstrap: The number of resamples of test images.
        seed: The seed of the resamples.

    Returns:
        The AUROC by task, scenario and condition.

    Raises:
        UsageError: An argument is invalid.
        InputError: A test image has no score, or a file is unreadable.
    """
    if sum(source_argument is not None for source_argument in (scores, maps, errors)) != 1:
        raise UsageError("give one of scores, maps and errors")
    tasks = find_tasks(root, split)
    protocol = _describe_protocol(split, bootstrap, seed)
    sign = -1 if reverse else 1
    if maps is not None:
        scores_by_path = read_map_scores(
            tasks, maps, lambda values: sign * float(values.min() if reverse else values.max())
        )
        source = f"{maps}, each map's {'minimum' if reverse else 'maximum'}"
    elif errors is not None:
        scores_by_path = read_map_scores(tasks, errors, lambda values: sign * float(values.mean(dtype=np.float64)))
        source = f"{errors}, each map's mean"
    else:
        scores_by_path = {path: sign * score for path, score in read_table_scores(tasks, scores or {}).items()}
        source = "a mapping" if isinstance(scores, Mapping) else str(scores)
    results = [
        measure_task(task, task.condition, scores_by_path, bootstrap, seed + task_index)
        for task_index, task in enumerate(tasks)
    ]
    return ImageEvaluation(results, {"scores": source + ", reversed" * reverse} | protocol)


def _describe_protocol(split: str, bootstrap: int, seed: int) -> dict[str, str]:
    Draws(1, bootstrap, seed)  # Validates `bootstrap` and `seed` before any image is scored.
    return {"split": split, "intervals": f"95%, from {bootstrap:,} resamples of test images, seed {seed}"}


def _score_task(
    extractor: "FeatureExtractor", method: "Method", task: Task, condition_name: str | None
) -> tuple[dict[Path, float], list[str]]:
    from vadscore.engine.images.method import select_distinct_images

    extractor.set_questions(method.required_questions)
    train = task.list_training_images()
    extractor.bit_depth = detect_bit_depth(train)
    extracted = extractor.extract_all(
        [*train, *task.test_images], method.extract_features, CONDITIONS[condition_name] if condition_name else None
    )
    normal_model = method.fit(
        extractor.scorer, [image.features for image in select_distinct_images(extracted[: len(train)], task.directory)]
    )
    test = [image for image in extracted[len(train) :] if not image.error]
    predictions = normal_model.predict([image.features for image in test]) if test else []
    scores = {image.path: prediction.score for image, prediction in zip(test, predictions, strict=True)}
    return scores, [image.error for image in extracted if image.error]
