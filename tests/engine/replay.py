"""Given scores played back through a selection, in place of a model."""

from collections import deque

import numpy as np

from tests.factories.runs import YES_NO, make_yes_no_loglik
from vadscore.engine.scoring.policies import GridPolicy
from vadscore.engine.scoring.selection import Selection, interpolate_answers
from vadscore.engine.video.windows import FixedPrompt, Sampling, Window
from vadscore.store.records import ScoredUnit, Span

PROMPT = FixedPrompt(Sampling((0,), (), 0))


def make_window(unit_index, **fields):
    return Window(Span(unit_index, 16 * unit_index, 16 * unit_index + 16, 0, 0), (), PROMPT, **fields)


def replay_windows(selection, windows, score_window, lag=0):
    """Return the selection's outputs. The model answers only while more than `lag` items wait, as a batch would."""
    queued = deque()
    outputs = []

    def advance(max_queued):
        queued.extend(selection.pop_requests())
        while len(queued) > max_queued:
            item = queued.popleft()
            item.result = score_window(item.payload)
            selection.add_results([item])
            queued.extend(selection.pop_requests())
        outputs.extend(selection.pop_outputs())

    for window in windows:
        selection.add_window(window)
        advance(lag)
    selection.flush()
    advance(0)
    return outputs


def replay_scores(scores, lag=0):
    """The units of a generative model's `--fast`."""
    logliks = make_yes_no_loglik(np.asarray(scores))
    return replay_windows(
        Selection(GridPolicy(), interpolate_answers, is_provisional=True),
        map(make_window, range(len(scores))),
        lambda window: ScoredUnit(**vars(window.span), loglik={YES_NO: logliks[window.span.unit]}),
        lag,
    )
