"""The question `learned`: the run's first question, with a bias on each kind and log-odds shifted by the embedding.

It has no stored rows. Readers and `watch` apply `learned.json` to the rows of the first question, so it also covers
footage that is scored later.
"""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import InputError
from vadscore.scores.correction import shift_log_odds
from vadscore.store.files import atomic_write, compute_key
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question

LEARNED_QUESTION = "learned"
LEARNED_FILE = "learned.json"
FORMAT_VERSION = 1
_CHUNK_ROWS = 128  # The float64 copy of this many embeddings fits in the CPU cache.


@dataclass(frozen=True, eq=False)
class LearnedCorrection:
    base_question: Question
    revision: str
    answer_biases: NDArray[np.float64]  # [answers], added to their logits
    weights: NDArray[np.float64]  # [width], integers, so that a product does not depend on its batch
    scale: float
    offset: float

    @cached_property
    def question(self) -> Question:
        key = compute_key(self.answer_biases.tolist(), self.weights.tolist(), self.scale, self.offset)[:8]
        text = f"{self.base_question.text} (with what marks taught, {key})"
        return replace(self.base_question, name=LEARNED_QUESTION, text=text)

    def compute_shifts(self, embeddings: NDArray[np.int16]) -> NDArray[np.float32]:
        """The value to add to the log-odds of each of `embeddings` [units, width]."""
        chunks = (embeddings[start : start + _CHUNK_ROWS] for start in range(0, len(embeddings), _CHUNK_ROWS))
        products = np.concatenate([chunk @ self.weights for chunk in chunks])
        return (products * self.scale + self.offset).astype(np.float32)

    def correct_loglik(self, base_loglik: NDArray[np.float32], shifts: NDArray[np.float32]) -> NDArray[np.float32]:
        """The log-likelihoods [units, answers] of `learned`, from those of the base question."""
        return shift_log_odds((base_loglik + self.answer_biases).astype(np.float32), shifts)

    def write_file(self, run_directory: Path) -> None:
        stored = {
            "format": FORMAT_VERSION,
            "question": self.base_question.name,
            "revision": self.revision,
            "kinds": self.answer_biases.tolist(),
            "scale": self.scale,
            "offset": self.offset,
            "weights": self.weights.astype(int).tolist(),
        }
        with atomic_write(run_directory / LEARNED_FILE) as file:
            file.write(json.dumps(stored).encode() + b"\n")


def read_learned(run_directory: Path, metadata: DetectorMetadata) -> LearnedCorrection | None:
    """The run's correction; None if it has none. Raises `InputError` if `learned.json` is unusable."""
    path = run_directory / LEARNED_FILE
    base_question = metadata.questions[0]
    if not path.exists() or any(question.name == LEARNED_QUESTION for question in metadata.questions):
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT_VERSION:
            raise InputError(f"{path} has format {stored['format']}, and this release reads {FORMAT_VERSION}; upgrade")
        if (stored["question"], stored["revision"]) != (base_question.name, metadata.revision):
            raise ValueError("the stored model or question differs from the run's")
        answer_biases = np.array(stored["kinds"], np.float64)
        weights = np.array(stored["weights"], np.float64)
        is_finite = np.isfinite([*answer_biases, *weights, stored["scale"], stored["offset"]]).all()
        if len(answer_biases) != len(base_question.answers) or not len(weights) or not is_finite:
            raise ValueError("`kinds` and `weights` must be lists of finite numbers")
        return LearnedCorrection(
            base_question, metadata.revision, answer_biases, weights, stored["scale"], stored["offset"]
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be used ({error}); delete it, or run `vadscore learn` again") from error
