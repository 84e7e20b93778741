"""The child process of `matlab`: reads a JSON request on stdin, and prints a ready line and a JSON line per file."""

import json
import math
import sys
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat

_INTERPRETER_BYTES = 300 << 20


def load_labels(path: str, max_cells: int, max_intervals: int) -> dict[str, Any]:
    """Return `mask`, one flag per frame of `volLabel`; or `intervals`, the bounds in each cell of `gt`; or `error`."""
    variable = next((variable for variable in whosmat(path) if variable[0] in ("volLabel", "gt")), None)
    if variable is None:
        return {"error": "the file has no variable volLabel or gt"}
    name, shape, matlab_class = variable
    if matlab_class == "cell" and math.prod(shape) > max_cells:
        return {"error": f"{name} has more than {max_cells:,} cells, which is the limit"}
    value = loadmat(path, variable_names=[name])[name]
    matrices = value.ravel(order="F") if matlab_class == "cell" else [value]
    if not all(isinstance(matrix, np.ndarray) and matrix.dtype.kind in "biuf" for matrix in matrices):
        return {"error": f"{name} must contain dense real matrices, not text, structures or sparse matrices"}
    if name == "volLabel":
        return {"mask": [bool(matrix.any()) for matrix in matrices]}
    for number, matrix in enumerate(matrices, 1):
        if matrix.size and (matrix.ndim != 2 or matrix.shape[0] != 2):
            return {"error": f"cell {number} of gt: expected a row of starts and a row of ends, got {matrix.shape}"}
    if sum(matrix.size for matrix in matrices) > 2 * max_intervals:
        return {"error": f"gt has more than {max_intervals:,} intervals, which is the limit"}
    return {"intervals": [matrix.T.ravel().tolist() for matrix in matrices]}


def main() -> None:
    request = json.load(sys.stdin)
    if sys.platform == "linux":
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        max_bytes = request["max_bytes"] + _INTERPRETER_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes if hard_limit < 0 else min(max_bytes, hard_limit),) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("ready", flush=True)
    for path in request["paths"]:
        try:
            result = load_labels(path, request["max_cells"], request["max_intervals"])
        except MemoryError:
            result = {"error": f"a variable has more than {request['max_bytes'] >> 20:,} MB, which is the limit"}
        except Exception as error:  # SciPy raises many unrelated types on corrupt input.
            result = {"error": f"the file is corrupt: {error}"}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
