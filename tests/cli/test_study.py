"""The `study` command and its output directory."""

import base64
import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, visit  # noqa: F401
from tests.commands import run_cli
from tests.factories.studies import (
    SHIPPED_QUESTIONS,
    create_small_benchmark,
    generate_answers,
    write_answers,
    write_labels,
)
from vadscore import study
from vadscore.bench.estimates import Statistic
from vadscore.bench.tables import Table
from vadscore.report.latex import ROWS_PER_PAGE, to_latex
from vadscore.report.study.charts import draw_chart

MODEL = "=<b>x_1 & $y$ [bold]"
BENCHMARK = create_small_benchmark(6)


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    questions = [SHIPPED_QUESTIONS[name] for name in ("yes-no", "0-5", "yes-no/w2", "yes-no/reversed", "yes-no/bf16")]
    run = write_answers(directory / "run", BENCHMARK, generate_answers(BENCHMARK, questions), model=MODEL)
    return "study", run, "--labels", write_labels(directory / "labels.csv", BENCHMARK), "--bootstrap", 20


@pytest.fixture(scope="module")
def study_output(arguments, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("out")
    result = run_cli(*arguments, "--out", output_directory)
    assert result.returncode == 0, result.stderr
    return output_directory, json.loads((output_directory / "study.json").read_text()), result


def test_study_prints_findings_to_stdout_and_notes_to_stderr(study_output):
    output_directory, stored, result = study_output
    assert all(text in result.stdout for item in stored["analyses"].values() for text in item["findings"])
    assert MODEL in result.stdout
    assert "Not made: sizes, order, external" in result.stderr and str(output_directory / "index.html") in result.stderr
    assert "rank nothing" in result.stderr


def test_study_writes_every_table_and_figure_in_both_formats(study_output):
    output_directory, stored, _ = study_output
    assert stored["format"] == 1 and len(stored["figures"]) == 17
    for key in stored["figures"]:
        assert (output_directory / "figures" / f"{key}.png").read_bytes().startswith(b"\x89PNG")
        assert (output_directory / "figures" / f"{key}.pdf").read_bytes().startswith(b"%PDF")
    for key, records in stored["tables"].items():
        with (output_directory / "tables" / f"{key}.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        escaped = {None: "", MODEL: f"'{MODEL}"}
        assert rows == [{name: escaped.get(value, str(value)) for name, value in item.items()} for item in records]
        assert (output_directory / "tables" / f"{key}.tex").read_text(encoding="utf-8").isascii()


def test_page_as_single_file_shows_findings_first(study_output, visit, tmp_path):  # noqa: F811
    output_directory, stored, _ = study_output
    (tmp_path / "alone.html").write_bytes((output_directory / "index.html").read_bytes())
    page = visit(tmp_path / "alone.html", viewport={"width": 400, "height": 800})
    assert page.locator("h2").all_inner_texts()[:4] == ["Contents", "Findings", "Not made", "Detector cards"]
    assert page.locator("#findings p").first.inner_text() == stored["analyses"]["readouts"]["findings"][0]
    assert page.locator("#cards h3").inner_text() == MODEL and not page.locator("b").count()
    assert page.locator("#not-made pre").last.inner_text().endswith("--questions explanation")
    assert f"{100 * stored['tables']['readouts'][0]['gap']:+.2f}" in page.locator("#table-readouts").inner_text()
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == len(stored["figures"])
    assert page.evaluate("[...document.links].every(link => !link.hash || document.querySelector(link.hash))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_page_as_single_file_downloads_every_table_and_figure(study_output, visit, tmp_path):  # noqa: F811
    output_directory, stored, _ = study_output
    page = visit(shutil.copy(output_directory / "index.html", tmp_path))
    links = dict(
        page.evaluate("[...document.links].filter(link => !link.hash).map(link => [link.download, link.href])")
    )
    paths = [f"tables/{key}.{suffix}" for key in stored["tables"] for suffix in ("csv", "tex")]
    paths += [f"figures/{key}.pdf" for key in stored["figures"]]
    expected = {Path(path).name: (output_directory / path).read_bytes() for path in paths}
    assert {name: base64.b64decode(url.partition(";base64,")[2]) for name, url in links.items()} == expected
    for name in ("readouts.csv", "readouts.pdf"):
        with page.expect_download() as download:
            page.locator(f"[download='{name}']").click()
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (name, expected[name])


def test_page_lists_every_section_and_missing_analysis(study_output, visit):  # noqa: F811
    output_directory, stored, _ = study_output
    page = visit(output_directory / "index.html")
    assert page.locator("#contents a").all_inner_texts() == page.locator("h2").all_inner_texts()[1:]
    missing_text = page.locator("#not-made").inner_text()
    for analysis in stored["analyses"].values():
        assert (analysis["title"] in missing_text) == bool(analysis["lacks"])
        assert analysis["findings"] or analysis["lacks"]


def test_page_table_with_hidden_columns_shows_scroll_hint(study_output, visit):  # noqa: F811
    page = visit(study_output[0] / "index.html", viewport={"width": 390, "height": 800})
    hint = page.locator("#table-decomposition .scroll-hint")
    expect(hint).to_be_visible()
    expect(hint).to_have_text("Scroll sideways for more columns →")
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(hint).to_be_hidden()
    page.locator("#table-enrichment-by-cell summary").click(position={"x": 5, "y": 5})
    expect(page.locator("#table-enrichment-by-cell .scroll-hint")).to_be_visible()


def test_draw_chart_has_axis_titles_units_and_complete_legend(arguments):
    charts = study(arguments[1], arguments[3], bootstrap=5).charts
    assert len(charts) == 17
    for key, chart in charts.items():
        figure = draw_chart(chart)
        (legend,) = figure.legends
        labels = [text.get_text() for text in legend.get_texts()]
        for axes in figure.axes:
            assert axes.get_xlabel() and axes.get_title("left"), key
            assert re.search(r", .*(points|%|×|count)", axes.get_ylabel()), key
        series = {name for name in chart.series for row in chart.rows if name in row}
        assert all(any(name.split()[-1] in label for label in labels) for name in series), key
        cells = [row[name] for row in chart.rows for name in series if name in row]
        has_intervals = any(cell.low is not None and cell.high > cell.low for cell in cells)
        interval_labels = [label for label in labels if label.startswith(("band: ", "vertical line: "))]
        assert len(interval_labels) == has_intervals and len(labels) >= len(series) + has_intervals, key
        bounds = legend.get_window_extent()
        assert bounds.x0 >= 0 and bounds.x1 <= figure.bbox.width, key


def test_page_in_print_cuts_no_column(study_output, visit):  # noqa: F811
    page = visit(study_output[0] / "index.html", viewport={"width": 680, "height": 900})  # A4, less its margins
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    widest = "Math.max(...[...document.querySelectorAll('th, td')].map(cell => cell.getBoundingClientRect().right))"
    assert page.evaluate(widest) > 680
    page.emulate_media(media="print")
    assert page.evaluate(widest) <= 680


def test_study_without_bootstrap_never_mentions_intervals(arguments):
    study_result = study(arguments[1], arguments[3], bootstrap=0)
    texts = [
        item.title
        for item in (*study_result.charts.values(), *study_result.tables.values(), *study_result.sections.values())
    ]
    texts += [text for section in study_result.sections.values() for text in (section.method, *section.findings)]
    assert not [text for text in texts if re.search("interval|resample|95%", text, re.IGNORECASE)]
    assert (
        "95% intervals" in study(arguments[1], arguments[3], bootstrap=5, only="readouts").charts["readouts-gap"].title
    )


def test_study_in_same_directory_replaces_only_own_files(arguments, tmp_path):
    assert run_cli(*arguments, "--out", tmp_path, "--only", "headroom").returncode == 0
    (tmp_path / "tables" / "mine.csv").write_text("kept")
    result = run_cli(*arguments, "--out", tmp_path, "--only", "precision", "--json")
    assert json.loads(result.stdout) == json.loads((tmp_path / "study.json").read_text())
    names = {file.name for file in (tmp_path / "tables").glob("*.csv")}
    assert names == {"benchmarks.csv", "mine.csv", "precision.csv", "precision-by-cell.csv"}


@pytest.mark.parametrize("name", ["index.html", "study.json", "tables"])
def test_study_foreign_files_are_not_overwritten(arguments, tmp_path, name):
    (tmp_path / name).write_text("[]")
    result = run_cli(*arguments, "--out", tmp_path)
    assert result.returncode == 2 and f"{name} is not from a study" in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["[]"]


def test_study_missing_run_writes_nothing(arguments, tmp_path):
    result = run_cli(*arguments, tmp_path / "nowhere", "--out", tmp_path / "out")
    assert result.returncode == 2 and "nowhere: there is no such file" in result.stderr
    assert not (tmp_path / "out").exists()


def test_to_latex_escapes_text_and_paginates():
    row = {"model": r"[a]_\input{b} 5% & #1", "gap": Statistic(-0.0123, -0.02, 0.01, "gain"), "units": 1200}
    text = to_latex(Table("key", "At σ 4", [row] * (ROWS_PER_PAGE + 1)))
    cells = r"{[}a{]}\_\textbackslash{}input\{b\} 5\% \& \#1 & $-$1.23 {\scriptsize {[}$-$2.00, +1.00{]}} & 1,200 \\"
    assert text.count(cells) == ROWS_PER_PAGE + 1
    assert re.findall(r"begin\{tabular\}\{(\w+)\}", text) == ["lrr", "lrr"]
    assert text.count(r"\label{tab:key}") == 1 and r"At $\sigma$ 4" in text
