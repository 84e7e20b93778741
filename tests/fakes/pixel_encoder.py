"""A dual encoder that loads no weights, and reads each unit's log-odds from the brightness of its frame."""

import numpy as np

from vadscore.engine.dual_encoder.model import DualEncoder
from vadscore.kernels.readouts import log_softmax
from vadscore.store.records import ScoredUnit

_LEVELS_PER_LOG_ODDS = 12


def to_brightness(log_odds):
    return np.rint(128 + _LEVELS_PER_LOG_ODDS * np.asarray(log_odds)).astype(np.uint8)


class PixelEncoder(DualEncoder):
    """The log-odds go to the first kind of incident of each question."""

    needs_check = False

    def load(self):
        pass

    def get_batch_size(self, prompt):
        return 64

    def submit_windows(self, windows, batch_size):
        return lambda: self.score_windows(windows, batch_size)

    def score_windows(self, windows, batch_size):
        return [self._score_window(window) for window in windows]

    def _score_window(self, window):
        log_odds = (np.mean(window.load_pixels()[0]) - 128) / _LEVELS_PER_LOG_ODDS
        loglik = {
            question: log_softmax(np.array([0, log_odds, *[-20] * (len(question.answers) - 2)]))
            for question in self.questions
        }
        embedding = np.ones(4, np.int16)
        return ScoredUnit(
            **vars(window.span), loglik=loglik, still=window.still, motion=window.motion, embedding=embedding
        )
