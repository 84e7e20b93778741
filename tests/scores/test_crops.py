"""Searching crops: the arrays of a stored run against the unit-by-unit matcher of live cameras."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.factories.embeddings import INCIDENT
from tests.factories.runs import make_metadata, make_unit
from vadscore import find_events, open_run
from vadscore.engine.dual_encoder.crop_query import build_crop_query
from vadscore.engine.dual_encoder.pooling import build_classifier
from vadscore.kernels import products
from vadscore.scores.crops import CropMatcher, CropQuery
from vadscore.scores.embeddings import EMBEDDING_NORM, classify_rows, quantize_embeddings
from vadscore.scores.run import open_with_classifier
from vadscore.store import index
from vadscore.store.metadata import MIDDLE_FRAME
from vadscore.store.questions import build_phrase_question
from vadscore.store.records import Region, Scene, Video
from vadscore.store.segment_cache import cache_segments
from vadscore.store.writer import RunWriter

WIDTH = 8
PHRASE = build_phrase_question("a fox")
DIRECTION = quantize_embeddings(np.eye(WIDTH)[0])
QUERY = CropQuery(DIRECTION, 20 / EMBEDDING_NORM**2, 9.0)
CLASSIFIER = replace(build_classifier(PHRASE, [DIRECTION[None][:0], DIRECTION[None]], 20), get_crop_query=lambda: QUERY)


def make_scene_unit(unit_index, embedding, scene):
    loglik = {
        INCIDENT: np.full(len(INCIDENT.answers), -2, np.float32),
        PHRASE: CLASSIFIER.compute_loglik(embedding[None], np.zeros(1, np.float32))[0],
    }
    return replace(make_unit(unit_index, embedding=embedding, motion=0.0, scene=scene), loglik=loglik)


def make_random_unit(unit_index, random):
    def make_embedding():
        return quantize_embeddings(random.normal(size=WIDTH))

    regions = tuple(
        Region(
            int(track),
            tuple(random.random(4)),
            state=str(random.choice(["moving", "stopped", "removed"])),
            embedding=make_embedding() if random.random() < 0.2 else None,
        )
        for track in random.permutation(5)[: random.integers(5)] + unit_index // 20
    )
    return make_scene_unit(unit_index, make_embedding(), Scene(regions) if random.random() < 0.8 else None)


def write_matched_run(run, units_by_video):
    matchers = {name: CropMatcher({PHRASE: QUERY}) for name in units_by_video}
    with RunWriter(run, make_metadata([INCIDENT, PHRASE], sampling=MIDDLE_FRAME, regions=True)) as writer:
        for units in zip(*units_by_video.values(), strict=True):
            for name, unit in zip(units_by_video, units, strict=True):
                writer.append_unit(Video(name, name), matchers[name].match_unit(unit))
            if units[0].unit % 9 == 0:
                writer.flush()


def list_matches(answers):
    return [(loglik, answers.get_box(row_index)) for row_index, loglik in enumerate(answers.loglik.tolist())]


@pytest.mark.parametrize("is_cached", [False, True])
def test_search_across_segments_equals_unit_by_unit_matching(tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr(index, "MAX_SEGMENT_ROWS", 120)
    monkeypatch.setattr(products, "MIN_COMPILED_ROWS", 10 if is_cached else 10**9)
    random = np.random.default_rng(0)
    write_matched_run(tmp_path, {name: [make_random_unit(n, random) for n in range(80)] for name in "ba"})
    expected = list_matches(open_run(tmp_path).answers(PHRASE.name))
    assert 20 < sum(box is not None for _, box in expected) < 140 and len(list(tmp_path.glob("scores/*"))) > 3
    with cache_segments(tmp_path) if is_cached else nullcontext():
        for _ in range(2):
            assert list_matches(open_with_classifier(tmp_path, PHRASE, CLASSIFIER).answers()) == expected
    with RunWriter(tmp_path) as writer:
        writer.append_rows(
            writer.videos["a"], classify_rows(writer.read_rows("a"), INCIDENT.name, PHRASE.name, CLASSIFIER)
        )
    assert list_matches(open_run(tmp_path).answers(PHRASE.name)) == expected


def test_search_with_track_that_continues_in_next_file_keeps_its_score(tmp_path):
    background = quantize_embeddings(np.eye(WIDTH)[1])
    with RunWriter(tmp_path, make_metadata([INCIDENT], sampling=MIDDLE_FRAME, regions=True)) as writer:
        for name, embedding in ("gate/1", DIRECTION), ("gate/2", None), ("yard/2", None):
            unit = make_scene_unit(0, background, Scene((Region(7, (0, 0, 1, 1), embedding=embedding),)))
            writer.append_unit(Video(name, name, camera_id=name[:4]), unit)
    assert (open_with_classifier(tmp_path, PHRASE, CLASSIFIER).scores().score > 0.8).tolist() == [True, True, False]


def test_build_crop_query_ignores_footage_style_and_favours_general_phrases():
    generic, footage, subject = np.eye(WIDTH)[:3]

    def embed_sentences(sentences):
        return quantize_embeddings([generic + footage * (not text.startswith("a photo")) for text in sentences])

    text_tower = SimpleNamespace(embed_sentences=embed_sentences)
    general, specific = (
        build_crop_query(quantize_embeddings([generic + weight * (subject + footage)]), text_tower, 100)
        for weight in (0.2, 1)
    )
    style = embed_sentences(["cctv footage."])[0] / EMBEDDING_NORM - 0.8 * generic
    assert specific.direction @ style == pytest.approx(0, abs=2) and specific.direction @ subject > EMBEDDING_NORM / 2
    assert (general.bias, specific.bias) == pytest.approx((1.45, 9.15))


def test_find_events_with_matching_track_gives_its_extent_and_box(tmp_path):
    background = quantize_embeddings(np.eye(WIDTH)[1])
    other = Region(1, (0, 0, 0.1, 0.1), embedding=background)
    scenes = {
        n: Scene((other, Region(2, (0.5, 0.5, 0.52, 0.55), embedding=DIRECTION if n == 4 else None)))
        for n in range(3, 9)
    }
    write_matched_run(tmp_path, {"clip": [make_scene_unit(n, background, scenes.get(n)) for n in range(30)]})
    (event,) = find_events(open_with_classifier(tmp_path, PHRASE, CLASSIFIER), threshold=0.8)
    assert (event.start_s, event.end_s, event.box) == (2.0, 4.5, (0.5, 0.5, 0.52, 0.55))
    assert find_events(tmp_path, select=PHRASE.name, threshold=0.8) == [event]
