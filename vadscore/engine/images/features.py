"""The `features` method, a baseline: nearest neighbours on the vision tower's mean token."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from vadscore.engine.generative.backend import GraphBackend
from vadscore.engine.images.extraction import ModelInput
from vadscore.engine.images.method import Method, NormalModel, Prediction
from vadscore.engine.images.neighbours import FloatArray, find_nearest
from vadscore.engine.scorer import Scorer
from vadscore.errors import UsageError


@dataclass(frozen=True)
class Features(Method):
    """Represents an image by the normalised mean of its visual tokens. It gives no reason."""

    name = "features"
    required_graph = "vision"
    stored_data = "the normal images' feature vectors"

    def extract_features(self, scorer: Scorer, images: Sequence[ModelInput]) -> list[FloatArray]:
        if not isinstance(scorer.backend, GraphBackend):
            raise UsageError("the transformers backend does not give the tower's features; choose another")
        encoded_images = scorer.backend.encode_groups([image.window.load_pixels() for image in images])
        means = [
            (tokens if isinstance(tokens, np.ndarray) else tokens.float().cpu().numpy()).mean(0)
            for tokens in encoded_images
        ]
        return [mean / np.linalg.norm(mean) for mean in means]

    def fit(self, scorer: Scorer, normal_features: Sequence[FloatArray]) -> NormalModel:
        return _FeaturesModel(np.stack(normal_features))

    def load_model(self, directory: Path) -> NormalModel:
        return _FeaturesModel(load_file(directory / "normal.safetensors")["vectors"])


@dataclass(frozen=True, eq=False)
class _FeaturesModel(NormalModel):
    normal_vectors: FloatArray  # [images, width]

    def predict(self, features: Sequence[FloatArray]) -> list[Prediction]:
        distances, rows = find_nearest(np.stack(features), self.normal_vectors)
        return [
            Prediction(score, "", row)
            for score, row in zip(distances.mean(1).tolist(), rows[:, 0].tolist(), strict=True)
        ]

    def save(self, directory: Path) -> None:
        save_file({"vectors": self.normal_vectors}, directory / "normal.safetensors")
