"""Labels in MATLAB files of version 5 to 7: Avenue's `volLabel`, and the intervals `gt`.

SciPy parses the files in a child process, `matlab_worker`. One wrong byte can make its reader crash the interpreter,
and it allocates whatever size a file declares.
"""

import json
import os
import re
import struct
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vadscore.bench.formats.label_arrays import convert_mask_to_entry
from vadscore.bench.formats.label_entries import MASK, LabelEntry, ParsedLabels
from vadscore.bench.formats.limits import MAX_INTERVALS
from vadscore.errors import InputError, VadscoreError

MAX_DECOMPRESSED_BYTES = 2000 << 20
MAX_CELLS = 200_000
AVENUE_STEM = re.compile(r"(\d+)_label", re.IGNORECASE)
_COMPRESSED_TYPE = 15


def read_matlab_labels(paths: Sequence[Path]) -> Iterator[ParsedLabels]:
    """Yield the labels of each of `paths`. An error is raised when its file is reached, and does not name it."""
    results = load_variables(paths)
    for path in paths:
        _check_declared_sizes(path)
        result = next(results)
        if "error" in result:
            raise InputError(result["error"])
        if "intervals" in result:
            entries = [
                LabelEntry(f"cell {number}", f"{number:02}", list(map(str, bounds)))
                for number, bounds in enumerate(result["intervals"], 1)
            ]
            yield ParsedLabels("MATLAB intervals", "one-based", entries, matches_by_number=True)
        else:
            name = f"{int(match[1]):02}" if (match := AVENUE_STEM.fullmatch(path.stem)) else path.stem
            entry = convert_mask_to_entry(name, np.array(result["mask"], bool))
            yield ParsedLabels("Avenue", MASK, [entry], matches_by_number=True)


def load_variables(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    """Yield the worker's result for each of `paths`. One process serves all files, unless a file crashes it."""
    limits = {"max_bytes": MAX_DECOMPRESSED_BYTES, "max_cells": MAX_CELLS, "max_intervals": MAX_INTERVALS}
    while paths:
        process = subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("matlab_worker.py")],
            input=json.dumps({"paths": list(map(str, paths)), **limits}),
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread's buffer would count against `max_bytes`.
            capture_output=True,
            text=True,
        )
        if not process.stdout:
            raise VadscoreError(f"SciPy's MATLAB reader failed to start: {process.stderr.strip()[-200:]}")
        results = list(map(json.loads, process.stdout.splitlines()[1:]))
        if len(results) < len(paths):
            results.append({"error": "the file is corrupt"})
        yield from results
        paths = paths[len(results) :]


def _check_declared_sizes(path: Path) -> None:
    """Reject another version or an oversized variable from the top-level tags alone, which takes no time."""
    with path.open("rb") as file:
        if file.read(128)[124:] != b"\x00\x01IM":
            raise InputError("not a MATLAB file of version 5 to 7; save it in MATLAB with the option -v7")
        try:
            while tag := file.read(8):
                data_type, byte_count = struct.unpack("<II", tag)
                end = file.tell() + byte_count
                if data_type == _COMPRESSED_TYPE:
                    _, byte_count = struct.unpack("<II", zlib.decompressobj().decompress(file.read(4096), 8))
                if byte_count > MAX_DECOMPRESSED_BYTES:
                    raise InputError(
                        f"a variable has more than {MAX_DECOMPRESSED_BYTES >> 20:,} MB, which is the limit"
                    )
                if end > path.stat().st_size:
                    raise InputError("the file is truncated")
                file.seek(end)
        except (struct.error, zlib.error):
            raise InputError("the file is corrupt") from None
