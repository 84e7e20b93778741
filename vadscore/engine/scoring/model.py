"""The protocol between the scorer and a model, and the optional capabilities of a model."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.agreement import Discrepancy
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.video.windows import Interpolation, Prompt, Window
from vadscore.scores.embeddings import EmbeddingClassifier
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit


class Model(Protocol):
    """Weights are loaded only when a method needs them."""

    runtime_config: RuntimeConfig
    questions: tuple[Question, ...]
    reference: str
    """The name of the implementation that the first-run check compares with."""

    @property
    def backend(self) -> Any:
        """The object that holds the weights."""

    @property
    def needs_check(self) -> bool: ...

    def with_questions(self, questions: tuple[Question, ...]) -> Self:
        """A copy with other questions, which shares the loaded weights."""

    def get_metadata_fields(self) -> dict[str, Any]:
        """The model-specific fields of `DetectorMetadata`."""

    def build_prompt(self, size: tuple[int, int], fps: float) -> Prompt:
        """The prompt for a video of this (height, width) and frame rate."""

    def build_image_prompt(self, size: tuple[int, int]) -> Prompt:
        """The prompt for a still image of this (height, width)."""

    def get_batch_size(self, prompt: Any) -> int: ...

    def get_min_batch_size(self) -> int:
        """The minimum useful size of the next batch."""

    def load(self) -> None: ...

    def submit_windows(self, windows: Sequence[Window[Any]], batch_size: int) -> Callable[[], list[ScoredUnit]]:
        """Start scoring windows whose prompts have the same key. The returned function waits for their units."""

    def compare_with_reference(self, batch_size: int | None) -> list[Discrepancy]:
        """The differences from the reference on synthetic units, in batches of `batch_size` or the default size."""


@runtime_checkable
class EmbeddingModel(Protocol):
    """A model that embeds one frame per unit, with the same prompt for every video, and answers from the embedding."""

    def get_classifier(self, question: Question) -> EmbeddingClassifier: ...

    def embed_sentences(self, sentences: Sequence[str]) -> NDArray[np.int16]: ...

    def interpolate_units(self, interpolations: Sequence[Interpolation]) -> list[ScoredUnit]: ...


@runtime_checkable
class TextModel(Protocol):
    """A model that generates text."""

    def describe_window(self, window: Window[Any]) -> str: ...


def make_model(runtime_config: RuntimeConfig, settings: Settings) -> Model:
    questions = settings.resolve_questions(runtime_config.checkpoint)
    if runtime_config.checkpoint.is_dual_encoder:
        from vadscore.engine.dual_encoder.model import DualEncoder

        return DualEncoder(runtime_config, questions)
    from vadscore.engine.generative.model import GenerativeModel

    # The stored questions of a run have passed the mass check already.
    is_verified = settings.run_metadata and set(questions) <= set(settings.run_metadata.questions)
    min_mass = 0 if settings.min_mass is None and is_verified else settings.min_mass
    return GenerativeModel(runtime_config, questions, settings.sampling, settings.max_pixels, min_mass)
