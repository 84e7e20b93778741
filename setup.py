"""Builds the Cython extensions. Everything else about the package is in pyproject.toml."""

import sys
import sysconfig

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march: the extension selects AVX2 at run time. No fused multiply-add: it would round differently on each CPU.
CORE_FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math"]
# This extension is imported only on CPUs with AVX2. Elsewhere ONNX Runtime runs the same graph.
ENCODER_FLAGS = ["-O3", "-g0", "-mavx2", "-mfma", "-fno-math-errno", "-fno-strict-aliasing"]

# GCC would unroll the loops over eight lanes before it vectorises them, which makes them three times as slow.
PIXELS_FLAGS = [*CORE_FLAGS, "--param=max-completely-peel-times=0"] if sys.platform == "linux" else CORE_FLAGS

extensions = [
    Extension("vadscore.kernels._core", ["vadscore/kernels/_core.pyx"], extra_compile_args=CORE_FLAGS),
    Extension("vadscore.kernels._pixels", ["vadscore/kernels/_pixels.pyx"], extra_compile_args=PIXELS_FLAGS),
]
if sysconfig.get_platform() == "linux-x86_64":
    extensions.append(
        Extension("vadscore.kernels._encoder", ["vadscore/kernels/_encoder.pyx"], extra_compile_args=ENCODER_FLAGS)
    )

setup(ext_modules=cythonize(extensions))
