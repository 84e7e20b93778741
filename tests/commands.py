"""Running the command line in the test's process, which avoids the import time of a subprocess."""

import contextlib
import io
import logging
import sys
from subprocess import CompletedProcess
from unittest import mock

from vadscore.cli.app import main


def run_cli(*arguments):
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["vadscore", *map(str, arguments)]),
        mock.patch.multiple(logging.getLogger("vadscore"), handlers=[], propagate=True),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as system_exit:
            return CompletedProcess(arguments, system_exit.code or 0, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("the command did not exit")
