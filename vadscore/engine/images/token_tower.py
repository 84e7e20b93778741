"""The graph that computes patch tokens, and its first-run check."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from vadscore.engine.backends import agreement
from vadscore.engine.backends.agreement import Discrepancy, Float32Array
from vadscore.engine.backends.exported import load_exported_runtime
from vadscore.engine.backends.runtime import Graph, Runtime, RuntimeConfig
from vadscore.engine.dual_encoder.image_tower import draw_calibration_images
from vadscore.engine.images.tokens import PatchTokens, normalise_vectors
from vadscore.engine.scoring.check import run_first_run_check
from vadscore.engine.video.source import Pixels
from vadscore.errors import VadscoreError
from vadscore.export.siglip_tokens import get_tokens_directory
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip

TOKENS_GRAPH = Graph("tokens", "images")
_DIFFERENCE_TOLERANCE = 0.33
"""Noise of this fraction of the differences between images leaves a correlation of 0.95."""


class TokenTower:
    """The first two thirds of the dual encoder's image tower. The graph is loaded on first use."""

    reference = "its patch tokens in float32 on the CPU"

    def __init__(self, runtime_config: RuntimeConfig) -> None:
        self.runtime_config = runtime_config
        self._model = Siglip(runtime_config.checkpoint.directory)

    @property
    def needs_check(self) -> bool:
        return (self.runtime_config.precision, self.runtime_config.device) != ("fp32", "cpu")

    def check_once(self, batch_size: int) -> None:
        """Run the first-run check, unless the cache has a verdict for this model, precision and device."""
        advice = "Fit the detector with --precision fp32 or --device cpu"
        run_first_run_check(self, batch_size, graph_name=TOKENS_GRAPH.name, advice=advice)

    def encode(self, images: Sequence[Pixels]) -> list[PatchTokens]:
        """Return the tokens of `images`, which have the tower's input size."""
        tokens = self._run_graph(images)
        if not np.isfinite(tokens).all():
            raise VadscoreError(f"{self.runtime_config} gave tokens that are not finite; choose a higher --precision")
        return [PatchTokens.from_layers(early, late) for early, late in tokens]

    def compare_with_reference(self, batch_size: int | None) -> list[Discrepancy]:
        """Compare each layer's tokens, and each image's mean tokens, with the float32 graph's on synthetic images."""
        # Mirrored, so that the images differ from those on which int8 was calibrated.
        images = np.ascontiguousarray(draw_calibration_images(self._model)[:, :, ::-1])
        # The reference runs first, so that it is freed before this graph loads.
        expected = TokenTower(replace(self.runtime_config, precision="fp32", device="cpu"))._run_graph(list(images))
        indices, (actual,) = agreement.run_trial(
            self._runtime, len(images), batch_size or len(images), lambda batch: [self._run_graph(list(images[batch]))]
        )
        with np.errstate(invalid="ignore"):  # A result that is not finite fails every comparison.
            actual, expected = (normalise_vectors(tokens) for tokens in (actual, expected))
        actual_means, expected_means = (tokens.mean(2).reshape(len(tokens), -1) for tokens in (actual, expected))
        tolerance = PRECISIONS[self.runtime_config.precision].feature_tolerance
        return [
            agreement.compare_features(actual[:, 0], indices, expected[:, 0], tolerance, "early patch tokens are"),
            agreement.compare_features(actual[:, 1], indices, expected[:, 1], tolerance, "late patch tokens are"),
            agreement.compare_identities(actual_means, indices, expected_means),
            agreement.compare_differences(actual_means, indices, expected_means, _DIFFERENCE_TOLERANCE),
        ]

    def _run_graph(self, images: Sequence[Pixels]) -> Float32Array:
        """Return the early and the late layer's tokens: [images, 2, patches, width]."""
        return self._runtime.submit(TOKENS_GRAPH, [[image] for image in images], max_batch_size=len(images))()

    @cached_property
    def _runtime(self) -> Runtime:
        config = self.runtime_config
        directory = get_tokens_directory(
            config.checkpoint, config.precision, lambda: draw_calibration_images(self._model)
        )
        return load_exported_runtime(config, directory, [TOKENS_GRAPH], item_threads=True)
