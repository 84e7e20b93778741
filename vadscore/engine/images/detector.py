"""The image detector: fitting on normal images, scoring, saving and exporting."""

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from vadscore.engine.images.extraction import ExtractedImage, FeatureExtractor, ModelInput
from vadscore.engine.images.metadata import ImageDetectorMetadata
from vadscore.engine.images.method import (
    Method,
    NormalModel,
    Prediction,
    require_training_count,
    select_distinct_images,
)
from vadscore.engine.images.neighbours import compute_min_held_out_count, compute_threshold
from vadscore.engine.images.registry import choose_method, create_extractor
from vadscore.engine.images.results import ScoredImage
from vadscore.engine.images.storage import StoredDetector, read_detector, write_detector
from vadscore.engine.images.thumbnails import THUMBNAILS_FILE, Thumbnail, create_thumbnails
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.inputs import find_files
from vadscore.engine.scoring.model import TextModel
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.video.image_files import IMAGE_SUFFIXES, detect_bit_depth
from vadscore.errors import ConflictError
from vadscore.messages import format_count

Inputs = str | Path | Iterable[str | Path]

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ImageDetector:
    """A detector of anomalous images. Create one with `fit` or `open`.

    >>> ImageDetector.fit("good/").save("detector")
    >>> for image in ImageDetector.open("detector").score("new/"):
    ...     print(image.path, image.verdict, image.reason)

    Attributes:
        metadata: The model, the size of the training set and the threshold.
        method: How features are extracted and compared.
        failures: One message for each training image that `fit` could not read.
        thumbnails: Small copies of normal images, by their index in the training set.
    """

    metadata: ImageDetectorMetadata
    method: Method
    normal_model: NormalModel = field(repr=False)
    settings: Settings = field(repr=False)
    failures: Sequence[str] = ()
    thumbnails: Mapping[int, Thumbnail] = field(default_factory=dict, repr=False)

    @classmethod
    def fit(
        cls, normal: Inputs, method: str | Method | None = None, false_alarms: float = 0.05, **options: Any
    ) -> Self:
        """Fit a detector on normal images.

        Args:
            normal: Image files and directories, with 10 to 20,000 different images in total.
            method: `parts`, `probe`, `describe`, `features`, or an instance such as `Probe("sticks")`. Default:
                `parts`, or `probe` if `options` need a generative model.
            false_alarms: The highest acceptable probability that a new normal image is flagged.
            **options: The model's options, as `Scorer` takes them.

        Returns:
            The fitted detector. Unreadable images are skipped, and listed in its `failures`.

        Raises:
            UsageError: An argument is invalid, or `method` does not support the model.
            InputError: There are too few or too many training images.
        """
        paths = find_images(normal)
        settings = Settings(**options)
        min_held_out_count = compute_min_held_out_count(false_alarms)
        location = paths[0].parent if paths else "no input"
        require_training_count(len(paths), location)
        method = choose_method(method, settings)
        extractor = create_extractor(method, settings)
        extractor.bit_depth = detect_bit_depth(paths)
        extractor.set_questions(method.required_questions)
        method.check_dependencies()

        extracted = extractor.extract_all(paths, method.extract_features)
        images = select_distinct_images(extracted, location)
        scorer = extractor.scorer
        features = [image.features for image in images]
        normal_model, held_out_scores = method.fit_and_hold_out(scorer, features, min_held_out_count)
        threshold, false_alarm_rate = compute_threshold(held_out_scores, false_alarms)
        if len(held_out_scores) < min_held_out_count:
            log.warning(
                f"{len(held_out_scores)} held-out images can promise {false_alarm_rate:.1%} false alarms at best; "
                f"{false_alarms * 100:g}% takes {min_held_out_count:,}. Add normal images"
            )

        checkpoint = scorer.runtime_config.checkpoint
        metadata = ImageDetectorMetadata(
            model=checkpoint.name,
            revision=checkpoint.revision,
            source=str(checkpoint.directory) if checkpoint.exported_precision else checkpoint.name,
            precision=scorer.runtime_config.precision,
            max_pixels=scorer.generative.max_pixels if isinstance(scorer.model, TextModel) else None,
            image_count=len(images),
            held_out_count=len(held_out_scores),
            threshold=threshold,
            false_alarm_rate=false_alarm_rate,
            bit_depth=extractor.bit_depth,
        )
        reference_indices = normal_model.list_reference_indices(len(images))
        thumbnails = create_thumbnails([image.path for image in images], reference_indices, metadata.bit_depth)
        failures = [image.error for image in extracted if image.error]
        detector = cls(metadata, method, normal_model, scorer.settings, failures, thumbnails)
        detector._extractor = extractor
        return detector

    @classmethod
    def open(cls, folder: str | Path, **options: Any) -> Self:
        """Open a saved or exported detector. Its model is loaded with the first image.

        Args:
            folder: The detector's directory.
            **options: `model`, if the model has moved, and `backend`, `device` and `batch_size`.

        Returns:
            The detector.

        Raises:
            NotFoundError: `folder` is not a detector.
            InputError: The detector is damaged, or has a newer format.
            ConflictError: `precision` or `max_pixels` differs from the fitted value.
        """
        metadata, method, normal_model, thumbnails = read_detector(Path(folder))
        fitted_options: dict[str, Any] = {"precision": metadata.precision, "max_pixels": metadata.max_pixels}
        for name, value in fitted_options.items():
            if options.get(name) not in (None, value):
                raise ConflictError(f"{folder} was fitted with {name} {value}; fit again for {options.get(name)}")
        fitted_options["min_mass"] = method.scoring_min_mass
        settings = Settings(**(options | fitted_options))
        return cls(metadata, method, normal_model, settings, (), thumbnails)

    def save(self, folder: str | Path) -> None:
        """Save the detector with its thumbnails of normal images, and log a warning that says so.

        Args:
            folder: A new or empty directory. It appears only when it is complete.

        Raises:
            ConflictError: `folder` is not empty.
        """
        self.export(folder, thumbnails=True)
        if self.thumbnails:
            count = format_count(len(self.thumbnails), "normal image")
            log.warning(
                f"The detector contains thumbnails and file names of {count} "
                f"in {THUMBNAILS_FILE}. `vadscore images export` writes a copy without them, for sharing"
            )

    def export(self, output_directory: str | Path, *, thumbnails: bool = False) -> None:
        """Write a copy for sharing, which gives the same scores and maps. It names the model and does not include it.

        Args:
            output_directory: A new or empty directory. It appears only when it is complete.
            thumbnails: Whether to include the thumbnails and file names of normal images.

        Raises:
            ConflictError: `output_directory` is not empty.
        """
        stored = StoredDetector(self.metadata, self.method, self.normal_model, self.thumbnails if thumbnails else {})
        write_detector(Path(output_directory), stored)

    def score(self, inputs: Inputs) -> Iterator[ScoredImage]:
        """Score images.

        Args:
            inputs: Image files and directories.

        Returns:
            One result per image, in order. An image that cannot be read has the verdict `unreadable`.

        Raises:
            NotFoundError: An input or the detector's model does not exist.
            ConflictError: The model's revision differs from the fitted one.
        """
        paths = find_images(inputs)
        return self._build_results(self._extractor.extract(paths, self._predict_batch))

    def _predict_batch(self, scorer: Scorer, images: Sequence[ModelInput]) -> list[Prediction]:
        return self.normal_model.predict(self.method.extract_features(scorer, images))

    def _build_results(self, images: Generator[ExtractedImage, None, None]) -> Iterator[ScoredImage]:
        with closing(images):
            for image in images:
                if image.error:
                    yield ScoredImage(image.path, None, "unreadable", image.error)
                    continue
                prediction: Prediction = image.features
                yield ScoredImage(
                    image.path,
                    prediction.score,
                    "normal" if prediction.score <= self.metadata.threshold else "anomalous",
                    prediction.reason,
                    prediction.sentences,
                    self.thumbnails.get(prediction.nearest_index),
                    image.size,
                    prediction.patch_scores,
                )

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        checkpoint = self.metadata.resolve_checkpoint(self.settings.model)
        extractor = create_extractor(self.method, replace(self.settings, model=checkpoint))
        extractor.bit_depth = self.metadata.bit_depth
        extractor.set_questions(self.method.required_questions)
        return extractor


def find_images(inputs: Inputs) -> list[Path]:
    return find_files(inputs, IMAGE_SUFFIXES)
