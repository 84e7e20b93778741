"""Findings agree with their tables, for positive, negative and zero effects."""

import re

import numpy as np
import pytest

from tests.factories.runs import YES_NO, make_yes_no_loglik
from tests.factories.studies import (
    SHIPPED_QUESTIONS,
    build_frame_labels,
    create_small_benchmark,
    generate_answers,
    write_answers,
    write_imported_scores,
    write_labels,
)
from vadscore import study
from vadscore.report.latex import format_cell

BENCHMARK = create_small_benchmark(9)
NUMBER = re.compile(r"\[[^]]*\]|[+−]?\d+(?:[,.]\d+)*[%×]?")
"""An interval in brackets, or a number with its sign and unit."""
ANALYSES = ["readouts", "sampling", "enrichment", "mass", "smoothing"]


def generate_misleading_answers():
    """The likeliest answer knows a little, and the probabilities within each answer point the wrong way."""
    rng = np.random.default_rng(0)
    answers = {}
    for name, (frames, intervals, _) in BENCHMARK.items():
        truth = build_frame_labels(frames, intervals)[::16]
        says_yes = truth & (rng.random(len(truth)) < 0.4)
        answers[name] = {YES_NO: make_yes_no_loglik(0.5 * says_yes + 0.4 - 0.3 * truth + 0.05 * rng.random(len(truth)))}
    return answers


def generate_uneven_mass_answers():
    answers = generate_answers(BENCHMARK, [YES_NO, SHIPPED_QUESTIONS["0-5"]], separation=2.5)
    rng = np.random.default_rng(0)
    for video_answers in answers.values():
        for loglik in video_answers.values():
            loglik -= rng.random((len(loglik), 1)) * loglik.shape[1]
    return answers


RUNS = {
    "PROB ahead": generate_uneven_mass_answers,
    "PROB behind": generate_misleading_answers,
    "no difference": lambda: {
        name: {YES_NO: make_yes_no_loglik([0.2] * -(-item[0] // 16))} for name, item in BENCHMARK.items()
    },
}


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("findings")
    labels = write_labels(directory / "labels.csv", BENCHMARK)
    runs = {name: write_answers(directory / name, BENCHMARK, answers()) for name, answers in RUNS.items()}
    return {name: study(run, labels, bootstrap=0, only=ANALYSES) for name, run in runs.items()}


@pytest.fixture(params=RUNS)
def result(studies, request):
    return studies[request.param]


def join_findings(result, key):
    return " ".join(result.sections[key].findings).replace("−", "-")


def get_auroc_rows(result, table):
    return [row for row in result.table(table) if row["metric"] == "AUROC"]


def format_points(fraction):
    return f"{100 * round(fraction, 12) + 0:+.2f}"


def test_study_fixtures_have_positive_negative_and_zero_gap(studies):
    assert [np.sign(get_auroc_rows(item, "readouts")[0]["gap"]) for item in studies.values()] == [1, -1, 0]
    for words, item in zip(("rises with", "falls as", "the same at both"), studies.values(), strict=True):
        assert words in join_findings(item, "enrichment")


def test_sampling_finding_matches_table(result):
    rows = get_auroc_rows(result, "sampling")
    text = join_findings(result, "sampling")
    reaching = [row["answers"] for row in rows if row["PROB minus sampled"] <= 1e-12]
    listed = re.search(r"as good as PROB with ([\d, ]+) answers", text)
    claimed = [row["answers"] for row in rows] if "every number" in text else listed[1].split(", ") if listed else []
    assert list(map(int, claimed)) == reaching and ("stays below" in text) == (not reaching)
    assert f"{format_points(rows[-1]['sampled'] - rows[-1]['GEN'])} with 256" in text
    assert f"PROB changes it by {format_points(rows[0]['PROB'] - rows[0]['GEN'])}" in text
    assert ("of the gap" in text) == (rows[0]["PROB"] > rows[0]["GEN"])
    assert "between" not in result.charts["sampling"].title


def test_enrichment_finding_matches_table(result):
    (bottom, *_, top) = (row["enrichment"] for row in result.table("enrichment"))
    text = join_findings(result, "enrichment")
    assert f"{top:.2f}× their average in PROB's top tenth and {bottom:.2f}× in its bottom" in text
    assert ("rises with" in text, "falls as" in text) == (top > bottom + 1e-9, top < bottom - 1e-9)
    rows = sorted(result.table("enrichment-by-cell"), key=lambda row: row["frames"])
    modal_rows = {row["scale"]: row for row in rows}.values()
    best = max(modal_rows, key=lambda row: row["decile 10"])
    claim = f"on {best['scale']} has the richest top tenth, at {best['decile 10']:.2f}×"
    assert (claim in text) == (len(modal_rows) > 1)


def test_mass_finding_matches_table(result):
    (row,) = result.table("mass")
    conditions = result.table("mass-by-cell")
    lowest = [min(item["mass"] for item in conditions)] * (len(conditions) > 1)
    shares = [float(item) / 100 for item in re.findall(r"([\d.]+)%", join_findings(result, "mass"))]
    assert shares == pytest.approx([row["mass"], row["least mass"], *lowest, row["entropy over maximum"]], abs=6e-4)


def test_smoothing_finding_matches_table(result):
    text = join_findings(result, "smoothing")
    gaps = {row["sigma"]: row["gap"] for row in get_auroc_rows(result, "smoothing")}
    quoted = re.findall(r"([-+][\d.]+) at σ ([\d.]*\d)", text)
    assert len(quoted) >= 4 and all(value == format_points(gaps[float(sigma)]) for value, sigma in quoted)
    steps = np.diff(list(gaps.values()))
    trends = {"rises at every": (steps > 0).all(), "falls at every": (steps < 0).all()}
    trends["same at every"] = np.allclose(steps, 0)
    trends[f"lowest is {format_points(min(gaps.values()))}"] = not any(trends.values())
    assert {words: words in text for words in trends} == trends
    rows = get_auroc_rows(result, "smoothing-held-out")
    changes = (
        f"{format_points(row['sigma from other half'] - row['unsmoothed'])} for {row['readout']}" for row in rows
    )
    assert f"changes it by {', '.join(changes)}." in text
    assert (
        f"further {format_points(rows[0]['optimism'])} for GEN, {format_points(rows[1]['optimism'])} for PROB" in text
    )


def test_study_every_number_in_a_finding_is_in_a_table_of_its_section(tmp_path):
    scales = ["yes-no", "0-5"]
    controls = [
        "yes-no/w2",
        "0-5/w2",
        "yes-no/w3",
        "yes-no/reversed",
        "0-5/reversed",
        "yes-no/bf16",
        "yes-no/score-first",
    ]
    questions = [SHIPPED_QUESTIONS[name] for name in scales + controls]
    sources = [write_imported_scores(tmp_path / "imported.csv", BENCHMARK)]
    for size, model in enumerate(["small", "large"], 1):
        answers = generate_answers(BENCHMARK, questions, separation=size, seed=size, answer_noise=0.7)
        sources.append(write_answers(tmp_path / model, BENCHMARK, answers, model=model, parameter_count=size))
    result = study(sources, write_labels(tmp_path / "labels.csv", BENCHMARK), bootstrap=8)

    for key, section in result.sections.items():
        cells = [format_cell(cell) for table in section.tables for row in table.rows for cell in row.values()]
        tabulated = {text for cell in cells for text in cell} | set(NUMBER.findall(section.tables[0].title))
        # Names with digits, such as the scale `0-5`, are not numbers.
        text = re.sub(r"0-5|“.*?”|bfloat16|(T|top-[kp]) [\d.]+\d|(T|top-k) \d", "", " ".join(section.findings))
        assert section.findings and set(NUMBER.findall(text)) - tabulated == set(), key
