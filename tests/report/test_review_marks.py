# ruff: noqa: F811
import json
import os
import random
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import vadscore
from tests.browser import chromium, visit  # noqa: F401
from tests.factories.recordings import add_camera, add_video, make_scores
from tests.factories.videos import render_frame, write_clip
from tests.report.review_helpers import (  # noqa: F401
    drag_on_curve,
    get_curve_point,
    get_row_texts,
    press_keys,
    review,
    save_labels,
    wait_until_ready,
)
from vadscore import Scorer, write_report
from vadscore.bench.labels import read_labels
from vadscore.store.files import compute_key

SCORES = make_scores(20, (2, 9, 0.4), (4, 6, 0.9), (15, 17, 0.7))


@pytest.fixture
def page(review, tmp_path):
    """Events: 4-6 and 15-17. At a threshold of 0.3, the first is 2-9."""
    return review(add_video(tmp_path / "my run", "door", SCORES), "--threshold", 0.5, status=1)


def test_mark_true_over_true_mark_extends_it(page, tmp_path):
    page.click("#true")
    drag_on_curve(page, 0.17, 0.38)
    page.click("#true")
    page.click("#true")
    assert save_labels(page, tmp_path) == {"door": [(48, 128)]}


def test_clear_custom_mark_removes_only_that_mark(page, tmp_path):
    drag_on_curve(page, 0.52, 0.58)
    press_keys(page, "tnt")
    page.mouse.click(*get_curve_point(page, 0.65))
    press_keys(page, "u")
    assert save_labels(page, tmp_path) == {"door": [(160, 192), (240, 272)]}
    page.mouse.click(*get_curve_point(page, 0.55))
    expect(page.locator("#selection")).to_have_text("Your selection · 0:10.0 – 0:12.0")
    press_keys(page, "u")
    assert save_labels(page, tmp_path) == {"door": [(240, 272)]}


@pytest.mark.parametrize("key", "az")
def test_rest_normal_reverted_keeps_other_marks(page, key):
    press_keys(page, "fa")
    expect(page.locator("#normal")).to_have_attribute("aria-pressed", "true")
    press_keys(page, key)
    expect(page.locator("#normal")).to_have_attribute("aria-pressed", "false")
    assert get_row_texts(page, "tag") == ["✕ false", ""]


@pytest.mark.parametrize(("start", "end"), [(0.32, 0.43), (0.27, 0.33), (0.17, 0.38)])
@pytest.mark.parametrize("reselect", [False, True])
def test_clear_selection_touching_marked_event_keeps_mark_of_event(page, tmp_path, start, end, reselect):
    press_keys(page, "t")
    drag_on_curve(page, start, end)
    press_keys(page, "t")
    page.reload()
    wait_until_ready(page)
    if reselect:
        page.mouse.click(*get_curve_point(page, 0.325))
    press_keys(page, "u")
    first_frame = 48 if reselect and start < 0.2 else 64  # The click selects only the part after the event.
    assert save_labels(page, tmp_path) == {"door": [(first_frame, 96)]}


def test_clear_merged_event_needs_second_press(page, tmp_path):
    press_keys(page, "tnt")
    page.fill("#threshold", "0.01")
    expect(page.locator(".row")).to_have_count(1)
    press_keys(page, "u")
    expect(page.locator("#notice")).to_contain_text("Press Clear again")
    expect(page.locator("#mark-count")).to_have_text("2")
    press_keys(page, "u")
    expect(page.locator("#mark-count")).to_have_text("0")


def test_rest_normal_unmarked_event_stays_unreviewed(page, tmp_path):
    press_keys(page, "ta")
    expect(page.locator("#notice")).to_contain_text("Not included: 1 event")
    assert get_row_texts(page, "tag") == ["✓ true", ""]
    path = tmp_path / "labels.csv"
    save_labels(page, path)
    assert path.read_text() == 'video,start,end,reviewed\ndoor,64,96,"0-240;272-320"\n'
    reviewed = read_labels(path).videos["door"].reviewed
    assert [(interval.start, interval.end) for interval in reviewed] == [(0, 240), (272, 320)]
    press_keys(page, "nf")
    save_labels(page, path)
    assert path.read_text() == "video,start,end\ndoor,64,96\n"


def test_marks_other_question_or_search_are_separate(review, tiny_siglip, tmp_path):
    run = tmp_path / "run"
    clip = write_clip(tmp_path / "a.mp4", 64)
    Scorer(tiny_siglip).score_into(run, clip)
    Scorer(tiny_siglip, ask=["a cat"]).score_into(run, clip)
    Image.fromarray(render_frame(40)).save(tmp_path / "van.png")
    page = review(run)
    press_keys(page, "t")

    def open_report(**options):
        page.goto(write_report(run, tmp_path / "report", previews=0, **options).page.as_uri())
        return wait_until_ready(page).locator(".row .tag").first

    for options in {"ask": "a van"}, {"like": tmp_path / "van.png"}, {"select": "a cat"}:
        expect(open_report(**options)).to_have_text("")
        drag_on_curve(page, 0, 1)
        press_keys(page, "f")
    expect(open_report(ask="a cat")).to_have_text("✕ false")
    expect(open_report()).to_have_text("✓ true")
    open_report(ask="a dog")
    page.click("#show-marks")
    page.click("#import-marks")
    assert get_row_texts(page, "tag") == ["✓ true"]


def test_list_after_threshold_change_agrees_with_labels(page, tmp_path):
    press_keys(page, "t")
    page.fill("#threshold", "0.3")
    assert get_row_texts(page, "tag") == ["partly true", ""]
    press_keys(page, "f")
    expect(page.locator("#notice")).to_contain_text("was kept")
    assert (get_row_texts(page, "tag"), save_labels(page, tmp_path)) == (["partly true", ""], {"door": [(64, 96)]})
    press_keys(page, "uuf")
    assert (get_row_texts(page, "tag"), save_labels(page, tmp_path)) == (["✕ false", ""], {"door": []})


def test_eval_command_as_shown_reads_newest_labels(page, tmp_path):
    (downloads := tmp_path / "Downloads").mkdir()
    press_keys(page, "f")
    save_labels(page, downloads)
    expect(page.locator("#saved")).to_contain_text("no incident yet")
    press_keys(page, "t")
    save_labels(page, downloads)
    expect(page.locator("#learning")).to_have_js_property("hidden", True)
    environment = {"PATH": os.defpath, "PYTHONPATH": str(Path(vadscore.__file__).parents[1])}
    result = subprocess.check_output(page.text_content("#eval") + " --json", shell=True, cwd=downloads, env=environment)
    assert len(list(downloads.iterdir())) == 2 and json.loads(result)["auroc"] == 1


def test_marks_from_earlier_releases_other_pages_and_tabs_survive(review, tmp_path):
    run = add_camera(tmp_path / "run", "gate", SCORES, 1.8e9, 10, suffix="")
    page = review(run, "--since", "2027-01-15T08:00:03Z", "--threshold", 0.5, status=1)
    for name, started, marks in ("gate/0", None, [[0, 16, True]]), ("gate/1", 1.8e9 + 10, [[80, 112, True]]):
        key = f"vadscore-review-1:{compute_key(str(run), name, '', started)}"
        page.evaluate("([key, marks]) => localStorage.setItem(key, JSON.stringify(marks))", [key, marks])
    page.reload()
    assert get_row_texts(wait_until_ready(page), "tag") == ["", "✓ true"]
    (other := page.context.new_page()).goto(page.url)
    press_keys(wait_until_ready(other), "t")
    expect(page.locator(".row .tag").first).to_have_text("✓ true")
    assert save_labels(page, tmp_path) == {"gate/0": [(0, 16), (64, 96)], "gate/1": [(80, 112)]}
    press_keys(page, "nu")
    page.reload()
    assert get_row_texts(wait_until_ready(page), "tag") == ["✓ true", ""]


READ_STATE_SCRIPT = """keys => [
    keys.map(key => JSON.parse(localStorage.getItem(key)) ?? []),
    selection.textContent,
    [...rows.children].map(row => [row.querySelector(".time-range").textContent, row.dataset.verdict]),
]"""


def parse_seconds(text):
    return slice(*map(int, re.findall(r"08:00:(\d\d)", text) or (0, 0)))


def test_marks_random_actions_match_reference_model(review, tmp_path):
    """The model has a verdict for each second: t, f, n for normal, or a space. Clear is pressed twice."""
    run = add_camera(tmp_path / "run", "gate", SCORES, 1.8e9, zone="UTC", suffix="")
    rng = random.Random(0)
    page = review(run, status=1)
    keys = [f"vadscore-review-1:{compute_key(str(run), f'gate/{index}', '', None)}" for index in range(5)]
    actions = {"drag": 6, "click": 3, "threshold": 2, "reload": 0.3}
    actions |= {"t": 5, "f": 5, "u": 3, "a": 2, "z": 3, "n": 1, "p": 1}
    expected = np.full(20, " ")
    history = []

    def read_state():
        stored, selection_text, rows = page.evaluate(READ_STATE_SCRIPT, keys)
        frames = np.full((5, 64), " ")
        for file_frames, marks in zip(frames, stored, strict=True):
            for start, end, is_true, is_rest, _ in marks:
                file_frames[start:end] = "t" if is_true else "n" if is_rest else "f"
        return frames.ravel(), parse_seconds(selection_text), [(parse_seconds(text), verdict) for text, verdict in rows]

    _, selection, rows = read_state()
    for action in rng.choices(list(actions), list(actions.values()), k=150):
        states = [expected.copy()]
        selected = expected[selection]
        if action == "drag":
            drag_on_curve(page, rng.random(), rng.random())
        elif action == "click":
            page.mouse.click(*get_curve_point(page, rng.random()))
        elif action == "threshold":
            page.fill("#threshold", rng.choice(["0.05", "0.3", "0.5", "0.8"]))
        elif action == "reload":
            page.reload()
            wait_until_ready(page)
            history.clear()
        else:
            press_keys(page, action)
        if action == "t":
            selected[:] = "t"
        elif action == "f":
            selected[(selected != "t") | (selected == "t").all()] = "f"
        elif action == "u":
            states.append(read_state()[0][::16])
            press_keys(page, "u")
            selected[:] = " "
        elif action == "a":
            is_unmarked = expected == " "
            for event, _ in rows:
                is_unmarked[event] &= "t" in expected[event]
            if is_unmarked.any():
                expected[is_unmarked] = "n"
            else:
                expected[expected == "n"] = " "
        if action == "z" and history:
            expected = history.pop()
        else:
            history += [before for before, after in pairwise([*states, expected]) if (before != after).any()]

        frames, selection, rows = read_state()
        assert frames.tolist() == expected.repeat(16).tolist(), action
        for event, verdict in rows:
            verdicts = set(expected[event])
            assert (verdict == "true") == (verdicts == {"t"})
            assert ("true" in verdict) == ("t" in verdicts)
            assert (verdict == "") == (verdicts == {" "})
    frames = np.zeros((5, 64), bool)
    for name, intervals in save_labels(page, tmp_path).items():
        for start, end in intervals:
            frames[int(name[-1]), start:end] = True
    assert frames.any() and (frames.ravel() == (expected == "t").repeat(16)).all()
