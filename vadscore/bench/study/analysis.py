"""The definition of an analysis, and the measurements that it receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vadscore.bench.estimates import Estimate, Statistic
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import Condition, ConditionResult, ConditionResults
from vadscore.bench.study.detectors import Detector
from vadscore.bench.study.options import StudyOptions
from vadscore.bench.study.results import AnalysisResult, MissingInput
from vadscore.bench.tables import Row
from vadscore.store.questions import build_questions


@dataclass(frozen=True, eq=False)
class Contrast:
    """A control question and its baseline, both measured on the videos that have both."""

    variant: ConditionResult
    baseline: ConditionResult

    @property
    def benchmark(self) -> Benchmark:
        return self.variant.benchmark

    def compute_change(self, readout: str) -> Estimate:
        return self.variant.estimates[readout] - self.baseline.estimates[readout]

    def build_key_columns(self) -> Row:
        variant = self.variant
        row: Row = {"benchmark": self.benchmark.name, "model": variant.model, "question": variant.question_name}
        return row | {"against": self.baseline.question_name, "videos": variant.video_count}


@dataclass(frozen=True, eq=False)
class Measurements:
    conditions: ConditionResults
    """The main question of each scale, and imported scores if `accepts_imported` is set."""
    contrasts: Sequence[Contrast]
    """The controls of the analysis's `control_kind`."""
    runs: Sequence[Detector]
    options: StudyOptions

    def is_significant(self, share: Statistic) -> bool:
        """Return whether `share` of the gap may be quoted, which requires the gap's interval to exclude zero."""
        return (share.low if self.options.bootstrap else share.value) is not None

    def find_missing_controls(
        self, description: str, question_set: str = "study", order: str | None = None
    ) -> list[MissingInput]:
        """Report each run without a usable control (of output `order`), with the command that asks `question_set`."""
        missing = []
        for run in self.runs:
            variants = _select_run_conditions([contrast.variant for contrast in self.contrasts], run)
            if not any(variant.question and order in (None, variant.question.order) for variant in variants):
                # A control needs its baseline question, which only the set `study` includes.
                has_baseline = question_set == "study" or set(build_questions()) & run.complete_videos.keys()
                command = run.build_score_command(question_set, [] if has_baseline else ["yes-no"])
                missing.append(MissingInput(f"{run.name} has no {description}.", command))
        return missing

    def find_missing_scales(self, description: str, accepts_answer_count: Callable[[int], bool]) -> list[MissingInput]:
        """Report each run without a complete scale that satisfies `accepts_answer_count`."""
        return [
            MissingInput(f"{run.name} has no {description} on all videos.", run.build_score_command())
            for run in self.runs
            if not any(
                accepts_answer_count(condition.answer_count)
                for condition in _select_run_conditions(self.conditions, run)
            )
        ]


@dataclass(frozen=True)
class Analysis:
    """One analysis. `measure` receives each condition's rows, and `summarise` receives all of its results."""

    key: str
    title: str
    method: str
    summarise: Callable[[Measurements], AnalysisResult]
    measure: Callable[[Condition], Any] | None = None
    accepts_imported: bool = False
    """Whether the analysis works without answer distributions."""
    control_kind: str | None = None
    """If set, `measure` receives only the controls of this kind and their baselines."""
    bootstrap_note: str = ""
    """Appended to `method` if the study has intervals."""


def _select_run_conditions(conditions: ConditionResults, run: Detector) -> ConditionResults:
    """Return the conditions of `run`. One model's runs on different benchmarks have the same name."""
    return [
        condition
        for condition in conditions
        if condition.model == run.name and condition.benchmark.label_file in run.rows
    ]
