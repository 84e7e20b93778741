"""One detector of a study: its labelled rows, its detector card, and the command that adds questions to its run."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vadscore.bench.labelled_rows import LabelledRows
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question, build_questions


@dataclass(frozen=True, eq=False)
class Detector:
    """A generative model's run, or scores without answer distributions, for which `metadata` is None."""

    name: str
    path: Path
    rows: Mapping[str, LabelledRows]
    """By label file, for the label files that cover any of its videos."""
    notes: tuple[str, ...] = ()
    metadata: DetectorMetadata | None = None
    complete_videos: Mapping[Question, frozenset[str]] = field(default_factory=dict)
    """For each selected question, the videos in which the model scored every unit."""
    inputs: tuple[str, ...] = ()
    """The run's video files or their directories. Empty if the videos cannot be scored again."""
    description: Mapping[str, str] = field(default_factory=dict)
    """The detector card's lines if `metadata` is None."""

    def build_score_command(self, question_set: str = "study", scales: Sequence[str] = ()) -> str | None:
        """Return the `vadscore score` command that asks `question_set` and `scales` of `inputs`, if there are any."""
        if not self.inputs:
            return None
        metadata = self.metadata
        stored = {question.name: question for question in metadata.questions} if metadata else {}
        requested = build_questions(scales, question_source=question_set)
        # A run refuses another kind of model, and a different question under a stored name.
        is_compatible = metadata and all(stored.get(question.name, question) == question for question in requested)
        output_directory = f"{self.path.resolve()}{'' if is_compatible else '-study'}"
        arguments = ["vadscore", "score", *self.inputs, "--out", output_directory]
        if metadata:
            arguments += ["--model", metadata.model, "--backend", metadata.backend, "--precision", metadata.precision]
            options = {"--sampling": metadata.sampling, "--fps": metadata.fps, "--max-pixels": metadata.max_pixels}
            for option, value in options.items():
                if value not in (None, "grid"):
                    arguments += [option, str(value)]
        for scale in scales:
            arguments += ["--scale", scale]
        return shlex.join([*arguments, "--questions", question_set])

    def describe(self) -> dict[str, Any]:
        """Return the detector card as `study.json` stores it: `name`, `lines`, and `prompts` by question."""
        lines = {"scores": str(self.path)}
        if not self.metadata:
            return {"name": self.name, "lines": lines | dict(self.description), "prompts": {}}
        descriptions = [self.metadata.describe(question.name) for question in self.complete_videos]
        for key in descriptions[0]:
            if key not in ("question", "prompt"):
                lines[key] = "; ".join(dict.fromkeys(description[key] for description in descriptions))
        lines["scale"] = ", ".join(dict.fromkeys(question.scale_name for question in self.complete_videos))
        lines["readout"] = "gen and prob"
        lines["smoothing"] = "none, unless an analysis gives σ"
        if self.metadata.parameter_count:
            lines["parameters"] = f"{self.metadata.parameter_count:,}"
        prompts = {description["question"]: description["prompt"] for description in descriptions}
        return {"name": self.name, "lines": lines, "prompts": prompts}


def disambiguate_names(detectors: Sequence[Detector]) -> list[Detector]:
    """Add the directory name, and if necessary the full path, to names that occur twice on one benchmark."""
    formatters: list[Callable[[Detector], str]] = [
        lambda detector: f"{detector.name} ({detector.path.resolve().name})",
        lambda detector: f"{detector.path}: {detector.name}",
    ]
    for format_name in formatters:
        name_counts = Counter((detector.name, label_file) for detector in detectors for label_file in detector.rows)
        detectors = [
            replace(detector, name=format_name(detector))
            if any(name_counts[detector.name, label_file] > 1 for label_file in detector.rows)
            else detector
            for detector in detectors
        ]
    return list(detectors)
