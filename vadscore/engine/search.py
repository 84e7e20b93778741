"""Searching a run by a phrase or an image. A search needs the stored embeddings and the model, and writes nothing."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from vadscore.errors import ConflictError, UsageError
from vadscore.events.event import Event
from vadscore.events.filters import EventFilter
from vadscore.events.query import EventQuery, QueryOptions
from vadscore.events.ranking import DEFAULT_TOP, EventOptions, RankedEvents, rank_events
from vadscore.events.sources import detect_events, list_events
from vadscore.events.sources.protocol import Detection
from vadscore.events.unit_scores import list_event_only_sources, open_event_scores
from vadscore.scores.crops import CropQuery
from vadscore.scores.embeddings import EMBEDDING_NORM, EmbeddingClassifier
from vadscore.scores.run import Run, open_question, open_with_classifier
from vadscore.scores.unusual.run_scores import UNUSUAL, has_unusual_scores, open_selection
from vadscore.store.metadata import DetectorMetadata, read_metadata
from vadscore.store.questions import NORMAL, Question, build_phrase_question
from vadscore.store.reader import TimeRange
from vadscore.store.segments import ALL_TIME

if TYPE_CHECKING:
    from vadscore.models.checkpoint import Checkpoint

_IMAGE_MIDPOINT_COSINE = 0.8
"""A unit scores 0.5 at this cosine. Two images of one scene lie much closer than an image and its caption."""
_IMAGE_LOGIT_SCALE = 20.0


class SearchOptions(EventOptions, total=False):
    ask: str | None
    like: str | Path | None


class FindOptions(SearchOptions, QueryOptions, total=False):
    pass


def search(
    run: Run | str | Path, ask: str | None = None, like: str | Path | None = None, period: TimeRange = ALL_TIME
) -> Run:
    """Score a run's stored embeddings against a phrase or an image.

    Args:
        run: A run, or its directory.
        ask: The phrase. Give either this or `like`.
        like: The path of an image.
        period: The Unix times between which rows are read.

    Returns:
        The run as if the search were its only question.

    Raises:
        UsageError: Both or neither of `ask` and `like` are given.
        ConflictError: The run has no embeddings, or its model has changed.
        InputError: The image cannot be read.
    """
    if (ask is None) == (like is None):
        raise UsageError("search in one way: --ask PHRASE or --like IMAGE")
    run_directory = run.path if isinstance(run, Run) else Path(run)
    metadata = read_metadata(run_directory)
    question = None if ask is None else build_phrase_question(ask, metadata.is_dual_encoder)
    if metadata.is_dual_encoder:
        if question:
            classifier = _build_phrase_classifier(metadata, question)
        else:
            question, classifier = _build_image_classifier(metadata, Path(like or ""))
        return open_with_classifier(run_directory, question, classifier, period)
    if question and question in metadata.questions:
        return open_question(run_directory, question.name, period)
    raise ConflictError(
        f"{run_directory} has no embeddings to search, since {metadata.model} is a generative model. Score the footage "
        "into a new run with the default model" + (", or into this one with --ask" if question else "")
    )


def open_scores(run: str | Path, select: str | None = None, ask: str | None = None) -> Run:
    """The run with only the question that `--select` or `--ask` names."""
    _reject_select_with_search(select, ask)
    if select is not None and select in list_event_only_sources(read_metadata(Path(run))):
        return open_event_scores(Path(run), select)
    return open_selection(run, select) if ask is None else search(run, ask)


def find_events(run: Run | str | Path, **options: Unpack[FindOptions]) -> list[Event]:
    """List the events of a run.

    Args:
        run: A run, or its directory.
        top: Select the ranges around this many highest peaks. The default is 10.
        threshold: Instead, select every range that scores at least this.
        normal: Instead, calibrate the threshold on this run of normal footage.
        false_alarms_per_hour: The rate that `normal` may have at the calibrated threshold.
        merge: The longest dip that does not end an event, in seconds. The default is 5.
        readout: "prob", which is the default, or "gen".
        select: The name of a question. The default is the run's first.
        ask: Instead, search for this phrase.
        like: Instead, search for this image.
        camera: Only the events of this camera, or of these.
        since: Only the events that end after this ISO 8601 time or datetime.
        until: Only the events that begin before this time.
        between: Only the events at these times of day, such as "22:00-06:00".
        type: The source type, or several. The default is "incident".
        object: The events of this class, such as "person", in place of those of the site's rules.
        zone: Only the objects in this zone.
        min_duration: Only the events that last this many seconds.
        site: A site file, whose zones, rules and thresholds replace the run's.

    Returns:
        The events, the highest first.

    Raises:
        UsageError: A value is invalid, or two keywords conflict.
        NotFoundError: `run` is not a run, or has no such camera.
        ConflictError: `normal` has another detector, or the run cannot be searched.
    """
    query = build_query(run, **options)
    return list_events(query, detect_events(query))


def select_events(run: Run | str | Path, default_top: int | None = DEFAULT_TOP, **options: Any) -> RankedEvents:
    """`rank_events`, on the scores of a search if `options` has `ask` or `like`."""
    return rank_events(_apply_search(run, options, default_top is None), default_top=default_top, **options)


def build_query(run: Run | str | Path, alerting: bool = False, **options: Any) -> EventQuery:
    """The query for the keywords of `find_events`, on the scores of a search if `options` has `ask` or `like`."""
    query = EventQuery.from_options(_apply_search(run, options, alerting), alerting, **options)
    is_ranked = options.get("top") is not None or options.get("normal") is not None
    if options.get("select") == UNUSUAL and not is_ranked and has_unusual_scores(query.metadata):
        # The source's own events have a box and a reason.
        return EventQuery.from_options(query.run, alerting, **options | {"select": None, "type": UNUSUAL})
    return query


def detect_alert_events(run: Path, **options: Any) -> list[Detection]:
    """The events on which `watch` would have alerted, from all sources."""
    return detect_events(build_query(run, alerting=True, **options))


def _apply_search(run: Run | str | Path, options: dict[str, Any], adaptive: bool) -> Run | str | Path:
    """Remove `ask` and `like` from `options`, and apply them to `run` and to the run `normal` of `options`."""
    ask = options.pop("ask", None)
    like = options.pop("like", None)
    if ask is None and like is None:
        return run
    _reject_select_with_search(options.pop("select", None), ask or like)
    event_filter = EventFilter.from_options(since=options.get("since"), until=options.get("until"))
    searched_run = search(run, ask, like, event_filter.get_read_range(adaptive))
    if options.get("normal") is not None:
        options["normal"] = search(options["normal"], ask, like)
    return searched_run


def _reject_select_with_search(select: str | None, query: object) -> None:
    if select is not None and query is not None:
        raise UsageError("--select names one of the run's questions, and does not go with --ask or --like")


def _find_run_checkpoint(metadata: DetectorMetadata) -> "Checkpoint":
    from vadscore.models.checkpoint import find_checkpoint

    checkpoint = find_checkpoint(metadata.model_to_load)
    if checkpoint.revision != metadata.revision:
        raise ConflictError(
            f"{metadata.model_to_load} has changed since the run was scored, so its embeddings do not fit"
        )
    return checkpoint


def _build_phrase_classifier(metadata: DetectorMetadata, question: Question) -> EmbeddingClassifier:
    from vadscore.engine.dual_encoder.crop_query import build_question_classifier
    from vadscore.engine.dual_encoder.sentences import TextTower
    from vadscore.models.siglip import Siglip

    checkpoint = _find_run_checkpoint(metadata)
    model = Siglip(checkpoint.directory)
    return build_question_classifier(question, TextTower(checkpoint, model), model.logit_scale)


def _build_image_classifier(metadata: DetectorMetadata, image_path: Path) -> tuple[Question, EmbeddingClassifier]:
    from vadscore.engine.backends.runtime import RuntimeConfig
    from vadscore.engine.dual_encoder.model import DualEncoder
    from vadscore.engine.dual_encoder.pooling import build_classifier
    from vadscore.engine.video.image_files import read_image

    pixels = read_image(image_path)
    checkpoint = _find_run_checkpoint(metadata)
    name = f"like {image_path.name}".encode(errors="replace").decode()
    bias = _IMAGE_LOGIT_SCALE * _IMAGE_MIDPOINT_COSINE
    question = Question(name, "{}", (NORMAL, name), sentences=((), (name,)), bias=bias)
    # In the run's own precision where a CPU has it, so that a frame of the footage matches itself exactly.
    precision = checkpoint.exported_precision or (metadata.precision if metadata.precision == "int8" else "fp32")
    model = DualEncoder(RuntimeConfig(checkpoint, "onnx", precision, "cpu"), ())
    embedding = model.embed_frames([model.build_prompt(pixels.shape[:2], 1).sampling.resize_frame(pixels)])
    classifier = build_classifier(question, [embedding[:0], embedding], _IMAGE_LOGIT_SCALE)
    crop_query = CropQuery(embedding[0], _IMAGE_LOGIT_SCALE / EMBEDDING_NORM**2, bias)
    return question, replace(classifier, get_crop_query=lambda: crop_query)
