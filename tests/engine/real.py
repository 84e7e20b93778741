"""Cached backends with real weights, and the comparison of their log-likelihoods."""

from functools import cache

import numpy as np

from tests.backends import load_backend
from vadscore import Scorer
from vadscore.models.checkpoint import SMALL_MODEL
from vadscore.store.scales import SCALES


@cache
def create_seven_scale_scorer():
    return Scorer(SMALL_MODEL, scales=list(SCALES), device="cpu")


@cache
def load_real_backend(name):
    return load_backend(name, create_seven_scale_scorer().runtime_config.checkpoint, "fp32", "cpu")


def compute_max_difference(actual, expected):
    return max(float(np.abs(actual[question] - expected[question]).max()) for question in actual)
