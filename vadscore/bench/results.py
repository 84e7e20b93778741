"""The results of `evaluate`, `compare` and `evaluate_many`, and their JSON form."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vadscore.bench import video_metrics
from vadscore.bench.estimates import EPSILON, Estimate, Statistic, summarize_estimate
from vadscore.bench.labelled_rows import LabelledRows
from vadscore.bench.region_metrics import estimate_criteria
from vadscore.errors import require_choice
from vadscore.kernels import Metrics, Ranking, Resamples

if TYPE_CHECKING:
    from vadscore.bench.alert_metrics import AlertMetrics
    from vadscore.kernels.regions import RegionRanking

Intervals = dict[str, tuple[float, float]]
"""The lower and upper bound of each metric that has them."""

EVENT_KEYS = tuple(f"map@0.{tenths}" for tenths in video_metrics.IOU_TENTHS)
BY_VIDEO_KEYS = ("auroc_macro", "auroc_anomalous", "far_normal", "map", *EVENT_KEYS)
FRAME_KEYS = ("auroc", "ap", "eer", "tpr_at_far", *BY_VIDEO_KEYS)
REGION_KEYS = ("rbdc", "tbdc")
ALERT_KEYS = ("incident_recall", "false_alarms_per_hour", "alert_delay_s", "recall_at_budget")
NON_FRACTION_KEYS = ("false_alarms_per_hour", "alert_delay_s")
LOWER_IS_BETTER = ("eer", "far_normal", *NON_FRACTION_KEYS)


class EstimatedMetrics(ABC):
    """Metrics that can have an interval and a paired difference. Each is an item and an attribute."""

    @property
    @abstractmethod
    def metric_keys(self) -> tuple[str, ...]:
        """The keys of the metrics, as in the JSON."""

    @abstractmethod
    def get_estimate(self, key: str) -> Estimate:
        """Return the metric `key` as observed, then in each resample. NaN where it is undefined."""

    def get_statistic(self, key: str) -> Statistic:
        """Return the metric `key` with its 95% interval."""
        return summarize_estimate(self.get_estimate(key), "plain" if key in NON_FRACTION_KEYS else "points")

    def __getitem__(self, key: str) -> float | None:
        """Return the observed value of the metric `key`, or None if it is undefined."""
        require_choice("metric", key, self.metric_keys)
        return summarize_estimate(self.get_estimate(key)[0]).value

    def __getattr__(self, key: str) -> Any:
        if key not in (*FRAME_KEYS, *REGION_KEYS, *ALERT_KEYS) or key not in self.metric_keys:
            raise AttributeError(f"{type(self).__name__} has no attribute {key!r}")
        return self[key]

    @cached_property
    def intervals(self) -> Intervals | None:
        """The 95% intervals, if there was a bootstrap and any resample had both classes."""
        if self.get_statistic("auroc").low is None:
            return None
        statistics = {key: self.get_statistic(key) for key in self.metric_keys}
        return {
            key: (statistic.low, statistic.high)
            for key, statistic in statistics.items()
            if statistic.low is not None and statistic.high is not None
        }


@dataclass(frozen=True)
class PooledMetrics(Metrics, EstimatedMetrics):
    """The metrics of the pooled frames of some videos or, at the video level, of those videos."""

    videos: int
    frames: int | None
    """None at the video level."""
    positives: int
    """The number of anomalous frames, or of anomalous videos at the video level."""
    resamples: Resamples | None = field(repr=False, compare=False)

    @property
    def metric_keys(self) -> tuple[str, ...]:
        return "auroc", "ap"

    def get_estimate(self, key: str) -> Estimate:
        return np.append(getattr(self, key), getattr(self.resamples, key, []))

    @property
    def trapezoid_inflated(self) -> bool:
        """Whether `ap_trapezoid` exceeds the precision of every threshold, beyond rounding."""
        return self.ap_trapezoid > self.max_precision + EPSILON

    def to_dict(self) -> dict[str, Any]:
        keys = ["videos", "frames", "positives", *(metric.name for metric in fields(Metrics)), "trapezoid_inflated"]
        result = {key: getattr(self, key) for key in keys} | {key: self[key] for key in self.metric_keys}
        if self.resamples:
            draws = self.resamples.draws
            result["intervals"] = _serialize_intervals(self.intervals)
            result["bootstrap"] = {
                "resamples": draws.resamples,
                "seed": draws.seed,
                "left_out": self.resamples.left_out,
            }
        return result


@dataclass(frozen=True)
class Evaluation(PooledMetrics):
    """One detector on one benchmark.

    Every key of `metric_keys` is an item and an attribute, which is None where the labels cannot give the metric. Those
    that are not pooled are computed on first access, so a training loop pays only for the metrics that it reads.
    """

    name: str
    level: str
    far: float
    threshold: float
    reverse: bool
    card: Mapping[str, str]
    notes: tuple[str, ...]
    """What was clipped, assumed or excluded."""
    classes: Mapping[str, PooledMetrics]
    """The metrics of each class's videos together with all normal videos."""
    sweep: Mapping[float, PooledMetrics]
    """The metrics at each σ."""
    rows: LabelledRows = field(repr=False, compare=False)
    regions: "RegionRanking | None" = field(repr=False, compare=False)
    alerts: "AlertMetrics | None" = field(repr=False, compare=False)
    optional_keys: tuple[str, ...] = field(repr=False)
    undefined: tuple[str, ...] = field(repr=False)
    """The keys that these rows cannot give."""
    _estimates: dict[str, Estimate] = field(init=False, repr=False, compare=False, default_factory=dict)

    @property
    def ranking(self) -> Ranking:
        return self.rows.ranking

    @property
    def metric_keys(self) -> tuple[str, ...]:
        return FRAME_KEYS + self.optional_keys

    def get_estimate(self, key: str) -> Estimate:
        if key not in self._estimates:
            self._estimates.update(self._compute_estimates(key))
        return self._estimates[key]

    def get_statistic(self, key: str) -> Statistic:
        statistic = super().get_statistic(key)
        if not (self.resamples and self.alerts and key in self.alerts.exact_intervals):
            return statistic
        bounds = [bound for bound in (statistic.low, statistic.high) if bound is not None]
        bounds += self.alerts.exact_intervals[key]
        return replace(statistic, low=min(bounds), high=max(bounds))

    @property
    def counts(self) -> dict[str, Any]:
        """The counts behind the metrics of regions and alerts, by JSON key."""
        return (self.regions.counts if self.regions else {}) | (self.alerts.counts if self.alerts else {})

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `vadscore eval --json` prints."""
        result = {"name": self.name} | super().to_dict() | self.counts
        result |= {"level": self.level, "far": self.far, "threshold": self.threshold}
        result |= {"card": dict(self.card), "notes": list(self.notes)}
        if self.classes:
            result["classes"] = {name: metrics.to_dict() for name, metrics in self.classes.items()}
        if self.sweep:
            result["sweep"] = [{"sigma": sigma} | metrics.to_dict() for sigma, metrics in self.sweep.items()]
        return result

    def _compute_estimates(self, key: str) -> Mapping[str, Estimate]:
        """Return the estimate of `key`, and of any other metric that the same computation gives."""
        draws = self.resamples.draws if self.resamples else None
        if key in self.undefined:
            return {key: video_metrics.create_nan_estimate(draws)}
        if self.alerts and key in ALERT_KEYS:
            return self.alerts.estimates
        if self.regions and key in REGION_KEYS:
            return dict(zip(REGION_KEYS, estimate_criteria(self.regions, draws), strict=True))
        match key:
            case "auroc" | "ap":
                return {key: super().get_estimate(key)}
            case "eer" | "tpr_at_far":
                eer, tpr = self.ranking.resample_points(draws, self.far) if draws else np.empty((2, 0))
                return {"eer": np.append(self.eer, eer), "tpr_at_far": np.append(self.tpr_at_far, tpr)}
            case "auroc_macro":
                return {key: video_metrics.estimate_macro_auroc(self.rows, draws)}
            case "auroc_anomalous":
                return {key: video_metrics.estimate_anomalous_auroc(self.rows, draws)}
            case "far_normal":
                threshold = -self.threshold if self.reverse else self.threshold
                return {key: video_metrics.estimate_false_alarm_rate(self.rows, draws, threshold)}
        ap_by_iou = video_metrics.estimate_event_ap(self.rows, draws)
        return {"map": ap_by_iou.mean(axis=0), **dict(zip(EVENT_KEYS, ap_by_iou, strict=True))}


@dataclass(frozen=True, eq=False)
class Difference(EstimatedMetrics):
    """The metrics of `first` minus those of `second`, on the same videos and resamples."""

    first: PooledMetrics = field(repr=False)
    second: PooledMetrics = field(repr=False)

    @property
    def metric_keys(self) -> tuple[str, ...]:
        return self.first.metric_keys

    def get_estimate(self, key: str) -> Estimate:
        return self.first.get_estimate(key) - self.second.get_estimate(key)

    def get_statistic(self, key: str) -> Statistic:
        return summarize_estimate(self.get_estimate(key), "signed" if key in NON_FRACTION_KEYS else "gain")

    def __repr__(self) -> str:
        return f"Difference(auroc={self.auroc}, ap={self.ap}, intervals={self.intervals})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "difference": _serialize_intervals(self.intervals),
            "observed_difference": {key: self[key] for key in self.metric_keys},
        }


@dataclass(frozen=True)
class Comparison:
    """Two detectors on one benchmark."""

    first: Evaluation
    second: Evaluation
    sources: Mapping[str, "Comparison"] = field(default_factory=dict)
    """With `per_source`, the comparison in each event source, by name."""

    @cached_property
    def difference(self) -> Difference:
        """`first` minus `second`."""
        return Difference(self.first, self.second)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `vadscore eval --against ... --json` prints, and any `sources`."""
        result: dict[str, Any] = self.first.to_dict() | self.difference.to_dict() | {"against": self.second.to_dict()}
        for name in self.first.classes.keys() & self.second.classes.keys():
            result["classes"][name] |= Difference(self.first.classes[name], self.second.classes[name]).to_dict()
        for index, (sigma, metrics) in enumerate(self.first.sweep.items()):
            result["sweep"][index] |= Difference(metrics, self.second.sweep[sigma]).to_dict()
        if self.sources:
            result["sources"] = {name: comparison.to_dict() for name, comparison in self.sources.items()}
        return result


@dataclass(frozen=True)
class Leaderboard:
    """Any number of detectors on the same videos and resamples."""

    detectors: Sequence[Evaluation]
    comparisons: Sequence[Comparison]

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.detectors)

    def best(self, key: str) -> list[str]:
        """Return the name of the detector that is best by the metric `key`, or the names of all that tie."""
        flags = flag_best_detectors(self.detectors, key)
        return [detector.name for detector, is_best in zip(self.detectors, flags, strict=True) if is_best]

    def to_list(self) -> list[dict[str, Any]]:
        """Return the list that `vadscore eval --json` prints for several detectors."""
        best_names = {key: self.best(key) for key in self.detectors[0].metric_keys}
        return [
            detector.to_dict()
            | {
                "best": [key for key, names in best_names.items() if detector.name in names],
                "differences": [
                    {"against": comparison.second.name} | comparison.difference.to_dict()
                    for comparison in self.comparisons
                    if comparison.first is detector
                ],
            }
            for detector in self.detectors
        ]


def flag_best_detectors(detectors: Sequence[PooledMetrics], key: str) -> list[bool]:
    """Return, for each of `detectors`, whether none is better by the metric `key`."""
    values = np.array([detector.get_estimate(key)[0] for detector in detectors]) * (-1 if key in LOWER_IS_BETTER else 1)
    return [bool(value >= np.nan_to_num(values, nan=-np.inf).max() - EPSILON) for value in values]


def _serialize_intervals(intervals: Intervals | None) -> dict[str, list[float]] | None:
    return {key: list(bounds) for key, bounds in intervals.items()} if intervals else None
