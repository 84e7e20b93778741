"""Helpers that operate the review page in a browser."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.commands import run_cli
from tests.factories.videos import read_frame_number
from vadscore.bench.labels import read_labels


@pytest.fixture
def review(visit, tmp_path):
    def open_review(run, *options, status=0, **browser):
        result = run_cli("report", run, "--out", tmp_path / "report", *options)
        assert result.returncode == status, result.stderr
        return wait_until_ready(visit(result.stdout.strip(), timezone_id="America/Lima", **browser))

    return open_review


def wait_until_ready(page):
    """Sets the playback rate to 0, so that the position does not advance during a test."""
    page.wait_for_selector("body[data-ready]")
    page.evaluate("player.playbackRate = 0")
    return page


def read_displayed_second(page):
    """Decode the position from the pixels of the displayed frame."""
    expect(page.locator("#player")).to_have_js_property("readyState", 4)
    expect(page.locator("#player")).to_have_js_property("seeking", False)
    page.evaluate("player.controls = false")
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    box = page.locator("#player").bounding_box()
    width = box["height"] * 4 / 3
    screenshot = page.screenshot(
        clip=box | {"x": box["x"] + (box["width"] - width) / 2, "width": width}, style="#notice { display: none }"
    )
    return read_frame_number(np.asarray(Image.open(io.BytesIO(screenshot)))) / 16


def get_curve_point(page, fraction):
    box = page.locator("#curve").bounding_box()
    return box["x"] + 42 + fraction * (box["width"] - 60), box["y"] + 60


def drag_on_curve(page, start, end):
    page.mouse.move(*get_curve_point(page, start))
    page.mouse.down()
    page.mouse.move(*get_curve_point(page, end))
    page.mouse.up()


def get_row_texts(page, class_name):
    return page.locator(f".row .{class_name}").all_text_contents()


def press_keys(page, keys):
    for key in keys:
        page.keyboard.press(key)


def save_labels(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := path / download.value.suggested_filename if path.is_dir() else path)
    page.keyboard.press("Escape")
    labels = read_labels(path).videos
    return {name: [(interval.start, interval.end) for interval in label.intervals] for name, label in labels.items()}
