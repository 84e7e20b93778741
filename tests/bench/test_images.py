import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

from tests.commands import run_cli
from tests.factories.scenes import FAULTS, SCENARIOS, SUFFIXES, draw_scene, write_scenes, write_task
from vadscore.bench.images.conditions import CONDITIONS, apply_blur, apply_clutter, apply_low_light
from vadscore.bench.images.evaluation import evaluate_image_scores, evaluate_images
from vadscore.bench.images.tasks import CAPTURE_CONDITIONS, find_tasks
from vadscore.errors import VadscoreError


@pytest.fixture(scope="module")
def vid_ad(tmp_path_factory):
    root = tmp_path_factory.mktemp("vid-ad")
    for scenario in SCENARIOS:
        for suffix in SUFFIXES:
            write_task(root, scenario, suffix, good_count=2)
    return root


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("one"), "bars", good_count=6, count_per_fault=3)


def generate_scores(root, base):
    names = sorted(path.relative_to(base).as_posix() for path in root.glob("**/test/**/*.png"))
    noise = np.random.default_rng(0).integers(8, size=len(names))
    return {name: float(item + 2 * ("anomalies" in name)) / 4 for name, item in zip(names, noise, strict=True)}


def compute_reference_auroc(scores, part=""):
    names = [name for name in scores if part in name]
    return roc_auc_score(["anomalies" in name for name in names], [scores[name] for name in names])


def test_eval_50_tasks_use_their_scenario_banks(vid_ad, tiny_model):
    result = run_cli("images", "eval", vid_ad, "--model", tiny_model, "--min-mass", 0, "--json", "--bootstrap", 50)
    output = json.loads(result.stdout)
    assert result.returncode == 0 and len(output["tasks"]) == 50 and output["mean_auroc"] > 0.95
    assert list(output["conditions"]) == list(CAPTURE_CONDITIONS) and list(output["scenarios"]) == sorted(SCENARIOS)
    assert output["card"]["asking"] == ", ".join(sorted(SCENARIOS)).lower()
    assert output["paper"]["VID-AD"]["mean"] == 0.831


def test_evaluate_image_scores_means_match_scikit_learn(vid_ad):
    scores = generate_scores(vid_ad, vid_ad)
    result = evaluate_image_scores(vid_ad, scores)
    table = np.array(
        [[compute_reference_auroc(scores, f"{name}{suffix}/") for suffix in SUFFIXES] for name in sorted(SCENARIOS)]
    )
    assert [item.auroc for item in result.tasks] == pytest.approx(table.ravel())
    assert list(result.conditions.values()) == pytest.approx(table.mean(0))
    assert list(result.scenarios.values()) == pytest.approx(table.mean(1))
    assert (result.mean_auroc, result.condition_std) == pytest.approx((table.mean(), table.mean(0).std()))
    assert result.select_scenario("Balls").condition_std == pytest.approx(table[0].std())
    assert result.interval[0] < result.mean_auroc < result.interval[1]


def test_evaluate_images_applies_conditions_to_training_and_test(task, tiny_model):
    result = evaluate_images(task, "features", apply=list(CONDITIONS), model=tiny_model, backend="torch")
    assert list(result.conditions) == ["Original", *CONDITIONS]
    assert len({tuple(item.scores.values()) for item in result.tasks}) == 4
    assert result.conditions["low-light"] == result.conditions["blur"] == 1


def test_conditions_are_deterministic_and_clutter_keeps_objects():
    rgb = np.asarray(draw_scene(0, size=(400, 400)))
    assert all(np.array_equal(transform(rgb), transform(rgb)) for transform in CONDITIONS.values())
    assert apply_low_light(rgb).mean() == pytest.approx(rgb.mean() / 4, abs=1)
    assert np.abs(np.diff(apply_blur(rgb).astype(int), axis=0)).max() < np.abs(np.diff(rgb.astype(int), axis=0)).max()
    changed = (apply_clutter(rgb) != rgb).any(2)
    assert changed.mean() > 0.02 and not changed[rgb.min(2) < 200].any()


def test_find_tasks_splits_partition_test_images(task):
    all_images, tuning, held_out = (
        set(find_tasks(task, split)[0].test_images) for split in ("all", "tuning", "held-out")
    )
    assert tuning | held_out == all_images and not tuning & held_out and 3 * len(tuning) == len(all_images)


def test_evaluate_image_scores_reads_loco_layout(tmp_path):
    for directory in (
        "Test/Good",
        "Test/logical_anomalies",
        "Test/structural_anomalies",
        "validation/good",
        "ground_truth",
    ):
        write_scenes(tmp_path / "pushpins" / directory, 1)
    scores = {"Good/000": 1, "logical_anomalies/000": 2, "structural_anomalies/000": 0}
    result = evaluate_image_scores(tmp_path, scores)
    assert result.kinds == {"logical_anomalies": 1, "structural_anomalies": 0} and result.mean_auroc == 0.5
    assert result.condition_std is None
    with pytest.raises(VadscoreError, match="no directory train/good"):
        evaluate_images(tmp_path)


def test_find_tasks_invalid_layout_raises(task, tmp_path):
    with pytest.raises(VadscoreError, match="holds no task"):
        find_tasks(tmp_path)
    copy = shutil.copytree(task, tmp_path / "copy")
    shutil.rmtree(copy / "test" / "logical_anomalies")
    with pytest.raises(VadscoreError, match="no anomalous test image"):
        find_tasks(copy)
    draw_scene(0).save(copy / "test" / "loose.png")
    with pytest.raises(VadscoreError, match=r"loose\.png is neither"):
        find_tasks(copy)


def test_eval_corrupt_image_is_named_and_excluded(task, tiny_model, tmp_path):
    copy = shutil.copytree(task, tmp_path / "copy")
    (copy / "test" / "good" / "000.png").write_bytes(b"\x89PNG")
    result = run_cli("images", "eval", copy, "--method", "features", "--model", tiny_model, "--json")
    assert (
        result.returncode == 1 and "000.png" in result.stderr and json.loads(result.stdout)["tasks"][0]["normal"] == 5
    )


@pytest.mark.parametrize("suffix", [".npy", ".tiff", ".png"])
def test_evaluate_image_scores_reduces_maps_by_max_and_errors_by_mean(task, tmp_path, suffix):
    for name in generate_scores(task, task.parent):
        values = np.uint8([[9, 0], [0, 0]] if "anomalies" in name else [[5, 5], [5, 5]])
        file = (tmp_path / name).with_suffix(suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, values) if suffix == ".npy" else Image.fromarray(
            np.float32(values) if suffix == ".tiff" else values
        ).save(file)
    assert evaluate_image_scores(task, maps=tmp_path).mean_auroc == 1
    assert evaluate_image_scores(task, errors=tmp_path).mean_auroc == 0
    assert evaluate_image_scores(task, errors=tmp_path, reverse=True).mean_auroc == 1
    if suffix == ".npy":
        np.save(file, np.array([{}]), allow_pickle=True)
    else:
        draw_scene(0).save(file)
    with pytest.raises(VadscoreError, match=file.name):
        evaluate_image_scores(task, maps=tmp_path)


def test_evaluate_image_scores_reads_spreadsheet_csv(task, tmp_path):
    scores = generate_scores(task, task)
    rows = [
        f"{str(score).replace('.', ',')};C:\\data\\bars\\{name.replace('/', chr(92))}" for name, score in scores.items()
    ]
    (tmp_path / "s.csv").write_text("\r\n".join(["My scores", "", "Score;Image", ";", *rows]), "utf-8-sig")
    assert evaluate_image_scores(task, tmp_path / "s.csv").mean_auroc == pytest.approx(compute_reference_auroc(scores))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,value\na,1", "no line names the columns"),
        ("image,score\n000.png,1", "could mean"),
        ("image,score\ngood/000.png,1", "no score for bars/test/good/001.png"),
        ("image,score\na,1\na,2", "line 3: a has another score"),
        ("image,score\na,nan", "line 2: 'nan' is not a number"),
        ("image,score\na,0,5", "line 2: the row has more cells"),
    ],
)
def test_evaluate_image_scores_invalid_table_raises(task, tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(VadscoreError, match=rf"s\.csv: .*{message}"):
        evaluate_image_scores(task, tmp_path / "s.csv")


@settings(max_examples=60)
@given(st.binary(max_size=30) | st.text('a1.,;"\n\r\0e-/\\', max_size=30).map(str.encode))
def test_evaluate_image_scores_arbitrary_bytes_raise_vadscore_error(task, content):
    (task.parent / "fuzz.csv").write_bytes(b"image,score\n" + content)
    with pytest.raises(VadscoreError):
        evaluate_image_scores(task, task.parent / "fuzz.csv")


def test_eval_imported_scores_loads_no_model(vid_ad, tmp_path):
    rows = [f"{name},{score}" for name, score in generate_scores(vid_ad, vid_ad).items()]
    (tmp_path / "s.csv").write_text("\n".join(["image,score", *rows]))
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import vadscore.__main__"
    command = [sys.executable, "-c", script, "images", "eval", vid_ad, "--scores", tmp_path / "s.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(word in printed for word in ("Stationery", "Low-light_CD", FAULTS[2], "PatchCore", "0.831"))
    assert not {"torch", "transformers", "onnxruntime"} & set(printed.splitlines()[-1].split())
