"""Metrics of a simulated decoder that samples its answers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.estimates import Estimate, mean
from vadscore.bench.study.conditions import Condition
from vadscore.kernels.decoding import sample_mean_answers


def estimate_sampled_means(
    condition: Condition, weights: NDArray[np.float32], budgets: Sequence[int], purpose: str
) -> Estimate:
    """Return AUROC and AP of the mean of each budget's sampled answers: [budgets, 2, 1 + resamples]."""
    sign = -1 if condition.question and condition.question.reversed else 1
    return mean(
        [condition.estimate_score(sign * mean_answers) for mean_answers in sample_mean_answers(weights, budgets, seed)]
        for seed in condition.generate_seeds(purpose)
    )
