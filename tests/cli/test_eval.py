import csv
import json
import subprocess
import sys

import pytest

from tests.commands import run_cli
from tests.factories.runs import write_run

METRICS = {"auroc", "ap", "ap_trapezoid", "max_precision", "ap_worst", "ap_best", "ap_expected", "tpr_at_far"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("eval")
    write_run(directory / "run", {"=door": [0.1, 0.4, 0.9], "-yard": [0.2, 0.3], "roof": [0.6, 0.7, 0.1]})
    labels = "video,start,end,class\n=door.mp4,16,48,[bold]$\x1b[2Jfire\n'-yard,,\nroof,16,32,theft\n"
    (directory / "labels.csv").write_text(labels)
    (directory / "scores.csv").write_text(run_cli("table", directory / "run").stdout)
    rows = list(csv.DictReader((directory / "scores.csv").read_text().splitlines()))
    wide = [
        f"{row['video']},{row['start']},{row['end']},{row['score']},-{row['score']},{round(float(row['score']))}"
        for row in rows
    ]
    (directory / "wide.csv").write_text("\n\n".join(["video,start,end,=Ours,a_b & c,Rounded", *wide]))
    return directory


@pytest.fixture
def run_eval(directory, monkeypatch):
    monkeypatch.chdir(directory)
    return lambda arguments: run_cli("eval", "--labels", "labels.csv", *arguments.split())


def test_eval_json_has_counts_metrics_and_requested_intervals(run_eval):
    unresampled, resampled = (
        json.loads(run_eval(f"run --json {options}").stdout) for options in ("", "--bootstrap 200")
    )
    assert unresampled.keys() >= METRICS | {"distinct", "modal_share"} and "intervals" not in unresampled
    assert (unresampled["videos"], unresampled["frames"], unresampled["positives"], unresampled["auroc"]) == (
        3,
        128,
        48,
        14 / 15,
    )
    assert resampled["intervals"].keys() > {"auroc", "ap", "eer", "auroc_macro", "auroc_anomalous", "map"}
    assert resampled["bootstrap"]["left_out"] > 0


def test_eval_run_against_its_table_has_no_difference(run_eval):
    result = json.loads(run_eval("run --against scores.csv --json").stdout)
    assert result["difference"] == {key: [0, 0] for key in result["intervals"]}
    assert all(result[key] == result["against"][key] for key in METRICS)


def test_eval_two_readouts_gives_classes_and_sweep(run_eval):
    result = json.loads(run_eval("run --against-readout gen --per-class --sweep 0,1 --json").stdout)
    assert result["observed_difference"]["auroc"] == result["auroc"] - result["against"]["auroc"] > 0
    assert result["sweep"][0]["difference"] == {key: result["difference"][key] for key in ("auroc", "ap")}
    assert result["classes"]["theft"]["positives"] == 16


@pytest.mark.parametrize("options", ["--bootstrap 50", "--against-readout gen"])
def test_eval_table_prints_card_and_escapes_user_text(run_eval, options):
    result = run_eval(f"run --per-class --sweep 0,1 {options}")
    assert result.returncode == 0
    for text in "made/up", "half-open", "0.9333", r"[bold]$\x1b[2Jfire", "resamples of whole videos":
        assert text in result.stdout
    assert "left out" in result.stderr


@pytest.mark.parametrize(("name", "start"), [("a/b.PNG", b"\x89PNG"), ("b.pdf", b"%PDF"), ("b.svg", b"<?xml")])
def test_eval_plot_writes_format_of_suffix(run_eval, directory, name, start):
    assert run_eval(f"run --against-readout gen --plot {name}").returncode == 0
    assert (directory / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere: there is no such file"),
        ("run --plot x.doc", ".png, .pdf, .svg"),
        ("run --sweep 1..4", "--sweep takes numbers"),
        ("run --intervals closed", "half-open, inclusive, one-based"),
        ("run --readout best", "prob, gen"),
        ("run --stride 8", "per-video files"),
        ("run --csv --latex", "choose one of"),
        ("scores.csv --alerts", "--alerts needs --fps"),
        ("run --alerts --level video", "--level video discards"),
        ("run --alerts --merge -1", "merge must be"),
        ("run --alerts --alarm-budget nan", "alarm_budget must be"),
        ("run --fps 25", "--fps only applies with --alerts"),
        ("scores.csv --per-source", "none of the scores is a run"),
        ("run --per-source --select x", "takes no --select"),
        ("run --level clip", "frame, video"),
        ("run --offset -1", "offset must be"),
        ("run --threshold nan", "finite"),
        ("scores.csv --readout gen", "are not a run"),
    ],
)
def test_eval_invalid_call_exits_with_status_2(run_eval, arguments, message):
    result = run_eval(arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("table", ["scores.csv", "wide.csv"])
def test_eval_table_input_imports_nothing_heavy(directory, table):
    command = [sys.executable, "-X", "importtime", "-m", "vadscore", "eval", directory / table, "--bootstrap", "9"]
    result = subprocess.run(
        [*command, "--labels", directory / "labels.csv"], capture_output=True, text=True, check=True
    )
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {"numba", "pandas", "matplotlib", "scipy", "torch", "onnxruntime"}


def test_eval_several_scores_equal_separate_evaluations(run_eval):
    result = json.loads(run_eval("run wide.csv --json").stdout)
    assert [detector["name"] for detector in result] == ["run", "=Ours", "a_b & c", "Rounded"]
    single = json.loads(run_eval("wide.csv --select Rounded --bootstrap 1000 --json").stdout)
    assert single.items() <= result[3].items()
    assert ["auroc" in detector["best"] and "eer" in detector["best"] for detector in result] == [
        True,
        True,
        False,
        False,
    ]
    pair = json.loads(run_eval("wide.csv --select =Ours --against-select Rounded --json").stdout)
    expected = {"against": "Rounded"} | {key: pair[key] for key in ("difference", "observed_difference")}
    assert result[0]["differences"][2] == expected and result[1]["differences"] == []


def test_eval_repeated_against_compares_with_all(run_eval):
    result = json.loads(run_eval("run --against scores.csv --against run --json").stdout)
    assert [item["against"] for item in result[0]["differences"]] == [item["name"] for item in result[1:]]
    assert len({detector["name"] for detector in result}) == 3


def test_eval_leaderboard_marks_best_in_text_csv_and_latex(run_eval):
    lines = run_eval("wide.csv --per-class").stdout.splitlines()
    ours_line, negated_line = (next(line for line in lines if line.startswith(name)) for name in ("=Ours", "a_b & c"))
    assert (
        ours_line.split()[1:3] == ["0.9333", "*"]
        and negated_line.split()[3:5] != ["0.0667", "*"]
        and "0.0667" in negated_line
    )
    assert any(line.split() == ["theft", "1.0000", "*", "0.0000", "0.8750"] for line in lines)

    rows = list(csv.DictReader(run_eval("wide.csv --csv --sweep 1").stdout.splitlines()))
    expected = json.loads(run_eval("wide.csv --json").stdout)
    assert [(row["detector"], row["minus"], row["sigma"]) for row in rows[:6]] == [
        ("'=Ours", "", ""),
        ("a_b & c", "", ""),
        ("Rounded", "", ""),
        ("'=Ours", "a_b & c", ""),
        ("'=Ours", "Rounded", ""),
        ("'=Ours", "", "1"),
    ]
    assert [row["best"].split() for row in rows[:3]] == [detector["best"] for detector in expected]
    assert [float(rows[2][key]) for key in ("eer low", "eer high")] == expected[2]["intervals"]["eer"]
    assert float(rows[4]["map"]) == expected[0]["differences"][1]["observed_difference"]["map"]

    latex = run_eval("wide.csv --latex --bootstrap 0").stdout
    assert r"=Ours & \textbf{93.33} &" in latex and r"a\_b \& c & 6.67 &" in latex and "interval" not in latex
    assert r"=Ours & a\_b \& c & +86.67 &" in latex


def test_eval_video_level_ranks_by_highest_score(run_eval):
    result = json.loads(run_eval("run --level video --json").stdout)
    assert [result[key] for key in ("auroc", "positives", "frames", "auroc_macro", "far_normal")] == [
        1,
        2,
        None,
        None,
        0,
    ]
    assert "by their highest score" in run_eval("run wide.csv --level video").stdout
