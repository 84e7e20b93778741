"""Runs every example of the manual, page by page, with tiny models, synthetic videos and loopback servers.

`serve`, which never exits, is only parsed. So are the examples that need a GPU, on a machine without one.
"""

import os
import re
import shlex
import shutil
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

from tests.commands import run_cli
from tests.factories.nights import draw_yard, write_frigate
from tests.factories.scenes import write_scenes, write_task
from tests.factories.videos import write_clip
from tests.servers import HttpServer, Mosquitto
from vadscore import Scorer
from vadscore.bench.latency import runner, trial
from vadscore.cli.app import app
from vadscore.engine.cluster import workers
from vadscore.engine.cluster.nodes import connect_to_ray
from vadscore.engine.demo import ANOMALY_FRAMES, draw_demo
from vadscore.engine.generative.model import GenerativeModel
from vadscore.engine.scoring import defaults
from vadscore.models.checkpoint import LARGE_MODEL, SMALL_MODEL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
GPU_TITLE = "On a GPU"
UCF_VIDEO = "Arson001_x264"
XD_VIDEO = "Film__#1_label_G-0-0"


@pytest.fixture(scope="module")
def example_directory(tiny_siglip, tmp_path_factory):
    """The input files that the examples assume."""
    example_directory = tmp_path_factory.mktemp("docs")
    (example_directory / "footage").mkdir()
    draw_demo(example_directory / "footage" / "demo.mp4")
    Scorer(tiny_siglip).score_into(example_directory / "run", example_directory / "footage")
    write_frigate(example_directory / "recordings", "gate", 2, seconds=3, incidents=[(2, 4)])
    Image.fromarray(draw_yard(0)).save(example_directory / "van.jpg")
    for path in f"ucf-test/{UCF_VIDEO}", f"xd-test/{XD_VIDEO}", f"clips/{UCF_VIDEO}":
        write_clip(example_directory / f"{path}.mp4")
    write_clip(example_directory / "quiet-week" / "yard.mp4", 80, fps=1 / 400)
    write_scenes(example_directory / "normal", 10)
    write_scenes(example_directory / "new", 2, "Dual-Aspects")
    write_task(example_directory / "tasks")
    write_task(example_directory, "juice_bottle", count_per_fault=2)
    text_files = {
        "labels.csv": f"video,start,end\ndemo,{ANOMALY_FRAMES[0]},{ANOMALY_FRAMES[1]}\n",
        "scores.json": '{"door": [0.2, 0.9], "yard": [0.4]}',
        "by-clip.csv": "video,label\ndoor,1\nyard,0\n",
        "clips.csv": f"video,start,end\n{UCF_VIDEO},16,32\n",
        "Temporal_Anomaly_Annotation.txt": f"{UCF_VIDEO}.mp4 Arson 17 32 -1 -1\n",
        "annotations.txt": f"{XD_VIDEO} 16 32\n",
        "some.toml": '[[question]]\nname = "yes-no"\ntext = "Is there a fire? Answer Yes or No."\n',
    }
    for name, text in text_files.items():
        (example_directory / name).write_text(text)
    return example_directory


@pytest.fixture
def substitute_fakes(example_directory, tiny_model, tiny_siglip, tmp_path, monkeypatch):
    """Change to a copy of `example_directory`, and yield a function that substitutes the fakes into an example."""
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "copy"))
    tiny_models = {SMALL_MODEL: tiny_model, LARGE_MODEL: tiny_model}
    get_default_model = defaults._get_default_model
    monkeypatch.setattr(
        defaults, "_get_default_model", lambda *arguments: tiny_models.get(get_default_model(*arguments), tiny_siglip)
    )
    monkeypatch.setattr(GenerativeModel, "_require_mass", lambda *_: None)  # Random weights give no mass.
    # Ray's workers and a benchmark's trials run in other processes, which lack both patches.
    monkeypatch.setattr(
        workers, "replace", lambda *arguments, **changes: replace(*arguments, **changes | {"model": tiny_model})
    )
    monkeypatch.setattr(runner, "run_in_subprocess", lambda config: trial.run_trial(config, time.time()))
    routes = {"/camera": Path("footage/demo.mp4").read_bytes(), "/alerts": b""}
    with closing(HttpServer(routes)) as server, closing(Mosquitto(tmp_path)) as broker:
        Path("cameras.txt").write_text(f"door={server.get_url('/camera')}\n")
        substitutions = {
            r"\b(HuggingFaceTB|OpenGVLab|Qwen)/[\w.-]+": str(tiny_model),
            r"\bgoogle/siglip2[\w-]+": str(tiny_siglip),
            r"--model siglip2-\w+": "--model tiny-siglip",
            r"--model (qwen3-vl|internvl3\.5)-8b": "--model tiny-smolvlm",
            r"(rtsp|http)://[\w:@]*10\.0\.0\.\d/[\w.]+": server.get_url("/camera"),
            r"https://example\.org/alerts": server.get_url("/alerts"),
            r"mqtt://[\w:@]*10\.0\.0\.\d": broker.get_url(),
            r"--ray 10\.0\.0\.\d:\d+": "--ray local",
            r"/mnt/footage": "footage",
            r"cuda:1": "cuda:0",
            r"duration=3600": "duration=2",
            r"vadscore watch": "vadscore watch --duration 2",
            r"vadscore bench": "vadscore bench --seconds 0.01",
        }

        def apply_substitutions(code):
            for pattern, replacement in substitutions.items():
                code = re.sub(pattern, replacement, code)
            return code

        yield apply_substitutions


def parse_commands(code):
    """Yield each command's arguments, and the path to which its stdout is redirected."""
    for line in code.replace("\\\n", "").splitlines():
        command, _, target = line.partition(" > ")
        if tokens := shlex.split(command, comments=True):
            assert tokens[0] == "vadscore"
            yield tokens[1:], target.split()[0] if target else os.devnull


def find_pages(predicate):
    return [
        page for page in PAGES if any(predicate(*block[:2]) for block in CODE_BLOCK_PATTERN.findall(page.read_text()))
    ]


def run_examples(page, substitute_fakes):
    namespace = {}
    for language, title, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "toml" and title:
            Path(title).write_text(code)
        elif language == "python":
            exec(compile(substitute_fakes(code), page.name, "exec"), namespace)
        elif language == "sh":
            for (name, *arguments), target in parse_commands(substitute_fakes(code)):
                if name == "serve" or (title == GPU_TITLE and not defaults.count_gpus()):
                    get_command(app).commands[name].make_context(name, arguments)  # Raises for a bad option.
                    continue
                result = run_cli(name, *arguments)
                assert result.returncode == 0, f"{result.args}\n{result.stderr}"
                Path(target).write_text(result.stdout)


@pytest.mark.parametrize(
    "page", find_pages(lambda language, _: language in ("sh", "python")), ids=lambda page: page.name
)
def test_examples_with_fakes_succeed(page, substitute_fakes):
    if page.name == "README.md":  # The page creates this run, and the copied one refers to the original videos.
        shutil.rmtree("run")
    if page.name != "gpu.md":
        return run_examples(page, substitute_fakes)
    with connect_to_ray("local"):  # An existing connection takes precedence over any address.
        run_examples(page, substitute_fakes)


@pytest.mark.gpu
@pytest.mark.parametrize("page", [pytest.param("gpu.md", id="gpu.md-tensorrt")])
def test_examples_on_gpu_succeed(page, substitute_fakes):
    run_examples(ROOT / "docs" / page, substitute_fakes)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_no_untested_example_and_no_missing_path(page):
    for language, title, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        assert (
            language in ("sh", "python")
            or title
            or not re.search(r"^(vadscore|from|import|\[\[)\b", code, re.MULTILINE)
        )
    for path in re.findall(r"(?<![\w/])(?:tests|scripts|vadscore)/[\w/.-]*\w", page.read_text()):
        assert (ROOT / path).exists(), path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
