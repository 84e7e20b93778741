"""Evaluating scores against labels: one detector, a pair, or a leaderboard."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Unpack

from vadscore.bench.alignment import ScoreLayout
from vadscore.bench.evaluation_options import DEFAULT_RESAMPLE_COUNT, EvaluationOptions, validate_options
from vadscore.bench.formats.score_tables import MAX_DETECTORS
from vadscore.bench.labelled_rows import select_shared_videos
from vadscore.bench.labels import LabelsLike, load_labels, read_lengths
from vadscore.bench.measurement import evaluate_source
from vadscore.bench.results import Comparison, Evaluation, Leaderboard
from vadscore.bench.score_sources import ScoresLike, ScoreSource, is_run, list_event_sources, read_detectors
from vadscore.errors import InputError, UsageError
from vadscore.kernels.smoothing import check_sigmas
from vadscore.messages import format_list


def evaluate(scores: ScoresLike, labels: LabelsLike, **options: Unpack[EvaluationOptions]) -> Evaluation:
    """Compute every metric of one detector.

    Args:
        scores: A run, a path, a data frame, a mapping from each video's name to an array, or one array.
        labels: A path, a data frame, a mapping from each video's name to its mask or intervals, or one mask.
        **options: The options of `vadscore eval`; see `EvaluationOptions`.

    Returns:
        The metrics, their intervals, the detector card and the notes.

    Raises:
        InputError: The scores or the labels are missing or invalid, or do not match.
        UsageError: An option is invalid, or `scores` has several detectors.

    >>> evaluate({"a": [0.1, 0.9, 0.4], "b": [0.5, 0.2]}, {"a": [0, 1, 1], "b": [0, 0]}).auroc_macro
    1.0
    """
    return _require_detector_count(evaluate_many([scores], labels, **options), 1)[0]


def compare(
    scores: ScoresLike,
    against: ScoresLike,
    labels: LabelsLike,
    *,
    against_readout: str | None = None,
    against_select: str | None = None,
    against_smooth: float | None = None,
    against_reverse: bool | None = None,
    **options: Unpack[EvaluationOptions],
) -> Comparison:
    """Evaluate two detectors on the same videos and resamples, so that their difference has a paired interval.

    Args:
        scores: The first detector, as in `evaluate`.
        against: The second detector. It may be the same run, with another readout or question.
        labels: As in `evaluate`.
        against_readout: Overrides `readout` for `against`.
        against_select: Overrides `select` for `against`.
        against_smooth: Overrides `smooth` for `against`.
        against_reverse: Overrides `reverse` for `against`.
        **options: The options of `vadscore eval`, for both detectors; see `EvaluationOptions`.

    Returns:
        Both evaluations and their difference. With `per_source`, its `sources` has one comparison for each event source
        that both detectors have, and the result itself is the first of them.

    Raises:
        InputError: The scores or the labels are missing or invalid, or do not match.
        UsageError: An option is invalid, or an argument has several detectors.
    """
    leaderboard = evaluate_many(
        [scores],
        labels,
        against=[against],
        against_readout=against_readout,
        against_select=against_select,
        against_smooth=against_smooth,
        against_reverse=against_reverse,
        **options,
    )
    if not options.get("per_source"):
        _require_detector_count(leaderboard, 2)
        return leaderboard.comparisons[0]
    sources = {{**pair.first.card, **pair.second.card}["question"]: pair for pair in leaderboard.comparisons}
    if len(sources) < len(leaderboard.comparisons):
        _require_detector_count(leaderboard, 2)
    return replace(leaderboard.comparisons[0], sources=sources)


def evaluate_many(
    scores: Sequence[ScoresLike] | Mapping[str, ScoresLike] | ScoresLike,
    labels: LabelsLike,
    *,
    against: Sequence[ScoresLike] | Mapping[str, ScoresLike] = (),
    against_readout: str | None = None,
    against_select: str | None = None,
    against_smooth: float | None = None,
    against_reverse: bool | None = None,
    **options: Unpack[EvaluationOptions],
) -> Leaderboard:
    """Evaluate several detectors on the same videos and resamples.

    Args:
        scores: A list of detectors, a mapping from their names, or a wide table.
        labels: As in `evaluate`.
        against: The baselines with which each of `scores` is compared. By default the first detector is compared with
            all others. With `per_source`, two runs are compared in each event source that both have.
        against_readout: Overrides `readout` for `against`.
        against_select: Overrides `select` for `against`.
        against_smooth: Overrides `smooth` for `against`.
        against_reverse: Overrides `reverse` for `against`.
        **options: The options of `vadscore eval`, for all detectors; see `EvaluationOptions`.

    Returns:
        Each detector's evaluation, and the paired comparisons.

    Raises:
        InputError: The scores or the labels are missing or invalid, or do not match.
        UsageError: An option is invalid, or there are more than 100 detectors.
    """
    options = validate_options(options)
    overrides: EvaluationOptions = {}
    if against_readout:
        overrides["readout"] = against_readout
    if against_select:
        overrides |= {"select": against_select, "ask": None}
    if against_smooth is not None:
        check_sigmas([against_smooth])
        overrides["smooth"] = against_smooth
    if against_reverse is not None:
        overrides["reverse"] = against_reverse
    requests = _build_requests(_list_named_scores(scores), _list_named_scores(against), options, overrides)

    sources = _read_sources(requests, labels, options)
    resample_count = options["bootstrap"]
    if resample_count is None:
        resample_count = DEFAULT_RESAMPLE_COUNT if len(sources) > 1 or requests[0].options["alerts"] else 0
    named_rows = [(source.name, source.join_labels(options["subset"])) for _, source in sources]
    shared_rows = select_shared_videos(named_rows, options["subset"], same_lengths=options["level"] == "frame")
    has_boxes = any(source.boxes for _, source in sources)
    detectors = [
        evaluate_source(name, source, rows, request.options, resample_count, has_boxes)
        for name, (request, source), rows in zip(_build_unique_names(sources), sources, shared_rows, strict=True)
    ]
    if len({len(detector.alerts.sweep.incident_video_ids) for detector in detectors if detector.alerts}) > 1:
        note = "The detectors' numbers of incidents differ, since longer rows join incidents that are close in time"
        detectors = [replace(detector, notes=(*detector.notes, note)) for detector in detectors]
    pairs = _pair_detectors([request for request, _ in sources])
    return Leaderboard(detectors, [Comparison(detectors[first], detectors[second]) for first, second in pairs])


@dataclass(frozen=True, eq=False)
class _Request:
    """One argument, or with `per_source` one event source of it, and the options that apply to it."""

    name: str | None
    scores: ScoresLike
    options: EvaluationOptions
    is_baseline: bool
    event_source: str | None = None


def _list_named_scores(detectors: object) -> list[tuple[str | None, ScoresLike]]:
    if isinstance(detectors, Mapping):
        return [(str(name), scores) for name, scores in detectors.items()]
    return [(None, scores) for scores in (detectors if isinstance(detectors, list | tuple) else [detectors])]


def _build_requests(
    candidates: list[tuple[str | None, ScoresLike]],
    baselines: list[tuple[str | None, ScoresLike]],
    options: EvaluationOptions,
    baseline_overrides: EvaluationOptions,
) -> list[_Request]:
    arguments = candidates + baselines
    if not 1 <= len(candidates) <= len(arguments) <= MAX_DETECTORS:
        raise UsageError(f"expected from 1 to {MAX_DETECTORS} detectors, got {len(arguments):,}")
    run_flags = [is_run(scores) for _, scores in arguments]
    if options["per_source"]:
        if not any(run_flags):
            raise UsageError("--per-source evaluates the event sources of runs, but none of the scores is a run")
        if options["select"] or options["ask"] or "select" in baseline_overrides:
            raise UsageError("--per-source evaluates every event source, so it takes no --select or --ask")
        has_times = options["level"] == "frame" and (all(run_flags) or options["fps"] is not None)
        options = options | {"alerts": options["alerts"] or has_times}
    if options["alerts"] and options["fps"] is None and not all(run_flags):
        raise UsageError("--alerts needs --fps, the frame rate of the scores that are not a run")
    first_baseline = len(candidates) if baselines or not options["per_source"] else 1
    requests = []
    for index, ((name, scores), is_run_input) in enumerate(zip(arguments, run_flags, strict=True)):
        request_options = options.copy()
        if any(run_flags) and not all(run_flags):
            request_options |= {"reverse": False} if is_run_input else {"readout": "prob", "select": None, "ask": None}
        if index >= len(candidates):
            request_options |= baseline_overrides
        request = _Request(name, scores, request_options, index >= first_baseline)
        if options["per_source"] and is_run_input:
            requests += [
                replace(request, options=request_options | {"select": event_source}, event_source=event_source)
                for event_source in list_event_sources(scores)
            ]
        else:
            requests.append(request)
    return requests


def _pair_detectors(requests: Sequence[_Request]) -> list[tuple[int, int]]:
    """Return the indices of the detectors to compare. Two runs are never compared across different event sources."""
    if not any(request.is_baseline for request in requests):
        return [(0, index) for index in range(1, len(requests))]
    pairs = [
        (first_index, second_index)
        for first_index, first in enumerate(requests)
        for second_index, second in enumerate(requests)
        if second.is_baseline > first.is_baseline and len({first.event_source, second.event_source} - {None}) < 2
    ]
    if not pairs:
        names = format_list([request.event_source or "" for request in requests])
        raise InputError(f"the runs have no event source in common ({names}); use --select and --against-select")
    return pairs


def _require_detector_count(leaderboard: Leaderboard, max_count: int) -> Sequence[Evaluation]:
    if len(leaderboard.detectors) > max_count:
        names = format_list([detector.name for detector in leaderboard])
        raise UsageError(
            f"the scores have several detectors, {names}; `select` chooses one, and `evaluate_many` takes all"
        )
    return leaderboard.detectors


def _read_sources(
    requests: Sequence[_Request], labels_input: LabelsLike, options: EvaluationOptions
) -> list[tuple[_Request, ScoreSource]]:
    """Read each request's detectors. A run that consecutive requests share is opened once."""
    is_smoothed = any(options["sweep"]) or any(request.options["smooth"] for request in requests)
    by_video = options["level"] == "video" and not is_smoothed
    layout = ScoreLayout(None, options["stride"], options["segments"], options["offset"], by_video)
    labels = load_labels(labels_input, options["intervals"])
    layout = replace(layout, lengths=read_lengths(options["lengths"]) if options["lengths"] else None)
    sources = []
    opened_runs = {}
    for request in requests:
        scores = request.scores
        select = request.options["select"]
        if (ask := request.options["ask"]) is not None and not is_run(scores := getattr(scores, "path", scores)):
            raise UsageError("--ask searches a run's embeddings, but the scores are not a run")
        if isinstance(scores, str | PathLike) and is_run(scores):
            from vadscore.engine.search import open_scores  # Parquet is slow to import, and only runs need it.

            if (key := (Path(scores), select, ask)) not in opened_runs:
                opened_runs = {key: open_scores(*key)}
            scores = opened_runs[key]
        detectors = read_detectors(
            scores,
            labels,
            name=request.name,
            readout=request.options["readout"],
            select=select,
            subset=options["subset"],
            layout=layout,
            reverse=request.options["reverse"],
            keep_run_rows=request.options["alerts"],
        )
        sources += [(request, source) for source in detectors]
        labels = detectors[0].labels
    first_name = sources[0][1].name
    if (layout.stride or layout.segments) and not any(source.from_arrays for _, source in sources):
        raise UsageError(f"{first_name} has frame numbers; --stride and --segments are for per-video files and arrays")
    if len({source.labels.is_concatenated for _, source in sources}) > 1:
        raise UsageError(f"{first_name} is the concatenation of all videos; pass --lengths to compare it with others")
    return sources


def _build_unique_names(sources: Sequence[tuple[_Request, ScoreSource]]) -> list[str]:
    """Name each detector by its key, column or file, and add whichever details distinguish equal names."""
    names = [
        ": ".join(filter(None, (request.name, source.column))) or Path(source.name).resolve().name
        for request, source in sources
    ]
    names = _disambiguate_names(names, [source.name for _, source in sources], "{detail}")
    names = [
        f"{name}: {request.event_source}" if request.event_source else name
        for name, (request, _) in zip(names, sources, strict=True)
    ]
    for details in (
        [source.card.get("question", "") for _, source in sources],
        [source.card.get("readout", "") for _, source in sources],
        [f"σ {request.options['smooth']:g}" for request, _ in sources],
        ["reversed" if request.options["reverse"] else "not reversed" for request, _ in sources],
        [str(number) for number in range(1, len(sources) + 1)],
    ):
        names = _disambiguate_names(names, details, "{name}, {detail}")
    return names


def _disambiguate_names(names: list[str], details: list[str], template: str) -> list[str]:
    """Format with `template` each name that occurs with more than one of `details`."""
    detail_counts = Counter(name for name, _ in set(zip(names, details, strict=True)))
    return [
        name if detail_counts[name] == 1 else template.format(name=name, detail=detail)
        for name, detail in zip(names, details, strict=True)
    ]
