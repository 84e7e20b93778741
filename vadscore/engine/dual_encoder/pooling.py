"""From the cosines of a frame and some sentences to each answer's log-likelihood."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.kernels.products import compute_dot_products
from vadscore.kernels.readouts import log_softmax
from vadscore.scores.embeddings import EMBEDDING_NORM, EmbeddingClassifier
from vadscore.store.questions import Question

POOLED_SENTENCE_COUNT = 16
"""An answer's cosine is the mean over at most this many of its sentences, the closest. `normal` has many, of which
only some fit a scene."""
_MOTION_WEIGHT, _SOME_MOTION, _MOST_MOTION = 0.7, 0.003, 0.03
"""More of the picture than the last is something close or a moving camera, and says no more of an incident."""


def build_classifier(question: Question, sentences: Sequence[NDArray[np.int16]], scale: float) -> EmbeddingClassifier:
    """`sentences` holds each answer's embeddings, and `scale` is the model's own factor from cosine to logit."""
    texts = np.concatenate(sentences).astype(np.float64)  # [sentences, width]
    bounds = list(pairwise(np.cumsum([0, *map(len, sentences)]).tolist()))
    moving = np.array([answer in question.moving for answer in question.answers])

    def loglik(embeddings: NDArray[np.int16], motion: NDArray[np.float32]) -> NDArray[np.float32]:
        products = compute_dot_products(embeddings, texts)
        logits = np.zeros((len(embeddings), len(bounds)))
        for answer, (low, high) in enumerate(bounds):
            if low < high:
                answer_products = products[:, low:high]
                logits[:, answer] = (
                    answer_products
                    if high - low <= POOLED_SENTENCE_COUNT
                    else np.sort(answer_products)[:, -POOLED_SENTENCE_COUNT:]
                ).mean(axis=1)
        logits *= scale / EMBEDDING_NORM**2
        shares = np.minimum(motion[:, None].astype(np.float64), _MOST_MOTION)
        logits[:, moving] += _MOTION_WEIGHT * np.log1p(shares / _SOME_MOTION)
        logits /= question.temperature
        logits[:, 0] += question.bias
        return log_softmax(logits)

    return EmbeddingClassifier(texts.shape[1], len(bounds), loglik)
