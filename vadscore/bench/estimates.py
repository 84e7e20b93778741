"""Statistics with their bootstrap resamples, and their formatting for tables and sentences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore import kernels

Estimate: TypeAlias = NDArray[np.float64]
"""[..., 1 + resamples]: a statistic as observed, then in each resample. All of a benchmark's estimates use the
same draws, so a mean or a difference of estimates is the paired estimate of that mean or difference."""

METRICS = ("AUROC", "AP")
"""The first axis of an estimate of a ranking."""

EPSILON = 1e-12
"""A difference below this is a rounding error."""

# The scale factor, format specification and unit of each `Statistic.form`.
NUMBER_FORMATS = {
    "points": (100, ".2f", ""),
    "gain": (100, "+.2f", ""),
    "percent": (100, ".1f", "%"),
    "ratio": (1, ".2f", "×"),
    "plain": (1, ".3f", ""),
    "signed": (1, "+.3f", ""),
    "count": (1, ",.1f", ""),
}


@dataclass(frozen=True)
class Statistic:
    """A value and its 95% interval, if any. Metrics and shares are fractions; `form` only affects formatting."""

    value: float | None
    low: float | None = None
    high: float | None = None
    form: str = "points"
    best: bool = False
    """Whether the value is the best of its column."""

    @property
    def text(self) -> str:
        return "undefined" if self.value is None else self._format_value(self.value) + NUMBER_FORMATS[self.form][2]

    @property
    def interval_text(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"[{self._format_value(self.low)}, {self._format_value(self.high)}]"

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > EPSILON or self.high < -EPSILON)

    def describe_direction(self, positive: str, negative: str, zero: str) -> str:
        """Return the argument that matches the value's sign, with a caveat if the interval includes zero."""
        if abs(self.value or 0) <= EPSILON:
            return zero
        phrase = positive if (self.value or 0) > 0 else negative
        return phrase if self.low is None or self.excludes_zero else f"{phrase}, but within the noise"

    def format_inline(self, unit: str = "") -> str:
        """Return the value, `unit` and the interval, for a sentence."""
        return " ".join(filter(None, (self.text, unit, self.interval_text)))

    def _format_value(self, value: float) -> str:
        factor, spec, _ = NUMBER_FORMATS[self.form]
        value = 0.0 if abs(value) < EPSILON else value * factor
        if self.form == "percent" and 0 < abs(value) < 1:
            spec = ".2g"
        text = format(value, spec).replace("-", "−")
        return text.removesuffix(".0") if self.form == "count" else text


def summarize_estimate(estimate: ArrayLike, form: str = "points") -> Statistic:
    """Summarise one estimate, [1 + resamples], or a scalar."""
    values = np.atleast_1d(np.asarray(estimate, np.float64))
    if not np.isfinite(values[0]):
        return Statistic(None, form=form)
    low, high = kernels.interval(values[1:]) if np.isfinite(values[1:]).any() else (None, None)
    return Statistic(float(values[0]), low, high, form)


def summarize_gain(estimate: ArrayLike) -> Statistic:
    return summarize_estimate(estimate, "gain")


def summarize_percent(estimate: ArrayLike) -> Statistic:
    return summarize_estimate(estimate, "percent")


def summarize_ratio(numerator: Estimate, denominator: Estimate, form: str = "percent") -> Statistic:
    """Summarise a ratio to the gain `denominator`.

    The value is omitted unless the gain is positive, and the interval is omitted if the gain's includes zero.
    """
    if not denominator[0] > EPSILON:
        return Statistic(None, form=form)
    ratios = divide(numerator, denominator)
    return summarize_estimate(ratios if summarize_gain(denominator).excludes_zero else ratios[0], form)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
    """Return the quotient, or NaN where `denominator` is 0."""
    return np.asarray(numerator / np.where(np.abs(denominator) > EPSILON, denominator, np.nan))


def mean(estimates: Iterable[ArrayLike]) -> Estimate:
    return np.asarray(np.mean([np.asarray(estimate) for estimate in estimates], axis=0))


def format_metric_differences(difference: Estimate) -> str:
    """Format a difference in both metrics, [2, 1 + resamples], for a sentence."""
    return " and ".join(
        summarize_gain(estimate).format_inline(f"{name} points")
        for name, estimate in zip(METRICS, difference, strict=True)
    )
