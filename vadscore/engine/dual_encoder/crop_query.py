"""The query with which a phrase is matched against crops.

Plain cosines need another threshold for each phrase. Three corrections, tuned on SigLIP 2 base, let one serve most:
- Most of what all captions share is removed from the phrase's embedding.
- So is the direction of surveillance footage, along which any crop resembles "a car crash" or "people fighting".
- A general phrase such as "a person", which lies close to "a photo.", gets a bonus, since its cosines are low.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.dual_encoder.pooling import build_classifier
from vadscore.engine.dual_encoder.sentences import TextTower
from vadscore.scores.crops import CropQuery
from vadscore.scores.embeddings import EMBEDDING_NORM, EmbeddingClassifier
from vadscore.store.questions import Question

_GENERIC_SUBJECTS = (
    *("an empty street", "a road surface", "pavement", "grass", "leaves", "trees", "a wall", "a floor", "a shadow"),
    *("an empty room", "a blurry image", "a building", "darkness", "text", "the sky", "an object"),
    *("a person", "people", "a car", "an animal", "a pedestrian", "traffic", "a man", "a woman"),
)
_GENERIC_WEIGHT = 0.8
_FOOTAGE_SENTENCES = ("cctv footage.", "surveillance video.", "a blurry video still.", "caught on camera.")
_GENERALITY_RANGE = (0.81, 0.92)  # of a phrase's cosine with "a photo."
_GENERALITY_WEIGHT = 70.0
_CROP_BIAS = 9.15
"""With it, one in 250 crops that do not show the phrase reaches the initial alert threshold of 0.8."""


def build_question_classifier(question: Question, text_tower: TextTower, logit_scale: float) -> EmbeddingClassifier:
    """Build the classifier of a dual encoder's `question`. That of a phrase also searches crops."""
    sentences = text_tower.embed_question(question)
    classifier = build_classifier(question, sentences, logit_scale)
    if not question.is_search:
        return classifier
    return replace(classifier, get_crop_query=cache(lambda: build_crop_query(sentences[1], text_tower, logit_scale)))


def build_crop_query(phrase_embeddings: NDArray[np.int16], text_tower: TextTower, logit_scale: float) -> CropQuery:
    """Build the query for the phrase whose sentences have `phrase_embeddings` [sentences, width]."""

    def embed_mean(sentences: Sequence[str]) -> NDArray[np.float64]:
        return np.asarray(text_tower.embed_sentences(sentences).mean(axis=0))

    phrase = phrase_embeddings.mean(axis=0)
    generic = _GENERIC_WEIGHT * embed_mean([f"a photo of {subject}." for subject in _GENERIC_SUBJECTS])
    footage = _normalize_vector(embed_mean(_FOOTAGE_SENTENCES) - generic)
    direction = _normalize_vector(phrase - generic)
    direction -= (direction @ footage) * footage
    generality = np.clip(_normalize_vector(phrase) @ _normalize_vector(embed_mean(["a photo."])), *_GENERALITY_RANGE)
    bias = _CROP_BIAS - _GENERALITY_WEIGHT * (generality - _GENERALITY_RANGE[0])
    return CropQuery(np.rint(direction * EMBEDDING_NORM).astype(np.int16), logit_scale / EMBEDDING_NORM**2, float(bias))


def _normalize_vector(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / np.linalg.norm(vector)
