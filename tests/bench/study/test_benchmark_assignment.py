"""A study of several benchmarks gives each the figures of a study of that benchmark alone."""

import numpy as np
import pytest

from tests.factories.runs import YES_NO
from tests.factories.studies import (
    SHIPPED_QUESTIONS,
    create_small_benchmark,
    generate_answers,
    write_answers,
    write_labels,
)
from vadscore import study

OPTIONS = {"bootstrap": 5, "only": ["readouts", "external"]}
UCF = {
    f"Arson{index:03}_x264" if video[1] else f"Normal_Videos_{index:03}_x264": video
    for index, video in enumerate(create_small_benchmark(6).values())
}
XD = {
    f"film{index}__#1_label_{'B1-0-0' if video[1] else 'A'}": video
    for index, video in enumerate(create_small_benchmark(5).values())
}


@pytest.fixture
def official_labels(tmp_path):
    """Both annotation files in their published formats. XD-Violence's omits the normal videos."""
    ucf_lines = [
        f"{name}.mp4  {'Arson' if intervals else 'Normal'}  {start}  {end}  -1  -1\n"
        for name, (_, intervals, _) in UCF.items()
        for start, end in intervals or [(-1, -1)]
    ]
    xd_lines = [f"{name} {start} {end}\n" for name, (_, intervals, _) in XD.items() for start, end in intervals]
    (tmp_path / "ucf.txt").write_text("".join(ucf_lines))
    (tmp_path / "xd.txt").write_text("".join(xd_lines))
    return [tmp_path / "ucf.txt", tmp_path / "xd.txt"]


def write_run(path, benchmark, questions=(YES_NO,)):
    return write_answers(path / "scores", benchmark, generate_answers(benchmark, questions))


def write_arrays(path, benchmark):
    (path / "scores").mkdir(parents=True)
    for name, answers in generate_answers(benchmark, [YES_NO]).items():
        np.save(path / "scores" / f"{name}.npy", np.repeat(np.exp(answers[YES_NO][:, 1]), 16)[: benchmark[name][0]])
    return path / "scores"


def get_metric_rows(result):
    return result.table("readouts" if "readouts" in result.tables else "external")


@pytest.mark.parametrize("write_source", [write_run, write_arrays])
def test_study_benchmarks_together_or_apart_give_same_metrics(tmp_path, official_labels, write_source):
    separate = [write_source(tmp_path / "ucf", UCF), write_source(tmp_path / "xd", XD)]
    combined = write_source(tmp_path / "both", UCF | XD)
    expected = [
        row
        for source, labels in zip(separate, official_labels, strict=True)
        for row in get_metric_rows(study(source, labels, **OPTIONS))
    ]
    for sources in separate, combined:
        result = study(sources, official_labels, **OPTIONS)
        assert get_metric_rows(result) == expected
        assert [row["videos"] for row in result.table("benchmarks")] == [len(UCF), len(XD)]
    assert (
        get_metric_rows(study(combined, official_labels[1], subset=True, **OPTIONS)) == expected[len(expected) // 2 :]
    )


@pytest.mark.parametrize("subset", [False, True])
def test_study_benchmarks_with_equal_video_names_stay_separate(tmp_path, subset):
    benchmarks = {"ped1": create_small_benchmark(6, "Test"), "ped2": create_small_benchmark(5, "Test")}
    runs = [write_run(tmp_path / name, benchmark) for name, benchmark in benchmarks.items()]
    label_files = [write_labels(tmp_path / f"{name}.csv", benchmark) for name, benchmark in benchmarks.items()]
    expected = [
        row
        for run, labels in zip(runs, label_files, strict=True)
        for row in get_metric_rows(study(run, labels, **OPTIONS))
    ]
    assert get_metric_rows(study(runs, label_files, subset=subset, **OPTIONS)) == expected
    notes = study(runs[0], label_files, subset=True, **OPTIONS).notes
    assert any("Counted in several benchmarks" in note for note in notes)


def test_study_scale_missing_on_one_benchmark_is_reported_for_that_run(tmp_path, official_labels):
    runs = [write_run(tmp_path / "ucf", UCF, [YES_NO, SHIPPED_QUESTIONS["0-5"]]), write_run(tmp_path / "xd", XD)]
    (missing,) = study(runs, official_labels, bootstrap=0, only="scales").sections["scales"].missing
    assert f"--out {runs[1]} " in missing.command
