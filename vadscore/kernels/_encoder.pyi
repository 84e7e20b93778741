from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

def read_cpuid(leaf: int, subleaf: int) -> dict[str, int]: ...

class Linear:
    def __init__(
        self, weight: NDArray[np.int8], scales: NDArray[np.float32], bias: NDArray[np.float32], zero_point: int
    ) -> None: ...
    def apply(self, values: NDArray[np.float32]) -> NDArray[np.float32]: ...

class LayerNorm:
    def __init__(self, weight: NDArray[np.float32], bias: NDArray[np.float32], epsilon: float) -> None: ...

class Layer:
    def __init__(
        self, norms: Sequence[LayerNorm], linears: Sequence[Linear], head_count: int, min_gelu_scale: float
    ) -> None: ...

class Encoder:
    def __init__(self, layers: Iterable[Layer]) -> None: ...
    def run(self, hidden: NDArray[np.float32]) -> None: ...
