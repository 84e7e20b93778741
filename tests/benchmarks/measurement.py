"""The time and peak memory of a command, start-up included, or of Python code in a fresh process."""

import subprocess
import sys
import time

# A child inherits its parent's peak RSS, so the command is started from a small intermediate process.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure_command(*arguments, cwd=None):
    """Return the seconds and peak megabytes of `vadscore` with `arguments`."""
    return _run_python("-m", "vadscore", *arguments, cwd=cwd)


def measure_code(code, cwd=None):
    """Return the seconds and peak megabytes of `code`, for which `vadscore` is imported."""
    return _run_python("-c", f"import vadscore; {code}", cwd=cwd)


def _run_python(*arguments, cwd):
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, arguments)]
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return time.perf_counter() - start_time, float(result.stdout)
