"""The `vadscore` command."""

import logging
import os
import sys
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from vadscore.cli.console import print_message, redact_arguments
from vadscore.errors import MissingExtraError, VadscoreError

COMMANDS = (
    "score",
    "table",
    "eval",
    "study",
    "events",
    "report",
    "learn",
    "baseline",
    "watch",
    "serve",
    "forget",
    "export",
    "bench",
    "images",
)

app = typer.Typer(
    help="Find anomalies in video by the probability of a vision-language model's answers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"vadscore {version('vadscore')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _name in COMMANDS:
    _command = import_module(f"vadscore.cli.{_name}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


def main() -> None:
    """Run a command. Log records are printed on stderr, and a `VadscoreError` exits with status 2 and no traceback."""
    log = logging.getLogger("vadscore")
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    with redirect_stderr(redact_arguments(sys.stderr, sys.argv[1:])):
        _run_app()


def _run_app() -> None:
    try:
        app(prog_name="vadscore")
    except (VadscoreError, OSError) as error:
        print_message(f"error: {error}", "red")
        if isinstance(error, MissingExtraError) and (report_path := os.environ.get("VADSCORE_MISSING_EXTRA")):
            Path(report_path).write_text(error.extra)  # scripts/score installs the extra and retries.
        sys.exit(2)
