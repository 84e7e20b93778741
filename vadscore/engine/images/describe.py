"""VID-AD's detector: the model describes each image, and a fine-tuned BERT measures the distance to normal texts."""

import json
import logging
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from vadscore.engine.images.extraction import ModelInput
from vadscore.engine.images.method import SCENARIOS, Method, NormalModel, Prediction
from vadscore.engine.images.neighbours import FloatArray, find_nearest
from vadscore.engine.scorer import Scorer
from vadscore.errors import UsageError, VadscoreError, require_choice
from vadscore.models.cache import read_entry, write_entry
from vadscore.store.files import compute_key
from vadscore.store.stored_keys import StoredKey, decode_fields, encode_fields
from vadscore.store.toml_files import MAX_TEXT_LENGTH

if TYPE_CHECKING:
    from vadscore.engine.images.text_encoder import TextEncoder

PROMPTS = tomllib.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))
MAX_REWRITE_ATTEMPTS = 3
REWRITE_BATCH_SIZE = 16
_BYTES_PER_TOKEN = 2.5
"""Less than in English, so that a rewrite may be slightly longer than its text."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Describe(Method):
    """VID-AD's method.

    Args:
        scenario: A shipped scenario, whose prompt is used. Default: `general`.
        prompt: A custom prompt, instead of `scenario`.
        encoder: The ID or directory of the text encoder.
        max_tokens: The maximum length of a description.
        epochs: The number of fine-tuning epochs.
        seed: The seed of the rewrites and of dropout.

    Raises:
        UsageError: An argument is out of range, or both `scenario` and `prompt` are given.
    """

    name = "describe"
    stored_data = "the prompt and the normal images' descriptions"
    scenario: Annotated[str | None, StoredKey("scenario")] = None
    prompt: Annotated[str | None, StoredKey("prompt")] = None
    encoder: Annotated[str | Path, StoredKey("encoder")] = "google-bert/bert-base-uncased"
    max_tokens: Annotated[int, StoredKey("max_tokens")] = 80
    epochs: Annotated[int, StoredKey("epochs")] = 20
    seed: Annotated[int, StoredKey("seed")] = 0

    def __post_init__(self) -> None:
        if self.scenario is not None:
            require_choice("scenario", self.scenario, SCENARIOS)
            if self.prompt is not None:
                raise UsageError("choose a scenario or a prompt, not both")
        if self.prompt is not None and not 0 < len(self.prompt.strip()) <= MAX_TEXT_LENGTH:
            raise UsageError(f"prompt must have between 1 and {MAX_TEXT_LENGTH} characters")
        for name, low, high in (("max_tokens", 1, 512), ("epochs", 0, 1000), ("seed", 0, 2**63 - 1)):
            if not low <= getattr(self, name) <= high:
                raise UsageError(f"{name} must be between {low} and {high}, got {getattr(self, name)}")

    @property
    def prompt_text(self) -> str:
        return self.prompt or PROMPTS["describe"][self.scenario or "general"]

    @property
    def prompt_name(self) -> str:
        return self.prompt or self.scenario or "general"

    def with_scenario(self, scenario: str) -> Self:
        return self if self.scenario or self.prompt else replace(self, scenario=scenario)

    def check_dependencies(self) -> None:
        from vadscore.engine.images.text_encoder import TextEncoder

        TextEncoder(self.encoder)

    def to_stored(self) -> dict[str, Any]:
        return encode_fields(replace(self, scenario=None, prompt=self.prompt_text, encoder=str(self.encoder)))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(**decode_fields(cls, stored))

    def extract_features(self, scorer: Scorer, images: Sequence[ModelInput]) -> list[str]:
        """Return the descriptions. They are cached by pixel digest, so cached images do not load the model."""
        generation_settings = (
            scorer.runtime_config.checkpoint.revision,
            scorer.runtime_config.precision,
            self.prompt_text,
            self.max_tokens,
        )
        keys = [compute_key(generation_settings, image.digest, image.window.prompt.sampling.sizes) for image in images]
        texts = {key: read_entry("descriptions", key) for key in keys}
        if uncached_windows := {
            key: image.window for key, image in zip(keys, images, strict=True) if texts[key] is None
        }:
            descriptions = scorer.generative.stock.generate_window_replies(
                [*uncached_windows.values()], self.prompt_text, self.max_tokens
            )
            texts |= {
                key: write_entry("descriptions", key, text)
                for key, text in zip(uncached_windows, descriptions, strict=True)
            }
        return [texts[key] for key in keys]

    def fit(self, scorer: Scorer, normal_features: Sequence[str]) -> NormalModel:
        return _DescribeModel(normal_features, self._train_encoder(scorer, normal_features, normal_features))

    def fit_and_hold_out(
        self, scorer: Scorer, normal_features: Sequence[str], min_held_out_count: int
    ) -> tuple[NormalModel, FloatArray]:
        """Hold out up to half of the texts from one fine-tuning, which is too slow to repeat. All are neighbours."""
        held_out_indices = np.linspace(
            0,
            len(normal_features) - 1,
            min(max(min_held_out_count, len(normal_features) // 5), len(normal_features) // 2),
        ).astype(np.intp)
        training_texts = [
            normal_features[index] for index in np.setdiff1d(np.arange(len(normal_features)), held_out_indices)
        ]
        normal_model = _DescribeModel(normal_features, self._train_encoder(scorer, training_texts, normal_features))
        return normal_model, find_nearest(
            normal_model.vectors[held_out_indices], normal_model.vectors, held_out_indices
        )[0].mean(1)

    def load_model(self, directory: Path) -> NormalModel:
        from vadscore.engine.images.text_encoder import TextEncoder

        texts = json.loads((directory / "normal.json").read_bytes())
        if not texts or not all(isinstance(text, str) for text in texts) or not (directory / "encoder").is_dir():
            raise ValueError("normal.json or the encoder directory is missing or invalid")
        return _DescribeModel(texts, TextEncoder(directory / "encoder"))

    def _train_encoder(self, scorer: Scorer, texts: Sequence[str], normal_texts: Sequence[str]) -> "TextEncoder":
        from vadscore.engine.images.text_encoder import TextEncoder, fork_random_state

        if len({_normalise_text(text) for text in normal_texts}) == 1:
            log.warning("Every training image was described as %r. Check that this says what matters", normal_texts[0])
        with fork_random_state(self.seed, scorer.runtime_config.device):
            encoder = TextEncoder(self.encoder, scorer.runtime_config.device)
            if self.epochs:
                rewrites = self._generate_rewrites(scorer, texts, normal_texts)
                encoder.train([texts[index] for index in rewrites], list(rewrites.values()), self.epochs)
        return encoder

    def _generate_rewrites(self, scorer: Scorer, texts: Sequence[str], normal_texts: Sequence[str]) -> dict[int, str]:
        """Return a contradicting rewrite for each text, by index. Empty rewrites and normal texts are rejected."""
        rewrites: dict[int, str] = {}
        rejected_texts = {"", *map(_normalise_text, normal_texts)}
        for _ in range(MAX_REWRITE_ATTEMPTS):
            pending_indices = [index for index in range(len(texts)) if index not in rewrites]
            for start in range(0, len(pending_indices), REWRITE_BATCH_SIZE):
                indices = pending_indices[start : start + REWRITE_BATCH_SIZE]
                prompts = [PROMPTS["rewrite"].format(text=texts[index]) for index in indices]
                # A rewrite is about as long as its text. A small model overruns, and BERT would learn the length.
                max_byte_count = max(len(texts[index].encode()) for index in indices)
                max_tokens = min(self.max_tokens, 4 + int(max_byte_count / _BYTES_PER_TOKEN))
                replies = scorer.generative.stock.generate_text_replies(
                    prompts, max_tokens, temperature=0.9, top_p=0.95, top_k=0
                )
                rewrites |= {
                    index: reply
                    for index, reply in zip(indices, replies, strict=True)
                    if _normalise_text(reply) not in rejected_texts
                }
        if not rewrites:
            raise VadscoreError("the model wrote no rewrite that differs from the normal texts; choose a larger one")
        if len(rewrites) < len(texts):
            log.warning("%d texts got no rewrite that differs, and are not trained on", len(texts) - len(rewrites))
        return dict(sorted(rewrites.items()))


class _DescribeModel(NormalModel):
    def __init__(self, normal_texts: Sequence[str], encoder: "TextEncoder") -> None:
        self._normal_texts = list(normal_texts)
        self._encoder = encoder
        # Equal texts are encoded once, and so are at a distance of exactly 0.
        self._encode_text = lru_cache(maxsize=len(normal_texts) + 4096)(encoder.encode_text)
        self.vectors = np.stack([self._encode_text(text) for text in normal_texts])  # [texts, width]

    def predict(self, features: Sequence[str]) -> list[Prediction]:
        distances, rows = find_nearest(np.stack([self._encode_text(text) for text in features]), self.vectors)
        return list(map(self._build_prediction, distances.mean(1).tolist(), rows[:, 0].tolist(), features))

    def _build_prediction(self, score: float, nearest_index: int, text: str) -> Prediction:
        nearest_text = self._normal_texts[nearest_index]
        reason = f"“{text}”; " + ("as a normal image" if text == nearest_text else f"nearest normal: “{nearest_text}”")
        comparison = (
            "A normal image has the same description."
            if text == nearest_text
            else f"The nearest normal one is “{nearest_text}”"
        )
        return Prediction(score, reason, nearest_index, (f"The model's description is “{text}”", comparison))

    def save(self, directory: Path) -> None:
        (directory / "normal.json").write_text(json.dumps(self._normal_texts, indent=2) + "\n")
        self._encoder.save(directory / "encoder")


def _normalise_text(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
