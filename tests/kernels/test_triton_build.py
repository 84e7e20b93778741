"""Triton compiles the kernels to machine code without a GPU. This file is also the program that does so."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")


def compile_kernels(capability):
    """Print the name of each kernel that yields a binary."""
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    from vadscore.kernels.triton_trial import launch_every_kernel

    original_run = JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = original_run(self, *arguments, warmup=True, **options)
        assert kernel.asm["cubin"]
        print(kernel.name)

    JITFunction.run = compile_only
    target = GPUTarget("cuda", capability, 32)
    driver.set_active(
        SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    )
    launch_every_kernel(torch.device("cpu"), quantise=capability >= 89)


def test_every_kernel_compiles_for_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, __file__, "90"], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(set(result.stdout.split())) == 5


if __name__ == "__main__":
    compile_kernels(int(sys.argv[1]))
