import tomllib
from pathlib import Path

import pytest

from tests.commands import run_cli
from vadscore.cli.app import COMMANDS

# Port 0 is rejected by the URL parser, so no command can open a connection.
SECRET_ARGUMENTS = [
    "rtsp://me:s3cr3t@127.0.0.1:0/live",
    "rtsp://me:'s3cr3t \\é@127.0.0.1:0//a/",
    "rtsp://127.0.0.1:0/?key=s3cr3t",
    "rtmp://me:s3cr3t@127.0.0.1:0/live",
    "admin:s3cr3t@127.0.0.1:0",
    "admin:s3cr3t@127.0.0.1:0/live?key=s3cr3t",
    "admin:\"s3cr3t'//s3cr3t@127.0.0.1:0",
]


def test_version_option_prints_project_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    result = run_cli("--version")
    assert (result.returncode, result.stdout) == (0, f"vadscore {project['version']}\n")


@pytest.mark.parametrize(
    "command",
    [
        "{}",
        *(f"{name} {{}} {{}} {{}}" for name in COMMANDS),
        "score {} --out run",
        "score door={} --out run",
        "score . --out run --site {}",
        "score . --out run --questions {}",
        "watch {} --out run",
        "watch --out run --threshold {}",
        "watch --out run --cameras {}",
        "watch --out run --url={}",
        "events {}",
        "events run {}",
        "table {}",
        "eval {} --labels {}",
        "learn {} --labels labels.csv",
    ],
)
def test_main_misplaced_url_or_password_is_redacted(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for argument in SECRET_ARGUMENTS:
        result = run_cli(*(word.format(argument) for word in command.split()))
        assert result.returncode in (1, 2) and result.stderr
        assert "s3cr3t" not in result.stderr + result.stdout


def test_main_stream_url_passed_to_score_suggests_watch(tmp_path):
    result = run_cli("score", SECRET_ARGUMENTS[0], "--out", tmp_path / "run")
    assert result.returncode == 2 and "vadscore watch" in result.stderr


def test_main_existing_path_that_resembles_credentials_is_not_redacted(tmp_path):
    directory = tmp_path / "10:30:00@gate"
    directory.mkdir()
    assert "10:30:00@gate" in run_cli("table", directory).stderr
