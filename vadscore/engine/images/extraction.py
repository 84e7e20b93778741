"""Reading image files and extracting their features, as a client of the scheduler."""

import hashlib
import logging
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.batch_map import NO_MODEL, map_batches
from vadscore.engine.video.image_files import FULL_BIT_DEPTH, RgbArray, read_image
from vadscore.engine.video.windows import Window, build_window
from vadscore.errors import InputError
from vadscore.store.questions import Question

LOG_INTERVAL_S = 15.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ModelInput:
    """A decoded image at the model's input size."""

    path: Path
    window: Window[Any]
    digest: str
    """The hash of the pixels before resizing."""
    size: tuple[int, int]
    """The height and width before resizing."""


@dataclass(frozen=True, eq=False)
class ExtractedImage:
    """An image's `features`, or the `error` that occurred when reading it."""

    path: Path
    digest: str = ""
    features: Any = None
    error: str | None = None
    size: tuple[int, int] = (0, 0)


ExtractFunction = Callable[[Scorer, Sequence[ModelInput]], Sequence[Any]]
Transform = Callable[[RgbArray], RgbArray]


def get_batch_size(scorer: Scorer) -> int:
    """Return the number of images per batch, without loading the model."""
    return scorer.settings.batch_size or (8 if scorer.runtime_config.device == "cpu" else 32)


class FeatureExtractor:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.bit_depth = FULL_BIT_DEPTH
        """The number of significant bits in a 16-bit file."""
        log.info("%s", scorer.runtime_config)

    def set_questions(self, questions: tuple[Question, ...]) -> None:
        """Use `questions` for later images, without reloading the model."""
        if questions and questions != self.scorer.questions:
            self.scorer = self.scorer.with_questions(questions)

    def extract(
        self, paths: Sequence[Path], extract_features: ExtractFunction, transform: Transform | None = None
    ) -> Generator[ExtractedImage, None, None]:
        """Yield one result per path, in order.

        Args:
            paths: The image files.
            extract_features: Runs on the scheduler's thread, for each batch of readable images.
            transform: Applied to each image's pixels before resizing.
        """
        scorer = self.scorer
        results = map_batches(
            scorer.scheduler,
            lambda batch: extract_features(scorer, batch),  # type: ignore[arg-type]  # Unreadable images bypass it.
            self._read_images(paths, transform),
            _get_batch_key,
            get_batch_size(scorer),
        )
        start_time = last_log_time = time.monotonic()
        with closing(results):
            for count, (image, features) in enumerate(results, 1):
                if (now := time.monotonic()) - last_log_time > LOG_INTERVAL_S and count < len(paths):
                    log.info("%d/%d images, %.2f a second", count, len(paths), count / (now - start_time))
                    last_log_time = now
                if isinstance(image, ModelInput):
                    yield ExtractedImage(image.path, image.digest, features, size=image.size)
                else:
                    yield image

    def extract_all(
        self, paths: Sequence[Path], extract_features: ExtractFunction, transform: Transform | None = None
    ) -> list[ExtractedImage]:
        """Return the results of `extract` as a list, and log each unreadable image."""
        images = list(self.extract(paths, extract_features, transform))
        for image in images:
            if image.error:
                log.warning("error: %s", image.error)
        return images

    def _read_images(self, paths: Sequence[Path], transform: Transform | None) -> Iterator[ModelInput | ExtractedImage]:
        for path in paths:
            try:
                rgb = read_image(path, bit_depth=self.bit_depth)
                yield self._prepare_input(path, transform(rgb) if transform else rgb)
            except InputError as error:
                yield ExtractedImage(path, error=str(error) if str(path) in str(error) else f"{path}: {error}")

    def _prepare_input(self, path: Path, rgb: RgbArray) -> ModelInput:
        size = rgb.shape[:2]
        window = build_window([rgb], self.scorer.model.build_image_prompt(size))
        window.load_pixels()  # Resize on this thread, so that the model's thread does not.
        return ModelInput(path, window, f"{hashlib.sha256(rgb.tobytes()).hexdigest()}-{len(rgb)}", size)


def _get_batch_key(image: ModelInput | ExtractedImage) -> Hashable:
    return image.window.prompt.key if isinstance(image, ModelInput) else NO_MODEL
