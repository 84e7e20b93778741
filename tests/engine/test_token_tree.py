import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vadscore import VadscoreError
from vadscore.engine.generative.token_tree import MAX_BRANCH_TOKENS, TokenisedQuestion, build_tree

TOKENS = st.lists(st.integers(0, 2), min_size=1, max_size=4)
QUESTIONS = st.builds(
    TokenisedQuestion, TOKENS.map(lambda tail: [7, 8, *tail]), st.lists(TOKENS, min_size=1), st.booleans()
)


def build_text_tree(questions):
    count = len(questions[0].prompt)
    return build_tree(questions, np.full(count, -1), np.tile(np.arange(count), (3, 1)))


@given(st.lists(QUESTIONS, min_size=1, max_size=5))
def test_build_tree_each_pick_attends_to_its_own_prompt_and_answer(questions):
    tree = build_text_tree(questions)
    tokens, mask, positions = (tree.inputs[name] for name in ("tokens", "mask", "positions"))
    picks = iter(zip(tree.pick_rows, tree.pick_tokens, strict=True))
    for question in questions:
        for answer in question.answers:
            for step, token in enumerate(answer):
                row, picked_token = next(picks)
                attended = mask[tree.rows[row]]
                assert tokens[attended].tolist() == [*question.prompt, *answer[:step]]
                assert positions[0, attended].tolist() == list(range(attended.sum()))
                assert (picked_token, tree.rounded[row]) == (token, question.rounded)


def test_build_tree_too_many_tokens_raises():
    with pytest.raises(VadscoreError, match=str(MAX_BRANCH_TOKENS)):
        build_text_tree([TokenisedQuestion([0, number] + [1] * 5000, [[1]], False) for number in range(2)])
