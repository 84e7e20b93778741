import os

import pytest

from vadscore.export.sessions import create_cpu_options
from vadscore.kernels import threads


@pytest.mark.parametrize(
    ("allowed", "quota", "requested", "expected"),
    [
        (64, "max 100000", "", 0),
        (64, None, "", 0),
        (4, "max 100000", "", 4),
        (64, "150000 100000", "", 2),
        (64, "max 100000", "3", 3),
        (4, None, "0", 4),
    ],
)
def test_create_cpu_options_limited_cores_limits_threads(allowed, quota, requested, expected, tmp_path, monkeypatch):
    """On a machine with 64 cores. An `expected` of 0 leaves the thread count to ONNX Runtime."""
    if quota:
        (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(threads, "_CPU_QUOTA_PATH", tmp_path / "cpu.max")
    monkeypatch.setattr(threads, "_read_cpu_quota", threads._read_cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", requested)
    assert create_cpu_options().intra_op_num_threads == expected
