"""The scorer's model protocol for a generative model."""

import gc
import logging
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.agreement import Discrepancy
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative.backend import Backend, GraphBackend, Logliks
from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.generative.loader import load_backend
from vadscore.engine.generative.probe import build_probe, compare_with_probe, has_format_1_graphs, read_probe
from vadscore.engine.generative.prompts import MAX_PIXELS, Prompt, PromptCache
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import Window
from vadscore.errors import UsageError, VadscoreError
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit

if TYPE_CHECKING:
    from vadscore.engine.generative.stock import StockBackend

DESCRIPTION_PROMPT = "Describe what happens in this video in one sentence."
MIN_MASS = 1e-4
MASS_CHECK_UNIT_COUNT = 3
"""The number of first units, of which one must reach `MIN_MASS` on each question's answers."""

log = logging.getLogger(__name__)


class GenerativeModel:
    reference = "stock transformers"
    _direct_questions: tuple[Question, ...]
    _explained_questions: tuple[Question, ...]
    _mass_verified: bool

    def __init__(
        self,
        runtime_config: RuntimeConfig,
        questions: tuple[Question, ...],
        sampling: str | None = None,
        max_pixels: int | None = None,
        min_mass: float | None = None,
    ) -> None:
        self.runtime_config = runtime_config
        self.sampling = sampling or "grid"
        self.max_pixels = max_pixels or MAX_PIXELS
        self.prompts = PromptCache(runtime_config.checkpoint, self.max_pixels, runtime_config.device)
        self._min_mass = MIN_MASS if min_mass is None else min_mass
        self._backends: dict[str, Backend] = {}  # By name. Shared with the copies from `with_questions`.
        self._set_questions(questions)

    def with_questions(self, questions: tuple[Question, ...]) -> Self:
        other = copy(self)
        other._set_questions(questions)
        return other

    def get_metadata_fields(self) -> dict[str, Any]:
        prompts = self.prompts.render_prompts(self.questions, FrameLayout((0, 0), offsets=SAMPLINGS[self.sampling]))
        fields = {"prompts": prompts, "sampling": self.sampling, "max_pixels": self.prompts.get_max_pixels()}
        checkpoint = self.runtime_config.checkpoint
        if checkpoint.exported_precision == "fp8" and has_format_1_graphs(checkpoint.directory):
            return fields | {"fp8_version": 1}  # Those graphs quantise text tokens too.
        return fields

    def build_prompt(self, size: tuple[int, int], fps: float) -> Prompt:
        return self.prompts.get_prompt(
            FrameLayout(size, fps, SAMPLINGS[self.sampling]), self._direct_questions or self._explained_questions
        )

    def build_image_prompt(self, size: tuple[int, int]) -> Prompt:
        return self.prompts.get_prompt(FrameLayout(size), self.questions)

    def get_batch_size(self, prompt: Prompt) -> int:
        return self.backend.get_batch_size(prompt)

    def get_min_batch_size(self) -> int:
        return 1 if self._mass_verified else MASS_CHECK_UNIT_COUNT

    def load(self) -> None:
        if self._explained_questions and self._direct_questions and self.runtime_config.backend != "transformers":
            log.warning("Only stock transformers writes explanations, so it answers the other questions too.")
        _ = self.backend

    def submit_windows(self, windows: Sequence[Window[Prompt]], batch_size: int) -> Callable[[], list[ScoredUnit]]:
        """Start to score `windows`, whose prompts have the same key. The returned function waits for their units."""
        starts = range(0, len(windows), batch_size) if self._direct_questions else ()
        pending_batches = [self.backend.submit_windows(windows[start : start + batch_size]) for start in starts]
        explanations = [
            {question: self.stock.explain_and_score(window, question) for question in self._explained_questions}
            for window in windows
        ]

        def wait_for_units() -> list[ScoredUnit]:
            logliks = [loglik for wait_for_batch in pending_batches for loglik in wait_for_batch()]
            units = list(map(self._build_unit, windows, logliks or [{}] * len(windows), explanations))
            if not self._mass_verified:
                self._require_mass(units, windows[0])
                self._mass_verified = True
            return units

        return wait_for_units

    def describe_window(self, window: Window[Prompt]) -> str:
        return self.stock.generate_sentence(window, DESCRIPTION_PROMPT)

    @property
    def backend(self) -> Backend:
        """The backend that scores. With explanations it is the stock model, because two copies may not fit."""
        return self._get_backend("transformers" if self._explained_questions else self.runtime_config.backend)

    @property
    def stock(self) -> "StockBackend":
        """The stock model, which writes text."""
        return cast("StockBackend", self._get_backend("transformers"))

    @property
    def needs_check(self) -> bool:
        return self.runtime_config.backend != "transformers" and not self._explained_questions

    def compare_with_reference(self, batch_size: int | None) -> list[Discrepancy]:
        load_probe = read_probe if self.runtime_config.checkpoint.exported_precision else build_probe
        probe = load_probe(self.runtime_config)  # First, so that the stock model is freed before the backend loads.
        return compare_with_probe(cast(GraphBackend, self.backend), probe, batch_size)

    def _build_unit(
        self, window: Window[Prompt], direct: Logliks, explanations: Mapping[Question, tuple[str, NDArray[np.float32]]]
    ) -> ScoredUnit:
        logliks = {
            question: direct[question] if question in direct else explanations[question][1]
            for question in self.questions
        }
        if not all(np.isfinite(loglik).all() for loglik in logliks.values()):
            raise VadscoreError(f"{self.runtime_config} gave a score that is not finite; choose a higher --precision")
        sentences = {question: sentence for question, (sentence, _) in explanations.items()}
        return ScoredUnit(**vars(window.span), loglik=logliks, text=sentences)

    def _get_backend(self, backend: str) -> Backend:
        if backend not in self._backends:
            self._backends[backend] = load_backend(replace(self.runtime_config, backend=backend))
        return self._backends[backend]

    def _set_questions(self, questions: tuple[Question, ...]) -> None:
        self.questions = questions
        self._mass_verified = self._min_mass == 0
        self._explained_questions = tuple(question for question in questions if question.order == "explanation-first")
        self._direct_questions = tuple(question for question in questions if question not in self._explained_questions)

    def _require_mass(self, units: Sequence[ScoredUnit], window: Window[Prompt]) -> None:
        for question in self.questions:
            mass = max(unit.mass(question.name) for unit in units)
            if mass < self._min_mass:
                raise UsageError(
                    f"the model gives the answers of question {question.name!r} a probability of {mass:.1e} in all, "
                    f"so their ratio would mean nothing. {self._describe_likeliest_reply(window, question)}. "
                    "Make the question ask for its scale's answers, or give a phrase to --ask"
                )

    def _describe_likeliest_reply(self, window: Window[Prompt], question: Question) -> str:
        self._backends.clear()
        gc.collect()  # Only one copy of the weights may fit in memory.
        try:
            return f"The model would rather say {self.stock.generate_window_replies([window], question.text, 20)[0]!r}"
        except VadscoreError:
            return "What the model would rather say cannot be shown without its checkpoint"
