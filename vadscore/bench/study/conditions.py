"""A condition is one model's answers to one question on one benchmark, or a file of imported scores on it."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from vadscore import kernels
from vadscore.bench.estimates import Estimate, divide
from vadscore.bench.labelled_rows import LabelledRows, has_one_anomalous_video
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.options import StudyOptions
from vadscore.kernels.readouts import compute_readout
from vadscore.store.questions import Question

GEN = "GEN"
PROB = "PROB"
TIE_BROKEN = "tie-broken GEN"

Measure = TypeVar("Measure")


@dataclass(frozen=True, eq=False)
class ConditionResult:
    """A condition's results, which outlive its rows. Imported scores have no `question` and one readout."""

    benchmark: Benchmark
    model: str
    question: Question | None
    video_count: int
    unit_count: int
    estimates: Mapping[str, Estimate]
    """[2, 1 + resamples] by readout."""
    metrics: Mapping[str, kernels.Metrics]
    measurements: Mapping[Callable[["Condition"], Any], Any]

    @property
    def scale(self) -> str:
        return self.question.scale_name if self.question else "imported"

    @property
    def question_name(self) -> str:
        return self.question.name if self.question else ""

    @property
    def answer_count(self) -> int:
        return len(self.question.answers) if self.question else 0

    @property
    def gap(self) -> Estimate:
        return self.estimates[PROB] - self.estimates[GEN]

    def get_measurement(self, measure: Callable[["Condition"], Measure]) -> Measure:
        """Return the result of an analysis's `measure` for this condition."""
        return self.measurements[measure]


ConditionResults: TypeAlias = Sequence[ConditionResult]


@dataclass(frozen=True, eq=False)
class Condition:
    """A condition with its rows in memory. It caches the rankings and estimates that analyses share."""

    benchmark: Benchmark
    model: str
    rows: LabelledRows
    options: StudyOptions
    question: Question | None = None
    loglik: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))  # [rows, answers]
    threads: int | None = None
    scores: dict[str, NDArray[np.float64]] = field(init=False, default_factory=dict)
    """[rows] by readout."""
    _rankings: dict[str, kernels.Ranking] = field(init=False, default_factory=dict)
    _estimates: dict[str, Estimate] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if self.question:
            self.scores.update(
                {name: compute_readout(self.loglik, self.question.values, name.lower()) for name in (GEN, PROB)}
            )
        else:
            self.scores[f"{self.model} (imported)"] = self.rows.scores.score

    def get_ranking(self, readout: str) -> kernels.Ranking:
        """Return the ranking by `readout`, which may also be `TIE_BROKEN`."""
        if readout not in self._rankings:
            scores = (self.scores[GEN], self.scores[PROB]) if readout == TIE_BROKEN else (self.scores[readout], None)
            self._rankings[readout] = self.reindex_groups(self.rows.rank_rows(*scores))
        return self._rankings[readout]

    def get_estimate(self, readout: str) -> Estimate:
        if readout not in self._estimates:
            self._estimates[readout] = self.estimate_ranking(self.get_ranking(readout))
        return self._estimates[readout]

    def reindex_groups(self, ranking: kernels.Ranking) -> kernels.Ranking:
        """Map the video indices of `ranking` to those of the benchmark's draws."""
        if len(self.rows.labels) == len(self.benchmark.video_indices):
            return ranking
        return replace(
            ranking,
            group_ids=np.sort(self._get_video_indices())[ranking.group_ids],
            group_count=len(self.benchmark.video_indices),
        )

    def estimate_ranking(self, ranking: kernels.Ranking) -> Estimate:
        """Return AUROC and AP as [2, 1 + resamples]. With one anomalous video, the resamples are NaN."""
        metrics = ranking.metrics()
        observed = np.array([[metrics.auroc], [metrics.ap]])
        if not self.benchmark.draws:
            return observed
        if has_one_anomalous_video(ranking):
            return np.hstack([observed, np.full((2, self.benchmark.draws.resamples), np.nan)])
        resamples = ranking.resample(self.benchmark.draws, threads=self.threads)
        return np.hstack([observed, np.stack([resamples.auroc, resamples.ap])])

    def estimate_score(self, score: NDArray[np.float64], tiebreak: NDArray[np.float64] | None = None) -> Estimate:
        """Return AUROC and AP of another `score` for the same rows."""
        return self.estimate_ranking(self.reindex_groups(self.rows.rank_rows(score, tiebreak)))

    def sum_rows(self, values: NDArray[Any]) -> Estimate:
        """Sum `values` [rows], as observed and in each resample."""
        by_video = np.add.reduceat(values, self.rows.scores.offsets[:-1], dtype=np.float64)
        totals = np.einsum("v,vr->r", by_video, self.benchmark.draw_counts[self._get_video_indices()])
        if len(by_video) == 1:
            totals[1:] = np.nan
        return totals

    def average_rows(self, values: NDArray[Any]) -> Estimate:
        """Average `values` [rows], as observed and in each resample."""
        return divide(self.sum_rows(values), self.sum_rows(np.ones(len(values))))

    def generate_seeds(self, purpose: str) -> list[int]:
        """Return one seed per repeat of a random measurement. Few rows get more repeats, which are then cheap."""
        repeat_count = min(max(50_000 // len(self.rows.normal_counts), 1), 8)
        name_hash = zlib.crc32(ascii((self.model, self.question and self.question.name, purpose)).encode())
        return np.random.SeedSequence([self.options.seed, name_hash]).generate_state(repeat_count, np.uint64).tolist()

    def run_measures(self, measures: Iterable[Callable[["Condition"], Any]]) -> ConditionResult:
        return ConditionResult(
            self.benchmark,
            self.model,
            self.question,
            len(self.rows.labels),
            len(self.rows.normal_counts),
            {readout: self.get_estimate(readout) for readout in self.scores},
            {readout: self.get_ranking(readout).metrics(self.options.far) for readout in self.scores},
            {measure: measure(self) for measure in measures},
        )

    def _get_video_indices(self) -> NDArray[np.int32]:  # [videos]
        return np.array([self.benchmark.video_indices[label.name] for label in self.rows.labels], np.int32)
