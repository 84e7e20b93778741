import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.factories.scenes import FAULTS, draw_scene, write_scenes
from tests.factories.trays import FAULTS as TRAY_FAULTS
from tests.factories.trays import is_peak_on_object, write_trays
from vadscore.engine.images import parts_model
from vadscore.engine.images.detector import ImageDetector
from vadscore.engine.images.neighbours import compute_threshold
from vadscore.engine.images.parts import Parts
from vadscore.engine.images.patch_matching import compute_mismatch
from vadscore.engine.images.registry import choose_method
from vadscore.engine.images.statistics import RIDGE, Gaussian, fit_k_means, select_coreset
from vadscore.engine.images.storage import METADATA_FILE
from vadscore.engine.images.token_tower import TokenTower
from vadscore.engine.images.tokens import PatchTokens, normalise_vectors
from vadscore.engine.scoring import check
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import VadscoreError
from vadscore.export.sessions import create_cpu_session
from vadscore.export.siglip_tokens import write_tokens_graph
from vadscore.models.siglip import Siglip

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")
KINDS = np.random.default_rng(0).normal(size=(4, 16))
"""The tokens of a background and of three objects."""


def make_tokens(seed, positions=(7, 16, 28), kinds=(1, 2, 3)):
    """A grid of 6×6 with objects of these kinds at these `positions`."""
    grid = np.zeros(36, int)
    grid[list(positions)] = kinds
    return PatchTokens.from_layers(*KINDS[grid] + np.random.default_rng(seed).normal(0, 0.1, (2, 36, 16)))


@pytest.fixture(scope="module")
def detector_directory(tmp_path_factory, tiny_siglip):
    root = tmp_path_factory.mktemp("parts")
    ImageDetector.fit(write_scenes(root / "normal", 20), model=tiny_siglip).save(root / "detector")
    draw_scene(0, FAULTS[2], size=(1200, 600)).save(root / "odd.png")
    return root / "detector"


@pytest.mark.parametrize(("count", "width"), [(12, 30), (40, 5)])
def test_gaussian_distance_equals_matrix_inverse(count, width):
    *points, new = np.random.default_rng(0).normal(size=(count + 1, width))
    ridge = RIDGE * np.var(points, axis=0).sum()

    def compute_distance(point, others):
        centred = others - others.mean(0)
        offset = point - others.mean(0)
        return np.sqrt(ridge * offset @ np.linalg.inv(centred.T @ centred + ridge * np.eye(width)) @ offset)

    gaussian, left_out = Gaussian.fit(points := np.array(points))
    assert gaussian.compute_distance(new)[0] == pytest.approx(compute_distance(new, points), rel=1e-3)
    np.testing.assert_allclose(
        left_out, [compute_distance(points[at], np.delete(points, at, 0)) for at in range(count)]
    )


def test_compute_mismatch_equals_exhaustive_search():
    tokens, *normal = normalise_vectors(np.random.default_rng(0).normal(size=(4, 25, 8)))
    positions = np.stack(np.divmod(np.arange(25), 5), 1)
    costs = np.where(np.abs(positions[:, None] - positions).max(2) <= 1, 1 - tokens @ np.swapaxes(normal, 1, 2), np.inf)
    expected = (costs.min(1) + costs.min(2)).mean(0).reshape(5, 5)
    np.testing.assert_allclose(compute_mismatch(tokens, np.array(normal)), expected, atol=1e-6)


def test_k_means_and_coreset_keep_rare_cluster():
    points = normalise_vectors(
        KINDS[[0] * 200 + [1] * 50 + [2] * 3] + np.random.default_rng(0).normal(0, 0.05, (253, 16))
    )
    assert (fit_k_means(points, 3) @ normalise_vectors(KINDS[:3]).T).max(0).min() > 0.99
    assert np.digitize(select_coreset(points, 3), [200, 250]).tolist() == [0, 1, 2]


def test_tokens_graph_equals_transformers(tiny_siglip, tmp_path):
    import torch
    from transformers import SiglipVisionModel

    model = Siglip(tiny_siglip)
    stock = SiglipVisionModel.from_pretrained(tiny_siglip)
    images = np.random.default_rng(0).integers(0, 256, (2, *[model.vision.image_size] * 2, 3), np.uint8)
    pixels = torch.from_numpy((images / np.float32(255) - model.mean) / model.std).permute(0, 3, 1, 2)
    with torch.no_grad():
        layers = stock(pixel_values=pixels, output_hidden_states=True).hidden_states
    assert len(layers) == 3
    for precision, min_cosine in ("fp32", 0.99999), ("int8", 0.99):
        write_tokens_graph(model, tmp_path / f"{precision}.onnx", precision, lambda: images)
        (tokens,) = create_cpu_session(tmp_path / f"{precision}.onnx").run(None, {"images": images})
        assert np.vecdot(normalise_vectors(tokens), normalise_vectors(np.stack(layers[1:], 1))).min() > min_cosine


def test_predict_localises_and_names_fault():
    model, held_out = Parts().fit_and_hold_out(None, [make_tokens(seed) for seed in range(20)], 19)
    typical, missing, added = model.predict(
        [make_tokens(20), make_tokens(21, (7, 16), (1, 2)), make_tokens(22, (7, 16, 28, 30), (1, 2, 3, 1))]
    )
    assert typical.score < held_out.max() < min(missing.score, added.score)
    assert (missing.patch_scores.argmax(), added.patch_scores.argmax()) == (28, 30)
    assert missing.reason.startswith("The bottom right differs") and added.reason.startswith("The bottom left differs")
    assert typical.reason == "No one thing stands out."


def test_predict_scattered_objects_detects_count_at_stated_rate():
    def make_scattered_tokens(seed, kinds=(1, 2, 3)):
        return make_tokens(seed, np.random.default_rng(seed).permutation(36)[: len(kinds)], kinds)

    model, held_out = Parts().fit_and_hold_out(None, [make_scattered_tokens(seed) for seed in range(99)], 19)
    threshold, expected_rate = compute_threshold(held_out, 0.1)
    flagged = [
        item.score > threshold for item in model.predict([make_scattered_tokens(seed) for seed in range(100, 500)])
    ]
    assert np.mean(flagged) == pytest.approx(expected_rate, abs=0.07)  # The threshold itself is a draw, with σ 0.03.
    assert all(
        item.score > threshold
        for item in model.predict([make_scattered_tokens(500, (1, 2)), make_scattered_tokens(501, (1, 2, 3, 3))])
    )


def test_fit_large_training_set_bounds_references_and_keeps_rare_cluster(monkeypatch):
    monkeypatch.setattr(parts_model, "MAX_REFERENCES", 8)
    monkeypatch.setattr(Parts, "target_held_out_count", 10)
    normal = [make_tokens(seed, kinds=(3, 3, 3) if seed == 31 else (1, 2, 3)) for seed in range(60)]
    model, held_out = Parts().fit_and_hold_out(None, normal, 15)
    assert (len(model.list_reference_indices(60)), len(held_out)) == (8, 18)
    assert model.predict([make_tokens(60, kinds=(3, 3, 3))])[0].nearest_index == 31


def test_predict_constant_training_set_gives_finite_scores():
    same, other = Parts().fit(None, [make_tokens(0)] * 10).predict([make_tokens(0), make_tokens(0, (7, 16, 29))])
    assert 0 < same.score < other.score < np.inf and np.isfinite(same.patch_scores).all()


def test_predict_format_1_detector_gives_recorded_scores():
    model = ImageDetector.open(FORMAT_1_DIRECTORY / "parts").normal_model
    expected = json.loads((FORMAT_1_DIRECTORY / "parts.json").read_text())
    predictions = model.predict([make_tokens(20), make_tokens(21, (7, 16), (1, 2))])
    assert [item.score for item in predictions] == pytest.approx(expected["scores"], rel=1e-3)


def test_score_returns_map_and_nearest_normal_image(detector_directory):
    normal, anomalous = ImageDetector.open(detector_directory).score(
        [detector_directory.with_name("normal") / "007.png", detector_directory.with_name("odd.png")]
    )
    assert normal.nearest.name == "007.png" and normal.nearest.jpeg.startswith(b"\xff\xd8")
    assert (normal.anomaly_map().shape, anomalous.anomaly_map().shape) == ((48, 48), (256, 512))
    assert anomalous.anomaly_map().max() == pytest.approx(anomalous.score) and anomalous.verdict == "anomalous"


def test_open_accepts_missing_thumbnails_and_rejects_truncated_files(detector_directory, tmp_path):
    directory = shutil.copytree(detector_directory, tmp_path / "mine")
    anomalous = detector_directory.with_name("odd.png")
    for name in ("thumbnails.safetensors", "normal.safetensors"):
        (directory / name).write_bytes((detector_directory / name).read_bytes()[:-9])
        with pytest.raises(VadscoreError, match="mine: the detector is damaged"):
            ImageDetector.open(directory)
        shutil.copy(detector_directory / name, directory)
    (directory / "thumbnails.safetensors").unlink()
    (without_thumbnails,), (with_thumbnails,) = (
        ImageDetector.open(item).score(anomalous) for item in (directory, detector_directory)
    )
    assert without_thumbnails.score == with_thumbnails.score and without_thumbnails.nearest is None


@pytest.mark.parametrize("bits", [10, 14])
def test_fit_stores_bit_depth_for_scoring(tiny_siglip, tmp_path, bits):
    def compute_scores(name, convert):
        (tmp_path / name).mkdir()
        for seed in range(12):
            grey = np.asarray(draw_scene(seed).convert("L"))
            Image.fromarray(convert(grey // 4 if seed == 11 else grey)).save(tmp_path / name / f"{seed:02}.png")
        paths = sorted((tmp_path / name).iterdir())
        ImageDetector.fit(paths[:10], model=tiny_siglip).save(tmp_path / f"{name}-detector")
        return [item.score for item in ImageDetector.open(tmp_path / f"{name}-detector").score(paths[10:])]

    typical, dark = compute_scores("wide", lambda grey: grey.astype(np.uint16) << (bits - 8))
    assert [typical, dark] == compute_scores("narrow", lambda grey: grey) and dark > 10 * typical
    assert json.loads((tmp_path / "wide-detector" / METADATA_FILE).read_text())["card"]["bits"] == bits


def test_choose_method_follows_options(tiny_siglip, tiny_model):
    for options in {}, {"model": tiny_siglip}, {"precision": "fp32"}, {"backend": "onnx", "device": "cpu"}:
        assert choose_method(None, Settings(**options)).name == "parts"
    for options in {"model": tiny_model}, {"min_mass": 0}, {"max_pixels": 10_000}, {"backend": "torch"}:
        assert choose_method(None, Settings(**options)).name == "probe"


def test_fit_unsupported_model_raises(detector_directory, tiny_siglip, tiny_model):
    for method, options, message in (
        ("parts", {"model": tiny_model}, "parts needs a dual encoder"),
        ("features", {"model": tiny_siglip}, "features needs a generative model"),
        ("parts", {"min_mass": 0}, "--min-mass is for a generative model"),
        ("parts", {"backend": "torch"}, "runs on the onnx backend"),
    ):
        with pytest.raises(VadscoreError, match=message):
            ImageDetector.fit(detector_directory.with_name("normal"), method, **options)


def test_parts_imports_neither_torch_nor_transformers(detector_directory, tiny_siglip, tmp_path):
    script = f"""
import sys
sys.modules.update(torch=None, transformers=None)
from vadscore import ImageDetector
from vadscore.report.contact_sheet import write_contact_sheet
detector = ImageDetector.fit("normal", model={str(tiny_siglip)!r})
write_contact_sheet({str(tmp_path / "sheet.html")!r}, detector.score("odd.png"), detector)
unfinished = detector.score("normal")  # An open iterator must not block the exit.
next(unfinished)
"""
    subprocess.run([sys.executable, "-c", script], cwd=detector_directory.parent, check=True, timeout=60)
    assert "1 of 1 images are anomalous" in (tmp_path / "sheet.html").read_text()


@pytest.mark.parametrize(
    ("corrupt_tokens", "message"),
    [
        (lambda tokens: np.roll(tokens, 1, axis=0), "as near to another"),
        (lambda tokens: tokens[:, ::-1], "early patch tokens are off"),
        (lambda tokens: np.roll(tokens, 1, axis=2), "late patch tokens are off"),
        (lambda tokens: tokens * np.nan, "first-run check failed"),
    ],
    ids=["misplaced images", "swapped layers", "misplaced patches", "not finite"],
)
def test_score_faulty_tokens_graph_fails_first_run_check(detector_directory, monkeypatch, corrupt_tokens, message):
    run_graph = TokenTower._run_graph

    def run_faulty_graph(tower, images):
        tokens = run_graph(tower, images)
        return corrupt_tokens(tokens) if tower.needs_check else tokens

    monkeypatch.setattr(TokenTower, "_run_graph", run_faulty_graph)
    monkeypatch.setattr(check, "PROMPTS_VERSION", "faulty")  # Invalidates the verdict that `fit` cached.
    with pytest.raises(VadscoreError, match=message):
        list(ImageDetector.open(detector_directory).score(detector_directory.with_name("odd.png")))


def test_score_after_passed_check_uses_cached_verdict(detector_directory, monkeypatch):
    monkeypatch.delattr(TokenTower, "compare_with_reference")
    (image,) = ImageDetector.open(detector_directory).score(detector_directory.with_name("odd.png"))
    assert image.verdict == "anomalous"


def test_score_runs_on_scheduler_thread_and_stops_when_closed(detector_directory, monkeypatch):
    encode = TokenTower.encode
    batches = []

    def record_batch(tower, images):
        batches.append((threading.current_thread().name, len(images)))
        return encode(tower, images)

    monkeypatch.setattr(TokenTower, "encode", record_batch)
    threads_before = set(threading.enumerate())
    results = ImageDetector.open(detector_directory, batch_size=2).score(detector_directory.with_name("normal"))
    assert next(results).path.name == "000.png"
    results.close()
    thread_names, batch_sizes = zip(*batches, strict=True)
    assert set(thread_names) == {"scheduler"} and max(batch_sizes) <= 2 and sum(batch_sizes) < 20
    assert "decode" not in {thread.name for thread in set(threading.enumerate()) - threads_before}


@pytest.mark.weights
def test_anomaly_map_peaks_on_missing_added_or_moved_object(tmp_path):
    detector = ImageDetector.fit(write_trays(tmp_path / "normal", range(20)))
    faults = {}
    for number, fault in enumerate(TRAY_FAULTS, 1):
        faults |= write_trays(tmp_path / fault, range(100 * number, 100 * number + 7), fault)
    images = list(detector.score(faults))
    assert {image.verdict for image in images} == {"anomalous"}
    assert np.mean([is_peak_on_object(image.anomaly_map(), faults[image.path]) for image in images]) >= 0.9
