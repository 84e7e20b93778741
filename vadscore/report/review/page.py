"""Writes the review page."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.engine.descriptions import describe_events
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.search import SearchOptions, select_events
from vadscore.errors import ConflictError, InputError, NotFoundError, UsageError
from vadscore.events.grouping import DEFAULT_MERGE_S
from vadscore.messages import format_list
from vadscore.report.pages import write_page
from vadscore.report.review import SHARED_SCRIPTS
from vadscore.report.review.contents import PageContents
from vadscore.report.review.media import Media
from vadscore.report.review.overlays import add_overlays
from vadscore.scores.csv_output import escape_formula
from vadscore.scores.learned import LEARNED_QUESTION
from vadscore.scores.run import Run
from vadscore.store.files import compute_digest, compute_key, remove_temporary_files
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.metadata import read_metadata
from vadscore.store.questions import Question

log = logging.getLogger(__name__)

DEFAULT_TOP = 50
MAX_UNITS = 5_000_000
_PAGE_SCRIPTS = (
    *("scores", "marks", "labels", "plot", "curve", "player"),
    *("filters", "list", "save_dialog", "review_view", "review"),
)
_FILTERS = ("camera", "since", "until", "between")
_GENERATOR_TAG = b'<meta name="generator" content="vadscore">'


@dataclass(frozen=True)
class Report:
    """The result of `write_report`.

    Attributes:
        page: The path of `index.html`.
        failed: The videos that are missing, changed or unreadable. The page shows only their scores.
    """

    page: Path
    failed: tuple[str, ...]


def write_report(
    run: Run | str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    intervals: str | None = None,
    previews: int = 200,
    clips: bool = False,
    describe: int = 0,
    settings: Settings | None = None,
    footage: str | Path | None = None,
    **search_options: Unpack[SearchOptions],
) -> Report:
    """Write a page for reviewing a run's events, as `index.html` and `media/`.

    Args:
        run: A run, or its directory.
        out: The output directory. A review page in it is replaced.
        labels: A label file to show beside the scores.
        intervals: The interval convention of `labels`: "half-open", "inclusive" or "one-based".
        previews: The number of events that get a thumbnail, and a clip if a browser cannot play their video.
        clips: Whether to use clips for all videos and omit local paths, so that `out` can be shared.
        describe: The number of events that get a sentence from a generative model.
        settings: The settings of that model.
        footage: The directory that contains the videos now, if they were moved.
        **search_options: The keyword arguments of `find_events`. By default the page opens with the top 50 events.

    Returns:
        The page's path, and the videos that could not be shown.

    Raises:
        ConflictError: `out` is a file, or has an `index.html` that is not a review page.
        InputError: `labels` is unreadable, or names none of the run's videos.
        NotFoundError: The run does not exist, or has no scores that pass the filters.
        UsageError: An argument is invalid, or more than 5,000,000 units pass the filters.
    """
    page = Path(out) / "index.html"
    source_files = SourceFileLocator(footage)
    _require_replaceable(page)
    with pause_garbage_collection():
        ranking = select_events(run, default_top=DEFAULT_TOP, **search_options)
    readout = search_options.get("readout", "prob")
    merge_s = search_options.get("merge", DEFAULT_MERGE_S)
    run = ranking.run
    filters = [f"--{name}" for name in _FILTERS if search_options.get(name)]
    if not ranking.curves.selected.any():
        cause = f"no footage within {' and '.join(filters)}" if filters else "no scores yet"
        raise NotFoundError(f"{run.path} has {cause}")
    contents = PageContents.from_ranking(ranking)
    if len(contents.ranking_rows) > MAX_UNITS:
        raise UsageError(
            f"{run.path}: a page holds at most {MAX_UNITS:,} units, got {len(contents.ranking_rows):,}; "
            "select fewer with --camera, --since and --until"
        )
    video_labels = {} if labels is None else _read_video_labels(contents.rows.videos, Path(labels), intervals)
    events = ranking.build_events(max(previews, describe))
    descriptions = describe_events(run, events[:describe], settings, source_files)
    media = Media(contents, events[:previews], page.parent, source_files, clips)

    data = contents.build_data(readout)
    media.add_links(data, hide_paths=clips)
    add_overlays(data, contents, previews)
    for file in data["files"]:
        if file["name"] in video_labels:
            file["labels"] = video_labels[file["name"]]
        if clips and "note" in file:
            file["note"] = "Incomplete"  # The cause may contain a local path.
    peak_rows = contents.get_page_rows(ranking.row_ranges[: len(events), 2])
    first_question = read_metadata(run.path).questions[0]
    marks_scope = _compute_marks_scope(contents.rows.question, first_question, search_options)
    is_subset = bool(filters or ranking.incomplete) or len(contents.videos) < len(run.videos)
    data |= {
        # A browser stores its view state as row indices, which are valid only for the same rows and events.
        "edition": compute_key(data["columns"][readout], data["threshold"], data["topEvents"], merge_s),
        "marksScope": marks_scope,
        "thumbnails": _sort_by_row(peak_rows, map(media.thumbnails.get, events)),
        "alertImages": sorted(media.alert_images.items()),
        "descriptions": _sort_by_row(peak_rows, descriptions),
        "commands": _build_commands(run, search_options, marks_scope, clips) | {"isSubset": is_subset},
    }
    model_name = Path(run.card.model).name
    detector = run.card.describe(contents.rows.question.name, readout)
    detector["events"] = f"{ranking.describe_rule()}; dips of up to {merge_s:g} s are merged"
    if clips and Path(run.card.model).is_absolute():
        detector["model"] = model_name
    remove_temporary_files(page.parent, page.name)
    write_page(
        page,
        "review/review.html",
        scripts=[f"review/{name}.js" for name in (*SHARED_SCRIPTS, *_PAGE_SCRIPTS)],
        name=run.path.resolve().name,
        summary=f"{ranking.describe_extent()} · {model_name}",
        query=_describe_query(contents.rows.question, search_options, marks_scope),
        first_question=first_question.name,
        reset_label=f"Top {search_options.get('top') or DEFAULT_TOP}" if ranking.threshold is None else "Reset",
        detector=detector,
        is_portable=clips,
        data=data,
    )
    media.remove_unused_files()
    undescribed = [event.video for event, text in zip(events, descriptions, strict=False) if text is None]
    return Report(page, tuple(dict.fromkeys(media.failed + undescribed)))


def _sort_by_row(rows: Iterable[int], values: Iterable[str | None]) -> list[tuple[int, str]]:
    return sorted((row, value) for row, value in zip(rows, values, strict=False) if value)


def _compute_marks_scope(question: Question, first_question: Question, search_options: SearchOptions) -> str | None:
    """Return the part of the storage key that separates this page's marks from those of other questions.

    It is None for the run's first question, and for `learned`, which is a correction of that question.
    """
    if (image_path := search_options.get("like")) is not None:
        return compute_key("like", compute_digest(Path(image_path)))
    if search_options.get("ask") is not None:
        return None if question == first_question else compute_key(question.name)
    return None if question.name in (first_question.name, LEARNED_QUESTION) else compute_key(question.name)


def _describe_query(question: Question, search_options: SearchOptions, marks_scope: str | None) -> str:
    if (image_path := search_options.get("like")) is not None:
        return f"something like {Path(image_path).name}"
    if (phrase := search_options.get("ask")) is not None:
        return f"“{phrase}”"
    return f"what the question “{question.name}” asks for" if marks_scope else "an incident"


def _build_commands(
    run: Run, search_options: SearchOptions, marks_scope: str | None, hide_paths: bool
) -> dict[str, Any]:
    """Return the commands that read the saved labels, without `--labels`, or None for those that do not apply.

    They are run in the browser's download directory, so their paths are absolute unless `hide_paths` is set.
    """
    script = shutil.which("vadscore", path=sysconfig.get_path("scripts"))
    program = ["vadscore"] if hide_paths else [script] if script else [sys.executable, "-m", "vadscore"]
    run_directory = run.path.resolve().name if hide_paths else str(run.path.resolve())
    options = [
        argument
        for name in ("readout", "select", "ask")
        if search_options.get(name)
        for argument in (f"--{name}", str(search_options.get(name)))
    ]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    can_evaluate = search_options.get("like") is None
    # `learn` corrects the first question from stored embeddings, so marks for another question would mislead it.
    can_learn = run.card.is_dual_encoder and marks_scope is None
    return {
        "eval": join([*program, "eval", run_directory, *options]) if can_evaluate else None,
        "learn": join([*program, "learn", run_directory]) if can_learn else None,
    }


def _require_replaceable(page: Path) -> None:
    if page.parent.exists() and not page.parent.is_dir():
        raise ConflictError(f"{page.parent} is a file; --out takes a directory")
    if page.exists():
        with page.open("rb") as file:
            head = file.read(2048)
        if _GENERATOR_TAG not in head or b"<title>Review of " not in head:
            raise ConflictError(f"{page} exists and is not a review page; choose another directory")


def _read_video_labels(
    video_names: tuple[str, ...], path: Path, intervals: str | None
) -> dict[str, list[tuple[int, int, str]]]:
    """Return the labelled intervals of each video, as (start, end, class)."""
    from vadscore.bench.labels import read_labels  # Its readers are slow to import.

    labels = read_labels(path, intervals)
    video_labels = {}
    name_set = set(video_names)
    for name in video_names:
        # A label whose name equals one video's name does not also match another video.
        if (label := labels.find(name)) and (label.name == name or label.name not in name_set):
            video_labels[name] = [
                (interval.start, interval.end, escape_formula(interval.class_name)) for interval in label.intervals
            ]
    if not video_labels:
        raise InputError(
            f"{path} labels {format_list(list(labels.videos))}, and none of the run's {format_list(video_names)}"
        )
    if unlabelled := [name for name in video_names if name not in video_labels]:
        log.warning(f"{path} has no label for {format_list(unlabelled)}")
    return video_labels
