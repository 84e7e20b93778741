"""Machines whose GPU is unusable or lacks a feature."""

from types import SimpleNamespace

import pytest
import torch

from vadscore.engine.backends import gpu_detection
from vadscore.engine.backends.cuda_device import has_cudnn_attention
from vadscore.engine.scoring import defaults
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import VadscoreError
from vadscore.models.checkpoint import LARGE_DUAL_ENCODER, LARGE_MODEL


@pytest.fixture
def configure_machine(monkeypatch):
    def configure(
        driver=(13, 0), cuda="13.0", is_available=True, capability=(8, 6), architectures="sm_75 sm_80 sm_90", gib=80
    ):
        monkeypatch.setattr(defaults, "count_gpus", defaults.count_gpus.__wrapped__)
        monkeypatch.setattr(gpu_detection, "get_driver_cuda_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        results = {"is_available": is_available, "device_count": 1, "get_device_capability": capability}
        results |= {"get_arch_list": architectures.split(), "get_device_name": "NVIDIA X"}
        for name, result in (results | {"get_device_properties": SimpleNamespace(total_memory=gib * 2**30)}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)

    return configure


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"cuda": None, "is_available": False}, ["built without CUDA", "PyTorch for CUDA 13.0 or older"]),
        ({"driver": (12, 2), "is_available": False}, ["CUDA up to 12.2", "needs 13.0", "Update the driver"]),
        ({"is_available": False}, ["cannot start CUDA", "nvidia-smi"]),
        ({"capability": (6, 1)}, ["NVIDIA X has compute capability 6.1", "7.5, 8.0, 9.0", "an older CUDA"]),
        ({"capability": (12, 0)}, ["capability 12.0", "a newer CUDA"]),
    ],
)
def test_resolve_device_unusable_gpu_names_cause_and_remedy(configure_machine, caplog, options, phrases):
    configure_machine(**options)
    assert defaults.resolve_device(Settings()) == "cpu"
    assert all(phrase in caplog.text for phrase in phrases)
    with pytest.raises(VadscoreError, match="--device cpu"):
        defaults.resolve_device(Settings(device="cuda"))


@pytest.mark.parametrize(
    ("options", "device"),
    [({"driver": None}, "cpu"), ({}, "cuda"), ({"capability": (12, 0), "architectures": "sm_90a compute_90"}, "cuda")],
)
def test_resolve_device_no_fault_logs_nothing(configure_machine, caplog, options, device):
    configure_machine(**options)
    assert defaults.resolve_device(Settings()) == device and not caplog.text


@pytest.mark.parametrize(("gib", "model"), [(21.98, LARGE_MODEL), (19.6, LARGE_DUAL_ENCODER)])
def test_get_default_model_large_model_needs_24_gb(configure_machine, gib, model):
    configure_machine(gib=gib)
    assert defaults._get_default_model(Settings(), "cuda") == model


def test_has_cudnn_attention_failed_trial_warns(caplog):
    assert not has_cudnn_attention(torch.device("cpu")) and "FlashAttention is used" in caplog.text
