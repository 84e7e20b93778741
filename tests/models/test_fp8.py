from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from tests.fakes.gpu import emulate_fp8_on_cpu
from vadscore.errors import VadscoreError
from vadscore.models import fp8
from vadscore.models.checkpoint import find_checkpoint
from vadscore.models.decoder import _find_text_indices
from vadscore.models.graphs import load_graphs


def test_quantise_rows_scales_each_row_separately():
    torch.manual_seed(0)
    rows = torch.randn(6, 64) * torch.tensor([0, 1e-6, 1e-3, 1, 1e3, 1e6])[:, None]
    values, scales = fp8.quantise_rows(rows)
    assert (abs(values.float() * scales - rows) <= rows.abs() / 16 + scales / 1024).all()
    assert values.float().abs().amax(1).tolist() == [0] + [448] * 5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("bias", "matmul"), [(False, fp8.matmul_rowwise_scaled), (True, fp8.matmul_then_scale)])
def test_fp8_linear_matches_rounded_product_and_keeps_text_exact(device, bias, matmul):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    torch.manual_seed(0)
    full = nn.Linear(64, 48, bias, device, torch.bfloat16).requires_grad_(False)
    full.weight *= torch.logspace(-1, 1, 48, device=device)[:, None]
    hidden = (torch.randn(3, 7, 64) * torch.logspace(-1, 1, 7)[:, None]).to(device, torch.bfloat16)
    rounded = (values.double() * scales for values, scales in map(fp8.quantise_rows, (hidden, full.weight)))
    expected = nn.functional.linear(*rounded, full.bias.double() if bias else None)
    text_indices = torch.tensor([6, 0], device=device)
    expected[:, text_indices] = full(hidden[:, text_indices]).double()
    with emulate_fp8_on_cpu() if device == "cpu" else nullcontext():
        actual = fp8.Fp8Linear(full, matmul)(hidden, text_indices)
    assert actual.dtype == torch.bfloat16 and actual[:, text_indices].equal(full(hidden[:, text_indices]))
    assert (actual - expected).norm() < 0.005 * expected.norm()
    assert (actual - full(hidden)).norm() < 0.06 * expected.norm()


def test_convert_to_fp8_skips_last_layer_and_head(tiny_model):
    _, decoder = load_graphs(find_checkpoint(tiny_model), "fp8", "cpu")
    with emulate_fp8_on_cpu():
        fp8.convert_to_fp8(decoder)
    quantised = {name for name, module in decoder.named_modules() if isinstance(module, fp8.Fp8Linear)}
    assert quantised == {f"layers.0.{name}" for name in ("qkv", "out", "gate_up", "down")}
    assert decoder.head.weight.dtype == torch.float32


def test_require_fp8_older_gpu_raises(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "NVIDIA A100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 9))
    fp8.require_fp8("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    with pytest.raises(VadscoreError, match=r"A100 has 8\.0; choose --precision bf16"):
        fp8.require_fp8("cuda")


def test_fp8_linear_operands_have_cuda_layout():
    """PyTorch checks strides and alignment for fake CUDA tensors as it does for real ones."""
    with FakeTensorMode():
        layer = fp8.Fp8Linear(nn.Linear(64, 48, False, "cuda", torch.bfloat16).requires_grad_(False))
        actual = layer.forward_quantised(torch.empty(3, 7, 64, device="cuda", dtype=torch.bfloat16))
    assert (actual.shape, actual.device.type) == ((3, 7, 48), "cuda")


@pytest.mark.parametrize("unused_count", [0, 7])
@pytest.mark.parametrize("visual_count", [2, 40])
def test_find_text_indices_includes_every_text_token(visual_count, unused_count):
    is_visual = torch.randperm(visual_count + 9, generator=torch.Generator().manual_seed(0)) < visual_count
    indices = _find_text_indices(
        torch.where(is_visual, is_visual.cumsum(0) - 1, -1), visual_count + unused_count
    ).tolist()
    assert len(set(indices)) == len(indices) <= 9 + 8 and set(indices) >= set((~is_visual).nonzero().flatten().tolist())


def test_select_scaled_matmul_missing_kernels_warns_then_raises(monkeypatch, caplog):
    def multiply_scaled(rows, columns, scales, *_, **options):
        if scales.ndim > max_scale_ndim:
            raise RuntimeError("not compiled in")
        return rows.float() @ columns.float()

    monkeypatch.setattr(torch, "_scaled_mm", multiply_scaled)
    max_scale_ndim = 0
    assert fp8.select_scaled_matmul("cpu") is fp8.matmul_then_scale and "will be slower: not compiled in" in caplog.text
    max_scale_ndim = -1
    with pytest.raises(VadscoreError, match=r"no FP8 product .*--precision bf16"):
        fp8.select_scaled_matmul("cpu")
