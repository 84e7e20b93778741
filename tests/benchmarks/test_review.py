"""Writing, opening and using the review page of a large run."""

import numpy as np
import pytest
from scipy import signal

from tests.browser import chromium, visit  # noqa: F401
from tests.factories.runs import write_run
from tests.factories.videos import render_frame, write_clip
from vadscore.report.review.page import write_report

SLIDE_SCRIPT = """() => {
  const slider = document.getElementById("slider");
  slider.value = slider.valueAsNumber > 0.2 ? 0.1 : 0.3;
  slider.dispatchEvent(new Event("input"));
  return document.body.offsetHeight;
}"""


@pytest.fixture(scope="module", params=[180, 1250])
def run(request, tmp_path_factory):
    """800 videos of `request.param` units. All refer to one file, which is opened for each."""
    directory = tmp_path_factory.mktemp("large")
    source = write_clip(directory / "a.mp4", [render_frame(0, (240, 320))] * 667, fps=1, options={"g": "30"})
    logit = signal.lfilter([0.44], [1, -0.9], np.random.default_rng(0).normal(size=(800, request.param)))
    videos = {f"cam{index}": 1 / (1 + np.exp(3 - row)) for index, row in enumerate(logit)}
    return write_run(directory / "run", videos, sources=dict.fromkeys(videos, source))


@pytest.fixture(scope="module")
def page_path(run):
    return write_report(run, run.parent / "review").page


def test_write_report_large_run(benchmark, run, tmp_path_factory):
    assert not benchmark.pedantic(lambda: write_report(run, tmp_path_factory.mktemp("review"))).failed


def test_page_load_large_run(benchmark, page_path, visit):  # noqa: F811
    page = visit(page_path)
    assert benchmark.pedantic(lambda: page.reload() and page.wait_for_selector("body[data-ready]"), rounds=3)


def test_threshold_change_large_run(benchmark, page_path, visit):  # noqa: F811
    page = visit(page_path)
    page.wait_for_selector("body[data-ready]")
    assert benchmark.pedantic(page.evaluate, [SLIDE_SCRIPT], rounds=10)
