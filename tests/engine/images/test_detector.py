# ruff: noqa: F811
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.factories.scenes import FAULTS, draw_scene, tiny_bert, write_scenes  # noqa: F401
from tests.tiny import write_smolvlm, write_tiny_checkpoint
from vadscore.engine.generative.stock import StockBackend
from vadscore.engine.images.describe import Describe
from vadscore.engine.images.detector import ImageDetector
from vadscore.engine.images.probe import Probe
from vadscore.engine.images.registry import METHODS
from vadscore.engine.images.storage import METADATA_FILE
from vadscore.errors import VadscoreError
from vadscore.store.questions import Question

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")
"""Detectors that every later release must open. Never regenerate them."""
BANK = Probe(questions=[Question("bars", "How many?", ("2", "3", "4")), Question("red", "Is the top red?")])


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "normal", 20)
    write_scenes(root / "new" / "good", 3)
    write_scenes(root / "new" / "odd", 3, FAULTS[2])
    return root


@pytest.fixture(scope="module")
def options(tiny_model):
    return {"model": tiny_model, "backend": "torch", "min_mass": 0}


@pytest.fixture(scope="module")
def detector_directory(scenes, options):
    ImageDetector.fit(scenes / "normal", BANK, **options).save(scenes / "probe")
    return scenes / "probe"


def compute_scores(detector, inputs):
    return [image.score for image in detector.score(inputs)]


@pytest.mark.parametrize("name", METHODS)
def test_open_saved_detector_scores_as_fitted_one(scenes, options, tiny_bert, tiny_siglip, tmp_path, name):
    options = {"model": tiny_siglip, "backend": "onnx"} if name == "parts" else options
    method = {"probe": BANK, "describe": Describe(encoder=tiny_bert, max_tokens=6, epochs=1)}.get(name, name)
    fitted = ImageDetector.fit(scenes / "normal", method, **options)
    fitted.save(tmp_path / "detector")
    images = list(ImageDetector.open(tmp_path / "detector", backend=options["backend"]).score(scenes / "new"))
    assert images == list(fitted.score(scenes / "new"))
    assert [image.verdict for image in images[3:]] == ["anomalous"] * 3
    assert np.median([image.score for image in images[:3]]) <= fitted.metadata.threshold
    assert {file.suffix for file in (tmp_path / "detector").rglob("*.*")} <= {".json", ".safetensors", ".txt"}


def test_probe_single_pass_equals_stock_model(detector_directory, scenes):
    torch_detector, stock_detector = (
        ImageDetector.open(detector_directory, backend=name) for name in ("torch", "transformers")
    )
    np.testing.assert_allclose(
        compute_scores(torch_detector, scenes / "new"), compute_scores(stock_detector, scenes / "new"), rtol=0.01
    )


def test_score_is_independent_of_other_sizes_and_corrupt_files(detector_directory, tmp_path):
    for number, size in enumerate([(48, 48), (90, 40), (48, 48), (48, 48)]):
        draw_scene(number, size=size).save(tmp_path / f"{number}.PNG")
    (tmp_path / "2.jpg").write_bytes(b"no image")
    detector = ImageDetector.open(detector_directory, backend="torch", batch_size=4)
    images = list(detector.score(tmp_path))
    broken = images.pop(3)
    assert (broken.score, broken.verdict) == (None, "unreadable") and "2.jpg" in broken.reason
    single_scores = [compute_scores(detector, image.path)[0] for image in images]
    np.testing.assert_allclose([image.score for image in images], single_scores, rtol=0.01)


def test_describe_caches_by_pixels_and_prompt(scenes, options, tiny_bert, tmp_path):
    def count_generated_descriptions(directory, prompt):
        with mock.patch.object(
            StockBackend, "generate_window_replies", autospec=True, side_effect=StockBackend.generate_window_replies
        ) as write:
            ImageDetector.fit(directory, Describe(None, prompt, tiny_bert, max_tokens=2, epochs=0), **options)
        return sum(len(call.args[1]) for call in write.call_args_list)

    with mock.patch.dict("os.environ", VADSCORE_CACHE=str(tmp_path / "cache")):
        assert count_generated_descriptions(scenes / "normal", "What?") == 20
        assert count_generated_descriptions(shutil.copytree(scenes / "normal", tmp_path / "copy"), "What?") == 0
        assert count_generated_descriptions(scenes / "normal", "Which?") == 20


def test_fit_too_few_images_raises(options, tmp_path):
    with pytest.raises(VadscoreError, match="too few training images: there are 9; at least 10"):
        ImageDetector.fit(write_scenes(tmp_path / "few", 9), model="not even looked for")
    shutil.copy(tmp_path / "few" / "000.png", tmp_path / "few" / "copy.png")
    (tmp_path / "few" / "empty.png").touch()
    with pytest.raises(VadscoreError, match="there are 9 that can be read and differ"):
        ImageDetector.fit(tmp_path / "few", BANK, **options)


def test_open_rejects_other_model_and_accepts_moved_one(detector_directory, scenes, tiny_model, tmp_path):
    with pytest.raises(VadscoreError, match=r"was fitted with .* cannot score with"):
        ImageDetector.open(detector_directory, model=write_smolvlm(tmp_path / "other", seed=1)).score(scenes / "new")
    with pytest.raises(VadscoreError, match="fitted with precision fp32"):
        ImageDetector.open(detector_directory, precision="bf16")
    moved = ImageDetector.open(
        detector_directory, model=shutil.copytree(tiny_model, tmp_path / "moved"), backend="torch"
    )
    assert compute_scores(moved, scenes / "new") == compute_scores(
        ImageDetector.open(detector_directory, backend="torch"), scenes / "new"
    )


def test_save_existing_directory_raises(detector_directory):
    with pytest.raises(VadscoreError, match="not empty"):
        ImageDetector.open(detector_directory).save(detector_directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(format=2), "upgrade vadscore"),
        (lambda stored: stored.update(method="other"), "unknown method"),
        (lambda stored: stored.pop("card"), "damaged"),
        (lambda stored: stored["card"].update(threshold="high"), "damaged"),
        (lambda stored: stored["card"].update(bits=7), "damaged"),
        (lambda stored: stored["settings"]["questions"].pop(), "do not fit"),
    ],
)
def test_open_damaged_detector_names_directory(tmp_path, change, message):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "probe", tmp_path / "mine")
    stored = json.loads((directory / METADATA_FILE).read_text())
    change(stored)
    (directory / METADATA_FILE).write_text(json.dumps(stored))
    with pytest.raises(VadscoreError, match=f"mine: .*{message}"):
        ImageDetector.open(directory)


@pytest.mark.parametrize("name", ["probe", "describe", "features"])
def test_open_format_1_detector_gives_recorded_scores(scenes, name):
    detector = ImageDetector.open(FORMAT_1_DIRECTORY / name)
    expected = json.loads((FORMAT_1_DIRECTORY / "judged.json").read_text())[name]
    features = [item if name == "describe" else np.float32(item) for item in expected["observations"]]
    assert [item.score for item in detector.normal_model.predict(features)] == pytest.approx(
        expected["scores"], rel=1e-3
    )
    assert expected["scores"][0] <= detector.metadata.threshold < expected["scores"][1]
    with pytest.raises(VadscoreError, match="no longer at /models/tiny"):
        detector.score(scenes / "new")


@pytest.mark.parametrize("name", METHODS)
def test_open_ignores_unknown_keys(tmp_path, name):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / "later")
    stored = json.loads((directory / METADATA_FILE).read_text())
    for part in stored, stored["card"], stored["settings"], *stored["settings"].get("questions", ()):
        part["added_later"] = 1
    (directory / METADATA_FILE).write_text(json.dumps(stored))
    later = ImageDetector.open(directory)
    first = ImageDetector.open(FORMAT_1_DIRECTORY / name)
    assert (later.metadata, later.method) == (first.metadata, first.method)


@pytest.mark.parametrize("family", ["internvl", "llava_onevision", "qwen2_5_vl", "qwen3_vl"])
def test_fit_other_model_families_rank_anomaly_higher(scenes, tiny_bert, tmp_path, family):
    options = {"model": write_tiny_checkpoint(family, tmp_path / "model"), "backend": "torch", "min_mass": 0}
    normal = sorted((scenes / "normal").iterdir())[:10]
    draw_scene(0, FAULTS[2], size=(120, 64)).save(tmp_path / "wide.png")
    detector = ImageDetector.fit(normal, BANK, **options)
    normal_score, anomalous_score = compute_scores(detector, [normal[0], tmp_path / "wide.png"])
    assert normal_score < anomalous_score
    detector = ImageDetector.fit(normal, Describe(encoder=tiny_bert, max_tokens=3, epochs=1), **options)
    assert np.isfinite(compute_scores(detector, [normal[0], tmp_path / "wide.png"])).all()
