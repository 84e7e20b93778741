"""The decoder's matrix products in FP8, with a scale for each output channel and each token.

Only visual tokens use FP8. Attention averages their errors out, while a text token's errors reach the answer directly.
"""

import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vadscore.errors import UsageError
from vadscore.messages import get_first_line
from vadscore.models.decoder import Decoder, QuantisedLinear
from vadscore.models.devices import FP8_CAPABILITY, is_out_of_memory

FP8 = torch.float8_e4m3fn
FP8_MAX = torch.finfo(FP8).max
_ALIGNMENT = 16
"""The kernels take only matrices whose sides are multiples of this."""

ScaledMatmul = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Quantised rows [M, K] and their scales, times quantised weights [N, K] and theirs, as bfloat16 [M, N]."""

log = logging.getLogger(__name__)


def require_fp8(device: str) -> None:
    """Refuse a GPU that has no FP8 arithmetic."""
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < FP8_CAPABILITY:
        raise UsageError(
            f"fp8 needs a GPU of compute capability 8.9 or more (RTX 40, L4, H100 and later), and "
            f"{torch.cuda.get_device_name(device)} has {major}.{minor}; choose --precision bf16 or fp16"
        )


def quantise_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `rows` [M, K] as FP8 values [M, K] and the float32 scales [M, 1] by which to multiply them.

    A row's scale depends on that row alone, so no unit changes the score of another in its batch.
    """
    rows = rows.float()
    scales = rows.abs().amax(-1, keepdim=True).clamp(min=1e-12) / FP8_MAX
    return (rows / scales).clamp(-FP8_MAX, FP8_MAX).to(FP8), scales


def matmul_rowwise_scaled(rows: Tensor, scales: Tensor, weight: Tensor, weight_scales: Tensor) -> Tensor:
    return torch._scaled_mm(
        rows, weight.T, scales, weight_scales.view(1, -1), out_dtype=torch.bfloat16, use_fast_accum=True
    )


def matmul_then_scale(rows: Tensor, scales: Tensor, weight: Tensor, weight_scales: Tensor) -> Tensor:
    one = scales.new_ones(())
    product = torch._scaled_mm(rows, weight.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return (product * scales * weight_scales.view(1, -1)).bfloat16()


def select_scaled_matmul(device: str | torch.device) -> ScaledMatmul:
    """Return the first product that runs. Whether `device` has one with row-wise scales depends on PyTorch's build."""
    operand = quantise_rows(torch.ones(_ALIGNMENT, _ALIGNMENT, device=device))
    cause = ""
    for matmul in (matmul_rowwise_scaled, matmul_then_scale):
        try:
            matmul(*operand, *operand)
        except (RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            cause = get_first_line(error)
            continue
        if cause:
            log.warning("%s has no FP8 product with a scale for each row, so fp8 will be slower: %s", device, cause)
        return matmul
    raise UsageError(f"the installed PyTorch has no FP8 product on {device} ({cause}); choose --precision bf16")


class Fp8Linear(QuantisedLinear):
    weight: Tensor  # FP8, [out, in]
    scales: Tensor  # float32, [out, 1]

    def __init__(self, full: nn.Linear, matmul: ScaledMatmul = matmul_rowwise_scaled) -> None:
        super().__init__(full)
        weight, scales = quantise_rows(full.weight.detach())
        self.register_buffer("weight", weight)
        self.register_buffer("scales", scales)
        self._matmul = matmul

    def forward_quantised(self, hidden: Tensor) -> Tensor:
        return self.multiply_rows(*quantise_rows(hidden.flatten(0, -2))).unflatten(0, hidden.shape[:-1])

    def multiply_rows(self, rows: Tensor, scales: Tensor) -> Tensor:
        """Return the product, without the bias, of rows that are already quantised."""
        return self._matmul(rows, scales, self.weight, self.scales)


def quantise_layers(decoder: Decoder, quantise_linear: Callable[[nn.Linear], QuantisedLinear]) -> None:
    """Quantise in place. The head keeps full precision, as does the last layer, which mostly runs on a few rows."""
    for name, module in list(decoder.layers[:-1].named_modules(prefix="layers")):
        if isinstance(module, nn.Linear) and module.in_features % _ALIGNMENT == module.out_features % _ALIGNMENT == 0:
            decoder.set_submodule(name, quantise_linear(module))
    decoder.is_quantised = True


def convert_to_fp8(decoder: Decoder) -> None:
    matmul = select_scaled_matmul(decoder.head.weight.device)
    quantise_layers(decoder, lambda full: Fp8Linear(full, matmul))
