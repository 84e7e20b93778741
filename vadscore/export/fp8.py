"""The FP8 layers of the torch backend, written as the Q/DQ nodes from which TensorRT makes FP8 products."""

import torch
from onnxscript import ir
from torch import Tensor, nn

from vadscore.models.decoder import QuantisedLinear
from vadscore.models.fp8 import FP8, FP8_MAX, quantise_rows


class QdqLinear(QuantisedLinear):
    """An FP8 linear layer that can be exported, but not run.

    TensorRT's Q/DQ scales are constants, which would need calibration on the user's videos. So they are 1 here, and
    the scales per token and per channel are applied around the product.
    """

    weight: Tensor  # FP8, [in, out]
    scales: Tensor  # float32, [out]
    one: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        weight, scales = quantise_rows(linear.weight.detach())
        self.register_buffer("weight", weight.T)
        self.register_buffer("scales", scales.flatten())
        self.register_buffer("one", linear.weight.new_ones(()))

    def forward_quantised(self, hidden: Tensor) -> Tensor:
        rows = hidden.float()
        scales = rows.abs().amax(-1, keepdim=True).clamp(min=1e-12) / FP8_MAX
        quantised_rows = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            [(rows / scales).to(hidden.dtype), self.one],
            {"output_dtype": int(ir.DataType.FLOAT8E4M3FN)},
            dtype=FP8,
            shape=hidden.shape,
        )
        product = self._dequantise_tensor(quantised_rows) @ self._dequantise_tensor(self.weight)
        return (product.float() * scales * self.scales).to(hidden.dtype)

    def _dequantise_tensor(self, quantised: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "DequantizeLinear", [quantised, self.one], dtype=self.one.dtype, shape=quantised.shape
        )
