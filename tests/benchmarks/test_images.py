"""Scoring images: each method on real weights, and 2,000 images with a tiny model beside the stock model."""

import pytest

from tests.factories.scenes import write_scenes
from tests.factories.trays import write_trays
from vadscore.engine.images import describe
from vadscore.engine.images.describe import Describe
from vadscore.engine.images.detector import ImageDetector
from vadscore.engine.images.probe import Probe
from vadscore.engine.images.registry import create_extractor
from vadscore.engine.images.text_encoder import TextEncoder
from vadscore.engine.scoring.settings import Settings
from vadscore.report.contact_sheet import write_contact_sheet


@pytest.mark.weights
@pytest.mark.parametrize("method", [Probe("juice_bottle"), Describe("juice_bottle")], ids=["probe", "describe"])
def test_extract_batch_of_8_bottles(benchmark, shared, method, monkeypatch):
    """What `score` does with new images, less the search for neighbours, which takes under a millisecond."""
    paths = sorted((shared / "images" / "juice_bottle" / "test" / "good").iterdir())
    monkeypatch.setattr(describe, "read_entry", lambda kind, key: None)
    extractor = create_extractor(method, Settings(questions=method.required_questions))
    encode = TextEncoder(method.encoder).encode_text if method.name == "describe" else len

    def extract_vectors(paths):
        return [encode(image.features) for image in extractor.extract_all(paths, method.extract_features)]

    extract_vectors(paths[:1])
    assert len(benchmark.pedantic(extract_vectors, [paths[1:9]])) == 8


@pytest.mark.weights
def test_score_48_bottles_with_parts(benchmark, shared):
    task = shared / "images" / "juice_bottle"
    detector = ImageDetector.fit(task / "train")
    paths = sorted((task / "test" / "good").iterdir())[:48]
    assert len(benchmark.pedantic(lambda: list(detector.score(paths)))) == 48


@pytest.mark.weights
@pytest.mark.parametrize("count", [50, 2000])
def test_score_48_trays_by_training_set_size(benchmark, tmp_path, count):
    detector = ImageDetector.fit(write_trays(tmp_path / "normal", range(count)))
    paths = write_trays(tmp_path / "new", range(count, count + 48))
    assert len(benchmark.pedantic(lambda: list(detector.score(paths)))) == 48


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return sorted(write_scenes(tmp_path_factory.mktemp("speed") / "scenes", 2000, size=(320, 240)).iterdir())


@pytest.fixture(scope="module")
def detector_directory(scenes, tiny_model):
    directory = scenes[0].parents[1] / "detector"
    ImageDetector.fit(scenes[:50], model=tiny_model, min_mass=0).save(directory)
    return directory


@pytest.mark.parametrize(("backend", "images"), [("onnx", 2000), ("transformers", 16)])
def test_score_by_backend(benchmark, scenes, detector_directory, backend, images):
    """The stock model reads the same answers one question at a time, from a shared cache of the image."""
    detector = ImageDetector.open(detector_directory, backend=backend)
    list(detector.score(scenes[0]))
    assert len(benchmark.pedantic(lambda: list(detector.score(scenes[:images])))) == images


def test_fit_2000_images(benchmark, scenes, detector_directory, tiny_model):
    assert (
        benchmark.pedantic(ImageDetector.fit, [scenes], {"model": tiny_model, "min_mass": 0}).metadata.image_count
        == 2000
    )


def test_write_contact_sheet_2000_images(benchmark, scenes, detector_directory, tmp_path):
    detector = ImageDetector.open(detector_directory)
    assert benchmark.pedantic(write_contact_sheet, [tmp_path / "sheet.html", list(detector.score(scenes)), detector])
