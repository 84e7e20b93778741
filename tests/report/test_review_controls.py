# ruff: noqa: F811
"""The selection, the threshold, the keyboard, the layout on a phone, and what a shared page discloses."""

import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, visit  # noqa: F401
from tests.commands import run_cli
from tests.factories.boxes import write_run_with_box
from tests.factories.recordings import add_camera, add_video, make_scores
from tests.factories.runs import write_run
from tests.factories.videos import write_clip
from tests.report.review_helpers import (  # noqa: F401
    get_curve_point,
    get_row_texts,
    press_keys,
    review,
    save_labels,
    wait_until_ready,
)
from vadscore import Scorer, write_report
from vadscore.store.files import compute_digest
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Events, in order: gate 2-4 (fire), gate 12-15 (theft), yard 5-6 (theft)."""
    run = tmp_path_factory.mktemp("controls") / "run"
    add_camera(run, "gate", make_scores(16, (2, 4, 0.9), (12, 15, 0.7)), 1.8e9, 16, zone="UTC", fire=[2, 3])
    return add_camera(run, "yard", make_scores(16, (5, 6, 0.6)), 1.8e9, 16, zone="UTC")


def test_player_reaches_end_of_event_pauses_with_event_selected(review, run):
    page = review(run)
    page.evaluate("player.playbackRate = 8")
    press_keys(page, " ")
    page.wait_for_function("() => player.paused && player.currentTime > 3")
    assert page.evaluate("player.currentTime") == pytest.approx(4, abs=0.1)
    press_keys(page, "t")
    assert get_row_texts(page, "tag") == ["✓ true", "", ""]


def test_mark_after_playhead_leaves_event_applies_to_event_on_screen(review, run):
    page = review(run)
    page.evaluate("player.currentTime = 9")  # as the video's own controls do
    expect(page.locator("#true")).to_be_disabled()
    press_keys(page, "t")
    expect(page.locator("#notice")).to_contain_text("Nothing is selected")
    page.evaluate("player.playbackRate = 2")
    press_keys(page, ["ArrowRight", "ArrowRight", " "])
    page.wait_for_function("() => player.currentTime > 12.1 && !(player.playbackRate = 0)")
    expect(page.locator("#selection")).to_contain_text("Event 2")
    press_keys(page, "t")
    assert get_row_texts(page, "tag") == ["", "✓ true", ""]


@pytest.mark.parametrize(("control", "value"), [("#camera", "yard"), ("#kind", "theft")])
def test_mark_event_hidden_by_filter_changes_nothing(review, run, control, value):
    page = review(run)
    page.select_option(control, value)
    press_keys(page, "t")
    page.mouse.click(*get_curve_point(page, 3 / 16))
    press_keys(page, ["f", "ArrowLeft", "t"])
    page.reload()
    press_keys(wait_until_ready(page), "t")
    expect(page.locator("#progress")).to_have_text("Marked: 0 of 3 events")


def test_list_low_scores_show_no_kind_or_a_qualified_one(review, tmp_path):
    scores = make_scores(30, (0, 30, 0.001), (2, 3, 0.9), (12, 13, 0.3), (22, 23, 0.02))
    page = review(add_camera(tmp_path / "run", "gate", scores, 1.8e9, 30, suffix=""), "--threshold", 0.01, status=1)
    assert get_row_texts(page, "kind") == ["theft", "possibly theft", "Low score"]
    weights = page.locator(".row .kind").evaluate_all("kinds => kinds.map(kind => getComputedStyle(kind).fontWeight)")
    assert weights == ["700", "400", "400"]
    press_keys(page, "nn")
    expect(page.locator("#selection")).to_have_text(re.compile(r"Event 3 · 2027"))


def test_threshold_input_always_ends_with_threshold_in_effect(review, run):
    page = review(run, "--threshold", 0.65)
    box = page.locator("#threshold")
    result = page.locator("#threshold-result")
    box.fill("0.8")
    box.fill("1.5")
    expect(result).to_have_text("Enter 0 to 1")
    box.blur()
    assert (box.input_value(), result.text_content()) == ("0.8", "1 event")
    box.fill("")
    assert (box.get_attribute("placeholder"), result.text_content()) == ("0.65", "2 events")
    page.evaluate("slider.value = slider.max; slider.oninput()")  # while the input has the focus
    assert re.fullmatch(r"0\.(9|899)", box.input_value())
    expect(result).to_have_text("1 event")


@pytest.mark.parametrize("is_dated", [False, True])
def test_list_fractional_seconds_shows_times_of_command(review, tmp_path, is_dated):
    run = tmp_path / "run"
    scores = make_scores(200, (3, 7, 0.9), (40, 52, 0.8), (130, 131, 0.7))
    if is_dated:
        add_video(run, "a", scores, started=1.8e9 + 0.3, zone="UTC")
    else:
        write_run(run, {"a": scores}, fps=29.97)
    page = review(run, "--threshold", 0.5, status=0 if is_dated else 1)
    time_pattern = r"\d+:\d\d[:.]\d+"
    table_lines = run_cli("events", run, "--threshold", 0.5).stdout.splitlines()
    expected = [times[:2] for line in table_lines if len(times := re.findall(time_pattern, line)) == 3]
    assert len(expected) == 3
    assert [re.findall(time_pattern, text) for text in get_row_texts(page, "time-range")] == expected


def test_overlay_linked_file_shows_zone_and_box_of_current_unit(review, tmp_path):
    source = write_clip(tmp_path / "gate.mp4", 128, fps=16)
    video = Video("gate/0", str(source), compute_digest(source), fps=16.0, frame_count=128, camera="gate")
    run = write_run_with_box(
        tmp_path / "run", video, CameraConfig("gate", zones={"<b>path": [(0, 0.5), (1, 0.5), (1, 1)]})
    )
    page = review(run)
    expect(page.locator("#overlay text")).to_have_text(["<b>path"])
    press_keys(page, ["ArrowRight"] * 2)
    expect(page.locator("#overlay text")).to_have_text(["<b>path", "person"])
    player = page.locator("#player").bounding_box()
    box = page.locator("#overlay .box").bounding_box()
    frame_width = player["height"] * 4 / 3
    frame_left = player["x"] + (player["width"] - frame_width) / 2
    expected = frame_left + 0.25 * frame_width, player["y"] + 0.5 * player["height"], 0.5 * frame_width
    assert (box["x"], box["y"], box["width"]) == pytest.approx(expected, abs=6)


def test_space_activates_focused_button_but_plays_after_click(review, run):
    page = review(run)
    page.focus("#show-help")
    press_keys(page, " ")
    expect(page.locator("#help")).to_be_visible()
    press_keys(page, ["Escape"])
    page.click("#true")
    press_keys(page, " ")
    expect(page.locator("#player")).to_have_js_property("paused", False)


@pytest.mark.parametrize("width", [320, 390])
def test_layout_phone_fits_width_and_shows_player_with_buttons(review, run, width):
    page = review(run, viewport={"width": width, "height": 750}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#list").bounding_box()["height"] >= 3 * 84
    for selector in "#player", "#curve", "#true", "#next", "#save":
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.98)
    page.locator(".row").nth(2).tap()
    expect(page.locator("#name")).to_have_text("yard")
    for selector in "#player", "#true":
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.98)


def test_write_report_clips_contains_no_local_path(visit, tiny_siglip, tmp_path):
    videos = [write_clip(tmp_path / "videos" / f"{seed}.mp4", 64, seed=seed) for seed in range(3)]
    (tmp_path / "videos" / "broken.mp4").write_bytes(b"not a video")
    Scorer(tiny_siglip).score_into(tmp_path / "run", tmp_path / "videos")
    videos[1].unlink()
    write_clip(videos[2], 64, seed=9)
    report = write_report(tmp_path / "run", tmp_path / "report", clips=True)
    assert len(report.failed) == 2
    for path in filter(Path.is_file, (tmp_path / "report").rglob("*")):
        for local_path in tmp_path.parent, tiny_siglip.parent, sys.prefix:
            assert str(local_path).encode() not in path.read_bytes(), (path, local_path)
    page = wait_until_ready(visit(report.page))
    press_keys(page, "t")
    save_labels(page, tmp_path)
    assert page.text_content("#eval").startswith("vadscore eval run --labels labels-")
