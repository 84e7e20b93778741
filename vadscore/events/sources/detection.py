"""Building a `Detection` from ranked row ranges."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vadscore.events.event import Event
from vadscore.events.grouping import IndexArray
from vadscore.events.query import EventQuery
from vadscore.events.ranking import RankedEvents
from vadscore.events.sources.protocol import Detection
from vadscore.store.event_tables import EvaluatedSpan
from vadscore.store.garbage_collection import pause_garbage_collection


@pause_garbage_collection()
def build_detection(
    ranking: RankedEvents,
    query: EventQuery,
    source_type: str,
    rule_name: str,
    build_events: Callable[[IndexArray], list[Event]],
) -> Detection:
    """The events of `ranking`, and for alerts the footage that was examined. `build_events` takes row ranges."""
    options = query.options
    rule_parameters = (
        *map(options.get, ("top", "threshold", "false_alarms_per_hour")),
        *(query.merge, options.get("readout", "prob"), query.zone, query.min_duration_s),
    )
    summary = f"{ranking.describe_extent()}: {ranking.describe_rule()}"
    if not query.alerting:
        return Detection(ranking.run, source_type, rule_name, build_events(ranking.row_ranges), [], (), summary)
    curves = ranking.curves
    rows = curves.rows
    videos = [curves.videos[name] for name in rows.videos]
    video_indices = rows.get_video_indices()
    # An unfinished video may lack rows between those that it has.
    is_finished = np.array([video.status != "unfinished" for video in videos], bool)
    is_deferred = _find_possible_continuations(ranking, is_finished, query.merge)
    is_finished[video_indices[ranking.row_ranges[is_deferred, 0]]] = False
    is_evaluated = curves.selected & is_finished[video_indices]
    first, end = np.flatnonzero(np.diff(is_evaluated, prepend=False, append=False)).reshape(-1, 2).T
    provisional_videos = (videos[index] for index in np.unique(video_indices[~rows.scored]).tolist())
    provisional_ids = {video.id for video in provisional_videos if not video.live}
    _, (video_ids, starts_s, ends_s) = curves.compute_span_columns(first, end - 1)
    evaluated_spans: list[EvaluatedSpan] = list(
        zip(video_ids, starts_s, ends_s, map(provisional_ids.__contains__, video_ids), strict=True)
    )
    events = build_events(ranking.row_ranges[~is_deferred])
    return Detection(ranking.run, source_type, rule_name, events, evaluated_spans, rule_parameters, summary)


def _find_possible_continuations(
    ranking: RankedEvents, is_finished: NDArray[np.bool_], merge: float
) -> NDArray[np.bool_]:
    """A mask of the events that begin with their file, while the file before is scored only up to an open event.

    Files are scored in parallel, so the missing rows may yet join the two events. The earlier one alerts meanwhile.
    """
    rows = ranking.curves.rows
    first, last, _ = ranking.row_ranges.T
    first_video, last_video = np.searchsorted(rows.offsets, (first, last), "right") - 1
    is_open = ~is_finished[last_video] & (rows.end_s[rows.offsets[last_video + 1] - 1] - rows.end_s[last] <= merge)
    starts_timeline = np.isin(rows.offsets[first_video], ranking.curves.offsets)
    return np.isin(first_video - 1, last_video[is_open]) & (rows.start_s[first] <= merge) & ~starts_timeline
