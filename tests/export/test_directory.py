import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.commands import run_cli
from tests.export.tiny_graphs import convert_to_format_1, get_tiny_checkpoint, get_tiny_graphs
from tests.factories.videos import write_clip
from vadscore import Scorer, VadscoreError
from vadscore.engine import exporting
from vadscore.engine.exporting import export
from vadscore.engine.scoring.settings import Settings
from vadscore.export.directory import create_directory_atomically


@pytest.fixture(scope="module")
def export_case(tmp_path_factory):
    """An exported directory whose checkpoint was deleted, a clip, and the checkpoint's scores for the clip."""
    root = tmp_path_factory.mktemp("export")
    checkpoint = shutil.copytree(get_tiny_checkpoint("smolvlm").directory, root / "tiny")
    clip = write_clip(root / "a.mp4")
    expected = compute_scores(checkpoint, clip)
    assert run_cli("export", checkpoint, "--out", root / "exported").returncode == 0
    shutil.rmtree(checkpoint)
    return root / "exported", clip, expected


@pytest.fixture
def moved_directory(export_case, monkeypatch, tmp_path):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(export_case[0], tmp_path / "else where")


def compute_scores(model, clip):
    return [unit.score() for unit in Scorer(model, device="cpu").score(clip)]


def get_score_error(model, clip):
    run = model.parent / "run"
    result = run_cli("score", clip, "--out", run, "--model", model, "--device", "cpu")
    assert result.returncode == 2 and not list(run.rglob("*.parquet"))
    return result.stderr


def test_score_moved_export_needs_no_checkpoint_or_cache(moved_directory, export_case):
    assert compute_scores(moved_directory, export_case[1]) == export_case[2]
    assert not list(moved_directory.glob("*.safetensors"))


def test_export_graphs_contain_no_local_paths(moved_directory):
    assert all(sys.prefix.encode() not in path.read_bytes() for path in moved_directory.glob("*.onnx"))
    assert all(b"decoder.py" not in path.read_bytes() for path in moved_directory.glob("*.onnx"))


def test_score_modified_weights_after_passed_check_exits_with_error(moved_directory, export_case):
    compute_scores(convert_to_format_1(moved_directory), export_case[1])
    weights = moved_directory / "language.onnx.data"
    (np.fromfile(weights, np.float32) * 1.1).tofile(weights)
    actual, stock = re.search(
        r"(-\d+\.\d+) here and (-\d+\.\d+) in stock", get_score_error(moved_directory, export_case[1])
    ).groups()
    assert abs(float(actual) - float(stock)) > 1e-3


def test_score_modified_probe_reports_both_values(moved_directory, export_case):
    probe = json.loads((convert_to_format_1(moved_directory) / "probe.json").read_text())
    expected = probe["loglik"][0][0]
    probe["loglik"][0][0] = -99.0
    (moved_directory / "probe.json").write_text(json.dumps(probe))
    actual = re.search(r"(-\d+\.\d+) here and -99\.00000 in stock", get_score_error(moved_directory, export_case[1]))[1]
    assert float(actual) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["language.onnx", "vision.onnx.data", "probe.png"])
@pytest.mark.parametrize("kept_fraction", [None, 0.5])
def test_score_missing_or_truncated_file_exits_with_error(name, kept_fraction, moved_directory, export_case):
    content = (convert_to_format_1(moved_directory) / name).read_bytes()
    (moved_directory / name).unlink()
    if kept_fraction:
        (moved_directory / name).write_bytes(content[: int(kept_fraction * len(content))])
    assert re.search("export again", get_score_error(moved_directory, export_case[1]))


@pytest.mark.parametrize("escape_kind", ["relative", "absolute", "link", "attribute"])
def test_score_weights_outside_directory_exits_with_error(escape_kind, moved_directory, export_case, tmp_path):
    weights = convert_to_format_1(moved_directory) / "vision.onnx.data"
    outside = shutil.copyfile(weights, tmp_path / "outside")
    model = onnx.load(moved_directory / "vision.onnx", load_external_data=False)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.external_data)
    if escape_kind == "link":
        weights.unlink()
        weights.symlink_to(outside)
    else:
        if escape_kind == "attribute":
            model.graph.node.append(onnx.helper.make_node("Constant", [], ["stray"], value=tensor))
            tensor = model.graph.node[-1].attribute[0].t
        (location,) = (entry for entry in tensor.external_data if entry.key == "location")
        location.value = str(outside) if escape_kind == "absolute" else "../outside"
    (moved_directory / "vision.onnx").write_bytes(model.SerializeToString())
    assert "not a file in its directory" in get_score_error(moved_directory, export_case[1])


def test_export_empty_cache_leaves_no_cached_copy(monkeypatch, tmp_path):
    graphs = get_tiny_graphs("smolvlm", "fp32")
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    copy = lambda checkpoint, precision, directory: [shutil.copy(path, directory) for path in graphs.glob("*.onnx*")]  # noqa: E731
    monkeypatch.setattr("vadscore.export.graphs.write_graphs", copy)
    monkeypatch.setattr(exporting, "_write_probe", lambda *arguments: None)
    out = export(get_tiny_checkpoint("smolvlm").directory, tmp_path / "out")
    assert {path.parent for path in tmp_path.rglob("*.onnx*")} == {out}


def test_create_directory_atomically_after_kill_removes_leftovers(tmp_path):
    script = f"""
from pathlib import Path
from vadscore.export.directory import create_directory_atomically
with create_directory_atomically(Path({str(tmp_path / "out")!r})) as directory:
    (directory / "vision.onnx").write_text("half")
    print(flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
        process.wait()
    assert not (tmp_path / "out").exists()
    with create_directory_atomically(tmp_path / "out") as directory:
        (directory / "whole").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "whole"]


def test_export_interrupted_leaves_no_files(monkeypatch, tmp_path):
    def interrupt(directory, *arguments):
        (directory / "probe.png").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(exporting, "_write_probe", interrupt)
    with pytest.raises(KeyboardInterrupt):
        export(get_tiny_checkpoint("smolvlm").directory, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_export_invalid_arguments_raises_before_writing(export_case, monkeypatch, tmp_path):
    model = get_tiny_checkpoint("smolvlm").directory
    monkeypatch.setattr("vadscore.engine.scoring.defaults.count_gpus", lambda: 0)
    (tmp_path / "images.json").write_text("{}")
    for arguments, message in [
        ((model, tmp_path), "not empty"),
        ((tmp_path, tmp_path / "out"), "vadscore images export"),
        ((model, tmp_path / "out", "fp4"), "unknown precision"),
        ((export_case[0], tmp_path / "out"), "already an exported directory"),
        ((model, tmp_path / "out", None, True), "needs an NVIDIA GPU"),
        ((model, tmp_path / "out", None, False, "cuda"), "no device cuda"),
    ]:
        with pytest.raises(VadscoreError, match=message):
            export(*arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["images.json"]


@pytest.mark.parametrize(
    ("precision", "gpus", "device", "expected"),
    [("bf16", 1, None, "cuda"), ("fp8", 1, None, "cuda"), ("bf16", 0, None, "cpu"), ("fp32", 1, None, "cpu"),
     ("bf16", 1, "cpu", "cpu")],
)  # fmt: skip
def test_select_probe_device_half_precision_prefers_gpu(precision, gpus, device, expected, monkeypatch):
    monkeypatch.setattr("vadscore.engine.scoring.defaults.count_gpus", lambda: gpus)
    assert exporting._select_probe_device(precision, Settings(device=device)) == expected
