"""The keywords of `evaluate`, `compare` and `evaluate_many`, which are the options of `vadscore eval`."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypedDict

from vadscore.errors import UsageError, require_choice
from vadscore.kernels import Draws
from vadscore.kernels.smoothing import check_sigmas
from vadscore.kernels.validation import check_far

DEFAULT_RESAMPLE_COUNT = 1000
MAX_SWEEP_LENGTH = 100


class EvaluationOptions(TypedDict, total=False):
    """The keywords that `evaluate`, `compare` and `evaluate_many` share."""

    readout: str
    """A run's readout: prob (the default) or gen."""
    ask: str | None
    """A phrase to search a run's embeddings for, instead of a question."""
    select: str | None
    """A run's question, by default its first, or a wide table's column."""
    per_source: bool
    """Evaluate every event source of each run, with `alerts` if the rows have times."""
    reverse: bool
    """Higher scores mean more normal, as with PSNR. Among runs and other scores, only the others are reversed."""
    smooth: float
    """σ of Gaussian smoothing, in 16-frame units. Default: none."""
    bootstrap: int | None
    """The number of resamples of whole videos. Default: 1,000 for several detectors or with `alerts`, else none."""
    seed: int
    """The seed of the resamples. Default: 0."""
    level: str
    """frame (the default), or video, which ranks whole videos by their highest score."""
    far: float
    """The false-alarm rate of `tpr_at_far`. Default: 0.01."""
    threshold: float
    """The score that raises an alarm, for `far_normal` and `alerts`. Default: 0.5."""
    alerts: bool
    """Add incidents found, false alarms per hour and the delay to the alert."""
    alarm_budget: float
    """The false alarms per hour of `recall_at_budget`. Default: 1."""
    merge: float | None
    """The longest dip, in seconds, that does not end an event. Default: as in `find_events`."""
    fps: float | None
    """The frame rate of scores that are not a run, for `alerts`."""
    intervals: str | None
    """How the label file counts frames: half-open, inclusive or one-based. Default: the format's convention."""
    subset: bool
    """Evaluate the videos that have both complete scores and a label, instead of raising."""
    per_class: bool
    """Add the pooled metrics of each class."""
    sweep: Sequence[float]
    """More values of σ to evaluate."""
    lengths: str | PathLike[str] | Mapping[str, int] | None
    """Frame counts: a CSV of video,frames, LAVAD's test.txt or a mapping. Default: those of the labels."""
    stride: int | None
    """For arrays: frames per score."""
    segments: bool
    """For arrays: a video's scores cover equal segments of it."""
    offset: int | None
    """The frame of the first score. Frames without a score are then excluded."""


_DEFAULT_OPTIONS: EvaluationOptions = {
    "readout": "prob",
    "ask": None,
    "select": None,
    "per_source": False,
    "reverse": False,
    "smooth": 0.0,
    "bootstrap": None,
    "seed": 0,
    "level": "frame",
    "far": 0.01,
    "threshold": 0.5,
    "alerts": False,
    "alarm_budget": 1.0,
    "merge": None,
    "fps": None,
    "intervals": None,
    "subset": False,
    "per_class": False,
    "sweep": (),
    "lengths": None,
    "stride": None,
    "segments": False,
    "offset": None,
}


def validate_options(keywords: EvaluationOptions) -> EvaluationOptions:
    """Return `keywords` with their defaults. An invalid option is rejected here, before any file is read."""
    if unknown := keywords.keys() - _DEFAULT_OPTIONS.keys():
        raise TypeError(f"unknown option {', '.join(sorted(unknown))}; choose from {', '.join(_DEFAULT_OPTIONS)}")
    options = _DEFAULT_OPTIONS | keywords
    options["smooth"] = options["smooth"] or 0.0
    Draws(1, options["bootstrap"] or 1, options["seed"])
    check_far(options["far"])
    require_choice("level", options["level"], ("frame", "video"))
    if not math.isfinite(options["threshold"]):
        raise UsageError(f"threshold must be a finite number, got {options['threshold']}")
    if len(options["sweep"]) > MAX_SWEEP_LENGTH:
        raise UsageError(f"sweep takes at most {MAX_SWEEP_LENGTH} values of σ, got {len(options['sweep']):,}")
    check_sigmas([options["smooth"], *options["sweep"]])
    for name, value in ("alarm_budget", options["alarm_budget"]), ("fps", options["fps"]):
        if value is not None and not 1e-6 <= value <= 1e6:
            raise UsageError(f"{name} must be from 0.000001 to 1,000,000, got {value:g}")
    if options["merge"] is not None:
        from vadscore.events.grouping import validate_rule  # Slow to import, and only needed for alerts.

        validate_rule(None, options["merge"])
    if options["alerts"] and options["level"] == "video":
        raise UsageError("--alerts needs the time of each score, which --level video discards")
    if not (options["alerts"] or options["per_source"]):
        for name in "alarm_budget", "merge", "fps":
            if dict(options)[name] != dict(_DEFAULT_OPTIONS)[name]:
                raise UsageError(f"--{name.replace('_', '-')} only applies with --alerts")
    return options
