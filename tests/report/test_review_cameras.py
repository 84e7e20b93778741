# ruff: noqa: F811
import json
import time
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import chromium, visit  # noqa: F401
from tests.commands import run_cli
from tests.factories.recordings import add_camera, make_scores
from tests.factories.videos import read_frame_number, render_frame, write_clip
from tests.report.review_helpers import (  # noqa: F401
    get_curve_point,
    get_row_texts,
    press_keys,
    read_displayed_second,
    review,
    save_labels,
    wait_until_ready,
)
from vadscore.engine.clips import source_files
from vadscore.engine.scorer import Scorer
from vadscore.engine.search import find_events, select_events
from vadscore.report.review import media
from vadscore.report.review import page as page_module
from vadscore.store.site import CameraConfig

ZONE = "Europe/Berlin"


def parse_unix_time(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The gate's first event runs over midnight, and the yard's files do not play in browsers."""
    run = tmp_path_factory.mktemp("cameras") / "run"
    scores = make_scores(32, (7, 13, 0.6), (9, 10, 0.9), (25, 26, 0.5))
    add_camera(run, "gate", scores, parse_unix_time("2027-01-02T23:59:50+01:00"), zone=ZONE, fire=[9], lost=[5])
    return add_camera(
        run, "yard", make_scores(16, (7, 9, 0.7)), parse_unix_time("2027-01-03T04:00Z"), zone="UTC", suffix=".mkv"
    )


def test_player_continues_across_files_midnight_and_gap(review, run, tmp_path):
    page = review(run)
    expect(page.locator("#selection")).to_have_text("Event 1 · fire · 2027-01-02 23:59:57 – 00:00:03")
    expect(page.locator("#position")).to_have_text("2027-01-02 23:59:55 CET")
    expect(page.locator("#file")).to_have_text("gate/1 at 0:01 · start time from the file's name")
    assert read_displayed_second(page) == 5
    thumbnail = Image.open(tmp_path / "report" / page.locator(".row img").first.get_attribute("src"))
    assert read_frame_number(np.asarray(thumbnail)) == 9.5 * 16
    page.evaluate("player.playbackRate = 16")
    press_keys(page, " ")
    expect(page.locator("#position")).to_have_text("2027-01-03 00:00:02 CET", timeout=20_000)
    expect(page.locator("#player")).to_have_js_property("paused", True)  # at the end of the event
    press_keys(page, " ")
    expect(page.locator("#position")).to_have_text("2027-01-03 00:00:22 CET", timeout=20_000)
    page.evaluate("player.playbackRate = 0")
    page.click("#show-days")
    days = ["2027-01-02 23:59:50 – 00:00:00", "2027-01-03 04:00:00 – 04:00:16", "2027-01-03 00:00:00 – 00:00:22"]
    assert get_row_texts(page, "time-range") == days
    page.locator(".row").nth(2).click()
    page.mouse.click(*get_curve_point(page, 12 / 22))
    expect(page.locator("#player-error")).to_have_text("There is no footage of this moment.")
    page.locator(".row").nth(1).click()
    press_keys(page, ["ArrowRight"] * 8)
    assert read_displayed_second(page) == 13  # in the clip, two files on from where it began


def test_save_labels_event_across_files_uses_frames_of_each_file(review, run, tmp_path):
    page = review(run)
    press_keys(page, "tnf")
    assert save_labels(page, tmp_path) == {"gate/1": [(48, 64)], "gate/2": [(0, 64)], "gate/3": [(0, 16)]} | {
        "yard/1": [],
        "yard/2": [],
    }
    page.click("#show-marks")
    assert get_row_texts(page, "tag") == ["✓ true", "✕ false"]


def test_filters_each_control_narrows_list(review, run):
    page = review(run)
    assert get_row_texts(page, "kind") == ["fire", "theft", "theft"]
    for values, ranks in [
        ({"camera": "gate"}, "13"),
        ({"kind": "theft"}, "23"),
        ({"camera": "gate", "kind": "theft"}, "3"),
        ({"date": "2027-01-02"}, "1"),
        ({"from": "00:00", "to": "03:00"}, "13"),
        ({"from": "03:00", "to": "00:00"}, "12"),
        ({"search": "gate/6"}, "3"),
    ]:
        for name, value in values.items():
            (page.fill if name in ("from", "to", "search") else page.select_option)(f"#{name}", value)
        assert "".join(get_row_texts(page, "rank")) == ranks
        page.click("#clear-filters")
    page.fill("#threshold", "0.55")
    assert (
        get_row_texts(page, "kind") == [event.label for event in find_events(run, threshold=0.55)] == ["fire", "theft"]
    )


@pytest.mark.parametrize("zone", [ZONE, None])
def test_clock_repeated_hour_shows_zone(review, tmp_path, monkeypatch, zone):
    scores = make_scores(7200, (1800, 1805, 0.9), (5400, 5405, 0.8))
    run = add_camera(tmp_path / "run", "gate", scores, parse_unix_time("2026-10-25T00:00Z"), 3600, zone=zone, suffix="")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC" if zone else ZONE)
        time.tzset()
        page = review(run, status=1)
    time.tzset()
    assert get_row_texts(page, "time-range") == [
        f"2026-10-25 02:30:00 {name} – 02:30:05 {name}" for name in ("CEST", "CET")
    ]
    expect(page.locator("#day-count")).to_have_text("1")


def test_report_filters_limit_page_to_selected_rows(review, run, tmp_path):
    def list_page_files(*options):
        assert run_cli("report", run, "--out", tmp_path / "page", "--previews", 0, *options).returncode == 0
        data = (tmp_path / "page" / "index.html").read_text().split('application/json">')[1].split("</script>")[0]
        return {file["name"]: file["rowCount"] for file in json.loads(data)["files"]}

    assert list(list_page_files("--camera", "yard")) == [f"yard/{number}" for number in range(4)]
    assert list_page_files("--between", "03:00-05:00") == list_page_files("--camera", "yard")
    hours = "--since", "2027-01-02T23:00:02Z", "--until", "2027-01-02T23:00:08Z", "--threshold", 0.55
    assert list_page_files(*hours) == {
        "gate/1": 1,
        "gate/2": 4,
        "gate/3": 4,
        "gate/4": 2,
    }  # with the start of their event
    page = review(run, *hours)
    page.fill("#threshold", "0.8")
    expect(page.locator("#threshold-result")).to_have_text("0 events")
    page.check("#assume-normal")
    assert list(save_labels(page, tmp_path)) == ["gate/2", "gate/3"]
    result = run_cli("report", run, "--out", tmp_path / "page", "--since", "2028-01-01")
    assert result.returncode == 2 and "no footage within --since" in result.stderr


def test_write_report_opens_only_event_files_and_one_sample(tmp_path, monkeypatch):
    run = add_camera(tmp_path / "run", "gate", make_scores(12, (5, 6, 0.9)), 1.8e9, 1)
    opened = []
    for path in (tmp_path / "gate").iterdir():
        path.chmod(0o600)
    digest = source_files.compute_digest
    monkeypatch.setattr(media, "is_browser_playable", lambda path: opened.append(str(path)) or True)
    monkeypatch.setattr(source_files, "compute_digest", lambda path: opened.append(path) or digest(path))
    assert not page_module.write_report(run, tmp_path / "page").failed
    assert set(opened) == {str(tmp_path / "gate" / name) for name in ("0.mp4", "5.mp4")}


@pytest.mark.parametrize("options", [{}, {"threshold": 0.7, "between": "08:01-08:03"}])
def test_list_per_row_thresholds_and_gaps_match_command(visit, tmp_path, monkeypatch, options):
    rng = np.random.default_rng(0)
    cameras = (CameraConfig("a", threshold=0.75), CameraConfig("b", threshold=0.85))
    for name in "ab":
        scores = 0.1 + rng.integers(0, 17, 240) / 20
        run = add_camera(
            tmp_path / "run", name, scores, 1.8e9, 3, zone="UTC", suffix="", lost=[7, 30, 31], cameras=cameras
        )
    monkeypatch.setattr(page_module, "DEFAULT_TOP", None)
    page = visit(
        page_module.write_report(run, tmp_path / "page", merge=3, **options).page,
        viewport={"width": 1300, "height": 6000},
    )
    events = select_events(run, default_top=None, merge=3, **options).build_events()
    ends = [event.time + timedelta(seconds=event.end_s - event.start_s) for event in events]
    expected = [(event.camera, f"{event.time:%F %T} – {end:%T}") for event, end in zip(events, ends, strict=True)]
    assert any(event.later_videos for event in events)
    assert (
        list(zip(get_row_texts(wait_until_ready(page), "name"), get_row_texts(page, "time-range"), strict=True))
        == expected
    )


def test_report_ask_and_like_list_search_results(review, tiny_siglip, tmp_path):
    Scorer(tiny_siglip).score_into(tmp_path / "run", write_clip(tmp_path / "a.mp4", 160))
    Image.fromarray(render_frame(40)).save(tmp_path / "van.png")
    for option, query, kind in ("--like", tmp_path / "van.png", "like van.png"), ("--ask", "<b>a van", "<b>a van"):
        page = review(tmp_path / "run", option, query)
        expect(page.locator("#intro")).to_contain_text(kind)
        events = find_events(tmp_path / "run", top=50, **{option[2:]: query})
        assert events
        assert list(map(float, get_row_texts(page, "score"))) == pytest.approx(
            [event.score for event in events], abs=1e-3
        )
        assert {text.removeprefix("possibly ") for text in get_row_texts(page, "kind")} <= {kind, "Low score"}
    press_keys(page, "t")
    save_labels(page, tmp_path)
    assert "--ask '<b>a van'" in page.text_content("#eval")
    expect(page.locator("#learning")).to_have_js_property("hidden", True)
    page = review(tmp_path / "run")
    press_keys(page, "t")
    save_labels(page, tmp_path)
    assert f" learn {tmp_path / 'run'} --labels labels-" in page.text_content("#learn")
    expect(page.locator("#learning")).to_have_js_property("hidden", False)
