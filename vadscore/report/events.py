"""Events as a table for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from vadscore.events.event import Event
from vadscore.events.filters import to_local_time
from vadscore.messages import format_position
from vadscore.report.terminal import format_plain_table
from vadscore.scores.run import Run
from vadscore.store.records import Video


def format_events_table(
    run: Run, events: Sequence[Event], extra_columns: Mapping[str, Sequence[Any]] | None = None
) -> str:
    """A row for each event. A text column that is empty for all events is left out."""
    # Scores crowd near 0 and 1, where four digits would hide the order of the first events.
    top_scores = {event.score for event in events[:3]}
    digit_count = next(
        (count for count in range(4, 9) if len({round(score, count) for score in top_scores}) == len(top_scores)), 9
    )
    number_columns = {
        "rank": [str(rank) for rank in range(1, len(events) + 1)],
        "score": [f"{event.score:.{digit_count}f}" for event in events],
        "start": [_format_time(run.videos[event.video], event.start_s, with_date=True) for event in events],
        "end": [_format_time(run.videos[event.video], event.end_s) for event in events],
        "peak": [_format_time(run.videos[event.video], event.peak_s) for event in events],
    }
    text_columns: dict[str, Sequence[Any]] = {
        "type": [event.source_type for event in events] if len({event.source_type for event in events}) > 1 else [],
        "kind": [event.label for event in events],
        "zone": [event.zone for event in events],
        "mark": [event.mark for event in events],
        "camera": [event.camera if event.camera != event.video else None for event in events],
        "video": [event.video + (f" +{len(event.later_videos)}" if event.later_videos else "") for event in events],
        "reason": [event.reason for event in events],
    }
    text_columns = {name: values for name, values in text_columns.items() if any(values)} | dict(extra_columns or {})
    cells = {name: [value or "" for value in values] for name, values in text_columns.items()}
    return format_plain_table(number_columns | cells, right_aligned=number_columns)


def _format_time(video: Video, position_s: float, with_date: bool = False) -> str:
    """The local clock time of `position_s`, or the position itself if `video` is undated."""
    if video.start_time is None:
        return format_position(position_s)
    local_time = to_local_time(video.start_time + position_s, video.timezone)
    if not with_date:
        return local_time.strftime("%H:%M:%S")
    # The time zone is shown if it is not this machine's, and in the hour that daylight saving time repeats.
    naive_time = local_time.replace(tzinfo=None)
    is_ambiguous = naive_time.replace(fold=0).timestamp() != naive_time.replace(fold=1).timestamp()
    return local_time.strftime("%Y-%m-%d %H:%M:%S %Z" if video.timezone or is_ambiguous else "%Y-%m-%d %H:%M:%S")
