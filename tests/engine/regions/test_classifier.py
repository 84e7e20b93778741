"""Object classes from crop embeddings, with one axis of the embedding per class."""

import numpy as np
import pytest

from vadscore.engine.regions import RegionClassifier
from vadscore.engine.regions.classifier import SENTENCES
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.records import Region, Scene

AXES = dict(zip(SENTENCES, quantize_embeddings(np.eye(len(SENTENCES))), strict=True))


def embed_sentences(sentences):
    return np.array([AXES[name] for text in sentences for name, texts in SENTENCES.items() if text in texts])


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        ([("moving", None), ("moving", "person"), ("stopped", None)], [None, "person", "person"]),
        ([("moving", "background"), ("moving", "vehicle"), ("moving", "vehicle")], [None, None, None]),
        ([("moving", "background"), *[("moving", "vehicle")] * 3], [None, None, None, "vehicle"]),
        ([("stopped", "item")], ["abandoned"]),
        ([("moving", "item"), ("stopped", None)], [None, None]),
        ([("moving", "bicycle"), ("stopped", None)], ["bicycle", "bicycle"]),
        ([("removed", "item")], ["removed"]),
        ([("removed", "person")], [None]),
    ],
)
def test_classify_track_gets_class_from_its_crops_so_far(observations, expected):
    classifier = RegionClassifier(embed_sentences)
    scenes = [Scene((Region(7, (0, 0, 1, 1), state=state, embedding=AXES.get(name)),)) for state, name in observations]
    assert [classifier.classify(scene).regions[0].object_class for scene in scenes] == expected
