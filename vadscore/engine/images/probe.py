"""The `probe` method: closed questions, answered in one pass, and the distance from normal images' answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from vadscore.engine.images.extraction import ModelInput
from vadscore.engine.images.method import BANKS_DIRECTORY, SCENARIOS, Method, NormalModel, Prediction
from vadscore.engine.images.neighbours import FloatArray, find_nearest
from vadscore.engine.scorer import Scorer
from vadscore.errors import UsageError, require_choice
from vadscore.store.questions import Question, build_questions
from vadscore.store.stored_keys import decode_fields

MAX_BANK_ANSWERS = 2048
SHRINKAGE = 0.3
"""The shrinkage of the answers' correlation matrix towards the identity. Fifty images cannot estimate it fully."""
MIN_STD = 0.01
"""The floor on a log-likelihood's standard deviation among normal images, so that rounding is not a change."""
REASON_COUNT = 3


@dataclass(frozen=True)
class Probe(Method):
    """The method that asks a bank of closed questions about each image.

    Args:
        scenario: A shipped scenario, whose bank is used. Default: `general`.
        questions: A TOML file or a list of questions, instead of `scenario`.

    Raises:
        UsageError: Both arguments are given, `scenario` is unknown, or there are more than 2,048 answers.
    """

    name = "probe"
    stored_data = "the questions and the normal images' answers"
    scenario: str | None = None
    questions: str | Path | Sequence[Question] = ()

    def __post_init__(self) -> None:
        if self.scenario is not None:
            require_choice("scenario", self.scenario, SCENARIOS)
            if self.questions:
                raise UsageError("choose a scenario or questions, not both")
        if (answer_count := sum(len(question.answers) for question in self.required_questions)) > MAX_BANK_ANSWERS:
            raise UsageError(f"the questions have {answer_count:,} answers in all; the limit is {MAX_BANK_ANSWERS:,}")

    @cached_property
    def required_questions(self) -> tuple[Question, ...]:
        return build_questions(question_source=self.questions or BANKS_DIRECTORY / f"{self.scenario or 'general'}.toml")

    @property
    def prompt_name(self) -> str:
        if isinstance(self.questions, str | Path):
            return str(self.questions)
        return f"{len(self.questions)} questions" if self.questions else self.scenario or "general"

    def with_scenario(self, scenario: str) -> Self:
        return self if self.scenario or self.questions else replace(self, scenario=scenario)

    def to_stored(self) -> dict[str, Any]:
        return {"questions": [question.to_dict() for question in self.required_questions]}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(questions=[Question(**decode_fields(Question, question)) for question in stored["questions"]])

    def extract_features(self, scorer: Scorer, images: Sequence[ModelInput]) -> list[FloatArray]:
        """Return the log-likelihoods of all answers, concatenated in question order."""
        return [
            np.concatenate(list(unit.loglik.values()))
            for unit in scorer.score_windows([image.window for image in images])
        ]

    def fit(self, scorer: Scorer, normal_features: Sequence[FloatArray]) -> NormalModel:
        loglik = np.stack(normal_features)
        return _ProbeModel(self.required_questions, loglik, compute_whitening(loglik))

    def load_model(self, directory: Path) -> NormalModel:
        arrays = load_file(directory / "normal.safetensors")
        answer_count = sum(len(question.answers) for question in self.required_questions)
        if arrays["loglik"].shape[1:] != (answer_count,) or arrays["whitening"].shape != (answer_count, answer_count):
            raise ValueError("the shapes in normal.safetensors do not fit the questions")
        return _ProbeModel(self.required_questions, arrays["loglik"], arrays["whitening"])


def compute_whitening(loglik: FloatArray) -> FloatArray:
    """Return a matrix [answers, answers] that whitens the residuals of normal images from their neighbours.

    Residuals are taken from the neighbours, not from the mean: normal scenes can form several clusters, and the
    variance between clusters would otherwise hide the variance within them.
    """
    points = loglik.astype(np.float64)
    rows = find_nearest(points, points, np.arange(len(points)))[1]
    residuals = points - points[rows].mean(1)  # [images, answers]
    std = np.maximum(np.sqrt(np.square(residuals).mean(0)), MIN_STD)
    correlation = (residuals / std).T @ (residuals / std) / len(points)
    eigenvalues, eigenvectors = np.linalg.eigh((1 - SHRINKAGE) * correlation + SHRINKAGE * np.eye(len(std)))
    # The symmetric root keeps each whitened coordinate closest to its own answer, which the reasons rely on.
    return ((eigenvectors / np.sqrt(eigenvalues * len(std))) @ eigenvectors.T / std[:, None]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _ProbeModel(NormalModel):
    questions: tuple[Question, ...]
    loglik: FloatArray  # [normal images, answers]
    whitening: FloatArray

    def predict(self, features: Sequence[FloatArray]) -> list[Prediction]:
        loglik = np.stack(features)
        points = loglik.astype(np.float64) @ self.whitening
        distances, rows = find_nearest(points, self._whitened_points)
        contributions = np.square(points - self._whitened_points[rows].mean(1))  # [images, answers]
        probabilities = self._compute_probabilities(loglik)
        neighbour_probabilities = self._compute_probabilities(self.loglik[rows]).mean(1)
        return list(
            map(
                self._build_prediction,
                distances.mean(1).tolist(),
                rows[:, 0].tolist(),
                contributions,
                probabilities,
                neighbour_probabilities,
            )
        )

    def save(self, directory: Path) -> None:
        save_file({"loglik": self.loglik, "whitening": self.whitening}, directory / "normal.safetensors")

    @cached_property
    def _whitened_points(self) -> FloatArray:
        return self.loglik.astype(np.float64) @ self.whitening

    @cached_property
    def _answer_slices(self) -> list[slice]:
        """Each question's slice of the concatenated answers."""
        return [
            slice(*bounds)
            for bounds in pairwise(np.cumsum([0, *(len(question.answers) for question in self.questions)]))
        ]

    def _compute_probabilities(self, loglik: FloatArray) -> FloatArray:
        blocks = (loglik[..., answer_slice] for answer_slice in self._answer_slices)
        return np.concatenate([np.exp(block - np.logaddexp.reduce(block, -1, keepdims=True)) for block in blocks], -1)

    def _build_prediction(
        self,
        score: float,
        nearest_index: int,
        contributions: FloatArray,
        probabilities: FloatArray,
        neighbour_probabilities: FloatArray,
    ) -> Prediction:
        """Report the questions that contribute most to the distance, each with the answer that gained most."""
        by_question = np.add.reduceat(contributions, [answer_slice.start for answer_slice in self._answer_slices])
        reasons = []
        sentences = []
        for index in np.argsort(-by_question)[:REASON_COUNT]:
            question = self.questions[index]
            current = probabilities[self._answer_slices[index]]
            typical = neighbour_probabilities[self._answer_slices[index]]
            answer = int(np.argmax(current - typical))
            reasons.append(
                f"{question.name}: {question.answers[answer]} ({current[answer]:.0%}, usually {typical[answer]:.0%})"
            )
            sentences.append(
                f"Asked about “{question.name}”, the model answers “{question.answers[answer]}” with "
                f"{current[answer]:.0%}; for similar normal images that is {typical[answer]:.0%}."
            )
        return Prediction(score, "; ".join(reasons), nearest_index, tuple(sentences))
