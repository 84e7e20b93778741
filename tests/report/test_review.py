# ruff: noqa: F811
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import chromium, visit  # noqa: F401
from tests.commands import run_cli
from tests.factories.recordings import add_video, make_scores
from tests.factories.runs import write_run
from tests.factories.videos import read_frame_number, render_frame, write_clip, write_with_cover
from tests.report.review_helpers import (  # noqa: F401
    drag_on_curve,
    get_curve_point,
    get_row_texts,
    press_keys,
    read_displayed_second,
    review,
    save_labels,
    wait_until_ready,
)
from vadscore.bench.labels import read_labels
from vadscore.engine.search import find_events
from vadscore.report.review.page import write_report

UNSAFE_NAME = '=<img src=x onerror=alert(1)>, "#?%20"'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Events, in order: door 4-7, UNSAFE_NAME 2-4, old 12-14, door 15-17."""
    directory = tmp_path_factory.mktemp("review")
    door = write_clip(directory / "door.mp4", 320, fps=16)
    add_video(directory / "run", "door", make_scores(20, (4, 7, 0.9), (15, 17, 0.4)), door, interpolated=[1, 2])
    add_video(
        directory / "run",
        UNSAFE_NAME,
        make_scores(20, (2, 4, 0.8)),
        shutil.copy(door, directory / f"{UNSAFE_NAME}.mp4"),
    )
    old = write_clip(directory / "old.avi", 320, fps=16, codec="mpeg4")
    return add_video(directory / "run", "old", make_scores(20, (12, 14, 0.7)), old)


def test_player_clicks_and_keys_seek_in_files_and_clips(review, run):
    page = review(run)
    assert read_displayed_second(page) == 2  # a little before the event
    page.mouse.click(*get_curve_point(page, 0.78))
    assert read_displayed_second(page) == pytest.approx(15.6, abs=0.1)
    expect(page.locator(".legend")).to_contain_text("Score (PROB) 0.400 Likeliest answer (GEN) 0.00")
    expect(page.locator("#selection")).to_have_text("Event 4 · 0:15.0 – 0:17.0")
    press_keys(page, "nn")
    expect(page.locator("#player")).to_have_js_property("paused", False)
    assert read_displayed_second(page) == 10
    page.mouse.click(*get_curve_point(page, 0.1))
    expect(page.locator("#player-error")).to_be_visible()
    press_keys(page, "ppn")
    assert read_displayed_second(page) == 0
    press_keys(page, ["ArrowRight"])
    assert read_displayed_second(page) == 1
    press_keys(page, " ")
    expect(page.locator("#player")).to_have_js_property("paused", True)
    page.evaluate("player.playbackRate = 4")
    press_keys(page, " ")
    expect(page.locator("#position")).not_to_have_text("0:01")


def test_list_unsafe_names_stay_text_and_thumbnails_show_peak(review, run, tmp_path):
    page = review(run)
    assert page.locator(".row .name").all_text_contents() == ["door", UNSAFE_NAME, "old", "door"]
    page.locator(".row").nth(1).click()
    expect(page.locator("#name")).to_have_text(UNSAFE_NAME)
    urls = [image.get_attribute("src") for image in page.locator(".row img").all()]
    assert [read_frame_number(np.asarray(Image.open(tmp_path / "report" / url))) for url in urls] == [
        72,
        40,
        200,
        248,
    ]
    expect(page.locator(".row img").first).to_have_js_property("naturalWidth", 64)
    page.fill("#search", "OL")
    assert page.locator(".row .name").all_text_contents() == ["old"]


def test_slider_any_threshold_lists_events_of_command(review, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a", "</script><!--"):
        scores = np.where(rng.random(300) < 0.03, np.nan, 0.5 + 0.02 * rng.integers(0, 9, 300) / 8)
        run = add_video(tmp_path / "run", name, scores, started=1_800_000_000.0, zone="Asia/Tokyo")
    page = review(run, "--top", 3, "--merge", 1)
    expect(page.locator("#player-error")).to_contain_text("live camera")
    expect(page.locator("#position")).to_contain_text("2027-01-15 17:0")
    for threshold in (0.501, 0.511, 0.519):
        page.locator("#slider").fill(str(threshold))
        events = find_events(run, threshold=threshold, merge=1)
        expect(page.locator("#event-count")).to_have_text(str(len(events)))
        expect(page.locator("#threshold-result")).to_have_text(f"{len(events)} events")
        row_count = page.evaluate("document.querySelectorAll('.row').length")
        expected = [
            (e.video, f"2027-01-15 {format_time_of_day(e.start_s)} – {format_time_of_day(e.end_s)}")
            for e in events[:row_count]
        ]
        names, times = (page.locator(f".row .{part}").all_text_contents() for part in ("name", "time-range"))
        assert row_count > 5 and list(zip(names, times, strict=True)) == expected
    page.fill("#threshold", "0.9")
    expect(page.locator("#empty")).to_be_visible()
    page.click("#reset")
    expect(page.locator(".row")).to_have_count(3)


def format_time_of_day(seconds):
    return f"17:{seconds // 60:02.0f}:{seconds % 60:02.0f}"


def test_save_labels_after_new_report_gives_file_that_eval_reads(review, run, tmp_path):
    page = review(run)
    labels = tmp_path / "labels.csv"
    expect(page.locator("#save")).to_be_disabled()
    press_keys(page, "tnfnfu")
    write_report(run, tmp_path / "report", threshold=0.3)
    page.reload()
    assert wait_until_ready(page).locator(".row .tag").all_text_contents() == ["✓ true", "✕ false", "", ""]
    assert save_labels(page, labels) == {"door": [(64, 112)], UNSAFE_NAME: []}
    assert "\n\"'=<img" in labels.read_text()
    for phrase in ("Left out: 1 video", "1 event without a verdict", "--subset"):
        expect(page.locator("#saved")).to_contain_text(phrase)
    assert '"videos": 2' in run_cli("eval", run, "--labels", labels, "--subset", "--json").stdout

    page.locator(".row").first.click()
    drag_on_curve(page, 0.52, 0.58)
    press_keys(page, "t")
    page.check("#assume-normal")
    assert save_labels(page, labels) == {"door": [(64, 112), (160, 192)], UNSAFE_NAME: [], "old": []}
    assert '"videos": 3' in run_cli("eval", run, "--labels", labels, "--json").stdout


def test_save_labels_with_labels_option_applies_corrections(review, run, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text('video,start,end,class\ndoor.mp4,60,100,"theft, petty"\ndoor.mp4,230,260,fall\nold,,,\n')
    page = review(run, "--labels", labels)
    tags = ["labelled anomalous", "", "labelled normal", "labelled anomalous"]
    assert page.locator(".row .tag").all_text_contents() == tags
    press_keys(page, "nannf")
    assert save_labels(page, labels) == {"door": [(60, 100), (230, 240)], UNSAFE_NAME: [], "old": []}
    assert read_labels(labels).videos["door"].classes == ("fall", "theft, petty")


def test_write_report_clips_is_self_contained_without_stale_media(visit, run, tmp_path):
    write_report(run, tmp_path / "a", clips=True)
    (tmp_path / "a" / "media" / "mine.jpg").touch()
    page = write_report(run, tmp_path / "a", clips=True, top=1).page
    assert len(list((tmp_path / "a" / "media").iterdir())) == 3
    assert "door.mp4" not in page.read_text()
    assert read_displayed_second(wait_until_ready(visit((tmp_path / "a").rename(tmp_path / "b") / "index.html"))) == 2


def test_player_page_moved_alone_finds_video(visit, run, tmp_path):
    write_report(run, tmp_path / "a" / "deep" / "er", readout="gen")
    page = wait_until_ready(visit((tmp_path / "a" / "deep" / "er").rename(tmp_path / "b") / "index.html"))
    assert read_displayed_second(page) == 2
    assert all("ERR_FILE_NOT_FOUND" in fault for fault in page.faults)  # the relative link, which is tried first
    page.faults.clear()


def test_player_changed_video_shows_error(review, tmp_path):
    run = add_video(tmp_path / "run", "a", make_scores(2), write_clip(tmp_path / "a.mp4", 32), finished=False)
    write_clip(tmp_path / "a.mp4", 32, seed=1)
    page = review(run, status=1)
    expect(page.locator("#player-error")).to_contain_text("has changed since it was scored")
    expect(page.locator("#note")).to_contain_text("Incomplete")
    assert not list((tmp_path / "report" / "media").iterdir())


def test_list_many_events_renders_only_visible_rows(review, tmp_path):
    videos = {f"cam{index:03}": make_scores(40, (9, 12, 0.2 + index / 1100)) for index in range(800)}
    page = review(write_run(tmp_path / "run", videos), "--threshold", 0.15, status=1)
    page.locator("#list").evaluate("list => list.scrollTop = 1e9")
    expect(page.locator(".row").last).to_contain_text("800")
    assert page.locator(".row").count() < 20
    page.click("#show-days")
    press_keys(page, "n")
    expect(page.locator("#name")).to_have_text("cam798")


def test_report_invalid_arguments_leaves_files_unchanged(run, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    (tmp_path / "labels.csv").write_text("video,start,end\nother,,\n")
    for arguments, message in {
        ("--out", tmp_path): "not a review page",
        ("--out", tmp_path / "labels.csv"): "takes a directory",
        ("--out", tmp_path / "new", "--labels", tmp_path / "labels.csv"): "none of the run's",
    }.items():
        result = run_cli("report", run, *arguments)
        assert result.returncode == 2 and message in result.stderr
    assert (tmp_path / "index.html").read_text() == "mine" and not (tmp_path / "new").exists()


def test_intro_dismissed_stays_hidden(review, run):
    page = review(run)
    for phrase in ("most likely show an incident", "True", "Save labels", "PROB is", "GEN its"):
        expect(page.locator("#intro")).to_contain_text(phrase, use_inner_text=True)
    page.click("#dismiss-intro")
    page.reload()
    expect(wait_until_ready(page).locator("#intro")).to_be_hidden()
    page.click("#show-help")
    expect(page.locator("#help")).to_be_visible()
    press_keys(page, "t")
    expect(page.locator("#progress")).to_have_text("Marked: 0 of 4 events")


def test_view_state_survives_drag_threshold_change_and_reload(review, run):
    page = review(run)
    press_keys(page, "n")
    drag_on_curve(page, 0.6, 0.7)
    press_keys(page, "n")
    expect(page.locator("#selection")).to_contain_text("Event 3")
    page.fill("#threshold", "0.75")
    press_keys(page, "n")
    expect(page.locator("#notice")).to_have_text("That is the end of the list.")
    press_keys(page, "p")
    page.fill("#threshold", "0.3")
    page.mouse.click(*get_curve_point(page, 0.175))
    page.fill("#search", "o")
    page.reload()
    expect(wait_until_ready(page).locator("#selection")).to_have_text("Event 2 · 0:02.0 – 0:04.0")
    assert read_displayed_second(page) == pytest.approx(3.5, abs=0.1)
    assert (page.input_value("#threshold"), page.input_value("#search")) == ("0.3", "o")
    press_keys(page, "n")
    expect(page.locator("#name")).to_have_text("old")


def test_player_duplicate_touched_cover_art_and_frame_directory_sources_play(review, tmp_path):
    (frames := tmp_path / "frames").mkdir()
    for index in range(90):
        Image.fromarray(render_frame(index)).save(frames / f"{index:03}.png")
    first = write_clip(tmp_path / "a.avi", 48, fps=16, codec="mpeg4")
    sources = first, shutil.copy(first, tmp_path / "b.avi"), write_with_cover(tmp_path / "cover.mp4", 90), frames
    for source in sources:
        run = add_video(tmp_path / "run", source.name, make_scores(3, (2, 3, 0.9)), source)
    os.utime(first, (0, 0))
    page = review(run)
    expect(page.locator(".row img")).to_have_count(4)
    for frame in 16, 16, 30, 25:
        assert read_displayed_second(page) == 0
        press_keys(page, ["ArrowRight"])
        assert 16 * read_displayed_second(page) == frame
        assert page.evaluate("player.src").endswith("cover.mp4") == (page.inner_text("#name") == "cover.mp4")
        press_keys(page, "n")


def test_list_long_names_show_differences(review, tmp_path):
    prefix = "warehouse-north-loading-dock-overview-camera-main-stream"
    names = [f"{prefix}-{side}-{prefix}-{part}-{prefix}" for side in ("left", "right") for part in ("0417", "0418")]
    page = review(write_run(tmp_path / "run", dict.fromkeys(names, make_scores(9, (2, 3, 0.9)))), status=1)
    assert len(set(get_row_texts(page, "name"))) == 4
    assert page.locator(".row .name").evaluate_all(
        "names => names.every(name => name.scrollHeight <= name.clientHeight + 1)"
    )


@pytest.mark.parametrize(("width", "height"), [(768, 1024), (1024, 768), (1280, 680)])
def test_layout_tablet_and_laptop_shows_player_buttons_and_list(review, run, width, height):
    page = review(run, viewport={"width": width, "height": height}, has_touch=True)
    page.locator(".row").nth(3).tap()
    for part in "#player", "#curve", "#true", "#next", "#save", ".row[aria-current=true]":
        expect(page.locator(part)).to_be_in_viewport(ratio=0.98)


def test_page_live_event_shows_alert_image(review, tmp_path):
    run = add_video(tmp_path / "run", "gate", make_scores(40, (5, 9, 0.6), (7, 8, 0.9), (20, 22, 0.5)), started=1.8e9)
    (run / "pictures").mkdir()
    alerts = [{"video": "gate", "peak_s": 30.5}]
    for second, name in (5, "pictures/start.jpg"), (7, "pictures/end.jpg"), (20, "../outside.jpg"):
        Image.fromarray(render_frame(second)).save(run / name)
        alerts.append({"video": "gate", "peak_s": second + 0.5, "picture": name})
    (run / "alerts.jsonl").write_text("".join(json.dumps(alert) + "\n" for alert in alerts))
    page = review(run)
    expect(page.locator("#alert-image")).to_have_js_property("naturalWidth", 64)
    assert (url := page.get_attribute("#alert-image", "src")) == page.locator(".row img").get_attribute("src")
    assert url.startswith("media/") and read_frame_number(np.asarray(Image.open(tmp_path / "report" / url))) == 7
    press_keys(page, "n")
    expect(page.locator("#alert-image")).to_be_hidden()
    assert len(list((tmp_path / "report" / "media").iterdir())) == 2


def test_write_report_after_kill_removes_temporary_files(run, tmp_path):
    (tmp_path / "media").mkdir()
    for name in ".index.html.0a.unfinished", f"media/.event-{'0' * 20}.mp4.0a.unfinished":
        (tmp_path / name).touch()
    write_report(run, tmp_path)
    assert not list(tmp_path.rglob("*.unfinished"))
