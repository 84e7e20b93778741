"""The tokens of one pass: every question and every answer as a tree over the prefix that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError
from vadscore.store.files import compute_key
from vadscore.store.questions import Question

MAX_BRANCH_TOKENS = 8192


@dataclass(frozen=True)
class TokenisedQuestion:
    """A question's prompt and answers as token IDs. With `rounded`, its logits are rounded to bfloat16."""

    prompt: Sequence[int]
    answers: Sequence[Sequence[int]]
    rounded: bool


@dataclass(frozen=True, eq=False)
class TokenTree:
    """The fields are plain lists, so that JSON can store them. `Decoder.forward` documents their meaning."""

    tokens: list[int]
    slots: list[int]
    positions: list[list[int]]
    parents: list[int]
    """For each branch token, the index of the token that it follows."""
    rows: list[int]
    rounded: list[bool]
    pick_rows: list[int]
    pick_tokens: list[int]
    answer_starts: list[int]
    """Each answer's first pick, question by question."""

    @cached_property
    def key(self) -> str:
        """Equal for equal trees, whose units can share a batch."""
        return compute_key(
            self.tokens, self.slots, self.positions, self.parents, self.rows, self.rounded, self.pick_tokens
        )

    @cached_property
    def inputs(self) -> dict[str, NDArray[Any]]:
        """The language graph's inputs after `visual`, in its order."""
        prefix_length = len(self.tokens) - len(self.parents)
        mask = np.zeros((len(self.parents), len(self.tokens)), dtype=bool)
        mask[:, :prefix_length] = True
        for row, parent in enumerate(self.parents):
            if parent >= prefix_length:
                mask[row] = mask[parent - prefix_length]
            mask[row, prefix_length + row] = True
        names = ("tokens", "slots", "positions", "mask", "rows", "rounded", "pick_rows", "pick_tokens")
        return {name: mask if name == "mask" else np.array(getattr(self, name)) for name in names}

    def sum_answer_logliks(
        self, log_probs: NDArray[Any], questions: Sequence[Question]
    ) -> Mapping[Question, NDArray[np.float32]]:
        """Return one unit's log-likelihoods from `log_probs` [K] of its picked tokens."""
        loglik = np.add.reduceat(log_probs, self.answer_starts, dtype=np.float64).astype(np.float32)
        bounds = np.cumsum([0, *(len(question.answers) for question in questions)])
        return {question: loglik[start:end] for question, (start, end) in zip(questions, pairwise(bounds), strict=True)}


def count_common_prefix(*sequences: Sequence[int]) -> int:
    """Return the length of the longest prefix that all `sequences` share."""
    mismatches = (index for index, tokens in enumerate(zip(*sequences, strict=False)) if len(set(tokens)) > 1)
    return next(mismatches, min(map(len, sequences)))


def build_tree(
    questions: Sequence[TokenisedQuestion], slots: NDArray[np.int64], positions: NDArray[np.int64]
) -> TokenTree:
    """`slots` [tokens] and `positions` [3, tokens] belong to the first question's prompt."""
    prompts = [list(question.prompt) for question in questions]
    # A prompt's last token is always a branch token, since answers are read after it.
    prefix_length = count_common_prefix(*(prompt[:-1] for prompt in prompts))
    tokens = prompts[0][:prefix_length]
    token_positions = positions[:, :prefix_length].T.tolist()
    parents: list[int] = []
    children: dict[tuple[int, int], int] = {}
    rows: dict[tuple[int, bool], int] = {}
    pick_rows: list[int] = []
    pick_tokens: list[int] = []
    answer_starts = []

    def add_child(parent: int, token: int) -> int:
        if (parent, token) not in children:
            if len(parents) == MAX_BRANCH_TOKENS:
                raise UsageError(
                    f"the questions and their answers come to more than {MAX_BRANCH_TOKENS} tokens, the limit of one "
                    "pass; ask them in several commands, into the same run"
                )
            children[parent, token] = len(tokens)
            tokens.append(token)
            parents.append(parent)
            token_positions.append(
                positions[:, prefix_length].tolist()
                if parent < prefix_length
                else [position + 1 for position in token_positions[parent]]
            )
        return children[parent, token]

    for question, prompt in zip(questions, prompts, strict=True):
        prompt_end = prefix_length - 1
        for token in prompt[prefix_length:]:
            prompt_end = add_child(prompt_end, token)
        for answer in question.answers:
            answer_starts.append(len(pick_rows))
            node = prompt_end
            for step, token in enumerate(answer):
                if step:
                    node = add_child(node, answer[step - 1])
                pick_rows.append(rows.setdefault((node - prefix_length, question.rounded), len(rows)))
                pick_tokens.append(token)
    return TokenTree(
        tokens,
        slots[:prefix_length].tolist() + [-1] * len(parents),
        np.transpose(token_positions).tolist(),
        parents,
        [row for row, _ in rows],
        [rounded for _, rounded in rows],
        pick_rows,
        pick_tokens,
        answer_starts,
    )
