"""AUROC by task, scenario and condition, and the results that VID-AD's authors report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore import kernels
from vadscore.bench.images.tasks import CAPTURE_CONDITIONS, GOOD, Task, require_both_classes

PAPER_COLUMNS = (*CAPTURE_CONDITIONS, "mean", "std")
PAPER_AUROC = {
    "VID-AD": (0.825, 0.811, 0.848, 0.842, 0.826, 0.831, 0.013),
    "CSAD": (0.693, 0.624, 0.641, 0.694, 0.657, 0.662, 0.028),
    "UniVAD": (0.574, 0.592, 0.570, 0.573, 0.559, 0.574, 0.011),
    "EfficientAD": (0.526, 0.602, 0.608, 0.479, 0.480, 0.539, 0.057),
    "AnoGAN": (0.489, 0.548, 0.492, 0.474, 0.468, 0.494, 0.028),
    "VAE": (0.448, 0.494, 0.454, 0.472, 0.393, 0.452, 0.034),
    "PatchCore": (0.404, 0.450, 0.480, 0.469, 0.420, 0.445, 0.029),
    "PaDiM": (0.348, 0.354, 0.428, 0.354, 0.403, 0.378, 0.032),
}
"""AUROC on VID-AD's own 50 tasks, from Nakata et al., arXiv:2603.13964. Their method runs on Qwen2-VL-7B."""


@dataclass(frozen=True, eq=False)
class TaskResult:
    task: str
    scenario: str
    condition: str
    normal_count: int
    anomalous_count: int
    auroc: float
    interval: tuple[float, float]
    distinct_count: int
    """The number of distinct scores."""
    kinds: dict[str, float]
    """The AUROC of each directory of anomalies against all normal images."""
    scores: Mapping[Path, float] = field(repr=False)
    resamples: NDArray[np.float64] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "scenario": self.scenario,
            "condition": self.condition,
            "normal": self.normal_count,
            "anomalous": self.anomalous_count,
            "auroc": self.auroc,
            "interval": self.interval,
            "distinct": self.distinct_count,
            "kinds": self.kinds,
        }


def measure_task(
    task: Task, condition: str, scores: Mapping[Path, float], resample_count: int, seed: int
) -> TaskResult:
    task_scores = {path: scores[path] for path in task.test_images if path in scores}
    kinds = np.array([task.test_images[path] for path in task_scores])
    score = np.array(list(task_scores.values()))
    require_both_classes(kinds.tolist(), task.directory)
    is_normal = kinds == GOOD
    ranking = kernels.rank(~is_normal, score)
    metrics = ranking.metrics()
    resampled_aurocs = ranking.resample(kernels.Draws(len(score), resample_count, seed)).auroc
    by_kind = {
        kind: ranking.within(is_normal | (kinds == kind)).metrics().auroc
        for kind in np.unique(kinds[~is_normal]).tolist()
    }
    counts = int(is_normal.sum()), int((~is_normal).sum())
    names = (task.name, task.scenario, condition)
    interval = kernels.interval(resampled_aurocs)
    return TaskResult(
        *names, *counts, metrics.auroc, interval, metrics.distinct, by_kind, task_scores, resampled_aurocs
    )


@dataclass(frozen=True)
class ImageEvaluation:
    """The result of `evaluate_images`.

    Attributes:
        tasks: One result per task and condition.
        metadata: A description of the detector and the protocol.
        failures: One message for each image that could not be read and was excluded.
    """

    tasks: Sequence[TaskResult]
    metadata: dict[str, str]
    failures: Sequence[str] = ()

    @property
    def mean_auroc(self) -> float:
        """The mean AUROC over `tasks`."""
        return fmean(task.auroc for task in self.tasks)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `mean_auroc`, from resamples of every task's test images."""
        resampled_aurocs = np.ma.masked_invalid([task.resamples for task in self.tasks])
        return kernels.interval(resampled_aurocs.mean(0).filled(np.nan))

    @property
    def conditions(self) -> dict[str, float]:
        """The mean AUROC by condition."""
        return _compute_group_means(self.tasks, lambda task: [(task.condition, task.auroc)])

    @property
    def scenarios(self) -> dict[str, float]:
        return _compute_group_means(self.tasks, lambda task: [(task.scenario, task.auroc)])

    @property
    def kinds(self) -> dict[str, float]:
        return _compute_group_means(self.tasks, lambda task: task.kinds.items())

    @property
    def condition_std(self) -> float | None:
        """The population standard deviation of the conditions' means, if there are several."""
        return pstdev(self.conditions.values()) if len(self.conditions) > 1 else None

    def select_scenario(self, scenario: str) -> "ImageEvaluation":
        return ImageEvaluation([task for task in self.tasks if task.scenario == scenario], self.metadata)

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_auroc": self.mean_auroc,
            "interval": self.interval,
            "condition_std": self.condition_std,
            "conditions": self.conditions,
            "scenarios": {
                name: {"mean_auroc": mean, "condition_std": self.select_scenario(name).condition_std}
                for name, mean in self.scenarios.items()
            },
            "kinds": self.kinds,
            "tasks": [task.to_dict() for task in self.tasks],
            "card": self.metadata,
            "failures": list(self.failures),
            "paper": {method: dict(zip(PAPER_COLUMNS, row, strict=True)) for method, row in PAPER_AUROC.items()},
        }


def _compute_group_means(
    tasks: Iterable[TaskResult], get_pairs: Callable[[TaskResult], Iterable[tuple[str, float]]]
) -> dict[str, float]:
    groups = defaultdict(list)
    for task in tasks:
        for name, auroc in get_pairs(task):
            groups[name].append(auroc)
    return {name: fmean(values) for name, values in groups.items()}
