"""The interface of an image method: extract features, model those of normal images, and score against that model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from vadscore.engine.images.extraction import ExtractedImage, ModelInput
from vadscore.engine.images.neighbours import FloatArray
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import InputError, UsageError
from vadscore.models.checkpoint import Checkpoint
from vadscore.store.questions import Question

MIN_TRAINING_IMAGES = 10
MAX_TRAINING_IMAGES = 20_000
FOLD_COUNT = 10
BANKS_DIRECTORY = Path(__file__).with_name("banks")
SCENARIOS = tuple(sorted(file.stem for file in BANKS_DIRECTORY.glob("*.toml")))
"""Each scenario has a question bank and a description prompt."""


@dataclass(frozen=True, eq=False)
class Prediction:
    score: float
    """Higher is more anomalous."""
    reason: str
    nearest_index: int
    """The index of the nearest normal image in the training set."""
    sentences: tuple[str, ...] = ()
    """The reason as full sentences, for the contact sheet."""
    patch_scores: FloatArray | None = None
    """[rows, columns] over the whole image. The maximum is `score`."""


class NormalModel(ABC):
    """A model of the features of normal images."""

    @abstractmethod
    def predict(self, features: Sequence[Any]) -> list[Prediction]: ...

    def list_reference_indices(self, image_count: int) -> Sequence[int]:
        """Return the indices of the training images that can be a prediction's `nearest_index`."""
        return range(image_count)

    @abstractmethod
    def save(self, directory: Path) -> None: ...


@dataclass(frozen=True)
class Method(ABC):
    name: ClassVar[str]
    stored_data: ClassVar[str]
    """What a detector without thumbnails still reveals about its training set, for a message."""
    required_graph: ClassVar[str] = "language"
    """The graph that a model must declare for this method."""
    model_description: ClassVar[str] = "a generative model"
    """The models that `supports_model` accepts, for an error message."""
    scoring_min_mass: ClassVar[float | None] = 0
    """`min_mass` after fitting. Low answer mass on an anomalous image is then a result, not a faulty question."""
    target_held_out_count: ClassVar[int] = MAX_TRAINING_IMAGES
    """Cross-validation stops at this many held-out scores, unless the false-alarm rate needs more."""

    def apply_defaults(self, settings: Settings) -> Settings:
        """Return `settings` with this method's defaults."""
        # Setting `sampling` selects the default generative model, and has no effect on an image.
        return replace(settings, sampling=None if settings.model else "grid")

    @classmethod
    def supports_model(cls, checkpoint: Checkpoint) -> bool:
        return cls.required_graph in checkpoint.kind.graph_names

    def require_model(self, checkpoint: Checkpoint) -> None:
        if not self.supports_model(checkpoint):
            raise UsageError(
                f"{checkpoint.name} is a {checkpoint.kind.name}, "
                f"and the method {self.name} needs {self.model_description}"
            )

    @property
    def required_questions(self) -> tuple[Question, ...]:
        """The questions that the scorer must answer for this method."""
        return ()

    @property
    def prompt_name(self) -> str:
        """The name of the questions or prompt, for an evaluation's metadata."""
        return ""

    def with_scenario(self, scenario: str) -> Self:
        """Return this method with the questions or prompt of `scenario`, unless the user has set some."""
        return self

    def check_dependencies(self) -> None:  # noqa: B027
        """Raise before any image is read if something that `fit` needs is missing."""

    def to_stored(self) -> dict[str, Any]:
        """Return the `settings` object of `images.json`. Shipped texts are stored in full, as they may change."""
        return {}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls()

    @abstractmethod
    def extract_features(self, scorer: Scorer, images: Sequence[ModelInput]) -> Sequence[Any]:
        """Return the features of `images`, whose prompts have the same key."""

    @abstractmethod
    def fit(self, scorer: Scorer, normal_features: Sequence[Any]) -> NormalModel: ...

    @abstractmethod
    def load_model(self, directory: Path) -> NormalModel: ...

    def fit_and_hold_out(
        self, scorer: Scorer, normal_features: Sequence[Any], min_held_out_count: int
    ) -> tuple[NormalModel, FloatArray]:
        """Return a model of all `normal_features`, and at least `min_held_out_count` cross-validated scores."""
        scores = []
        for fold in range(FOLD_COUNT):
            training_features = [
                features for index, features in enumerate(normal_features) if index % FOLD_COUNT != fold
            ]
            predictions = self.fit(scorer, training_features).predict(normal_features[fold::FOLD_COUNT])
            scores += [prediction.score for prediction in predictions]
            if len(scores) >= max(min_held_out_count, self.target_held_out_count):
                break
        return self.fit(scorer, normal_features), np.array(scores)


def require_training_count(image_count: int, location: object, qualifier: str = "") -> None:
    count_text = f"there are {image_count:,}{qualifier}"
    if image_count < MIN_TRAINING_IMAGES:
        raise InputError(
            f"{location}: too few training images: {count_text}; "
            f"at least {MIN_TRAINING_IMAGES} are needed, and 50 are better"
        )
    if image_count > MAX_TRAINING_IMAGES:
        raise InputError(f"{location}: too many training images: {count_text}; the limit is {MAX_TRAINING_IMAGES:,}")


def select_distinct_images(extracted: Sequence[ExtractedImage], location: object) -> list[ExtractedImage]:
    """Return the readable images without duplicates, which would be their own neighbours and lower the threshold."""
    distinct_images = list({image.digest: image for image in extracted if not image.error}.values())
    require_training_count(len(distinct_images), location, " that can be read and differ")
    return distinct_images
