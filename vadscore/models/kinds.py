"""The capabilities of each kind of model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelKind:
    name: str
    graph_names: tuple[str, ...]
    default_cpu_precision: str
    unsupported_precisions: tuple[str, ...] = ()
    required_extra: str | None = None


DUAL_ENCODER = ModelKind("dual encoder", ("image", "text"), "int8", unsupported_precisions=("fp8",))
GENERATIVE = ModelKind("generative model", ("vision", "language"), "fp32", required_extra="vlm")
