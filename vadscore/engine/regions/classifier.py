"""Assigns an object class to each track from the embeddings of its crops."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.store.records import Region, Scene

SENTENCES = {
    "person": (
        "a photo of a person.",
        "a pedestrian walking, seen by a security camera.",
        "a blurry photo of a person walking.",
        "a group of people walking.",
        "a person sitting or standing in a room.",
    ),
    "vehicle": (
        "a photo of a car.",
        "a blurry photo of a car on a road.",
        "a car seen from above.",
        "a photo of a van, a truck or a bus.",
        "a photo of a motorcycle or a scooter.",
    ),
    "bicycle": ("a photo of a bicycle.", "a person riding a bicycle."),
    "animal": (
        "a photo of a dog.",
        "a photo of a cat.",
        "a photo of a bird.",
        "a wild animal such as a fox or a deer.",
    ),
    "item": ("a photo of a bag or a backpack.", "a photo of a suitcase.", "a photo of a cardboard box or a parcel."),
    "background": (
        "a photo of leaves and branches.",
        "a photo of grass.",
        "a photo of an empty road.",
        "a shadow on the ground.",
        "a patch of light on the ground.",
        "a photo of a wall, a door or a floor.",
        "a photo of raindrops or snow.",
        "an insect or a cobweb in front of a camera lens.",
        "a blurry grey texture.",
        "a blurry photo of leaves.",
        "a marking on a road.",
        "a photo of a sign, a flag, a ribbon or balloons.",
        "an empty pavement, seen by a security camera.",
        "digits of a clock.",
    ),
}

_CLASSES = tuple(SENTENCES)
_LOGIT_SCALE = 100.0
_MIN_STATIONARY_PROBABILITY = 0.8
"""Until a track has left its first position, it needs this probability of not being background."""
_HISTORY_WEIGHT = 0.5
_MAX_TRACKS = 4096


@dataclass
class _Evidence:
    first_box: tuple[float, float, float, float]
    probabilities: NDArray[np.float64] | None = None  # by class
    has_moved: bool = False
    has_travelled: bool = False


class RegionClassifier:
    """Classifies the regions of one timeline's scenes, which must be given in order.

    Args:
        embed_sentences: Returns the quantized text embeddings [sentences, width]. It is called at the first crop.
    """

    def __init__(self, embed_sentences: Callable[[list[str]], NDArray[np.int16]]) -> None:
        self._embed_sentences = embed_sentences
        self._evidence: OrderedDict[int, _Evidence] = OrderedDict()

    def classify(self, scene: Scene) -> Scene:
        """Return `scene` with each region's class, from the crops that its track has had so far."""
        return replace(scene, regions=tuple(map(self._classify_region, scene.regions))) if scene.regions else scene

    @cached_property
    def _sentence_embeddings(self) -> NDArray[np.float64]:
        return self._embed_sentences([text for texts in SENTENCES.values() for text in texts]).astype(np.float64)

    def _classify_region(self, region: Region) -> Region:
        evidence = self._evidence.setdefault(region.track, _Evidence(region.box))
        self._evidence.move_to_end(region.track)
        if len(self._evidence) > _MAX_TRACKS:
            self._evidence.popitem(last=False)
        evidence.has_moved |= region.state == "moving"
        evidence.has_travelled |= not _contains_centre(evidence.first_box, region.box)
        if region.embedding is not None:
            probabilities = self._compute_probabilities(region.embedding)
            history = probabilities if evidence.probabilities is None else evidence.probabilities
            evidence.probabilities = _HISTORY_WEIGHT * history + (1 - _HISTORY_WEIGHT) * probabilities
        if evidence.probabilities is None:
            return region
        class_index = int(evidence.probabilities.argmax())
        appearance = _CLASSES[class_index]
        object_probability = 1 - evidence.probabilities[_CLASSES.index("background")]
        if not evidence.has_travelled and object_probability < _MIN_STATIONARY_PROBABILITY:
            appearance = "background"
        object_class = _resolve_class(appearance, region.state, evidence.has_moved)
        return replace(region, object_class=object_class, class_score=float(evidence.probabilities[class_index]))

    def _compute_probabilities(self, embedding: NDArray[np.int16]) -> NDArray[np.float64]:
        cosines = self._sentence_embeddings @ embedding / EMBEDDING_NORM**2
        class_starts = np.cumsum([0, *map(len, SENTENCES.values())])[:-1]
        class_cosines = np.maximum.reduceat(cosines, class_starts)
        weights = np.exp(_LOGIT_SCALE * (class_cosines - class_cosines.max()))
        return weights / weights.sum()


def _contains_centre(box: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return all(box[axis] <= (other[axis] + other[axis + 2]) / 2 <= box[axis + 2] for axis in (0, 1))


def _resolve_class(appearance: str, state: str, has_moved: bool) -> str | None:
    if appearance == "background":
        return None
    if state == "removed":  # A person, animal or vehicle that has left was not taken away.
        return "removed" if appearance in ("item", "bicycle") else None
    if state == "stopped" and not has_moved and appearance in ("item", "bicycle"):
        return "abandoned"
    return None if appearance == "item" else appearance
