# ruff: noqa: F811
import base64
import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.browser import chromium, visit  # noqa: F401
from tests.commands import run_cli
from tests.factories.scenes import FAULTS, draw_scene, tiny_bert, write_scenes, write_task  # noqa: F401
from vadscore.cli.images import _create_method

HOSTILE_NAME = "=1+1 [red]<img src=x onerror=alert(1)>.PNG"


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny_model):
    root = tmp_path_factory.mktemp("images")
    write_task(root, train_count=20)
    (root / "bank.toml").write_text('[[question]]\nname = "<b>bars"\ntext = "How many?"\nscale = ["2", "3", "4"]\n')
    options = ["--questions", root / "bank.toml", "--model", tiny_model, "--min-mass", 0]
    fitted = run_cli("images", "fit", root / "Sticks" / "train", "--out", root / "detector", *options)
    assert fitted.returncode == 0 and "fitted on 20 images" in fitted.stderr and "4.8%" in fitted.stderr
    write_scenes(root / "new", 2)
    draw_scene(0, FAULTS[2]).save(root / "new" / HOSTILE_NAME)
    (root / "new" / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    return root


def test_score_ranks_table_and_names_corrupt_image(root):
    result = run_cli("images", "score", root / "detector", root / "new")
    header, first, *_, last = result.stdout.splitlines()
    assert header.split() == ["score", "verdict", "image", "reason"]
    assert "anomalous" in first and HOSTILE_NAME in first and "<b>bars: " in first and "unreadable" in last
    assert result.returncode == 1 and f"error: {root / 'new' / 'broken.jpg'}" in result.stderr


def test_score_csv_escapes_formulas(root, monkeypatch):
    monkeypatch.chdir(root / "new")
    rows = list(csv.DictReader(io.StringIO(run_cli("images", "score", root / "detector", ".", "--csv").stdout)))
    assert [row["image"] for row in rows] == ["000.png", "001.png", f"'{HOSTILE_NAME}", "broken.jpg"]
    assert float(rows[2]["score"]) > float(rows[0]["score"]) and rows[3]["score"] == ""


def test_eval_of_scored_csv_equals_direct_eval(root, tiny_model, tmp_path):
    (tmp_path / "s.csv").write_text(run_cli("images", "score", root / "detector", root / "Sticks", "--csv").stdout)
    model_options = ["--questions", root / "bank.toml", "--model", tiny_model, "--min-mass", 0]
    first, second = (
        json.loads(run_cli("images", "eval", root / "Sticks", "--json", *options).stdout)["tasks"]
        for options in (["--scores", tmp_path / "s.csv"], model_options)
    )
    assert first == second and first[0]["distinct"] == 6


def test_contact_sheet_shows_filters_and_escapes_text(root, visit, tmp_path):
    run_cli("images", "score", root / "detector", root / "new", "--html", tmp_path / "sheet.html")
    page = visit(tmp_path / "sheet.html")
    assert page.locator(".name").first.inner_text() == HOSTILE_NAME and page.locator("figure:visible").count() == 3
    assert page.locator("figure li").first.inner_text().startswith("Asked about “<b>bars”, the model answers")
    assert page.locator("figure img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 48
    assert "broken.jpg" in page.locator("#unreadable").inner_text()
    page.get_by_label("Anomalous").check()
    assert page.locator("figure:visible").count() == page.locator("figure.anomalous").count() < 3


@pytest.fixture(scope="module")
def parts_root(root, tiny_siglip):
    fitted = run_cli("images", "fit", root / "Sticks" / "train", "--out", root / "parts", "--model", tiny_siglip)
    assert fitted.returncode == 0 and "parts, fitted on 20 images" in fitted.stderr
    assert "contains thumbnails and file names of 20 normal images" in fitted.stderr
    options = ["--maps", root / "maps", "--html", root / "parts.html"]
    assert run_cli("images", "score", root / "parts", root / "Sticks", *options).returncode == 0
    return root


def test_eval_of_written_maps_equals_direct_eval(parts_root, tiny_siglip):
    assert np.load(parts_root / "maps" / "Sticks" / "test" / "good" / "000.png.npy").shape == (48, 48)
    first, second = (
        json.loads(run_cli("images", "eval", parts_root / "Sticks", "--json", *options).stdout)["tasks"]
        for options in (["--maps", parts_root / "maps"], ["--model", tiny_siglip])
    )
    assert first == second and first[0]["auroc"] == 1


def test_contact_sheet_click_enlarges_image_beside_nearest_normal(parts_root, visit):
    page = visit(parts_root / "parts.html")
    names = page.locator(".name").all_text_contents()
    small = page.locator(".thumbnail").first.bounding_box()
    page.locator(".pair").first.click()
    image, heat, normal = (page.locator(f"dialog .{name}").bounding_box() for name in ("thumbnail", "heat", "nearest"))
    assert image == heat and image["width"] > 2 * small["width"] and normal["x"] >= image["x"] + image["width"]
    assert "image/jpeg" in page.locator("dialog .nearest").evaluate(
        "element => getComputedStyle(element).backgroundImage"
    )
    page.keyboard.press("ArrowRight")
    assert page.locator("dialog .name").inner_text() == names[1]
    page.keyboard.press("Escape")
    page.get_by_label("Heat maps").uncheck()
    assert not page.locator("dialog").is_visible() and not page.locator(".heat:visible").count()


@pytest.mark.parametrize(("width", "height"), [(390, 844), (820, 1180)])
def test_contact_sheet_on_touch_screen_has_previous_and_next(parts_root, visit, width, height):
    page = visit(parts_root / "parts.html", viewport={"width": width, "height": height}, has_touch=True)
    page.get_by_label("Anomalous").check()
    names = page.locator(".sheet figure.anomalous .name").all_text_contents()
    page.locator(".pair").first.tap()
    previous_button, next_button = (page.get_by_role("button", name=name) for name in ("Previous", "Next"))
    assert previous_button.is_disabled()
    for name in names[1:]:
        next_button.tap()
        assert page.locator("dialog .name").inner_text() == name
    assert next_button.is_disabled() and page.locator("#position").inner_text() == f"{len(names)} of {len(names)}"
    previous_button.tap()
    assert page.locator("dialog .name").inner_text() == names[-2]
    for button in page.locator("dialog form button").all():
        box = button.bounding_box()
        assert box["height"] >= 44 and box["x"] + box["width"] <= width


def test_contact_sheet_key_has_colours_of_verdicts_and_heat_map(parts_root, visit):
    page = visit(parts_root / "parts.html")
    get_style = "(element, name) => getComputedStyle(element)[name]"
    for verdict in ("anomalous", "normal"):
        colour = page.locator(f"figure.{verdict} .verdict").first.evaluate(get_style, "color")
        assert page.locator(f".swatch.{verdict}").evaluate(get_style, "backgroundColor") == colour
    png = base64.b64decode(page.locator(".heat").first.get_attribute("src").partition(",")[2])
    pixels = np.asarray(Image.open(io.BytesIO(png))).reshape(-1, 4)
    red, green, blue, _ = pixels[pixels[:, 3].argmax()]
    assert f"rgba({red}, {green}, {blue}," in page.locator("main .ramp").evaluate(get_style, "backgroundImage")


@pytest.mark.parametrize("detector_name", ["parts", "detector"])
def test_export_omits_thumbnails_and_names_by_default(parts_root, tmp_path, detector_name):
    def read_all_files(directory):
        return b"".join(path.read_bytes() for path in sorted(directory.iterdir()))

    original = parts_root / detector_name
    process = run_cli("images", "export", original, "--out", tmp_path / "copy")
    assert process.returncode == 0 and "without thumbnails" in process.stderr
    for private_content in (b"JFIF", b"000.png"):
        assert private_content in read_all_files(original) and private_content not in read_all_files(tmp_path / "copy")
    expected, actual = (
        run_cli("images", "score", directory, parts_root / "new", "--csv").stdout
        for directory in (original, tmp_path / "copy")
    )
    assert actual == expected and "anomalous" in actual
    assert run_cli("images", "export", original, "--out", tmp_path / "complete", "--thumbnails").returncode == 0
    assert read_all_files(tmp_path / "complete") == read_all_files(original)


def test_contact_sheet_in_print_splits_no_tile(parts_root, visit):
    """Columns break a page's content by the same rules as paper, and their pieces can be counted."""
    page = visit(parts_root / "parts.html")
    page.emulate_media(media="print")
    page.locator("main").evaluate("main => main.style.cssText = 'columns: 600px; height: 700px; column-fill: auto'")
    assert page.locator("figure").evaluate_all("tiles => tiles.map(tile => tile.getClientRects().length)") == [1] * 26
    assert page.locator("main").evaluate("main => main.scrollWidth > main.clientWidth")


@pytest.mark.parametrize(
    ("fields", "name"),
    [({"scenario": "balls"}, "probe"), ({"prompt": "What?"}, "describe"), ({"epochs": 1}, "describe")],
)
def test_create_method_infers_method_from_option(fields, name):
    assert _create_method(None, **fields).name == name


def test_fit_describe_with_corrupt_image_exits_1(root, tiny_model, tiny_bert, tmp_path):
    options = ["--method", "describe", "--prompt", "What?", "--encoder", tiny_bert, "--epochs", 1, "--max-tokens", 4]
    inputs = [root / "Sticks" / "train", root / "new" / "broken.jpg"]
    fitted = run_cli("images", "fit", *inputs, "--out", tmp_path / "d", "--model", tiny_model, *options)
    assert fitted.returncode == 1 and "broken.jpg" in fitted.stderr and "9.1% false alarms at best" in fitted.stderr
    scored = run_cli("images", "score", tmp_path / "d", root / "new" / HOSTILE_NAME)
    assert scored.returncode == 0 and "nearest normal" in scored.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit new --out d", "too few training images"),
        ("fit Sticks --out detector", "not empty"),
        ("fit Sticks --out d --method probe --prompt What", "--prompt is for --method describe"),
        ("fit Sticks --out d --scenario stick", "choose from balls"),
        ("fit Sticks --out d --questions none.toml", "no such file"),
        ("fit Sticks --out d --false-alarms 5", "false_alarms must be between"),
        ("export new --out d", "not an image detector"),
        ("export detector --out detector", "not empty"),
        ("score new new", "not an image detector"),
        ("score detector new --html new/000.png", "extension for --html"),
        ("score detector new --maps d", "--maps is for the method parts"),
        ("eval Sticks --apply fog", "unknown condition"),
        ("eval Sticks --bootstrap 0", "resamples"),
        ("eval Sticks --maps new --apply blur", "leave out"),
        ("eval Sticks --maps new --errors new", "one of"),
    ],
)
def test_images_invalid_call_exits_2_and_writes_nothing(root, monkeypatch, line, message):
    monkeypatch.chdir(root)
    result = run_cli("images", *line.split())
    assert (
        result.returncode == 2
        and message in result.stderr
        and not list(root.glob("*d.unfinished")) + list(root.glob("d"))
    )
