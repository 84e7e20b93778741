"""Which runs, videos and questions a study uses, and how it reports the others."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.commands import run_cli
from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik, write_run
from tests.factories.studies import (
    SHIPPED_QUESTIONS,
    create_small_benchmark,
    generate_answers,
    write_answers,
    write_imported_scores,
    write_labels,
)
from tests.factories.videos import write_clip
from vadscore import Question, VadscoreError, compare, evaluate, open_run
from vadscore.bench.estimates import Statistic, summarize_ratio
from vadscore.bench.labels import read_labels
from vadscore.bench.study import measurement
from vadscore.bench.study.controls import list_controls, select_main_questions
from vadscore.bench.study.runner import study
from vadscore.store.questions import INCIDENT_QUESTION_SET, read_questions
from vadscore.store.writer import RunWriter

BENCHMARK = create_small_benchmark(6)
FAST_OPTIONS = {"bootstrap": 30, "only": "readouts"}


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.csv", BENCHMARK)


@pytest.fixture
def run(tmp_path):
    def write(name="run", questions=(YES_NO,), benchmark=BENCHMARK, edit=None, seed=0, **metadata):
        answers = generate_answers(benchmark, questions, seed=seed)
        if edit:
            edit(answers)
        return write_answers(tmp_path / name, benchmark, answers, **metadata)

    return write


def test_study_metrics_and_intervals_equal_compare(run, labels):
    path = run()
    actual = study(open_run(path), read_labels(labels), seed=5, **FAST_OPTIONS).table("readouts")[1]
    expected = compare(path, path, labels, against_readout="gen", bootstrap=30, seed=5)
    assert actual["PROB"] == expected.first.ap
    assert (actual["gap low"], actual["gap high"]) == expected.difference.intervals["ap"]


def test_study_assigns_runs_to_benchmarks_by_video_names(run, labels, tmp_path):
    other = {f"film{n}_label_{'B1-0-0' if v[1] else 'A'}": v for n, v in enumerate(create_small_benchmark(5).values())}
    official = tmp_path / "annotations.txt"
    official.write_text("".join(f"{name} {v[1][0][0]} {v[1][0][1]}\n" for name, v in other.items() if v[1]))
    runs = [
        run("both", benchmark=BENCHMARK | other, model="A"),
        run("b1", model="B"),
        run("b2", [YES_NO], other, model="B"),
    ]
    result = study([*runs, runs[0]], [labels, official, labels], **FAST_OPTIONS)
    assert [(item["benchmark"], item["videos"], item["primary metric"]) for item in result.table("benchmarks")] == [
        ("labels.csv", 6, "AUROC"),
        ("5 XD-Violence videos", 5, "AP"),
    ]
    assert [item["model"] for item in result.table("readouts-by-cell")[::2]] == ["A", "B", "A", "B"]
    with pytest.raises(VadscoreError, match=r"both: scores but no label: film0"):
        study(runs[0], labels, **FAST_OPTIONS)
    with pytest.raises(VadscoreError, match=r"annotations\.txt: no run has any of its videos"):
        study(runs[1], [labels, official], **FAST_OPTIONS)
    with pytest.raises(VadscoreError, match="b2: none of the videos"):
        study(runs, labels, subset=True, **FAST_OPTIONS)


def test_study_subset_uses_same_videos_for_every_run(run, labels):
    fewer = dict(list(BENCHMARK.items())[:5])
    runs = [run("all"), run("fewer", benchmark=fewer)]
    with pytest.raises(VadscoreError, match="a label but no scores: v05"):
        study(runs, labels, **FAST_OPTIONS)
    result = study(runs, labels, subset=True, **FAST_OPTIONS)
    first, second = result.table("readouts-by-cell")[::2]
    assert (first.pop("model"), second.pop("model")) == ("up (all)", "up (fewer)")
    assert first == second
    assert any("Left out for all" in note and "v05" in note for note in result.notes)


def test_study_different_frame_counts_raise(run, labels):
    with pytest.raises(VadscoreError, match=r"v00 has 900 frames in .*b, but \d+ in .*a"):
        study([run("a"), run("b", benchmark=BENCHMARK | {"v00": (900, [], "")})], labels, **FAST_OPTIONS)


def test_study_partial_questions_are_compared_on_shared_videos(run, labels):
    questions = [
        SHIPPED_QUESTIONS[name] for name in ("0-9", "yes-no", "yes-no/explanation-first", "yes-no/score-first")
    ]

    def remove_answers(answers):
        for name in ("v00", "v01", "v04"):
            del answers[name][questions[0]], answers[name][questions[2]]
        for name in list(answers)[1:]:
            del answers[name][questions[3]]

    path = run(questions=questions, edit=remove_answers)
    result = study(path, labels, bootstrap=30, only=["readouts", "scales", "order"])
    assert {item["scale"] for item in result.table("readouts-by-cell")} == {"yes-no"}
    assert result.table("scales-partial")[0]["videos"] == 3
    actual = result.table("order-by-cell")[0]
    expected = compare(path, path, labels, select=questions[2].name, against_select="yes-no", subset=True)
    assert (actual["videos"], actual["PROB change"]) == (3, pytest.approx(expected.difference.auroc))
    assert any("left out" in note and "score-first" in note for note in result.notes)
    assert [missing_input.reason for missing_input in result.sections["order"].missing] == [
        "up has no score-first question beside a plain one."
    ]


def test_study_partial_control_uses_benchmark_draws(run, labels):
    question = SHIPPED_QUESTIONS["yes-no/w2"]
    path = run(questions=[YES_NO, question], edit=lambda answers: answers["v02"].pop(question))
    actual = study(path, labels, bootstrap=30, only="wording").table("wording-by-cell")[0]
    complete = evaluate(run("whole", [question]), labels)
    expected = complete.ranking.within(np.arange(6) != 2).resample(complete.rows.create_draws(30)).intervals()["auroc"]
    assert (actual["PROB low"], actual["PROB high"]) == pytest.approx(expected)


def test_study_interpolated_units_raise_or_are_excluded(run, labels):
    path = run()
    rows = make_rows(YES_NO, generate_answers(BENCHMARK, [YES_NO])["v01"][YES_NO], BENCHMARK["v01"][0])
    rows = rows.set_column(
        rows.column_names.index("scored"), rows.field("scored"), pa.array(np.arange(len(rows)) % 5 == 0)
    )
    video = open_run(path).videos["v01"]
    with RunWriter(path, make_metadata()) as writer:
        writer.append_rows(video, rows)
        writer.finish_video(video)
    with pytest.raises(VadscoreError, match=r"v01 \(--fast interpolated.*without --fast"):
        study(path, labels, **FAST_OPTIONS)
    assert study(path, labels, subset=True, **FAST_OPTIONS).table("benchmarks")[0]["videos"] == 5


def test_list_controls_classifies_by_attributes_not_names():
    levels = ("calm", "tense", "violent")
    safe = Question("safe", "Safe?", reversed=True)
    half = Question("half", "Fire?", logits="bfloat16")
    smoke = Question("smoke", "Smoke?")
    fire = Question("fire", "Fire?")
    mood = Question("mood", "Mood?", levels, True)
    assert select_main_questions([safe, half, smoke, fire, mood]) == [smoke, mood]
    actual = [(item.kind, item.variant, item.baseline) for item in list_controls([safe, half, smoke, fire, mood])]
    assert actual == [("polarity", safe, smoke), ("logits", half, fire), ("wording", fire, smoke)]
    kinds = [item.kind for item in list_controls(list(SHIPPED_QUESTIONS.values()))]
    assert {kind: kinds.count(kind) for kind in kinds} == {"wording": 21, "polarity": 28, "logits": 1, "order": 2}


def test_study_select_reversed_question_reverses_sampling(run, labels):
    question = SHIPPED_QUESTIONS["0-5/reversed"]
    path = run(questions=[SHIPPED_QUESTIONS["0-5"], question])
    actual = study(path, labels, select=question.name, only="sampling", bootstrap=0).table("sampling")[8]
    assert actual["PROB"] == evaluate(path, labels, select=question.name).auroc > 0.7
    assert actual["sampled"] == pytest.approx(actual["PROB"], abs=0.02)


def test_study_missing_input_has_score_command(run, labels):
    sources = {name: f"/my clips/{name}.mp4" for name in BENCHMARK}
    path = run(sources=sources, sampling="even")
    sections = study(path, labels, bootstrap=0, only=["scales", "order", "sizes"]).sections
    start = ["vadscore", "score", *sources.values(), "--out", str(path), "--model", "made/up"]
    start += ["--backend", "onnx", "--precision", "fp32", "--sampling", "even"]
    assert [shlex.split(missing_input.command) for missing_input in sections["order"].missing] == [
        [*start, "--questions", "study"],
        [*start, "--questions", "explanation"],
    ]
    assert sections["scales"].missing[0].command == sections["order"].missing[0].command
    assert not sections["sizes"].findings and "another size" in sections["sizes"].missing[0].reason

    custom_run = run("own", [replace(YES_NO, text="Fire?")])
    assert (
        f"--out {custom_run}-study "
        in study(custom_run, labels, bootstrap=0, only="wording").sections["wording"].missing[0].command
    )


def test_study_imported_scores_get_analyses_without_distributions(run, labels, tmp_path):
    table = write_imported_scores(tmp_path / "theirs.csv", BENCHMARK)
    result = study(table, labels, bootstrap=10)
    with_findings = [key for key, section in result.sections.items() if section.findings]
    assert with_findings == ["ties", "estimators", "detection", "resolution", "classes", "smoothing", "external"]
    assert all(section.findings or section.missing for section in result.sections.values())
    assert result.table("smoothing")[4]["theirs.csv (imported)"] == evaluate(table, labels, smooth=4).auroc
    assert evaluate(table, labels).trapezoid_inflated
    assert result.table("estimators")[0]["trapezoid above bound"] == 1

    path = run()
    mixed = study([table, path], labels, bootstrap=10, readout="gen", only=["external", "ties", "classes"])
    expected = compare(path, table, labels, readout="gen", bootstrap=10).difference
    actual = mixed.table("external-paired")[0]
    assert (actual["AP"], actual["AP low"]) == pytest.approx((expected.ap, expected.intervals["ap"][0]))
    assert mixed.table("ties")[2] == result.table("ties")[0], "imported scores join no mean"


def test_study_constant_scores_report_no_gain(tmp_path):
    labels = write_labels(tmp_path / "labels.csv", {"a": (64, [(0, 32)], ""), "b": (64, [], "")})
    result = study(write_run(tmp_path / "run", {"a": [0.2] * 4, "b": [0.2] * 4}), labels, bootstrap=20)
    text = json.dumps(result.to_dict(), allow_nan=False)
    assert "nan" not in text.lower().split()
    assert "PROB ranks as well as GEN" in text and "PROB wins 0 of 2" in text
    assert result.table("decomposition")[0]["tie-breaking share"] is None
    assert "cannot be cut into two halves" in result.sections["smoothing"].missing[0].reason
    assert "name no class" in result.sections["classes"].missing[0].reason
    assert "gap low" not in result.table("readouts")[0] and "have no intervals" in result.notes[0]

    backwards = write_run(
        tmp_path / "backwards", {"a": {YES_NO: make_yes_no_loglik([0.1, 0.1, 0.3, 0.3])}, "b": [0.2] * 4}
    )
    assert "PROB ranks worse than GEN" in study(backwards, labels, **FAST_OPTIONS).sections["readouts"].findings[0]


def test_classes_one_anomalous_video_has_no_interval(run, tmp_path):
    benchmark = dict(list(BENCHMARK.items())[:5])
    result = study(run(benchmark=benchmark), write_labels(tmp_path / "five.csv", benchmark), only="classes")
    assert {item["class"]: item["gap low"] is None for item in result.table("classes")} == {
        "Fire": False,
        "Theft": True,
    }
    assert any("one class only" in note for note in result.notes)


def test_summarize_ratio_uncertain_denominator_has_no_interval():
    part = np.array([1.0, 1, 1, 1])
    assert summarize_ratio(part, np.array([2.0, 2, 2, 2])) == Statistic(0.5, 0.5, 0.5, "percent")
    assert summarize_ratio(part, np.array([2.0, -1, 2, 3])) == Statistic(0.5, form="percent")
    assert summarize_ratio(part, -part).value is None


def test_sizes_compares_within_families(run, labels):
    sizes = {"x/Qwen3-VL-8B": 8, "x/InternVL3_5-4B": 4, "x/Qwen3-VL-2B": 2, "x/Other-7B": 7}
    runs = [run(str(size), model=model, parameter_count=size) for model, size in sizes.items()]
    steps = study(runs, labels, bootstrap=0, only="sizes").table("sizes")
    assert {(item["from"], item["to"]) for item in steps} == {("Qwen3-VL-2B", "Qwen3-VL-8B")}
    assert "different families" in study(runs[:2], labels, bootstrap=0, only="sizes").sections["sizes"].findings[0]


def test_study_result_is_independent_of_thread_count(run, labels, monkeypatch):
    path = run(questions=[YES_NO, SHIPPED_QUESTIONS["0-5"]])
    results = []
    for thread_count in (1, 4):
        monkeypatch.setattr(measurement, "resolve_thread_count", lambda thread_count=thread_count: thread_count)
        results.append(study(path, labels, bootstrap=70, only=["decomposition", "sampling"]).to_dict())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["tie"]}, "unknown analysis 'tie'; choose from readouts"),
        ({"select": ["0-9"]}, "none of the selected questions, only yes-no"),
        ({"select": ["yes-no", "0-9"]}, "no run has a question named '0-9'"),
        ({"bootstrap": 10**6}, "bootstrap must be between 0 and 10,000"),
        ({"seed": -1}, "seed must be"),
        ({"far": 2}, "from 0 to 1"),
        ({"readout": "mean"}, "unknown readout"),
    ],
)
def test_study_invalid_option_raises(run, labels, options, message):
    with pytest.raises(VadscoreError, match=message):
        study(run(), labels, **options)


def test_study_suggested_commands_add_missing_analyses(tiny_model, tmp_path):
    clip = write_clip(tmp_path / "my clips" / "a.mp4", 32)
    labels = tmp_path / "labels.csv"
    labels.write_text("video,start,end,class\na,16,32,fire\n")
    any_mass = "--min-mass", 0  # Random weights give the answers little mass.
    assert (
        run_cli("score", clip, "--out", tmp_path / "run", "--model", tiny_model, "--scale", "0-5", *any_mass).returncode
        == 0
    )
    only = ["scales", "thresholds", "wording", "polarity", "order", "precision"]
    before = study(tmp_path / "run", labels, only=only)
    assert not any(section.findings for section in before.sections.values())
    first, slow = before.missing_by_command
    assert [section.key for item in before.missing_by_command[first].values() for section in item] == only
    for command in first, slow:
        process = run_cli(*shlex.split(command)[1:], *any_mass)
        assert process.returncode == 0, process.stderr
    after = study(tmp_path / "run", labels, only=only)
    assert all(section.findings for section in after.sections.values()) and not after.missing_by_command


def test_study_dual_encoder_is_treated_as_imported_scores(run, labels):
    dual = run("dual", read_questions(INCIDENT_QUESTION_SET), model="made/dual")
    result = study(dual, labels, bootstrap=10)
    assert result.table("external")[0]["AUROC"] == evaluate(dual, labels).auroc
    missing = {
        section.key for reasons in result.missing_by_command.values() for item in reasons.values() for section in item
    }
    assert missing == {key for key, section in result.sections.items() if not section.findings} > {"sampling", "mass"}
    (command,) = result.missing_by_command
    assert command.endswith(f"--out {dual}-study --questions study")

    mixed = study([dual, run()], labels, bootstrap=10, only=["readouts", "external"])
    assert mixed.table("readouts") == study(run(), labels, bootstrap=10, only="readouts").table("readouts")
    assert mixed.table("external-paired")[0]["minus"] == "dual"


def test_study_wide_table_has_one_detector_per_column(labels, tmp_path):
    lines = [f"{name},0,{frames},{len(intervals)},0\n" for name, (frames, intervals, _) in BENCHMARK.items()]
    (tmp_path / "wide.csv").write_text("video,start,end,knows,guesses\n" + "".join(lines))
    actual = study(tmp_path / "wide.csv", labels, bootstrap=0, only="external").table("external")
    expected = [(name, evaluate(tmp_path / "wide.csv", labels, select=name).auroc) for name in ("knows", "guesses")]
    assert [(item["scores"], item["AUROC"]) for item in actual] == expected


def test_study_reverse_negates_imported_scores_and_not_runs(run, labels, tmp_path):
    sources = [write_imported_scores(tmp_path / "theirs.csv", BENCHMARK), run()]
    plain, reversed_ = (
        study(sources, labels, bootstrap=0, only=["external", "readouts"], reverse=flag) for flag in (False, True)
    )
    assert reversed_.table("external")[0]["AUROC"] == pytest.approx(1 - plain.table("external")[0]["AUROC"])
    assert reversed_.table("readouts") == plain.table("readouts")
