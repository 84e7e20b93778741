"""Remake docs/images/review.png from the demo clip: python scripts/review_screenshot.py [RUN]

Without a run of that clip, it draws the clip and scores it with the default model. Needs chromium on PATH.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from vadscore import Scorer, find_events, open_run
from vadscore.engine.demo import ANOMALY_FRAMES, draw_demo
from vadscore.report.review.page import write_report

SCREENSHOT_PATH = Path(__file__).parents[1] / "docs" / "images" / "review.png"

with tempfile.TemporaryDirectory() as temporary_path, sync_playwright() as playwright:
    directory = Path(temporary_path)
    run = Path(sys.argv[1]) if sys.argv[1:] else directory / "run"
    if not sys.argv[1:]:
        draw_demo(directory / "demo.mp4")
        Scorer().score_into(run, directory / "demo.mp4")
    (name,) = open_run(run).videos
    (directory / "labels.csv").write_text(f"video,start,end\n{name},{ANOMALY_FRAMES[0]},{ANOMALY_FRAMES[1]}\n")
    report = write_report(run, directory / "review", labels=directory / "labels.csv")

    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1200, "height": 780}, color_scheme="dark")
    page.goto(report.page.as_uri())
    page.wait_for_selector("body[data-ready]")
    page.click("#true")
    page.evaluate("seconds => { player.currentTime = seconds; player.controls = false }", find_events(run)[0].peak_s)
    page.wait_for_timeout(1500)
    SCREENSHOT_PATH.parent.mkdir(exist_ok=True)
    Image.open(io.BytesIO(page.screenshot())).save(SCREENSHOT_PATH, optimize=True)
