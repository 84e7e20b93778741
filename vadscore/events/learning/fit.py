"""Fitting a correction of the first question's log-odds to labelled samples.

The correction has two components. A bias for each kind of incident follows from how often that kind was labelled. A
ridge regression on the embedding adds what the sentences miss. The regression uses whitened embeddings, since it would
otherwise learn which scenes were labelled and not what happened in them. Cross-validation weights the components.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore import kernels
from vadscore.kernels.readouts import logsumexp, softmax

FloatArray = NDArray[np.float64]

FOLD_COUNT = 10
_RIDGE_PENALTY = 1.0
_CANDIDATE_STRENGTHS = np.array([(0, 0), (1, 10), (1, 20)], float)
"""Weights of the biases and of the regression. The first pair leaves the question unchanged."""


@dataclass(frozen=True, eq=False)
class TrainingSamples:
    """Anomalous and normal ranges, each represented by a few of its units."""

    anomalous: NDArray[np.bool_]  # [samples]
    group: NDArray[np.int64]  # [samples], numbered from 0; the samples of one group are held out together
    loglik: FloatArray  # [samples, units, answers]
    embeddings: FloatArray  # [samples, units, width]

    def select_samples(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(self.anomalous[mask], self.group[mask], self.loglik[mask], self.embeddings[mask])

    def compute_log_odds(self, answer_biases: FloatArray | float = 0.0, shifts: FloatArray | float = 0.0) -> FloatArray:
        """The highest log-odds of each sample, with `answer_biases` added to its answers and `shifts` to its units."""
        loglik = self.loglik + answer_biases
        return np.asarray((logsumexp(loglik[..., 1:]) - loglik[..., 0] + shifts).max(axis=1))


@dataclass(frozen=True)
class AurocGain:
    """The AUROC of the samples, each scored by a fit that did not see its video."""

    before: float
    after: float
    interval: tuple[float, float]
    """The 95% interval of `after - before`."""


@dataclass(frozen=True, eq=False)
class FittedCorrection:
    answer_biases: FloatArray  # [answers]
    weights: FloatArray  # [width]
    offset: float
    gain: AurocGain | None
    """None if a class has samples of only one video. Nothing can be validated then, and the correction is zero."""


def fit_correction(samples: TrainingSamples, background_embeddings: FloatArray) -> FittedCorrection:
    """`background_embeddings` [units, width] are drawn from all footage that the correction is for, labelled or not."""
    answer_count = samples.loglik.shape[-1]
    class_masks = samples.anomalous, ~samples.anomalous
    if min(len(np.unique(samples.group[mask])) for mask in class_masks) < 2:
        return FittedCorrection(np.zeros(answer_count), np.zeros(background_embeddings.shape[1]), 0.0, None)
    precision = _estimate_precision(background_embeddings)
    folds = _assign_folds(samples)
    held_out_biases = np.zeros((len(folds), 1, answer_count))
    held_out_shifts = np.zeros(samples.loglik.shape[:2])
    for held_out in (folds == fold for fold in np.unique(folds)):
        if all(mask[~held_out].any() for mask in class_masks):
            held_out_biases[held_out], weights, centre = _fit_components(samples.select_samples(~held_out), precision)
            held_out_shifts[held_out] = (samples.embeddings[held_out] - centre) @ weights

    def rank_samples(strength: FloatArray) -> kernels.Ranking:
        log_odds = samples.compute_log_odds(strength[0] * held_out_biases, strength[1] * held_out_shifts)
        return kernels.rank_counts(*class_masks, log_odds, groups=samples.group)

    # With few samples the best strength is mostly noise, so the winners of many bootstrap resamples are averaged.
    draws = kernels.Draws(int(samples.group.max()) + 1)
    aurocs = np.array([rank_samples(strength).resample(draws).auroc for strength in _CANDIDATE_STRENGTHS])
    is_defined = ~np.isnan(aurocs[0])
    wins = aurocs[:, is_defined] == aurocs[:, is_defined].max(axis=0)
    strength = (wins / wins.sum(axis=0)).mean(axis=1) @ _CANDIDATE_STRENGTHS
    before = rank_samples(_CANDIDATE_STRENGTHS[0])
    after = rank_samples(strength)
    differences = (after.resample(draws).auroc - aurocs[0])[is_defined]
    gain = AurocGain(before.metrics().auroc, after.metrics().auroc, kernels.interval(differences))

    answer_biases, weights, _ = _fit_components(samples, precision)
    answer_biases = strength[0] * answer_biases
    weights = strength[1] * weights
    # Anomalous samples rise by as much as normal ones fall, so that an existing threshold still lies between them.
    changes = samples.compute_log_odds(answer_biases, samples.embeddings @ weights) - samples.compute_log_odds()
    offset = -float(np.mean([changes[mask].mean() for mask in class_masks]))
    return FittedCorrection(answer_biases, weights, offset, gain)


def _estimate_precision(embeddings: FloatArray) -> FloatArray:
    """The inverse covariance, shrunk halfway to isotropy, and scaled to give `embeddings` a total variance of 1."""
    covariance = np.cov(embeddings.T, bias=True)
    inverse = np.linalg.inv(covariance + max(np.diag(covariance).mean(), 1e-12) * np.eye(len(covariance)))
    return np.asarray(inverse / max(np.sum(inverse * covariance), 1e-12))


def _assign_folds(samples: TrainingSamples) -> NDArray[np.int64]:
    """The fold of each sample. Groups with an incident are assigned first, so that the folds are stratified."""
    order = np.argsort(np.bincount(samples.group, samples.anomalous) == 0, kind="stable")
    return np.argsort(order)[samples.group] % FOLD_COUNT


def _fit_components(samples: TrainingSamples, precision: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The bias of each answer, the regression's weights, and the embedding at which the regression gives 0."""
    anomalous = samples.anomalous
    mean_embeddings = samples.embeddings.mean(axis=1)
    kind_counts = 1 + softmax(samples.loglik[anomalous][..., 1:]).mean(axis=1).sum(axis=0)
    sample_weights = 0.5 / np.where(anomalous, anomalous.mean(), 1 - anomalous.mean())
    centre = np.average(mean_embeddings, axis=0, weights=sample_weights)
    projected = (mean_embeddings - centre) @ precision
    gram_matrix = projected @ (mean_embeddings - centre).T
    dual = np.linalg.solve(gram_matrix + np.diag(_RIDGE_PENALTY / sample_weights), 2.0 * anomalous - 1)
    return np.append(0, np.log(kind_counts / kind_counts.mean())), dual @ projected, centre
