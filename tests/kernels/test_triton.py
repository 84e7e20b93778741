"""The Triton kernels against PyTorch in float64, at the widths of published models. A CPU runs Triton's interpreter."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from tests.fakes.gpu import correct_interpreter_fp8_rounding
from vadscore.engine.video.resize import resize
from vadscore.models import devices
from vadscore.models.family import apply_rotary_embedding

triton_rows = pytest.importorskip("vadscore.kernels.triton_rows")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def draw_tensor(request):
    """A function from a shape to random values: float32 on a CPU, and half precision on a GPU."""
    generator = torch.Generator().manual_seed(0)
    dtype = torch.float32 if request.param == "cpu" else torch.float16
    with correct_interpreter_fp8_rounding():
        yield lambda *shape: torch.randn(shape, generator=generator).to(request.param, dtype)


def assert_rows_close(rows, expected):
    values, scales = rows
    if scales is None:
        tolerance = 4 * torch.finfo(values.dtype).eps
        torch.testing.assert_close(values.double(), expected, rtol=tolerance, atol=tolerance)
        return
    assert values.dtype == torch.float8_e4m3fn
    torch.testing.assert_close(scales.double(), expected.abs().amax(1, keepdim=True) / 448, rtol=1e-4, atol=1e-12)
    # E4M3 has three mantissa bits, and its smallest step is 2^-9.
    assert ((values.double() * scales - expected).abs() <= expected.abs() / 15.9 + scales / 500).all()


def create_norm(norm_type, width, draw_tensor):
    norm = norm_type(width, eps=1e-6)
    for parameter in norm.requires_grad_(False).parameters():
        parameter.data = draw_tensor(width)
    return norm


def apply_norm(norm, values):
    if isinstance(norm, nn.LayerNorm):
        return functional.layer_norm(values, norm.weight.shape, norm.weight.double(), norm.bias.double(), norm.eps)
    return functional.rms_norm(values, norm.weight.shape, norm.weight.double(), norm.eps)


@pytest.mark.parametrize(
    ("norm_type", "width", "quantise"),
    [(nn.RMSNorm, 4096, True), (nn.RMSNorm, 576, False), (nn.LayerNorm, 1152, False)],
)
def test_add_and_normalise_matches_pytorch(draw_tensor, norm_type, width, quantise):
    norm = create_norm(norm_type, width, draw_tensor)
    hidden = draw_tensor(3, width) + 1
    residual = draw_tensor(3, width)
    next_bias = draw_tensor(width)
    unchanged = triton_rows.add_and_normalise(hidden, norm, quantise=quantise)
    assert_rows_close(unchanged, apply_norm(norm, hidden.double()))
    total = hidden.double() + residual
    normalised = triton_rows.add_and_normalise(hidden, norm, residual, next_bias, quantise)
    assert_rows_close(normalised, apply_norm(norm, total))
    assert_rows_close((hidden, None), total + next_bias)


@pytest.mark.parametrize(("width", "quantise"), [(12288, True), (18944, True), (1536, False), (64, False)])
def test_apply_swiglu_matches_pytorch(draw_tensor, width, quantise):
    gate_up = 3 * draw_tensor(3, 2 * width)
    gate_up[1] = 0
    gate, up = gate_up.double().chunk(2, dim=1)
    assert_rows_close(triton_rows.apply_swiglu(gate_up, quantise), functional.silu(gate) * up)


@pytest.mark.parametrize("quantise", [False, True])
def test_gather_rows_matches_indexing(draw_tensor, quantise):
    source = draw_tensor(5, 3584)
    indices = torch.tensor([4, 0, 4], device=source.device)
    assert_rows_close(triton_rows.gather_rows(source, indices, quantise), source[indices].double())


@pytest.mark.parametrize(
    ("head_count", "kv_head_count", "head_size", "has_norms"),
    [(32, 8, 128, True), (9, 3, 64, False), (16, 16, 72, False)],
)
def test_rotate_heads_scatters_rotated_heads(draw_tensor, head_count, kv_head_count, head_size, has_norms):
    heads = draw_tensor(2, 3, head_count + 2 * kv_head_count, head_size)
    cos, sin = draw_tensor(2, 3, head_size // 2).float()
    norms = tuple(create_norm(nn.RMSNorm, head_size, draw_tensor) for _ in range(2)) if has_norms else None
    *rotated, value = heads.double().split([head_count, kv_head_count, kv_head_count], dim=2)
    rotated = map(apply_norm, norms, rotated) if norms else rotated
    expected = torch.cat([*(apply_rotary_embedding(part, cos[:, None], sin[:, None]) for part in rotated), value], 2)
    indices = torch.tensor([5, 0, 3, 1, 2, 4], device=heads.device)
    output = torch.full_like(heads, torch.nan)
    triton_rows.rotate_heads(heads.view(6, -1)[indices], output, cos, sin, head_count, indices, norms)
    assert_rows_close((output, None), expected)
    triton_rows.rotate_heads(heads.view(6, -1), heads, cos, sin, head_count, norms=norms)
    assert heads.equal(output)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("resample", [Image.Resampling.LANCZOS, Image.Resampling.BILINEAR])
def test_resample_axis_matches_pillow(device, resample, monkeypatch):
    monkeypatch.setattr(devices, "supports_triton", lambda device: True)
    pixels = np.random.default_rng(0).integers(-200, 456, (21, 50, 3)).clip(0, 255).astype(np.uint8)
    resized = resize(torch.from_numpy(pixels).to(device), (33, 19), resample)
    np.testing.assert_array_equal(resized.cpu(), Image.fromarray(pixels).resize((19, 33), resample))
