# ruff: noqa: F811
"""Each screen of the web application in Chromium, on a phone and on a laptop."""

import re
import shutil
import tomllib
from contextlib import closing

import av
import pytest
from playwright.sync_api import expect

from tests.browser import chromium  # noqa: F401
from tests.factories.boxes import write_run_with_box
from tests.factories.videos import write_clip
from tests.server.helpers import TOKEN, run_server
from tests.servers import RtspServer, write_looped_clip
from vadscore import Scorer, find_events
from vadscore.bench.labels import read_labels
from vadscore.engine.live import WatchSettings
from vadscore.errors import ConflictError
from vadscore.store.live_clips import get_live_clip_path
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, read_site

TIMEOUT_MS = 30_000
UNSAFE_PHRASE = "<img src=x> van"
SITE = '# A comment.\n[nvr]\ntimezone = "Asia/Tokyo"\n'
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def scored_directory(tmp_path_factory, tiny_siglip):
    directory = tmp_path_factory.mktemp("application")
    (directory / "site.toml").write_text(SITE)
    for seed, name in enumerate(("gate/2024-01-02_03-00-00", "gate/2024-01-02_15-00-00", "yard/2024-01-02_09-00-00")):
        write_clip(directory / "nvr" / f"{name}.mp4", 48, seed=seed)
    write_clip(directory / "nvr" / "yard" / "2024-01-01_09-00-00.mp4", 48, seed=5)
    scorer = Scorer(tiny_siglip, site=read_site(directory / "site.toml"), regions=False)
    scorer.score_into(directory / "original", directory / "nvr")
    return directory


@pytest.fixture
def client(scored_directory, tiny_siglip, tmp_path):
    """A server under a path prefix, with a fresh run and site file."""
    site = scored_directory / "site.toml"
    site.write_text(SITE)
    run = shutil.copytree(scored_directory / "original", tmp_path / "run")
    with run_server(run, tiny_siglip, site=site, public_url="http://127.0.0.1/cctv") as client:
        client.prefix = "/cctv/"
        yield client


@pytest.fixture(params=[390, 1280])
def open_page(request, chromium):
    """`open_page(client)` signs in by the link. The test fails on an exception, a policy violation or another host."""
    faults = []
    is_phone = request.param < 500
    viewport = {"width": request.param, "height": 800}
    with chromium.new_context(
        viewport=viewport,
        is_mobile=is_phone,
        timezone_id="America/Lima",
        permissions=["clipboard-read", "clipboard-write"],
    ) as context:
        context.set_default_timeout(TIMEOUT_MS)

        def open_application(client):
            url = str(client.base_url).rstrip("/") + getattr(client, "prefix", "/")
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
            page.on("request", lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent.url))
            page.goto(f"{url}#token={TOKEN}")
            page.wait_for_selector("#application")
            assert TOKEN not in page.url
            return page

        yield open_application
    assert faults == []


def assert_fits_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def show_list(page):
    """On a phone, an open event hides the list, and the filters are collapsed."""
    if page.is_visible("#close-event"):
        page.click("#close-event")
    page.wait_for_selector("#filter-panel")
    if page.get_attribute("#filter-panel", "open") is None:
        page.click("summary")


def test_events_screen_filters_plays_marks_links_and_learns(client, open_page, tmp_path):
    page = open_page(client)
    rows = page.locator("#event-list .row")
    events = find_events(tmp_path / "run", top=200)
    expect(rows).to_have_count(len(events))
    show_list(page)
    expect(page.locator(".strip")).to_have_count(2)
    assert_fits_width(page)

    page.fill("#jump", "14:00")
    expect(page.locator("#event-time")).to_contain_text("2024-01-02 15:00:0")
    expect(page.locator("#player")).to_be_in_viewport(ratio=0.98)
    expect(page.locator("#true")).to_be_in_viewport(ratio=0.98)
    assert_fits_width(page)
    page.click("#true")
    expect(page.locator("#true")).to_have_attribute("aria-pressed", "true")
    with page.expect_download() as download:
        page.click("#save-clip")
    assert download.value.path().read_bytes()[4:8] == b"ftyp"
    page.click("#copy-link")
    expect(page.locator("#toast")).to_contain_text("copied")
    link = page.evaluate("navigator.clipboard.readText()")
    client.server.service.library._listed_events.clear()  # as after a restart
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#true")).to_have_attribute("aria-pressed", "true")

    show_list(page)
    page.select_option("[name=mark]", "true")
    expect(rows).to_have_count(1)
    page.click("#reset-filters")
    page.select_option("[name=camera]", "yard")
    expect(rows.locator(".name")).to_have_text(["yard"] * sum(event.camera == "yard" for event in events))
    rows.first.click()
    expect(page.locator("#event-title")).to_contain_text("yard")
    page.keyboard.press("f")
    expect(page.locator("#false")).to_have_attribute("aria-pressed", "true")
    marked = {event.mark: event for event in find_events(tmp_path / "run", top=200) if event.mark}
    assert (marked["true"].camera, marked["false"].camera) == ("gate", "yard")

    page.click("nav >> text=Marks")
    expect(page.locator("#mark-counts")).to_have_text("You have marked 1 incident true and 1 false.")
    with page.expect_download() as download:
        page.click("#export-labels")
    download.value.save_as(tmp_path / "labels.csv")
    labels = read_labels(tmp_path / "labels.csv").videos
    for mark, event in marked.items():
        label = labels[event.video]
        assert [(interval.start, interval.end) for interval in label.reviewed] == [(event.start, event.end)]
        assert len(label.intervals) == (mark == "true")
    page.click("#learn")
    expect(page.locator("#learn-result")).to_contain_text("Nothing has changed yet")
    assert_fits_width(page)
    page.click("#show-learned")
    expect(page.locator("#event-caption")).to_contain_text("by what was learned")


def test_search_and_camera_screens_write_site_file(client, open_page, scored_directory):
    def read_table(name):
        return tomllib.loads((scored_directory / "site.toml").read_text())[name]

    def click_picture(x, y):
        box = page.locator("#camera-overlay").bounding_box()
        width = box["height"] * 4 / 3
        page.mouse.click(box["x"] + (box["width"] - width) / 2 + x * width, box["y"] + y * box["height"])

    page = open_page(client)
    page.fill("#phrase", UNSAFE_PHRASE)
    page.keyboard.press("Enter")
    expect(page.locator("#event-caption")).to_contain_text(f"most like “{UNSAFE_PHRASE}”")
    page.click("#save-search")
    page.uncheck("dialog [value=yard]")
    page.click("dialog >> text=Save")
    expect(page.locator("#toast")).to_contain_text("raises alerts at 1 camera")
    page.locator("#event-list .row").first.click()
    page.click("#more-like")
    expect(page.locator("#event-caption")).to_contain_text("most like the picture")

    page.click("nav >> text=Cameras")
    expect(page.locator(".camera-state")).to_have_text(["recorded"] * 2)
    expect(page.locator(".camera-card img").first).to_have_js_property("naturalWidth", 64)
    assert_fits_width(page)
    page.locator(".camera-card >> text=More like this").first.click()
    expect(page.locator("#event-caption")).to_contain_text("most like the picture")
    page.go_back()
    page.locator("text=Zones and rules").first.click()
    page.click("#add-zone")
    corners = [[0.1, 0.5], [0.6, 0.5], [0.5, 0.9]]
    for corner in corners:
        click_picture(*corner)
    page.fill("#zone-name", "front path")
    page.click("#finish-zone")
    expect(page.locator("#camera-overlay text")).to_have_text("front path")
    page.select_option("#rule-form [name=zone]", "front path")
    page.fill("[name=from]", "22:00")
    page.fill("[name=to]", "06:00")
    page.click("text=Add rule")
    expect(page.locator("#rule-list span").first).to_have_text("person in front path from 22:00 to 06:00")
    page.uncheck("text=Tampering")
    expect(page.locator("#settings-fields")).to_have_js_property("disabled", False)
    assert_fits_width(page)
    table = read_table("gate")
    assert table["zones"]["front path"] == [pytest.approx(corner, abs=0.01) for corner in corners]
    assert table["rules"] == [{"object": "person", "zone": "front path", "between": "22:00-06:00"}]
    assert table["ask"] == [UNSAFE_PHRASE]
    assert "tamper" not in table["alerts"] and "incident" in table["alerts"]

    page.click("[aria-label='Remove Zone front path']")
    expect(page.locator("#toast")).to_contain_text("a rule uses the undefined zone")
    assert read_table("gate") == table
    page.go_back()
    page.locator("text=Zones and rules").last.click()
    page.click("#add-ignored")
    click_picture(0.9, 0.3)
    click_picture(0.6, 0.1)
    expect(page.locator("#shape-list")).to_contain_text("Ignored 1")
    assert read_table("yard")["ignore"] == [pytest.approx([0.6, 0.1, 0.9, 0.3], abs=0.01)]
    assert (scored_directory / "site.toml").read_text().startswith("# A comment.")


def test_update_camera_settings_conflict_restores_site_file(client, scored_directory, monkeypatch):
    def replace_pipeline(site):
        raise ConflictError("the run has another detector")

    monkeypatch.setattr(client.server.service, "_replace_pipeline", replace_pipeline)
    response = client.patch("/api/cameras/settings?camera=gate", json={"ask": ["a van"]})
    assert (response.status_code, response.json()) == (409, {"detail": "the run has another detector"})
    assert client.patch("/api/cameras/settings?camera=gate", json={"url": "file"}).status_code == 422
    assert client.patch("/api/cameras/settings?camera=other", json={"ask": []}).status_code == 404
    assert (scored_directory / "site.toml").read_text() == SITE
    assert client.get("/api/status").json()["site_error"] is None


def test_event_panel_live_clip_shows_zone_and_box_at_their_time(open_page, tmp_path):
    """The clip begins at second 2 of the camera's video, so the box of second 4 belongs to its second 2."""
    run = tmp_path / "run"
    video = Video("door", "door", fps=16.0, start_time=1.8e9)
    write_run_with_box(run, video, CameraConfig("door", zones={"step": [(0, 0.5), (1, 0.5), (1, 1)]}))
    (event,) = find_events(run, top=1)
    (clip_path := get_live_clip_path(run, event.id)).parent.mkdir()
    with av.open(write_clip(tmp_path / "a.mp4", 96, fps=16)) as source, av.open(clip_path, "w") as clip:
        clip.metadata["comment"] = repr(1.8e9 + 2)
        stream = clip.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            clip.mux(packet)
    with run_server(run, tmp_path, wait=False) as client:
        page = open_page(client)
        expect(page.locator("#server-status")).to_contain_text("Not scoring")
        page.locator("#event-list .row").first.click()
        expect(page.locator("#player")).to_be_visible()
        for seconds, labels in (0.5, ["step"]), (2.5, ["step", "person"]), (3.5, ["step"]):
            page.evaluate("seconds => { player.pause(); player.currentTime = seconds }", seconds)
            expect(page.locator("#event-overlay text")).to_have_text(labels)


def test_cameras_screen_live_camera_shows_picture_alert_and_lost_server(tiny_siglip, open_page, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text("[shed]\n")
    with (
        closing(RtspServer(write_looped_clip(tmp_path / "a.mp4", 120))) as rtsp,
        run_server(tmp_path / "run", tiny_siglip, site=site, watch=WatchSettings(threshold=0)) as client,
    ):
        page = open_page(client)
        page.click("nav >> text=Cameras")
        expect(page.locator("#no-cameras")).to_be_visible()
        site.write_text(f'[door]\nurl = "{rtsp.get_url()}"\n')
        expect(page.locator("#toast")).to_contain_text("New alert at door")
        expect(page.locator(".camera-state")).to_have_text("online")
        expect(page.locator(".camera-card img")).not_to_have_js_property("naturalWidth", 0)
        assert_fits_width(page)
        page.locator("#alert-list .row").first.click()
        expect(page.locator("#event-title")).to_have_text(re.compile("^door: "))
    expect(page.locator("#disconnected")).to_be_visible()
    page.click("#true")
    expect(page.locator("#toast")).to_contain_text("The mark was not saved")
    expect(page.locator("#true")).to_have_attribute("aria-pressed", "false")
