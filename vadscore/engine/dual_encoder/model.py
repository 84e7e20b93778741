"""A dual encoder as a `Model` and an `EmbeddingModel`."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.agreement import Discrepancy
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.dual_encoder.crop_query import build_question_classifier
from vadscore.engine.dual_encoder.image_tower import ImageTower
from vadscore.engine.dual_encoder.probe import compare_embeddings, load_probe
from vadscore.engine.dual_encoder.sentences import TextTower
from vadscore.engine.video.source import Pixels
from vadscore.engine.video.windows import FixedPrompt, Interpolation, Sampling, Window
from vadscore.errors import VadscoreError
from vadscore.models.siglip import Siglip
from vadscore.scores.embeddings import EmbeddingClassifier, quantize_embeddings
from vadscore.store.metadata import MIDDLE_FRAME
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit

_REFERENCE_RUNTIME = "onnx", "fp32", "cpu"
_MIN_BATCH_WORK = 100_000_000
"""Parameters times units. A smaller batch takes less time than scheduling it does."""
_MAX_SMALL_MODEL_BATCH = 64


class DualEncoder:
    reference = "its float32 graph"

    def __init__(self, runtime_config: RuntimeConfig, questions: tuple[Question, ...]) -> None:
        self.runtime_config = runtime_config
        self.questions = questions
        self.siglip = Siglip(runtime_config.checkpoint.directory)
        size = (self.siglip.vision.image_size,) * 2
        self._prompt = FixedPrompt(Sampling((0,), (size,), self.siglip.resample))
        self._towers: list[ImageTower] = []  # Empty until loaded. The copies with other questions share it.

    def with_questions(self, questions: tuple[Question, ...]) -> Self:
        other = copy(self)
        other.questions = questions
        vars(other).pop("classifiers", None)
        return other

    def get_metadata_fields(self) -> dict[str, Any]:
        return {"sampling": MIDDLE_FRAME}

    def build_prompt(self, size: tuple[int, int], fps: float) -> FixedPrompt:
        return self._prompt

    def build_image_prompt(self, size: tuple[int, int]) -> FixedPrompt:
        return self._prompt

    def get_batch_size(self, prompt: FixedPrompt) -> int:
        small_model_size = min(
            _MAX_SMALL_MODEL_BATCH, _MIN_BATCH_WORK // self.runtime_config.checkpoint.parameter_count
        )
        return max(self.backend.batch_size, small_model_size)

    def get_min_batch_size(self) -> int:
        return 1

    def get_classifier(self, question: Question) -> EmbeddingClassifier:
        return self.classifiers[question]

    def load(self) -> None:
        _ = self.classifiers, self.backend

    def submit_windows(self, windows: Sequence[Window[FixedPrompt]], batch_size: int) -> Callable[[], list[ScoredUnit]]:
        get_embeddings = self.submit_frames([pixels for window in windows for pixels in window.load_pixels()])
        return lambda: self._build_units(windows, self._select_tiles(windows, get_embeddings()), interpolated=False)

    def submit_frames(self, frames: Sequence[Pixels]) -> Callable[[], NDArray[np.int16]]:
        """Start embedding frames at the tower's size. The returned function waits for [frames, width]."""
        get_outputs = self.backend.submit(frames)

        def get_embeddings() -> NDArray[np.int16]:
            embeddings = get_outputs()
            if not np.isfinite(embeddings).all():
                raise VadscoreError(
                    f"{self.runtime_config} gave a score that is not finite; choose a higher --precision"
                )
            return quantize_embeddings(embeddings)

        return get_embeddings

    def embed_frames(self, frames: Sequence[Pixels]) -> NDArray[np.int16]:
        return self.submit_frames(frames)()

    def embed_sentences(self, sentences: Sequence[str]) -> NDArray[np.int16]:
        return TextTower(self.runtime_config.checkpoint, self.siglip).embed_sentences(sentences)

    def interpolate_units(self, interpolations: Sequence[Interpolation]) -> list[ScoredUnit]:
        """Interpolate the embeddings, and answer from them with each unit's own motion, as a later search will."""
        windows, befores, afters, fractions = zip(*interpolations, strict=True)
        weights = np.array(fractions)[:, None]
        embeddings = np.array([unit.embedding for unit in befores]) * (1 - weights)
        embeddings += np.array([unit.embedding for unit in afters]) * weights
        return self._build_units(windows, quantize_embeddings(embeddings), interpolated=True)

    @property
    def backend(self) -> ImageTower:
        if not self._towers:
            self._towers.append(ImageTower(self.runtime_config, self.siglip))
        return self._towers[0]

    @cached_property
    def classifiers(self) -> dict[Question, EmbeddingClassifier]:
        text_tower = TextTower(self.runtime_config.checkpoint, self.siglip)
        return {
            question: build_question_classifier(question, text_tower, self.siglip.logit_scale)
            for question in self.questions
        }

    @property
    def needs_check(self) -> bool:
        """The reference itself needs no check, unless it comes from an exported directory."""
        config = self.runtime_config
        is_reference = (config.backend, config.precision, config.device) == _REFERENCE_RUNTIME
        return bool(config.checkpoint.exported_precision) or not is_reference

    def compare_with_reference(self, batch_size: int | None) -> list[Discrepancy]:
        # The reference runs first, so that its weights are released before the backend's load.
        images, expected = load_probe(self.runtime_config, self.siglip)
        return compare_embeddings(self.backend, images, expected, self.runtime_config.precision, batch_size)

    def _select_tiles(self, windows: Sequence[Window[Any]], embeddings: NDArray[np.int16]) -> NDArray[np.int16]:
        """For each window, the embedding of the tile that is least normal by the first question."""
        if len(embeddings) == len(windows):
            return embeddings
        classifier = next(iter(self.classifiers.values()))
        normal_logliks = classifier.compute_loglik(embeddings, np.zeros(len(embeddings), np.float32))[:, 0]
        bounds = pairwise(accumulate((len(window.groups) for window in windows), initial=0))
        return embeddings[[start + normal_logliks[start:end].argmin() for start, end in bounds]]

    def _build_units(
        self, windows: Sequence[Window[Any]], embeddings: NDArray[np.int16], interpolated: bool
    ) -> list[ScoredUnit]:
        motion = np.array([window.motion for window in windows], np.float32)
        logliks = [classifier.compute_loglik(embeddings, motion) for classifier in self.classifiers.values()]
        return [
            ScoredUnit(
                **vars(window.span),
                loglik=dict(zip(self.classifiers, unit_logliks, strict=True)),
                motion=window.motion,
                embedding=embedding,
                interpolated=interpolated,
            )
            for window, embedding, *unit_logliks in zip(windows, embeddings, *logliks, strict=True)
        ]
