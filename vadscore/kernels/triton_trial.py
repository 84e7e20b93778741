"""One launch of every Triton kernel, which shows whether they compile for a device."""

import torch
from torch import nn

from vadscore.kernels.triton_resize import resample_axis
from vadscore.kernels.triton_rows import add_and_normalise, apply_swiglu, gather_rows, rotate_heads


def launch_every_kernel(device: torch.device, quantise: bool) -> None:
    """Launch each kernel on a few rows. `quantise` selects FP8 outputs, which need compute capability 8.9."""
    rows = torch.ones((2, 96), dtype=torch.bfloat16, device=device)
    indices = torch.arange(2, device=device)
    table = torch.ones((2, 16), device=device)
    head_norm = nn.RMSNorm(32, 1e-6, device=device, dtype=rows.dtype)
    add_and_normalise(rows, nn.LayerNorm(96, device=device, dtype=rows.dtype), rows.clone(), rows[0].clone(), quantise)
    apply_swiglu(rows, quantise)
    gather_rows(rows, indices, quantise)
    rotate_heads(rows, rows.new_empty((1, 2, 3, 32)), table, table, 1, indices, (head_norm, head_norm))
    resample_axis(rows.to(torch.uint8), 0, indices[None], indices[None].int(), 22)
