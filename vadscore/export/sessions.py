"""Inference sessions that run an ONNX graph on the CPU."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from vadscore.errors import VadscoreError
from vadscore.export.avx2_session import create_avx2_session, is_avx2_preferred
from vadscore.kernels.threads import resolve_thread_count


def get_cpu_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, or else the number of cores that this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return resolve_thread_count(int(requested) if requested.isdecimal() else None)


def create_cpu_options(thread_count: int | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Graphs run in turn, and threads that spin after a run would take a core from the next graph.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # At its default of 0, ONNX Runtime pins a thread to each core, ignoring taskset, cgroup and Ray limits.
    if (thread_count := thread_count or get_cpu_thread_count()) != os.cpu_count():
        options.intra_op_num_threads = thread_count
    return options


def create_cpu_session(path: Path, thread_count: int | None = None, prepack: bool = True) -> Any:
    """Load a graph with the fastest implementation for this CPU.

    Args:
        path: The ONNX file.
        thread_count: Threads per run; by default, `get_cpu_thread_count()`.
        prepack: Whether to rearrange the weights at load time. False suits a session that runs only a few times.

    Returns:
        An object with the `run` method of `onnxruntime.InferenceSession`, which several threads may call at once.

    Raises:
        VadscoreError: The graph or its weights cannot be loaded.
    """
    options = create_cpu_options(thread_count)
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepack)))
    try:
        if thread_count == 1 and prepack and is_avx2_preferred():
            load_subgraph = partial(create_memory_session, weights_directory=path.parent, thread_count=1)
            if session := create_avx2_session(path, load_subgraph):
                return session
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise VadscoreError(f"{path} cannot be loaded: {error}. Delete {path.parent} and export again") from error


def create_memory_session(model: bytes, weights_directory: Path, thread_count: int | None = None) -> Any:
    """Load a serialised graph whose external data is in `weights_directory`."""
    options = create_cpu_options(thread_count)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(weights_directory))
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
