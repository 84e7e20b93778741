"""A generative model's prompts as token trees, built once for each frame layout and cached on disk.

Building one needs the processor, and so seconds of importing torch and transformers, which the cache saves later runs.
"""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from vadscore.engine.generative.chat import ChatFormatter, FrameLayout
from vadscore.engine.generative.token_tree import TokenisedQuestion, TokenTree, build_tree
from vadscore.engine.video.windows import Sampling
from vadscore.errors import InputError
from vadscore.models.cache import get_library_versions, get_or_compute
from vadscore.models.checkpoint import Checkpoint
from vadscore.store.questions import Question

MAX_PIXELS = 640 * 360
"""The default cap on a frame's area, for models whose tokens grow with it."""
PROMPTS_VERSION = 2
"""Incremented when the same questions would give another tree, which invalidates the cache."""


@dataclass(frozen=True, eq=False)
class Prompt:
    """Questions about the frames of one layout."""

    layout: FrameLayout
    questions: tuple[Question, ...]
    sampling: Sampling
    tree: TokenTree

    @property
    def key(self) -> Hashable:
        return self.tree.key, self.sampling.sizes[-1]


class PromptCache:
    """One checkpoint's prompts. All methods are thread-safe."""

    def __init__(self, checkpoint: Checkpoint, max_pixels: int = MAX_PIXELS, device: str = "cpu") -> None:
        self._checkpoint = checkpoint
        self._max_pixels = max_pixels
        self._device = device
        self._cache_key = (checkpoint.revision, get_library_versions("transformers", "tokenizers"), PROMPTS_VERSION)
        self._lock = threading.Lock()
        self.get_prompt = lru_cache(maxsize=64)(self._load_prompt)

    @cached_property
    def chat(self) -> ChatFormatter:
        return ChatFormatter(self._checkpoint.family)

    def render_prompts(self, questions: Sequence[Question], layout: FrameLayout) -> dict[str, str]:
        def render_all() -> dict[str, str]:
            return {question.name: self.chat.render_prompt(question.text, layout) for question in questions}

        with self._lock:
            return dict(get_or_compute("prompts", (self._cache_key, questions, bool(layout.offsets)), render_all))

    def get_max_pixels(self) -> int | None:
        """Return the cap on a frame's area, or None if this model's frames have a fixed size."""

        def has_variable_size() -> bool:
            return not self.chat.family.resizes or self.chat.family.size_step is not None

        with self._lock:
            return self._max_pixels if get_or_compute("prompts", self._cache_key, has_variable_size) else None

    def _load_prompt(self, layout: FrameLayout, questions: tuple[Question, ...]) -> Prompt:
        with self._lock:
            fields = get_or_compute(
                "prompts",
                (self._cache_key, self._max_pixels, layout, questions),
                lambda: self._build_prompt_fields(layout, questions),
            )
        sizes = tuple(map(tuple, fields["sizes"]))
        sampling = Sampling(layout.offsets, sizes, fields["resample"], fields["group"], self._device)
        return Prompt(layout, questions, sampling, TokenTree(**fields["tree"]))

    def _build_prompt_fields(self, layout: FrameLayout, questions: tuple[Question, ...]) -> dict[str, Any]:
        chat = self.chat
        family = chat.family
        frame_count = chat.count_frames(layout)
        try:
            sizes = family.sizes(layout.size, frame_count, self._max_pixels)
        except ValueError as error:
            raise InputError(f"the model cannot take frames of {layout.size[1]}×{layout.size[0]}: {error}") from error
        prompts, inputs = chat.tokenise_prompts(
            [chat.render_prompt(question.text, layout) for question in questions], layout, sizes[-1]
        )
        tokenised = [
            TokenisedQuestion(prompt, chat.tokenise_answers(question), question.logits == "bfloat16")
            for prompt, question in zip(prompts, questions, strict=True)
        ]
        tree = build_tree(tokenised, family.slots(np.array(prompts[0]), frame_count), family.positions(inputs))
        return {"sizes": sizes, "resample": family.resample, "group": family.group, "tree": asdict(tree)}
