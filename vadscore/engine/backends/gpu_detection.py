"""Which NVIDIA GPUs PyTorch can use, and what to install where it cannot."""

import ctypes
import re
import sys
import warnings
from importlib.util import find_spec

_CUDA_ERROR_NO_DEVICE = 100  # cuInit's status if there is no GPU, or if CUDA_VISIBLE_DEVICES hides all.
_PYTORCH_INSTALL_URL = "https://pytorch.org/get-started/locally"


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the driver supports, or None without a driver or a GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    if driver.cuInit(0) == _CUDA_ERROR_NO_DEVICE:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def diagnose_cuda_unavailable(driver_version: tuple[int, int]) -> str | None:
    """Return why PyTorch cannot use this machine's GPUs and the remedy, or None if it can."""
    if not find_spec("torch"):
        return 'PyTorch is not installed. To use the GPU: pip install "vadscore[vlm]"'
    import torch

    suitable_build = (
        f"a build of PyTorch for CUDA {driver_version[0]}.{driver_version[1]} or older ({_PYTORCH_INSTALL_URL})"
    )
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is built without CUDA. Install {suitable_build}"
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        if torch.cuda.is_available():
            return None
    if int(torch.version.cuda.partition(".")[0]) > driver_version[0]:
        return (
            f"the driver runs CUDA up to {driver_version[0]}.{driver_version[1]}, and PyTorch {torch.__version__} "
            f"needs {torch.version.cuda}. Update the driver, or install {suitable_build}"
        )
    cause = "".join(f" ({warning.message})" for warning in caught_warnings[:1])
    return f"PyTorch cannot start CUDA{cause}. Check that `nvidia-smi` lists the GPU"


def diagnose_unsupported_device(device: str) -> str | None:
    """Return a message if PyTorch has no kernels for `device`, so that its first launch would fail."""
    import torch

    if not torch.cuda.is_available():
        return None
    capability = torch.cuda.get_device_capability(device)
    architectures = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    targets = [(code_type, (int(major), int(minor))) for code_type, major, minor in architectures]
    # Machine code (sm) runs within its major version, and PTX (compute) on any later GPU.
    if not targets or any(
        target <= capability and (code_type == "compute" or target[0] == capability[0]) for code_type, target in targets
    ):
        return None
    supported = ", ".join(dict.fromkeys(f"{major}.{minor}" for _, (major, minor) in targets))
    direction = "an older" if capability < min(target for _, target in targets) else "a newer"
    return (
        f"{torch.cuda.get_device_name(device)} has compute capability {capability[0]}.{capability[1]}, and PyTorch "
        f"{torch.__version__} has kernels for {supported}. Install a build of PyTorch for {direction} CUDA "
        f"({_PYTORCH_INSTALL_URL})"
    )
