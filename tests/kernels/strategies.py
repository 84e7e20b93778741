"""Hypothesis strategies for small rankings with many ties, and reference operating points."""

import numpy as np
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

# Adjacent floats differ only in the bits that the sort replaces with the row index.
SCORES = st.sampled_from([-1.5, -0.0, 0.0, 5e-324, 0.25, 0.5, 1 - 2**-52, 1 - 2**-53, 1.0]) | st.floats(-1e9, 1e9)


def generate_weighted_rows(max_rows=25, max_frames=20, group_count=5, scores=SCORES):
    """Draw positives, negatives, scores and groups, with both classes present."""
    row = st.tuples(st.integers(0, max_frames), st.integers(0, max_frames), scores, st.integers(0, group_count - 1))
    columns = st.lists(row, min_size=1, max_size=max_rows).map(
        lambda rows: tuple(map(np.array, zip(*rows, strict=True)))
    )
    return columns.filter(lambda columns: columns[0].any() and columns[1].any())


def expand_to_frames(positives, negatives, score):
    """Return a label and a score per frame."""
    counts = np.concatenate([positives, negatives])
    return np.repeat(np.repeat([1, 0], len(score)), counts), np.repeat(np.tile(score, 2), counts)


def compute_reference_points(y, score, far=0.01, weight=None):
    """Return the equal error rate and the best recall within `far`, from scikit-learn's ROC curve."""
    fpr, tpr, _ = roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
    return np.interp(1, fpr + tpr, fpr), tpr[fpr <= far].max()
