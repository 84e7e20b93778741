"""A generative model's first-run check: dissimilar synthetic windows, and stock transformers' results on them."""

import gc
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vadscore.engine.backends import agreement
from vadscore.engine.backends.agreement import Discrepancy, Float32Array
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative.backend import GraphBackend, Logliks
from vadscore.engine.generative.calibration import CALIBRATION_QUESTIONS
from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.generative.prompts import MAX_PIXELS, Prompt, PromptCache
from vadscore.engine.video import synthetic
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import Window, build_window
from vadscore.errors import VadscoreError
from vadscore.export.directory import PROBE_STEM, open_probe
from vadscore.models.precisions import PRECISIONS
from vadscore.store.questions import Question

_HALF_IMAGE_INDICES = ((1, 2), (2, 1), (0, 0), (1, 1), (3, 3))
"""The image index of each half of each unit. The second unit is the first in reverse."""
_COMPARED_TOKEN_COUNT = 32
_COMPARED_CHANNEL_COUNT = 64
_RANKING_TOLERANCE = 0.66
"""Twice a dual encoder's, because the reference is rounded too, and synthetic units differ less than real ones."""
_CONTENT_QUESTION = Question(
    "content",
    "What does the video show at first?",
    ("A car on fire", "A quiet street", "Colorful abstract shapes", "A dark pattern"),
)
"""Its answers separate the units far better than those about anomalies, so it reveals a misplaced output."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    prompt: Prompt
    images: Sequence[NDArray[np.uint8]]
    image_indices: Sequence[Sequence[int]]
    """For each unit, each frame's index in `images`."""
    logliks: Float32Array  # [units, answers of all questions]
    features: Float32Array | None  # [units, tokens, channels]; None in an export of format 1

    def build_window(self, unit: int) -> Window[Prompt]:
        return build_window([self.images[index] for index in self.image_indices[unit]], self.prompt)


def build_probe(runtime_config: RuntimeConfig) -> Probe:
    from vadscore.engine.generative.stock import StockBackend

    prompts = PromptCache(runtime_config.checkpoint)
    offsets: tuple[int, ...] = SAMPLINGS["grid"]
    if runtime_config.device == "cpu":  # On a CPU a frame costs seconds, and no kernel depends on the frame count.
        group_size = runtime_config.checkpoint.family.group
        offsets = offsets[:group_size] + offsets[-group_size:]
    layout = FrameLayout((synthetic.HEIGHT, synthetic.WIDTH), float(synthetic.FPS), offsets)
    prompt = prompts.get_prompt(layout, (*CALIBRATION_QUESTIONS, _CONTENT_QUESTION))
    images = [np.asarray(prompt.sampling.resize_frame(image)) for image in synthetic.render_diverse_images(layout.size)]
    image_indices = np.repeat(_HALF_IMAGE_INDICES, len(offsets) // 2, axis=1).tolist()
    probe = Probe(_keep_final_resize(prompt), images, image_indices, np.empty(0, np.float32), None)
    stock = StockBackend(runtime_config)
    results = [stock.score_and_embed(probe.build_window(unit)) for unit in range(len(image_indices))]
    del stock
    gc.collect()  # The stock model must be freed before the backend loads, because only one may fit on a GPU.
    logliks = _stack_logliks([unit_logliks for unit_logliks, _ in results])
    if not np.isfinite(logliks).all():
        raise VadscoreError(
            f"{runtime_config.checkpoint.name} overflows in {runtime_config.precision}; choose a higher --precision"
        )
    features = [embeddings[_sample_token_indices(prompt), :_COMPARED_CHANNEL_COUNT] for _, embeddings in results]
    return replace(probe, logliks=logliks, features=np.array(features))


def compare_with_probe(backend: GraphBackend, probe: Probe, batch_size: int | None) -> list[Discrepancy]:
    prompt = probe.prompt
    precision = PRECISIONS[backend.runtime_config.precision]
    slots = np.array(prompt.tree.slots)[_sample_token_indices(prompt)]

    def read_features(window: Window[Prompt]) -> Float32Array:
        tokens = [backend.visual_tokens[group][:, :_COMPARED_CHANNEL_COUNT] for group in window.groups]
        return np.concatenate(backend.runtime.download(tokens))[slots]

    def run_batch(batch: Sequence[int]) -> tuple[Float32Array, Float32Array]:
        windows = [probe.build_window(unit) for unit in batch]  # New windows, so that the tower runs too.
        return _stack_logliks(backend.score_windows(windows)), np.array(list(map(read_features, windows)))

    batch_size = batch_size or backend.get_batch_size(prompt)
    units, (logliks, features) = agreement.run_trial(backend.runtime, len(probe.image_indices), batch_size, run_batch)
    questions = [question for question in prompt.questions if question != _CONTENT_QUESTION]
    answer_count = sum(len(question.answers) for question in questions)
    actual = logliks[:, :answer_count]
    expected = probe.logliks[:, :answer_count]
    discrepancies = [_find_worst_answer(actual, expected[units], questions, precision.tolerance)]
    if probe.features is None:
        log.warning("This export's probe is a single unit, which reveals few faults. Export again for the full check.")
        return discrepancies
    discrepancies += [
        agreement.compare_features(features, units, probe.features, precision.feature_tolerance, "visual tokens are"),
        agreement.compare_identities(logliks, units, probe.logliks),
    ]
    if backend.runtime_config.checkpoint.is_trained:
        discrepancies.append(agreement.compare_differences(actual, units, expected, _RANKING_TOLERANCE))
    return discrepancies


def write_probe(directory: Path, runtime_config: RuntimeConfig) -> None:
    """Store the probe, so that an exported directory can be checked without the checkpoint."""
    probe = build_probe(runtime_config)
    Image.fromarray(np.concatenate(probe.images)).save(directory / f"{PROBE_STEM}.png")
    layout = probe.prompt.layout
    stored = {
        "view": {"size": layout.size, "fps": layout.fps, "offsets": layout.offsets},
        "max_pixels": MAX_PIXELS,
        "questions": [question.to_dict() for question in probe.prompt.questions],
        "units": probe.image_indices,
        "loglik": probe.logliks.tolist(),
        "features": np.array(probe.features).tolist(),
    }
    (directory / f"{PROBE_STEM}.json").write_text(json.dumps(stored) + "\n")


def read_probe(runtime_config: RuntimeConfig) -> Probe:
    with open_probe(runtime_config.checkpoint.directory) as (stored, pixels):
        layout = FrameLayout(tuple(stored["view"]["size"]), stored["view"]["fps"], tuple(stored["view"]["offsets"]))
        if format_1_answers := stored.get("answers"):
            stored["questions"] = [entry["question"] for entry in format_1_answers]
            stored["units"] = [range(len(layout.offsets))]
            stored["loglik"] = [np.concatenate([entry["loglik"] for entry in format_1_answers])]
        questions = tuple(Question(**fields) for fields in stored["questions"])
        prompts = PromptCache(runtime_config.checkpoint, stored["max_pixels"])
        prompt = _keep_final_resize(prompts.get_prompt(layout, questions))
        logliks = np.array(stored["loglik"], np.float32).reshape(len(stored["units"]), len(prompt.tree.answer_starts))
        features = None if format_1_answers else np.array(stored["features"], np.float32)
        return Probe(prompt, np.split(pixels, np.max(stored["units"]) + 1), stored["units"], logliks, features)


def has_format_1_graphs(directory: Path) -> bool:
    """Decide by the probe, because `export --tensorrt` copies the graphs and the probe under a new manifest."""
    with open_probe(directory) as (stored, _):
        return "answers" in stored


def _keep_final_resize(prompt: Prompt) -> Prompt:
    """Return `prompt` for images that already have the tower's size."""
    return replace(prompt, sampling=replace(prompt.sampling, sizes=prompt.sampling.sizes[-1:]))


def _sample_token_indices(prompt: Prompt) -> NDArray[np.intp]:
    token_indices = np.flatnonzero(np.array(prompt.tree.slots) >= 0)
    return token_indices[np.linspace(0, len(token_indices) - 1, _COMPARED_TOKEN_COUNT).astype(np.intp)]


def _stack_logliks(units: Sequence[Logliks]) -> Float32Array:
    return np.array([np.concatenate(list(unit.values())) for unit in units])


def _find_worst_answer(
    actual: Float32Array, expected: Float32Array, questions: Sequence[Question], tolerance: float
) -> Discrepancy:
    errors = np.nan_to_num(np.abs(actual - expected), nan=np.inf)
    index = np.unravel_index(errors.argmax(), errors.shape)
    answer = [f"{answer!r} to {question.name!r}" for question in questions for answer in question.answers][index[1]]
    values = f"{actual[index]:.5f} here and {expected[index]:.5f} in stock transformers"
    return Discrepancy(float(errors[index]), tolerance, f"The answer {answer} has log-likelihood {values}")
