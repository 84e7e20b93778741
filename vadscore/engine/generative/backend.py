"""A generative model as two graphs, vision and language, on any runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.runtime import Array, Graph, PendingOutputs, Runtime, RuntimeConfig
from vadscore.engine.generative.prompts import Prompt
from vadscore.engine.generative.token_tree import TokenTree
from vadscore.engine.video.source import Pixels
from vadscore.engine.video.windows import Group, Window
from vadscore.store.questions import Question

VISION = Graph("vision", "pixels")
LANGUAGE = Graph("language", "visual")
MAX_TOKENS_PER_PASS = 18_000
"""Enough to saturate an H100's tensor cores. A larger pass would only delay the first score."""
_EXPORTED_BATCH_SIZE = 8

Logliks: TypeAlias = Mapping[Question, NDArray[np.float32]]
"""One unit's log-likelihood of every answer, by question."""


class Backend(ABC):
    def get_batch_size(self, prompt: Prompt) -> int:
        """Return the number of units of `prompt` in a pass. One unit saturates a CPU."""
        return 1

    @abstractmethod
    def score_windows(self, windows: Sequence[Window[Prompt]]) -> list[Logliks]:
        """Answer the questions of `windows`, whose prompts have the same key."""

    def submit_windows(self, windows: Sequence[Window[Prompt]]) -> Callable[[], list[Logliks]]:
        """Start the work of `score_windows`. The returned function waits for its result."""
        logliks = self.score_windows(windows)
        return lambda: logliks


class GraphBackend(Backend):
    def __init__(self, runtime_config: RuntimeConfig, runtime: Runtime) -> None:
        self.runtime_config = runtime_config
        self.runtime = runtime
        self.visual_tokens: WeakKeyDictionary[Group, Array] = WeakKeyDictionary()
        """Each group's visual tokens, which are freed with the last window that holds the group."""
        self._tree_inputs: WeakKeyDictionary[TokenTree, dict[str, Array]] = WeakKeyDictionary()

    def get_batch_size(self, prompt: Prompt) -> int:
        return self.get_units_per_pass(prompt.tree)

    def score_windows(self, windows: Sequence[Window[Prompt]]) -> list[Logliks]:
        return self.submit_windows(windows)()

    def submit_windows(self, windows: Sequence[Window[Prompt]]) -> Callable[[], list[Logliks]]:
        groups = dict.fromkeys(group for window in windows for group in window.groups)
        if new_groups := [group for group in groups if group not in self.visual_tokens]:
            encoded = self.encode_groups([group.load_pixels() for group in new_groups])
            self.visual_tokens.update(zip(new_groups, encoded, strict=True))
        prompt = windows[0].prompt
        items = [[self.visual_tokens[group] for group in window.groups] for window in windows]
        wait_for_log_probs = self.submit_language(items, prompt.tree)
        return lambda: [prompt.tree.sum_answer_logliks(row, prompt.questions) for row in wait_for_log_probs()]

    def encode_groups(self, groups: Sequence[Sequence[Pixels]]) -> list[Array]:
        """Run the vision graph, and return each group's visual tokens [tokens, width]."""
        items = [[frame[None] for frame in group] for group in groups]
        return self.runtime.run(VISION, items, max_batch_size=self.get_groups_per_pass(groups[0]))

    def submit_language(self, items: Sequence[Sequence[Array]], tree: TokenTree) -> PendingOutputs:
        """Start the language graph on each window's visual tokens. Its output is log-probabilities [windows, picks]."""
        if tree not in self._tree_inputs:
            inputs = self.build_language_inputs(tree)
            self._tree_inputs[tree] = {name: self.runtime.upload(array) for name, array in inputs.items()}
        return self.runtime.submit(LANGUAGE, items, self._tree_inputs[tree], len(items))

    def build_language_inputs(self, tree: TokenTree) -> Mapping[str, NDArray[Any]]:
        return tree.inputs

    def get_units_per_pass(self, tree: TokenTree) -> int:
        if self.runtime_config.device == "cpu":
            return 1
        return max(min(_EXPORTED_BATCH_SIZE, MAX_TOKENS_PER_PASS // len(tree.tokens)), 1)

    def get_groups_per_pass(self, group: Sequence[Pixels]) -> int:
        return _EXPORTED_BATCH_SIZE
