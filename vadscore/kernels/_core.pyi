import numpy as np
from numpy.typing import NDArray

BLOCK: int
HAS_AVX2: bool

def sort_keys(score: NDArray[np.float64], index_bits: int) -> NDArray[np.uint64]: ...
def accumulate(
    positives: NDArray[np.float64], negatives: NDArray[np.float64], tie_ends: NDArray[np.int64]
) -> NDArray[np.float64]: ...
def merge_sorted(
    positives: NDArray[np.float64], negatives: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]: ...
def misordered_pairs(
    positives: NDArray[np.float64],
    negatives: NDArray[np.float64],
    group_ids: NDArray[np.int32],
    tie_ends: NDArray[np.int64],
    group_count: int,
) -> NDArray[np.float64]: ...
def measure(
    hits: NDArray[np.float64], false_alarms: NDArray[np.float64], far: float
) -> tuple[float, float, float, float, float, float, float, float]: ...
def draw(group_count: int, seed: int, block: int) -> NDArray[np.float64]: ...

class Walk:
    def __init__(
        self,
        positives: NDArray[np.float64],
        negatives: NDArray[np.float64],
        group_ids: NDArray[np.int32],
        tie_ends: NDArray[np.int64],
        group_count: int,
    ) -> None: ...
    def run(self, counts: NDArray[np.float64], avx2: bool = ...) -> NDArray[np.float64]: ...
    def operating_points(self, counts: NDArray[np.float64], far: float) -> NDArray[np.float64]: ...
