"""A wheel that is built from the sdist contains the whole package, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.factories.videos import write_clip

ROOT = Path(__file__).parents[1]


def test_wheel_built_from_sdist_scores_evaluates_and_reports(tiny_model, tmp_path):
    def run_python(*arguments, cwd=tmp_path, **environment):
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    source = tmp_path / "source"
    site_directory = tmp_path / "site"
    shutil.copytree(ROOT / "vadscore", source / "vadscore", ignore=shutil.ignore_patterns("*.so", "*.c", "__pycache__"))
    for name in "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    expected_paths = {
        path.relative_to(source) for path in source.glob("vadscore/**/*.*") if path.suffix not in (".pyx", ".pxi")
    }
    run_python("-c", "from setuptools.build_meta import build_sdist; build_sdist('dist')", cwd=source)
    options = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"
    run_python("-m", "pip", "install", *options, "--target", site_directory, *source.glob("dist/*.tar.gz"))
    assert expected_paths <= {path.relative_to(site_directory) for path in site_directory.rglob("*")}

    installed_environment = {"PYTHONPATH": str(site_directory)}
    assert run_python(
        "-c", "from vadscore.kernels import _core; print(_core.__file__)", **installed_environment
    ).startswith(str(site_directory))
    write_clip(tmp_path / "clip.mp4")
    (tmp_path / "labels.csv").write_text("video,start,end\nclip,16,32\n")
    command = site_directory / "bin" / "vadscore"
    run_python(command, "score", "clip.mp4", "--out", "run", "--model", tiny_model, **installed_environment)
    assert "AUROC" in run_python(command, "eval", "run", "--labels", "labels.csv", **installed_environment)
    run_python(command, "report", "run", "--out", "review", **installed_environment)
    assert "clip" in (tmp_path / "review" / "index.html").read_text()
