"""Fault injection: a kill or a full disk at each step that changes a run."""

import errno
import itertools
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from vadscore import VadscoreError

FAULTS = ("kill", "full disk")


class Killed(BaseException):
    pass


def iterate_interrupted_copies(run, operation, fault, directory):
    """Yield copies of `run` on which `operation` failed at step 1, 2, and so on, until it succeeds.

    A step is a rename or a database commit, and for a kill also the removal of a segment. No later step takes effect.
    """
    for fatal_step in itertools.count(1):
        copy = shutil.copytree(run, directory / f"step-{fatal_step}")
        try:
            with pytest.MonkeyPatch.context() as patch:
                _inject_fault(patch, fatal_step, fault)
                operation(copy)
        except Killed:
            pass
        except VadscoreError as error:
            assert "No space left" in str(error) or "disk is full" in str(error)
        else:
            assert fatal_step > 3
            return
        yield copy


def _inject_fault(patch, fatal_step, fault):
    steps = itertools.count(1)
    replace_file = Path.replace
    unlink_file = Path.unlink
    connect = sqlite3.connect

    def count_step(error):
        if next(steps) >= fatal_step:
            raise Killed if fault == "kill" else error

    def replace_or_fail(path, target):
        count_step(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        return replace_file(path, target)

    def unlink_or_fail(path, missing_ok=False):
        if fault == "kill" and path.suffix in (".parquet", ".unfinished") and path.exists():
            count_step(None)
        unlink_file(path, missing_ok)

    class FailingConnection(sqlite3.Connection):
        def execute(self, statement, *arguments):
            if statement == "COMMIT":
                count_step(sqlite3.OperationalError("database or disk is full"))
            return super().execute(statement, *arguments)

    patch.setattr(Path, "replace", replace_or_fail)
    patch.setattr(Path, "unlink", unlink_or_fail)
    patch.setattr(sqlite3, "connect", lambda *args, **options: connect(*args, **options, factory=FailingConnection))
