"""The precisions that a model can run in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    dtype: str
    """The torch dtype of all tensors that are not quantised, except the head's."""
    tolerance: float
    """The maximum absolute error of an answer's log-likelihood in the first-run check."""
    feature_tolerance: float
    """The maximum error of an embedding or a visual token in the first-run check, relative to its norm."""


PRECISIONS = {
    "fp32": Precision("float32", 1e-3, 1e-3),
    "bf16": Precision("bfloat16", 0.5, 0.15),
    "fp16": Precision("float16", 0.1, 0.03),
    "fp8": Precision("bfloat16", 1.0, 0.15),
    "int8": Precision("float32", 1.0, 0.2),
}
